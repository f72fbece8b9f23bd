"""Failures, grouped by what failed and how."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from otel_bridge.model import Node
from otel_bridge.reports.amounts import plus, ranked, text
from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.view import View, role_name

PATTERN = Column("pattern", "Failure", "name")
ROLE = Column("role", "In", "name")
TRACES = Column("trace_ids", "Traces", "traces")

_COLUMNS = (
    PATTERN,
    ROLE,
    Column("count", "Count"),
    Column("evidence", "Evidence", "status"),
    Column("recovered", "Recovered"),
    Column("escalated", "Escalated"),
    Column("agents", "Agents", "names"),
    TRACES,
)
_NOTE = (
    "Once is noise, twice is suspicious, three times is a pattern. Recovered: the same tool, "
    "agent or dispatch succeeded later in the task."
)


@dataclass(slots=True)
class _Pattern:
    count: int = 0
    recovered: int | None = None
    escalated: int | None = None
    agents: Counter[str] = field(default_factory=Counter)
    traces: dict[str, int] = field(default_factory=dict)


def _is_echo(node: Node) -> bool:
    """Whether a node only passes on the failure of its child."""
    return any(
        child.outcome == "failed"
        and (
            child.error_type == node.error_type
            or (child.role == "dispatch" and node.role in ("stage", "tool_call"))
        )
        for child in node.children
    )


def _identities(node: Node, view: View) -> list[object]:
    """What a later node shares with this one if it is another try at the same thing."""
    if node.role != "dispatch":
        caller = view.owner[node].node if node.role in ("tool_call", "model_call") else None
        return [(node.role, node.name, caller)]
    dispatch = text(node.attributes, "agentic.dispatch.id")
    return [("agent", role_name(node.name)), *([("id", dispatch)] if dispatch else [])]


class Failures:
    def __init__(self, only: frozenset[str] = frozenset()) -> None:
        """With `only`, which is in lower case, other agents' failures are passed over."""
        self._only = only
        self._patterns: defaultdict[tuple[str, str, str], _Pattern] = defaultdict(_Pattern)
        self._judged = False

    def add(self, view: View) -> None:
        self._judged |= view.judged
        failed = [node for node in view.owner if node.outcome == "failed" and not _is_echo(node)]
        if not failed:
            return
        last_success: dict[object, int] = {}
        for node in view.owner:
            if node.outcome == "success":
                for identity in _identities(node, view):
                    last_success[identity] = max(node.start, last_success.get(identity, 0))
        escalations = view.decisions("escalation") + view.decisions("specialist_escalation")
        last_escalation = max((event.time for event in escalations), default=0)
        given_up = view.root.error_type == "dead_letter"
        for node in failed:
            agent = view.owner[node].agent
            if self._only and agent.casefold() not in self._only:
                continue
            pattern = self._patterns[node.role, role_name(node.name), node.error_type or "_OTHER"]
            pattern.count += 1
            pattern.agents[agent] += 1
            pattern.traces[view.trace_id] = view.root.start
            recovered = any(last_success.get(i, 0) >= node.end for i in _identities(node, view))
            if node is not view.root:
                pattern.recovered = plus(pattern.recovered, int(recovered))
            if view.audited:
                escalated = not recovered and (given_up or last_escalation >= node.start)
                pattern.escalated = plus(pattern.escalated, int(escalated))

    def rows(self) -> list[Row] | None:
        rows: list[Row] = [
            {
                "pattern": f"{name}: {error_type}",
                "role": role,
                "name": name,
                "error_type": error_type,
                "count": found.count,
                "evidence": ("noise", "suspicious", "pattern")[min(found.count, 3) - 1],
                "recovered": found.recovered,
                "escalated": found.escalated,
                "agents": [agent for agent, _ in ranked(found.agents)],
                "trace_ids": [trace for trace, _ in ranked(found.traces)],
            }
            for (role, name, error_type), found in sorted(self._patterns.items())
        ]
        return sorted(rows, key=lambda row: -row["count"]) if self._judged else None

    def analysis(self) -> Table:
        return Table("failures", "Failure analysis", _COLUMNS, self.rows(), _NOTE)
