"""The output of `codex exec --json`, which has no times, prompt, model or single responses."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b

from otel_bridge.diagnostics import COPIES, NO_CLOCK
from otel_bridge.inputs.fields import fold
from otel_bridge.model import MILLISECOND, UNDATED, Attributes, Outcome, Task
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.source import Context
from otel_bridge.readers.totals import note_running_total
from otel_bridge.sources.codex import outcomes
from otel_bridge.sources.codex.labels import minted
from otel_bridge.sources.codex.records import Payload, Tokens, pick, pick_text, pick_word, text_of
from otel_bridge.sources.codex.usage import NOTHING, as_usage, minus, run_name

NO_TIMES = f"codex exec --json logs no times, so a run is dated to its thread's start. {NO_CLOCK}"

_ENDS = ("turn.completed", "turn.failed")
_ITEMS = ("item.started", "item.updated", "item.completed")
KINDS = {f"stream/{kind}" for kind in ("thread.started", "turn.started", "error", *_ITEMS, *_ENDS)}
_AGENT_ENDS: dict[str, Outcome] = {
    "completed": "success",
    "errored": "failed",
    "interrupted": "cancelled",
    "shutdown": "cancelled",
}


def _kind(line: Payload) -> str:
    return fold(line.type or "")


@dataclass(slots=True)
class _Run:
    lines: list[Payload] = field(default_factory=list)

    @property
    def total(self) -> Tokens | None:
        """The thread's running total, which takes in the runs that this one resumed."""
        return self.lines[-1].usage

    @property
    def _words(self) -> tuple[object, ...]:
        first = self.lines[0].item or self.lines[0]
        return first.id, first.text, first.command, first.message, first.tool, first.query

    @property
    def names(self) -> tuple[str, str, str]:
        """Its name, the one that it had while it ran, and the one that release 0.2 gave it.

        A run has no id. Its first line is all that it keeps as it grows, but that could be guessed
        from its hash. So the line's length stands for it until there is a total.
        """
        running = f"open-{len(repr(self._words))}"
        hashed = blake2b(repr(self._words).encode(), digest_size=8).hexdigest()
        total = self.total
        return f"{total.input_tokens}-{total.output_tokens}" if total else running, running, hashed


class Streams:
    """Gathers the runs of each thread, as a later one can be counted only beside the earlier."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._builder = SessionBuilder(context, "codex", provider="openai", clock=False)
        self.runs: dict[str | None, list[_Run]] = defaultdict(list)
        self._thread: str | None = None
        self._run: _Run | None = None
        self._names: Counter[tuple[int, str]] = Counter()
        # By a run's key: for each of its `names`, its thread and its key under that name.
        self._keys: dict[str, list[tuple[str, str]]] = {}

    def begin(self, thread: str | None) -> None:
        self._thread, self._run = thread, None

    def add(self, line: Payload) -> None:
        kind = _kind(line)
        if kind in ("thread.started", "turn.started"):
            self.begin(line.thread_id if kind == "thread.started" else self._thread)
        elif line.item and _kind(line.item) == "error":
            self._context.diagnostics.skip("warnings that Codex printed")
        else:
            if self._run is None:
                self._run = _Run()
                self.runs[self._thread].append(self._run)
            self._run.lines.append(line)
            self._run = None if kind in _ENDS else self._run

    def tasks(self, with_rollout: Container[str]) -> Iterator[Task]:
        for thread, found in self.runs.items():
            if thread in with_rollout:
                self._context.diagnostics.skip("streams of runs whose rollout is there", len(found))
                continue
            self._context.diagnostics.remark(NO_TIMES)
            runs: list[_Run] = []
            for run in sorted(found, key=lambda run: -len(run.lines)):
                if any(other.lines[: len(run.lines)] == run.lines for other in runs):
                    self._context.diagnostics.skip(COPIES, len(run.lines))
                else:
                    runs.append(run)
            # Runs that lost their first line may be of any thread, so they share no total.
            for group in [runs] if thread else [[run] for run in runs]:
                self._build(thread, group)
        return map(self._noting_other_keys, self._builder.tasks())

    def _name(self, thread: str | None, run: _Run) -> tuple[str, str]:
        """The run's thread and key. Runs that look the same are told apart by plus signs."""
        keys = []
        for kind, name in enumerate(run.names):
            own = thread or f"unnamed-{name}"
            key = f"codex:exec:{own}:{name}"
            keys.append((own, key + "+" * self._names[kind, key]))
            self._names[kind, key] += 1
        self._keys[keys[0][1]] = keys
        return keys[0]

    def _noting_other_keys(self, task: Task) -> Task:
        (thread, key), *others = self._keys[task.root.key]
        # Another run that never ended may still have the name.
        others = [other for other in others if other[1] not in self._keys]
        for node in task.root.walk():
            self._context.other_keys[node.key] = tuple(
                node.key.replace(key, former).replace(f":{thread}:usage", f":{was}:usage")
                for was, former in others
            )
        return task

    def _build(self, named: str | None, runs: list[_Run]) -> None:
        counted, calls = NOTHING, 0
        for run in sorted(
            runs, key=lambda run: (not run.total, run.total and run.total.input_tokens)
        ):
            thread, key = self._name(named, run)
            start, name = minted(thread) or UNDATED, key.removeprefix("codex:exec:")
            turn = self._builder.turn(key, start, id=name, session=thread)
            turn.run, turn.stand_in = run_name(thread, run.total), True
            searches = _Replay(self._builder, turn, self._context).play(run.lines)
            if run.total:
                usage = as_usage(minus(run.total, counted) or run.total)
                usage.web_searches, counted, calls = searches, run.total, calls + 1
                # A resumed run that is read alone gives the first run's key, with a larger usage.
                # So its total replaces the one that was counted then, and is not added to it.
                turn.run_usage(
                    key := f"codex:exec:{thread}:usage:{calls}", turn.node.end, "unknown", usage, []
                )
                if made := self._builder.calls.models.get(key):
                    note_running_total(made[0], as_usage(run.total))


