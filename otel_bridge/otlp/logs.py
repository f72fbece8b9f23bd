"""The events that people search for across tasks, as log records tied to their spans."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from otel_bridge.model import Attributes, Event, Node, Task
from otel_bridge.otlp.values import key_values

_INFO = 9, "INFO"
_WARN = 13, "WARN"


class _Kind(NamedTuple):
    severity: tuple[int, str]
    title: str
    # The attributes that make up the line, as far as --content lets them leave.
    summary: tuple[str, ...]


_KINDS = {
    "agentic.decision": _Kind(
        _INFO, "decision", ("agentic.decision.type", "agentic.decision.text")
    ),
    "agentic.violation": _Kind(
        _WARN, "delegation floor violation", ("agentic.delegation.coordinator",)
    ),
    "agentic.flag": _Kind(_WARN, "flag", ("agentic.skill.name", "agentic.flag.text")),
    "gen_ai.evaluation.result": _Kind(
        _INFO,
        "evaluation",
        (
            "gen_ai.evaluation.name",
            "gen_ai.evaluation.score.value",
            "gen_ai.evaluation.score.label",
        ),
    ),
}


def records(task: Task, nodes: Sequence[Node]) -> list[dict[str, Any]]:
    """OTLP JSON records, oldest first, for the events on `nodes` of a prepared task."""
    found = [(event, node) for node in nodes for event in node.events if event.name in _KINDS]
    found.sort(key=lambda pair: pair[0].time)
    return [_record(task, node, event) for event, node in found]


def _record(task: Task, node: Node, event: Event) -> dict[str, Any]:
    kind = _KINDS[event.name]
    # Loki does not read a record's eventName, so the name is an attribute too.
    attributes: Attributes = {"event.name": event.name, "otel_bridge.source": task.source}
    for name in ("agentic.project", "agentic.task.id", "vcs.repository.name"):
        if name in task.root.attributes:
            attributes[name] = task.root.attributes[name]
    attributes |= event.attributes
    details = [str(attributes[name]) for name in kind.summary if name in attributes]
    return {
        "timeUnixNano": str(event.time),
        # Left unset, a receiver would fill in the time of the replay.
        "observedTimeUnixNano": str(event.time),
        "severityNumber": kind.severity[0],
        "severityText": kind.severity[1],
        "eventName": event.name,
        "body": {"stringValue": ": ".join([kind.title, *details])},
        "attributes": key_values(attributes),
        "traceId": task.trace_id.hex(),
        "spanId": node.id.hex(),
    }
