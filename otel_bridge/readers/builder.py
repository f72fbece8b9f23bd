"""The session builder: a reader tells it what a log says, and it makes the tasks.

    builder = SessionBuilder(context, "my-agent")
    turn = builder.turn("my-agent:prompt:p1", time, prompt=text, session="s1", after=turn)
    turn.model_call("my-agent:response:r1", time, "some-model", Usage(uncached=9, output=2))
    call = turn.tool_call("my-agent:tool:t1", time, "shell", command="ls")
    call.finish(time, exit_code=0, result=output)
    turn.end(time)
    yield from builder.tasks()

Times are nanoseconds since the Unix epoch. A key is the records' own identity, unique among all
logs. Span ids are hashes of keys, and whatever is told twice under one key counts once. Hand over
prompts, arguments and results at every content level: the builder decides what is kept.
"""

from collections.abc import Iterator
from typing import Literal

from otel_bridge.diagnostics import COPIES
from otel_bridge.model import Node, Task
from otel_bridge.model.actions import NEVER_ASKING, PERMISSION_MODE
from otel_bridge.privacy.exclusion import folder_ids, seen_from, worked_in
from otel_bridge.readers.call_text import note_secrets
from otel_bridge.readers.checkpoints import Checkpoints
from otel_bridge.readers.conversation import carry_over
from otel_bridge.readers.source import Context
from otel_bridge.readers.turn import Calls, ToolCall, Turn
from otel_bridge.readers.waits import Waits

__all__ = ["SessionBuilder", "ToolCall", "Turn", "Waits"]


