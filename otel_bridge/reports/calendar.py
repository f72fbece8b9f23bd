"""Days, weeks and months in a time zone, and stretches of time."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import NamedTuple

from otel_bridge.inputs.times import nanoseconds, to_datetime
from otel_bridge.model import SECOND
from otel_bridge.reports.amounts import dated
from otel_bridge.system.database import Database

# Every zone's hours begin on a quarter of an hour of UTC.
_QUARTER = 900 * SECOND


class Window(NamedTuple):
    since: int = 0
    # The first instant that is outside.
    until: int = 2**63 - 1


ALWAYS = Window()


class Dates(NamedTuple):
    day: str | None = None
    # Its Monday.
    week: str | None = None
    month: str | None = None


def monday(day: date) -> date:
    return day - timedelta(day.weekday())


def of_time(db: Database, function: Callable[[int], object]) -> str:
    """The SQL for a function of a row's `time` that looks at nothing finer than the local hour."""
    return f"{db.function(cache(lambda quarter: function(quarter * _QUARTER)))}(time / {_QUARTER})"


class Calendar:
    def __init__(self, zone: tzinfo = UTC) -> None:
        self.zone, self.name = zone, str(zone)

    def local(self, moment: int) -> datetime:
        return to_datetime(moment).astimezone(self.zone)

    def dates(self, moment: int) -> Dates:
        """All are None for work whose log has no date."""
        if not dated(moment):
            return Dates()
        day = self.local(moment).date()
        return Dates(day.isoformat(), monday(day).isoformat(), day.isoformat()[:7])

    def day_key(self, moment: int) -> str:
        """Like its day, but work with no date is kept apart by the day that it stands on."""
        return self.dates(moment).day or f"~{self.local(moment).date()}"

    def midnight(self, day: date) -> int:
        return nanoseconds(datetime.combine(day, time(), self.zone))

    def window(self, first: date, days: int) -> Window:
        return Window(self.midnight(first), self.midnight(first + timedelta(days)))

    @property
    def key(self) -> str:
        """Tells zones apart. The name is not enough, as a machine's own zone may have none."""
        offsets = (datetime(2026, month, 1, tzinfo=self.zone).utcoffset() for month in (1, 7))
        return " ".join(map(str, (self.name, *offsets)))
