"""Prepared nodes as OTLP spans, encoded directly: a Tracer would be ten times slower.

Most attributes repeat from span to span, so each is encoded once and its bytes are reused.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import accumulate, starmap

import msgspec

from otel_bridge import ids
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import Attributes, Event, Link, Node, Task, Value
from otel_bridge.otlp.conventions import (
    role_attributes,
    span_name,
    state_attributes,
    usage_attributes,
)

# Half of what a line of an OTLP file may hold.
MAX_SPAN_BYTES = 2**19
CACHED = 4096
_CACHED_CHARS = 100
INTERNAL, CLIENT = 1, 3
_SESSION = ("session.id", "gen_ai.conversation.id")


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


def failure(node: Node) -> str:
    return str(node.attributes.get("agentic.error.summary") or node.error_type or "")


def linked(link: Link, task: Task) -> tuple[bytes, bytes, Attributes]:
    trace = task.trace_id if link.relation == "retry_of" else ids.trace_id(link.task_key)
    return trace, ids.span_id(link.node_key), {"agentic.link.relation": link.relation}


class Span(msgspec.Struct, gc=False):
    """What a span has beyond its node."""

    task: Task
    node: Node
    parent: bytes
    kind: "Kind"
    end: int
    # Encoded already.
    attributes: list[bytes]
    dropped_events: int = 0

    @property
    def events(self) -> list[Event]:
        return self.node.events[: len(self.node.events) - self.dropped_events]


class Kind(msgspec.Struct, gc=False):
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
        self._kinds: dict[tuple[object, ...], Kind] = {}

    @abstractmethod
    def _name(self, name: str) -> bytes: ...

    @abstractmethod
    def _attribute(self, key: str, value: Value) -> bytes: ...

    @abstractmethod
    def _span(self, span: Span) -> bytes: ...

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

    def _kind(self, task: Task, node: Node) -> Kind:
        attributes = role_attributes(node.role, node.name, task.workflow) | state_attributes(node)
        name = self._name(span_name(node.role, node.name, task.workflow))
        return Kind(
            name,
            {*attributes, *(_SESSION if task.session else ())},
            self._SEPARATOR.join(self._attributes(attributes)),
        )

    def _usage(self, attributes: Attributes) -> list[bytes]:
        return list(starmap(self._attribute, attributes.items()))

    def spans(self, task: Task, nodes: Iterable[Node], diagnostics: Diagnostics) -> list[bytes]:
        """Encode the given nodes of a task."""
        if len(self._known) > CACHED:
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
            span = Span(task, node, parent, kind, node.end + (node in stretched), attributes)
            whole = self._span(span)
            encoded.append(
                whole if len(whole) <= MAX_SPAN_BYTES else self._shrunk(span, diagnostics)
            )
        return encoded

    def _shrunk(self, span: Span, diagnostics: Diagnostics) -> bytes:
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
        diagnostics.skip("events and attributes of spans over 512 KiB", lost)
        return encoded
