"""Amounts by the hour of the local clock, and the periods that charts group them into."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from otel_bridge.history.derived import COST_UNITS
from otel_bridge.inputs.times import nanoseconds, to_datetime
from otel_bridge.model import SECOND
from otel_bridge.reports.amounts import dated
from otel_bridge.reports.calendar import QUARTER
from otel_bridge.reports.work import Work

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
_COUNTED = (
    *(
        ("tasks", "x.id = t.id"),
        ("tools", "role = 'tool_call'"),
        ("dispatches", "role = 'dispatch'"),
    ),
    ("skills", "x.id IN (SELECT id FROM uses WHERE kind = 'skills')"),
)
_SPENT = (
    *(("cost", f"x.cost / {COST_UNITS}"), ("tokens.cached", "cache_read")),
    *(("tokens.fresh", "uncached + cache_write"), ("tokens.output", "output")),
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
    def __init__(self, work: Work, by_hour: bool = True) -> None:
        """Without `by_hour`, it keeps to days for longer."""
        self._calendar, self._by_hour = work.calendar, by_hour
        self._known: dict[int, int] = {}
        self._hours: defaultdict[int, defaultdict[str, float]]
        self._hours = defaultdict(lambda: defaultdict(float))
        rest = f"GROUP BY time / {QUARTER}, 2"
        judged = "CASE WHEN x.outcome IN ('success', 'failed') THEN x.outcome ELSE 'other' END"
        met = """CASE json_extract(attributes, '$."agentic.delegation.floor_met"')
            WHEN 1 THEN 'success' WHEN 0 THEN 'failed' ELSE 'other' END"""
        for table, key, amount, where in (
            *(("spans", f"'{things}.' || {judged}", "1", where) for things, where in _COUNTED),
            *(("spans", f"'{key}'", amount, "output NOT NULL") for key, amount in _SPENT),
            ("events", f"'turns.' || {met}", "1", "x.name = 'agentic.delegation'"),
        ):
            columns = f"min(time) AS time, {key} AS key, total({amount}) AS amount"
            for row in work.select(columns, table, f"{where} AND time < {work.window.until}", rest):
                if dated(row["time"]):
                    self._hours[self._hour(row["time"])][row["key"]] += row["amount"]

    def _hour(self, time: int) -> int:
        quarter = time // QUARTER
        if quarter not in self._known:
            clock = self._calendar.local(time).replace(tzinfo=UTC)
            self._known[quarter] = max(nanoseconds(clock), 0) // _HOUR
        return self._known[quarter]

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
