"""Makes tasks of the turns of related threads, with each subagent under the call that woke it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import SECOND, Node, Task
from otel_bridge.sources.codex.copies import Owned
from otel_bridge.sources.codex.header import Header
from otel_bridge.sources.codex.tools import Tool
from otel_bridge.sources.codex.turn import Turn

NAME = "codex"


def _describe(node: Node, header: Header) -> None:
    node.attributes["gen_ai.provider.name"] = header.provider or "openai"
    if header.version:
        node.attributes["gen_ai.agent.version"] = header.version


def _node(owned: Owned) -> Node:
    turn, header = owned.turn, owned.header
    role = header.role
    node = Node("dispatch" if role else "task", owned.key, role or NAME, turn.start, turn.end)
    turn.build(node)
    _describe(node, header)
    for call in turn.calls:
        call.node.attributes["gen_ai.provider.name"] = node.attributes["gen_ai.provider.name"]
    if role:
        node.attributes["gen_ai.agent.id"] = header.id
        if header.nickname:
            node.attributes["agentic.dispatch.nickname"] = header.nickname
    return node


def _task(owned: Owned, node: Node) -> Task:
    turn, header = owned.turn, owned.header
    session = header.id
    if header.role:
        node = Node("task", f"{node.key}:alone", NAME, node.start, node.end, children=[node])
        node.outcome = "unknown"
        _describe(node, header)
        session = header.top or header.parent or session
    elif header.parent and not owned.copied:
        node.attributes["agentic.session.forked_from"] = header.parent
    prompted = turn.prompted and not header.role
    node.attributes["agentic.task.type"] = "prompt" if prompted else "background"
    node.attributes["agentic.task.id"] = turn.id or f"{header.id}:{turn.number + 1}"
    if header.branch:
        node.attributes["vcs.ref.head.name"] = header.branch
    return Task(node, NAME, NAME, turn.end, True, folder=turn.folder, session=session)


class _Family:
    """`turns` are oldest first, and so is every list made from them."""

    def __init__(self, turns: list[Owned]) -> None:
        self.nodes = {owned: _node(owned) for owned in turns}
        self._above: dict[Owned, Owned] = {}
        self._by_thread: dict[str, list[Owned]] = defaultdict(list)
        self._wakers: dict[str, list[tuple[Tool, Owned]]] = defaultdict(list)
        self._before: dict[Owned, Turn] = {}
        self._names: dict[tuple[str | None, str], str] = {}
        for owned in turns:
            header = owned.header
            if earlier := self._by_thread[header.id]:
                self._before[owned] = earlier[-1].turn
            earlier.append(owned)
            if header.path:
                self._names[header.parent, header.path] = header.id
                self._names[header.parent, header.path.rpartition("/")[2]] = header.id
        for owned in turns:
            for tool in owned.turn.tools:
                for agent in self._agents(tool, owned):
                    self._wakers[agent].append((tool, owned))
        for wakers in self._wakers.values():
            wakers.sort(key=lambda waker: waker[0].node.start)
        for owned in turns:
            if owned.header.role:
                self._attach(owned)

    def _agents(self, tool: Tool, caller: Owned) -> set[str]:
        """The threads that a call set to work. A path can be used again, so ids come first."""
        known = {agent for agent in tool.woken if agent in self._by_thread}
        return known or {self._names.get((caller.header.id, name), name) for name in tool.woken}

    def top(self, owned: Owned) -> Owned:
        """The turn at the root of the tree that holds this one."""
        path = []
        while owned in self._above:
            path.append(owned)
            owned = self._above[owned]
        self._above.update(dict.fromkeys(path, owned))
        return owned

    def _waker(self, owned: Owned) -> tuple[Tool, Owned] | None:
        """The call that a subagent's turn answers, and the turn that made the call."""
        wakers, start = self._wakers.get(owned.header.id, []), owned.turn.start
        before = self._before.get(owned)
        if wakers and before is None and wakers[0][0].node.name == "spawn_agent":
            return wakers[0]
        index = bisect_right(wakers, start, key=lambda waker: waker[0].node.start) - 1
        if index < 0:
            return None
        # Input to a busy subagent is dealt with in that turn, or in one that follows at once.
        called = wakers[index][0].node.start
        if (
            before
            and called <= before.end
            and (called <= before.start or start > before.end + SECOND)
        ):
            return None
        return wakers[index]

    def _host(self, owned: Owned) -> tuple[Node, Owned] | None:
        if waker := self._waker(owned):
            self.nodes[owned].attributes["agentic.dispatch.background"] = True
            return waker[0].node, waker[1]
        start = owned.turn.start
        # Reviewers and the like are started by Codex itself, during a turn of their parent.
        turns = self._by_thread.get(owned.header.parent or "", [])
        index = bisect_right(turns, start, key=lambda other: other.turn.start) - 1
        if index >= 0 and (start <= turns[index].turn.end or not turns[index].turn.over):
            return self.nodes[turns[index]], turns[index]
        return None

    def _attach(self, owned: Owned) -> None:
        host = self._host(owned)
        # Damaged ids can make threads each other's parents.
        if host and self.top(host[1]) is not owned:
            host[0].children.append(self.nodes[owned])
            self._above[owned] = host[1]

    def may_move(self, owned: Owned) -> bool:
        """A subagent's first turn stands alone, but its parent's log has not yet got that far."""
        # A later turn may need no call at all: a person can talk to a subagent directly.
        if owned in self._before or owned in self._above:
            return False
        if not (owned.header.role and owned.header.parent):
            return False
        turns = self._by_thread.get(owned.header.parent)
        return not turns or turns[-1].turn.end < owned.turn.start

    def is_over(self, owned: Owned) -> bool:
        """The turn has ended, and so has each subagent's answer to it."""
        if owned.torn or not owned.turn.over:
            return False
        for tool in owned.turn.tools:
            for agent in self._agents(tool, owned):
                turns = self._by_thread.get(agent)
                if not turns or turns[-1].turn.end < tool.node.start:
                    return False
        return True


def tasks(turns: list[Owned], diagnostics: Diagnostics) -> Iterator[Task]:
    kept = [one for one in turns if one.turn.prompted or one.turn.children or one.turn.events]
    diagnostics.skip("Codex turns with no prompt and no work", len(turns) - len(kept))
    family = _Family(kept)
    found = {one: _task(one, family.nodes[one]) for one in kept if family.top(one) is one}
    for owned in kept:
        task = found[family.top(owned)]
        task.last_seen = max(task.last_seen, owned.turn.end)
        task.finished = task.finished and family.is_over(owned) and not family.may_move(owned)
    yield from found.values()
