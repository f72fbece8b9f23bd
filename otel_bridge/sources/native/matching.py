"""Finds the call of a log that each call of an export tells of."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import attrgetter

from msgspec.structs import replace

from otel_bridge.model import SECOND, Node, Task, Usage

COUNTS = ("uncached", "cache_read", "cache_write", "output", "reasoning")
REQUEST_ID = "agentic.request.id"
_IDS = (REQUEST_ID, "gen_ai.response.id", "gen_ai.tool.call.id")
# How far apart the two accounts may date a call that they know by its tokens or its name,
# and one that they know by nothing but its time.
NEAR, _AT_ONCE = 10 * SECOND, 2 * SECOND
# Alike calls that are further apart than this many places are not compared.
_NEIGHBOURS = 8
_END = attrgetter("end")


def gap(one: Node, other: Node) -> int:
    return max(one.start - other.end, other.start - one.end, 0)


def less(usage: Usage, part: Usage | None) -> Usage:
    """What is left of some tokens. No count goes below 0."""
    return replace(usage, **{n: max(getattr(usage, n) - getattr(part, n, 0), 0) for n in COUNTS})


def same_model(one: Node, other: Node) -> bool:
    """One account may name a model more fully, as in claude-opus-4-6[1m]."""
    return one.name in other.name or other.name in one.name or "unknown" in (one.name, other.name)


def calls_of(tasks: Iterable[Task]) -> list[Node]:
    nodes = (node for task in tasks for node in task.root.walk())
    return sorted((node for node in nodes if node.role in ("model_call", "tool_call")), key=_END)


def _attribute(name: str) -> Callable[[Node], str]:
    return lambda call: str(call.attributes.get(name, ""))


def _may_be(exported: Node, logged: Node) -> bool:
    """Gemini CLI logs a tool's name before the id that it exports."""
    both = (name for name in _IDS if name in exported.attributes and name in logged.attributes)
    return all(str(logged.attributes[n]).endswith(str(exported.attributes[n])) for n in both)


def _at_once(exported: Node, logged: Node) -> bool:
    usage = logged.usage
    uncounted = not usage or usage.whole_run or usage.input_unknown or usage.lower_bound
    close = abs(exported.end - logged.end) <= _AT_ONCE or (uncounted and not gap(exported, logged))
    return close and same_model(exported, logged)


class Pairs:
    """The calls of both accounts, and for each exported call the logged one, once it is found."""

    def __init__(self, logs: Sequence[Task]) -> None:
        self.logged: dict[Node, Node] = {}
        self.taken: set[Node] = set()
        self._left = calls_of(logs)
        self._undated = set(calls_of(task for task in logs if task.root.estimated))

    def add(self, exported: Node, logged: Node) -> None:
        self.logged[exported] = logged
        self.taken.add(logged)

    def _near(self, exported: Node, logged: Node) -> bool:
        return gap(exported, logged) <= NEAR or logged in self._undated

    def _match(
        self, calls: list[Node], key: Callable[[Node], Hashable], fits: Callable[[Node, Node], bool]
    ) -> None:
        """Pair calls that have the same key, the nearest in time first."""
        alike = defaultdict(list)
        for logged in self._left:
            if logged not in self.taken and (known := key(logged)):
                alike[logged.role, known].append(logged)

        def candidates() -> Iterator[tuple[Node, Node]]:
            for call in (call for call in calls if call not in self.logged):
                others = alike.get((call.role, key(call)), [])
                at = bisect_left(others, call.end, key=_END)
                for other in others[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]:
                    if fits(call, other) and _may_be(call, other):
                        yield call, other

        for call, other in sorted(candidates(), key=lambda two: abs(two[0].end - two[1].end)):
            if call not in self.logged and other not in self.taken:
                self.add(call, other)

    def by_id(self, exports: Sequence[Task]) -> None:
        calls = calls_of(exports)
        self._match(calls, _attribute(REQUEST_ID), lambda *_: True)
        # Some providers give the same id to every response or tool call.
        for name in _IDS[1:]:
            self._match(calls, _attribute(name), self._near)

    def by_likeness(self, exports: Sequence[Task]) -> None:
        calls = calls_of(exports)
        self._match(calls, lambda c: c.usage and (c.usage.input, c.usage.output), self._near)
        self._match(calls, lambda c: c.usage and c.usage.input, self._near)
        self._match(calls, lambda c: c.role == "tool_call" and c.name, self._near)
        for call in calls:
            self._split(call)
        self._match(calls, lambda c: c.role == "model_call" and (c.outcome == "success",), _at_once)

    def _split(self, call: Node) -> None:
        """Copilot CLI may export several calls of a subagent as one, with their tokens added up."""
        own = self.logged.get(call)
        if not call.usage or (own and own.usage and own.usage.output >= call.usage.output):
            return
        first, last = (
            bisect_left(self._left, t, key=_END) for t in (call.start, call.end + SECOND)
        )
        free = (n for n in self._left[first:last] if n not in self.taken or n is own)
        inside = [(n, n.usage) for n in free if n.usage and same_model(n, call)]
        if len(inside) > 1 and sum(usage.output for _, usage in inside) == call.usage.output:
            self.add(call, own := own or inside[-1][0])
            self.taken.update(node for node, _ in inside)
            call.estimated = True
            for usage in (usage for node, usage in inside if node is not own):
                call.usage = less(call.usage, usage)
