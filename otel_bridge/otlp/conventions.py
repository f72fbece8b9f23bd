"""How a node shows as a span: its name and the attributes that follow from its fields."""

from otel_bridge.model import Attributes, Node

COST = "agentic.cost.usd"
LOWER_BOUND = "otel_bridge.usage.lower_bound"

_PREFIX_AND_KEY = {
    "task": ("invoke_agent", "gen_ai.agent.name"),
    "workflow": ("invoke_workflow", "gen_ai.workflow.name"),
    "stage": ("stage", "agentic.stage.id"),
    "dispatch": ("invoke_agent", "gen_ai.agent.name"),
    "model_call": ("chat", "gen_ai.request.model"),
    "tool_call": ("execute_tool", "gen_ai.tool.name"),
    "check": ("check", "agentic.check.name"),
}


def span_name(role: str, name: str, workflow: bool = False) -> str:
    if role == "session":
        return role
    return f"{_PREFIX_AND_KEY['workflow' if workflow and role == 'task' else role][0]} {name}"


def role_attributes(role: str, name: str, workflow: bool = False) -> Attributes:
    """The attributes that every span of this role and name has."""
    attributes: Attributes = {"agentic.span.role": role}
    prefix = role
    if role != "session":
        prefix, key = _PREFIX_AND_KEY["workflow" if workflow and role == "task" else role]
        attributes[key] = name
    if prefix not in ("session", "stage", "check"):
        attributes["gen_ai.operation.name"] = prefix
    if prefix not in ("invoke_agent", "chat", "execute_tool"):
        attributes["openinference.span.kind"] = "CHAIN"
    return attributes


def state_attributes(node: Node) -> Attributes:
    """The attributes for a node's outcome and guesses."""
    attributes: Attributes = {"agentic.outcome": node.outcome}
    if node.outcome == "failed":
        attributes["error.type"] = node.error_type or "_OTHER"
    if node.estimated:
        attributes["otel_bridge.time.estimated"] = True
    if node.incomplete:
        attributes["otel_bridge.incomplete"] = True
    return attributes


def usage_attributes(node: Node) -> Attributes:
    """The attributes for a model call's tokens and cost."""
    attributes: Attributes = {}
    if usage := node.usage:
        attributes["gen_ai.usage.input_tokens"] = usage.input
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read
        attributes["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_write
        attributes["gen_ai.usage.output_tokens"] = usage.output
        if usage.cache_write_1h:
            attributes["agentic.usage.cache_creation_1h.input_tokens"] = usage.cache_write_1h
        if usage.reasoning:
            attributes["gen_ai.usage.reasoning.output_tokens"] = usage.reasoning
        if usage.tier:
            attributes["agentic.usage.service_tier"] = usage.tier
        if usage.region:
            attributes["agentic.usage.region"] = usage.region
        if usage.web_searches:
            attributes["agentic.usage.web_searches"] = usage.web_searches
        if usage.whole_run:
            attributes["otel_bridge.usage.whole_run"] = True
        if usage.lower_bound:
            attributes[LOWER_BOUND] = True
        if node.cost is not None:
            attributes[COST] = node.cost
    return attributes
