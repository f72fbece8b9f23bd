"""Lets a reader of JSON Lines go on from a turn's start, and not read the whole log again.

A log is read as parts. Its main file has a numbered part for each `mark`, and other files, such as
a subagent's, are parts with names. The reader tells which ids each part mentions, and parts that
share one are tied together. The checkpoint is the last mark that no tie crosses. It holds hashes
of the ids before that mark, so that a later record which refers to one of them is noticed: that
raises StaleCheckpointError, and the whole read that follows saves an earlier mark.
"""

import os
import sys
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import chain
from operator import length_hint
from typing import Any, TypeAlias, TypeVar

import msgspec

from otel_bridge.diagnostics import Diagnostics, Problem
from otel_bridge.inputs.files import READ_ERRORS, LogFile, open_utf8
from otel_bridge.model.ids import span_id, trace_id
from otel_bridge.readers.conversation import END
from otel_bridge.readers.decoding import Decoder, Position
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.readers.turn import Turn

T = TypeVar("T")
Part: TypeAlias = int | str

# A smaller log is read again in about the time that a checkpoint takes to keep.
MIN_BYTES = 2**20
# Background work usually reports back within so many turns, and its turn is kept open that long.
_BACKGROUND_TURNS = 10


class _Mark(msgspec.Struct):
    offset: int = 0
    # How many records from that offset belong to the part before.
    skip: int = 0
    time: int = 0
    state: bytes = b""
    # The builder's own state.
    carried: bytes = b""


class _Saved(msgspec.Struct, forbid_unknown_fields=True):
    """A checkpoint. Files are known by the hashes of their paths."""

    main: int = 0
    mark: _Mark = msgspec.field(default_factory=_Mark)
    counted: Position = msgspec.field(default_factory=Position)
    # The sizes of the other files that lie before the mark, and what was noted in all of that.
    sizes: dict[int, int] = {}
    diagnostics: Diagnostics = msgspec.field(default_factory=Diagnostics)
    ids: bytes = b""
    # The trace ids of the tasks after the mark.
    tasks: list[bytes] = []


_decode = msgspec.msgpack.Decoder(_Saved, dec_hook=lambda _, counts: Counter(counts)).decode


def _hash(name: str) -> int:
    return int.from_bytes(span_id(name), sys.byteorder)


def _size(file: LogFile) -> int:
    try:
        return os.stat(file.path).st_size  # noqa: PTH116 (a session can have thousands of files)
    except OSError:
        return -1


def _renamed(notes: Diagnostics, names: Mapping[str, str]) -> Diagnostics:
    problems = [Problem(names.get(p.file, ""), p.line, p.cause) for p in notes.problems]
    return Diagnostics(notes.unreadable, problems, notes.skipped, notes.remarks)


