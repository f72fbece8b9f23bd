"""The health of `watch` itself, as gauges of its present state."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, Final, NamedTuple

from otel_bridge._version import __version__
from otel_bridge.model import SECOND
from otel_bridge.otlp.points import GAUGE, Metric, as_records, point
from otel_bridge.otlp.values import key_values

_NAME = "otel_bridge.watch."
HEARTBEAT = Metric(_NAME + "heartbeat.seconds", "s", "When it last reported", ("version",))
LAST_SUCCESS = Metric(_NAME + "last_success.seconds", "s", "When it last left nothing undelivered")
BACKLOG = Metric(_NAME + "backlog.bytes", "By", "Data that waits in the fallback")
UNREADABLE = Metric(_NAME + "unreadable_records", "{record}", "Records that could not be read")
UNKNOWN_TYPES = Metric(_NAME + "unknown_record_types", "{type}", "Record types that are not known")
UNPRICED = Metric(_NAME + "unpriced_models", "{model}", "Models without a price")

METRICS: Final = (HEARTBEAT, LAST_SUCCESS, BACKLOG, UNREADABLE, UNKNOWN_TYPES, UNPRICED)


class Health(NamedTuple):
    """The last three are counts since `watch` started."""

    # Nanoseconds since the epoch, or None if no pass has succeeded yet.
    last_success: int | None = None
    backlog_bytes: int = 0
    unreadable_records: int = 0
    unknown_record_types: int = 0
    unpriced_models: int = 0


def machine_id(host: str, state_dir: object) -> str:
    """Tells installations apart without their host names, which often name a person."""
    return sha256(f"{host}\0{state_dir}".encode(errors="replace")).hexdigest()[:12]


def measure(
    health: Health, time: int, machine: str, labels: Mapping[str, str]
) -> list[dict[str, Any]]:
    """OTLP JSON gauges at `time`. A label of the user's called `machine` replaces the id."""
    common = {"machine": machine, **labels}
    succeeded = health.last_success and health.last_success // SECOND
    values = (time // SECOND, succeeded, *health[1:])
    found: list[dict[str, Any]] = []
    for metric, value in zip(METRICS, values, strict=True):
        if value is not None:
            own = {"version": __version__} if metric is HEARTBEAT else {}
            found += as_records(metric, GAUGE, [point(key_values(common | own), time, value)])
    return found
