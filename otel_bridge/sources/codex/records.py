"""The lines of a rollout, with only the fields that are used."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import MAX_NUMBER, fold, to_boolean, to_integer
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.jsonl import Object, typed_records

_Count = Annotated[int, Meta(ge=0, le=MAX_NUMBER)]
_Code = Annotated[int, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)]

# Lines whose payload has a type of its own, and the prefix that keeps those types apart.
_WRAPPERS = {"eventmsg": "event/", "responseitem": "item/"}
ENVELOPES = frozenset({"sessionmeta", "turncontext", "compacted", "tokenusagerecord", *_WRAPPERS})


class Tokens(Struct, frozen=True, gc=False):
    """Counts as Codex logs them: input includes the cache, and output the reasoning."""

    input_tokens: _Count
    output_tokens: _Count
    cached_input_tokens: _Count = 0
    cache_write_input_tokens: _Count = 0
    reasoning_output_tokens: _Count = 0


class Info(Struct):
    total_token_usage: Tokens | None = None
    last_token_usage: Tokens | None = None


class Payload(Struct):
    """The fields of every kind of payload. One shape lets a line be decoded in one pass."""

    type: str | None = None
    id: str | None = None
    # Headers and settings.
    timestamp: Any = None
    session_id: Any = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    history_base: Any = None
    subagent_history_start_ordinal: _Count | None = None
    source: Any = None
    agent_role: str | None = None
    agent_nickname: str | None = None
    agent_path: str | None = None
    cwd: str | None = None
    git: Any = None
    cli_version: str | None = None
    model_provider: str | None = None
    model: str | None = None
    effort: str | None = None
    collaboration_mode: Any = None
    thread_settings: Any = None
    # Turns and messages.
    turn_id: str | None = None
    started_at: Any = None
    collaboration_mode_kind: str | None = None
    last_agent_message: str | None = None
    reason: Any = None
    error: Any = None
    codex_error_info: Any = None
    role: str | None = None
    kind: Any = None
    message: Any = None
    content: Any = None
    item: "Payload | None" = None
    started_at_ms: Any = None
    # Usage.
    info: Info | None = None
    rate_limits: Any = None
    usage: Tokens | None = None
    response_id: str | None = None
    # Tools.
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    action: Any = None
    command: Any = None
    output: Any = None
    status: Any = None
    exit_code: _Code | None = None
    success: bool | None = None
    invocation: Any = None
    server: str | None = None
    tool: str | None = None
    result: Any = None
    new_thread_id: str | None = None
    receiver_thread_id: str | None = None
    receiver_thread_ids: Any = None
    agent_thread_id: str | None = None


class Record(Struct):
    """One line. The oldest format has no envelope, so its lines are `bare` and have no time."""

    timestamp: Any
    type: str
    payload: Payload
    ordinal: _Count | None = None
    bare: bool = False

    @property
    def kind(self) -> str:
        """Such as "turncontext" or "event/tokencount", however the log spells it."""
        return _kind(self.type, self.payload.type)


@lru_cache(maxsize=512)
def _kind(outer: str, inner: str | None) -> str:
    prefix = _WRAPPERS.get(fold(outer))
    return prefix + fold(inner or "") if prefix else fold(outer)


def pick(value: Any, *path: str) -> Any:
    """What lies under a path of keys in any spelling, or None."""
    for key in path:
        if not isinstance(value, dict):
            return None
        if key in value:
            value = value[key]
        else:
            wanted = fold(key)
            value = next((item for name, item in value.items() if fold(name) == wanted), None)
    return value


def pick_text(value: Any, *path: str) -> str | None:
    found = pick(value, *path)
    return found if found and isinstance(found, str) else None


def pick_word(value: Any, *path: str) -> str:
    """A value from a fixed vocabulary, folded; empty if there is none."""
    return fold(pick_text(value, *path) or "")


def embedded(value: Any) -> Any:
    """The JSON object inside a string, or None. An object that is not in a string is itself."""
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value) if value.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None


def text_of(value: Any) -> str:
    """The text of a string, of a list of content blocks (without images), or of other JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):
        parts = (part if isinstance(part, str) else pick_text(part, "text") for part in value)
        return "\n".join(filter(None, parts))
    try:
        return msgspec.json.encode(value).decode()
    except (ValueError, OverflowError, RecursionError):
        return ""


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise ValueError("is not text")
    return str(value)


