"""Stores what reading a log gave, in place of what it gave before."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec import Struct

from otel_bridge.diagnostics import Diagnostics, Problem
from otel_bridge.history import former_ids
from otel_bridge.history.catalog import Catalog
from otel_bridge.history.ownership import Ownership
from otel_bridge.history.replacing import Reading, replace
from otel_bridge.history.trees import Packed
from otel_bridge.model.copies import COPIES
from otel_bridge.sources.native.names import NO_TASKS
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.database import LISTED, Database, listed

_QUOTE = re.compile(r"""(?<!\w)['"].*['"]""", re.DOTALL)


class Checkpoint(NamedTuple):
    """A reader's state, which serves only a reading with the same first three values."""

    signature: int
    content: int
    places: str
    state: bytes


class _Notes(Struct, array_like=True):
    unreadable: int
    problems: list[tuple[str, int, str]]
    skipped: dict[str, int]
    remarks: list[str]


_decode = msgspec.msgpack.Decoder(_Notes).decode


def _encoded(found: Diagnostics) -> bytes:
    problems = [(problem.file, problem.line, problem.cause) for problem in found.problems]
    notes = _Notes(found.unreadable, problems, found.skipped, sorted(found.remarks))
    return msgspec.msgpack.encode(notes)


def _leave_unsaid(reading: Reading, kept: Sequence[bool]) -> None:
    """A problem may quote forgotten work, and a reader's state holds its newest task."""
    found = reading.diagnostics
    found.skip("tasks that were forgotten", kept.count(False))
    found.problems = [Problem(p.file, p.line, _QUOTE.sub("…", p.cause)) for p in found.problems]
    if found.problems or not kept[-1]:
        reading.checkpoint = None


