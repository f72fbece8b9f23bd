"""Small sums that tell "nothing was logged" from zero."""

from collections.abc import Iterable, Mapping
from typing import Any

from otel_bridge.analysis.figures import number
from otel_bridge.history.derived import COST_UNITS
from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import DAY, MILLISECOND, UNDATED, Attributes, Node
from otel_bridge.reports.document import Row


def fraction(attributes: Attributes, key: str) -> float | None:
    """A rate that was logged either as a fraction or as a percentage."""
    value = number(attributes, key)
    return None if value is None or value > 100 else value / 100 if value > 1 else value


def flag(attributes: Attributes, key: str) -> bool | None:
    value = attributes.get(key)
    return value if isinstance(value, bool) else None


def ratio(part: float | None, of: float | None) -> float | None:
    return round(part / of, 6) if part is not None and of else None


def dollars(units: float | None) -> float | None:
    return ratio(units, COST_UNITS)


def weighted(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """The mean of some values, each with its weight, which is 1 where that is not logged."""
    known = [
        (value, 1 if weight is None else weight) for value, weight in pairs if value is not None
    ]
    return ratio(sum(value * weight for value, weight in known), sum(w for _, w in known))


def mean(values: Iterable[float | None]) -> float | None:
    return weighted((value, 1) for value in values)


def success_rate(succeeded: int, failed: int, unknown: int) -> float | None:
    """Cancelled, skipped and unknown endings count neither for nor against."""
    # Some logs give an outcome only when it is bad, and every rate would be 100% failed.
    return None if not succeeded and unknown > failed else ratio(succeeded, succeeded + failed)


def ranked(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    """The commonest first. Ties go by name, so that the order of reading does not show."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def commonest(counts: Mapping[str, int], most: int = 3) -> list[str] | None:
    return [name for name, _ in ranked(counts)[:most]] or None


def grouped(rows: Iterable[Row], *keys: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple([row[key] for key in keys]), []).append(row)
    return groups


def dated(time: int) -> bool:
    return not UNDATED <= time < UNDATED + DAY


def stamp(time: int) -> str | None:
    return to_datetime(time).strftime("%Y-%m-%dT%H:%M:%SZ") if dated(time) else None


def cited(rows: Iterable[tuple[Row, Row]]) -> list[Row]:
    """Rows about events, newest first, each with when it happened and where to look it up."""
    found = [
        {"time": stamp(e["time"]), "trace_id": e["trace_id"], "task_id": e["task_id"], **row}
        for e, row in rows
    ]
    return sorted(found, key=lambda row: (row["time"] or "", row["trace_id"]), reverse=True)


def milliseconds(node: Node) -> float | None:
    """A node's duration, unless it has none only because the log gives none."""
    unknown = not node.duration and (node.estimated or node.incomplete)
    return None if unknown else round(node.duration / MILLISECOND, 3)
