"""Between OTLP JSON and protobuf.

Protobuf's own JSON mapping will not do: OTLP writes ids in hex and enums as numbers.
"""

import math
from base64 import b64encode, urlsafe_b64decode
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import msgspec
from google.protobuf.descriptor import FieldDescriptor as Field

from otel_bridge.otlp.batch import Signal

Convert = Callable[[Any], Any]

_MESSAGES = {
    "traces": ("trace", ("ResourceSpans", "ScopeSpans", "Span")),
    "metrics": ("metrics", ("ResourceMetrics", "ScopeMetrics", "Metric")),
    "logs": ("logs", ("ResourceLogs", "ScopeLogs", "LogRecord")),
}
_IDS = ("trace_id", "span_id", "parent_span_id")
_LONG = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)


@cache
def message_class(signal: Signal, level: int) -> Any:
    """The message for a signal's resource (0), scope (1) or record (2)."""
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


def to_protobuf(signal: Signal, level: int, text: bytes) -> bytes:
    """Convert one JSON object. Raises ValueError when it is not that message."""
    kind = message_class(signal, level)
    try:
        return bytes(
            kind(**_arguments(kind.DESCRIPTOR, msgspec.json.decode(text))).SerializeToString()
        )
    except (TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"a field has the wrong type for {kind.DESCRIPTOR.name}") from error


def _double(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


@cache
def _writer(field: Any) -> Convert:
    convert: Convert = _same
    if field.message_type:
        convert = _object
    elif field.type == Field.TYPE_BYTES:
        convert = bytes.hex if field.name in _IDS else lambda data: b64encode(data).decode()
    elif field.cpp_type in _LONG:
        convert = str
    elif field.cpp_type == Field.CPPTYPE_DOUBLE:
        convert = _double
    return _each(field, convert)


def _object(message: Any) -> dict[str, Any]:
    return {field.json_name: _writer(field)(value) for field, value in message.ListFields()}


def to_json(signal: Signal, level: int, data: bytes) -> bytes:
    return msgspec.json.encode(_object(message_class(signal, level).FromString(data)))
