"""How a node shows as a span: its name and the attributes that follow from its fields."""

from functools import lru_cache
from itertools import compress
from operator import attrgetter

from otel_bridge.model import Attributes, Node, Task
from otel_bridge.model.actions import ACTION, COMMAND, OTHER, of_call
from otel_bridge.model.failures import CLASS, class_of
from otel_bridge.otlp.messages import add_messages

# Fields of Usage that are attributes only where they have a value.
USAGE_DETAILS = (
    ("cache_write_1h", "agentic.usage.cache_creation_1h.input_tokens"),
    ("reasoning", "gen_ai.usage.reasoning.output_tokens"),
    ("tier", "agentic.usage.service_tier"),
    ("region", "agentic.usage.region"),
    ("web_searches", "agentic.usage.web_searches"),
    ("whole_run", "otel_bridge.usage.whole_run"),
    ("lower_bound", "otel_bridge.usage.lower_bound"),
)
_details = attrgetter(*(field for field, _ in USAGE_DETAILS))
_DETAIL_NAMES = [name for _, name in USAGE_DETAILS]
_PREFIX_AND_KEY = {
    "task": ("invoke_agent", "gen_ai.agent.name"),
    "workflow": ("invoke_workflow", "gen_ai.workflow.name"),
    "stage": ("stage", "agentic.stage.id"),
    "dispatch": ("invoke_agent", "gen_ai.agent.name"),
    "model_call": ("chat", "gen_ai.request.model"),
    "tool_call": ("execute_tool", "gen_ai.tool.name"),
    "check": ("check", "agentic.check.name"),
}


@lru_cache(maxsize=1024)
def span_name(role: str, name: str, workflow: bool = False) -> str:
    if role == "session":
        return role
    return f"{_PREFIX_AND_KEY['workflow' if workflow and role == 'task' else role][0]} {name}"


def full_name(node: Node, workflow: bool = False) -> str:
    """The conventions' name, and then the command, the skill or the repository."""
    name, about = span_name(node.role, node.name, workflow), node.attributes
    if node.role == "tool_call":
        detail = about.get("agentic.skill.name" if about.get(ACTION) == "skill" else COMMAND)
    else:
        detail = node.role == "task" and about.get("vcs.repository.name")
    return f"{name} {detail}" if detail and detail not in (OTHER, "~", node.name) else name


@lru_cache(maxsize=1024)
def role_attributes(role: str, name: str, workflow: bool = False) -> Attributes:
    """The attributes that every span of this role and name has. Do not change the result."""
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
    """The attributes for what a node did, its outcome and its guesses."""
    attributes: Attributes = {"agentic.outcome": node.outcome}
    if node.role == "tool_call":
        attributes[ACTION] = of_call(node)
    elif node.role == "task":
        # Jaeger on Badger matches each tag of a search against any span of a trace.
        attributes["agentic.task.outcome"] = node.outcome
    if node.outcome == "failed":
        attributes["error.type"] = node.error_type or "_OTHER"
        attributes[CLASS] = class_of(node)
    if node.estimated:
        attributes["otel_bridge.time.estimated"] = True
    if node.incomplete:
        attributes["otel_bridge.incomplete"] = True
    return attributes


def usage_attributes(node: Node) -> Attributes:
    """The attributes for a model call's tokens and cost."""
    if not (usage := node.usage):
        return {}
    attributes: Attributes = {"gen_ai.usage.output_tokens": usage.output}
    if not usage.input_unknown:
        attributes["gen_ai.usage.input_tokens"] = usage.input
        attributes["gen_ai.usage.cache_read.input_tokens"] = usage.cache_read
        # Later conventions call this cache_write, but backends read the older name.
        attributes["gen_ai.usage.cache_creation.input_tokens"] = usage.cache_write
    if any(details := _details(usage)):
        attributes.update(compress(zip(_DETAIL_NAMES, details, strict=True), details))
    if node.cost is not None:
        attributes["agentic.cost.usd"] = node.cost
    return attributes


def span_attributes(task: Task, node: Node) -> Attributes:
    """All attributes of the span for a node of a prepared task."""
    role = role_attributes(node.role, node.name, task.workflow)
    attributes = {**node.attributes, **role, **state_attributes(node)}
    if node.role == "task":
        # A list of all that a person has installed tells nothing of this task's work.
        attributes.pop("agentic.skills.offered", None)
        attributes.pop("agentic.mcp.offered", None)
    if task.session:
        attributes["session.id"] = attributes["gen_ai.conversation.id"] = task.session
    if node.usage:
        attributes |= usage_attributes(node)
    if "input.value" in attributes or "output.value" in attributes:
        add_messages(attributes)
    return attributes
