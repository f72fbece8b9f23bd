"""The parts of a transcript record that are read. Everything else is skipped undecoded."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cache, partial
from itertools import chain, islice
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct, field

from otel_bridge.inputs.fields import fold, to_integer
from otel_bridge.inputs.files import MAX_LINE_BYTES, READ_ERRORS, LogFile, open_utf8
from otel_bridge.inputs.jsonl import Object, typed_records
from otel_bridge.inputs.notes import Notes
from otel_bridge.inputs.times import parse_time, to_datetime

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, le=10**12)]
_ABSENT = Raw(b"null")


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = None
    ephemeral_5m_input_tokens: Count | None = None


class Tokens(Struct, gc=False):
    output_tokens: Count | None
    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: CacheWrites | None = None
    iterations: list["Tokens"] | None = None
    type: str | None = None
    model: str | None = None


class Text(Struct, gc=False):
    text: str | None = None


class Block(Struct, gc=False):
    type: str = ""
    text: str | None = None
    id: str | None = None
    name: str | None = None
    input: Raw = _ABSENT
    tool_use_id: str | None = None
    content: str | list[Text | str] | Text | None = None
    is_error: bool | None = None


class Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: str | list[Block] | None = None
    stop_reason: str | None = None
    usage: Tokens | None = None


class Detail(Struct, gc=False, rename="camel"):
    """The `data` of a progress record, or an `attachment`."""

    type: str = ""
    hook_event: str | None = None
    hook_name: str | None = None
    agent_id: str | None = None
    command_mode: str | None = None
    duration_ms: Any = None
    command: Any = None
    prompt: Raw = _ABSENT
    message: Raw = _ABSENT


class Record(Struct, gc=False, rename="camel"):
    type: str
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    request_id: str | None = None
    cwd: str | None = None
    version: str | None = None
    git_branch: str | None = None
    permission_mode: str | None = None
    attribution_skill: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    message: Message | None = None
    tool_use_result: Raw = _ABSENT
    subtype: str | None = None
    operation: str | None = None
    data: Detail | None = None
    attachment: Detail | None = None
    tool_id: str | None = field(default=None, name="toolUseID")
    parent_tool_id: str | None = field(default=None, name="parentToolUseID")
    # These are rare and vary in shape, so they are checked where they are used.
    content: Any = None
    error: Any = None
    origin: Any = None
    api_error_status: Any = None
    retry_attempt: Any = None
    retry_in_ms: Any = None
    compact_metadata: Any = None
    hook_infos: Any = None


class Edit(Struct, gc=False):
    new_string: str | None = None


class Todo(Struct, gc=False):
    content: str | None = None
    status: str | None = None


class Input(Struct, gc=False):
    """The input of the tools that say something about the shape of the work."""

    prompt: str | None = None
    description: str | None = None
    subagent_type: str | None = None
    name: str | None = None
    resume: str | None = None
    to: str | None = None
    skill: str | None = None
    command: str | None = None
    content: str | None = None
    new_string: str | None = None
    edits: list[Edit] | None = None
    todos: list[Todo] | None = None
    task_id: str | int | None = field(default=None, name="taskId")
    status: str | None = None
    subject: str | None = None


class Result(Struct, gc=False, rename="camel"):
    """The `toolUseResult` of those tools."""

    status: str | None = None
    name: str | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    task_id: str | int | None = None
    run_id: str | None = None
    background_task_id: str | None = None
    task: dict[str, Any] | None = None


@cache
def _decoder(kind: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(kind)


def part(raw: Raw, kind: type[T]) -> T | None:
    """Decode a part that was left raw, or give None when it has another shape."""
    try:
        return _decoder(kind).decode(raw)  # type: ignore[arg-type,no-any-return]
    except (ValueError, RecursionError):
        return None


def text_of(content: object) -> str:
    """The text of a string, or of a list of blocks."""
    if isinstance(content, str):
        return content
    blocks = content if isinstance(content, list) else [content]
    texts = (b.get("text") if isinstance(b, dict) else getattr(b, "text", b) for b in blocks)
    return "\n".join(text for text in texts if isinstance(text, str))


def nanoseconds(record: Record) -> int | None:
    moment = record.timestamp
    return round(moment.timestamp() * 1e6) * 1000 if moment else None


_STRUCTS = (CacheWrites, Tokens, Detail, Record, Result, Edit, Todo, Input, Message, Block)
_SPELLINGS = {fold(name): name for kind in _STRUCTS for name in kind.__struct_encode_fields__}
_WORDS = frozenset(("type", "subtype", "stop_reason", "status", "operation", "permissionMode"))
_READ_TYPES = ("user", "assistant", "system", "progress", "attachment", "queue-operation")
# A tool's input is the tool's own data, so its keys stay as they are unless all keys were recased.
_OPAQUE = ("input", "toolUseResult")


def _respelled(value: Any, recased: bool, notes: Notes) -> Any:
    if isinstance(value, list):
        return [_respelled(item, recased, notes) for item in value]
    if not isinstance(value, dict):
        return value
    result: Object = {}
    for key, item in value.items():
        name = _SPELLINGS.get(fold(key)) or key
        if name == "timestamp" and item not in (None, ""):
            result[name] = to_datetime(parse_time(item, notes)).isoformat()
        elif name.endswith("_tokens") and item is not None:
            result[name] = _count(name, item)
        elif name in _WORDS and isinstance(item, str):
            result[name] = item.strip().lower()
        elif name in _OPAQUE and not recased:
            result[name] = item
        elif item != "" or name in ("text", "content"):
            result[name] = _respelled(item, recased, notes)
    if isinstance(result.get("usage"), dict):
        usage = result["usage"]
        for counts in (usage, *_listed(usage.get("iterations"))):
            counts.setdefault("output_tokens", None)
    return result


def _listed(value: object) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _count(name: str, value: object) -> int:
    try:
        return to_integer(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


_lax = msgspec.json.Decoder(Record, strict=False).decode


def conform(found: Object, notes: Notes) -> Record:
    """A record from an object with other letter case, numbers as text or another form of time."""
    kind = next((value for key, value in found.items() if fold(key) == "type"), None)
    if not isinstance(kind, str) or not kind.strip():
        raise ValueError("the record has no type")
    try:
        record = _respelled(found, "type" not in found, notes)
        # The one name that is spelled differently on a record and on a block.
        record["toolUseID"] = record.get("tool_use_id")
        conformed = _lax(msgspec.json.encode(record))
    except ValueError:
        if kind.strip().lower() in _READ_TYPES:
            raise
        return Record(kind.lower())
    if conformed.message is None and conformed.type in _TALK:
        raise ValueError(f"the {conformed.type} record has no message")
    return conformed


_TALK = ("user", "assistant")
# Small enough to stay in the processor's cache between being read and being decoded.
_BLOCK_BYTES = 2**17


def _are_plain(found: list[Record]) -> bool:
    """Each type is in lower case, and each record that should have a message has one."""
    bare = {record.type for record in found if record.message is None}
    return bare.isdisjoint(_TALK) and all(map(str.islower, {record.type for record in found}))


def decode(line: bytes) -> Record:
    """The record on a clean line. Raises ValueError for what needs `conform`."""
    record: Record = _decoder(Record).decode(line)
    if not record.type.islower() or (record.message is None and record.type in _TALK):
        raise ValueError
    return record


def _clean_blocks(file: LogFile) -> Iterator[list[Record]]:
    """Decode many lines a call. Raises at the first block that needs a closer look."""
    with open_utf8(file.path) as stream:
        while block := stream.read(_BLOCK_BYTES):
            if not block.endswith(b"\n"):
                block += stream.readline(MAX_LINE_BYTES - _BLOCK_BYTES)
            found = _decoder(Record).decode_lines(block)
            if not _are_plain(found):
                raise ValueError
            yield found


def records(file: LogFile, notes: Notes) -> Iterator[Record]:
    return chain.from_iterable(_blocks(file, notes))


def _blocks(file: LogFile, notes: Notes) -> Iterator[Iterable[Record]]:
    done = 0
    try:
        for block in _clean_blocks(file):
            done += len(block)
            yield block
    except (ValueError, RecursionError, *READ_ERRORS):
        # Line by line, the file gives the same records up to here, and can name what is wrong.
        careful = typed_records(file, notes, decode, partial(conform, notes=notes))
        yield (record for _, record in islice(careful, done, None))