class _Replay:
    """Tells the builder of one run, a millisecond to a line."""

    def __init__(self, builder: SessionBuilder, turn: Turn, context: Context) -> None:
        self._builder, self._turn, self._context = builder, turn, context
        self._time = turn.node.start
        self._agents: dict[str, Turn] = {}
        self._reply: str | None = None
        self._searches = 0

    def play(self, lines: list[Payload]) -> int:
        """Gives the number of web searches."""
        turn = self._turn
        for line in lines:
            self._time += MILLISECOND
            turn.reach(self._time)
            if _kind(line) in _ENDS:
                outcome: Outcome = "failed" if _kind(line) == "turn.failed" else "success"
                turn.end(self._time, outcome, error_type="api_error", reply=self._reply)
            elif line.item:
                self._item(line.item, _kind(line) == "item.completed")
            elif _kind(line) == "error":
                said = text_of(line.message)
                name = (
                    "agentic.api_retry" if said.startswith("Reconnecting") else "agentic.api_error"
                )
                about: Attributes = {"error.type": "api_error", "agentic.error.message": said}
                turn.event(name, self._time, about)
        turn.finished = turn.judged
        return self._searches

    def _item(self, item: Payload, done: bool) -> None:
        kind, key = _kind(item), f"{self._turn.node.key}:{item.id or self._time}"
        name = {"websearch": "web_search", "collabtoolcall": item.tool}.get(kind)
        if name := name or outcomes.reported_name(item):
            self._tool(key, name, item, done)
        elif kind == "agentmessage":
            self._reply = pick_text(item.text)
        elif kind == "todolist" and isinstance(item.items, list):
            steps = [
                (n, step) for n, step in enumerate(item.items, 1) if not pick(step, "completed")
            ]
            number, step = steps[0] if steps and not done else (None, None)
            self._turn.stages.todo(
                number, pick_text(step, "text"), f"{key}:{self._time}", self._time
            )
        elif kind != "reasoning":
            self._context.diagnostics.skip("Codex stream items of unknown types")

    def _tool(self, key: str, name: str, item: Payload, done: bool) -> None:
        given = item.command or item.arguments or item.changes or item.query or item.prompt
        command = pick_text(item.command)
        tool = self._turn.tool_call(
            key, self._time, name, id=item.id, arguments=given, command=command
        )
        if not done or not tool.open:
            return
        item.status = item.status or "completed"  # A search has none.
        outcomes.finish_as_reported(tool, item, self._time)
        self._searches += name == "web_search" and pick_word(item.action, "type") in ("search", "")
        self._subagents(tool, item)

    def _subagents(self, tool: ToolCall, item: Payload) -> None:
        """A stream shows nothing of a subagent's work, only its brief and the states it reaches."""
        if tool.node.name in outcomes.WAKERS and tool.node.outcome == "success":
            tool.background = True
            for thread in outcomes.receivers(item):
                if thread not in self._agents or self._agents[thread].judged:
                    key, prompt = f"{tool.node.key}:{thread}", pick_text(item.prompt)
                    run = self._builder.subagent(
                        key, self._time, "default", id=thread, prompt=prompt
                    )
                    run.attach(tool)
                    run.finished, self._agents[thread] = True, run
            return
        for thread, run in self._agents.items():
            state = pick(item.agents_states, thread)
            if not run.judged and (outcome := _AGENT_ENDS.get(pick_word(state, "status"))):
                run.end(
                    self._time, outcome, error_type="agent_error", reply=pick_text(state, "message")
                )
