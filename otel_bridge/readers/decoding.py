"""Typed records from JSON Lines: in blocks where a file is clean, else line by line.

    class Record(msgspec.Struct, rename="camel"):
        type: str
        timestamp: Timestamp | None = None
        output_tokens: Count = 0
        arguments: msgspec.Raw = ABSENT

    for record in Decoder(Record).records(file, context.diagnostics): ...

Declare only the fields that are used: the others are skipped without being decoded.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import cache, partial
from itertools import chain
from typing import IO, Annotated, Any, Generic, TypeVar

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.files import READ_ERRORS, LogFile, describe, lines, open_utf8
from otel_bridge.inputs.jsonl import Object, parse_typed
from otel_bridge.inputs.limits import (
    MAX_CONTAINERS,
    MAX_KEYS,
    MAX_LINE_BYTES,
    TOO_LONG,
    check_json,
    shortened,
)
from otel_bridge.model import Usage
from otel_bridge.readers.lenient import FIRST_MILLISECOND, conform
from otel_bridge.readers.usage import cache_included

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
Dollars = Annotated[float, msgspec.Meta(ge=0, le=10**6)]
# Since the epoch. A time in another unit or form is converted.
Milliseconds = Annotated[int, msgspec.Meta(ge=FIRST_MILLISECOND, le=7 * 10**12)]
Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]
# The default for a field that is left undecoded.
ABSENT = msgspec.Raw(b"null")
# Small enough to stay in the processor's cache between being read and being decoded.
_BLOCK_BYTES = 2**17
_TOKENS = re.compile(
    r"(?:total|cached?(?:read|write|creation)?)?(?:input|output|prompt|completion|candidates|total)"
    r"tokens?(?:count)?|tokens(?:in|out)"
)


class _Cached(msgspec.Struct):
    cached_tokens: Count = 0


class Billed(msgspec.Struct):
    """Tokens as OpenAI's chat API gives them, which some logs keep as they came."""

    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    prompt_tokens_details: _Cached | None = None

    @property
    def cached(self) -> int:
        return self.prompt_tokens_details.cached_tokens if self.prompt_tokens_details else 0

    def usage(self) -> Usage:
        return cache_included(self.prompt_tokens, self.cached, 0, self.completion_tokens)


def nanoseconds(moment: datetime | None) -> int | None:
    """The builder's time for a Timestamp."""
    return int(moment.timestamp() * 1e6 + 0.5) * 1000 if moment else None


def lasting(milliseconds: float) -> int:
    """The builder's length of time for a logged one, which damage can make negative or endless."""
    return int(min(max(milliseconds, 0), 10**10) * 10**6)


def in_milliseconds(time: float) -> float:
    """An epoch time that was perhaps written in seconds."""
    return time * 1000 if time < 10**10 else time


def respell(record: object, *names: str, mixed: Sequence[str] = ()) -> None:
    """Put the fixed words in some fields of a record in small letters, or as `mixed` has them."""
    for name in names:
        if (word := getattr(record, name)) and not word.islower() and word not in mixed:
            small = word.lower()
            setattr(record, name, next((one for one in mixed if one.lower() == small), small))


