"""The fields of Copilot's events that are used."""

from typing import Any

from msgspec import Raw, Struct

from otel_bridge.model import Usage
from otel_bridge.readers.decoding import ABSENT, Billed, Count, Timestamp, respell
from otel_bridge.readers.usage import cache_included


class Tokens(Struct, rename="camel"):
    input_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    output_tokens: Count = 0
    reasoning_tokens: Count = 0
    model: str | None = None
    duration: float = 0
    api_call_id: str | None = None
    parent_tool_call_id: str | None = None
    interaction_type: str = ""
    # Earlier versions use these names for a compaction's.
    input: Count = 0
    cached_input: Count = 0
    output: Count = 0

    def usage(self) -> Usage:
        read, write = self.cache_read_tokens or self.cached_input, self.cache_write_tokens
        given, output = self.input_tokens or self.input, self.output_tokens or self.output
        return cache_included(given, read, write, output, self.reasoning_tokens)


class Requests(Struct):
    count: Count = 0


class Metrics(Struct):
    requests: Requests | None = None
    usage: Tokens | None = None


class Place(Struct, rename="camel", kw_only=True):
    cwd: str | None = None
    branch: str | None = None
    repository: str | None = None
    repository_host: str | None = None


class Request(Struct, rename="camel", kw_only=True):
    tool_call_id: str = ""
    name: str | None = None
    arguments: Raw = ABSENT
    mcp_server_name: str | None = None
    mcp_tool_name: str | None = None


class Result(Struct):
    content: str | None = None
    kind: str = ""


class Shell(Struct, rename="camel"):
    exit_code: int | None = None


class ModelCall(Struct):
    model: str | None = None
    api_id: str | None = None


class Data(Request, rename="camel", kw_only=True):
    """What any of the events that are read may hold."""

    session_id: str | None = None
    copilot_version: str | None = None
    context: Place | None = None
    title: str | None = None
    model: str | None = None
    selected_model: str | None = None
    new_model: str | None = None
    chosen_model: str | None = None
    model_metrics: dict[str, Metrics] = {}
    usage: Tokens | None = None
    total_nano_aiu: float = 0
    response_usage: Billed | None = None
    model_call: ModelCall | None = None
    model_call_duration_ms: float = 0

    content: str | None = None
    source: str | None = None
    interaction_id: str | None = None
    delivery: str | None = None
    agent_mode: str | None = None
    allow_all_permissions: bool = False
    is_autopilot_continuation: bool = False
    parent_tool_call_id: str | None = None
    agent_name: str | None = None

    api_call_id: str | None = None
    output_tokens: Count | None = None
    chunk_index: Count = 0
    tool_requests: list[Request] = []
    request_id: str | None = None
    tool_name: str | None = None
    is_user_requested: bool = False
    success: bool = True
    cancelled: bool = False
    result: Result | None = None
    shell_execution: Shell | None = None
    error: Any = None
    error_type: str | None = None
    info_type: str | None = None
    message: str | None = None
    status_code: int | None = None

    trigger: str | None = None
    pre_compaction_tokens: Count | None = None
    compaction_tokens_used: Tokens | None = None


class Event(Struct, rename="camel"):
    type: str
    id: str
    timestamp: Timestamp
    agent_id: str | None = None
    # Decoded only for the types that are read, as others use the same names for other things.
    data: Raw = ABSENT

    def __post_init__(self) -> None:
        respell(self, "type")
