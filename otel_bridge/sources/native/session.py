"""The steps on the session builder that the readers of all exports share."""

from otel_bridge.model import SECOND, Attributes, Node, Task, Usage
from otel_bridge.model.actions import PERMISSION_MODE, permission_mode
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.source import Context
from otel_bridge.sources.native.names import ACCOUNT, EXPORT, METRICS_COST, PURPOSE, run_of
from otel_bridge.sources.native.records import Export, Record

FIRST_TOKEN = "gen_ai.response.time_to_first_chunk"
# A recap that is written minutes after a task would stretch it, so it is a task of its own.
_SIDE_CALL_WITHIN = 30 * SECOND


def put(node: Node, attributes: dict[str, object]) -> None:
    """Set those that have a value."""
    node.attributes |= {k: v for k, v in attributes.items() if isinstance(v, str | int | float)}


def seconds(milliseconds: float | None) -> float | None:
    return None if milliseconds is None else milliseconds / 1000


class Session:
    """One session's export. Its keys are its own: the history matches its calls to the log's."""

    def __init__(self, export: Export, id: str, context: Context) -> None:
        self.builder = SessionBuilder(context, export.source, provider=export.provider)
        self._source, self._id, self.context = export.source, id, context
        self.current: Turn | None = None
        # The permission mode that the agent last started in.
        self.mode: str | None = None
        # The calls that failed in a row, for each agent.
        self._failures: dict[Turn, list[Node]] = {}
        self._loose: dict[Turn, Turn] = {}
        self._side_calls: list[tuple[Turn | None, Node]] = []
        self._total: tuple[int, int, float] | None = None

    def _key(self, kind: str, name: object) -> str:
        return f"{run_of(self._source, self._id)}:{kind}:{name}"

    def turn(
        self, name: object, time: int, prompt: str | None = None, kind: str = "prompt"
    ) -> Turn:
        key = self._key("turn", name)
        if key not in self.builder.turns:
            self.current = self.builder.turn(
                key, time, after=self.current, kind=kind, prompt=prompt, session=self._id
            )
            if self.mode:
                self.current.node.attributes[PERMISSION_MODE] = permission_mode(self.mode)
        return self.builder.turns[key]

    def working(self, time: int) -> Turn:
        """The latest turn, or one for work whose prompt came before the export was on."""
        return self.current or self.turn(time, time)

    def subagent(self, id: object, time: int, name: str | None, above: ToolCall | Turn) -> Turn:
        """Under a turn, it moves to the tool call that ran all the while, if there is one."""
        run = self.builder.subagent(self._key("agent", id), time, name or "subagent")
        run.passed = True
        run.node.start = min(run.node.start, time)
        if isinstance(above, ToolCall):
            run.attach(above)
        elif not run.parent:
            self._loose.setdefault(run, above)
        return run

    def response(
        self,
        turn: Turn | None,
        name: object,
        times: tuple[int, int],
        model: str | None,
        usage: Usage | None,
        purpose: str | None = None,
    ) -> Node:
        """A call that has a `purpose` is no step of the conversation."""
        key, (start, end) = self._key("request", name), times
        if purpose:
            node = Node("model_call", key, model or "unknown", start, end, usage=usage)
            node.attributes[PURPOSE] = purpose
            self._side_calls.append((turn, node))
            return node
        turn = turn or self.working(start)
        if failed := self._failures.pop(turn, None):
            self.retry(turn, start, len(failed), failed[-1])
        return turn.model_call(key, end, model, usage, start=start)

    def failure(
        self,
        turn: Turn | None,
        name: object,
        times: tuple[int, int],
        model: str | None,
        cause: tuple[str | None, str | None],
        purpose: str | None = None,
    ) -> Node:
        """A request that failed, with its HTTP status and its message."""
        turn, (status, message) = turn or self.working(times[0]), cause
        earlier = self._failures.get(turn, [])
        node = self.response(turn, name, times, model, None, purpose)
        node.outcome, node.error_type = "failed", "api_error"
        code = int(status) if status and status.isdecimal() and len(status) == 3 else None
        put(node, {"http.response.status_code": code, "agentic.error.message": message})
        if not purpose:
            self._failures[turn] = [*earlier, node]
            # Nothing says whether it will be tried again.
            turn.end(node.end, "failed", error_type="api_error", may_go_on=True)
        return node

    def retry(self, turn: Turn, time: int, attempt: int, failed: Node | None = None) -> None:
        about: Attributes = {"agentic.retry.attempt": attempt}
        if failed:
            about["agentic.retry.delay_ms"] = max(time - failed.end, 0) * 1000 // SECOND
            if status := failed.attributes.get("http.response.status_code"):
                about["http.response.status_code"] = status
        turn.event("agentic.api_retry", min(time, failed.end) if failed else time, about)

    def tool(
        self,
        turn: Turn,
        id: str | None,
        time: int,
        name: str | None,
        arguments: str | None = None,
        command: str | None = None,
    ) -> ToolCall:
        key = self._key("tool", id or f"{time}:{name}")
        # Calls with no id may be alike in all else, and some providers repeat their ids.
        while key in self.builder.calls.tools:
            key += "+"
        return turn.tool_call(key, time, name, id=id, arguments=arguments, command=command)

    def decided(self, call: ToolCall, allowed: bool, by: str | None, wait: int = 0) -> None:
        decision = "allowed" if allowed else "refused"
        put(
            call.node,
            {"agentic.permission.decision": decision, "agentic.permission.decided_by": by},
        )
        if by == "person":
            call.waited(wait)

    def total(self, points: list[Record]) -> None:
        """Take in the points of a metric of dollars."""
        latest: dict[object, float] = {}
        for point in points:
            labels = frozenset(item for item in point.fields.items() if item[0] != "value")
            # Of a running total only the last point counts.
            series = point.start, "cumulative" in point.fields or point.end, labels
            latest[series] = point.fields["value"]
        self._total = points[0].end, points[-1].end, sum(latest.values())

    def _place_subagents(self) -> None:
        for run, turn in self._loose.items():
            first, last = run.node.start + SECOND, run.node.end - SECOND
            around = [
                call
                for call in turn.tools
                if call.node.start <= first and (call.open or last <= call.node.end)
            ]
            # Of calls that ran side by side, each is taken once before any is taken again.
            call = min(around, key=lambda c: _misfit(c.node, run.node), default=None)
            run.attach(call or turn)
            run.node.attributes["otel_bridge.children.inferred"] = True

    def _place_side_calls(self) -> None:
        for turn, node in self._side_calls:
            if not turn or node.start > turn.node.end + _SIDE_CALL_WITHIN:
                turn = self.builder.turn(
                    f"{node.key}:alone", node.start, kind="background", session=self._id
                )
            if not turn.node.children:
                turn.end(node.end)
            call = turn.side_call(node.key, node.start, node.end, node.name, node.usage)
            call.attributes |= node.attributes
            call.outcome, call.error_type, call.estimated = node.outcome, node.error_type, False
            turn.last_seen = max(turn.last_seen, node.end)

    def tasks(self) -> list[Task]:
        self._place_subagents()
        self._place_side_calls()
        # A command that the agent answers by itself is a prompt, but no work.
        tasks = [task for task in self.builder.tasks() if task.root.children]
        if self._total and not tasks:
            start, end, dollars = self._total
            root = Node("task", self._key("total", ""), self._source, start, end)
            root.attributes[METRICS_COST] = dollars
            tasks = [Task(root, self._source, self._source, end, session=self._id, stand_in=True)]
        for task in tasks:
            task.run = run_of(self._source, self._id)
            for node in task.root.walk():
                node.attributes[ACCOUNT] = EXPORT
                node.children.sort(key=lambda child: child.start)
        return tasks


def _misfit(call: Node, run: Node) -> tuple[int, int]:
    return len(call.children), abs(call.end - run.end) + abs(call.start - run.start)
