"""Tasks from `factory_runs`, `gate_events` and the agent runs that no hook event accounts for."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.jsonl import repair
from otel_bridge.model import MILLISECOND, UNDATED, Link, Node, Outcome, Task
from otel_bridge.readers.database import rows
from otel_bridge.readers.judgements import given, judge, label
from otel_bridge.sources.factory.agents import AgentRun, estimates, json_cell, timed

NAME = "factory"
SERVICE = "claude-code"
# A person who turns a plan down has not made anything fail.
_GATE_OUTCOMES: dict[str | None, Outcome] = {
    "approved": "success",
    "rejected": "cancelled",
    "skipped": "skipped",
}


@dataclass(slots=True)
class _Run:
    row: Fields | None = None
    agents: list[AgentRun] = field(default_factory=list)
    gates: list[Node] = field(default_factory=list)


def _gate(row: Fields) -> Node:
    name, action = label(row.text("gate_name") or "gate", "gate"), row.word("action")
    time, wait = row.time("timestamp"), row.integer("wait_duration_ms")
    key = f"factory:gate:{row.text('run_id')}:{row.line}:{time}"
    start = max(time - max(wait or 0, 0) * MILLISECOND, 1) if time else UNDATED
    node = Node("check", key, name, start, time or UNDATED, _GATE_OUTCOMES.get(action, "unknown"))
    node.estimated = time is None or wait is None
    node.attributes = given(
        {
            "agentic.gate.action": label(action or "", "other"),
            "agentic.gate.comment": row.text("comment"),
            "agentic.gate.wait_ms": wait,
        }
    )
    return node


def _describe(root: Node, row: Fields, agents: list[AgentRun]) -> None:
    started = timed(row, root, "total_duration_ms")
    # The time keeps apart two factories that number their runs alike.
    root.key = f"factory:run:{row.text('run_id')}:{started}"
    config = json_cell(row, "gate_config")
    modes = config.items() if isinstance(config, dict) else ()
    root.attributes |= given(
        {
            "agentic.factory.feature": row.text("feature"),
            "agentic.factory.logged_cost_usd": row.number("total_cost_usd") or None,
            "agentic.gate.config": [
                label(repair(f"{gate}={mode}"), "other")
                for gate, mode in modes
                if isinstance(mode, str | bool)
            ],
        }
    )
    # The totals repeat the agents' figures, so beside those they would count twice.
    if not any(agent.estimates or agent.transcript.recounted for agent in agents):
        sums = row.integer("total_input_tokens") or 0, row.integer("total_output_tokens") or 0
        root.attributes |= estimates(*sums)
    if verdict := row.word("overall_verdict"):
        judge(root, verdict)


def _verdict(root: Node) -> Iterator[Node]:
    """A run that waits at a gate may be sent before its end, so the verdict needs its own span."""
    if verdict := root.attributes.get("agentic.verdict"):
        node = Node("check", f"{root.key}:verdict", "verdict", root.end, root.end, "unknown")
        judge(node, str(verdict))
        yield node


def _dispatches(agents: list[AgentRun], task_key: str) -> None:
    attempts: dict[tuple[str, int], Node] = {}
    for agent in agents:
        node = agent.node
        node.attributes, node.children = agent.attributes, agent.transcript.calls
        if node.estimated and agent.transcript.start:
            node.start = min(node.start, agent.transcript.start)
        if agent.verdict:
            judge(node, agent.verdict)
        if earlier := attempts.get((node.name, agent.retries - 1)):
            node.links.append(Link(task_key, earlier.key, "retry_of"))
        attempts[node.name, agent.retries] = node


def _stages(agents: list[AgentRun]) -> Iterator[Node]:
    """A stage for each stretch of one phase: a run that loops comes back to its phases."""
    for phase, members in groupby(agents, lambda agent: agent.phase):
        nodes = [agent.node for agent in members]
        if phase is None:
            yield from nodes
            continue
        start, end = min(node.start for node in nodes), max(node.end for node in nodes)
        stage = Node("stage", f"{nodes[0].key}:phase", phase, start, end, children=nodes)
        latest = {node.name: node for node in nodes}.values()
        telling = next((node for node in latest if node.outcome == "failed"), nodes[-1])
        stage.outcome, stage.error_type = telling.outcome, telling.error_type
        stage.estimated = any(node.estimated for node in nodes)
        stage.incomplete = any(node.incomplete for node in nodes)
        yield stage


def _task(run_id: str | None, run: _Run) -> Task:
    root = Node("task", "", NAME, 0, 0, "unknown")
    parts = [agent.node for agent in run.agents] + run.gates
    if run.row:
        _describe(root, run.row, run.agents)
    else:
        root.key = f"{min(parts[:1] + run.gates[:1], key=lambda node: node.end).key}:run"
    _dispatches(run.agents, root.key)
    dated = [node for node in ([root] if run.row else []) + parts if node.start != UNDATED]
    first = min((node.start for node in dated), default=UNDATED)
    last = max((node.end for node in dated), default=UNDATED)
    for node in parts:
        if node.start == UNDATED:
            node.start, node.end = first, first + node.duration
    if not run.row or root.estimated:
        root.start, root.end, root.estimated = first, last, True
    root.children = [*_stages(run.agents), *run.gates, *_verdict(root)]
    root.attributes |= given(
        {
            "agentic.task.id": run_id or f"row-{first // MILLISECOND}",
            "agentic.task.type": "factory_run",
            "agentic.factory.run_id": run_id if run.row else None,
        }
    )
    over = run.row is not None or run_id is None
    finished = over and not any(node.incomplete for node in (root, *parts))
    # Without a run of its own, the hook has put the Claude Code session in this column.
    session = run_id if run_id and not run.row and not run_id.startswith("run") else None
    return Task(root, NAME, SERVICE, last, finished, workflow=True, session=session)


def run_tasks(
    connection: sqlite3.Connection, file: str, agents: list[AgentRun], diagnostics: Diagnostics
) -> list[Task]:
    runs: dict[str, _Run] = defaultdict(_Run)
    loose: list[_Run] = []

    def run_of(run_id: str | None) -> _Run:
        if run_id:
            return runs[run_id]
        loose.append(_Run())
        return loose[-1]

    for row in rows(connection, "factory_runs", file, diagnostics):
        if not row.text("run_id"):
            row.bad("the run has no run_id")
        elif (run := run_of(row.text("run_id"))).row:
            diagnostics.skip("repeated rows")
        else:
            run.row = row
    for agent in agents:
        run_of(agent.run_id).agents.append(agent)
    for row in rows(connection, "gate_events", file, diagnostics):
        run_of(row.text("run_id")).gates.append(_gate(row))
    return [_task(*item) for item in runs.items()] + [_task(None, run) for run in loose]
