"""Amounts by the hour of the local clock, and the periods that charts group them into."""

from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from otel_bridge.history.derived import COST_UNITS
from otel_bridge.history.views import SPANS
from otel_bridge.inputs.times import nanoseconds, to_datetime
from otel_bridge.model import SECOND
from otel_bridge.reports.amounts import dated
from otel_bridge.reports.calendar import of_time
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
_JUDGED = {
    "success": "= 'success'",
    "failed": "= 'failed'",
    "other": "NOT IN ('success', 'failed')",
}
_COUNTED = {
    "tasks": "s.id = t.id",
    "tools": "role = 'tool_call'",
    "dispatches": "role = 'dispatch'",
    "skills": "s.id IN (SELECT id FROM uses WHERE kind = 'skills')",
}
_FLOOR_MET = """json_extract(e.attributes, '$."agentic.delegation.floor_met"')"""
_TURNS = "SELECT count(*) FROM events e WHERE e.id = s.id AND e.name = 'agentic.delegation'"
# What each span adds. A page leaves out the zeros at the end, so the rarer ones come last.
_AMOUNTS = {
    "cost": f"s.cost / {COST_UNITS}",
    "duration": "CASE WHEN s.id = t.id THEN duration / 1000 END",
    "tokens.cached": "cache_read",
    "tokens.fresh": "uncached + cache_write",
    "tokens.output": "output",
    **{
        f"{things}.{word}": f"{which} AND s.outcome {test}"
        for things, which in _COUNTED.items()
        for word, test in _JUDGED.items()
    },
    **{
        f"turns.{word}": f"CASE WHEN audited THEN ({_TURNS} AND {_FLOOR_MET} IS {met}) END"
        for word, met in (("success", 1), ("failed", 0), ("other", "NULL"))
    },
}
KEYS = tuple(_AMOUNTS)
_NO_DATE = -1


class Period(NamedTuple):
    label: str
    hour: int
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
    def __init__(self, work: Work, by_task: bool = True) -> None:
        """Without `by_task`, it is for long stretches of time, and keeps to days for longer."""
        self._calendar, self._by_hour = work.calendar, by_task
        # Each task's amounts by the hour, in the order of KEYS.
        self.of_task: defaultdict[int, dict[int, list[float]]] = defaultdict(dict)
        totals = ", ".join(f"total({sql})" for sql in _AMOUNTS.values())
        hour = of_time(work.db, self._hour)
        for task, at, *amounts in work.db.rows(
            f"SELECT {'t.id' if by_task else 'NULL'}, {hour}, {totals} FROM {SPANS} "
            f"WHERE {work.counted} GROUP BY 1, 2"
        ):
            while len(amounts) > 1 and not amounts[-1]:
                amounts.pop()
            self.of_task[task][at] = [round(amounts[0], 8), *map(round, amounts[1:])]

    def _hour(self, time: int) -> int:
        clock = self._calendar.local(time).replace(tzinfo=UTC)
        return max(nanoseconds(clock), 0) // _HOUR if dated(time) else _NO_DATE

    def periods(self, span: tuple[int, int] | None = None) -> tuple[str, list[Period]]:
        """The unit, and every period of the span or of the data, the empty ones included."""
        active = [one for each in self.of_task.values() for one in each.items() if one[0] >= 0]
        if not active:
            return "day", []
        first, last = map(self._hour, span) if span else (min(active)[0], max(active)[0])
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
            at = nanoseconds(start) // _HOUR
            periods.setdefault(start, Period(start.strftime(pattern), at, defaultdict(float)))
        for hour, amounts in active:
            period = periods[_floor(to_datetime(hour * _HOUR), unit)]
            for key, amount in zip(KEYS, amounts, strict=False):
                period.amounts[key] += amount
        return unit, list(periods.values())
