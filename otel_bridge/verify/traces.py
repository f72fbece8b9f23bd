"""One trace as Jaeger, Tempo or Phoenix has it: each span's id, and its tokens."""

from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from msgspec import Struct

from otel_bridge.model import ids
from otel_bridge.verify.client import Client, OtherServerError

_TOKENS = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")

Spans = Iterator[tuple[int, int]]


class _Value(Struct, rename="camel", frozen=True):
    int_value: int = 0


class _Attribute(Struct):
    key: str
    value: _Value = _Value()


class _Span(Struct, rename="camel"):
    span_id: str
    attributes: list[_Attribute] = []


class _Scope(Struct):
    spans: list[_Span] = []


class _Resource(Struct, rename="camel"):
    scope_spans: list[_Scope] = []


class _Trace(Struct, rename="camel"):
    """OTLP JSON. Jaeger wraps it in `result`, and Tempo calls its resources `batches`."""

    resource_spans: list[_Resource] = []
    batches: list[_Resource] = []
    result: "_Trace | None" = None


class _PhoenixSpan(Struct):
    context: dict[str, str]
    attributes: dict[str, Any] = {}


class _Project(Struct):
    id: str
    name: str


T = TypeVar("T")


class _Page(Struct, Generic[T]):
    data: list[T]
    next_cursor: str | None = None


def _number(span_id: str) -> int:
    """Tempo writes ids in base64."""
    try:
        return ids.number(bytes.fromhex(span_id) if len(span_id) == 16 else b64decode(span_id))
    except ValueError:
        raise OtherServerError("the query address gave a span id that cannot be read") from None


def _otlp(client: Client, path: str) -> Spans:
    trace = client.json(_Trace, path) or _Trace()
    trace = trace.result or trace
    for resource in trace.resource_spans + trace.batches:
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            tokens = sum(one.value.int_value for one in span.attributes if one.key in _TOKENS)
            yield _number(span.span_id), tokens


def _listed(client: Client, kind: type[_Page[T]], path: str, **query: object) -> Iterator[T]:
    while page := client.json(kind, path, {"limit": 1000, **query}):
        yield from page.data
        if page.next_cursor in (None, query.get("cursor")):
            return
        query["cursor"] = page.next_cursor


def _phoenix(client: Client, trace: str) -> Spans:
    project = client.address.headers.get("x-project-name", "default")
    if "/" in project:
        # Such a name cannot stand in a path, even when it is escaped.
        projects = _listed(client, _Page[_Project], "/v1/projects")
        project = next((one.id for one in projects if one.name == project), "")
    path = f"/v1/projects/{quote(project, safe='')}/spans"
    for span in _listed(client, _Page[_PhoenixSpan], path, trace_id=trace) if project else ():
        tokens = (span.attributes.get(name) for name in _TOKENS)
        yield _number(span.context.get("span_id", "")), sum(n for n in tokens if type(n) is int)


READERS: Mapping[str, Callable[[Client, str], Spans]] = {
    "jaeger": lambda client, trace: _otlp(client, f"/api/v3/traces/{trace}"),
    "tempo": lambda client, trace: _otlp(client, f"/api/traces/{trace}"),
    "phoenix": _phoenix,
}