@cache
def _decoder(shape: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(shape)


def part(raw: msgspec.Raw, shape: type[T]) -> T | None:
    """Decode a part that was left raw, or give None when it has another shape."""
    try:
        return _decoder(shape).decode(raw)  # type: ignore[arg-type,no-any-return]
    except (ValueError, RecursionError):
        return None


def has_usage(value: Any, is_usage: bool = False) -> bool:
    if isinstance(value, list):
        return any(map(has_usage, value))
    for key, item in value.items() if isinstance(value, dict) else ():
        name = fold(key)
        counts = _TOKENS.fullmatch(name) or (is_usage and name in ("input", "output"))
        if (counts and item and not isinstance(item, dict | list)) or has_usage(
            item, name in ("usage", "tokens")
        ):
            return True
    return False


def uncounted(kind: str) -> str:
    return f"a record of unknown type {shortened(kind)} has uncounted token usage"


def refuse_usage(kind: str, found: object) -> None:
    """Raise ValueError if a record that is skipped holds tokens, which would go uncounted."""
    if has_usage(found):
        raise ValueError(uncounted(kind))


def holds_usage(data: bytes) -> bool:
    """Whether some JSON has token counts anywhere in it."""
    likely = b"oken" in data or b'usage"' in data or b'Usage"' in data
    return likely and has_usage(part(msgspec.Raw(data), object))


def _check_limits(line: bytes) -> None:
    """Most long lines are images, which `replace` searches far quicker than `count` does."""
    if len(line) > MAX_CONTAINERS:
        marks = sum(len(line) - len(line.replace(mark, b"")) for mark in (b",", b":", b"{", b"["))
        if marks > min(MAX_CONTAINERS, MAX_KEYS):
            check_json(line)


class Decoder(Generic[T]):
    """Decodes records of one shape. What cannot be read is reported with its file and line."""

    def __init__(
        self,
        shape: type[T],
        *,
        are_plain: Callable[[list[T]], bool] | None = None,
        lenient: Callable[[Object, Diagnostics], T] | None = None,
        skips: Callable[[T], str | None] | None = None,
    ) -> None:
        """A line that does not fit `shape` is given to `lenient`, which by default is `conform`.

        Keys in another spelling are not noticed unless a required field is then missing. So
        `are_plain` can send records that did fit to `lenient` too, by returning False.
        `skips` gives the type of a record that the reader does not use, which is reported if it
        holds token counts.
        """
        self._exact = msgspec.json.Decoder(shape)
        self._are_plain = are_plain or (lambda _: True)
        self._conform: Callable[[Object, Diagnostics], T] = lenient or partial(conform, shape)
        self._skips = skips

    def _lenient(self, found: Object, diagnostics: Diagnostics) -> T:
        record = self._conform(found, diagnostics)
        if self._skips and (kind := self._skips(record)):
            refuse_usage(kind, found)
        return record

    def _hides_usage(self, record: T, line: bytes) -> bool:
        return bool(self._skips and self._skips(record) and holds_usage(line))

    def decode(self, line: bytes) -> T:
        """The record on a clean line. Raises ValueError for any other."""
        record = self._exact.decode(line)
        if not self._are_plain([record]) or self._hides_usage(record, line):
            raise ValueError
        return record

    def parse(
        self, name: str, source: Iterator[tuple[int, bytes]], diagnostics: Diagnostics
    ) -> Iterator[tuple[int, T]]:
        """The numbered records in numbered lines."""
        return parse_typed(
            name, source, diagnostics, self.decode, lambda found: self._lenient(found, diagnostics)
        )

    def one(self, data: bytes, name: str, line: int, diagnostics: Diagnostics) -> T | None:
        """The record in a whole JSON document or a database's cell, or None if it is lost."""
        flat = iter([(line, data.replace(b"\n", b" ") + b"\n")])
        return next((record for _, record in self.parse(name, flat, diagnostics)), None)

    def numbered(self, file: LogFile, diagnostics: Diagnostics) -> Iterator[tuple[int, T]]:
        """A file's records with their line numbers, which is slower than `records`."""
        return self.parse(file.name, lines(file, diagnostics), diagnostics)

    def records(self, file: LogFile, diagnostics: Diagnostics) -> Iterator[T]:
        """A file's records, in order."""
        return chain.from_iterable(block for _, block in self.blocks(file, diagnostics))

    def blocks(
        self,
        file: LogFile,
        diagnostics: Diagnostics,
        start: int = 0,
        count: "Position | None" = None,
    ) -> Iterator[tuple[int | None, list[T]]]:
        """Lists of records from `start` on, each with its offset if reading can begin there.

        `count` is a position at or before `start`, and is moved on if a line has to be named.
        """
        try:
            with open_utf8(file.path) as stream:
                if stream.seekable():
                    stream.seek(start)
                    yield from self._blocks(
                        file.name, stream, diagnostics, start, count or Position()
                    )
                    return
        except READ_ERRORS as error:
            diagnostics.bad(file.name, 0, f"cannot be read: {describe(error)}")
            return
        yield from ((None, [record]) for _, record in self.numbered(file, diagnostics))

    def _blocks(
        self, name: str, stream: IO[bytes], diagnostics: Diagnostics, offset: int, count: "Position"
    ) -> Iterator[tuple[int | None, list[T]]]:
        while block := stream.read(_BLOCK_BYTES):
            try:
                # The line that the block cuts is decoded apart, which saves copying all the rest.
                whole, last = block.rfind(b"\n") + 1, b""
                found = self._exact.decode_lines(memoryview(block)[:whole])
                if whole < len(block):
                    last = block[whole:] + stream.readline(MAX_LINE_BYTES - _BLOCK_BYTES)
                    _check_limits(last)
                    found += self._exact.decode_lines(last)
                if not self._are_plain(found):
                    raise ValueError
                if self._skips and any(map(self._skips, found)):
                    each = filter(bytes.strip, (block[:whole] + last).split(b"\n"))
                    if any(self._hides_usage(*pair) for pair in zip(found, each, strict=True)):
                        raise ValueError
            except (ValueError, RecursionError):
                end = stream.tell()
                count.move(stream, offset)
                yield from self._line_by_line(name, stream, diagnostics, count, end)
                offset = stream.tell()
            else:
                yield offset, found
                offset += whole + len(last)

    def _line_by_line(
        self, name: str, stream: IO[bytes], diagnostics: Diagnostics, count: "Position", end: int
    ) -> Iterator[tuple[int | None, list[T]]]:
        """Read on to the first clean line past `end`. Pretty-printed JSON never has one."""
        line, clean = b"", False

        def exact(data: bytes) -> T:
            nonlocal clean
            record, clean = self.decode(data), data is line
            return record

        def source() -> Iterator[tuple[int, bytes]]:
            nonlocal line, clean
            while not (clean and count.offset >= end) and (line := stream.readline(MAX_LINE_BYTES)):
                clean, count.number = False, count.number + 1
                if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                    diagnostics.bad(name, count.number, TOO_LONG)
                    while line and not line.endswith(b"\n"):
                        line = stream.readline(_BLOCK_BYTES)
                else:
                    yield count.number, line
                count.offset = stream.tell()

        lenient = self._lenient
        for _, record in parse_typed(
            name, source(), diagnostics, exact, lambda found: lenient(found, diagnostics)
        ):
            yield count.offset if clean else None, [record]


class Position(msgspec.Struct):
    """An offset and the number of lines before it. Counting is slow, so it is done on demand."""

    offset: int = 0
    number: int = 0

    def move(self, stream: IO[bytes], offset: int) -> None:
        """Count on to a later offset, and leave the stream there."""
        stream.seek(self.offset)
        while block := stream.read(min(_BLOCK_BYTES, offset - stream.tell())):
            self.number += block.count(b"\n")
        self.offset = offset
