"""Finds each task's records, however the files interleave them, and notices which tasks changed.

Each file has two parts. Its opening run of plain JSON lines is indexed by offset, so that those
lines are read again only for a task that needs them. The rest is parsed whole whenever it changes
or is needed. That is all of a Markdown or compressed file, and at most the last line of most logs.
"""

import os
from codecs import BOM_UTF8
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import BinaryIO, NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import MAX_LINE_BYTES, READ_ERRORS, LogFile, describe, lines
from otel_bridge.inputs.head import Head
from otel_bridge.model import SECOND, Task
from otel_bridge.readers.source import Context, Share, StaleCheckpointError
from otel_bridge.sources.swarm import exact, records
from otel_bridge.sources.swarm.checkpoint import PLACE, Checkpoint, Counts, FileState, hashed
from otel_bridge.sources.swarm.forms import Form, form_of
from otel_bridge.sources.swarm.records import Record
from otel_bridge.system.workers import chunks

_SCAN_BYTES = 2**19
_OPEN_FILES = 32
# Lines that need repair are slow to parse, so this many are kept: about 50 MB of them.
_HELD_LINES = 100_000
# Later than any record, in seconds.
_UNDATED = 2.0**40


def _seconds(record: Record) -> float:
    return record.time / SECOND if record.time else _UNDATED


def _identify(job: list[bytes]) -> tuple[list[Task], list[exact.Identity | None]]:
    return [], [*map(exact.identify, job)]


def _identified(stream: BinaryIO, share: Share) -> Iterator[tuple[bytes, exact.Identity | None]]:
    """The whole lines from here on, each with what `identify` says. Workers take a long file."""
    asked: deque[list[bytes]] = deque()

    def jobs() -> Iterator[list[bytes]]:
        source = iter(partial(stream.readline, MAX_LINE_BYTES), b"")
        whole = takewhile(lambda line: line.endswith(b"\n"), source)
        for job in chunks(whole, lambda line: len(line) / _SCAN_BYTES):
            asked.append(job)
            yield job

    is_long = os.fstat(stream.fileno()).st_size - stream.tell() > _SCAN_BYTES
    for _, identities in share(_identify, jobs()) if is_long else map(_identify, jobs()):
        yield from zip(asked.popleft(), identities, strict=True)


class Rows(NamedTuple):
    """All that the ledgers have under one task id, still encoded, so that a worker can have it."""

    task: int
    fitting: bytes
    others: list[bytes]
    # The tasks that any of them names as its parent.
    parents: list[int]

    @property
    def size(self) -> int:
        return len(self.fitting) + sum(map(len, self.others))

    def records(self) -> list[Record]:
        """With their repeats and in no order. May raise StaleCheckpointError."""
        try:
            found = [*map(records.decode, self.others), *exact.records(self.fitting)]
        except (ValueError, TypeError) as error:
            raise StaleCheckpointError from error
        if any(hashed(task_id) != self.task for task_id in {r.values["task_id"] for r in found}):
            raise StaleCheckpointError
        return found


