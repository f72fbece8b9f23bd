"""JSON objects from JSON Lines, arrays or pretty-printed files, whole or damaged."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any, TypeAlias, TypeVar

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import MAX_LINE_BYTES, LogFile, decode, lines

T = TypeVar("T")
Object: TypeAlias = dict[str, Any]
Lines: TypeAlias = Iterator[tuple[int, bytes]]

MAX_NESTING = 200
_TOO_DEEP = f"JSON is nested more than {MAX_NESTING} deep"
# Each try may scan the whole line, so damage must not get unlimited tries.
_MAX_RECOVERY_TRIES = 50

_decode_one = json.JSONDecoder(strict=False).raw_decode
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode
_BETWEEN = re.compile(r"[\s,\[\]\x00\x1a\x1e\ufeff]*")
_OPENING = re.compile(r'\{\s*"[^"\\]{0,80}"\s*:')
_UNFINISHED_OPENING = re.compile(rb"\s*(\[\s*)?\{\s*$|\s*\[\s*$")
_SURROGATE = re.compile("[\ud800-\udfff]")


class _TooDeepError(ValueError):
    """Raised for nesting past MAX_NESTING."""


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


def _repaired(value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return repair(value)
    if depth > MAX_NESTING:
        raise _TooDeepError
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
        raise _TooDeepError from None
    return _repaired(value), end


def _skip_between(text: str, position: int) -> int:
    match = _BETWEEN.match(text, position)
    return match.end() if match else position


def _cause(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON ({error.msg.removesuffix(' at').lower()} at column {error.colno})"
    return _TOO_DEEP if isinstance(error, _TooDeepError) else "a number is too long"


def _next_record(text: str, broken: int) -> int | None:
    """Find a whole record that was appended to the cut-off one starting at `broken`."""
    own = _OPENING.match(text, broken)
    candidates = (
        match.start()
        for match in _OPENING.finditer(text, broken + 1)
        # An object after one of these marks is part of the broken record, unless it opens alike.
        if (own and match[0] == own[0])
        or text[max(match.start() - 8, 0) : match.start()].rstrip()[-1:] not in (":", "[", ",")
    )
    for position in islice(candidates, _MAX_RECOVERY_TRIES):
        try:
            _, end = _object_at(text, position)
        except ValueError:
            continue
        if text[end : end + 8].lstrip(" \t\r\n\x00")[:1] in ("", "{"):
            return position
    return None


def _salvage(name: str, number: int, line: bytes, diagnostics: Diagnostics) -> Iterator[Object]:
    """Yield each whole object on a line that is not simply one object."""
    text = decode(line)
    if "\x00" in text:
        diagnostics.bad(name, number, "NUL bytes in the file")
    position: int | None = 0
    faults = 0
    while position is not None and (position := _skip_between(text, position)) < len(text):
        try:
            record, position = _object_at(text, position)
        except ValueError as error:
            cut = isinstance(error, json.JSONDecodeError) and text[position] == "{"
            faults += 1
            hopeless = isinstance(error, _TooDeepError) or faults > _MAX_RECOVERY_TRIES
            position = None if hopeless else _next_record(text, position)
            if cut and position is None and not line.endswith(b"\n"):
                diagnostics.torn[name] = number
            else:
                diagnostics.bad(name, number, _cause(error))
        else:
            yield record


def _documents(name: str, source: Lines, diagnostics: Diagnostics) -> Iterator[tuple[int, Object]]:
    """Yield objects that span lines. After damage, carry on at the next one indented alike."""
    text, position, number, exhausted = "", 0, 0, False
    indent: int | None = None

    def advance(to: int) -> None:
        nonlocal position, number
        number += text.count("\n", position, to)
        position = to

    def refill() -> None:
        nonlocal text, position, number, exhausted
        parts = [text[position:]]
        # Doubling keeps the repeated attempts on one large object linear.
        wanted = max(2**16, len(parts[0]))
        for line_number, line in source:
            number = number or line_number
            parts.append(decode(line))
            wanted -= len(line)
            if wanted <= 0:
                break
        exhausted = wanted > 0
        text, position = "".join(parts), 0

    while position < len(text) or not exhausted:
        if indent is not None:
            found = re.compile(rf"\n(?:\s{{0,{indent}}}\}},\s*|[ \t]{{0,{indent}}})(?=\{{)")
            match = found.search(text, position)
            advance(match.end() if match else max(position, len(text) - (not exhausted)))
            if match:
                indent = None
            elif not exhausted:
                refill()
            continue
        advance(_skip_between(text, position))
        if position == len(text):
            if not exhausted:
                refill()
            continue
        try:
            record, end = _object_at(text, position)
        except ValueError as error:
            at_end = isinstance(error, json.JSONDecodeError) and not text[error.pos :].strip()
            if at_end and not exhausted and len(text) - position < MAX_LINE_BYTES:
                refill()
                continue
            diagnostics.bad(name, number, _cause(error))
            margin = text[text.rfind("\n", 0, position) + 1 : position]
            indent = len(margin) - len(margin.lstrip())
        else:
            yield number, record
            advance(end)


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

    for number, line in source:
        try:
            record = exact(line)
        except (ValueError, RecursionError):
            pass
        else:
            yield number, record
            continue
        if _UNFINISHED_OPENING.match(line) and line.endswith(b"\n"):
            yield from converted(_documents(name, chain([(number, line)], source), diagnostics))
            return
        yield from converted((number, found) for found in _salvage(name, number, line, diagnostics))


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
