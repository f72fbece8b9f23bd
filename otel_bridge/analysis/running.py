"""Tasks that are still at work. They are never sent, so only questions see them so."""

from typing import NamedTuple

from otel_bridge.analysis.figures import number, whole
from otel_bridge.analysis.runs import runs_in
from otel_bridge.model import SECOND, Node, Task


def is_running(task: Task, now: int, settle: int) -> bool:
    """Its log shows no end, and has not been silent for so long that it counts as finished."""
    if task.finished or now >= task.last_seen + settle:
        return False
    # A turn that has answered may still have a subagent at work in the background.
    agents = (node for node in task.root.walk() if node.role == "dispatch" and node.incomplete)
    return any(node.outcome in ("unknown", "running") for node in (task.root, *agents))


def run_until(task: Task, now: int) -> None:
    """Before a task is prepared, mark what is open in it as running, and move its clock on."""
    for node in task.root.walk():
        if node is task.root or (node.incomplete and node.outcome == "unknown"):
            node.outcome = "running"
            if not task.undated:
                node.end = max(node.end, now)


def open_calls(root: Node) -> list[Node]:
    """The tool calls and checks that have no result yet and wait for no other, oldest first."""
    calls = (node for node in root.walk() if node.role in ("tool_call", "check"))
    waiting = (n for n in calls if n.incomplete and n.outcome in ("unknown", "running"))
    own = (call for call in waiting if not any(child.incomplete for child in call.children))
    return sorted(own, key=lambda call: call.start)


def context_size(root: Node) -> tuple[int | None, int | None]:
    """The tokens in the main agent's context at its last call, and the limit if that is logged."""
    for call in reversed(runs_in(root)[0].models):
        if call.usage and call.usage.input and not call.usage.whole_run:
            return call.usage.input, whole(call.attributes, "agentic.context.limit_tokens")
    return None, None


class PlanUse(NamedTuple):
    """How much of one of a subscription's limits is used."""

    window_minutes: int | None
    used_percent: float
    resets_at: int | None


def plan_use(root: Node) -> list[PlanUse]:
    """As the task's log last gave it, the shorter window first."""
    found = []
    for window in ("agentic.plan.primary", "agentic.plan.secondary"):
        if (used := number(root.attributes, f"{window}.used_percent")) is not None:
            resets = whole(root.attributes, f"{window}.resets_at")
            minutes = whole(root.attributes, f"{window}.window_minutes")
            found.append(PlanUse(minutes, used, resets and resets * SECOND))
    return found
