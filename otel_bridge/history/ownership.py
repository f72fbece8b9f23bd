"""Decides which task owns each call. Nothing else does.

A task is worked out from the versions that are stored now, and from nothing that came before. So
the result does not depend on the order in which logs arrived, or on how they were cut.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import NamedTuple

from otel_bridge.history import exports, former_ids, sums
from otel_bridge.history.exports import Resolved
from otel_bridge.history.merging import catch_up, merged
from otel_bridge.history.subagents import Subagents
from otel_bridge.history.tombstones import Tombstones
from otel_bridge.history.trees import COLUMNS, Packed, pack, unpack
from otel_bridge.model import ids
from otel_bridge.model.copies import without
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.database import LISTED, Database, listed

_VALUES = ", ".join("?" * len(Packed._fields))
_HOLDERS = """
SELECT span, versions.id, trace_id, rank FROM json_each(?)
CROSS JOIN holders ON span = value CROSS JOIN versions ON versions.id = version
"""
# A stand-in that has given way has no claim to the calls that it shares with the fuller account.
_RIVALS = f"""{_HOLDERS} WHERE NOT (stand_in AND EXISTS (
    SELECT 1 FROM versions AS fuller WHERE fuller.run = versions.run AND NOT fuller.stand_in
))"""
# The version that holds another's root below its own, or else has that root too and comes first.
_HOST = f"""
SELECT host.id FROM versions AS own CROSS JOIN holders ON span = ?2
CROSS JOIN versions AS host ON host.id = version WHERE own.id = ?1 AND (
    substr(host.ids, 1, 8) != substr(own.ids, 1, 8)
    OR (host.source = '{OTLP}', host.rank) < (own.source = '{OTLP}', own.rank)
    AND host.source != '{OTLP}'
) ORDER BY substr(host.ids, 1, 8) = substr(own.ids, 1, 8), host.rank LIMIT 1
"""


class Origin(NamedTuple):
    """Where some versions come from."""

    log: int
    # Which log is the original where several hold a call: that of the lowest.
    rank: bytes
    content: int
    imported: bool
    # A sender must read all these places, or have read them, to send the versions.
    places: str


class _Version(NamedTuple):
    id: int
    origin: Origin
    digest: bytes
    retained: bool
    packed: Packed


def digest(origin: Origin, packed: Packed) -> bytes:
    """Equal for a version that need not be stored again."""
    return blake2b(repr(origin[1:4]).encode() + packed.tree, digest_size=12).digest()


class Ownership:
    """One change to the versions. `settle` brings the tasks up to date with it."""

    def __init__(self, db: Database, seq: int) -> None:
        self._db, self._seq, self._tombstones = db, seq, Tombstones(db)
        self._unsettled: set[bytes] = set()
        # Versions that may be part of a task in another trace than their own.
        self._sharers: set[int] = set()
        self._homes: dict[int, bytes] = {}
        self._sessions: set[tuple[str, str | None]] = set()

    def _versions(self, where: str, *values: object) -> list[_Version]:
        """Of equals a retained one comes first, as it was read before the log lost anything."""
        sql = (
            f"SELECT id, {', '.join(Origin._fields)}, digest, retained, {COLUMNS} FROM versions "
            f"WHERE {where} ORDER BY rank, retained DESC, digest"
        )
        rows = self._db.query(sql, *values)
        return [_Version(r[0], Origin(*r[1:6]), r[6], r[7], Packed(*r[8:])) for r in rows]

    def _unsettle_sharers(self, spans: Sequence[int], run: str | None) -> bool:
        """Note the tasks that hold any of these spans, and say whether there are any."""
        holders = self._db.query(_HOLDERS, listed(spans))
        self._unsettled.update(trace for _, _, trace, _ in holders)
        self._sharers.update(version for _, version, _, _ in holders)
        if run:
            sql = "SELECT trace_id FROM versions WHERE run = ? AND stand_in"
            self._unsettled.update(trace for (trace,) in self._db.query(sql, run))
        return bool(holders)

    def remove(self, versions: Iterable[int]) -> None:
        for version in versions:
            sql = "SELECT trace_id, run, ids, source, session FROM versions WHERE id = ?"
            for trace, run, held, source, session in self._db.query(sql, version):
                self._sessions.add((source, session))
                self._db.query("DELETE FROM versions WHERE id = ?", version)
                spans = ids.numbers(held)
                held_here = f"version = ? AND span IN {LISTED}"
                self._db.query(f"DELETE FROM holders WHERE {held_here}", version, listed(spans))
                self._unsettle_sharers(spans, run)
                self._unsettled.add(trace)

    def add(self, origin: Origin, digest: bytes, packed: Packed) -> bool:
        """Returns False for work that was forgotten."""
        packed = former_ids.up_to_date(self._db, packed)
        ranked = origin._replace(rank=origin.rank + packed.start.to_bytes(8) + packed.trace_id)
        if spared := self._tombstones.spared(packed):
            self._insert(_Version(0, ranked, digest, False, spared))
        else:
            self.sift(self._tombstones.bury_rest(packed))
        return spared is not None

    def sift(self, versions: Iterable[int]) -> None:
        """Take former ids and forgotten work out of these versions, and all that hang from them."""
        waiting = set(versions)
        while waiting:
            for version in self._versions("id = ?", waiting.pop()):
                self.remove([version.id])
                packed = former_ids.up_to_date(self._db, version.packed)
                if spared := self._tombstones.spared(packed):
                    self._insert(version._replace(packed=spared))
                else:
                    waiting |= self._tombstones.bury_rest(packed)

    def _insert(self, version: _Version) -> None:
        origin, packed = version.origin, version.packed
        spans = ids.numbers(packed.ids)
        shared = self._unsettle_sharers(spans, packed.run)
        key = self._db.insert(
            f"INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, {_VALUES})",
            *(*origin, version.digest, version.retained, *packed),
        )
        sql = "INSERT OR IGNORE INTO holders SELECT value, ? FROM json_each(?)"
        self._db.query(sql, key, listed(spans))
        if (
            shared
            or packed.stand_in
            or packed.source == OTLP
            or self._db.value("SELECT 1 FROM tasks WHERE trace_id = ?", packed.trace_id)
        ):
            self._unsettled.add(packed.trace_id)
        elif packed.trace_id not in self._unsettled:
            self._store(Resolved(key, origin.content, origin.imported, packed, own_tree=False))

    def _store(self, row: Resolved) -> None:
        version, content, imported, packed, own_tree = row
        self._sessions.add((packed.source, packed.session))
        self._db.query(
            f"REPLACE INTO tasks VALUES (NULL, ?, ?, ?, ?, {_VALUES})",
            *(self._seq, version, content, imported),
            *(packed if own_tree else (*packed[:-2], None, None)),
        )

    def settle(self) -> int:
        """Returns how many calls and events were left to another task."""
        traces = self._unsettled.union(filter(None, map(self._home, self._sharers)))
        subagents, copies = Subagents(self._db, lambda trace: self._resolve(trace)[0]), 0

        def with_subagents(trace: bytes) -> Resolved | None:
            row = self._resolve(trace)[0]
            return row and subagents.attached(row.packed.source, row.packed.session).get(trace, row)

        for trace in sorted(traces):
            row, left = self._resolve(trace)
            self._put(trace, row)
            copies += left
        for trace in sorted({t for session in self._sessions for t in subagents.traces(*session)}):
            self._put(trace, with_subagents(trace))
        for trace, row in sums.remainders(self._db, self._sessions, with_subagents):
            self._put(trace, row)
        for trace, row in exports.joined(self._db, self._sessions, with_subagents):
            self._put(trace, row)
        self._unsettled, self._sharers, self._homes, self._sessions = set(), set(), {}, set()
        return copies

    def _put(self, trace: bytes, row: Resolved | None) -> None:
        self._db.query("DELETE FROM tasks WHERE trace_id = ?", trace)
        if row:
            self._store(row)

    def _home(self, version: int) -> bytes:
        """The trace that a version is part of: that of whichever version holds its root.

        So a fragment of an OTLP trace finds its task, and so does a subagent that was seen alone.
        """
        path: dict[int, bytes] = {}
        while version not in self._homes and version not in path:
            sql = "SELECT trace_id, substr(ids, 1, 8) FROM versions WHERE id = ?"
            for trace, root in self._db.query(sql, version):
                path[version] = trace
                version = self._db.value(_HOST, version, ids.number(root)) or version
                break
            else:
                return b""
        # The path ends in a version with no host, or in a circle, which only damage can make.
        home = self._homes.get(version) or min([*path.values()][[*path].index(version) :])
        self._homes.update(dict.fromkeys(path, home))
        return home

    def _is_replaced(self, packed: Packed) -> bool:
        sql = "SELECT 1 FROM versions WHERE run = ? AND NOT stand_in"
        return bool(packed.stand_in and self._db.value(sql, packed.run))

    def _rivals(self, versions: Sequence[_Version], trace: bytes) -> list[tuple[int, int, bytes]]:
        """Each span of some versions that another trace's version holds, with its id and rank."""
        own = {version.id for version in versions}
        spans = ids.numbers(b"".join([version.packed.ids for version in versions]))
        holders = self._db.query(_RIVALS, listed([*{*spans}]))
        return [(s, v, rank) for s, v, other, rank in holders if other != trace and v not in own]

    def _parts(self, trace: bytes) -> tuple[list[_Version], list[tuple[int, int, bytes]]]:
        """The versions that make up a task, the one with its root first, and their rivals."""
        every = self._versions("trace_id = ?", trace)
        parts = [version for version in every if not self._is_replaced(version.packed)]
        if len(parts) < len(every) and all(v.packed.source == OTLP for v in parts):
            return [], []  # The fragments of a stand-in give way with it.
        if rivals := self._rivals(parts, trace):
            parts = [version for version in parts if self._home(version.id) == trace]
            while True:
                rivals = self._rivals(parts, trace)
                guests = [v for v in {v for _, v, _ in rivals} if self._home(v) == trace]
                if not guests:
                    break
                parts += self._versions(f"id IN {LISTED}", listed(guests))
        # An OTLP fragment may name the parent of another trace's root, so it is merged first.
        parts.sort(key=lambda v: 1 if v.packed.source == OTLP else 2 * (v.packed.trace_id != trace))
        return parts, rivals

    def _resolve(self, trace: bytes) -> tuple[Resolved | None, int]:
        parts, rivals = self._parts(trace)
        if not parts:
            return None, 0
        first, content = parts[0], max(part.origin.content for part in parts)
        imported = all(part.origin.imported for part in parts)
        whole = first.packed.source != OTLP
        if whole and not rivals and len({part.packed.tree for part in parts}) == 1:
            return Resolved(first.id, content, imported, first.packed, own_tree=False), 0

        task = merged([unpack(part.packed.tree) for part in parts])
        own = {node.id: node for node in task.root.walk()}
        last_first = sorted(parts, key=lambda part: part.origin.rank, reverse=True)
        ranks = {s: part.origin.rank for part in last_first for s in ids.numbers(part.packed.ids)}
        foreign = {span.to_bytes(8, signed=True) for span, _, rank in rivals if rank < ranks[span]}
        for rival in sorted({version for _, version, _ in rivals}):
            ((tree, level),) = self._db.query(
                "SELECT tree, content FROM versions WHERE id = ?", rival
            )
            # A copy brings its text along, which a run at a lower level must know to take out.
            other, content = unpack(tree), max(content, level)
            for copy in other.root.walk() if other.source in (task.source, OTLP) else ():
                if copy.id in own and copy.role in ("model_call", "tool_call"):
                    catch_up(own[copy.id], copy)
        nodes, copies = without(task, foreign)
        row = Resolved(first.id, content, imported, pack(task, nodes), True) if nodes else None
        return row, copies
