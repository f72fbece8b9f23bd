"""The turns of the main thread, and which of them a record belongs to.

A finished turn may have been sent, and then cannot change. So whatever comes after its end starts
or waits for another turn, unless the turn was still expecting it.
"""

from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import Event
from otel_bridge.model.actions import PERMISSION_MODE, permission_mode
from otel_bridge.readers.builder import SessionBuilder, Turn
from otel_bridge.sources.claude_code.speakers import tagged
from otel_bridge.sources.claude_format.records import Record
from otel_bridge.sources.claude_format.tools import Tools


class Cue(NamedTuple):
    """A slash command or a wake-up, which starts a turn only if the model answers it."""

    record: Record
    time: int
    command: str = ""


def _is_login(command: str) -> bool:
    return tagged(command, "command-name") == "/login"


def is_over(turn: Turn) -> bool:
    return turn.sealed and not turn.open_background and not turn.open_calls


class Turns:
    def __init__(self, builder: SessionBuilder, tools: Tools, diagnostics: Diagnostics) -> None:
        self._builder, self._tools, self._diagnostics = builder, tools, diagnostics
        self.current: Turn | None = None
        self.cue: Cue | None = None
        self.mode: str | None = None
        self._logged_out: Turn | None = None
        # Events between turns, which go to the next one.
        self.waiting: list[Event] = []
        # Turns whose prompt has no id, and that will be known by their first response.
        self.anonymous: set[Turn] = set()

    def end_file(self) -> None:
        self._diagnostics.skip("hook and compaction records outside any task", len(self.waiting))
        self.current, self.cue, self.waiting = None, None, []
        self._logged_out = self.mode = None
        self._tools.planning = False

    def open(self, record: Record, time: int, kind: str, text: str = "") -> Turn:
        identity = record.uuid or f"{record.session_id}:{time}"
        if not record.uuid and not record.timestamp:
            identity += f":{len(self._builder.turns)}"
        key = f"claude:prompt:{identity}"
        new = key not in self._builder.turns
        turn = self._builder.turn(
            key,
            time,
            after=self.current,
            id=identity,
            kind=kind,
            prompt=text,
            session=record.session_id,
            folder=record.cwd,
            branch=record.git_branch,
            version=record.version,
        )
        if new:
            if kind == "command":
                turn.node.attributes["agentic.command.name"] = tagged(text, "command-name") or "!"
            turn.node.estimated = record.timestamp is None
            turn.node.events, self.waiting = self.waiting, []
            if not record.uuid:
                self.anonymous.add(turn)
            if record.permission_mode:
                self._tools.planning = record.permission_mode == "plan"
            # Only a prompt gives the mode. A reader that goes on from a checkpoint starts at one.
            if record.permission_mode or kind == "prompt":
                self.mode = record.permission_mode
            if self.mode:
                turn.node.attributes[PERMISSION_MODE] = permission_mode(self.mode)
            turn.stages.plan_mode(self._tools.planning, key, time)
        self._follow(turn)
        return turn

    def _follow(self, turn: Turn) -> None:
        self.current, self.cue, turn.passed = turn, None, False
        if self._logged_out:
            self._logged_out.finished = None
        self._logged_out = None

    def await_login(self, turn: Turn) -> None:
        """Claude Code goes on with this turn by itself once the person has logged in again."""
        self._logged_out, turn.finished = turn, False

    def answering(self, record: Record, time: int) -> Turn:
        """The turn that a new response belongs to."""
        cue, stopped = self.cue, self._logged_out
        if stopped and not (cue and cue.command and not _is_login(cue.command)):
            stopped.heard(cue.time if cue else time)
            self._follow(stopped)
            return stopped
        if cue:
            kind = "command" if cue.command else "background"
            return self.open(cue.record, cue.time, kind, cue.command)
        if self.current is None or is_over(self.current):
            return self.open(record, time, "background")
        return self.current

    def copied(self, turn: Turn) -> None:
        """Follow a copied response, so that what the copy adds carries on from it."""
        if turn is not self.current and (self.cue or not self.current):
            self._follow(turn)

    @property
    def idle(self) -> bool:
        """The model has nothing of the current turn left to answer."""
        turn = self.current
        return turn is None or turn.sealed or (turn.answered and not turn.open_calls)

    def wake(self, turn: Turn, time: int) -> None:
        if self.current:
            self.current.sealed = self.current.passed = True
        self._follow(turn)
        turn.heard(time)
