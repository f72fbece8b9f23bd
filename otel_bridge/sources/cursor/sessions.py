"""Sorts lines into sessions and their subagents.

A subagent's own calls carry a new session id and no link, so only timing can place them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from otel_bridge.model import SECOND, Outcome, Task
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.source import Context
from otel_bridge.readers.waits import FILE_TOOL, WEB_TOOL, Waits
from otel_bridge.sources.cursor.calls import MAX_WAITING, Call, Calls, failure
from otel_bridge.sources.cursor.lines import Line

_WAITS = Waits(
    asking=("AskQuestion",),
    limits=dict.fromkeys(("Read", "Write", "StrReplace", "Delete"), FILE_TOOL)
    | dict.fromkeys(("WebFetch", "WebSearch"), WEB_TOOL),
)
# A subagent that never stopped must not take in whatever session begins hours later.
_FIRST_CALL_WITHIN = 300 * SECOND


@dataclass(slots=True, eq=False)
class _Agent:
    """A session's own agent, or a subagent."""

    turn: Turn
    first: Line
    # None for a session's own agent.
    parent: "_Agent | None" = None
    top: "_Agent | None" = None
    call: Call | None = None
    stop: Line | None = None
    # Which of several subagents the stop line meant is a guess.
    guessed: bool = False
    # The id that its own calls carry.
    session: str | None = None
    calls: Calls = field(default_factory=Calls)
    running: list["_Agent"] = field(default_factory=list)
    # The subagent that the log says started it, where that is not the one whose lines told of it.
    starter: "_Agent | None" = None

    @property
    def root(self) -> "_Agent":
        return self.top or self

    def stopped(self, line: Line | None) -> None:
        self.stop = line
        if self.call:
            self.call.after = line


