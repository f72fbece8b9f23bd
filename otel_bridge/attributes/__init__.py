"""The table of attributes and events: those that sources share, and each source's own.

Privacy is enforced from it, docs/attributes.md is generated from it, and tests hold all output
to it.
"""

from collections.abc import Mapping
from functools import cache
from importlib import import_module

from otel_bridge.attributes import audit, common, quality, why
from otel_bridge.attributes.declare import LEVELS, Attribute, EventName
from otel_bridge.model import Content

SECTIONS = (common, why, audit, quality)
TABLE: dict[str, Attribute] = {row.name: row for part in SECTIONS for row in part.ATTRIBUTES}
EVENTS: dict[str, EventName] = {row.name: row for part in SECTIONS for row in part.EVENTS}


@cache
def _of_sources() -> tuple[dict[str, Attribute], dict[str, EventName]]:
    # The table asks, where sources could have registered: a new worker process, or a run that only
    # reads the history, then gives the same answer whatever it happens to have imported.
    sources = import_module("otel_bridge.sources")
    # Of two rows for one name, the earlier source's stands.
    last_first = [sources.source(name) for name in reversed(sources.names())]
    return (
        {row.name: row for source in last_first for row in source.attributes},
        {row.name: row for source in last_first for row in source.events},
    )


def row_in(table: Mapping[str, Attribute], name: str) -> Attribute | None:
    """The row for a name: its own, or that of its longest declared prefix."""
    row = table.get(name)
    while row is None and "." in name:
        name = name.rpartition(".")[0]
        row = table.get(f"{name}.*")
    return row


def declared(name: str) -> Attribute | None:
    return row_in(TABLE, name) or row_in(_of_sources()[0], name)


def declared_event(name: str) -> EventName | None:
    return EVENTS.get(name) or _of_sources()[1].get(name)


def event_leaves(name: str, content: Content) -> bool:
    """Whether an event may leave at a level. The name of an undeclared one could be anything."""
    row = declared_event(name)
    return LEVELS.index(row.content if row else "full") <= LEVELS.index(content)
