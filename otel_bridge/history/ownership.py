"""Decides which task owns each call. Nothing else does.

A task is worked out from the versions that are stored now, and from nothing that came before. So
the result does not depend on the order in which logs arrived, or on how they were cut.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from otel_bridge import ids
from otel_bridge.database import Database, listed
from otel_bridge.history.merging import catch_up, merged, without
from otel_bridge.history.trees import Packed, pack, unpack

_COLUMNS = ", ".join(Packed._fields)
_PLACES = ", ".join("?" * len(Packed._fields))
_HOLDERS = """
SELECT span, versions.id, trace_id, rank FROM json_each(?)
CROSS JOIN holders ON span = value CROSS JOIN versions ON versions.id = version
"""


class Origin(NamedTuple):
    """Where some versions come from."""

    log: int
    # Which log is the original where several hold a call: that of the lowest.
    rank: bytes
    content: int
    imported: bool


def digest(origin: Origin, packed: Packed) -> bytes:
    """Equal for a version that need not be stored again."""
    return blake2b(repr(origin[1:]).encode() + packed.tree, digest_size=12).digest()


class Ownership:
    """One change to the versions. `settle` brings the tasks up to date with it."""

    def __init__(self, db: Database, seq: int) -> None:
        self._db, self._seq = db, seq
        self._unsettled: set[bytes] = set()

    def _unsettle_sharers(self, spans: Sequence[int], runs: Iterable[str | None]) -> set[int]:
        """Note the tasks that hold any of these spans, and return the spans that are held."""
        holders = self._db.query(_HOLDERS, listed(spans))
        self._unsettled.update(trace for _, _, trace, _ in holders)
        for run in set(filter(None, runs)):
            sql = "SELECT trace_id FROM versions WHERE run = ? AND stand_in"
            self._unsettled.update(trace for (trace,) in self._db.query(sql, run))
        return {span for span, *_ in holders}

    def remove(self, versions: Iterable[int]) -> None:
        for version in versions:
            sql = "DELETE FROM versions WHERE id = ? RETURNING trace_id, run, ids"
            for trace, run, held in self._db.query(sql, version):
                spans = ids.numbers(held)
                self._db.query(
                    "DELETE FROM holders WHERE version = ? AND span IN "
                    "(SELECT value FROM json_each(?))",
                    *(version, listed(spans)),
                )
                self._unsettle_sharers(spans, [run])
                self._unsettled.add(trace)

    def add(self, origin: Origin, packed: Packed) -> None:
        spans = listed(ids.numbers(packed.ids))
        if self._unsettle_sharers(ids.numbers(packed.ids), [packed.run]) or packed.stand_in:
            self._unsettled.add(packed.trace_id)
        rank = origin.rank + packed.start.to_bytes(8) + packed.trace_id
        version = self._db.value(
            f"INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?, 0, {_PLACES}) RETURNING id",
            *(origin.log, rank, digest(origin, packed), origin.content, origin.imported, *packed),
        )
        self._db.query(
            "INSERT OR IGNORE INTO holders SELECT value, ? FROM json_each(?)", version, spans
        )
        if self._db.value("SELECT 1 FROM tasks WHERE trace_id = ?", packed.trace_id):
            self._unsettled.add(packed.trace_id)
        elif packed.trace_id not in self._unsettled:
            self._store(version, origin.content, origin.imported, packed, own_tree=False)

    def _store(
        self, version: int, content: int, imported: bool, packed: Packed, own_tree: bool
    ) -> None:
        self._db.query(
            f"REPLACE INTO tasks VALUES (NULL, ?, ?, ?, ?, {_PLACES})",
            *(self._seq, version, content, imported),
            *(packed if own_tree else (*packed[:-2], None, None)),
        )

    def settle(self) -> int:
        """Returns how many calls and events were left to another task."""
        copies = sum(self._settle(trace) for trace in sorted(self._unsettled))
        self._unsettled.clear()
        return copies

    def _is_replaced(self, packed: Packed) -> bool:
        sql = "SELECT 1 FROM versions WHERE run = ? AND NOT stand_in"
        return bool(packed.stand_in and self._db.value(sql, packed.run))

    def _settle(self, trace: bytes) -> int:
        self._db.query("DELETE FROM tasks WHERE trace_id = ?", trace)
        rows = self._db.query(
            f"SELECT id, rank, content, imported, {_COLUMNS} FROM versions WHERE trace_id = ? "
            "ORDER BY rank, outlived, digest",
            trace,
        )
        rows = [row for row in rows if not self._is_replaced(Packed(*row[4:]))]
        if not rows:
            return 0
        versions = [Packed(*row[4:]) for row in rows]
        first, content = rows[0][0], max(row[2] for row in rows)
        imported = all(row[3] for row in rows)
        ranks = {span: row[1] for row in reversed(rows) for span in ids.numbers(row[-2])}
        rivals = [row for row in self._db.query(_HOLDERS, listed([*ranks])) if row[2] != trace]
        if not rivals and len({version.tree for version in versions}) == 1:
            self._store(first, content, imported, versions[0], own_tree=False)
            return 0

        task = merged([unpack(version.tree) for version in versions])
        own = {node.id: node for node in task.root.walk()}
        foreign = {
            span.to_bytes(8, signed=True) for span, _, _, rank in rivals if rank < ranks[span]
        }
        for rival in sorted({version for _, version, _, _ in rivals}):
            other = unpack(self._db.value("SELECT tree FROM versions WHERE id = ?", rival))
            # A trace cannot do without its root, whoever came first.
            foreign.add(other.root.id)
            for copy in other.root.walk() if other.source == task.source else ():
                if copy.id in own and copy.role in ("model_call", "tool_call"):
                    catch_up(own[copy.id], copy)
        nodes, copies = without(task, foreign)
        if nodes:
            self._store(first, content, imported, pack(task, nodes), own_tree=True)
        return copies
