"""Codex and Cursor"""

from otel_bridge.attributes.declare import Attribute as A
from otel_bridge.attributes.declare import EventName as E

# fmt: off
ATTRIBUTES: tuple[A, ...] = (
    A("agentic.reasoning_effort", "string", "How hard the model was asked to think, such as high"),
    A("agentic.dispatch.nickname", "string", "The name that Codex shows for a subagent"),
    A("agentic.session.forked_from", "string", "The session that this one is a fork of"),
    A("otel_bridge.children.inferred", "boolean", "Only their timing links the calls below to this subagent"),
)

EVENTS: tuple[E, ...] = (
)
# fmt: on
