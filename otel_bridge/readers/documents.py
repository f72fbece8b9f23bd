"""Files that are one JSON document, which an agent writes again whole and may be half through."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import READ_ERRORS, LogFile, describe, open_utf8
from otel_bridge.inputs.head import Head
from otel_bridge.readers.decoding import Decoder, part

T = TypeVar("T")
# Far more than a record's limits, as most of such a file is skipped without being decoded.
_MOST_BYTES = 2**28
_MOST_OBJECTS = 3_000_000


def _whole_items(data: bytes) -> list[object] | None:
    """What a document that is cut off holds, without the last item of its last list."""
    from pydantic_core import from_json

    try:
        found = from_json(data, allow_partial=True)
    except ValueError:
        return None
    last = [*found.values(), None][-2 if found else 0] if isinstance(found, dict) else found
    if isinstance(last, list):
        del last[-1:]
    return found if isinstance(found, list) else [found]


def documents(file: LogFile, shape: type[T], diagnostics: Diagnostics) -> list[T]:
    """The object in a file, or those of its array. Of one that is cut off, what is whole."""
    try:
        with open_utf8(file.path) as stream:
            data = stream.read(_MOST_BYTES + 1)
    except READ_ERRORS as error:
        diagnostics.bad(file.name, 0, f"cannot be read: {describe(error)}")
        return []
    if len(data) > _MOST_BYTES or data.count(b"{") > _MOST_OBJECTS:
        limits = f"{_MOST_BYTES >> 20} MiB or {_MOST_OBJECTS:,} objects"
        diagnostics.bad(file.name, 0, f"the document is larger than {limits}")
        return []
    decoder = Decoder(shape)
    try:
        found = msgspec.json.decode(data, type=list[shape] | shape)  # type: ignore[valid-type]
    except (ValueError, RecursionError) as error:
        items = _whole_items(data.rstrip()) if "truncated" in str(error) else None
    else:
        return found if isinstance(found, list) else [found]
    if items is None:
        return [record for _, record in decoder.numbered(file, diagnostics)]
    diagnostics.torn[file.name] = data.count(b"\n") + 1
    whole = (decoder.one(msgspec.json.encode(item), file.name, 1, Diagnostics()) for item in items)
    return [record for record in whole if record]


def heads(files: Iterable[LogFile], diagnostics: Diagnostics) -> Iterator[Head]:
    """The opening of each file, for a source with several forms. What is unreadable is reported."""
    for file in files:
        try:
            yield Head(file)
        except READ_ERRORS as error:
            diagnostics.bad(file.name, 0, f"cannot be read: {describe(error)}")


def beside(path: str, shape: type[T]) -> T | None:
    """A small document that says more about a log, or None if it cannot be had."""
    try:
        with open_utf8(path) as stream:
            return part(msgspec.Raw(stream.read(2**20)), shape)
    except READ_ERRORS:
        return None
