"""Orchestrator health: dispatches, fallbacks, fan-outs and what holds work serial."""

import re
from collections import Counter
from collections.abc import Iterable

from otel_bridge.analysis.attribution import role_name
from otel_bridge.analysis.fanout import dispatched_by, most_at_once
from otel_bridge.analysis.figures import attempt, text, total_of, whole
from otel_bridge.model import Node
from otel_bridge.reports.amounts import grouped, mean, ranked, ratio, success_rate
from otel_bridge.reports.document import Column, Figures, Row, Table
from otel_bridge.reports.work import Work

_GAP_ABOVE = 0.3
_PARALLELISM, _LEVEL = "agentic.dispatch.parallelism", "agentic.dispatch.level"
_IMPLEMENTATION = re.compile(r"impl", re.I)
_REVIEWER, _QA = re.compile(r"review", re.I), re.compile(r"\bqa(\b|_)", re.I)

_HEALTH = (
    Column("dispatches", "Dispatch attempts"),
    Column("dispatches_by_level", "By level", "names"),
    Column("dispatch_success_rate", "Dispatch success rate", "rate"),
    Column("retry_rate", "Retry rate", "rate"),
    Column("fallbacks", "Fallbacks"),
    Column("fallback_rate", "Fallback rate", "rate"),
    Column("cascades", "Cascades (a third attempt)"),
    Column("multi_folder_tasks", "Tasks in several folders"),
    Column("cleanups", "Clean-ups"),
    Column("cleanups_failed", "Clean-ups failed"),
)
_PARALLEL = (
    Column("most_at_once", "Most agents at once"),
    Column("parallel_dispatches", "Logged as parallel"),
    Column("serial_dispatches", "Logged as serial"),
    Column("implementation_phases", "Implementation phases"),
    Column("mean_instances", "Mean instances a phase", "number"),
    Column("fan_out_rate", "Phases that fanned out", "rate"),
    Column("fan_out_success_rate", "Fan-outs that succeeded", "rate"),
    Column("rollback_rate", "Fan-outs rolled back", "rate"),
    Column("review_loop_rate", "Phases with reviewer and QA", "rate"),
    Column("partial_loops", "Loops that lacked a role"),
)
_BLOCKERS = (Column("reason", "Reason", "prose"), Column("dispatches", "Dispatches"))
_GAPS = (
    *(Column("project", "Project", "name"), Column("dispatches", "Dispatch attempts")),
    *(Column("fallbacks", "Fallbacks"), Column("fallback_rate", "Fallback rate", "rate")),
)


def _success(nodes: Iterable[Node]) -> float | None:
    ended = Counter(node.outcome for node in nodes)
    return success_rate(ended["success"], ended["failed"], ended["unknown"])


def _told(nodes: Iterable[Node], key: str) -> Counter[str]:
    return Counter(filter(None, (text(node.attributes, key) for node in nodes)))


