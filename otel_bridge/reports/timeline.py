"""Amounts by the hour of the local clock, and the periods that charts group them into."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from otel_bridge.history.facts import COST_UNITS, Fact
from otel_bridge.inputs.times import nanoseconds, to_datetime
from otel_bridge.model import SECOND, Node
from otel_bridge.reports.amounts import dated
from otel_bridge.reports.calendar import QUARTER, Calendar
from otel_bridge.reports.view import View

_HOUR = 3600 * SECOND
_MOST_BARS = 64
_MOST_HOURS = 36
_MOST_DAYS = 460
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
    def __init__(self, calendar: Calendar, by_hour: bool = True) -> None:
        """Facts that are summed by day cannot be charted `by_hour`, and keep to days for longer."""
        self._calendar, self._by_hour = calendar, by_hour
        self._known: dict[int, int] = {}
        self._hours: defaultdict[int, defaultdict[str, float]]
        self._hours = defaultdict(lambda: defaultdict(float))

    def _hour(self, time: int) -> int:
        quarter = time // QUARTER
        if quarter not in self._known:
            clock = self._calendar.local(time).replace(tzinfo=UTC)
            self._known[quarter] = max(nanoseconds(clock), 0) // _HOUR
        return self._known[quarter]

    def add_facts(self, facts: list[Fact]) -> None:
        for fact in facts:
            if fact.kind not in ("task", "model", "tools") or not dated(fact.time):
                continue
            amounts = self._hours[self._hour(fact.time)]
            if fact.kind == "model":
                amounts["cost"] += (fact.cost or 0) / COST_UNITS
                amounts["tokens.cached"] += fact.cache_read or 0
                amounts["tokens.fresh"] += (fact.uncached or 0) + (fact.cache_write or 0)
                amounts["tokens.output"] += fact.output or 0
            else:
                things = "tasks" if fact.kind == "task" else "tools"
                amounts[f"{things}.success"] += fact.succeeded
                amounts[f"{things}.failed"] += fact.failed
                amounts[f"{things}.other"] += fact.number - fact.succeeded - fact.failed

    def add(self, view: View, skill_uses: list[tuple[str, Node]]) -> None:
        """Add what a task's facts do not say."""
        if view.task.undated:
            return
        amounts = self._hours[self._hour(view.root.start)]

        def count(things: str, node: Node) -> None:
            judged = node.outcome in ("success", "failed")
            amounts[f"{things}.{node.outcome if judged else 'other'}"] += 1

        for things, nodes in (
            ("dispatches", view.nodes["dispatch"]),
            ("skills", dict.fromkeys(node for _, node in skill_uses)),
        ):
            for node in nodes:
                count(things, node)
        for event, _ in view.events["agentic.delegation"]:
            met = event.attributes.get("agentic.delegation.floor_met")
            amounts[f"turns.{'other' if met is None else 'success' if met else 'failed'}"] += 1

    def periods(self, span: tuple[int, int] | None = None) -> tuple[str, list[Period]]:
        """The unit, and every period of the span or of the data, the empty ones included."""
        if not self._hours:
            return "day", []
        first, last = map(self._hour, span) if span else (min(self._hours), max(self._hours))
        units = _UNITS if self._by_hour and last - first <= _MOST_HOURS else _UNITS[1:]
        most = _MOST_BARS if self._by_hour else _MOST_DAYS
        fitting = (unit for unit in units if (last - first) / unit[1] < most)
        unit, hours, pattern = next(fitting, _UNITS[-1])
        if unit == "hour":
            # One bar alone would fill the chart.
            margin = max(_FEWEST_BARS - (last - first), 0) // 2
            first, last = max(first - margin, 0), last + margin
        elif not self._by_hour:
            first = max(min(first, last - (_FEWEST_BARS - 1) * 24), 0)
        periods: dict[datetime, Period] = {}
        for hour in (*range(first, last, max(hours // 2, 1)), last):
            start = _floor(to_datetime(hour * _HOUR), unit)
            periods.setdefault(start, Period(start.strftime(pattern), defaultdict(float)))
        for hour, amounts in sorted(self._hours.items()):
            period = periods[_floor(to_datetime(hour * _HOUR), unit)]
            for key, amount in amounts.items():
                period.amounts[key] += amount
        return unit, list(periods.values())
