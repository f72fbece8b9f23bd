"""Finds the call that each subagent's turn answers, and whether a turn still waits for one."""

from bisect import bisect_right
from collections import defaultdict

from otel_bridge.model import SECOND
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.sources.codex.outcomes import WAKERS
from otel_bridge.sources.codex.turn import RolloutTurn
from otel_bridge.sources.codex.usage import run_name


class _Family:
    """`turns` are oldest first, and so is every list made from them."""

    def __init__(self, turns: list[RolloutTurn]) -> None:
        self._by_thread: dict[str, list[RolloutTurn]] = defaultdict(list)
        self._wakers: dict[str, list[ToolCall]] = defaultdict(list)
        self._before: dict[RolloutTurn, RolloutTurn] = {}
        self._names: dict[tuple[str | None, str], str] = {}
        for turn in turns:
            header = turn.header
            if earlier := self._by_thread[header.id]:
                self._before[turn] = earlier[-1]
            earlier.append(turn)
            if header.path:
                self._names[header.parent, header.path] = header.id
                self._names[header.parent, header.path.rpartition("/")[2]] = header.id
        woken = [pair for turn in turns for pair in self._woken(turn)]
        for call, thread in sorted(woken, key=lambda pair: pair[0].node.start):
            self._wakers[thread].append(call)

    def _woken(self, turn: RolloutTurn) -> list[tuple[ToolCall, str]]:
        """Calls with the threads they set to work. A path can be used again, so ids come first."""
        found = []
        for call, names in turn.agents.items():
            if call.node.name in WAKERS and call.node.outcome in ("success", "unknown"):
                threads = {name for name in names if name in self._by_thread}
                threads = threads or {self._names.get((turn.header.id, n), n) for n in names}
                found += [(call, thread) for thread in threads]
        return found

    def _waker(self, turn: RolloutTurn) -> ToolCall | None:
        wakers, start = self._wakers.get(turn.header.id, []), turn.node.start
        before = self._before.get(turn)
        if wakers and before is None and wakers[0].node.name == "spawn_agent":
            return wakers[0]
        index = bisect_right(wakers, start, key=lambda call: call.node.start) - 1
        if index < 0:
            return None
        # Input to a busy subagent is dealt with in that turn, or in one that follows at once.
        called = wakers[index].node.start
        steered = before and called <= before.node.end
        if before and steered and (called <= before.node.start or start > before.node.end + SECOND):
            return None
        return wakers[index]

    def host(self, turn: RolloutTurn) -> ToolCall | Turn | None:
        """What a subagent's turn stands under."""
        if call := self._waker(turn):
            call.background = True
            return call
        # Reviewers and the like are started by Codex itself, during a turn of their parent.
        turns, start = self._by_thread.get(turn.header.parent or "", []), turn.node.start
        index = bisect_right(turns, start, key=lambda other: other.node.start) - 1
        if index >= 0 and (start <= turns[index].node.end or not turns[index].over):
            return turns[index].work
        return None

    def may_move(self, turn: RolloutTurn) -> bool:
        """Whether the parent's log has yet to get as far as a subagent that stands alone."""
        # A later turn may need no call at all: a person can talk to a subagent directly.
        if turn in self._before or not turn.header.parent:
            return False
        return self._is_behind(turn.header.parent, turn.node.start)

    def is_over(self, turn: RolloutTurn) -> bool:
        """The turn has ended, and so has each subagent's answer to it."""
        waits = any(self._is_behind(thread, call.node.start) for call, thread in self._woken(turn))
        return turn.over and not turn.torn and not waits

    def _is_behind(self, thread: str, time: int) -> bool:
        turns = self._by_thread.get(thread)
        return not turns or turns[-1].node.end < time


def _describe(work: Turn, turn: RolloutTurn) -> None:
    header = turn.header
    facts = {"gen_ai.agent.version": header.version}
    if work.node.role == "dispatch":
        facts |= {"gen_ai.agent.id": header.id, "agentic.dispatch.nickname": header.nickname}
    else:
        own, succeeded = work is turn.work, turn.ended and turn.node.outcome == "success"
        work.session = header.id if own else header.top or header.parent or header.id
        work.folder, work.repository = turn.work.folder, header.repository
        work.run = run_name(header.id, turn.total if succeeded else None)
        facts |= {
            "agentic.task.id": turn.id or f"{header.id}:{turn.number + 1}",
            "agentic.task.type": "prompt" if own and turn.prompted else "background",
            "agentic.session.forked_from": header.parent if own and not turn.copied else None,
            "vcs.ref.head.name": header.branch,
        }
    work.node.attributes |= {name: value for name, value in facts.items() if value}


def join(turns: list[RolloutTurn], builder: SessionBuilder) -> None:
    family = _Family(turns)
    for turn in turns:
        turn.settle()
        _describe(turn.work, turn)
        turn.work.finished = family.is_over(turn)
    for turn in turns:
        node = turn.node
        if node.role == "dispatch" and not ((host := family.host(turn)) and turn.work.attach(host)):
            alone = builder.turn(f"{node.key}:alone", node.start, provider=turn.header.provider)
            alone.end(node.end, "unknown")
            alone.finished = not family.may_move(turn)
            _describe(alone, turn)
            turn.work.attach(alone)
