"""Times as programs, models and people write them."""

import re
from datetime import UTC, date, datetime, timedelta

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.limits import quoted
from otel_bridge.model import SECOND

NO_ZONE = "Times with no zone were read as UTC."

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Anything outside 1980 to 2200 is a counter or damage, and OTLP cannot hold much more.
YEARS = range(1980, 2200)
_EARLIEST, _LATEST = 315_532_800 * SECOND, 7_258_118_400 * SECOND
_NUMBER = re.compile(r"\d{9,19}(\.\d+)?")
_NUMERIC_DATE = r"(\d{1,4})[/.-](\d{1,2})[/.-](\d{1,4})(?:[ ,T]+|$)((?s:.*))"
_CLOCK = r"(\d{1,2}):(\d\d)(:\d\d(?:[.,]\d+)?)?\s*([AP]M)?\s*(Z|UTC|GMT)?\s*([+-].*)?"
_WORDED = r"(?:[A-Z]{3,9},? )??(\w{1,9}[ -]\w{1,9},?[ -]\d{4})(?:,? (?:AT )?(.*))?"
_WORDED_DATES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


def nanoseconds(moment: datetime) -> int:
    """The model's time for a datetime that has a zone."""
    return (moment - _EPOCH) // _MICROSECOND * 1000


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time // 1000)


def day(time: int) -> str:
    """The date in UTC, as YYYY-MM-DD."""
    return to_datetime(time).date().isoformat()


def _numeric_date(first: str, second: str, third: str) -> date:
    if len(first) == 4:
        return date(int(first), int(second), int(third))
    if len(third) != 4:
        raise ValueError
    one, two = int(first), int(second)
    if one <= 12 and two <= 12 and one != two:
        raise _AmbiguousError
    return date(int(third), min(one, two), max(one, two))


class _AmbiguousError(ValueError):
    """Raised when a date could be day first or month first."""


def _worded_date(text: str) -> date:
    for pattern in _WORDED_DATES:
        try:
            return datetime.strptime(text.replace(",", "").replace("-", " "), pattern).date()  # noqa: DTZ007
        except ValueError:
            continue
    raise ValueError


def _spelled(text: str) -> datetime:
    text = text.upper()
    if match := re.fullmatch(_NUMERIC_DATE, text):
        dated, rest = _numeric_date(match[1], match[2], match[3]), match[4]
    elif match := re.fullmatch(_WORDED, text):
        dated, rest = _worded_date(match[1]), match[2]
    else:
        raise ValueError
    clock = re.fullmatch(_CLOCK, rest or "0:00")
    if not clock:
        raise ValueError
    hour = int(clock[1])
    if clock[4]:
        hour = hour % 12 + (12 if clock[4] == "PM" else 0)
    zone = clock[6] or ("Z" if clock[5] else "")
    return datetime.fromisoformat(f"{dated}T{hour:02}:{clock[2]}{clock[3] or ''}{zone}")


def _from_epoch(number: float) -> int:
    """Tell seconds, milliseconds, microseconds and nanoseconds apart by their size."""
    for unit in (SECOND, 1_000_000, 1000, 1):
        if _EARLIEST <= number * unit < _LATEST:
            exact = isinstance(number, int)
            return int(number * unit) if exact else round(number * (unit / 1000)) * 1000
    raise ValueError


def _read(value: object, diagnostics: Diagnostics) -> int:
    if isinstance(value, str):
        text = value.strip()
        if _NUMBER.fullmatch(text):
            return _from_epoch(float(text) if "." in text else int(text))
        try:
            value = datetime.fromisoformat(text)
        except ValueError:
            value = _spelled(text[:80])
    elif isinstance(value, int | float):
        return _from_epoch(value)
    if not isinstance(value, datetime):
        if not isinstance(value, date):
            raise ValueError
        value = datetime(value.year, value.month, value.day)  # noqa: DTZ001
    if value.tzinfo is None:
        diagnostics.remark(NO_ZONE)
        value = value.replace(tzinfo=UTC)
    time = nanoseconds(value)
    if not _EARLIEST <= time < _LATEST:
        raise ValueError
    return time


def parse_time(value: object, diagnostics: Diagnostics) -> int:
    """Read ISO 8601, epoch numbers and plain dates, or raise a ValueError fit to show."""
    try:
        return _read(value, diagnostics)
    except _AmbiguousError:
        raise ValueError(
            f"ambiguous date {quoted(value)}: day or month first? Write it as YYYY-MM-DD"
        ) from None
    except (ValueError, OverflowError):
        raise ValueError(f"{quoted(value)} is not a time; write it in ISO 8601") from None
