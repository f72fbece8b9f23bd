"""The one table of attributes and events, in a section per kind of log.

Privacy is enforced from it, docs/attributes.md is generated from it, and tests hold all output
to it.
"""

from otel_bridge.attributes import audit, common, hooks, quality
from otel_bridge.attributes.declare import Attribute

SECTIONS = (common, audit, hooks, quality)
TABLE: dict[str, Attribute] = {row.name: row for part in SECTIONS for row in part.ATTRIBUTES}


def declared(name: str) -> Attribute | None:
    """The row for a name: its own, or that of its longest declared prefix."""
    row = TABLE.get(name)
    while row is None and "." in name:
        name = name.rpartition(".")[0]
        row = TABLE.get(f"{name}.*")
    return row