class Checkpoints:
    """Make one for each read, and give it to the SessionBuilder, which saves the checkpoint."""

    def __init__(self, files: Sequence[LogFile], context: Context) -> None:
        self._context = context
        # Taken before reading, so that what is written meanwhile counts as growth.
        self._sizes = {file: _size(file) for file in files}
        # While this is False, nothing need be mentioned or marked.
        self.active = bool(context.resume) or sum(self._sizes.values()) >= MIN_BYTES
        self.part: Part = 0
        try:
            saved = context.resume and _decode(context.resume)
        except ValueError:
            raise StaleCheckpointError from None
        self._saved = saved or _Saved()
        self._earlier = array("Q", self._saved.ids)
        self._ids = {file: _hash(file.path) for file in files} if self.active else {}
        # The file to go on in, the reader's state at the mark, and the files that it is past.
        self.main = next((file for file, id in self._ids.items() if id == self._saved.main), None)
        self.state, self.carried = self._saved.mark.state, self._saved.mark.carried
        self.done = {
            f for f, id in self._ids.items() if self._saved.sizes.get(id) == self._sizes[f]
        }
        if saved and (self.main is None or len(self.done) < len(self._saved.sizes)):
            raise StaleCheckpointError
        self._counted = copy(self._saved.counted)
        self._marks = [self._saved.mark]
        self._parts: dict[LogFile, Part] = {}
        self._holders: dict[str, Part] = {}
        self._ties: set[tuple[Part, Part]] = set()
        self._notes: dict[Part, Diagnostics] = defaultdict(Diagnostics)
        self._block: tuple[int | None, int, Iterator[Any]] = None, 0, iter(())

    def main_records(self, file: LogFile, decoder: Decoder[T]) -> Iterator[T]:
        """The records of the main file, from the checkpoint's mark on."""
        self.main = file
        self.enter(0)
        return chain.from_iterable(self._blocks(file, decoder))

    def _blocks(self, file: LogFile, decoder: Decoder[T]) -> Iterator[Iterator[T]]:
        start, skip = self._saved.mark.offset, self._saved.mark.skip
        for offset, block in decoder.blocks(file, self._context.diagnostics, start, self._counted):
            rest = iter(block[skip:])
            self._block, skip = (offset, len(block), rest), max(skip - len(block), 0)
            yield rest
        self._block = None, 0, iter(())

    def enter(self, part: Part, file: LogFile | None = None) -> None:
        """What follows belongs to this part, and so does `file`, which is not the main one."""
        if file:
            self._parts[file] = part
        notes = self._context.diagnostics
        if self.active and (notes.skipped or notes.unreadable or notes.remarks):
            self._notes[self.part].merge(notes)
            notes.unreadable = 0
            for held in (notes.problems, notes.skipped, notes.remarks):
                held.clear()
        self.part = part

    def mark(self, time: int, state: bytes = b"") -> None:
        """Reading could begin at the main file's record in hand, given `state`, which is stored."""
        offset, size, rest = self._block
        if self.active and offset is not None:
            self.enter(len(self._marks))
            self._marks.append(_Mark(offset, size - length_hint(rest) - 1, time, state))

    def define(self, name: str) -> None:
        """This part gives a name its meaning, whatever it meant before."""
        if self.active:
            self._holders[name] = self.part

    def depend(self, name: str) -> None:
        """This part would read differently without the part that last defined a name."""
        holder = self._holders.get(name)
        if holder is not None:
            if holder != self.part:
                self._ties.add((holder, self.part))
        elif self._earlier:
            index = bisect_left(self._earlier, hashed := _hash(name))
            if index < len(self._earlier) and self._earlier[index] == hashed:
                raise StaleCheckpointError

    def mention(self, name: str | None) -> None:
        """All parts that mention this id must be read together."""
        if name and self.active:
            if self._earlier:
                self.depend(name)
            if (holder := self._holders.setdefault(name, self.part)) != self.part:
                self._ties.add((holder, self.part))

    def refuse(self) -> None:
        """What was just read depends on all that came before it."""
        if self._context.resume:
            raise StaleCheckpointError
        self._ties.add((0, self.part))

    def _places(self, trees: Mapping[Turn, list[Turn]]) -> dict[Part, int]:
        """The numbered part that each part goes with. A file with no work of its own has none."""
        last, times = len(self._marks) - 1, [mark.time for mark in self._marks[1:]]
        places: dict[Part, int] = {number: number for number in range(last + 1)}
        for top, turns in trees.items():
            place = top.part if isinstance(top.part, int) else bisect_left(times, top.last_seen)
            for turn in turns:
                places.setdefault(turn.part, place)
                self._ties.add((turn.part, top.part))
                if turn.open_background and place >= last - _BACKGROUND_TURNS:
                    self._ties.add((place, last))
        torn = self._context.diagnostics.torn
        self._ties.update((part, last) for file, part in self._parts.items() if file.name in torn)
        return places

    def save(self, trees: Mapping[Turn, list[Turn]], carried: Mapping[Part, bytes]) -> None:
        """For the builder: set the context's checkpoint, and complete its diagnostics."""
        if not self.active:
            return
        self.enter(0)
        context, saved, places = self._context, self._saved, self._places(trees)
        context.diagnostics.merge(
            _renamed(saved.diagnostics, {str(id): file.name for file, id in self._ids.items()})
        )
        for notes in self._notes.values():
            context.diagnostics.merge(notes)
        cut = len(self._marks) - 1
        spans = (sorted((places.get(a, 0), places.get(b, 0)), reverse=True) for a, b in self._ties)
        for high, low in sorted(spans, reverse=True):
            if low < cut <= high:
                cut = low
        traces = {trace_id(top.node.key): places[top.part] for top in trees}
        context.withdrawn += [trace for trace in saved.tasks if trace not in traces]
        saved.tasks = [trace for trace, place in traces.items() if place >= cut]
        if self.main and cut:
            self._advance(self.main, cut, places)
            later = (carried[part] for part in range(cut, len(self._marks)) if part in carried)
            saved.mark.carried = next(later, carried[END])
        if self.main and self._counted != saved.counted:
            # Lines were counted to name a damaged one, and next time need not be from the start.
            with suppress(*READ_ERRORS), open_utf8(self.main.path) as stream:
                saved.counted.move(stream, saved.mark.offset)
        if saved.main:
            context.checkpoint = msgspec.msgpack.encode(saved)

    def _advance(self, main: LogFile, cut: int, places: Mapping[Part, int]) -> None:
        saved = self._saved
        saved.main, saved.mark = self._ids[main], self._marks[cut]
        for file, part in self._parts.items():
            if places.get(part, 0) < cut:
                saved.sizes[self._ids[file]] = self._sizes[file]
        for part, notes in self._notes.items():
            if places.get(part, 0) < cut:
                names = {f.name: str(id) for f, id in self._ids.items()} if notes.problems else {}
                saved.diagnostics.merge(_renamed(notes, names))
        held = self._holders.items()
        new = array("Q", b"".join([span_id(n) for n, part in held if places.get(part, 0) < cut]))
        if new:
            saved.ids = array("Q", sorted(chain(self._earlier, new))).tobytes()
