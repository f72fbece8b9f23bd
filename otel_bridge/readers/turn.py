"""The work on one prompt, or one run of a subagent."""

from collections.abc import Iterable
from itertools import takewhile

from msgspec import Struct, field

from otel_bridge.model import SECOND, Attributes, Event, Node, Outcome, Usage, ids
from otel_bridge.model.failures import CLASS, class_of
from otel_bridge.privacy.exclusion import worked_in
from otel_bridge.readers.repeats import mark_repeats
from otel_bridge.readers.source import Context
from otel_bridge.readers.stages import Stages
from otel_bridge.readers.tool_call import Call, as_text
from otel_bridge.readers.usage import beyond, plus

_STOP = "gen_ai.response.finish_reasons"


class ToolCall(Call["Turn"]):
    """A tool call of a turn."""


class Calls(Struct):
    """Calls by key. A model call comes with the turn that it was first seen in."""

    models: dict[str, tuple[Node, "Turn"]] = {}
    tools: dict[str, ToolCall] = {}


class Turn(Struct, eq=False):
    """Made by `SessionBuilder.turn` or `.subagent`. Anything else can be set on its `node`."""

    node: Node
    context: Context
    calls: Calls
    provider: str | None
    local_keys: bool
    session: str | None = None
    folder: str | None = None
    repository: str | None = None
    title: str | None = None
    # From `shipping.change_at`, for a pull request that a record other than a result tells of.
    change: Attributes | None = None
    # As on a Task: the work that it shares with another log, and whether it is the poorer account.
    run: str | None = None
    stand_in: bool = False
    # False if its times are all guesses, so that only its file can say when it went quiet.
    clock: bool = True
    # Plan mode and the to-do list: `stages.plan_mode(...)` and `stages.todo(...)`.
    stages: Stages = field(default_factory=Stages)
    # Whether the log can still add to it, for a reader that knows better than `at_rest`.
    finished: bool | None = None

    # The methods keep the rest. A reader may look at it, and correct it for a quirk.
    # When the model was last given something, which is taken as the start of its next call.
    cursor: int = 0
    last_seen: int = 0
    open_calls: int = 0
    open_background: int = 0
    failures: int = 0
    # The model has answered the last thing that it was given.
    answered: bool = False
    # That answer was final, though closing records such as hooks may follow.
    ended: bool = False
    # Nothing more can follow unless something wakes the model.
    sealed: bool = False
    # A later turn has begun.
    passed: bool = False
    # The log states the outcome, so none is inferred.
    judged: bool = False
    parent: "ToolCall | Turn | None" = None
    tools: list[ToolCall] = []
    # The part of the log that it began in, for checkpoints.
    part: int | str = 0
    # For `exclude`: where it works now, if it has moved, and every place that it has gone to.
    moved_to: str | None = None
    paths: set[str] = set()
    _above: "Turn | None" = None

    def __post_init__(self) -> None:
        self.cursor = self.last_seen = self.node.start
        if self.provider:
            self.node.attributes["gen_ai.provider.name"] = self.provider

    def model_call(
        self,
        key: str,
        time: int,
        model: str | None,
        usage: Usage | None = None,
        *,
        start: int | None = None,
        id: str | None = None,
        stop: str | None = None,
        text: str | None = None,
        final: bool = False,
        provider: str | None = None,
    ) -> Node:
        """Add a response that ended at `time`. A known key updates that call, in its own turn.

        Of its usages the one with most output is kept; None means that none is recorded. With no
        `start`, it is estimated to begin when the model was last given something. `id` is the
        response's, `stop` its finish reason and `text` all of its reply so far. `final` says that
        it answers the prompt, so that the turn is finished unless more follows.
        """
        known = self.calls.models.get(key)
        if known:
            node, turn = known
            if time > node.end:
                node.end = time
        else:
            turn, begun = self, start or self.cursor
            node = Node(
                "model_call", key, model or "unknown", begun if begun < time else time, time
            )
            node.estimated = not start
            if provider := provider or self.provider:
                node.attributes["gen_ai.provider.name"] = provider
            if id:
                node.attributes["gen_ai.response.id"] = id
            self.calls.models[key] = node, self
            self.node.children.append(node)
            # The work went on, so whatever had stopped it was not its end.
            self.node.outcome, self.node.error_type = "success", None
            self.sealed = self.judged = False
        if usage and (not (old := node.usage) or usage.output >= old.output):
            node.usage = old if old and old.whole_run else usage
        if stop:
            node.attributes[_STOP] = [stop]
        if text and self.context.full_content:
            node.attributes["output.value"] = turn.node.attributes["output.value"] = text
        if time > turn.cursor:
            turn.cursor = time
        if time > turn.node.end:
            turn.reach(time)
        turn.answered, turn.ended = True, final
        return node

    def run_usage(
        self, key: str, time: int, model: str, total: Usage, calls: Iterable[Node] | None = None
    ) -> None:
        """Take in what a model used in a whole run, so that the spans add up to it.

        `calls` are those that the total covers: by default all that this model has made so far
        in this turn's session. What they do not account for is added to the last of them, which
        is marked. With no such call, one is made in this turn under `key`. So a running total
        may be given again and again.
        """
        if calls is None:
            held = self.calls.models.values()
            calls = (n for n, turn in held if n.name == model and turn.session == self.session)
        covered = list(calls)
        counted = [node.usage for node in covered if node.usage]
        rest = beyond(total, counted)
        if rest.total or rest.cache_write_1h or rest.reasoning or rest.web_searches:
            if not covered:
                covered = [self.side_call(key, min(self.cursor, time), time, model, None)]
            own = covered[-1].usage or Usage(tier=total.tier, region=total.region)
            covered[-1].usage = whole = plus(own, [rest])
            whole.whole_run = True
            counted.append(whole)
        for usage in counted:
            usage.lower_bound = False
        if covered and (last := covered[-1]).usage:
            carrier = ids.span_id(last.key), last.usage.total
            for usage in (node.usage for node in covered[:-1] if node.usage):
                usage.covered_by = carrier

    def side_call(
        self,
        key: str,
        start: int,
        end: int,
        model: str | None,
        usage: Usage | None,
        provider: str | None = None,
    ) -> Node:
        """Add a model call that is billed but is no step of the conversation, at guessed times."""
        if key not in self.calls.models:
            node = Node("model_call", key, model or "unknown", start, end, estimated=True)
            if provider := provider or self.provider:
                node.attributes["gen_ai.provider.name"] = provider
            self.calls.models[key] = node, self
            self.node.children.append(node)
        node = self.calls.models[key][0]
        node.usage = usage
        return node

    def tool_call(
        self,
        key: str,
        time: int,
        name: str | None,
        *,
        id: str | None = None,
        arguments: object = None,
        command: str | None = None,
        lines_added: int | None = None,
        under: ToolCall | None = None,
    ) -> ToolCall:
        """Start a tool call. A known key gives the known call, unchanged.

        `arguments` may be text, decoded JSON or a `msgspec.Raw`. `command` is the command line,
        if the tool is a shell. `lines_added` counts only if the call succeeds. `under` is the
        call that made this one, such as a script.
        """
        if known := self.calls.tools.get(key):
            return known
        name = name or "unknown"
        attributes: Attributes = {"gen_ai.tool.call.id": id} if id else {}
        node = Node("tool_call", key, name, time, time, "unknown", attributes, incomplete=True)
        call = self.calls.tools[key] = ToolCall(node, self, arguments, command, lines_added)
        self.tools.append(call)
        (under or self).node.children.append(node)
        self.open_calls += 1
        if time > self.node.end:
            self.reach(time)
        if name.startswith("mcp__"):
            call.mcp(*name.removeprefix("mcp__").partition("__")[::2])
        if arguments is not None and self.context.full_content:
            attributes["gen_ai.tool.call.arguments"] = as_text(arguments)
        return call

    def event(self, name: str, time: int, attributes: Attributes | None = None) -> None:
        """Note an instant, such as agentic.compaction. The caller leaves out repeated ones."""
        self.node.events.append(Event(name, time, attributes or {}))
        self.reach(time)

    def end(
        self,
        time: int,
        outcome: Outcome = "success",
        *,
        error_type: str | None = None,
        reply: str | None = None,
        may_go_on: bool = False,
    ) -> None:
        """The log says that the turn is over, and how it went. A later response reopens it.

        With `may_go_on` the turn has its outcome but is not finished, as a response may follow.
        """
        self.node.outcome = outcome
        self.node.error_type = error_type if outcome == "failed" else None
        self.answered = self.judged = True
        self.ended = self.sealed = not may_go_on
        if reply and self.context.full_content:
            self.node.attributes["output.value"] = reply
        self.reach(time)

    def interrupt(self, time: int, call: Node | None = None) -> None:
        """The person stopped the turn, perhaps during a model call."""
        if call:
            call.outcome = "cancelled"
        self.event("agentic.interrupt", time)
        self.end(time, "cancelled")

    def fail(
        self,
        time: int,
        message: str,
        status: object = None,
        *,
        call: Node | None = None,
        error_type: str = "api_error",
        may_go_on: bool = False,
    ) -> None:
        """A request to the model failed, and so did the turn. With no `call` it is an event.

        `status` is the HTTP status. With `may_go_on` the turn is not finished, as the agent may
        try again.
        """
        about: Attributes = {"agentic.error.message": message}
        if type(status) is int and 100 <= status < 600:
            about["http.response.status_code"] = status
        if call:
            call.outcome, call.error_type = "failed", error_type
            call.attributes |= about
        else:
            self.event("agentic.api_error", time, about)
        self.end(time, "failed", error_type=error_type, may_go_on=may_go_on)

    def note_retry(self, time: int) -> None:
        """Before a model call: if the last ones failed, it is a further attempt."""
        calls = (node for node in reversed(self.node.children) if node.role == "model_call")
        if failed := len(list(takewhile(lambda node: node.outcome == "failed", calls))):
            self.event("agentic.api_retry", time, {"agentic.retry.attempt": failed})

    def move(self, folder: str | None) -> None:
        """Its working folder is now this one. It keeps the `folder` that it began in."""
        if folder:
            self.moved_to = folder
            self.paths.add(worked_in(folder))

    def steer(self, time: int, text: str) -> None:
        """The person typed a message while the work ran."""
        self.event("agentic.user_message", time, {"input.value": text})

    def compaction(
        self, time: int, trigger: str | None = None, tokens_before: int | None = None
    ) -> None:
        """The conversation was summarised. `trigger` is auto or manual."""
        about: Attributes = {"agentic.compaction.trigger": trigger} if trigger else {}
        if tokens_before is not None:
            about["agentic.compaction.pre_tokens"] = tokens_before
        self.event("agentic.compaction", time, about)

    def heard(self, time: int) -> None:
        """The model was given something to answer. A tool's result says so by itself."""
        self.cursor = time
        if not self.judged:
            self.answered = self.ended = self.sealed = False
        self.reach(time)

    def reach(self, time: int) -> None:
        """The turn lasted at least until this time."""
        if time > self.node.end:
            self.node.end = time
        if time > self.last_seen:
            self.last_seen = time

    def rekey(self, key: str) -> None:
        """Give the turn a key that was not known at its start. Local keys follow it."""
        self.node.key = key
        if self.local_keys:
            for local, (node, _) in self.calls.models.items():
                node.key = f"{key}:{local}"
            for local, call in self.calls.tools.items():
                call.node.key = f"{key}:{local}"

    def attach(self, parent: "ToolCall | Turn") -> bool:
        """Put a subagent under what started it. False if it has a parent, or would be its own."""
        above = parent if isinstance(parent, Turn) else parent.turn
        if self.parent or above.top is self:
            return False
        self.parent, self._above = parent, above
        parent.node.children.append(self.node)
        return True

    @property
    def top(self) -> "Turn":
        """The turn at the root of the tree that holds this one."""
        path, turn = [], self
        while turn._above:
            path.append(turn)
            turn = turn._above
        for below in path:
            below._above = turn
        return turn

    @property
    def at_rest(self) -> bool:
        """It is over and waits for nothing. A task is finished when all its turns are."""
        if self.open_calls or self.open_background:
            return False
        if self.node.role == "dispatch" and not isinstance(self.parent, Turn):
            # Its call keeps the task open for as long as it runs, and an orphan may yet find one.
            return self.parent is not None
        return self.ended or self.sealed or self.passed

    def follow_call(self) -> None:
        """For the builder: a subagent whose log does not say how it ended, ended as its call."""
        call, node = self.parent, self.node
        if not isinstance(call, ToolCall):
            return
        if call.background:
            node.attributes["agentic.dispatch.background"] = True
        if self.judged:
            return
        if call.ending in ("killed", "stopped") or call.node.outcome == "cancelled":
            node.outcome = "cancelled"
        elif call.ending == "failed" or call.node.outcome == "failed":
            node.outcome, node.error_type = "failed", node.error_type or "agent_error"
        self.answered |= bool(call.ending) if call.background else not call.open

    def close(self, stretch_open_calls: bool) -> None:
        """For the builder: settle all that the log leaves open."""
        node = self.node
        if self.local_keys:
            self.rekey(node.key)
        if node.outcome == "success" and not self.judged and (self.open_calls or not self.answered):
            node.outcome, node.incomplete = "unknown", True
        for call in self.tools:
            if call.open and stretch_open_calls and call.node.outcome == "unknown":
                call.node.end, call.node.estimated = max(call.node.end, node.end), True
                call.node.outcome = "cancelled" if node.outcome == "cancelled" else "unknown"
            if call.node.events:
                _keep_events_inside(call.node)
        _keep_events_inside(node)
        if self.failures > 1:
            mark_repeats(self.tools)
        # An error's message is content, and is gone when the task is next read.
        for call_node in node.children:
            if call_node.outcome == "failed" and call_node.role == "model_call":
                call_node.attributes[CLASS] = class_of(call_node)
        if node.outcome == "failed" and any(e.name == "agentic.api_error" for e in node.events):
            node.attributes[CLASS] = class_of(node)
        self.stages.apply(node)
        # Calls point back at their turn, and a cycle would keep the task in memory.
        self.tools = []


def _keep_events_inside(node: Node) -> None:
    """Hooks run just outside the work they belong to, and compaction can precede it by hours."""
    for event in node.events:
        if not node.start <= event.time <= node.end:
            inside = min(max(event.time, node.start), node.end)
            if abs(inside - event.time) > SECOND:
                event.attributes["otel_bridge.time.estimated"] = True
            event.time = inside
