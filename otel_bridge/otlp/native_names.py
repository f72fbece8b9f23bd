"""A Claude Code session under the names of its own export, for the dashboards made for that."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any, Final, NamedTuple

from otel_bridge.analysis import figures
from otel_bridge.model import MILLISECOND, SECOND, Attributes, Node, Task
from otel_bridge.otlp.points import CUMULATIVE_SUM, DELTA_SUM, Metric, as_records, point
from otel_bridge.otlp.values import key_values

SOURCE: Final = "claude-code"

TOKENS = Metric("claude_code.token.usage", "tokens", "Tokens", ("model", "query_source", "type"))
COST = Metric("claude_code.cost.usage", "USD", "Estimated cost", ("model", "query_source"))
SESSIONS = Metric("claude_code.session.count", "", "Sessions begun")
LINES = Metric("claude_code.lines_of_code.count", "", "Lines changed", ("type",))
COMMITS = Metric("claude_code.commit.count", "", "Commits made")
PULL_REQUESTS = Metric("claude_code.pull_request.count", "", "Pull requests opened")
METRICS: Final = (TOKENS, COST, SESSIONS, LINES, COMMITS, PULL_REQUESTS)

# In seconds, how long a counter is sampled before and after it moves.
_MARGIN = 300
# increase() runs on for half a step past the last sample, which with this many is under 1.3%.
_FEWEST_STEPS = 40


class Fact(NamedTuple):
    """Something that counts once. Its key is the same in every run."""

    key: str
    time: int
    amounts: list[tuple[Metric, float, tuple[str, ...]]]
    call: Node | None = None


def facts(tasks: Sequence[Task]) -> list[Fact]:
    """Given the prepared tasks of one session, oldest first."""
    session = tasks[0].session
    found = [Fact(f"session {session}", tasks[0].root.start, [(SESSIONS, 1, ())])]
    for root in (task.root for task in tasks):
        nodes = list(root.walk())
        delegated = {own for node in nodes if node.role == "dispatch" for own in node.walk()}
        for node in nodes:
            if node.role == "model_call" and node.usage:
                found.append(_of_call(node, "subagent" if node in delegated else "main"))
            elif node.role == "tool_call":
                found += _of_tool(node, session)
        # A pull request may be logged by its link alone.
        found += _shipped(root, "vcs.change.id", PULL_REQUESTS, session)
    return sorted({fact.key: fact for fact in reversed(found)}.values(), key=lambda f: f[1::-1])


def _of_call(call: Node, caller: str) -> Fact:
    spent = figures.spending(call)
    counts = {
        "input": spent.uncached,
        "output": spent.output,
        "cacheRead": spent.cache_read,
        "cacheCreation": spent.cache_write,
    }
    tokens = [(TOKENS, n or 0, (call.name, caller, kind)) for kind, n in counts.items()]
    cost = COST, spent.cost or 0, (call.name, caller)
    return Fact(call.id.hex(), call.end, [*tokens, cost], call)


def _of_tool(call: Node, session: str | None) -> Iterator[Fact]:
    # A task that an earlier release stored has no diff, only the size of the new text.
    given = ("agentic.tool.diff.added", "agentic.tool.lines_added")
    added = next((n for key in given if (n := figures.whole(call.attributes, key)) is not None), 0)
    removed = figures.whole(call.attributes, "agentic.tool.diff.removed") or 0
    if added or removed:
        lines = (LINES, added, ("added",)), (LINES, removed, ("removed",))
        yield Fact(call.id.hex(), call.end, [*lines])
    yield from _shipped(call, "vcs.ref.head.revision", COMMITS, session)
    yield from _shipped(call, "vcs.change.id", PULL_REQUESTS, session)


def _shipped(node: Node, name: str, metric: Metric, session: str | None) -> Iterator[Fact]:
    if made := figures.text(node.attributes, name):
        yield Fact(f"{name} {session} {made}", node.end, [(metric, 1, ())])


def _sample_times(seconds: Sequence[int]) -> Iterator[int]:
    """Around each stretch in which a counter moves, at least once a minute."""
    stretches: list[list[int]] = []
    for second in seconds:
        first, last = second - second % 60 - _MARGIN, second - second % 60 + 60 + _MARGIN
        if stretches and first <= stretches[-1][1]:
            stretches[-1][1] = last
        else:
            stretches.append([first, last])
    for first, last in stretches:
        step = next(step for step in (60, 30, 15) if last - first >= step * _FEWEST_STEPS)
        yield from range(first, last + 1, step)


def measure(
    found: Sequence[Fact], labels: Mapping[str, str], as_deltas: bool
) -> list[dict[str, Any]]:
    """OTLP JSON counters for facts in order of time. Running totals start at zero."""
    series: defaultdict[tuple[Metric, tuple[str, ...]], defaultdict[int, float]]
    series = defaultdict(lambda: defaultdict(float))
    for fact in found:
        for metric, amount, values in fact.amounts:
            if amount > 0:
                series[metric, values][fact.time // SECOND] += amount
    points: defaultdict[Metric, list[dict[str, Any]]] = defaultdict(list)
    for (metric, values), amounts in series.items():
        own = key_values({**labels, **dict(zip(metric.labels, values, strict=True))})
        if as_deltas:
            samples = [(second, second + 1, amount) for second, amount in amounts.items()]
        else:
            seconds, totals = list(amounts), [0.0, *accumulate(amounts.values())]
            times = list(_sample_times(seconds))
            samples = [(times[0], t, totals[bisect_right(seconds, t - 1)]) for t in times]
        points[metric] += [point(own, t * SECOND, n, start * SECOND) for start, t, n in samples]
    kind = DELTA_SUM if as_deltas else CUMULATIVE_SUM
    return [record for metric in METRICS for record in as_records(metric, kind, points[metric])]


def events(found: Sequence[Fact], labels: Mapping[str, str]) -> list[dict[str, Any]]:
    """An `api_request` record for each model call."""
    return [_api_request(fact.call, labels) for fact in found if fact.call]


def _api_request(call: Node, labels: Mapping[str, str]) -> dict[str, Any]:
    spent, took = figures.spending(call), figures.duration(call)
    moment = datetime.fromtimestamp(call.end // MILLISECOND / 1000, UTC)
    known = {
        "event.name": "api_request",
        "event.timestamp": moment.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "model": call.name,
        "input_tokens": spent.uncached,
        "output_tokens": spent.output,
        "cache_read_tokens": spent.cache_read,
        "cache_creation_tokens": spent.cache_write,
        "cost_usd": spent.cost,
        "duration_ms": took and took // MILLISECOND,
        "request_id": call.attributes.get("agentic.request.id"),
    }
    attributes: Attributes = {**labels, **{k: v for k, v in known.items() if v is not None}}
    return {
        "timeUnixNano": str(call.end),
        "observedTimeUnixNano": str(call.end),
        "body": {"stringValue": "claude_code.api_request"},
        "attributes": key_values(attributes),
    }
