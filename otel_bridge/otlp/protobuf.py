"""OTLP in protobuf, through the generated classes, and to and from OTLP JSON.

Protobuf's own JSON mapping will not do: OTLP writes ids in hex and enums as numbers.

A record is encoded as a scope that holds only it. Messages that stand end to end parse as one, so
any number of records become a request in one step.
"""

import math
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any

import msgspec
from google.protobuf.descriptor import FieldDescriptor as Field
from opentelemetry.proto.trace.v1 import trace_pb2

from otel_bridge.model import Value
from otel_bridge.otlp.signals import KEYS, Envelope, Signal
from otel_bridge.otlp.spans import Span

Convert = Callable[[Any], Any]

_MESSAGES = {
    "traces": ("trace", ("TracesData", "ResourceSpans", "ScopeSpans")),
    "metrics": ("metrics", ("MetricsData", "ResourceMetrics", "ScopeMetrics")),
    "logs": ("logs", ("LogsData", "ResourceLogs", "ScopeLogs")),
}
_REQUEST, _RESOURCE, _SCOPE = range(3)
_SCALARS = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}
_WORD_CHARS = 24
_IDS = ("trace_id", "span_id", "parent_span_id")
_LONG = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)


@cache
def _class(signal: Signal, level: int) -> Any:
    package, names = _MESSAGES[signal]
    return getattr(import_module(f"opentelemetry.proto.{package}.v1.{package}_pb2"), names[level])


def _each(field: Any, convert: Convert) -> Convert:
    repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == 3
    return (lambda values: [convert(value) for value in values]) if repeated else convert


def _same(value: Any) -> Any:
    return value


def _reader(field: Any) -> Convert:
    if field.message_type:
        return partial(_arguments, field.message_type)
    if field.type == Field.TYPE_BYTES:
        return bytes.fromhex if field.name in _IDS else lambda text: urlsafe_b64decode(text + "==")
    if field.cpp_type in (Field.CPPTYPE_DOUBLE, Field.CPPTYPE_FLOAT):
        return float
    return int if field.cpp_type in (*_LONG, Field.CPPTYPE_INT32, Field.CPPTYPE_UINT32) else _same


@cache
def _readers(descriptor: Any) -> dict[str, tuple[str, Convert]]:
    return {
        key: (field.name, _each(field, _reader(field)))
        for field in descriptor.fields
        for key in (field.json_name, field.name)
    }


def _arguments(descriptor: Any, given: dict[str, Any]) -> dict[str, Any]:
    readers, arguments = _readers(descriptor), {}
    for key, value in given.items():
        # The specification has receivers ignore unknown keys.
        if value is not None and (reader := readers.get(key)):
            arguments[reader[0]] = reader[1](value)
    return arguments


def _message(kind: Any, fields: dict[str, Any]) -> Any:
    try:
        return kind(**_arguments(kind.DESCRIPTOR, fields))
    except (TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"a field has the wrong type in {kind.DESCRIPTOR.name}") from error


def from_json(signal: Signal, record: dict[str, Any]) -> bytes:
    """Encode a record. Raises ValueError when it is not one of this signal."""
    return bytes(_message(_class(signal, _SCOPE), {KEYS[signal][2]: [record]}).SerializeToString())


@lru_cache(maxsize=256)
def resource_of(signal: Signal, envelope: Envelope) -> Any:
    """The message for an envelope. Raises ValueError when it is not one."""
    fields = msgspec.json.decode(envelope.resource)
    fields[KEYS[signal][1]] = [msgspec.json.decode(envelope.scope)]
    return _message(_class(signal, _RESOURCE), fields)


def _listed(message: Any, key: str) -> Any:
    return getattr(message, message.DESCRIPTOR.fields_by_camelcase_name[key].name)


def request(signal: Signal, groups: Iterable[tuple[Envelope, list[bytes]]]) -> bytes:
    outer, middle, _ = KEYS[signal]
    whole = _class(signal, _REQUEST)()
    for envelope, records in groups:
        resource = _listed(whole, outer).add()
        resource.CopyFrom(resource_of(signal, envelope))
        _listed(resource, middle)[0].MergeFromString(b"".join(records))
    return bytes(whole.SerializeToString())


def _add(holder: Any, key: str, value: Value) -> None:
    held = holder.attributes.add(key=key).value
    if type(value) is list:
        held.array_value.SetInParent()
        for text in value:
            held.array_value.values.add(string_value=text)
    else:
        setattr(held, _SCALARS[type(value)], value)


@lru_cache(maxsize=2048, typed=True)
def _alone(key: str, value: Value) -> bytes:
    """A span that has only this attribute."""
    span = trace_pb2.Span()
    _add(span, key, value)
    return span.SerializeToString()


def as_protobuf(span: Span) -> bytes:
    scope = trace_pb2.ScopeSpans()
    message = scope.spans.add(
        trace_id=span.trace_id,
        span_id=span.span_id,
        parent_span_id=span.parent_id,
        name=span.name,
        kind=span.kind,
        start_time_unix_nano=span.start,
        end_time_unix_nano=span.end,
        dropped_events_count=span.dropped_events,
    )
    # Words and flags repeat from span to span, and parsing one is far quicker than making it.
    repeated = []
    for key, value in span.attributes.items():
        if type(value) is int and value > 9:
            message.attributes.add(key=key).value.int_value = value
        elif isinstance(value, list) or (type(value) is str and len(value) > _WORD_CHARS):
            _add(message, key, value)
        else:
            repeated.append(_alone(key, value))
    message.MergeFromString(b"".join(repeated))
    for event in span.events:
        added = message.events.add(time_unix_nano=event.time, name=event.name)
        for key, value in event.attributes.items():
            _add(added, key, value)
    for trace, other, attributes in span.links:
        link = message.links.add(trace_id=trace, span_id=other)
        for key, value in attributes.items():
            _add(link, key, value)
    if span.failure is not None:
        message.status.message, message.status.code = span.failure, message.status.STATUS_CODE_ERROR
    return scope.SerializeToString()


def _double(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


@cache
def _writer(field: Any) -> Convert:
    convert: Convert = _same
    if field.message_type:
        convert = as_object
    elif field.type == Field.TYPE_BYTES:
        convert = bytes.hex if field.name in _IDS else lambda data: b64encode(data).decode()
    elif field.cpp_type in _LONG:
        convert = str
    elif field.cpp_type == Field.CPPTYPE_DOUBLE:
        convert = _double
    return _each(field, convert)


def as_object(message: Any) -> dict[str, Any]:
    return {field.json_name: _writer(field)(value) for field, value in message.ListFields()}


def _record(signal: Signal, record: bytes) -> Any:
    return _listed(_class(signal, _SCOPE).FromString(record), KEYS[signal][2])[0]


def count_points(record: bytes) -> int:
    metric = _record("metrics", record)
    kind = metric.WhichOneof("data")
    return len(getattr(metric, kind).data_points) if kind else 0


def bare(signal: Signal, record: bytes) -> bytes:
    """A record without the scope around it."""
    return bytes(_record(signal, record).SerializeToString())


def to_json(signal: Signal, record: bytes) -> bytes:
    return msgspec.json.encode(as_object(_record(signal, record)))
