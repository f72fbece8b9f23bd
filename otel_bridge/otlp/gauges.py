"""The amounts as gauge points whose sums survive being sent again, for Prometheus.

Prometheus keeps one value for each series and millisecond. So a node's points must always get the
same series and time, whatever has been added to its task since, and no other node's may get them.
`sum_over_time` then adds the points up, and a point that is sent again lands on itself.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from otel_bridge.model import MILLISECOND, Node, Task
from otel_bridge.otlp.metrics import COMMON_LABELS, METRICS, amounts
from otel_bridge.otlp.points import GAUGE, Metric, as_records, point
from otel_bridge.otlp.values import key_values

_SLOTS = 16
# In milliseconds. Less than the ten minutes by which Prometheus lets a sample be early.
_SPREAD = 300_000
_DAY = 86_400_000
# The last millisecond of each second is kept for closing zeros.
_CLOSING = 999
# Labels that can change when a task grows or gets a price, each with its usual value first.
_CHANGING = {
    "outcome": ("success", "failed", "cancelled", "skipped", "unknown"),
    "priced": ("true", "false"),
    "width": ("1", "2", "3-5", "6-9", "10+"),
}


def measure(task: Task, nodes: Sequence[Node], labels: Mapping[str, str]) -> list[dict[str, Any]]:
    """OTLP JSON gauges that total exactly `nodes` of a prepared task, with `labels` on each."""
    points = _Points(task)
    for node, common, added in amounts(task, nodes):
        # Nodes that were sent before keep their places.
        time = points.place(node)
        for (metric, own), amount in added.items():
            points.add(metric, common, own, time, amount)
    return [r for m in METRICS for r in as_records(m, GAUGE, list(points.of(m, labels)))]


def _usual(metric: Metric, values: tuple[str, ...]) -> tuple[tuple[str, ...], int]:
    """The values with the usual one for each changing label, and a number for what they were."""
    usual, number = list(values), 0
    for index, name in enumerate(metric.labels):
        if choices := _CHANGING.get(name):
            number = number * len(choices) + choices.index(values[index])
            usual[index] = choices[0]
    return tuple(usual), number


class _Points:
    """The points of one task. The recipe is stored data: with another, a resend counts twice."""

    def __init__(self, task: Task) -> None:
        self._slot = int.from_bytes(task.root.id) % _SLOTS
        self._taken: set[tuple[str, int]] = set()
        self._series: defaultdict[Metric, defaultdict[tuple[str, ...], dict[int, float]]]
        self._series = defaultdict(lambda: defaultdict(dict))

    def place(self, node: Node) -> int:
        """A millisecond for a node, drawn by its id from the minutes before its start.

        The start stays as it is when a log grows, but many nodes share one: parallel calls do,
        and so does all that a log dates to the second.
        """
        start = node.start // MILLISECOND
        time = start - int.from_bytes(node.id) // _SLOTS % _SPREAD
        # A query for a day leaves out the day's first instant.
        if time <= start - start % _DAY:
            time += _SPREAD
        while (node.role, time) in self._taken or time % 1000 == _CLOSING:
            time += 1
        self._taken.add((node.role, time))
        return time

    def add(
        self,
        metric: Metric,
        common: tuple[str, ...],
        own: tuple[str, ...],
        time: int,
        amount: float,
    ) -> None:
        """Book an amount under the usual labels, and move it to its own if they differ.

        A move adds up to nothing. So the total holds when the node comes again with another
        outcome, where a single point would count once in each outcome's series.
        """
        series, slot = self._series[metric], f"{self._slot:x}"
        usual, moved = _usual(metric, own)
        series[*common, slot, *usual][time] = amount
        if moved:
            series[*common, f"{(self._slot + moved) % _SLOTS:x}", *usual][time] = -amount
            series[*common, slot, *own][time] = amount

    def of(self, metric: Metric, labels: Mapping[str, str]) -> Iterator[dict[str, Any]]:
        names = (*COMMON_LABELS, "slot", *metric.labels)
        for values, samples in sorted(self._series[metric].items()):
            listed = key_values({**labels, **dict(zip(names, values, strict=True))})
            for time, amount in sorted(samples.items()):
                yield point(listed, time * MILLISECOND, amount)
            # Prometheus refuses a whole request that changes a series' newest sample, as a longer
            # duration or a new price would. It accepts a change to any other, so a zero comes last.
            yield point(listed, (time - time % 1000 + _CLOSING) * MILLISECOND, 0)
