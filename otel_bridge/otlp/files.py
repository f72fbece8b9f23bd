"""Reads OTLP JSON as any program writes it: numbers quoted or not, and defaults left out."""

import base64
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec import Raw, Struct

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile, lines
from otel_bridge.inputs.jsonl import parse_typed
from otel_bridge.inputs.limits import check_json
from otel_bridge.model import Attributes, Value
from otel_bridge.otlp.signals import KEYS, SIGNALS, Signal

_BYTES_A_VALUE = 12


class AnyValue(Struct, rename="camel", gc=False):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: "_Array | None" = None

    def value(self) -> Value | None:
        if self.array_value is not None:
            return [str(v) for item in self.array_value.values if (v := item.value()) is not None]
        scalars = self.int_value, self.double_value, self.bool_value, self.string_value
        return next((value for value in scalars if value is not None), None)


class _Array(Struct, gc=False):
    values: list[AnyValue] = []


class _Pair(Struct, gc=False):
    key: str = ""
    value: AnyValue | None = None


class Described(Struct, rename="camel", gc=False):
    attributes: list[_Pair] = []

    def values(self) -> Attributes:
        """Maps and bytes are left out, as no span of ours has any."""
        return {
            pair.key: value
            for pair in self.attributes
            if pair.value and (value := pair.value.string_value or pair.value.value()) is not None
        }


class _Event(Described):
    name: str = ""
    time_unix_nano: int = 0


class _Link(Described):
    trace_id: str = ""
    span_id: str = ""


class _Status(Struct, gc=False):
    code: int | str = 0


class Span(Described):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    name: str = ""
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    events: list[_Event] = []
    links: list[_Link] = []
    status: _Status | None = None

    @property
    def failed(self) -> bool:
        return bool(self.status and self.status.code in (2, "2", "STATUS_CODE_ERROR"))


class _Scope(Struct):
    name: str = ""


# An object whose values are decoded only when they are wanted.
Fields: TypeAlias = dict[str, Raw]


class Batch(NamedTuple):
    """The records of one scope, with the other fields of the two objects around them."""

    resource: Fields
    scope: Fields
    # Decoded one by one, so that a bad record spoils no other and a long line needs little memory.
    records: list[Raw]

    @property
    def labels(self) -> Attributes:
        """The resource's attributes. Raises ValueError."""
        described = _decode_resource(self.resource.get("resource", b"null"))
        return described.values() if described else {}

    @property
    def scope_name(self) -> str:
        """Raises ValueError."""
        scope = _decode_scope(self.scope.get("scope", b"null"))
        return scope.name if scope else ""

    def has(self, text: bytes) -> bool:
        return any(text in bytes(record) for record in self.records)


decode_span = msgspec.json.Decoder(Span, strict=False).decode
decode_request = msgspec.json.Decoder(Fields).decode
_decode_resource = msgspec.json.Decoder(Described | None, strict=False).decode
_decode_scope = msgspec.json.Decoder(_Scope | None).decode
_decode_objects = msgspec.json.Decoder(list[Fields] | None).decode
_decode_records = msgspec.json.Decoder(list[Raw] | None).decode


def identifier(text: str, size: int) -> bytes:
    """OTLP asks for hex, and protobuf's own JSON gives base64. Raises ValueError."""
    own = bytes.fromhex(text) if len(text) == 2 * size else base64.b64decode(text)
    if len(own) != size or not any(own):
        raise ValueError(f"an id is not {2 * size} hex digits")
    return own


def checked_request(data: bytes) -> Fields:
    """Raises ValueError or RecursionError."""
    # A Collector's batch can pass the limits on a log's record, but is never this dense.
    if data.count(b",") > len(data) // _BYTES_A_VALUE:
        check_json(data)
    return decode_request(data)


def _decoded(file: LogFile, diagnostics: Diagnostics) -> Iterator[tuple[int, Fields]]:
    source = lines(file, diagnostics)
    for number, line in source:
        try:
            yield number, checked_request(line)
        except (ValueError, RecursionError):
            indented = line.strip() in (b"{", b"[")
            yield from parse_typed(
                file.name,
                chain([(number, line)], source if indented else ()),
                diagnostics,
                decode_request,
                lambda found: decode_request(msgspec.json.encode(found)),
            )


def requests(file: LogFile, diagnostics: Diagnostics) -> Iterator[tuple[int, Signal, Fields]]:
    """Yield each export request in a file, with its line and its signal."""
    for line, request in _decoded(file, diagnostics):
        signals = [signal for signal in SIGNALS if KEYS[signal][0] in request]
        if request and not signals:
            diagnostics.bad(file.name, line, "not OTLP JSON; agent logs are for otel-bridge replay")
        for signal in signals:
            yield line, signal, request


def batches(signal: Signal, request: Fields) -> Iterator[Batch]:
    """Raises ValueError where the request has another shape."""
    outer, middle, inner = KEYS[signal]
    key = outer
    try:
        for resource in _decode_objects(request.get(outer, b"null")) or ():
            key = middle
            for scope in _decode_objects(resource.pop(middle, b"null")) or ():
                key = inner
                yield Batch(resource, scope, _decode_records(scope.pop(inner, b"null")) or [])
    except msgspec.ValidationError:
        raise ValueError(f"{key} is not a list of objects") from None
