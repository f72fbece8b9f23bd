"""The state of one agent's conversation while its records are read."""

from msgspec import Struct, field

from otel_bridge.model import Event, Node, Outcome
from otel_bridge.readers.stages import Stages
from otel_bridge.sources.claude_code.records import Input, Record

AGENT = "claude-code"


class Thread(Struct, eq=False):
    """A prompt's turn on the main thread, or one run of a subagent."""

    node: Node
    session: str | None
    folder: str | None
    # When the model was last given something, which is taken as the start of its next call.
    cursor: int
    last_seen: int
    stages: Stages = field(default_factory=Stages)
    # Tool calls with no result yet, and background work that has not reported back.
    open_calls: int = 0
    open_background: int = 0
    # The model has answered the last thing it was given.
    answered: bool = False
    # The answer was final, though hooks may still add to it.
    ended: bool = False
    # Nothing more can follow without something waking the model.
    sealed: bool = False
    stop_hooks_seen: bool = False
    # Its prompt has no id, so it is known by its first response.
    anonymous: bool = False
    # A subagent's opening text, to match with its call, and that call once it is known.
    brief: int | None = None
    call: "Call | None" = None

    @classmethod
    def begin(cls, node: Node, record: Record) -> "Thread":
        node.attributes["gen_ai.provider.name"] = "anthropic"
        if record.version:
            node.attributes["gen_ai.agent.version"] = record.version
        if record.git_branch:
            node.attributes["vcs.ref.head.name"] = record.git_branch
        return cls(node, record.session_id, record.cwd, node.start, node.start)

    @property
    def over(self) -> bool:
        return self.sealed and not self.open_background and not self.open_calls

    def reach(self, time: int) -> None:
        if time > self.node.end:
            self.node.end = time
        if time > self.last_seen:
            self.last_seen = time

    def wake(self, time: int) -> None:
        """The model was given something to answer."""
        self.cursor = time
        self.answered = self.ended = self.sealed = False
        self.reach(time)

    def stop(self, event: Event, outcome: Outcome, error_type: str | None = None) -> None:
        """The work was cut short by a person or an API error."""
        self.node.events.append(event)
        self.node.outcome, self.node.error_type = outcome, error_type
        self.answered = self.ended = True
        self.reach(event.time)


class Call(Struct, eq=False):
    """A tool call."""

    id: str
    node: Node
    thread: Thread
    # Kept only for the tools whose input is needed after their result.
    input: Input | None = None
    agent_id: str | None = None
    agent_type: str | None = None
    teammate: str | None = None
    run_id: str | None = None
    background: bool = False
    # How background work ended, once it has.
    ending: str | None = None
    has_agent: bool = False
