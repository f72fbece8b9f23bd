"""JSON objects from JSON Lines, arrays or pretty-printed files, whole or damaged."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, TypeAlias, TypeVar

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile, decode, lines
from otel_bridge.inputs.limits import (
    MAX_CONTAINERS,
    MAX_LINE_BYTES,
    MAX_NESTING,
    MAX_VALUES,
    LimitError,
    check_json,
    is_sparse,
)

T = TypeVar("T")
Object: TypeAlias = dict[str, Any]
Lines: TypeAlias = Iterator[tuple[int, bytes]]

# Each try at damaged text may scan all of it, so the longer the text, the fewer the tries.
_RECOVERY_CHARS = 2**25
_MOST_TRIES = 200

_decode_one = json.JSONDecoder(strict=False).raw_decode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_BETWEEN = re.compile(r"[\s,\[\]\x00\x1a\x1e\ufeff]*")
_BLANK = re.compile(r"\s*")
_OPENING = re.compile(r'\{\s*"[^"\\]{0,80}"\s*:')
_UNFINISHED_OPENING = re.compile(rb"\s*+(?:\[\s*+\{?|\{)\s*+$")
_SURROGATE = re.compile("[\ud800-\udfff]")


class PartlyReadError(ValueError):
    """Raised for a record with a bad field, whose other fields are still of use."""

    def __init__(self, cause: str, record: Any) -> None:
        super().__init__(cause)
        self.record = record


def repair(text: str) -> str:
    """Replace lone surrogates, which JSON can hold and UTF-8 cannot."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _too_deep() -> LimitError:
    return LimitError(f"JSON is nested more than {MAX_NESTING} deep")