class Logs:
    def __init__(self, db: Database, catalog: Catalog) -> None:
        self._db, self._catalog = db, catalog
        self._batched: Ownership | None = None

    @contextmanager
    def batch(self, seq: int) -> Iterator[None]:
        """Within a transaction, join an OTLP trace's fragments once, and not after each file."""
        self._batched = ownership = Ownership(self._db, seq)
        try:
            yield
        finally:
            self._batched = None
        ownership.settle()

    def checkpoint(self, log: int) -> Checkpoint | None:
        sql = "SELECT signature, content, places, checkpoint FROM logs WHERE id = ?"
        return next((Checkpoint(*row) for row in self._db.query(sql, log) if row[-1]), None)

    def reaches_back(self, reading: Reading) -> bool:
        """Whether a reading from a checkpoint repeats or lacks a task from before it."""
        if reading.withdrawn is None:
            return False
        renewed = {packed.trace_id for packed in reading.tasks}.union(reading.withdrawn)
        if not renewed.issuperset(self._catalog.owed.get(reading.earlier[0], ())):
            return True
        holders = self._db.query(
            "SELECT DISTINCT trace_id FROM json_each(?) CROSS JOIN holders ON span = value "
            f"CROSS JOIN versions ON versions.id = version WHERE log IN {LISTED} AND NOT retained",
            *(listed(reading.spans()), listed(reading.earlier)),
        )
        return any(trace not in renewed for (trace,) in holders)

    def _number(self, reading: Reading) -> int:
        log = min(reading.earlier, default=reading.origin.log)
        log = log or self._db.insert("INSERT INTO logs DEFAULT VALUES")
        reading.origin = reading.origin._replace(log=log)
        return log

    def begin(self, reading: Reading, tasks: list[Packed], seq: int) -> None:
        """Store some tasks of a new log at once. `add` must follow in the same transaction."""
        self._number(reading)
        ownership = Ownership(self._db, seq)
        told = replace(self._db, msgspec.structs.replace(reading, tasks=tasks), ownership)
        reading.kept += [kept for _, kept in told]
        reading.diagnostics.skip(COPIES, ownership.settle())

    def add(self, reading: Reading, seq: int) -> list[Packed]:
        """Store a reading, and return the tasks that it tells differently from before."""
        db, log = self._db, self._number(reading)
        batched = self._batched if any(p.source == OTLP for p in reading.tasks) else None
        ownership = batched or Ownership(db, seq)
        if renamed := [*former_ids.of_transcripts(db, reading.tasks), *reading.renamed]:
            ownership.sift(former_ids.add(db, renamed))
        told = replace(db, reading, ownership)
        if not all(kept := reading.kept + [kept for _, kept in told]):
            _leave_unsaid(reading, kept)
        reading.diagnostics.skip(COPIES, 0 if batched else ownership.settle())
        self._note(log, reading, seq)
        return [packed for packed, _ in told]

    def _note(self, log: int, reading: Reading, seq: int) -> None:
        db = self._db
        if log in self._catalog.owed:
            self._catalog.owed[log] = []
        if merged := [other for other in reading.earlier if other != log]:
            db.query(f"UPDATE versions SET log = ? WHERE log IN {LISTED}", log, listed(merged))
            db.query(f"DELETE FROM logs WHERE id IN {LISTED}", listed(merged))
        if reading.earlier:
            # A file that has left the log, or comes back to it, is read anew.
            db.query(
                "UPDATE files SET log = NULL, done = NULL, extent = NULL "
                f"WHERE log IN {LISTED} AND id NOT IN {LISTED}",
                *(listed(reading.earlier), listed([*reading.files])),
            )
        tasks = bool(reading.tasks) or reading.withdrawn is not None
        db.query(
            "REPLACE INTO logs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(log, seq, reading.signature, reading.origin.content, reading.places, reading.recheck),
            *(tasks, _encoded(reading.diagnostics), reading.checkpoint),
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

    def invalidate(self, source: str, start: int, end: int) -> None:
        """Have the logs of a source read whole again, where they tell of this stretch of time."""
        self._db.query(
            "UPDATE logs SET recheck = 0, checkpoint = NULL WHERE id IN (SELECT log FROM tasks "
            "JOIN versions ON versions.id = version WHERE tasks.source = ? AND tasks.end >= ? "
            "AND tasks.start <= ?)",
            *(source, start, end),
        )

    def clear_notes(self, versions: Collection[int]) -> None:
        """Drop what the logs of some versions may quote. One with a fault is then read again."""
        self._db.query(
            "UPDATE logs SET checkpoint = NULL, diagnostics = ?, recheck = "
            "iif(EXISTS (SELECT 1 FROM files WHERE log = logs.id AND NOT clean), 0, recheck) "
            f"WHERE id IN (SELECT log FROM versions WHERE id IN {LISTED})",
            *(_encoded(Diagnostics()), listed([*versions])),
        )

    def holding(self, traces: Collection[bytes]) -> dict[int, list[bytes]]:
        """The logs that tell of any of these tasks, each with those tasks."""
        logs: dict[int, list[bytes]] = {}
        for trace in traces:
            for (log,) in self._db.query("SELECT log FROM versions WHERE trace_id = ?", trace):
                logs.setdefault(log, []).append(trace)
        return logs

    def below(self, content: int, spans: Sequence[int]) -> list[int]:
        """The logs that tell of any of these spans, and were last read below a content level."""
        rows = self._db.query(
            "SELECT DISTINCT log FROM json_each(?) CROSS JOIN holders ON span = value "
            "CROSS JOIN versions ON versions.id = version CROSS JOIN logs ON logs.id = log "
            "WHERE logs.content < ? ORDER BY rank",
            *(listed(spans), content),
        )
        return [log for (log,) in rows]

    def diagnostics(self, sources: Sequence[str], after: int, faults_too: bool) -> Diagnostics:
        """Of the logs that are there now: those read after a seq, and perhaps all with a fault."""
        total = Diagnostics()
        for (data,) in self._db.rows(
            "SELECT diagnostics FROM found CROSS JOIN files ON files.id = found.id "
            "CROSS JOIN logs ON logs.id = log WHERE (seq > ? OR (? AND NOT clean)) "
            f"AND source IN {LISTED} GROUP BY log ORDER BY min(found.path)",
            *(after, faults_too, json.dumps(sources)),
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
        """Whether any log that is there now gave a task, or was sound and may yet give one."""
        sql = (
            "SELECT 1 FROM found CROSS JOIN files ON files.id = found.id "
            f"LEFT JOIN logs ON logs.id = log WHERE done NOT NULL AND source IN {LISTED} "
            "AND (tasks IS NOT 0 OR clean AND NOT instr(diagnostics, ?)) LIMIT 1"
        )
        return bool(self._db.value(sql, json.dumps(sources), NO_TASKS.encode()))
