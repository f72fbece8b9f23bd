"""Metrics and their points in OTLP JSON."""

from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

from otel_bridge.otlp.values import KeyValue

# A kind of metric: its key in OTLP JSON, and what stands beside its points.
Kind = tuple[str, Mapping[str, object]]
GAUGE: Final[Kind] = "gauge", {}
DELTA_SUM: Final[Kind] = "sum", {"aggregationTemporality": 1, "isMonotonic": True}
CUMULATIVE_SUM: Final[Kind] = "sum", {"aggregationTemporality": 2, "isMonotonic": True}
DELTA_HISTOGRAM: Final[Kind] = "histogram", {"aggregationTemporality": 1}

# Keeps a record well below the size of a request.
_POINTS_PER_RECORD = 500


class Metric(NamedTuple):
    """Its points have `labels` besides the common ones."""

    name: str
    unit: str
    brief: str
    labels: tuple[str, ...] = ()


def point(attributes: list[KeyValue], time: int, value: float, start: int = 0) -> dict[str, Any]:
    found: dict[str, Any] = {"attributes": attributes, "timeUnixNano": str(time)}
    if start:
        found["startTimeUnixNano"] = str(start)
    # A damaged log can hold a count that OTLP's integers cannot.
    if isinstance(value, int) and abs(value) < 2**63:
        found["asInt"] = str(value)
    else:
        found["asDouble"] = float(value)
    return found


def as_records(
    metric: Metric, kind: Kind, points: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    key, about = kind
    for first in range(0, len(points), _POINTS_PER_RECORD):
        data = {**about, "dataPoints": points[first : first + _POINTS_PER_RECORD]}
        yield {"name": metric.name, "unit": metric.unit, "description": metric.brief, key: data}