def _repaired(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        # The decoder has joined all true pairs, and `repair` would copy the text several times.
        return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
    if depth > MAX_NESTING:
        raise _too_deep()
    if isinstance(value, dict):
        return {repair(key): _repaired(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_repaired(item, depth + 1) for item in value]
    return value


def _object_at(text: str, position: int) -> tuple[Object, int]:
    if not text.startswith("{", position):
        raise json.JSONDecodeError("Expecting an object", text, position)
    try:
        value, end = _decode_one(text, position)
    except RecursionError:
        raise _too_deep() from None
    return _repaired(value), end


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position


def _tries(text: str) -> int:
    return min(_RECOVERY_CHARS // (len(text) + 1) + 1, _MOST_TRIES)


def _cause(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at').lower()} at column {error.colno})"
    return str(error) if isinstance(error, LimitError) else "a number is too long"


def _next_record(text: str, broken: int, tries: Iterator[int]) -> int | None:
    """Find a whole record that was appended to the cut-off one starting at `broken`."""
    own = _OPENING.match(text, broken)
    candidates = (
        match.start()
        for match in _OPENING.finditer(text, broken + 1)
        # An object after one of these marks is part of the broken record, unless it opens alike.
        if (own and match[0] == own[0])
        or text[max(match.start() - 8, 0) : match.start()].rstrip()[-1:] not in (":", "[", ",")
    )
    for _, position in zip(tries, candidates, strict=False):
        with suppress(ValueError):
            _, end = _object_at(text, position)
            if text[end : end + 8].lstrip(" \t\r\n\x00")[:1] in ("", "{"):
                return position
    return None


def _salvage(name: str, number: int, line: bytes, diagnostics: Diagnostics) -> Iterator[Object]:
    """Yield each whole object on a line that is not simply one object."""
    text = decode(line)
    if "\x00" in text:
        diagnostics.bad(name, number, "NUL bytes in the file")
    position: int | None = 0
    # Past damage there is no telling what is a string, so all of the line counts for the limits.
    tries = iter(range(_tries(text) if is_sparse(line) else 0))
    while position is not None and (position := _skip(_BETWEEN, text, position)) < len(text):
        try:
            record, position = _object_at(text, position)
        except ValueError as error:
            cut = isinstance(error, json.JSONDecodeError) and text[position] == "{"
            position = (
                None if isinstance(error, LimitError) else _next_record(text, position, tries)
            )
            if cut and position is None and not line.endswith(b"\n"):
                diagnostics.torn[name] = number
            else:
                diagnostics.bad(name, number, _cause(error))
        else:
            yield record


class _Documents:
    """Objects that span lines. After damage, it carries on at the next one indented alike."""

    def __init__(self, name: str, source: Lines, first: int, diagnostics: Diagnostics) -> None:
        self._name, self._source, self._diagnostics = name, source, diagnostics
        self._text, self._at, self._number, self._tries = "", 0, first, 0

    def _advance(self, to: int) -> None:
        self._number += self._text.count("\n", self._at, to)
        self._at = to

    def _refill(self) -> bool:
        """Add lines to the text that is left. False at the end of the file."""
        data = bytearray(self._text[self._at :].encode())
        had = len(data)
        # Doubling keeps the repeated attempts on one large object linear.
        wanted = max(min(2 * had, MAX_LINE_BYTES // 4 * 3), had + had // 8, had + 2**16)
        for _, line in self._source:
            data += line
            if len(data) >= wanted:
                break
        if len(data) == had:
            return False
        self._text = ""
        check_json(whole := bytes(data))
        self._text, self._at = decode(whole), 0
        self._tries = _RECOVERY_CHARS * 16 // len(whole) if is_sparse(whole) else 0
        return True

    def _pass_damage(self) -> None:
        margin = self._text[self._text.rfind("\n", 0, self._at) + 1 : self._at]
        indent = len(margin) - len(margin.lstrip())
        alike = re.compile(rf"\n(?:\s{{0,{indent}}}\}},\s*|[ \t]{{0,{indent}}})(?=\{{)")
        while not (match := alike.search(self._text, self._at)):
            # The last line ending is kept, as the next object may begin right after it.
            self._advance(max(self._at, len(self._text) - 1))
            if not self._refill():
                self._advance(len(self._text))
                return
        self._advance(match.end())

    def _objects(self) -> Iterator[tuple[int, Object]]:
        while self._at < len(self._text) or self._refill():
            self._advance(_skip(_BETWEEN, self._text, self._at))
            if self._at == len(self._text):
                continue
            try:
                record, end = _object_at(self._text, self._at)
            except ValueError as error:
                cause, stop = _cause(error), getattr(error, "pos", 0)
            else:
                yield self._number, record
                self._advance(end)
                continue
            if _skip(_BLANK, self._text, stop) == len(self._text) and self._refill():
                continue
            self._tries -= 1
            if self._tries < 0:
                raise LimitError(cause)
            self._diagnostics.bad(self._name, self._number, cause)
            self._pass_damage()

    def __iter__(self) -> Iterator[tuple[int, Object]]:
        try:
            yield from self._objects()
        except LimitError as error:
            self._diagnostics.bad(self._name, self._number, f"{error}; the rest was not read")


def _within_limits(name: str, number: int, line: bytes, diagnostics: Diagnostics) -> list[bytes]:
    """A long line, or the records of an array that is too much to decode at once, or nothing."""
    try:
        check_json(line)
    except LimitError as error:
        # The limit is on records, and an array on one line may hold a log's worth of small ones.
        if line.count(b",") <= 3 * MAX_VALUES:
            with suppress(ValueError, RecursionError):
                items = msgspec.json.decode(line, type=list[msgspec.Raw])
                if len(items) <= MAX_CONTAINERS and all(map(is_sparse, map(bytes, items))):
                    return [bytes(item) + b"\n" for item in items]
        diagnostics.bad(name, number, str(error))
        return []
    return [line]


def parse_typed(
    name: str,
    source: Lines,
    diagnostics: Diagnostics,
    exact: Callable[[bytes], T],
    lenient: Callable[[Object], T],
) -> Iterator[tuple[int, T]]:
    """Do what `typed_records` does, for numbered lines."""

    def converted(objects: Iterable[tuple[int, Object]]) -> Iterator[tuple[int, T]]:
        for number, found in objects:
            try:
                yield number, lenient(found)
            except ValueError as error:
                diagnostics.bad(name, number, str(error))
                if isinstance(error, PartlyReadError):
                    yield number, error.record

    for number, whole in source:
        if whole.isspace():
            continue
        short = len(whole) <= MAX_CONTAINERS
        for line in (whole,) if short else _within_limits(name, number, whole, diagnostics):
            try:
                record = exact(line)
            except (ValueError, RecursionError):
                pass
            else:
                yield number, record
                continue
            if _UNFINISHED_OPENING.match(line) and line.endswith(b"\n"):
                rest = chain([(number, line)], source)
                yield from converted(_Documents(name, rest, number, diagnostics))
                return
            yield from converted((number, x) for x in _salvage(name, number, line, diagnostics))


def typed_records(
    file: LogFile,
    diagnostics: Diagnostics,
    exact: Callable[[bytes], T],
    lenient: Callable[[Object], T],
) -> Iterator[tuple[int, T]]:
    """Yield numbered records, decoding clean lines by the quick `exact`.

    What that refuses is parsed tolerantly and given to `lenient`, whose ValueError is reported.
    """
    return parse_typed(file.name, lines(file, diagnostics), diagnostics, exact, lenient)


def _shallow_object(line: bytes) -> Object:
    record = _decode_object(line)
    if line.count(b"{") + line.count(b"[") > MAX_NESTING:
        _repaired(record)
    return record


def records(file: LogFile, diagnostics: Diagnostics) -> Iterator[tuple[int, Object]]:
    """Yield each JSON object in a file, with its line number."""
    return parse_records(file.name, lines(file, diagnostics), diagnostics)


def parse_records(
    name: str, source: Lines, diagnostics: Diagnostics
) -> Iterator[tuple[int, Object]]:
    """Yield each JSON object in numbered lines."""
    return parse_typed(name, source, diagnostics, _shallow_object, lambda record: record)
