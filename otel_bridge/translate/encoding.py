"""Prepared nodes as OTLP spans, encoded directly: a Tracer would be ten times slower.

Most attributes repeat from span to span, so each is encoded once and its bytes are reused.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import accumulate, starmap

import msgspec

from otel_bridge.inputs.notes import Notes
from otel_bridge.model import Attributes, Event, Link, Node, Task, Value
from otel_bridge.translate import ids
from otel_bridge.translate.spans import (
    COST,
    LOWER_BOUND,
    role_attributes,
    span_name,
    state_attributes,
    usage_attributes,
)
from otel_bridge.wire import field, varint

# Half of what a line of an OTLP file may hold.
MAX_SPAN_BYTES = 2**19
_CACHED = 4096
_CACHED_CHARS = 100
_INTERNAL, _CLIENT = 1, 3
_SESSION = ("session.id", "gen_ai.conversation.id")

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
    kind: "_Kind"
    end: int
    # Encoded already.
    attributes: list[bytes]
    dropped_events: int = 0

    @property
    def events(self) -> list[Event]:
        return self.node.events[: len(self.node.events) - self.dropped_events]


class _Kind(msgspec.Struct, gc=False):
    """What spans with the same role, name and outcome share, encoded once."""

    name: bytes
    keys: set[str]
    attributes: bytes


def _parents(root: Node) -> dict[Node, Node]:
    parents: dict[Node, Node] = {}
    stack = [root]
    while stack:
        node = stack.pop()
        parents.update(dict.fromkeys(node.children, node))
        stack += [child for child in node.children if child.children]
    return parents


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
    # What stands between two encoded attributes.
    _SEPARATOR: bytes

    def __init__(self) -> None:
        self._known: dict[tuple[str, object], bytes] = {}
        self._kinds: dict[tuple[object, ...], _Kind] = {}

    @abstractmethod
    def _name(self, name: str) -> bytes: ...

    @abstractmethod
    def _attribute(self, key: str, value: Value) -> bytes: ...

    @abstractmethod
    def _span(self, span: _Span) -> bytes: ...

    def _attributes(self, attributes: Attributes) -> list[bytes]:
        known, encoded = self._known, []
        for key, value in attributes.items():
            # Numbers are left out of the cache, where 1, 1.0 and True would be one key.
            if type(value) is str and len(value) < _CACHED_CHARS:
                pair: tuple[str, object] = key, value
            elif type(value) is list and len(value) == 1 and len(value[0]) < _CACHED_CHARS:
                pair = key, (value[0],)
            else:
                encoded.append(self._attribute(key, value))
                continue
            if not (one := known.get(pair)):
                one = known[pair] = self._attribute(key, value)
            encoded.append(one)
        return encoded

    def _kind(self, task: Task, node: Node) -> _Kind:
        attributes = role_attributes(node.role, node.name, task.workflow) | state_attributes(node)
        name = self._name(span_name(node.role, node.name, task.workflow))
        return _Kind(
            name,
            {*attributes, *(_SESSION if task.session else ())},
            self._SEPARATOR.join(self._attributes(attributes)),
        )

    def _usage(self, attributes: Attributes) -> list[bytes]:
        return list(starmap(self._attribute, attributes.items()))

    def spans(self, task: Task, nodes: Iterable[Node], notes: Notes) -> list[bytes]:
        """Encode the given nodes of a task."""
        if len(self._known) > _CACHED:
            self._known.clear()
            self._kinds.clear()
        parents = _parents(task.root)
        stretched = _stretched([task.root, *parents], parents)
        session = self._attributes(dict.fromkeys(_SESSION, task.session) if task.session else {})
        encoded = []
        for node in nodes:
            key = (
                node.role,
                node.name,
                task.workflow,
                not session,
                node.outcome,
                node.error_type,
                node.estimated,
                node.incomplete,
            )
            kind = self._kinds.get(key)
            if kind is None:
                kind = self._kinds[key] = self._kind(task, node)
            own = node.attributes
            if not kind.keys.isdisjoint(own):
                own = {name: value for name, value in own.items() if name not in kind.keys}
            attributes = [kind.attributes, *session, *self._attributes(own)]
            if node.usage:
                attributes += self._usage(usage_attributes(node))
            parent = b"" if node is task.root else parents[node].id
            span = _Span(task, node, parent, kind, node.end + (node in stretched), attributes)
            whole = self._span(span)
            encoded.append(whole if len(whole) <= MAX_SPAN_BYTES else self._shrunk(span, notes))
        return encoded

    def _shrunk(self, span: _Span, notes: Notes) -> bytes:
        """Leave out the longest attributes and the last events, until the span fits."""
        attributes = sorted(span.attributes, key=len)
        sizes = accumulate(map(len, attributes))
        kept = [
            one for one, size in zip(attributes, sizes, strict=True) if size < MAX_SPAN_BYTES // 2
        ]
        mark = self._attribute("otel_bridge.truncated", True)
        span.attributes = list(dict.fromkeys([*kept, mark]))
        while len(encoded := self._span(span)) > MAX_SPAN_BYTES and span.events:
            span.dropped_events += len(span.events) // 4 + 1
        lost = span.dropped_events + len(attributes) - len(kept)
        notes.skip("events and attributes of spans over 512 KiB", lost)
        return encoded


@lru_cache(maxsize=_CACHED)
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
        # Counts hardly ever repeat but their names do, so one template takes all of them.
        marked = attributes.pop(LOWER_BOUND, False)
        return [_json_numbers(tuple(attributes), bool(marked)) % tuple(attributes.values())]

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
            span.kind.name,
            _CLIENT if node.role == "model_call" else _INTERNAL,
            node.start,
            span.end,
            b",".join(span.attributes),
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


@lru_cache(maxsize=_CACHED)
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

    def _span(self, span: _Span) -> bytes:
        task, node, parent, cut = span.task, span.node, span.parent, span.dropped_events
        kind = _CLIENT if node.role == "model_call" else _INTERNAL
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
            trace, other, about = _linked(link, task)
            parts.append(field(13, field(1, trace) + field(2, other) + _key_value_list(4, about)))
        if node.outcome == "failed":
            parts.append(field(15, field(2, _failure(node).encode()) + b"\x18\x02"))
        return b"".join(parts)
