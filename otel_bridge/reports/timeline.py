"""Amounts by the hour in which their task began, and the periods that charts group them into."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import SECOND, Node
from otel_bridge.reports.view import View

_HOUR = 3600 * SECOND
_MOST_BARS = 64
_MOST_HOURS = 36
_FEWEST_BARS = 7
# Each unit, about how many hours it has, and how a bar of it is labelled.
_UNITS = (
    ("hour", 1, "%Y-%m-%d %H:00"),
    ("day", 24, "%Y-%m-%d"),
    ("week", 168, "%Y-%m-%d"),
    ("month", 730, "%Y-%m"),
    ("year", 8766, "%Y"),
)


class Period(NamedTuple):
    label: str
    amounts: dict[str, float]


def _floor(moment: datetime, unit: str) -> datetime:
    if unit == "hour":
        return moment
    moment = moment.replace(hour=0)
    if unit == "week":
        return moment - timedelta(days=moment.weekday())
    if unit == "year":
        return moment.replace(month=1, day=1)
    return moment.replace(day=1) if unit == "month" else moment


class Timeline:
    def __init__(self) -> None:
        self._hours: defaultdict[int, defaultdict[str, float]]
        self._hours = defaultdict(lambda: defaultdict(float))

    def add(self, view: View, skill_uses: list[tuple[str, Node]]) -> None:
        if view.task.undated:
            return
        amounts, spend = self._hours[view.root.start // _HOUR], view.spend

        def count(things: str, node: Node) -> None:
            judged = node.outcome in ("success", "failed")
            amounts[f"{things}.{node.outcome if judged else 'other'}"] += 1

        count("tasks", view.root)
        for things, nodes in (
            ("tools", view.nodes["tool_call"]),
            ("dispatches", view.nodes["dispatch"]),
            ("skills", dict.fromkeys(node for _, node in skill_uses)),
        ):
            for node in nodes:
                count(things, node)
        for event, _ in view.events["agentic.delegation"]:
            met = event.attributes.get("agentic.delegation.floor_met")
            amounts[f"turns.{'other' if met is None else 'success' if met else 'failed'}"] += 1
        amounts["cost"] += spend.cost or 0
        amounts["tokens.cached"] += spend.cache_read
        amounts["tokens.fresh"] += spend.uncached + spend.cache_write
        amounts["tokens.output"] += spend.output

    def periods(self, span: tuple[int, int] | None = None) -> tuple[str, list[Period]]:
        """The unit, and every period of the span or of the data, the empty ones included."""
        if not self._hours:
            return "day", []
        first, last = (t // _HOUR for t in span) if span else (min(self._hours), max(self._hours))
        units = _UNITS if last - first <= _MOST_HOURS else _UNITS[1:]
        fitting = (unit for unit in units if (last - first) / unit[1] < _MOST_BARS)
        unit, hours, pattern = next(fitting, _UNITS[-1])
        if unit == "hour":
            # One bar alone would fill the chart.
            margin = max(_FEWEST_BARS - (last - first), 0) // 2
            first, last = max(first - margin, 0), last + margin
        periods: dict[datetime, Period] = {}
        for hour in (*range(first, last, max(hours // 2, 1)), last):
            start = _floor(to_datetime(hour * _HOUR), unit)
            periods.setdefault(start, Period(start.strftime(pattern), defaultdict(float)))
        for hour, amounts in sorted(self._hours.items()):
            period = periods[_floor(to_datetime(hour * _HOUR), unit)]
            for key, amount in amounts.items():
                period.amounts[key] += amount
        return unit, list(periods.values())