class Orchestration:
    def __init__(self, work: Work) -> None:
        self._work = work
        # The roots, stages and dispatches, each below the nearest of them, without the calls.
        self._nodes: dict[int, Node] = {}
        self._audited: dict[Node, bool] = {}
        stack: list[tuple[int, Node]] = []
        for row in work.spans("(x.id = t.id OR role IN ('stage', 'dispatch'))"):
            node = Node(row["role"], "", row["name"], row["start"], row["end"], row["outcome"])
            node.attributes = row["attributes"]
            while stack and (row["id"] == row["task"] or stack[-1][0] < row["id"]):
                stack.pop()
            if stack:
                stack[-1][1].children.append(node)
            stack.append((row["last"], node))
            self._nodes[row["id"]], self._audited[node] = node, row["audited"]
        self._dispatches = [node for node in self._nodes.values() if node.role == "dispatch"]
        # Only audit ledgers log fallbacks, so only their dispatches are the rate's base.
        self._ledgers = work.select("t.id, fallbacks, project", "places", "audited AND x.id = t.id")
        for task in self._ledgers:
            task["dispatches"] = [n.role for n in self._nodes[task["id"]].walk()].count("dispatch")
        decisions = work.events("agentic.decision")
        self._decisions = [one for one in decisions if self._audited[self._nodes[one["task"]]]]

    def _decided(self, kind: str) -> list[Row]:
        return [d for d in self._decisions if d["attributes"].get("agentic.decision.type") == kind]

    def _cleanups_failed(self) -> int | None:
        """The decision has no outcome of its own, so it takes that of its agent's last run."""
        runs = self._work.select("t.id AS task, x.id, agent", "runs", "audited AND whole")
        by_agent, failed = grouped(runs, "task", "agent"), []
        for decision in (cleanups := self._decided("cleanup_audit")):
            agent = role_name(text(decision["attributes"], "agentic.decision.agent") or "")
            own = (
                self._nodes.get(run["id"]) for run in by_agent.get((decision["task"], agent), ())
            )
            last = max(filter(None, own), key=lambda node: node.end, default=None)
            failed.append(last.outcome == "failed" if last and last.outcome != "unknown" else None)
        return 0 if self._ledgers and not cleanups else total_of(failed)

    def health(self) -> Figures:
        dispatches, ledgers = self._dispatches, self._ledgers
        tries = [number for number in map(attempt, dispatches) if number is not None]
        fallbacks = total_of(task["fallbacks"] for task in ledgers)
        resolved = {decision["task"] for decision in self._decided("folder_resolution")}
        folders = {
            t["id"]: whole(self._nodes[t["id"]].attributes, "agentic.task.folder_count")
            for t in ledgers
        }
        values = {
            "dispatches": len(dispatches) if dispatches or self._work.total["logs_tools"] else None,
            "dispatches_by_level": dict(sorted(_told(dispatches, _LEVEL).items())) or None,
            "dispatch_success_rate": _success(dispatches),
            "retry_rate": mean(number > 1 for number in tries),
            "fallbacks": fallbacks,
            "fallback_rate": ratio(fallbacks, sum(task["dispatches"] for task in ledgers)),
            "cascades": total_of(number == 3 for number in tries),
            "multi_folder_tasks": total_of(
                (n or 0) > 1 or t in resolved for t, n in folders.items()
            ),
            "cleanups": len(self._decided("cleanup_audit")) if ledgers else None,
            "cleanups_failed": self._cleanups_failed(),
        }
        return Figures("orchestrator", "Orchestrator health", _HEALTH, values)

    def parallelism(self) -> Figures:
        nodes, modes = self._nodes.values(), _told(self._dispatches, _PARALLELISM)
        widths = {node: most_at_once(below) for node in nodes if (below := dispatched_by(node))}
        phases = {
            stage: [node for node in stage.walk() if node.role == "dispatch"]
            for stage in widths
            if stage.role == "stage" and _IMPLEMENTATION.search(stage.name)
        }
        fan_outs = [
            stage
            for stage, below in phases.items()
            if _told(below, _LEVEL)["L4"] or any(widths.get(n, 0) > 1 for n in (stage, *below))
        ]
        firsts = (sum((attempt(node) or 1) == 1 for node in below) for below in phases.values())
        values = {
            "most_at_once": max(widths.values(), default=None),
            "parallel_dispatches": modes["parallel"] if modes else None,
            "serial_dispatches": modes["serial"] if modes else None,
            "implementation_phases": len(phases) or None,
            "mean_instances": mean(count or 1 for count in firsts),
            "fan_out_rate": ratio(len(fan_outs), len(phases)),
            "fan_out_success_rate": _success(fan_outs),
            # Teams ask for it, but no log format has a field for a rollback.
            "rollback_rate": None,
            "review_loop_rate": mean(
                all(any(role.search(node.name) for node in below) for role in (_REVIEWER, _QA))
                for stage, below in phases.items()
                if self._audited[stage]
            ),
            "partial_loops": len(self._decided("loop_partial")) if self._ledgers else None,
        }
        return Figures("parallelism", "Parallelism", _PARALLEL, values)

    def blockers(self) -> Table:
        # An orchestrator's line counts unless its dispatch's own rows say the same thing.
        told = {key for key, node in self._nodes.items() if _PARALLELISM in node.attributes}
        lines = (e for e in self._work.events("agentic.orchestration") if e["id"] not in told)
        reasons = Counter(
            text(given, "agentic.dispatch.serial_blocker") or ""
            for given in [n.attributes for n in self._dispatches] + [e["attributes"] for e in lines]
            if given.get(_PARALLELISM) == "serial"
        )
        rows = [{"reason": why or None, "dispatches": n} for why, n in ranked(reasons)]
        return Table(
            "serial_blockers", "Serial blockers", _BLOCKERS, rows if rows or told else None
        )

    def gaps(self) -> Table:
        rows: list[Row] = []
        for (project,), own in grouped(self._ledgers, "project").items():
            tried, fallen = (sum(task[key] for task in own) for key in ("dispatches", "fallbacks"))
            if fallen > _GAP_ABOVE * tried:
                cells = project, tried or None, fallen, ratio(fallen, tried)
                rows.append({column.key: cell for column, cell in zip(_GAPS, cells, strict=True)})
        rows.sort(key=lambda row: (-row["fallbacks"], row["project"] or ""))
        note = "Projects where over 30% of dispatches went to a fallback agent."
        return Table(
            "onboarding_gaps", "Onboarding gaps", _GAPS, rows if self._ledgers else None, note
        )
