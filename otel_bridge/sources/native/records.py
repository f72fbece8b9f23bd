"""The events, spans and metric points of an export, cut down to the fields that are read."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.times import parse_time
from otel_bridge.model import MILLISECOND, Attributes, Value
from otel_bridge.otlp.files import AnyValue, Described, decode_span, identifier
from otel_bridge.otlp.signals import Signal

_MOST = 10**15
_REDACTED = ("<REDACTED>", "[REDACTED]")


class Text(str):
    """The type of a field that holds a prompt, a reply or a tool's text."""


class Record(Struct, gc=False):
    signal: Signal
    name: str
    # An event has the same time for both.
    start: int
    end: int
    # For a span's event, "EVENT/" is its time since the start, and "EVENT/NAME" an attribute.
    fields: dict[str, Any]
    # In hex, and empty where there is none.
    trace: str = ""
    span: str = ""
    parent: str = ""
    failed: bool = False

    @property
    def identity(self) -> tuple[object, ...]:
        return self.name, self.start, self.end, self.span, frozenset(self.fields.items())

    def before(self) -> int:
        """When that began which ended with this event."""
        return self.end - int(self.fields.get("duration_ms", 0) * MILLISECOND)


class Export(NamedTuple):
    """What is read of one agent's export."""

    source: str
    provider: str | None
    # How its service.name begins, and how the names of its records do.
    service: str
    prefix: str
    # The records that tell of work, without the prefix.
    names: frozenset[str]
    # The first of these that a record has names its session.
    sessions: tuple[str, ...]
    fields: Mapping[str, type]
    # Given a `Session` and its records in the order of time, it calls the session builder.
    build: Callable[[Any, list[Record]], None]
    # Given a record with all its fields, it may add some. False for one that is not needed.
    refine: Callable[[Record], bool] = lambda _: True
    # The others only repeat what these tell.
    signals: tuple[Signal, ...] = ("logs",)

    def kept(self, record: Record, text: bool) -> Record:
        """Drop the fields that are not read, and give the rest their types. Raises ValueError."""
        if not 0 < record.start <= record.end < 2**63:
            raise ValueError("it has no time")
        given, record.fields = record.fields, {}
        for name, value in given.items():
            kind = self.fields.get(name)
            if kind and (text or kind is not Text) and value != "" and value not in _REDACTED:
                record.fields[name] = _typed(name, value, kind)
        return record


def _typed(name: str, value: Value, kind: type) -> Value:
    """The same field is a number on one event and a string on the next."""
    if isinstance(value, list):
        value = value[0] if value else ""
    if kind is bool:
        return str(value).lower() == "true"
    if issubclass(kind, str):
        return str(value)
    try:
        if 0 <= (number := float(value)) < _MOST:
            return int(number) if kind is int else number
    except ValueError:
        pass
    raise ValueError(f"{name} is not a count")


class _Event(Described):
    time_unix_nano: int = 0
    observed_time_unix_nano: int = 0
    event_name: str = ""
    body: AnyValue | None = None
    trace_id: str | None = None
    span_id: str | None = None


class _Point(Described):
    start_time_unix_nano: int = 0
    time_unix_nano: int = 0
    as_double: float = 0
    as_int: int = 0


class _Sum(Struct, rename="camel"):
    data_points: list[_Point] = []
    aggregation_temporality: int | str = 0


class _Metric(Struct):
    name: str = ""
    sum: _Sum | None = None


_decode_event = msgspec.json.Decoder(_Event, strict=False).decode
_decode_metric = msgspec.json.Decoder(_Metric, strict=False).decode


def _hex(text: str | None, size: int) -> str:
    return identifier(text, size).hex() if text and text.strip("0A=") else ""


def _event(data: Raw) -> Record:
    event = _decode_event(data)
    fields: Attributes = event.values()
    name = str(fields.get("event.name", event.event_name))
    # Claude Code gives the whole name only in the body.
    if "." not in name and event.body and event.body.string_value:
        name = event.body.string_value if event.body.string_value.endswith(name) else name
    # Codex leaves the record's own time at 0.
    stamp = fields.get("event.timestamp")
    time = event.time_unix_nano or (
        parse_time(stamp, Diagnostics()) if stamp else event.observed_time_unix_nano
    )
    trace, span = _hex(event.trace_id, 16), _hex(event.span_id, 8)
    return Record("logs", name, time, time, fields, trace, span)


def _span(data: Raw) -> Record:
    span = decode_span(data)
    start, end = span.start_time_unix_nano, span.end_time_unix_nano
    ids = _hex(span.trace_id, 16), _hex(span.span_id, 8), _hex(span.parent_span_id, 8)
    fields = span.values()
    for event in span.events:
        # As fields they pass through the receiver's files too. The last of each name stands.
        fields[f"{event.name}/"] = max(event.time_unix_nano - start, 0)
        fields |= {f"{event.name}/{name}": value for name, value in event.values().items()}
    return Record("traces", span.name, start, max(start, end), fields, *ids, span.failed)


def _points(data: Raw) -> Iterator[Record]:
    """A running total says so, and is known from the others by its start and its labels."""
    metric = _decode_metric(data)
    for point in metric.sum.data_points if metric.sum else ():
        fields, time = point.values(), point.time_unix_nano
        kind = metric.sum and metric.sum.aggregation_temporality
        fields["value"] = point.as_double or point.as_int
        if kind in (2, "2", "AGGREGATION_TEMPORALITY_CUMULATIVE"):
            fields["cumulative"] = True
        yield Record("metrics", metric.name, point.start_time_unix_nano or time, time, fields)


def decode(signal: Signal, data: Raw) -> list[Record]:
    """With all their fields. Raises ValueError."""
    if signal == "metrics":
        return list(_points(data))
    return [_event(data) if signal == "logs" else _span(data)]
