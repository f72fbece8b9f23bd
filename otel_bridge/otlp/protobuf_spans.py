"""Spans in protobuf."""

import struct
from functools import lru_cache

from otel_bridge.model import Attributes, Value
from otel_bridge.otlp.encoding import (
    CACHED,
    CLIENT,
    INTERNAL,
    Span,
    SpanEncoder,
    failure,
    linked,
)
from otel_bridge.wire import field, varint

_kind_and_times = struct.Struct("<BBBQBQ").pack
_fixed64 = struct.Struct("<BQ").pack
_double = struct.Struct("<Bd").pack


def _any_value_message(value: Value) -> bytes:
    if isinstance(value, str):
        return field(1, value.encode())
    if isinstance(value, int):
        return (b"\x10" if isinstance(value, bool) else b"\x18") + varint(value)
    if isinstance(value, float):
        return _double(0x21, value)
    return field(5, b"".join(field(1, _any_value_message(item)) for item in value))


@lru_cache(maxsize=CACHED)
def _key_field(key: str) -> bytes:
    return field(1, key.encode())


def _key_value(number: int, key: str, value: Value) -> bytes:
    name, content = _key_field(key), _any_value_message(value)
    size = len(name) + len(content) + 2
    if size < 128:
        # Nearly all are this short, and then each length is one byte.
        return b"%c%c%b\x12%c%b" % (number << 3 | 2, size, name, len(content), content)
    return field(number, name + field(2, content))


def _key_value_list(number: int, attributes: Attributes) -> bytes:
    return b"".join(_key_value(number, *pair) for pair in attributes.items())


class ProtobufEncoder(SpanEncoder):
    """Field numbers are those of Span in opentelemetry/proto/trace/v1/trace.proto."""

    _SEPARATOR = b""

    def _name(self, name: str) -> bytes:
        return field(5, name.encode())

    def _attribute(self, key: str, value: Value) -> bytes:
        return _key_value(9, key, value)

    def _span(self, span: Span) -> bytes:
        task, node, parent, cut = span.task, span.node, span.parent, span.dropped_events
        kind = CLIENT if node.role == "model_call" else INTERNAL
        parts = [
            b"\x0a\x10%b\x12\x08%b" % (task.trace_id, node.id),
            parent and b"\x22\x08" + parent,
            span.kind.name,
            _kind_and_times(0x30, kind, 0x39, node.start, 0x41, span.end),
            *span.attributes,
        ]
        for event in span.events:
            opening = _fixed64(0x09, event.time) + field(2, event.name.encode())
            parts.append(field(11, opening + _key_value_list(3, event.attributes)))
        if cut:
            parts.append(b"\x60" + varint(cut))
        for link in node.links:
            trace, other, about = linked(link, task)
            parts.append(field(13, field(1, trace) + field(2, other) + _key_value_list(4, about)))
        if node.outcome == "failed":
            parts.append(field(15, field(2, failure(node).encode()) + b"\x18\x02"))
        return b"".join(parts)
