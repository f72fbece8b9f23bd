"""Sorts lines into sessions and their subagents.

A subagent's own calls carry a new session id and no link, so only timing can place them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import SECOND, Node, Task
from otel_bridge.sources.cursor.calls import MAX_WAITING, Call, Calls, fail
from otel_bridge.sources.cursor.lines import Line

NAME = "cursor"
# A subagent that never stopped must not take in whatever session begins hours later.
_FIRST_CALL_WITHIN = 300 * SECOND


@dataclass(slots=True, eq=False)
class _Agent:
    """A session's own agent, or a subagent."""

    node: Node
    first: Line
    last_seen: int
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
    # On a session's own agent: all subagents at any depth, and what is known of the whole.
    below: list["_Agent"] = field(default_factory=list)
    folder: str | None = None

    @property
    def root(self) -> "_Agent":
        return self.top or self

    def stopped(self, line: Line | None) -> None:
        self.stop = line
        if self.call:
            self.call.after = line


class Sessions:
    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._roots: list[_Agent] = []
        self._by_session: dict[str, _Agent] = {}
        self._by_run: dict[tuple[str, str], _Agent] = {}
        self._unclaimed: list[_Agent] = []

    def _new_root(self, line: Line, kind: str) -> _Agent:
        # The earliest lines are deleted with their archive, so they cannot name the session.
        key = f"cursor:session:{line.session}"
        if line.session in self._by_session:
            key += f":{line.id}"
        node = Node("task", key, NAME, line.time, line.time, "unknown")
        node.attributes["agentic.task.type"] = kind
        root = _Agent(node, line, line.time, session=line.session)
        self._roots.append(root)
        return root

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
        agent.node.attributes["gen_ai.agent.id"] = line.session
        agent.node.attributes["otel_bridge.children.inferred"] = True
        return agent

    def _revive(self, agent: _Agent) -> bool:
        """A subagent that goes on working was not the one that stopped: pass the stop on."""
        stop = agent.stop
        if not (stop and agent.guessed and agent.parent and not agent.root.stop):
            return False
        running = agent.parent.running
        quiet = [
            o for o in running if o.first.agent == agent.first.agent and o.last_seen <= stop.time
        ]
        if not quiet:
            return False
        other = min(quiet, key=lambda other: other.last_seen)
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
        name = line.agent or "unknown"
        node = Node("dispatch", f"cursor:agent:{line.id}", name, line.time, line.time, "unknown")
        agent = _Agent(node, line, line.time, caller, caller.root)
        caller.root.below.append(agent)
        return agent

    def _start(self, caller: _Agent, line: Line) -> None:
        agent = self._new_subagent(caller, line)
        if description := (line.summary or "").partition(" desc=")[2]:
            agent.node.attributes["agentic.dispatch.description"] = description
        agent.call = caller.calls.starter(line)
        stated = self._by_run.get((line.session, line.parent_run_id or ""))
        if stated and stated.root is caller.root:
            # The call that made it goes along, as it too was made by that subagent.
            stated.node.children.append(agent.call.node if agent.call else agent.node)
            if agent.call:
                agent.call.placed = True
        elif not agent.call:
            caller.node.children.append(agent.node)
        if agent.call:
            agent.call.node.children.append(agent.node)
        if line.run_id:
            self._by_run[line.session, line.run_id] = agent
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
            agent.node.start -= line.duration
            agent.node.incomplete = agent.guessed = True
            caller.node.children.append(agent.node)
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
        root = agent.root
        agent.last_seen = max(agent.last_seen, line.time)
        root.last_seen, root.folder = max(root.last_seen, line.time), root.folder or line.folder
        if line.step == "end":
            agent.stop = line
        elif line.step == "start":
            self._start(agent, line)
        elif line.step == "stop":
            self._stop(agent, line)
        elif line.step != "begin":
            agent.calls.add(line)

    def _finish(self, agent: _Agent) -> None:
        node, stop = agent.node, agent.stop
        node.end = max(agent.last_seen, stop.time if stop else 0)
        node.children += agent.calls.nodes(node.end, self._diagnostics)
        node.children.sort(key=lambda child: child.start)
        node.incomplete |= stop is None
        node.estimated = agent.guessed or stop is None or agent.first.step not in ("begin", "start")
        if agent.call and agent.guessed:
            agent.call.node.estimated = True
        if stop and agent.top and stop.failed:
            fail(node, stop, "agent_error")
        elif stop and agent.top and stop.size:
            # As with tools, "success" counts only where the hook found the keys it looks for.
            node.outcome = "success"

    def tasks(self, torn: bool) -> Iterator[Task]:
        """`torn` says that the live file ends in half a line, which could be any session's."""
        for root in self._roots:
            agents = [root, *root.below]
            finished = all(agent.stop and not agent.calls.waiting for agent in agents)
            for agent in agents:
                self._finish(agent)
            first = root.first
            root.node.attributes["agentic.task.id"] = root.node.key.removeprefix("cursor:session:")
            yield Task(
                root.node,
                NAME,
                NAME,
                root.last_seen,
                finished and not torn,
                folder=root.folder,
                session=first.session if first.has_session else None,
            )