def _count(value: Any) -> int:
    number = to_integer(value)
    if number < 0:
        raise ValueError("is negative")
    return number


def _values(shape: type[Struct], found: Any) -> dict[str, Any]:
    """A struct's fields from an object whose keys and numbers may be spelled any way."""
    if not isinstance(found, dict):
        raise ValueError("is not an object")
    readers, values = _readers(shape), {}
    for key, value in found.items():
        if value is not None and value != "" and (reader := readers.get(fold(key))):
            name, convert = reader
            try:
                values[name] = convert(value)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
    return values


def _tokens(found: Any) -> Tokens:
    values = _values(Tokens, found)
    for name in ("input_tokens", "output_tokens"):
        if name not in values:
            raise ValueError(f"{name}: is missing")
    return Tokens(**values)


def _payload(found: Any) -> Payload:
    return Payload(**_values(Payload, found))


@lru_cache
def _readers(shape: type[Struct]) -> dict[str, tuple[str, Callable[[Any], Any]]]:
    by_type: dict[Any, Callable[[Any], Any]] = {
        Any: lambda value: value,
        str | None: _text,
        bool | None: to_boolean,
        _Count: _count,
        _Count | None: _count,
        _Code | None: to_integer,
        Tokens | None: _tokens,
        Info | None: lambda found: Info(**_values(Info, found)),
        Payload | None: _payload,
    }
    fields = msgspec.structs.fields(shape)
    return {fold(field.name): (field.name, by_type[field.type]) for field in fields}


def lenient(found: Object, is_read: Callable[[str], bool]) -> Record:
    """A record from any object. Raises ValueError."""
    outer, payload, time = pick(found, "type"), pick(found, "payload"), pick(found, "timestamp")
    if outer is None and payload is None:
        if pick(found, "id") and time:
            return Record(time, "session_meta", _payload(found), bare=True)
        outer = pick(found, "record_type")
        if isinstance(outer, str):
            return Record(None, outer, Payload(), bare=True)
    if not isinstance(outer, str):
        raise ValueError("the record has no type")
    bare = payload is None and time is None and fold(outer) not in ENVELOPES
    if bare:
        outer, payload = "response_item", found
    record = Record(time, outer, Payload(pick_text(payload, "type")), bare=bare)
    # A kind that is not read may use the same field names for other things.
    if is_read(record.kind) or (payload is None and fold(outer) in ENVELOPES):
        if not isinstance(payload, dict):
            raise ValueError("the record has no payload")
        record.payload = _payload(payload)
        ordinal = pick(found, "ordinal")
        record.ordinal = None if ordinal in (None, "") else _count(ordinal)
    return record


_ONE_WORD_KEYS = frozenset(
    {"message", "reasoning", "user_message", "agent_message", "agent_reasoning"}
)
_decode = msgspec.json.Decoder(Record).decode


def _exact(line: bytes) -> Record:
    record = _decode(line)
    payload = record.payload
    # The decoder passes over keys in another spelling, which would lose their values silently.
    # So a line is taken as it is only if a key of two words was found, or it needs none.
    counted = payload.info and payload.info.total_token_usage
    if counted or payload.call_id or payload.turn_id or payload.type in _ONE_WORD_KEYS:
        return record
    raise ValueError


def records(
    file: LogFile, diagnostics: Diagnostics, is_read: Callable[[str], bool]
) -> Iterator[tuple[int, Record]]:
    """Yield numbered records. Those of a kind that `is_read` refuses may come without fields."""
    return typed_records(file, diagnostics, _exact, lambda found: lenient(found, is_read))
