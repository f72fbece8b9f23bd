"""Records from a transcript's bytes: in blocks while it is clean, else line by line."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold, to_integer
from otel_bridge.inputs.files import MAX_LINE_BYTES, READ_ERRORS, LogFile, open_utf8
from otel_bridge.inputs.jsonl import Object, PartlyReadError, typed_records
from otel_bridge.inputs.times import YEARS, parse_time, to_datetime
from otel_bridge.sources.claude_code.records import STRUCTS, Record

_TALK = ("user", "assistant")
_READ_TYPES = (*_TALK, "system", "progress", "attachment", "queue-operation")
_SPELLINGS = {fold(name): name for kind in STRUCTS for name in kind.__struct_encode_fields__}
# Gateways to other models may pass their own names through.
_SPELLINGS |= {"prompttokens": "input_tokens", "completiontokens": "output_tokens"}
_WORDS = frozenset(("type", "subtype", "stop_reason", "status", "operation", "permissionMode"))
# A tool's input is the tool's own data, so its keys stay as they are unless all keys were recased.
_OPAQUE = ("input", "toolUseResult")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_MAX_FAULTS = 5
# Small enough to stay in the processor's cache between being read and being decoded.
_BLOCK_BYTES = 2**17

_exact = msgspec.json.Decoder(Record)
_lax = msgspec.json.Decoder(Record, strict=False)


def _respelled(value: Any, recased: bool, diagnostics: Diagnostics, faults: list[str]) -> Any:
    if isinstance(value, list):
        return [_respelled(item, recased, diagnostics, faults) for item in value]
    if not isinstance(value, dict):
        return value
    result: Object = {}
    for key, item in value.items():
        name = _SPELLINGS.get(fold(key)) or key
        try:
            if item is None or (item == "" and name not in ("text", "content")):
                continue
            if name == "timestamp":
                result[name] = to_datetime(parse_time(item, diagnostics)).isoformat()
            elif name.endswith("_tokens"):
                result[name] = to_integer(item)
            elif name in _WORDS and isinstance(item, str):
                result[name] = item.strip().lower()
            elif name in _OPAQUE and not recased:
                result[name] = item
            else:
                result[name] = _respelled(item, recased, diagnostics, faults)
        except ValueError as error:
            faults.append(f"{name[:40]}: {error}")
    if isinstance(result.get("message"), dict):
        _reshape(result["message"])
    return result


def _reshape(message: Object) -> None:
    content = message.get("content")
    if isinstance(content, dict | list):
        message["content"] = [
            {"type": "text", "text": block} if isinstance(block, str) else block
            for block in (content if isinstance(content, list) else [content])
        ]
    if isinstance(usage := message.get("usage"), dict):
        iterations = usage.get("iterations")
        for counts in (usage, *(iterations if isinstance(iterations, list) else ())):
            if isinstance(counts, dict):
                counts.setdefault("output_tokens", None)


def _remove(record: Any, complaint: str) -> None:
    """Take out the value that a validation error points at, such as `$.message.content[0]`."""
    steps = [name or int(index) for name, index in _STEP.findall(complaint.rpartition("`$")[2])]
    for step in steps[:-1]:
        record = record[step]
    if not steps or steps == ["type"]:
        raise ValueError(complaint)
    if steps[-1] == "output_tokens":
        record["output_tokens"] = None
    else:
        del record[steps[-1]]


def conform(found: Object, diagnostics: Diagnostics) -> Record:
    """A record from an object with other letter case, numbers as text or another form of time.

    A field that cannot be read is left out, and PartlyReadError carries the rest.
    """
    kind = next((value for key, value in found.items() if fold(key) == "type"), None)
    if not isinstance(kind, str) or not kind.strip():
        raise ValueError("the record has no type")
    if (kind := kind.strip().lower()) not in (*_READ_TYPES, "permission-mode"):
        return Record(kind)
    faults: list[str] = []
    fields = _respelled(found, "type" not in found, diagnostics, faults)
    # The one name that is spelled differently on a record and on a block.
    fields["toolUseID"] = fields.get("tool_use_id")
    while True:
        try:
            record = _lax.decode(msgspec.json.encode(fields))
            break
        except msgspec.ValidationError as error:
            if len(faults) >= _MAX_FAULTS:
                raise
            faults.append(str(error))
            _remove(fields, str(error))
    if record.message is None and kind in _TALK:
        raise ValueError(f"the {kind} record has no message")
    if faults:
        raise PartlyReadError("; ".join(faults[:_MAX_FAULTS]), record)
    return record


def _are_plain(found: list[Record]) -> bool:
    """Whether records are free of all that decodes as it is, and yet needs `conform`."""
    kinds = {record.type for record in found}
    return (
        all(kind and kind == kind.strip().lower() for kind in kinds)
        and {record.type for record in found if record.message is None}.isdisjoint(_TALK)
        and all(map(YEARS.__contains__, {r.timestamp.year for r in found if r.timestamp}))
    )


def decode(line: bytes) -> Record:
    """The record on a clean line. Raises ValueError for what needs `conform`."""
    record = _exact.decode(line)
    if not _are_plain([record]):
        raise ValueError
    return record


def _clean_blocks(file: LogFile) -> Iterator[list[Record]]:
    """Decode many lines a call. Raises at the first block that needs a closer look."""
    with open_utf8(file.path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            # The line that the block cuts is decoded apart, which saves copying all the rest.
            whole = block.rfind(b"\n") + 1
            found = _exact.decode_lines(memoryview(block)[:whole])
            if whole < len(block):
                found += _exact.decode_lines(
                    block[whole:] + stream.readline(MAX_LINE_BYTES - _BLOCK_BYTES)
                )
            if not _are_plain(found):
                raise ValueError
            yield found


def _blocks(file: LogFile, diagnostics: Diagnostics) -> Iterator[Iterable[Record]]:
    done = 0
    try:
        for block in _clean_blocks(file):
            done += len(block)
            yield block
    except (ValueError, RecursionError, *READ_ERRORS):
        # Line by line, the file gives the same records up to here, and can name what is wrong.
        careful = typed_records(
            file, diagnostics, decode, partial(conform, diagnostics=diagnostics)
        )
        yield (record for _, record in islice(careful, done, None))


def records(file: LogFile, diagnostics: Diagnostics) -> Iterator[Record]:
    return chain.from_iterable(_blocks(file, diagnostics))
