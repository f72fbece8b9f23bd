"""The form of a row in the attribute table."""

from typing import Literal, NamedTuple, TypeAlias

from otel_bridge.model import Content

Type: TypeAlias = Literal["string", "int", "double", "boolean", "string[]", "any"]

LEVELS: tuple[Content, ...] = ("none", "audit", "full")


class Attribute(NamedTuple):
    """One attribute. A name ending in ".*" stands for every name under that prefix."""

    name: str
    type: Type
    brief: str
    # The lowest --content at which it leaves.
    content: Content = "none"


class EventName(NamedTuple):
    """One kind of span event."""

    name: str
    brief: str
    # The lowest --content at which it leaves. Its attributes have their own levels besides.
    content: Content = "none"
