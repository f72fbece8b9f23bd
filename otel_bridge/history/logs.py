"""Stores what reading a log gave, in place of what it gave before."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from otel_bridge.attributes.declare import LEVELS
from otel_bridge.diagnostics import Diagnostics, Problem
from otel_bridge.history import former_ids
from otel_bridge.history.catalog import Catalog, Extent
from otel_bridge.history.merging import COPIES, is_richer, without
from otel_bridge.history.ownership import Origin, Ownership, digest
from otel_bridge.history.redaction import restore_text
from otel_bridge.history.trees import Packed, pack, unpack
from otel_bridge.model import Task, ids
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.database import Database, listed

_WORK = ("model_call", "tool_call", "dispatch")
_QUOTE = re.compile(r"""(?<!\w)['"].*['"]""", re.DOTALL)
_LISTED = "(SELECT value FROM json_each(?))"


class Reading(Struct):
    """What reading one log gave."""

    # Each file's id, with its stamp and how much of it was read.
    files: dict[int, tuple[int, Extent]]
    # The logs that those files were part of before, or that they were moved from.
    earlier: list[int]
    origin: Origin
    signature: int
    # Where the files are. The origin leaves that out for files that the user added.
    places: str
    tasks: list[Packed] = []
    # Problems name a file by its id, as a path would say more than --content may allow.
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    # All that was read before was read again, or gone on from, so nothing earlier is needed.
    covers_earlier: bool = False
    # Some files of the earlier logs are gone.
    lost_files: bool = False
    # People edit such a log, so a changed outcome is a correction and no loss.
    editable: bool = False
    # Only the tasks that may have changed were read, and these traces are no longer tasks.
    withdrawn: list[bytes] | None = None
    renamed: list[former_ids.Renamed] = []
    checkpoint: bytes | None = None
    recheck: int | None = None
    crashed: bool = False


class Checkpoint(NamedTuple):
    """A reader's state, which serves only a reading with the same first three values."""

    signature: int
    content: int
    places: str
    state: bytes


class _Earlier(NamedTuple):
    """A version that a reading may replace."""

    id: int
    digest: bytes
    retained: bool
    content: int
    places: str
    signature: int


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


