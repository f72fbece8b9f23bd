"""Attributes in OTLP JSON."""

from collections.abc import Mapping

from otel_bridge.model import Value

_KINDS = {str: "stringValue", bool: "boolValue", float: "doubleValue"}


def any_value(value: Value) -> dict[str, object]:
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    return {"intValue": str(value)} if type(value) is int else {_KINDS[type(value)]: value}


def key_values(attributes: Mapping[str, Value]) -> list[dict[str, object]]:
    # Most values are text, and this runs for every attribute of every span.
    return [
        {"key": key, "value": {"stringValue": value} if type(value) is str else any_value(value)}
        for key, value in attributes.items()
    ]
