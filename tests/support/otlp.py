"""OTLP JSON as plain spans, and what must hold for any of them."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import msgspec

from otel_bridge.sources import declared, declared_event

_TYPES = {"string": str, "int": int, "double": float, "boolean": bool, "string[]": list}


def plain(records):
    """Records as a receiver would decode them."""
    return msgspec.to_builtins(records)


def value(any_value):
    ((kind, item),) = any_value.items()
    if kind == "arrayValue":
        return [value(element) for element in item.get("values", [])]
    return {"intValue": int, "doubleValue": float}.get(kind, lambda same: same)(item)


def attributes(holder):
    pairs = holder.get("attributes", [])
    found = {pair["key"]: value(pair["value"]) for pair in pairs}
    assert len(found) == len(pairs), "an attribute is repeated"
    return found


@dataclass
class Event:
    name: str
    time: int
    attributes: dict


@dataclass
class Span:
    trace: str
    id: str
    parent: str
    name: str
    start: int
    end: int
    error: bool
    attributes: dict
    events: list
    links: list
    resource: dict

    @classmethod
    def of(cls, span, resource=None):
        return cls(
            span["traceId"],
            span["spanId"],
            span.get("parentSpanId", ""),
            span["name"],
            int(span["startTimeUnixNano"]),
            int(span["endTimeUnixNano"]),
            span.get("status", {}).get("code") == 2,
            attributes(span),
            [
                Event(event["name"], int(event["timeUnixNano"]), attributes(event))
                for event in span.get("events", [])
            ],
            [(link["traceId"], link["spanId"]) for link in span.get("links", [])],
            resource or {},
        )

    @property
    def role(self):
        return self.attributes["agentic.span.role"]


def spans_of(request):
    return [
        Span.of(span, attributes(group.get("resource", {})))
        for group in request.get("resourceSpans", [])
        for scope in group["scopeSpans"]
        for span in scope["spans"]
    ]


def requests_in(folder, signal="traces"):
    for path in sorted(Path(folder).rglob(f"{signal}*.jsonl")):
        yield from map(json.loads, path.read_bytes().splitlines())


@dataclass
class Point:
    name: str
    kind: str
    labels: dict
    time: int
    # Of a histogram, the sum.
    value: float


def points_in(folder):
    for request in requests_in(folder, "metrics"):
        scopes = (scope for group in request["resourceMetrics"] for scope in group["scopeMetrics"])
        for metric in (metric for scope in scopes for metric in scope["metrics"]):
            (kind,) = metric.keys() & {"gauge", "sum", "histogram"}
            for point in metric[kind]["dataPoints"]:
                amount = float(point.get("asInt") or point.get("asDouble") or point.get("sum", 0))
                time = int(point["timeUnixNano"])
                yield Point(metric["name"], kind, attributes(point), time, amount)


def spans_in(folder):
    return [span for request in requests_in(folder) for span in spans_of(request)]


def with_role(spans, role):
    return [span for span in spans if span.role == role]


def totals(spans):
    """Model calls, tool calls, then uncached, cache-write, cache-read and output tokens."""

    def total(name):
        return sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in spans)

    write, read = total("cache_creation.input_tokens"), total("cache_read.input_tokens")
    corrections = sum("otel_bridge.usage.correction" in span.attributes for span in spans)
    calls, tools = (
        len(with_role(spans, "model_call")) - corrections,
        len(with_role(spans, "tool_call")),
    )
    return calls, tools, total("input_tokens") - write - read, write, read, total("output_tokens")


def outline(spans):
    """The trees as indented span names, in order of start."""
    children = {}
    for span in sorted(spans, key=lambda span: span.start):
        children.setdefault(span.parent, []).append(span)
    lines, stack = [], [(0, span) for span in reversed(children.get("", []))]
    while stack:
        depth, span = stack.pop()
        lines.append("  " * depth + span.name + (" ERROR" if span.error else ""))
        stack += [(depth + 1, child) for child in reversed(children.get(span.id, []))]
    return lines


def assert_declared(found):
    for name, item in found.items():
        row = declared(name)
        assert row, f"{name} is not in the attribute table"
        assert row.type == "any" or type(item) is _TYPES[row.type], f"{name} is {item!r}"


def assert_sound(spans):
    """The invariants of the trace model."""
    by_id = {span.id: span for span in spans}
    assert len(by_id) == len(spans), "a span id is repeated"
    roots = Counter(span.trace for span in spans if not span.parent)
    assert roots == Counter({span.trace for span in spans}), "not one root a trace"
    for span in spans:
        assert 0 < span.start <= span.end
        if span.parent:
            parent = by_id[span.parent]
            assert parent.trace == span.trace
            assert parent.start <= span.start and span.end <= parent.end, span.name
        assert span.error == ("error.type" in span.attributes)
        if span.role != "model_call":
            assert not any(name.startswith("gen_ai.usage.") for name in span.attributes)
        assert_declared(span.attributes)
        for event in span.events:
            assert declared_event(event.name), f"{event.name} is not in the event table"
            assert_declared(event.attributes)
