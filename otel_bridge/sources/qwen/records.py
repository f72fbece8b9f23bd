"""The fields of Qwen Code's records that are used."""

from typing import Annotated, Any

from msgspec import Meta, Raw, Struct, field

from otel_bridge.model import Usage
from otel_bridge.readers.decoding import ABSENT, Count, Timestamp, respell


def _usage(prompt: int, cached: int, output: int, thoughts: int, total: int) -> Usage | None:
    # Google's API counts thoughts beside the output, and the others within it.
    apart = total >= prompt + output + thoughts or thoughts > output
    output += thoughts if apart else 0
    usage = Usage(max(prompt - cached, 0), cached, 0, output, reasoning=thoughts)
    return usage if usage.total else None


class Function(Struct):
    id: str = ""
    name: str = ""
    args: Raw = ABSENT
    response: dict[str, Any] = {}


class Part(Struct, rename="camel"):
    text: str = ""
    thought: bool = False
    function_call: Function | None = None
    function_response: Function | None = None


class Message(Struct):
    parts: list[Part] = []

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if not part.thought)


class Tokens(Struct, rename="camel"):
    prompt_token_count: Count = 0
    cached_content_token_count: Count = 0
    candidates_token_count: Count = 0
    thoughts_token_count: Count = 0
    total_token_count: Count = 0

    def usage(self) -> Usage | None:
        given = self.prompt_token_count, self.cached_content_token_count
        made = self.candidates_token_count, self.thoughts_token_count
        return _usage(*given, *made, self.total_token_count)


class Telemetry(Struct):
    """One request to a model or one tool call, of the main agent or of a subagent."""

    name: str = field(default="", name="event.name")
    prompt_id: str = ""
    duration_ms: Annotated[float, Meta(ge=0, le=10**10)] = 0
    model: str | None = None
    response_id: str | None = None
    status_code: int | str | None = None
    error_message: str | None = None
    input_token_count: Count = 0
    cached_content_token_count: Count = 0
    output_token_count: Count = 0
    thoughts_token_count: Count = 0
    total_token_count: Count = 0
    subagent_name: str | None = None
    function_name: str | None = None
    function_args: Raw = ABSENT
    status: str = ""
    decision: str | None = None
    # Newer versions also log how each request ended, in another spelling.
    outcome: str = ""
    prompt: str = field(default="", name="promptId")

    def usage(self) -> Usage | None:
        given = self.input_token_count, self.cached_content_token_count
        made = self.output_token_count, self.thoughts_token_count
        return _usage(*given, *made, self.total_token_count)

    def __post_init__(self) -> None:
        respell(self, "status")


class Compression(Struct, rename="camel"):
    original_token_count: Count = 0


class Background(Struct, rename="camel"):
    status: str = ""
    tool_use_id: str | None = None


class Payload(Struct, rename="camel"):
    background_task: Background | None = None
    ui_event: Telemetry | None = None
    info: Compression | None = None
    custom_title: str | None = None
    # What the person typed, without the context that hooks and @ references add.
    display_text: str | None = None


class Result(Struct):
    status: str = ""

    def __post_init__(self) -> None:
        respell(self, "status")


class Record(Struct, rename="camel"):
    uuid: str
    type: str
    timestamp: Timestamp
    subtype: str = ""
    session_id: str | None = None
    cwd: str | None = None
    version: str | None = None
    git_branch: str | None = None
    is_sidechain: bool = False
    message: Message = field(default_factory=Message)
    model: str | None = None
    usage_metadata: Tokens | None = None
    tool_call_result: Result | None = None
    system_payload: Payload | None = None

    def __post_init__(self) -> None:
        respell(self, "type", "subtype")
