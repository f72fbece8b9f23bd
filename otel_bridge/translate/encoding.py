"""Prepared nodes as OTLP spans, encoded directly: a Tracer would be ten times slower.

Most attributes repeat from span to span, so each is encoded once and its bytes are reused.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

import msgspec

from otel_bridge.inputs.notes import Notes
from otel_bridge.model import Attributes, Event, Link, Node, Task, Value
from otel_bridge.translate import ids
from otel_bridge.translate.spans import role_attributes, span_name, state_attributes
from otel_bridge.wire import field, varint

# Half of what a line of an OTLP file may hold.
MAX_SPAN_BYTES = 2**19
_CACHED = 4096
_CACHED_CHARS = 100
_INTERNAL, _CLIENT = 1, 3

_json = msgspec.json.Encoder().encode


def any_value(value: Value) -> dict[str, object]:
    """An attribute's value in OTLP JSON."""
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    return {"arrayValue": {"values": [any_value(item) for item in value]}}


def key_values(attributes: Attributes) -> list[dict[str, object]]:
    """Attributes in OTLP JSON."""
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def _failure(node: Node) -> str:
    return str(node.attributes.get("agentic.error.summary") or node.error_type or "")


def _linked(link: Link, task: Task) -> tuple[bytes, bytes, Attributes]:
    trace = task.trace_id if link.relation == "retry_of" else ids.trace_id(link.task_key)
    return trace, ids.span_id(link.node_key), {"agentic.link.relation": link.relation}


class _Span(msgspec.Struct, gc=False):
    """What a span has beyond its node."""

    task: Task
    node: Node
    parent: bytes
    name: str
    end: int
    attributes: Attributes
    dropped_events: int = 0

    @property
    def events(self) -> list[Event]:
        return self.node.events[: len(self.node.events) - self.dropped_events]


def _stretched(nodes: Iterable[Node], parents: dict[Node, Node]) -> set[Node]:
    """The nodes that end a nanosecond late: instants, and what must still contain them.

    Jaeger does that to an instant anyway, with a warning, and leaves it outside its parent.
    """
    stretched: set[Node] = set()
    for instant in nodes:
        if instant.start == instant.end:
            node: Node | None = instant
            while node and node.end == instant.end and node not in stretched:
                stretched.add(node)
                node = parents.get(node)
    return stretched


class SpanEncoder(ABC):
    def __init__(self) -> None:
        self._texts: dict[tuple[str, Value], bytes] = {}

    @abstractmethod
    def _attribute(self, key: str, value: Value) -> bytes: ...

    @abstractmethod
    def _span(self, span: _Span) -> bytes: ...

    def _attributes(self, attributes: Attributes) -> list[bytes]:
        texts, encoded = self._texts, []
        for pair in attributes.items():
            if type(pair[1]) is not str:
                encoded.append(self._attribute(*pair))
            elif (known := texts.get(pair)) is not None:
                encoded.append(known)
            else:
                encoded.append(self._attribute(*pair))
                if len(pair[1]) < _CACHED_CHARS:
                    texts[pair] = encoded[-1]
        return encoded

    def spans(self, task: Task, nodes: Iterable[Node], notes: Notes) -> Iterator[bytes]:
        """Encode the given nodes of a task."""
        if len(self._texts) > _CACHED:
            self._texts.clear()
        parents = {child: node for node in task.root.walk() for child in node.children}
        stretched = _stretched([task.root, *parents], parents)
        session: Attributes = {}
        if task.session:
            session = {"session.id": task.session, "gen_ai.conversation.id": task.session}
        for node in nodes:
            name = span_name(node.role, node.name, task.workflow)
            attributes = role_attributes(node.role, node.name, task.workflow)
            attributes |= session
            attributes |= node.attributes
            attributes |= state_attributes(node)
            parent = b"" if node is task.root else parents[node].id
            span = _Span(task, node, parent, name, node.end + (node in stretched), attributes)
            encoded = self._span(span)
            yield encoded if len(encoded) <= MAX_SPAN_BYTES else self._shrunk(span, notes)

    def _shrunk(self, span: _Span, notes: Notes) -> bytes:
        """Leave out the longest attributes and the last events, until the span fits."""
        attributes, span.attributes = span.attributes | {"otel_bridge.truncated": True}, {}
        size = 0
        for key, value in sorted(attributes.items(), key=lambda pair: len(_json(pair))):
            size += len(self._attribute(key, value))
            if size < MAX_SPAN_BYTES // 2:
                span.attributes[key] = value
        while len(encoded := self._span(span)) > MAX_SPAN_BYTES and span.events:
            span.dropped_events += len(span.events) // 4 + 1
        lost = span.dropped_events + len(attributes) - len(span.attributes)
        notes.skip("events and attributes of spans over 512 KiB", lost)
        return encoded


class JsonEncoder(SpanEncoder):
    def _attribute(self, key: str, value: Value) -> bytes:
        if type(value) is int:
            return b'{"key":%b,"value":{"intValue":"%d"}}' % (_json(key), value)
        return _json({"key": key, "value": any_value(value)})

    def _list(self, attributes: Attributes) -> bytes:
        return b",".join(self._attributes(attributes))

    def _span(self, span: _Span) -> bytes:
        task, node, parent, cut = span.task, span.node, span.parent, span.dropped_events
        rest = b',"parentSpanId":"%b"' % parent.hex().encode() if parent else b""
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
                    for trace, other, about in (_linked(link, task) for link in node.links)
                ]
            )
        if node.outcome == "failed":
            rest += b',"status":{"message":%b,"code":2}' % _json(_failure(node))
        return (
            b'{"traceId":"%b","spanId":"%b","name":%b,"kind":%d,"startTimeUnixNano":"%d",'
            b'"endTimeUnixNano":"%d","attributes":[%b]%b}'
        ) % (
            task.trace_id.hex().encode(),
            node.id.hex().encode(),
            _json(span.name),
            _CLIENT if node.role == "model_call" else _INTERNAL,
            node.start,
            span.end,
            self._list(span.attributes),
            rest,
        )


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


def _key_value(number: int, key: str, value: Value) -> bytes:
    return field(number, field(1, key.encode()) + field(2, _any_value_message(value)))


def _key_value_list(number: int, attributes: Attributes) -> bytes:
    return b"".join(_key_value(number, *pair) for pair in attributes.items())


class ProtobufEncoder(SpanEncoder):
    """Field numbers are those of Span in opentelemetry/proto/trace/v1/trace.proto."""

    def _attribute(self, key: str, value: Value) -> bytes:
        return _key_value(9, key, value)

    def _span(self, span: _Span) -> bytes:
        task, node, parent, cut = span.task, span.node, span.parent, span.dropped_events
        kind = _CLIENT if node.role == "model_call" else _INTERNAL
        parts = [
            b"\x0a\x10%b\x12\x08%b" % (task.trace_id, node.id),
            parent and b"\x22\x08" + parent,
            field(5, span.name.encode()),
            _kind_and_times(0x30, kind, 0x39, node.start, 0x41, span.end),
            *self._attributes(span.attributes),
        ]
        for event in span.events:
            opening = _fixed64(0x09, event.time) + field(2, event.name.encode())
            parts.append(field(11, opening + _key_value_list(3, event.attributes)))
        if cut:
            parts.append(b"\x60" + varint(cut))
        for link in node.links:
            trace, other, about = _linked(link, task)
            parts.append(field(13, field(1, trace) + field(2, other) + _key_value_list(4, about)))
        if node.outcome == "failed":
            parts.append(field(15, field(2, _failure(node).encode()) + b"\x18\x02"))
        return b"".join(parts)
