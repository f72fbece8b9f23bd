"""Attributes, ready to be encoded as OTLP JSON. Structs take two thirds of the time of dicts."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, defstruct

from otel_bridge.model import Value

_KINDS = {str: "stringValue", bool: "boolValue", float: "doubleValue"}


class KeyValue(Struct, gc=False):
    key: str
    value: object


_Int = defstruct("Int", ["intValue"], gc=False)
_WRAPPERS: dict[type, Callable[[Any], object]] = {
    **{kind: defstruct("Scalar", [field], gc=False) for kind, field in _KINDS.items()},
    int: lambda value: _Int(str(value)),
    list: lambda items: {"arrayValue": {"values": [_WRAPPERS[type(item)](item) for item in items]}},
}


def key_values(attributes: Mapping[str, Value]) -> list[KeyValue]:
    return [KeyValue(key, _WRAPPERS[type(value)](value)) for key, value in attributes.items()]
