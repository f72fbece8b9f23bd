"""The nodes of a prepared task as OTLP spans."""

from collections.abc import Callable, Iterable
from itertools import accumulate

import msgspec
from msgspec import Struct

from otel_bridge.analysis import hooks
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import Attributes, Event, Node, Task
from otel_bridge.otlp.conventions import full_name, span_attributes
from otel_bridge.otlp.messages import add_messages
from otel_bridge.otlp.values import key_values
from otel_bridge.privacy.content import MAX_TEXT_CHARS

# Half of what a line of an OTLP file may hold.
MAX_SPAN_BYTES = 2**19
INTERNAL, CLIENT = 1, 3
_json = msgspec.json.Encoder().encode


class Span(Struct, gc=False):
    """A span before it has an encoding."""

    trace_id: bytes
    span_id: bytes
    parent_id: bytes
    name: str
    kind: int
    start: int
    end: int
    attributes: Attributes
    events: list[Event]
    links: list[tuple[bytes, bytes, Attributes]]
    # The status message of a span that failed.
    failure: str | None
    dropped_events: int = 0


def as_json(span: Span) -> bytes:
    fields: dict[str, object] = {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end),
        "attributes": key_values(span.attributes),
    }
    if span.parent_id:
        fields["parentSpanId"] = span.parent_id.hex()
    if span.events:
        fields["events"] = [
            {"timeUnixNano": str(e.time), "name": e.name, "attributes": key_values(e.attributes)}
            for e in span.events
        ]
    if span.dropped_events:
        fields["droppedEventsCount"] = span.dropped_events
    if span.links:
        fields["links"] = [
            {"traceId": trace.hex(), "spanId": other.hex(), "attributes": key_values(about)}
            for trace, other, about in span.links
        ]
    if span.failure is not None:
        fields["status"] = {"message": span.failure, "code": 2}
    return _json(fields)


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


def _cut(attributes: Attributes, limit: int) -> Attributes:
    return {
        key: value[:limit]
        if isinstance(value, str)
        else [text[:limit] for text in value]
        if isinstance(value, list)
        else value
        for key, value in attributes.items()
    }


def spans(task: Task, nodes: Iterable[Node], length_limit: int | None = None) -> list[Span]:
    """The spans for some nodes of a task."""
    parents = _parents(task.root)
    stretched = _stretched([task.root, *parents], parents)
    made = []
    for node in nodes:
        failure = None
        if node.outcome == "failed":
            failure = str(node.attributes.get("agentic.error.summary") or node.error_type or "")
        span = Span(
            task.trace_id,
            node.id,
            task.parent_id if node is task.root else parents[node].id,
            full_name(node, task.workflow),
            CLIENT if node.role == "model_call" else INTERNAL,
            node.start,
            node.end + (node in stretched),
            span_attributes(task, node),
            node.events,
            [],
            failure,
        )
        if node.events:
            span.events, counts = hooks.folded(node)
            span.attributes |= counts
        for link in node.links:
            trace = task.trace_id if link.relation == "retry_of" else link.trace_id
            span.links.append((trace, link.span_id, {"agentic.link.relation": link.relation}))
        if length_limit is not None:
            span.attributes = _cut(span.attributes, length_limit)
            add_messages(span.attributes, min(length_limit, MAX_TEXT_CHARS))
            span.events = [
                Event(e.name, e.time, _cut(e.attributes, length_limit)) for e in span.events
            ]
        made.append(span)
    return made


def encoded(span: Span, encode: Callable[[Span], bytes], diagnostics: Diagnostics) -> bytes:
    """A span that is too large goes without its longest attributes and its last events."""
    if len(whole := encode(span)) <= MAX_SPAN_BYTES:
        return whole
    pairs = sorted(span.attributes.items(), key=lambda pair: len(_json(pair)))
    sizes = accumulate(len(_json(pair)) + 40 for pair in pairs)
    kept = {k: v for (k, v), size in zip(pairs, sizes, strict=True) if size < MAX_SPAN_BYTES // 2}
    span = msgspec.structs.replace(span, attributes=kept | {"otel_bridge.truncated": True})
    while len(whole := encode(span)) > MAX_SPAN_BYTES and span.events:
        dropped = len(span.events) // 4 + 1
        span.events, span.dropped_events = span.events[:-dropped], span.dropped_events + dropped
    lost = span.dropped_events + len(pairs) - len(kept)
    diagnostics.skip("events and attributes of spans over 512 KiB", lost)
    return whole