class Sessions:
    def __init__(self, context: Context) -> None:
        self._diagnostics = context.diagnostics
        self._builder = SessionBuilder(context, "cursor", waits=_WAITS)
        self._agents: list[_Agent] = []
        self._by_session: dict[str, _Agent] = {}
        self._by_run: dict[tuple[str, str], _Agent] = {}
        self._unclaimed: list[_Agent] = []

    def _new_root(self, line: Line, kind: str) -> _Agent:
        # The earliest lines are deleted with their archive, so they cannot name the session.
        key = f"cursor:session:{line.session}"
        if line.session in self._by_session:
            key += f":{line.id}"
        session = line.session if line.has_session else None
        name = key.removeprefix("cursor:session:")
        turn = self._builder.turn(key, line.time, id=name, kind=kind, session=session)
        turn.run = session and f"cursor:{session}"
        self._agents.append(_Agent(turn, line, session=line.session))
        return self._agents[-1]

    def _place(self, line: Line) -> _Agent:
        """Find the subagent that a new session's lines come from, or give them a task."""
        self._unclaimed = [
            agent
            for agent in self._unclaimed[-MAX_WAITING:]
            if not (agent.stop or agent.session or agent.root.stop)
            and line.time - agent.first.time <= _FIRST_CALL_WITHIN
        ]
        known = self._by_session.get(line.session)
        is_own = line.step in ("begin", "end") or not line.has_session or (known and not known.top)
        candidates = [
            agent
            for agent in self._unclaimed
            if not (line.folder and agent.first.folder) or line.folder == agent.first.folder
        ]
        if is_own or not candidates:
            return self._new_root(line, "prompt")
        if len({agent.root for agent in candidates}) > 1:
            return self._new_root(line, "background")
        agent = candidates[0]
        agent.session = line.session
        agent.turn.node.attributes["gen_ai.agent.id"] = line.session
        agent.turn.node.attributes["otel_bridge.children.inferred"] = True
        return agent

    def _revive(self, agent: _Agent) -> bool:
        """A subagent that goes on working was not the one that stopped: pass the stop on."""
        stop = agent.stop
        if not (stop and agent.guessed and agent.parent and not agent.root.stop):
            return False
        running = agent.parent.running
        quiet = [
            o
            for o in running
            if o.first.agent == agent.first.agent and o.turn.last_seen <= stop.time
        ]
        if not quiet:
            return False
        other = min(quiet, key=lambda other: other.turn.last_seen)
        running[running.index(other)] = agent
        other.stopped(stop)
        agent.stopped(None)
        return True

    def _agent(self, line: Line) -> _Agent:
        agent = self._by_session.get(line.session)
        if agent and agent.stop and not self._revive(agent):
            # Nothing may change a task once it is finished, so later work starts another.
            closes = line.step in ("after", "post", "stop")
            if not (closes and (agent.running or agent.calls.waiting)):
                agent = None
        if agent is None:
            agent = self._by_session[line.session] = self._place(line)
        return agent

    def _new_subagent(self, caller: _Agent, line: Line) -> _Agent:
        description = (line.summary or "").partition(" desc=")[2] if line.step == "start" else None
        key, name = f"cursor:agent:{line.id}", line.agent or "unknown"
        run = self._builder.subagent(key, line.time, name, description=description)
        self._agents.append(_Agent(run, line, caller, caller.root))
        return self._agents[-1]

    def _start(self, caller: _Agent, line: Line) -> None:
        agent = self._new_subagent(caller, line)
        agent.call = caller.calls.starter(line)
        stated = self._by_run.get((line.session, line.parent_run_id or ""))
        agent.starter = stated if stated and stated.root is caller.root else None
        if line.run_id:
            self._by_run[line.session, line.run_id] = agent
            agent.turn.node.attributes["agentic.dispatch.run_id"] = line.run_id
        caller.running.append(agent)
        del caller.running[:-MAX_WAITING]
        self._unclaimed.append(agent)

    def _stop(self, caller: _Agent, line: Line) -> None:
        alike = [
            agent
            for agent in caller.running
            if agent.first.agent == line.agent or not (agent.first.agent and line.agent)
        ]
        named = [agent for agent in alike if line.run_id and agent.first.run_id == line.run_id]
        if not alike:
            agent = self._new_subagent(caller, line)
            agent.turn.node.start -= line.duration
            agent.turn.node.incomplete = agent.guessed = True
        else:
            agent = (named or alike)[-1]
            # Without an id from Cursor, the writer repeats that of the latest start of the type.
            if len(alike) > 1 and agent is alike[-1]:
                for other in alike:
                    other.guessed = True
            caller.running.remove(agent)
        agent.stopped(line)

    def add(self, line: Line) -> None:
        known = self._by_session.get(line.session)
        if line.step == "end" and known and (known.stop or known.top):
            self._diagnostics.skip("ends of Cursor sessions that were not running")
            return
        agent = self._agent(line)
        agent.turn.reach(line.time)
        agent.root.turn.reach(line.time)
        agent.root.turn.folder = agent.root.turn.folder or line.folder
        agent.turn.move(line.folder)
        if line.step == "end":
            agent.stop = line
        elif line.step == "start":
            self._start(agent, line)
        elif line.step == "stop":
            self._stop(agent, line)
        elif line.step != "begin":
            agent.calls.add(line)

    def tasks(self) -> Iterator[Task]:
        # A call that made a subagent goes along to that subagent's starter.
        makers = {agent.call: agent.starter for agent in self._agents if agent.call}
        told: dict[Call | None, ToolCall] = {}
        for agent in self._agents:
            for call in agent.calls.all:
                if call.is_echo:
                    self._diagnostics.skip("Cursor preToolUse hooks that fired twice")
                else:
                    told[call] = call.tell((makers.get(call) or agent).turn)
        for agent in self._agents:
            turn, stop, made = agent.turn, agent.stop, told.get(agent.call)
            if host := agent.starter or agent.parent:
                turn.attach(made or host.turn)
            if made and agent.guessed:
                made.node.estimated = True
            # As with tools, "success" counts only where the hook found the keys it looks for.
            outcome: Outcome = "success" if stop and agent.top and stop.size else "unknown"
            error_type = None
            if stop and agent.top and stop.failed:
                outcome, error_type = failure(stop, "agent_error")
            turn.end(stop.time if stop else 0, outcome, error_type=error_type)
            # Half a line at the end of the live file could be any session's.
            turn.finished = bool(stop) and not agent.calls.waiting and not self._diagnostics.torn
            turn.node.incomplete |= not stop
            turn.node.estimated = (
                agent.guessed or not stop or agent.first.step not in ("begin", "start")
            )
        for agent in self._agents:
            agent.turn.node.children.sort(key=lambda child: child.start)
        return self._builder.tasks()