def _spans(tasks: Sequence[Packed]) -> tuple[int, ...]:
    return ids.numbers(b"".join([packed.ids for packed in tasks]))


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
        """Whether what was read from a checkpoint repeats a part of a task from before it."""
        if reading.withdrawn is None:
            return False
        renewed = {packed.trace_id for packed in reading.tasks}.union(reading.withdrawn)
        holders = self._db.query(
            "SELECT DISTINCT trace_id FROM json_each(?) CROSS JOIN holders ON span = value "
            f"CROSS JOIN versions ON versions.id = version WHERE log IN {_LISTED} AND NOT retained",
            *(listed(_spans(reading.tasks)), listed(reading.earlier)),
        )
        return any(trace not in renewed for (trace,) in holders)

    def _earlier(self, reading: Reading) -> list[_Earlier]:
        if not reading.earlier:
            return []
        sql = (
            "SELECT v.id, digest, retained, v.content, v.places, signature FROM versions AS v "
            f"LEFT JOIN logs ON logs.id = log WHERE log IN {_LISTED} AND "
        )
        logs = listed(reading.earlier)
        if reading.withdrawn is None:
            # A file that is rotated retains ever more versions, which have nothing to do with it.
            sql += (
                f"(NOT retained OR v.id IN (SELECT version FROM holders WHERE span IN {_LISTED}))"
            )
            rows = self._db.query(sql, logs, listed(_spans(reading.tasks)))
        else:
            traces = {packed.trace_id for packed in reading.tasks}.union(reading.withdrawn)
            rows = [row for t in traces for row in self._db.query(f"{sql} trace_id = ?", logs, t)]
        return [_Earlier(*row) for row in rows]

    def _task(self, version: _Earlier) -> Task:
        return unpack(self._db.value("SELECT tree FROM versions WHERE id = ?", version.id))

    def _has_twin(self, version: _Earlier) -> bool:
        """Whether another log says the very same, as a file does that was rotated away."""
        return bool(
            self._db.value(
                "SELECT 1 FROM versions AS own JOIN versions AS twin "
                "USING (trace_id, digest, content, places) "
                "WHERE own.id = ? AND twin.log != own.log",
                version.id,
            )
        )

    def _to_retain(self, versions: Sequence[_Earlier], reading: Reading) -> Iterator[int]:
        """Those of some versions that tell of more than their log now does."""
        tasks = {packed.trace_id: packed for packed in reading.tasks}
        held = set(_spans(reading.tasks)) if versions else set()
        for version in versions:
            if self._has_twin(version):
                continue
            old = self._task(version)
            new = tasks.get(old.trace_id)
            work = {ids.number(node.id) for node in old.root.walk() if node.role in _WORK}
            if not work <= held:
                yield version.id
            elif not new or new.session != old.session:
                # With a file gone, what is left may hold the calls and not know whose they were.
                if reading.lost_files or not work:
                    yield version.id
            # Where another reader finds less in the same calls, it has corrected the first.
            elif (version.retained or version.signature == reading.signature) and is_richer(
                old, unpack(new.tree), reading.editable
            ):
                yield version.id

    def _without_remnants(self, new: list[Packed], retained: Sequence[_Earlier]) -> list[Packed]:
        """A call that has lost its first line can get another id, and is then known by its end."""
        old = [n for version in retained for n in self._task(version).root.walk()] if new else []
        known, ends = {node.id for node in old}, {(node.role, node.end) for node in old}
        for index, packed in enumerate(new if old else ()):
            task = unpack(packed.tree)
            unknown = (node for node in task.root.walk() if node.id not in known)
            remnants = {n.id for n in unknown if n.incomplete and (n.role, n.end) in ends}
            if remnants and (nodes := without(task, remnants)[0]):
                new[index] = pack(task, nodes)
        return new

    def _with_stored_text(
        self, new: Sequence[Packed], replaced: Sequence[_Earlier], content: int
    ) -> Iterator[tuple[Packed, int]]:
        """Each new version and its content level, once it has the text of those it replaces."""
        fuller = [version for version in replaced if version.content > content]
        copies = {node.id: node for version in fuller for node in self._task(version).root.walk()}
        spans = set(map(ids.number, copies))
        level = max([content, *(version.content for version in fuller)])
        for packed in new:
            if not spans or spans.isdisjoint(ids.numbers(packed.ids)):
                yield packed, content
            else:
                task = unpack(packed.tree)
                restore_text(task, copies, LEVELS[content])
                yield pack(task, list(task.root.walk())), level

    def add(self, reading: Reading, seq: int) -> list[Packed]:
        """Store a reading, and return the tasks that it tells differently from before."""
        db = self._db
        log = min(reading.earlier, default=0) or db.insert("INSERT INTO logs DEFAULT VALUES")
        origin = reading.origin._replace(log=log)
        batched = self._batched if any(p.source == OTLP for p in reading.tasks) else None
        ownership = batched or Ownership(db, seq)
        if reading.renamed:
            ownership.sift(former_ids.add(db, reading.renamed))

        earlier, new = self._earlier(reading), {digest(origin, p): p for p in reading.tasks}
        # A question may add a file from another place to a log. What was there stays sendable.
        places = {*msgspec.json.decode(origin.places)}
        same = {
            v for v in earlier if v.digest in new and {*msgspec.json.decode(v.places)} <= places
        }
        differing = [version for version in earlier if version not in same]
        uncovered = [v for v in differing if v.retained or not reading.covers_earlier]
        retained = set(self._to_retain(uncovered, reading))
        replaced = [version for version in differing if version.id not in retained]
        db.write(
            "UPDATE versions SET retained = NOT retained WHERE id = ?",
            [(v.id,) for v in earlier if v.retained != (v.id in retained)],
        )
        for version in same:
            new.pop(version.digest, None)

        tasks = self._without_remnants([*new.values()], [v for v in earlier if v.id in retained])
        stored = list(self._with_stored_text(tasks, replaced, origin.content))
        ownership.remove(version.id for version in replaced)
        kept = [
            ownership.add(origin._replace(content=content), key, packed)
            for key, (packed, content) in zip(new, stored, strict=True)
        ]
        if not all(kept):
            _leave_unsaid(reading, kept)
        reading.diagnostics.skip(COPIES, 0 if batched else ownership.settle())
        self._note(log, reading, seq)
        return [*new.values()]

    def _note(self, log: int, reading: Reading, seq: int) -> None:
        db = self._db
        if merged := [other for other in reading.earlier if other != log]:
            db.query(f"UPDATE versions SET log = ? WHERE log IN {_LISTED}", log, listed(merged))
            db.query(f"DELETE FROM logs WHERE id IN {_LISTED}", listed(merged))
        if reading.earlier:
            # A file that has left the log, or comes back to it, is read anew.
            db.query(
                "UPDATE files SET log = NULL, done = NULL, extent = NULL "
                f"WHERE log IN {_LISTED} AND id NOT IN {_LISTED}",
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
            f"WHERE id IN (SELECT log FROM versions WHERE id IN {_LISTED})",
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
            f"AND source IN ({', '.join('?' * len(sources))}) GROUP BY log "
            "ORDER BY min(found.path)",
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
