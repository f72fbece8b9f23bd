"""What the agents' own exports add, and the vendors' own figures"""

from otel_bridge.attributes.declare import Attribute as A
from otel_bridge.attributes.declare import EventName as E

# fmt: off
ATTRIBUTES = (
    A("otel_bridge.account", "string", "export if only the agent's export tells of this, or both if its log does too"),
    A("otel_bridge.export.span_id", "string", "The id that this span has when it is made from the export alone"),
    A("gen_ai.response.time_to_first_chunk", "double", "Seconds from the request to its first token"),
    A("agentic.call.purpose", "string", "What a model call outside the conversation was for, such as compact"),
    A("agentic.permission.decision", "string", "allowed or refused"),
    A("agentic.permission.decided_by", "string", "person, config, hook or reviewer"),
    A("agentic.cost.vendor_usd", "double", "The cost of one model call, or of a headless run, as the agent gives it"),
    A("agentic.session.vendor_cost_usd", "double", "The cost of the session so far as the agent gives it"),
    A("agentic.session.exported_cost_usd", "double", "The cost of the session in an export that holds only metrics"),
    A("agentic.warmup.input_tokens", "int", "The input of a warm-up request; in no total"),
)

EVENTS = (
    E("agentic.warmup", "A request that only filled the cache, and may not be billed"),
)
# fmt: on
