"""The amounts as monotonic delta sums, which any backend adds up, and the conventions' histograms.

The nodes that are sent together give each series at most one point a minute, oldest first.
export/writers.py keeps those apart from the points of other tasks, runs and machines.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Final

from otel_bridge.analysis import figures
from otel_bridge.analysis.providers import provider_name
from otel_bridge.model import MILLISECOND, SECOND, Node, Task
from otel_bridge.otlp.batch import NO_WRITER, Period
from otel_bridge.otlp.metrics import BUCKETS, COMMON_LABELS, METRICS, amounts, label
from otel_bridge.otlp.points import DELTA_HISTOGRAM, DELTA_SUM, Metric, as_records, point
from otel_bridge.otlp.values import key_values

_CALL = ("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model")
TOKEN_USAGE = Metric(
    "gen_ai.client.token.usage", "{token}", "Tokens of a call", (*_CALL, "gen_ai.token.type")
)
CALL_DURATION = Metric(
    "gen_ai.client.operation.duration", "s", "Duration of a call", (*_CALL, "error.type")
)
# The bounds are those that the conventions advise.
HISTOGRAMS: Final[Mapping[Metric, list[float]]] = {
    TOKEN_USAGE: [4.0**power for power in range(14)],
    CALL_DURATION: [0.01 * 2**power for power in range(14)],
}

# Seconds since the epoch, each with an amount.
_Samples = list[tuple[int, float]]


def measure(
    task: Task, nodes: Sequence[Node], labels: Mapping[str, str]
) -> tuple[list[dict[str, Any]], Period]:
    """OTLP JSON metrics that total exactly `nodes` of a prepared task, with `labels` on each."""
    series: defaultdict[Metric, defaultdict[tuple[str, ...], _Samples]]
    series = defaultdict(lambda: defaultdict(list))
    for node, common, added in amounts(task, nodes):
        second = node.start // SECOND
        for (metric, own), amount in added.items():
            # Without the empty buckets, a quantile would be spread down to zero.
            if amount > 0 or metric is BUCKETS:
                series[metric][common + own].append((second, amount))
        if added and node.role == "model_call":
            for metric, own, amount in _of_call(node):
                series[metric][common + own].append((second, amount))
    records = [
        record
        for metric in (*METRICS, *HISTOGRAMS)
        for record in as_records(
            metric,
            DELTA_HISTOGRAM if metric in HISTOGRAMS else DELTA_SUM,
            list(_points(metric, series[metric], labels)),
        )
    ]
    seconds = [node.start // SECOND for node in nodes]
    project = str(task.root.attributes.get("agentic.project", ""))
    return records, Period(project, min(seconds), max(seconds))


def _of_call(call: Node) -> Iterator[tuple[Metric, tuple[str, ...], float]]:
    provider = call.attributes.get("gen_ai.provider.name") or provider_name(call.name, None)
    about = "chat", label(provider), label(call.name)
    spent = figures.spending(call)
    for kind, count in (("input", spent.input), ("output", spent.output)):
        if count:
            yield TOKEN_USAGE, (*about, kind), count
    if spent.calls and (took := figures.duration(call)) is not None:
        error = label(call.error_type) if call.outcome == "failed" else ""
        yield CALL_DURATION, (*about, error), took / SECOND


def _points(
    metric: Metric, series: Mapping[tuple[str, ...], _Samples], labels: Mapping[str, str]
) -> Iterator[dict[str, Any]]:
    bounds = HISTOGRAMS.get(metric)
    # A Collector adds a series up in the type of its first point.
    kind = float if metric.unit in ("s", "{USD}") else int
    for values, samples in sorted(series.items()):
        own = {n: v for n, v in zip(COMMON_LABELS + metric.labels, values, strict=True) if v}
        attributes = key_values({**labels, **own, "otel_bridge.writer": NO_WRITER})
        minutes: defaultdict[int, _Samples] = defaultdict(list)
        for sample in sorted(samples):
            minutes[sample[0] // 60].append(sample)
        for minute in minutes.values():
            start, end = minute[0][0] * SECOND, (minute[-1][0] + 1) * SECOND - MILLISECOND
            added = [amount for _, amount in minute]
            if bounds is None:
                yield point(attributes, end, kind(sum(added)), start)
                continue
            counts = [0] * (len(bounds) + 1)
            for amount in added:
                counts[bisect_left(bounds, amount)] += 1
            yield {
                "attributes": attributes,
                "startTimeUnixNano": str(start),
                "timeUnixNano": str(end),
                "count": str(len(added)),
                "sum": float(sum(added)),
                "bucketCounts": [*map(str, counts)],
                "explicitBounds": bounds,
            }