class SessionBuilder:
    """Builds the tasks of one log, which may be several files and sessions."""

    def __init__(
        self,
        context: Context,
        source: str,
        *,
        service: str | None = None,
        provider: str | None = None,
        unfinished_calls: Literal["until_turn_ends", "instant"] = "until_turn_ends",
        local_keys: bool = False,
        clock: bool = True,
        checkpoints: Checkpoints | None = None,
        waits: Waits | None = None,
    ) -> None:
        """`service` is the program that did the work, if that is not the source's name.

        `provider` is the models' provider, unless a turn or a call names another.
        `unfinished_calls` says how long a tool call with no result is taken to have run.
        With `local_keys`, a call's key need only be unique within its turn, whose own key is put
        before it. Such calls are found through their turn, and not through the builder.
        `clock` is False for a log with no times of its own, and marks them all as guesses.
        `checkpoints` is for a reader that takes its records from there, to read only new bytes.
        `waits` names the tools that ask a person, and says how long others run by themselves.
        """
        self._context, self._source, self._service = context, source, service or source
        self._provider, self._local_keys = provider, local_keys
        self._stretch = unfinished_calls == "until_turn_ends"
        self._clock, self._checkpoints = clock, checkpoints
        self._waits = waits or Waits()
        self._all: dict[Turn, None] = {}
        self._links: dict[str, str] = {}
        # Turns and subagents, and their calls, by the keys that they were made with.
        self.turns: dict[str, Turn] = {}
        self.calls = Calls()

    def turn(
        self,
        key: str | None,
        time: int,
        *,
        after: Turn | None = None,
        id: str | None = None,
        kind: str = "prompt",
        prompt: str | None = None,
        session: str | None = None,
        folder: str | None = None,
        branch: str | None = None,
        version: str | None = None,
        provider: str | None = None,
        repository: str | None = None,
        title: str | None = None,
    ) -> Turn:
        """Start the work on one prompt, which becomes a task. A known key gives the known turn.

        `after` is the turn before it in the conversation, which is thereby over. `id` is the
        log's own id for it, and `kind` is prompt, command or background. `version` is that of
        the agent's program, `repository` is a URL, and `title` is the session's.
        A key that is not known yet is None, and is given later to `Turn.rekey`.
        """
        turn = self.turns.get(key) if key else None
        if turn:
            self._context.diagnostics.skip(COPIES)
        else:
            turn = self._begin(Node("task", key or "", self._source, time, time), prompt, provider)
            turn.session, turn.folder = session, folder
            turn.repository, turn.title = repository, title
            turn.node.attributes["agentic.task.type"] = kind
            _describe(turn.node, "agentic.task.id", id, branch, version)
        if after and after is not turn:
            after.sealed = after.passed = True
        return turn

    def subagent(
        self,
        key: str | None,
        time: int,
        name: str = "subagent",
        *,
        id: str | None = None,
        prompt: str | None = None,
        description: str | None = None,
        session: str | None = None,
        folder: str | None = None,
        branch: str | None = None,
        version: str | None = None,
        provider: str | None = None,
    ) -> Turn:
        """Start one run of a subagent. A known key gives the known run.

        Say what started it with `link` or `Turn.attach`. Without that it becomes a task of its
        own, which only time finishes, as its call may yet be logged.
        """
        if key and (known := self.turns.get(key)):
            return known
        run = self._begin(Node("dispatch", key or "", name, time, time), prompt, provider)
        run.session, run.folder = session, folder
        _describe(run.node, "gen_ai.agent.id", id, branch, version)
        if description:
            run.node.attributes["agentic.dispatch.description"] = description
        return run

    def _begin(self, node: Node, prompt: str | None, provider: str | None) -> Turn:
        calls = Calls() if self._local_keys else self.calls
        turn = Turn(node, self._context, calls, provider or self._provider, self._local_keys)
        turn.clock = self._clock
        if prompt:
            note_secrets(node.attributes, prompt)
        if prompt and self._context.full_content:
            node.attributes["input.value"] = prompt
        if node.key:
            self.turns[node.key] = turn
        if self._checkpoints:
            turn.part = self._checkpoints.part
        self._all[turn] = None
        return turn

    def link(self, subagent: str, parent: str) -> None:
        """Put a subagent under a tool call or a turn, by their keys, whichever is read first."""
        self._links.setdefault(subagent, parent)

    def tool(self, key: str) -> ToolCall | None:
        """The call that a result belongs to. A result that has none is counted as skipped."""
        call = self.calls.tools.get(key)
        if call is None:
            self._context.diagnostics.skip("tool results whose call is not in the log")
        return call

    def discard(self, turn: Turn) -> None:
        """Leave out a turn that proved to be a copy or to be empty, with all that is under it."""
        self._all.pop(turn, None)

    def tasks(self) -> Iterator[Task]:
        """Close all work and yield the tasks, oldest first. Call it once, when all is read."""
        for child, parent in self._links.items():
            above = self.calls.tools.get(parent) or self.turns.get(parent)
            if above and (run := self.turns.get(child)):
                run.attach(above)
        trees: dict[Turn, list[Turn]] = {turn: [] for turn in self._all if not turn.parent}
        for turn in self._all:
            turn.follow_call()
            trees.get(turn.top, []).append(turn)
        carried = carry_over(trees, self._checkpoints.carried if self._checkpoints else b"")
        if self._checkpoints:
            self._checkpoints.save(trees, carried)
        tasks = [self._task(top, turns) for top, turns in trees.items()]
        # Letting go of each task once it is taken keeps a huge log's memory from growing further.
        for held in (trees, self._all, self.turns, self.calls.tools, self.calls.models):
            held.clear()
        tasks.sort(key=lambda task: (task.root.start, task.root.key), reverse=True)
        return (tasks.pop() for _ in range(len(tasks)))

    def _task(self, top: Turn, turns: list[Turn]) -> Task:
        # Half a line at the end of a file may belong to any turn that no other has followed.
        torn = bool(self._context.diagnostics.torn) and not top.passed
        finished = all(
            (turn.at_rest and not torn) if turn.finished is None else turn.finished
            for turn in turns
        )
        paths: set[str] = set()
        for turn in turns:
            calls = turn.tools
            for call in calls if turn.open_calls else ():
                if call.open:
                    call.note_text()
            turn.close(self._stretch)
            folder = turn.folder or top.folder or ""
            paths.update(seen_from(folder, path) for path in turn.paths)
            paths.update([worked_in(folder)] if folder != (top.folder or "") else ())
            if calls and self._clock:
                self._waits.mark(
                    calls, top.node.attributes.get(PERMISSION_MODE) not in NEVER_ASKING
                )
        root = top.node
        if root.role == "dispatch":
            root.role, root.attributes["agentic.task.type"] = "task", "background"
            root.attributes.setdefault("agentic.task.id", root.key.rpartition(":")[2])
            root.name = self._source if root.name == "subagent" else root.name
        if top.title:
            root.attributes["agentic.session.title"] = top.title
        if not top.clock:
            for node in root.walk():
                node.estimated = True
        return Task(
            root,
            self._source,
            self._service,
            last_seen=max(turn.last_seen for turn in turns) if top.clock else 0,
            finished=finished,
            closing=finished and top.finished is None and not top.sealed,
            folder=top.folder,
            session=top.session,
            run=top.run,
            stand_in=top.stand_in,
            folder_ids=folder_ids(top.folder or "", paths),
        )


def _describe(
    node: Node, id_name: str, id: str | None, branch: str | None, version: str | None
) -> None:
    if id:
        node.attributes[id_name] = id
    if branch:
        node.attributes["vcs.ref.head.name"] = branch
    if version:
        node.attributes["gen_ai.agent.version"] = version
