"""Typed records from JSON Lines: in blocks while a file is clean, else line by line.

    class Record(msgspec.Struct, rename="camel"):
        type: str
        timestamp: Timestamp | None = None
        output_tokens: Count = 0
        arguments: msgspec.Raw = ABSENT

    for record in Decoder(Record).records(file, context.diagnostics): ...

Declare only the fields that are used: the others are skipped without being decoded.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cache, partial
from itertools import chain, islice
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import MAX_LINE_BYTES, READ_ERRORS, LogFile, lines, open_utf8
from otel_bridge.inputs.jsonl import Lines, Object, parse_typed
from otel_bridge.readers.lenient import conform

T = TypeVar("T")
Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]
# The default for a field that is left undecoded.
ABSENT = msgspec.Raw(b"null")
# Small enough to stay in the processor's cache between being read and being decoded.
_BLOCK_BYTES = 2**17


def nanoseconds(moment: datetime | None) -> int | None:
    """The builder's time for a Timestamp."""
    return int(moment.timestamp() * 1e6 + 0.5) * 1000 if moment else None


@cache
def _decoder(shape: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(shape)


def part(raw: msgspec.Raw, shape: type[T]) -> T | None:
    """Decode a part that was left raw, or give None when it has another shape."""
    try:
        return _decoder(shape).decode(raw)  # type: ignore[arg-type,no-any-return]
    except (ValueError, RecursionError):
        return None


class Decoder(Generic[T]):
    """Decodes records of one shape. What cannot be read is reported with its file and line."""

    def __init__(
        self,
        shape: type[T],
        *,
        are_plain: Callable[[list[T]], bool] | None = None,
        lenient: Callable[[Object, Diagnostics], T] | None = None,
    ) -> None:
        """A line that does not fit `shape` is given to `lenient`, which by default is `conform`.

        Keys in another spelling are not noticed unless a required field is then missing. So
        `are_plain` can send records that did fit to `lenient` too, by returning False.
        """
        self._exact = msgspec.json.Decoder(shape)
        self._are_plain = are_plain or (lambda _: True)
        self._lenient: Callable[[Object, Diagnostics], Any] = lenient or partial(conform, shape)

    def decode(self, line: bytes) -> T:
        """The record on a clean line. Raises ValueError for any other."""
        record = self._exact.decode(line)
        if not self._are_plain([record]):
            raise ValueError
        return record

    def parse(self, name: str, source: Lines, diagnostics: Diagnostics) -> Iterator[tuple[int, T]]:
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
        return chain.from_iterable(self._blocks(file, diagnostics))

    def _blocks(self, file: LogFile, diagnostics: Diagnostics) -> Iterator[Iterable[T]]:
        done = 0
        try:
            for block in self._clean_blocks(file):
                done += len(block)
                yield block
        except (ValueError, RecursionError, *READ_ERRORS):
            # Line by line, the file gives the same records up to here, and can name what is wrong.
            yield (record for _, record in islice(self.numbered(file, diagnostics), done, None))

    def _clean_blocks(self, file: LogFile) -> Iterator[list[T]]:
        """Decode many lines a call. Raises at the first block that needs a closer look."""
        with open_utf8(file.path) as stream:
            while block := stream.read(_BLOCK_BYTES):
                # The line that the block cuts is decoded apart, which saves copying all the rest.
                whole = block.rfind(b"\n") + 1
                found = self._exact.decode_lines(memoryview(block)[:whole])
                if whole < len(block):
                    rest = stream.readline(MAX_LINE_BYTES - _BLOCK_BYTES)
                    found += self._exact.decode_lines(block[whole:] + rest)
                if not self._are_plain(found):
                    raise ValueError
                yield found
