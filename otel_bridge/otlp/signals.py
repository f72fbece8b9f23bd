"""The three signals, and what surrounds their records in a request."""

from typing import Final, Literal, NamedTuple, TypeAlias

Signal: TypeAlias = Literal["traces", "metrics", "logs"]
Encoding: TypeAlias = Literal["json", "protobuf"]

SIGNALS: Final[tuple[Signal, ...]] = ("traces", "metrics", "logs")
# The three levels of a request in OTLP JSON.
KEYS: Final = {
    "traces": ("resourceSpans", "scopeSpans", "spans"),
    "metrics": ("resourceMetrics", "scopeMetrics", "metrics"),
    "logs": ("resourceLogs", "scopeLogs", "logRecords"),
}
UNITS: Final = {"traces": "spans", "metrics": "metric points", "logs": "log records"}
SCOPE = "otel-bridge"


class Envelope(NamedTuple):
    """The JSON objects around a record, less their lists: its resource and its scope."""

    resource: bytes
    scope: bytes
