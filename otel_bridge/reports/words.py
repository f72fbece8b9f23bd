"""Values as people read them."""

from datetime import UTC, datetime, tzinfo
from typing import Any

from otel_bridge.reports.document import Unit

NOT_RECORDED = "not recorded"
# The group of all that has no name in some dimension.
NONE = "(none)"
SHORT_ID = 12
# Some ids begin with the time, so their first eight characters are too often the same.
_SHORT_SESSION = 13
_MOST_LISTED = 3


def plain(text: str, longest: int | None = None) -> str:
    """One line with no character that a terminal acts on, or that reorders what is shown."""
    if not text.isprintable():
        text = " ".join(text.split())
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text if longest is None or len(text) <= longest else f"{text[: longest - 3]}..."


def counted(number: int, things: str) -> str:
    return f"{number:,} {things.removesuffix('s') if number == 1 else things}"


def duration(milliseconds: float) -> str:
    if milliseconds < 999.5:
        return f"{milliseconds:.0f}ms"
    if milliseconds < 59_950:
        return f"{milliseconds / 1000:.1f}s"
    minutes, seconds = divmod(round(milliseconds / 1000), 60)
    if minutes < 60:
        return f"{minutes}m {seconds:02}s"
    hours, minutes = divmod(round(milliseconds / 60_000), 60)
    return f"{hours:,}h {minutes:02}m"


def compact(number: float) -> str:
    for size, mark in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size * 0.99995:
            return f"{number / size:,.1f}{mark}"
    return f"{number:,.0f}"


def _rate(rate: float) -> str:
    # Rounding must not turn a few failures into none, or into all.
    if 0 < rate < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= rate < 1 else f"{rate * 100:.1f}".removesuffix(".0") + "%"


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def shown(value: Any, unit: Unit, zone: tzinfo = UTC) -> str:
    """A value that is not None. The result may still hold anything that a log did."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{name} ({count:,})" for name, count in value.items())
    if isinstance(value, list):
        if unit == "prose":
            return "; ".join(value)
        return _listed([item[:SHORT_ID] for item in value] if unit == "traces" else value) or "none"
    match unit:
        case "count":
            return f"{value:,}"
        case "tokens":
            return compact(value)
        case "estimate":
            return f"~{compact(value)}"
        case "number":
            return f"{value:,.2f}".rstrip("0").rstrip(".")
        case "rate":
            return _rate(value)
        case "ms":
            return duration(value)
        case "usd" if value < 0:
            return f"-${-value:,.2f}" if value <= -0.005 else "$0.00"
        case "usd":
            return "<$0.01" if 0 < value < 0.005 else f"${value:,.2f}"
        case "trace":
            return str(value[:SHORT_ID])
        case "session":
            return str(value[:_SHORT_SESSION])
        case "time" if "T" in value:
            return f"{datetime.fromisoformat(value).astimezone(zone):%Y-%m-%d %H:%M}"
    return str(value)
