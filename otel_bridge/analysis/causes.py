"""The causes of a task's time and cost, largest first, as plain data for any page or terminal."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from otel_bridge.analysis import costs
from otel_bridge.analysis.figures import or_zero
from otel_bridge.analysis.runs import Run, runs_in
from otel_bridge.analysis.time_split import tool_time
from otel_bridge.model import MILLISECOND, Node
from otel_bridge.model.actions import label
from otel_bridge.model.sessions import task_roots

# Less than this is a trifle: a share of the whole, and milliseconds or dollars.
_SHARE, _LEAST = 0.03, {"time": 500, "cost": 0.005, "context": 0.005}
_MOST = 6
_OF_TIME = {
    "model": "in the model",
    "person": "waiting for a person",
    "retry": "on retries",
    "other": "not accounted for",
}
_OF_COST = ("uncached input", "cache writes", "cache reads", "output", "fees")


class Cause(NamedTuple):
    """Causes of time do not overlap, nor do those of cost. Those of context are within cost."""

    measure: Literal["time", "cost", "context"]
    # Such as model, tool, person, cache_read, opening or result.
    kind: str
    # It reads on from the amount, as in "15m in Bash git commit" and "$7.90 for cache reads".
    words: str
    # Milliseconds or dollars, and their share of the whole.
    amount: float
    share: float
    # How many calls it took, and the span of the largest. Not every cause has calls.
    calls: int = 0
    span_id: str | None = None


def _by_label(amounts: Iterable[tuple[Node, float]]) -> Iterator[tuple[str, float, int, str]]:
    groups: dict[str, list[tuple[float, str]]] = {}
    for call, amount in amounts:
        if amount:
            groups.setdefault(label(call), []).append((amount, call.id.hex()))
    for name, own in groups.items():
        yield name, sum(amount for amount, _ in own), len(own), max(own)[1]


def _largest(causes: Iterable[Cause]) -> list[Cause]:
    kept = (c for c in causes if c.share >= _SHARE and c.amount >= _LEAST[c.measure])
    return sorted(kept, key=lambda cause: -cause.amount)[:_MOST]


def _of_time(tasks: list[Node], runs: list[Run]) -> list[Cause]:
    whole = sum(task.duration for task in tasks) / MILLISECOND
    parts = {p: sum(or_zero(t.attributes, f"agentic.time.{p}_ms") for t in tasks) for p in _OF_TIME}
    # Where the log has no clock, or no calls, there is nothing to tell.
    if parts["other"] >= whole:
        return []
    calls = sum(len(run.models) for run in runs)
    causes = [
        Cause("time", part, _OF_TIME[part], took, took / whole, calls * (part == "model"))
        for part, took in parts.items()
    ]
    times = [(c, t / MILLISECOND) for task in tasks for c, t in tool_time(runs_in(task)).items()]
    named = _largest(
        Cause("time", "tool", f"in {name}", took, took / whole, count, span)
        for name, took, count, span in _by_label(times)
    )[: _MOST // 2]
    rest = sum(took for _, took in times) - sum(cause.amount for cause in named)
    words = "in other tools" if named else "in tools"
    return _largest([*causes, *named, Cause("time", "tools", words, rest, rest / whole)])


def _of_cost(root: Node, runs: list[Run]) -> list[Cause]:
    if not (whole := or_zero(root.attributes, costs.TOTAL)):
        return []
    parts = []
    for key, words in zip(costs.PARTS, _OF_COST, strict=True):
        kind, dollars = key.split(".")[-1].removesuffix("_usd"), or_zero(root.attributes, key)
        parts.append(Cause("cost", kind, f"for {words}", dollars, dollars / whole))
    opening = sum(or_zero(run.node.attributes, costs.OPENING) for run in runs)
    several = sum(costs.OPENING in run.node.attributes for run in runs) > 1
    words = "for the opening prompt" + "s" * several
    context = [Cause("context", "opening", words, opening, opening / whole)]
    carried = (
        (call, or_zero(call.attributes, costs.CARRIED)) for run in runs for call in run.tools
    )
    context += [
        Cause("context", "result", f"for results of {name}", dollars, dollars / whole, count, span)
        for name, dollars, count, span in _by_label(carried)
    ]
    return _largest(parts) + _largest(context)


def causes(root: Node) -> list[Cause]:
    """Of a prepared task or session: those of time, then of cost, then of context."""
    runs = runs_in(root)
    return _of_time(task_roots(root), runs) + _of_cost(root, runs)
