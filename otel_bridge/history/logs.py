"""Stores what reading a log gave, in place of what it gave before."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from otel_bridge.diagnostics import Diagnostics, Problem
from otel_bridge.history.catalog import Catalog, Extent
from otel_bridge.history.merging import COPIES
from otel_bridge.history.ownership import Origin, Ownership, digest
from otel_bridge.history.trees import Packed, unpack
from otel_bridge.model import ids
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.database import Database, listed

_WORK = ("model_call", "tool_call", "dispatch")
_OF_LOGS = "json_each(?) CROSS JOIN versions ON log = value"


class Reading(Struct):
    """What reading one log gave."""

    # Each file's id, with its stamp and how much of it was read.
    files: dict[int, tuple[int, Extent]]
    # The logs that those files were part of before.
    earlier: list[int]
    rank: bytes
    content: int
    imported: bool
    signature: int
    tasks: list[Packed] = []
    # Problems name a file by its id, as a path would say more than --content may allow.
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    # All that was read before was read again, or gone on from, so nothing earlier is needed.
    covers_earlier: bool = False
    # Some files of the earlier logs are gone.
    lost_files: bool = False
    # Only the tasks that may have changed were read, and these traces are no longer tasks.
    withdrawn: list[bytes] | None = None
    checkpoint: bytes | None = None
    recheck: int | None = None
    crashed: bool = False
    # The new log that its other tasks are stored under already.
    begun: int | None = None


class Checkpoint(NamedTuple):
    signature: int
    content: int
    state: bytes


class _Stored(Struct, array_like=True):
    unreadable: int
    problems: list[tuple[str, int, str]]
    skipped: dict[str, int]
    remarks: list[str]


_decode = msgspec.msgpack.Decoder(_Stored).decode


def _encoded(found: Diagnostics) -> bytes:
    problems = [(problem.file, problem.line, problem.cause) for problem in found.problems]
    stored = _Stored(found.unreadable, problems, found.skipped, sorted(found.remarks))
    return msgspec.msgpack.encode(stored)


class Logs:
    def __init__(self, db: Database, catalog: Catalog) -> None:
        self._db, self._catalog = db, catalog
        self._batched: Ownership | None = None

    @contextmanager
    def batch(self, seq: int) -> Iterator[None]:
        """Within a transaction, join a trace's pieces once, and not again for each file of them."""
        self._batched = ownership = Ownership(self._db, seq)
        try:
            yield
        finally:
            self._batched = None
        ownership.settle()

    def checkpoint(self, log: int) -> Checkpoint | None:
        sql = "SELECT signature, content, checkpoint FROM logs WHERE id = ? AND checkpoint NOT NULL"
        return next((Checkpoint(*row) for row in self._db.query(sql, log)), None)

    def reaches_back(self, reading: Reading) -> bool:
        """Whether what was read from a checkpoint repeats a part of a task from before it."""
        if reading.withdrawn is None:
            return False
        renewed = {packed.trace_id for packed in reading.tasks}.union(reading.withdrawn)
        spans = ids.numbers(b"".join([packed.ids for packed in reading.tasks]))
        holders = self._db.query(
            "SELECT DISTINCT trace_id FROM json_each(?) CROSS JOIN holders ON span = value "
            "CROSS JOIN versions ON versions.id = version WHERE log = ? AND NOT outlived",
            *(listed(spans), reading.earlier[0]),
        )
        return any(trace not in renewed for (trace,) in holders)

    def _earlier(self, reading: Reading) -> list[tuple[int, bytes, bool]]:
        """The versions that a reading speaks for."""
        if reading.withdrawn is None:
            sql = f"SELECT versions.id, digest, outlived FROM {_OF_LOGS}"
            return self._db.query(sql, listed(reading.earlier)) if reading.earlier else []
        traces = {packed.trace_id for packed in reading.tasks}.union(reading.withdrawn)
        sql = "SELECT id, digest, outlived FROM versions WHERE log = ? AND trace_id = ?"
        return [row for trace in traces for row in self._db.query(sql, reading.earlier[0], trace)]

    def _outlived(self, versions: Sequence[int], reading: Reading) -> set[int]:
        """The versions that tell of work which the log no longer does."""
        outlived = set()
        sessions = {packed.trace_id: packed.session for packed in reading.tasks}
        held = set(ids.numbers(b"".join([p.ids for p in reading.tasks]))) if versions else set()
        for version in versions:
            task = unpack(self._db.value("SELECT tree FROM versions WHERE id = ?", version))
            work = {ids.number(node.id) for node in task.root.walk() if node.role in _WORK}
            same = task.trace_id in sessions and sessions[task.trace_id] == task.session
            # With a file gone, what is left may hold the calls and not know whose they were.
            if not work <= held or not (same or (work and not reading.lost_files)):
                outlived.add(version)
        return outlived

    def _origin(self, reading: Reading) -> Origin:
        sql = "INSERT INTO logs VALUES (NULL, 0, 0, 0, 0, 0, '', 0)"
        log = min(reading.earlier, default=reading.begun) or self._db.insert(sql)
        return Origin(log, reading.rank, reading.content, reading.imported)

    def _change(
        self, reading: Reading, origin: Origin, gone: list[int], new: list[Packed], seq: int
    ) -> None:
        batched = self._batched if any(packed.source == OTLP for packed in new) else None
        ownership = batched or Ownership(self._db, seq)
        ownership.remove(gone)
        forgotten = sum(not ownership.add(origin, packed) for packed in new)
        reading.diagnostics.skip("tasks that were forgotten", forgotten)
        reading.diagnostics.skip(COPIES, 0 if batched else ownership.settle())

    def begin(self, reading: Reading, tasks: list[Packed], seq: int) -> None:
        """Store some tasks of a new log at once. `add` must follow in the same transaction."""
        origin = self._origin(reading)
        reading.begun = origin.log
        self._change(reading, origin, [], tasks, seq)

    def add(self, reading: Reading, seq: int) -> list[Packed]:
        """Store a reading, and return the tasks that it tells differently from before."""
        db, origin = self._db, self._origin(reading)
        earlier = self._earlier(reading)
        digests = [digest(origin, packed) for packed in reading.tasks] if earlier else []
        unchanged = {known for _, known, _ in earlier}.intersection(digests)
        stale = [(version, was) for version, known, was in earlier if known not in unchanged]
        doubtful = [version for version, was in stale if was or not reading.covers_earlier]
        outlived = self._outlived(doubtful, reading)
        db.write(
            "UPDATE versions SET log = ?1, outlived = ?2 WHERE id = ?3 "
            "AND (log, outlived) != (?1, ?2)",
            [(origin.log, version in outlived, version) for version, _, _ in earlier],
        )
        changed = [
            packed
            for index, packed in enumerate(reading.tasks)
            if not unchanged or digests[index] not in unchanged
        ]
        gone = [version for version, _ in stale if version not in outlived]
        self._change(reading, origin, gone, changed, seq)
        self._note(origin.log, reading, seq)
        return changed

    def _note(self, log: int, reading: Reading, seq: int) -> None:
        db, earlier = self._db, listed(reading.earlier)
        if reading.earlier:
            db.query("DELETE FROM logs WHERE id IN (SELECT value FROM json_each(?))", earlier)
            # A file that has left the log, or comes back to it, is read anew.
            db.query(
                "UPDATE files SET log = NULL, done = NULL, extent = NULL "
                "WHERE log IN (SELECT value FROM json_each(?)) "
                "AND id NOT IN (SELECT value FROM json_each(?))",
                *(earlier, listed([*reading.files])),
            )
        tasks = bool(reading.tasks) or reading.withdrawn is not None
        db.query(
            "REPLACE INTO logs VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *(log, seq, reading.signature, reading.content, reading.recheck, tasks),
            *(_encoded(reading.diagnostics), reading.checkpoint),
        )
        clean, encode = not reading.diagnostics.unreadable, msgspec.msgpack.encode
        db.write(
            "UPDATE files SET done = ?1, clean = ?2, log = ?3, extent = ?4 WHERE id = ?5 "
            "AND (done, clean, log, extent) IS NOT (?1, ?2, ?3, ?4)",
            [
                (stamp, clean, log, encode(extent), f)
                for f, (stamp, extent) in reading.files.items()
            ],
        )

    def doubt(self, source: str, start: int, end: int) -> None:
        """Have the logs of a source read whole again, where they tell of this stretch of time."""
        self._db.query(
            "UPDATE logs SET recheck = 0, checkpoint = NULL WHERE id IN (SELECT log FROM tasks "
            "JOIN versions ON versions.id = version WHERE tasks.source = ? AND tasks.end >= ? "
            "AND tasks.start <= ?)",
            *(source, start, end),
        )

    def holding(self, traces: Sequence[bytes]) -> set[int]:
        """The logs that tell of these tasks."""
        sql = "SELECT log FROM versions WHERE trace_id = ?"
        return {log for trace in traces for (log,) in self._db.query(sql, trace)}

    def diagnostics(self, sources: Sequence[str], after: int, faults_too: bool) -> Diagnostics:
        """Of the logs that are there now: those read after a seq, and perhaps all with a fault."""
        total = Diagnostics()
        for (data,) in self._db.rows(
            "SELECT diagnostics FROM found CROSS JOIN files ON files.id = found.id "
            "CROSS JOIN logs ON logs.id = log WHERE (seq > ? OR (? AND NOT clean)) "
            f"AND source IN ({', '.join('?' * len(sources))}) GROUP BY log ORDER BY min(place)",
            *(after, faults_too, *sources),
        ):
            stored = _decode(data)
            if stored.unreadable or stored.remarks:
                problems = [Problem(self._named(f), line, why) for f, line, why in stored.problems]
                total.merge(Diagnostics(stored.unreadable, problems, remarks=set(stored.remarks)))
            for reason, count in stored.skipped.items():
                total.skip(reason, count)
        return total

    def _named(self, place: str) -> str:
        file, _, rest = place.partition(" ")
        return (self._catalog.name(int(file)) or "a deleted file") + rest

    def any_readable(self, sources: Sequence[str]) -> bool:
        """Whether any log that is there now gave a task, or was sound though it gave none."""
        return bool(
            self._db.value(
                "SELECT 1 FROM found CROSS JOIN files ON files.id = found.id "
                "LEFT JOIN logs ON logs.id = log WHERE done NOT NULL "
                f"AND (clean OR tasks IS NOT 0) AND source IN ({', '.join('?' * len(sources))}) "
                "LIMIT 1",
                *sources,
            )
        )
