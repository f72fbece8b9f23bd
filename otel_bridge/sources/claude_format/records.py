"""The parts of a transcript record that are read. Everything else is skipped undecoded."""

from typing import Any

from msgspec import Raw, Struct, field

from otel_bridge.inputs.fields import fold
from otel_bridge.readers.decoding import ABSENT, Count, Timestamp


class CacheWrites(Struct, gc=False):
    ephemeral_1h_input_tokens: Count | None = None
    ephemeral_5m_input_tokens: Count | None = None


class ServerTools(Struct, gc=False):
    web_search_requests: Count | None = None


class OutputParts(Struct, gc=False):
    thinking_tokens: Count | None = None


class Tokens(Struct, gc=False):
    output_tokens: Count | None
    input_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation: CacheWrites | None = None
    server_tool_use: ServerTools | None = None
    output_tokens_details: OutputParts | None = None
    speed: str | None = None
    service_tier: str | None = None
    inference_geo: str | None = None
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
    input: Raw = ABSENT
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
    elapsed_time_seconds: Any = None
    origin: Any = None
    prompt: Raw = ABSENT
    message: Raw = ABSENT
    content: Raw = ABSENT
    added_names: Raw = ABSENT
    added_blocks: Raw = ABSENT


class Record(Struct, gc=False, rename="camel"):
    type: str
    timestamp: Timestamp | None = None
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
    tool_use_result: Raw = ABSENT
    tool_ends_turn: bool | None = None
    subtype: str | None = None
    operation: str | None = None
    data: Detail | None = None
    attachment: Detail | None = None
    tool_id: str | None = field(default=None, name="toolUseID")
    parent_tool_id: str | None = field(default=None, name="parentToolUseID")
    # Only a headless stream spells it so.
    stream_id: str | None = field(default=None, name="session_id")
    # These are rare and vary in shape, so they are checked where they are used.
    content: Any = None
    error: Any = None
    origin: Any = None
    api_error_status: Any = None
    retry_attempt: Any = None
    retry_in_ms: Any = None
    compact_metadata: Any = None
    hook_infos: Any = None
    ai_title: Any = None
    custom_title: Any = None
    pr_url: Any = None
    session_cost: Any = field(default=None, name="totalCostUSD")
    forked_from: Any = None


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


class Shell(Struct, gc=False):
    command: str | None = None


class Stopped(Struct, gc=False):
    """The `toolUseResult` of TaskStop."""

    task_id: str | None = None
    task_type: str | None = None


class Result(Struct, gc=False, rename="camel"):
    """The `toolUseResult` of those tools."""

    status: str | None = None
    name: str | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    task_id: str | int | None = None
    run_id: str | None = None
    background_task_id: str | None = None
    background: bool | None = None
    task: dict[str, Any] | None = None


def text_of(content: object) -> str:
    """The text of a string, or of a list of blocks."""
    if isinstance(content, str):
        return content
    blocks = content if isinstance(content, list) else [content]
    texts = (b.get("text") if isinstance(b, dict) else getattr(b, "text", b) for b in blocks)
    return "\n".join(text for text in texts if isinstance(text, str))


def dig(value: Any, *path: str) -> Any:
    """The value under a path of keys in any letter case, or None."""
    for key in path:
        items = value.items() if isinstance(value, dict) else ()
        value = next((item for name, item in items if fold(name) == fold(key)), None)
    return value
