"""The turns of the main thread, and which of them a record belongs to.

A finished turn may have been sent, and then cannot change. So whatever comes after its end starts
or waits for another turn, unless the turn was still expecting it.
"""

from typing import NamedTuple

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.model import Event, Node
from otel_bridge.sources.claude_code.records import Record
from otel_bridge.sources.claude_code.speakers import tagged
from otel_bridge.sources.claude_code.threads import AGENT, Thread
from otel_bridge.sources.claude_code.tools import Tools


class Cue(NamedTuple):
    """A slash command or a wake-up, which starts a turn only if the model answers it."""

    record: Record
    time: int
    command: str = ""


class Turns:
    def __init__(self, tools: Tools, diagnostics: Diagnostics, full_content: bool) -> None:
        self._tools, self._diagnostics, self._full = tools, diagnostics, full_content
        self.all: dict[str, Thread] = {}
        self.current: Thread | None = None
        self.cue: Cue | None = None
        # Events between turns, which go to the next one.
        self.waiting: list[Event] = []

    def end_file(self, torn: bool) -> None:
        if self.current and torn:
            self.current.ended = self.current.sealed = False
        self._diagnostics.skip("hook and compaction records outside any task", len(self.waiting))
        self.current, self.cue, self.waiting = None, None, []
        self._tools.planning = False

    def _switch(self, turn: Thread) -> None:
        if self.current and self.current is not turn:
            self.current.sealed = True
        self.current, self.cue = turn, None

    def open(self, record: Record, time: int, kind: str, text: str = "") -> Thread:
        identity = record.uuid or f"{record.session_id}:{time}"
        if not record.uuid and not record.timestamp:
            identity += f":{len(self.all)}"
        turn = self.all.get(identity)
        if turn is None:
            node = Node("task", f"claude:prompt:{identity}", AGENT, time, time, "success")
            node.attributes = {"agentic.task.id": identity, "agentic.task.type": kind}
            if kind == "command":
                node.attributes["agentic.command.name"] = tagged(text, "command-name") or "!"
            if self._full and text:
                node.attributes["input.value"] = text
            node.estimated = record.timestamp is None
            node.events, self.waiting = self.waiting, []
            turn = self.all[identity] = Thread.begin(node, record)
            turn.anonymous = not record.uuid
            if record.permission_mode:
                self._tools.planning = record.permission_mode == "plan"
            turn.stages.plan_mode(self._tools.planning, node.key, time)
        else:
            self._diagnostics.skip(COPIES)
        self._switch(turn)
        return turn

    def answering(self, record: Record, time: int) -> Thread:
        """The turn that a new response belongs to."""
        if cue := self.cue:
            kind = "command" if cue.command else "background"
            return self.open(cue.record, cue.time, kind, cue.command)
        if self.current is None or self.current.over:
            return self.open(record, time, "background")
        return self.current

    def copied(self, turn: Thread) -> None:
        """Follow a copied response, so that what the copy adds carries on from it."""
        if turn is not self.current and (self.cue or not self.current):
            self.current, self.cue = turn, None

    @property
    def idle(self) -> bool:
        """The model has nothing of the current turn left to answer."""
        turn = self.current
        return turn is None or turn.sealed or (turn.answered and not turn.open_calls)

    def wake(self, turn: Thread, time: int) -> None:
        self._switch(turn)
        turn.wake(time)
