"""The ids that an earlier release gave to work which now has others.

A reader can tell them only while the log exists. They are kept so that the work is still known
under them: in the history, in OTLP files, among what was forgotten, and in a destination's ledger.
"""

from collections.abc import Sequence
from typing import NamedTuple

from otel_bridge.history.trees import Packed, pack, unpack
from otel_bridge.model import ids
from otel_bridge.system.database import Database, listed


class Renamed(NamedTuple):
    """A span or a trace, with the trace that it is now in."""

    former: int
    id: bytes
    trace_id: bytes


def add(db: Database, renamed: Sequence[Renamed]) -> list[int]:
    """Returns the versions that are stored under any of the former ids."""
    db.write("REPLACE INTO former_ids VALUES (?, ?, ?)", renamed)
    db.write(
        "INSERT OR IGNORE INTO forgotten_ids SELECT ? WHERE ? IN forgotten_ids",
        [(ids.number(one.id[-8:]), one.former) for one in renamed],
    )
    sql = "SELECT DISTINCT version FROM json_each(?) CROSS JOIN holders ON span = value"
    return [version for (version,) in db.query(sql, listed([one.former for one in renamed]))]


def of_trace(db: Database, trace: bytes) -> list[tuple[int, bytes]]:
    """Each former id in a task, with the id that it has now."""
    return db.query("SELECT former, id FROM former_ids WHERE trace_id = ?", trace)


def up_to_date(db: Database, packed: Packed) -> Packed:
    """A version with no former id."""
    if not db.value("SELECT 1 FROM former_ids LIMIT 1"):
        return packed
    keys = ids.numbers(packed.ids + packed.trace_id[-8:])
    sql = "SELECT former, former_ids.id FROM json_each(?) CROSS JOIN former_ids ON former = value"
    if not (now := dict(db.query(sql, listed(keys)))):
        return packed
    task = unpack(packed.tree)
    task.trace_id = now.get(keys[-1], task.trace_id)
    nodes = list(task.root.walk())
    for node in nodes:
        node.id = now.get(ids.number(node.id), node.id)
    return pack(task, nodes)
