"""Our spans as nodes again: the reverse of otlp/conventions.py."""

from collections.abc import Iterator
from typing import Any, NamedTuple, cast, get_args, get_type_hints

from otel_bridge.analysis.explain import DERIVED
from otel_bridge.analysis.shifting import restore, swapped
from otel_bridge.backends.table import BACKENDS
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Attributes, Event, Link, Node, Outcome, Role, Usage
from otel_bridge.otlp.conventions import USAGE_DETAILS, role_attributes
from otel_bridge.otlp.files import Batch, Span, batches, decode_span, identifier, requests
from otel_bridge.readers.totals import MARKS

_ROLES, _OUTCOMES = get_args(Role), set(get_args(Outcome)) - {"running"}
_NOT_STORED = DERIVED | {name for one in BACKENDS.values() for name in (one.cost, one.user)}
# No span is sent with these, so a file that has them did not get them from us.
_NOT_STORED |= {*MARKS}
_RELATIONS = get_args(get_type_hints(Link)["relation"])
# What an SDK says of itself and its process, which may hold a command line.
_NOT_LABELS = ("telemetry.", "process.")
_MOST = 2**62


class Placed(NamedTuple):
    """A node, and what its span says of the task around it."""

    node: Node
    trace_id: bytes
    # Empty for a span that has none.
    parent_id: bytes
    session: str | None
    workflow: bool
    service: str
    resource: dict[str, str]
    line: int


def _count(attributes: Attributes, name: str) -> int:
    value = attributes.pop(name, 0)
    if isinstance(value, list) or not 0 <= float(value) < _MOST:
        raise ValueError(f"{name} is not a count")
    return int(value)


def _usage(attributes: Attributes) -> Usage | None:
    known = "gen_ai.usage.input_tokens" in attributes
    if not known and "gen_ai.usage.output_tokens" not in attributes:
        return None
    read = _count(attributes, "gen_ai.usage.cache_read.input_tokens")
    written = max(
        _count(attributes, "gen_ai.usage.cache_creation.input_tokens"),
        _count(attributes, "gen_ai.usage.cache_write.input_tokens"),
    )
    uncached = max(_count(attributes, "gen_ai.usage.input_tokens") - read - written, 0)
    output = _count(attributes, "gen_ai.usage.output_tokens")
    usage = Usage(uncached, read, written, output, input_unknown=not known)
    for field, name in USAGE_DETAILS:
        if name in attributes:
            kind = type(getattr(usage, field))
            value = _count(attributes, name) if kind is int else kind(attributes.pop(name))
            setattr(usage, field, value)
    return usage


def _times(span: Span) -> tuple[int, int]:
    """An instant is sent a nanosecond longer, and so is whatever ends with it."""
    start, end = span.start_time_unix_nano, span.end_time_unix_nano
    if not 0 < start < 2**63:
        raise ValueError("it has no start time")
    # No log counts nanoseconds, so this tells without the instant, which may be in another file.
    return start, max(start, end - (end % 1000 == 1 or end == start + 1))


def _links(span: Span) -> Iterator[Link]:
    for link in span.links:
        relation: Any = link.values().get("agentic.link.relation")
        if relation in _RELATIONS:
            yield Link("", "", relation, identifier(link.trace_id, 16), identifier(link.span_id, 8))


def _node(span: Span, role: Role, attributes: Attributes, workflow: bool) -> Node:
    name = span.name.partition(" ")[2] or span.name
    # The one attribute of the role that is given no value here holds the name.
    for key, fixed in role_attributes(role, "", workflow).items():
        value = attributes.pop(key, name)
        name = name if fixed else str(value)
    outcome = attributes.pop("agentic.outcome", None)
    if str(outcome) not in _OUTCOMES:
        outcome = "failed" if span.failed else "unknown"
    node = Node(role, "", name, *_times(span), cast("Outcome", outcome), attributes)
    node.id = identifier(span.span_id, 8)
    node.estimated = bool(attributes.pop("otel_bridge.time.estimated", False))
    node.incomplete = bool(attributes.pop("otel_bridge.incomplete", False))
    if outcome == "failed":
        node.error_type = str(attributes.pop("error.type", "_OTHER"))
    if role == "model_call":
        node.usage = _usage(attributes)
    for key in _NOT_STORED.intersection(attributes):
        del attributes[key]
    if span.events:
        logged = (e for e in span.events if e.name != "agentic.finding")
        node.events = [Event(e.name, e.time_unix_nano, e.values()) for e in logged]
    if span.links:
        node.links = list(_links(span))
    return node


def _placed(span: Span, service: str, resource: dict[str, str], line: int) -> Placed | None:
    attributes = span.values()
    role = attributes.get("agentic.span.role")
    if role not in _ROLES:
        return None
    workflow = attributes.get("gen_ai.operation.name") == "invoke_workflow"
    session = attributes.pop("gen_ai.conversation.id", None)
    if session is not None:
        attributes.pop("session.id", None)
    parent = span.parent_span_id
    node = _node(span, cast("Role", role), attributes, workflow)
    key = restore(node) or bytes(16)
    return Placed(
        node,
        swapped(identifier(span.trace_id, 16), key),
        swapped(identifier(parent, 8), key) if parent and parent.strip("0") else b"",
        None if session is None else str(session),
        workflow,
        service,
        resource,
        line,
    )


def labels(batch: Batch) -> dict[str, str]:
    return {k: str(value) for k, value in batch.labels.items() if not k.startswith(_NOT_LABELS)}


def of_batch(batch: Batch, name: str, line: int, diagnostics: Diagnostics) -> Iterator[Placed]:
    resource = labels(batch)
    service = resource.pop("service.name", "unknown_service")
    for data in batch.records:
        try:
            placed = _placed(decode_span(data), service, resource, line)
        except (ValueError, RecursionError) as error:
            cause = str(error).partition(": '")[0]
            diagnostics.bad(name, line, f"a span cannot be read ({cause})")
            continue
        if placed:
            yield placed
        else:
            diagnostics.skip("spans of other programs")


def spans(file: LogFile, diagnostics: Diagnostics) -> Iterator[Placed]:
    for line, signal, request in requests(file, diagnostics):
        if signal != "traces":
            diagnostics.skip("batches of OTLP metrics and logs")
            continue
        try:
            for batch in batches(signal, request):
                yield from of_batch(batch, file.name, line, diagnostics)
        except (ValueError, RecursionError) as error:
            diagnostics.bad(file.name, line, str(error))
