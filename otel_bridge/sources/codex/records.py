"""The lines of a rollout or a stream, with only the fields that are used."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import MAX_NUMBER, fold
from otel_bridge.inputs.jsonl import Object, PartlyReadError
from otel_bridge.inputs.limits import check_json
from otel_bridge.inputs.times import YEARS
from otel_bridge.readers.decoding import Count, Decoder, Timestamp
from otel_bridge.readers.lenient import conform
from otel_bridge.readers.tool_call import as_text
from otel_bridge.sources.codex.labels import ENVELOPES

# Lines whose payload has a type of its own, and the prefix that keeps those types apart.
_WRAPPERS = {"eventmsg": "event/", "responseitem": "item/", "stream": "stream/"}
_ONE_WORD_KEYS = frozenset(
    {"message", "reasoning", "user_message", "agent_message", "agent_reasoning"}
)


class Tokens(Struct, frozen=True, gc=False):
    """Counts as Codex logs them: input includes the cache, and output the reasoning."""

    input_tokens: Count
    output_tokens: Count
    cached_input_tokens: Count = 0
    cache_write_input_tokens: Count = 0
    reasoning_output_tokens: Count = 0


class Info(Struct, gc=False):
    total_token_usage: Tokens | None = None
    last_token_usage: Tokens | None = None
    model_context_window: Count | None = None


class Payload(Struct, gc=False):
    """The fields of every kind of payload. One shape lets a line be decoded in one pass."""

    type: str | None = None
    id: str | None = None
    # Headers and settings.
    timestamp: Any = None
    session_id: Any = None
    forked_from_id: str | None = None
    parent_thread_id: str | None = None
    history_base: Any = None
    history_mode: Any = None
    subagent_history_start_ordinal: Count | None = None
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
    approval_policy: Any = None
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
    exit_code: Annotated[int, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)] | None = None
    success: bool | None = None
    invocation: Any = None
    server: str | None = None
    tool: str | None = None
    result: Any = None
    new_thread_id: str | None = None
    receiver_thread_id: str | None = None
    receiver_thread_ids: Any = None
    agent_thread_id: str | None = None
    # Streams.
    thread_id: str | None = None
    text: Any = None
    aggregated_output: Any = None
    changes: Any = None
    query: Any = None
    prompt: Any = None
    agents_states: Any = None
    items: Any = None


class Record(Struct, gc=False):
    """One line. The oldest format has no envelope, so its lines are `bare` and have no time."""

    type: str
    payload: Payload
    timestamp: Timestamp | None = None
    ordinal: Count | None = None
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
    if not value.lstrip().startswith("{"):
        return None
    try:
        check_json(value)
        return msgspec.json.decode(value)
    except (ValueError, RecursionError):
        return None


def text_of(value: Any) -> str:
    """The text of a string, of a list of content blocks (without images), or of other JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):
        parts = (part if isinstance(part, str) else pick_text(part, "text") for part in value)
        return "\n".join(filter(None, parts))
    return as_text(value)


def _lenient(is_read: Callable[[str], bool], found: Object, diagnostics: Diagnostics) -> Record:
    """A record from any object. One that has no envelope is put in one. Raises ValueError."""
    outer, payload, time = pick(found, "type"), pick(found, "payload"), pick(found, "timestamp")
    bare = payload is None
    if bare and outer is None and time and pick(found, "id"):
        outer, payload = "session_meta", found
    elif not isinstance(outer := outer or pick(found, "record_type"), str):
        raise ValueError("the record has no type")
    elif bare and ("." in outer or fold(outer) == "error"):
        outer, payload = "stream", found
    elif bare and time is None and fold(outer) not in {"state", *ENVELOPES}:
        outer, payload = "response_item", found
    record = Record(outer, Payload(pick_text(payload, "type")))
    # A kind that is not read may use the same field names for other things.
    if not is_read(record.kind) and (payload is not None or fold(outer) not in ENVELOPES):
        return record
    whole = {"type": outer, "payload": payload, "timestamp": time, "bare": bare}
    record = conform(Record, whole | {"ordinal": pick(found, "ordinal")}, diagnostics)
    if not (record.timestamp or bare):
        raise PartlyReadError("timestamp: is missing", record)
    return record


def decoder(is_read: Callable[[str], bool]) -> Decoder[Record]:
    """Records of a kind that `is_read` refuses may come without their fields."""

    def are_plain(records: list[Record]) -> bool:
        # Keys in another spelling are passed over, so one of two words must be found if any is due.
        for record in records:
            it = record.payload
            found = (
                it.call_id or it.turn_id or it.rate_limits or it.cli_version or it.approval_policy
            )
            counted = it.info and it.info.total_token_usage
            dated = record.timestamp and record.timestamp.year in YEARS
            plain = dated and (found or counted or it.type in _ONE_WORD_KEYS)
            if not plain and is_read(record.kind):
                return False
        return True

    def skips(record: Record) -> str | None:
        item = record.payload.item
        if item and not is_read(f"done/{fold(item.type or '')}"):
            return item.type or record.payload.type
        return None if is_read(record.kind) else record.payload.type or record.type

    return Decoder(Record, are_plain=are_plain, lenient=partial(_lenient, is_read), skips=skips)
