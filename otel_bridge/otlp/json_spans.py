"""Spans in OTLP JSON."""

from binascii import hexlify
from functools import cache, lru_cache

import msgspec

from otel_bridge.model import Attributes, Value
from otel_bridge.otlp.conventions import (
    COST,
    LOWER_BOUND,
)
from otel_bridge.otlp.encoding import (
    CACHED,
    CLIENT,
    INTERNAL,
    Span,
    SpanEncoder,
    any_value,
    failure,
    key_values,
    linked,
)

_json = msgspec.json.Encoder().encode


@lru_cache(maxsize=CACHED)
def _json_integer(key: str) -> bytes:
    return b'{"key":' + _json(key).replace(b"%", b"%%") + b',"value":{"intValue":"%d"}}'


@cache
def _json_numbers(keys: tuple[str, ...], lower_bound: bool) -> bytes:
    parts = [
        b'{"key":%b,"value":{"doubleValue":%%a}}' % _json(key)
        if key == COST
        else _json_integer(key)
        for key in keys
    ]
    return b",".join(
        parts + [_json(pair) for pair in key_values({LOWER_BOUND: True})] * lower_bound
    )


class JsonEncoder(SpanEncoder):
    _SEPARATOR = b","

    def _name(self, name: str) -> bytes:
        return _json(name)

    def _attribute(self, key: str, value: Value) -> bytes:
        if type(value) is int:
            return _json_integer(key) % value
        if type(value) is str:
            return _json({"key": key, "value": {"stringValue": value}})
        return _json({"key": key, "value": any_value(value)})

    def _usage(self, attributes: Attributes) -> list[bytes]:
        return self._attributes(attributes)

    def _list(self, attributes: Attributes) -> bytes:
        return b",".join(self._attributes(attributes))

    def _span(self, span: Span) -> bytes:
        task, node, parent, cut = span.task, span.node, span.parent, span.dropped_events
        rest = b',"parentSpanId":"%b"' % hexlify(parent) if parent else b""
        if node.events:
            rest += b',"events":[%b]' % b",".join(
                b'{"timeUnixNano":"%d","name":%b,"attributes":[%b]}'
                % (event.time, _json(event.name), self._list(event.attributes))
                for event in span.events
            )
        if cut:
            rest += b',"droppedEventsCount":%d' % cut
        if node.links:
            rest += b',"links":' + _json(
                [
                    {"traceId": trace.hex(), "spanId": other.hex(), "attributes": key_values(about)}
                    for trace, other, about in (linked(link, task) for link in node.links)
                ]
            )
        if node.outcome == "failed":
            rest += b',"status":{"message":%b,"code":2}' % _json(failure(node))
        return (
            b'{"traceId":"%b","spanId":"%b","name":%b,"kind":%d,"startTimeUnixNano":"%d",'
            b'"endTimeUnixNano":"%d","attributes":[%b]%b}'
        ) % (
            hexlify(task.trace_id),
            hexlify(node.id),
            span.kind.name,
            CLIENT if node.role == "model_call" else INTERNAL,
            node.start,
            span.end,
            b",".join(span.attributes),
            rest,
        )
