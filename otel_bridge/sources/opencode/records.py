"""The fields that are used of OpenCode's sessions, messages and parts, in versions 1 and 2."""

from typing import Any

from msgspec import Raw, Struct, field

from otel_bridge.readers.decoding import ABSENT, Count, Milliseconds, respell


class Time(Struct):
    created: Milliseconds = 0
    streamed: Milliseconds = 0
    ran: Milliseconds = 0
    completed: Milliseconds = 0
    start: Milliseconds = 0
    end: Milliseconds = 0


class Cache(Struct):
    read: Count = 0
    write: Count = 0


class Tokens(Struct):
    input: Count = 0
    output: Count = 0
    reasoning: Count = 0
    cache: Cache = field(default_factory=Cache)
    total: Count | None = None


class Text(Struct):
    text: str = ""


class State(Struct):
    status: str = ""
    input: Raw = ABSENT
    output: str | None = None
    content: list[Text] = []
    error: Any = None
    metadata: Raw = ABSENT
    time: Time = field(default_factory=Time)

    def __post_init__(self) -> None:
        respell(self, "status")


class Model(Struct):
    id: str | None = None
    provider: str | None = field(default=None, name="providerID")
    # A step has this for the id.
    routed: str | None = field(default=None, name="modelID")


class Part(Struct):
    type: str
    id: str = ""
    text: str = ""
    synthetic: bool = False
    auto: bool = False
    tokens: Tokens | None = None
    attempt: Count = 0
    time: Time = field(default_factory=Time)
    state: State | None = None
    model: Model | None = None
    # Version 2 has `id` and `name` for these.
    call_id: str = field(default="", name="callID")
    tool: str = ""
    name: str = ""

    def __post_init__(self) -> None:
        respell(self, "type")


class Location(Struct):
    directory: str | None = None


class Moved(Struct):
    location: Location = field(default_factory=Location)


class Retry(Struct):
    attempt: Count = 0
    at: Milliseconds = 0


class Message(Struct):
    id: str = ""
    role: str = ""
    time: Time = field(default_factory=Time)
    agent: str | None = None
    model_id: str | None = field(default=None, name="modelID")
    provider: str | None = field(default=None, name="providerID")
    tokens: Tokens | None = None
    finish: str | None = None
    error: dict[str, Any] | None = None
    # True on the response that summarises the conversation.
    summary: Raw = ABSENT
    # An export has each message's own fields under `info`.
    info: "Message | None" = None
    parts: list[Part] = []
    # Version 2 has these for the role, the model and the parts.
    type: str = ""
    model: Model | None = None
    text: str = ""
    content: list[Part] = []
    reason: str = ""
    outcome: str = ""
    retry: Retry | None = None
    # Where a session was moved to, and from.
    location: Location | None = None
    previous: Raw = ABSENT

    def __post_init__(self) -> None:
        respell(self, "role", "type")


class Session(Struct):
    id: str
    parent: str | None = field(default=None, name="parentID")
    directory: str | None = None
    title: str | None = None
    version: str | None = None
    time: Time = field(default_factory=Time)
    # An export of version 2 has this for the directory.
    location: Location = field(default_factory=Location)
    # Only a database has these: the folder of its repository, and version 2's account of it.
    checkout: str | None = None
    totals: Tokens | None = None

    def __post_init__(self) -> None:
        self.directory = self.directory or self.location.directory


class Export(Struct):
    info: Session
    messages: list[Message] = []


class Metadata(Struct):
    exit: int | None = None
    background: bool = False
    # These three are version 2's.
    status: Any = None
    timeout: Any = None
    error: Any = None
    session: str | None = field(default=None, name="sessionId")
    session_2: str | None = field(default=None, name="sessionID")
