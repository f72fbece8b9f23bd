"""The health of `watch` and of the agents beside it, as gauges of its present state."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, Final, NamedTuple

from otel_bridge._version import __version__
from otel_bridge.analysis.running import open_calls, plan_use
from otel_bridge.model import SECOND, Task
from otel_bridge.otlp.points import GAUGE, Metric, as_records, point
from otel_bridge.otlp.values import key_values

_NAME = "otel_bridge.watch."
HEARTBEAT = Metric(_NAME + "heartbeat.seconds", "s", "When it last reported", ("version",))
LAST_SUCCESS = Metric(_NAME + "last_success.seconds", "s", "When it last left nothing undelivered")
BACKLOG = Metric(_NAME + "backlog.bytes", "By", "Data that waits in the fallback")
UNREADABLE = Metric(_NAME + "unreadable_records", "{record}", "Records that could not be read")
UNKNOWN_TYPES = Metric(_NAME + "unknown_record_types", "{type}", "Record types that are not known")
UNPRICED = Metric(_NAME + "unpriced_models", "{model}", "Models without a price")
RUNNING = Metric(_NAME + "running_tasks", "{task}", "Tasks that are at work")
OPEN_CALL = Metric(_NAME + "open_call.seconds", "s", "The age of their oldest call with no result")
PLAN = Metric(
    _NAME + "plan.used_percent", "{percent}", "Use of a plan's limit", ("source", "window")
)

METRICS: Final = (
    *(HEARTBEAT, LAST_SUCCESS, BACKLOG, UNREADABLE, UNKNOWN_TYPES, UNPRICED),
    *(RUNNING, OPEN_CALL, PLAN),
)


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


def _of_tasks(
    running: Sequence[Task], newest: Sequence[Task], now: int
) -> Iterator[tuple[Metric, float, dict[str, str]]]:
    yield RUNNING, len(running), {}
    calls = (call for task in running if not task.undated for call in open_calls(task.root))
    yield OPEN_CALL, max([0, *((now - call.start) // SECOND for call in calls)]), {}
    for task in newest:
        for number, (minutes, used, resets) in enumerate(plan_use(task.root), 1):
            # Once its window is over, the log's figure says nothing of the present.
            ends = resets or task.last_seen + (minutes or 60) * 60 * SECOND
            window = f"{minutes}m" if minutes else str(number)
            yield PLAN, float(used if now < ends else 0), {"source": task.source, "window": window}


def measure(
    health: Health,
    time: int,
    machine: str,
    labels: Mapping[str, str],
    running: Sequence[Task] = (),
    newest: Sequence[Task] = (),
) -> list[dict[str, Any]]:
    """OTLP JSON gauges at `time`. A label of the user's called `machine` replaces the id.

    `newest` has for each source the last task that tells of a plan.
    """
    succeeded = health.last_success and health.last_success // SECOND
    own = zip(METRICS[1:], (succeeded, *health[1:]), strict=False)
    values: list[tuple[Metric, float, dict[str, str]]] = [
        (HEARTBEAT, time // SECOND, {"version": __version__}),
        *((metric, value, {}) for metric, value in own if value is not None),
        *_of_tasks(running, newest, time),
    ]
    found: list[dict[str, Any]] = []
    for metric, value, more in values:
        attributes = key_values({"machine": machine, **labels, **more})
        found += as_records(metric, GAUGE, [point(attributes, time, value)])
    return found
