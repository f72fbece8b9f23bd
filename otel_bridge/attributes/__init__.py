"""The table of the attributes and events that sources share. Each source may declare more.

Privacy is enforced from it, docs/attributes.md is generated from it, and tests hold all output
to it.
"""

from collections.abc import Mapping

from otel_bridge.attributes import audit, common, exports, quality, why
from otel_bridge.attributes.declare import Attribute, EventName

SECTIONS = (common, why, exports, audit, quality)
TABLE: dict[str, Attribute] = {row.name: row for part in SECTIONS for row in part.ATTRIBUTES}
EVENTS: dict[str, EventName] = {row.name: row for part in SECTIONS for row in part.EVENTS}


def row_in(table: Mapping[str, Attribute], name: str) -> Attribute | None:
    """The row for a name: its own, or that of its longest declared prefix."""
    row = table.get(name)
    while row is None and "." in name:
        name = name.rpartition(".")[0]
        row = table.get(f"{name}.*")
    return row