class Ledgers:
    """The files of one run. Any method may raise StaleCheckpointError."""

    def __init__(self, saved: Checkpoint) -> None:
        # The tasks whose records changed, with the earliest second among those, and their id.
        self._changed: dict[int, tuple[float, str]] = {}
        self._saved = saved
        self._files: dict[int, tuple[LogFile, FileState]] = {}
        self._streams: dict[int, BinaryIO] = {}
        # Encoded records, by their line's file and offset.
        self._held: dict[tuple[int, int], bytes] = {}
        # The rests that were parsed: by file and task, their encoded records.
        self._rests: dict[int, dict[int, list[bytes]]] = {}
        self._rests_of: dict[int, list[int]] = defaultdict(list)

    def update(self, files: Sequence[LogFile], context: Context) -> None:
        """Bring the checkpoint up to date, and report on all of each file."""
        before = self._saved.files
        now = self._saved.files = {}
        number = max((state.number for state in before.values()), default=0)
        for file in files:
            key = hashed(file.path)
            if key not in now:
                number += key not in before
                state = now[key] = before.pop(key, FileState(number))
                self._files[state.number] = file, state
                self._update(file, state, context)
                for task in state.rest_tasks:
                    self._rests_of[task].append(state.number)
        for gone in before.values():
            if gone.offset:
                raise StaleCheckpointError
            self._forget_rest(gone)

    def changed(self) -> list[int]:
        """The tasks whose records `update` found changed, oldest first."""
        dated = ((time % _UNDATED, name, task) for task, (time, name) in self._changed.items())
        return [task for _, _, task in sorted(dated)]

    def _note(self, task_id: str, seconds: float) -> int:
        task, start = hashed(task_id), (seconds, task_id)
        self._changed[task] = min(self._changed.get(task, start), start)
        return task

    def _forget_rest(self, state: FileState) -> None:
        for task in state.rest_tasks:
            self._changed.setdefault(task, (_UNDATED, ""))
        state.rest_tasks, state.rest_counts = [], None

    def _update(self, file: LogFile, state: FileState, context: Context) -> None:
        if state.offset and file.path in context.rewritten:
            raise StaleCheckpointError
        found, unchanged = state.counts.diagnostics(), state.read and file.path in context.unchanged
        try:
            for number, offset, length in state.faulty:
                again = Diagnostics()
                records.on_line(file, number, self._read(state.number, offset, length), again)
                found.problems += again.problems
            if unchanged and state.rest_counts is not None:
                rest = state.rest_counts.diagnostics()
            elif unchanged:
                rest = self._parse_rest(file, state, form_of(Head(file)))
            else:
                self._forget_rest(state)
                form = self._extend(file, state, found, context.share)
                rest = self._parse_rest(file, state, form, is_new=True)
                state.read = True
        except READ_ERRORS as error:
            if state.offset:
                raise StaleCheckpointError from error
            self._forget_rest(state)
            state.read, rest = False, Diagnostics()
            rest.bad(file.name, 0, f"cannot be read: {describe(error)}")
        context.diagnostics.merge(found)
        context.diagnostics.merge(rest)
        context.diagnostics.torn |= rest.torn

    def _extend(
        self, file: LogFile, state: FileState, found: Diagnostics, share: Share
    ) -> Form | None:
        """Index the file's new lines, if it is plain JSON Lines, and return its form."""
        head = Head(file)
        form = form_of(head)
        with open(file.path, "rb") as stream:  # noqa: PTH123
            opening = stream.read(16)
            plain = form == "json" and head.data.startswith(opening.removeprefix(BOM_UTF8))
            if state.offset and not plain:
                raise StaleCheckpointError
            if plain:
                stream.seek(state.offset or len(BOM_UTF8) * opening.startswith(BOM_UTF8))
                self._scan(file, state, stream, found, share)
                state.counts = Counts.of(found)
        return form

    def _scan(
        self, file: LogFile, state: FileState, stream: BinaryIO, found: Diagnostics, share: Share
    ) -> None:
        places: dict[str, bytearray] = defaultdict(bytearray)
        starts: dict[str, float] = defaultdict(lambda: _UNDATED)
        offset, number, own, pack = stream.tell(), state.line, state.number, PLACE.pack
        for line, fitting in _identified(stream, share):
            if fitting:
                task_id, seconds = fitting
                places[task_id] += pack(own, offset, len(line), True)
                if seconds and seconds < starts[task_id]:
                    starts[task_id] = seconds
            elif line.strip() and not line.translate(None, b"[{").strip():
                # An object or an array opens here, and goes on over the next lines.
                break
            else:
                shown = len(found.problems)
                parsed = records.on_line(file, number + 1, line, found)
                for task_id in {record.values["task_id"] for record in parsed}:
                    places[task_id] += pack(own, offset, len(line), False)
                for record in parsed:
                    task_id = record.values["task_id"]
                    starts[task_id] = min(starts[task_id], _seconds(record))
                if len(parsed) == 1 and len(self._held) < _HELD_LINES:
                    self._held[own, offset] = records.encode(parsed[0])
                if len(found.problems) > shown:
                    state.faulty.append((number + 1, offset, len(line)))
            offset += len(line)
            number += 1
        state.offset, state.line = offset, number
        while places:
            task_id, new = places.popitem()
            self._saved.task(self._note(task_id, starts[task_id])).places += new

    def _parse_rest(
        self, file: LogFile, state: FileState, form: Form | None, is_new: bool = False
    ) -> Diagnostics:
        found = Diagnostics()
        by_task = self._rests[state.number] = defaultdict(list)
        if form == "json":
            parsed = records.in_json(file, _rest_lines(file, state, found), found)
        else:
            parsed = records.in_text(file, form, found)
        for record in parsed:
            task_id = record.values["task_id"]
            task = self._note(task_id, _seconds(record)) if is_new else hashed(task_id)
            by_task[task].append(records.encode(record))
        if is_new:
            state.rest_tasks = list(by_task)
            state.rest_counts = None if found.unreadable or found.torn else Counts.of(found)
        return found

    def _read(self, number: int, offset: int, length: int) -> bytes:
        stream = self._streams.get(number)
        if stream is None:
            if len(self._streams) >= _OPEN_FILES:
                self.close()
            stream = self._streams[number] = open(self._files[number][0].path, "rb", 0)  # noqa: PTH123, SIM115
        stream.seek(offset)
        return stream.read(length)

    def rows(self, task: int) -> Rows:
        places = self._saved.task(task).places
        fitting, found = [], list[bytes]()
        try:
            for number, offset, length, fits in PLACE.iter_unpack(places):
                if fits:
                    fitting.append(self._read(number, offset, length))
                elif held := self._held.get((number, offset)):
                    found.append(held)
                else:
                    line = self._read(number, offset, length)
                    parsed = records.on_line(self._files[number][0], 0, line, Diagnostics())
                    own = [record for record in parsed if hashed(record.values["task_id"]) == task]
                    found += map(records.encode, own)
            for number in self._rests_of.get(task, ()):
                if number not in self._rests:
                    file, state = self._files[number]
                    self._parse_rest(file, state, form_of(Head(file)))
                found += self._rests[number][task]
            lines = b"".join(fitting)
            parents = {records.decode(one).values.get("parent_task_id") for one in found}
            parents |= exact.parents(lines)
        except (*READ_ERRORS, ValueError, TypeError) as error:
            raise StaleCheckpointError from error
        return Rows(task, lines, found, [hashed(str(parent)) for parent in parents if parent])

    def close(self) -> None:
        while self._streams:
            self._streams.popitem()[1].close()


def _rest_lines(
    file: LogFile, state: FileState, diagnostics: Diagnostics
) -> Iterator[tuple[int, bytes]]:
    if state.offset:
        with open(file.path, "rb") as stream:  # noqa: PTH123
            stream.seek(state.offset)
            line = stream.readline(MAX_LINE_BYTES)
            if not stream.read(1):
                return iter([(state.line + 1, line)] if line else [])
    return (numbered for numbered in lines(file, diagnostics) if numbered[0] > state.line)
