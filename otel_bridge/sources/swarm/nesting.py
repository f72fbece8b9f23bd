"""Infers which dispatch made which. The ledgers name the calling agent, but not its dispatch."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate

from otel_bridge.model import SECOND
from otel_bridge.sources.swarm.attempts import Attempt

# Times are written by a model, often to the second.
_SLACK = 2 * SECOND
# Looking only at the neighbours in time keeps a large task linear.
_NEIGHBOURS = 8
_FOREVER = 2**64


def _until(attempt: Attempt) -> int:
    still_open = attempt.node.incomplete and not attempt.retried
    return _FOREVER if still_open else attempt.node.end


def _later(one: Attempt, other: Attempt) -> Attempt:
    return max(other, one, key=_until)


def _start(attempt: Attempt) -> int:
    return attempt.node.start


def _role(agent: str) -> str:
    return agent.casefold().partition("#")[0]


def covers(attempt: Attempt, time: int) -> bool:
    return attempt.dated and attempt.node.start - _SLACK <= time <= _until(attempt) + _SLACK


class _Timeline:
    """Attempts that have something in common, by start."""

    def __init__(self, attempts: list[Attempt]) -> None:
        self._all = sorted(attempts, key=_start)
        # For each place, the attempt up to there that ends last.
        self._longest = list(accumulate(self._all, _later))

    def around(self, time: int | None) -> list[Attempt]:
        """The attempts most likely to have been running, the latest to start first."""
        if time is None:
            return self._all[: -_NEIGHBOURS - 1 : -1]
        place = bisect_right(self._all, time, key=_start)
        before = self._all[max(place - _NEIGHBOURS, 0) : place][::-1]
        return before + self._longest[max(place - 1, 0) : place] + self._all[place : place + 2]


class Index:
    """Finds attempts by agent or by dispatch id."""

    def __init__(self, attempts: list[Attempt]) -> None:
        self._attempts = attempts
        self._timelines: dict[tuple[str | None, ...], _Timeline] = {}

    @cached_property
    def _groups(self) -> dict[tuple[str | None, ...], list[Attempt]]:
        groups: dict[tuple[str | None, ...], list[Attempt]] = defaultdict(list)
        for attempt in self._attempts:
            groups["id", attempt.dispatch].append(attempt)
            name = attempt.node.name.casefold()
            instance = attempt.values.get("instance_id", name).casefold()
            for agent in dict.fromkeys((name, name.partition("#")[0], instance)):
                groups["agent", agent].append(attempt)
                groups["agent in stage", agent, attempt.stage].append(attempt)
        return groups

    def _around(self, group: tuple[str | None, ...], time: int | None) -> list[Attempt]:
        if group not in self._groups:
            return []
        if group not in self._timelines:
            self._timelines[group] = _Timeline(self._groups[group])
        return self._timelines[group].around(time)

    def with_id(self, dispatch: str | None, time: int | None) -> list[Attempt]:
        return self._around(("id", dispatch), time)

    def of_agent(self, agent: str, time: int | None, stage: str | None = None) -> list[Attempt]:
        name = agent.casefold()
        group = ("agent", name) if stage is None else ("agent in stage", name, stage)
        return self._around(group, time) or (
            self.of_agent(name.partition("#")[0], time, stage) if "#" in name else []
        )


def _callers(child: Attempt, index: Index) -> Iterator[Attempt]:
    """The attempts that may have made this one, the likeliest first."""
    time = child.node.start if child.dated else None
    level = child.values.get("dispatch_level")

    def running(attempt: Attempt) -> bool:
        return time is not None and covers(attempt, time)

    def above(attempt: Attempt, or_level: bool = False) -> bool:
        own = attempt.values.get("dispatch_level")
        return or_level if not own or not level or own == level else bool(own < level)

    named = index.with_id(child.values.get("parent_dispatch_id"), time)
    yield from filter(running, named)
    yield from named
    caller = child.values.get("parent_agent")
    if caller is None:
        return
    in_stage = index.of_agent(caller, time, child.stage)
    anywhere = index.of_agent(caller, time)
    # Agents of one role that run side by side at one level did not call each other.
    peer = caller.casefold() != child.node.name.casefold()
    yield from (a for a in in_stage if running(a) and above(a))
    yield from (a for a in anywhere if running(a) and above(a))
    yield from (a for a in in_stage if running(a) and above(a, peer))
    yield from (a for a in anywhere if running(a) and above(a, peer and not a.node.incomplete))
    yield from (a for a in in_stage if above(a, peer and not (a.dated and child.dated)))
    yield from (a for a in anywhere if above(a) and not (a.dated and child.dated))


def callers(attempts: list[Attempt], index: Index) -> dict[Attempt, Attempt]:
    """The caller of each attempt that has one. No chain of callers is a cycle."""
    found: dict[Attempt, Attempt] = {}
    # A short cut from each attempt towards the top of its tree.
    upward: dict[Attempt, Attempt] = {}

    def top(attempt: Attempt) -> Attempt:
        trail = []
        while attempt in upward:
            trail.append(attempt)
            attempt = upward[attempt]
        upward.update(dict.fromkeys(trail, attempt))
        return attempt

    # Most dispatches come from a coordinator, which no row shows being dispatched.
    agents = {attempt.node.name for attempt in attempts}
    agents.update([attempt.values.get("instance_id", "") for attempt in attempts])
    roles = set(map(_role, agents))
    nested = [
        attempt
        for attempt in attempts
        if "parent_dispatch_id" in attempt.values
        or _role(attempt.values.get("parent_agent", "?")) in roles
    ]
    # Where agents seem to have called each other, the first to start is the one left on top.
    for child in reversed(sorted(nested, key=_start)):  # noqa: C413
        for caller in _callers(child, index):
            # The child is still the top of its own tree, so this finds any of its descendants.
            if caller.dispatch != child.dispatch and top(caller) is not child:
                found[child] = upward[child] = caller
                break
    return found
