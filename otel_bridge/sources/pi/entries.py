"""The fields of pi's entries that are used."""

from msgspec import Raw, Struct

from otel_bridge.model import Usage
from otel_bridge.readers.decoding import ABSENT, Count, Timestamp, in_milliseconds, respell


class Lifetimes(Struct):
    ephemeral1h: Count = 0


class Tokens(Struct, rename="camel"):
    input: Count = 0
    cache_read: Count = 0
    cache_write: Count = 0
    cache_write1h: Count = 0
    output: Count = 0
    reasoning: Count = 0
    # Oh My Pi has these for the reasoning and for the one-hour cache.
    reasoning_tokens: Count = 0
    cttl: Lifetimes | None = None


class Block(Struct):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    arguments: Raw = ABSENT

    def __post_init__(self) -> None:
        respell(self, "type", mixed=("toolCall",))


class Message(Struct, rename="camel"):
    role: str
    # In milliseconds: when a prompt was typed, or when a request began.
    timestamp: float = 0
    content: str | list[Block] = ""
    provider: str | None = None
    model: str | None = None
    # The model that answered, where `model` names a router.
    response_model: str | None = None
    response_id: str | None = None
    usage: Tokens | None = None
    stop_reason: str | None = None
    error_message: str | None = None
    tool_call_id: str = ""
    is_error: bool = False
    tool_name: str = ""
    details: Raw = ABSENT

    def __post_init__(self) -> None:
        respell(self, "role", "stop_reason", mixed=("toolResult", "toolUse", "bashExecution"))
        self.timestamp = in_milliseconds(self.timestamp)


class Run(Struct, rename="camel"):
    """What the subagent extension keeps of one run, in its tool's result."""

    agent: str = "subagent"
    task: str | None = None
    messages: list[Message] = []
    # Some extensions give the run a session of its own, which is then read as any other.
    session_file: str | None = None


class Runs(Struct):
    results: list[Run] = []


class Details(Struct, rename="camel"):
    """What Oh My Pi keeps beside a tool's result, or beside the text of a skill."""

    usage: Tokens | None = None
    exit_code: int | None = None
    timed_out: bool = False
    server_name: str | None = None
    mcp_tool_name: str | None = None
    prompt: str | None = None


class Entry(Struct, rename="camel"):
    type: str
    timestamp: Timestamp
    id: str | None = None
    message: Message | None = None
    cwd: str | None = None
    parent_session: str | None = None
    branched_from: str | None = None
    name: str | None = None
    provider: str | None = None
    model: str | None = None
    model_id: str | None = None
    usage: Tokens | None = None
    tokens_before: Count = 0
    data: Raw = ABSENT
    custom_type: str = ""
    details: Raw = ABSENT
    # These three are Oh My Pi's.
    attribution: str = ""
    title: str | None = None
    agent: str | None = None

    def __post_init__(self) -> None:
        respell(self, "type")


def usage_of(used: Tokens | None) -> Usage | None:
    """None for all zeros, which pi writes when the provider never said what a call used."""
    if not used or used == Tokens():
        return None
    counts = used.input, used.cache_read, used.cache_write, used.output
    longer = min(used.cttl.ephemeral1h, used.cache_write) if used.cttl else used.cache_write1h
    return Usage(*counts, longer, used.reasoning or used.reasoning_tokens)


def text_of(message: Message) -> str:
    if isinstance(message.content, str):
        return message.content
    return "\n".join(block.text for block in message.content if block.type == "text")
