"""Orchestrator health: dispatches, fallbacks, fan-outs and what holds work serial."""

import re
from collections import Counter
from collections.abc import Iterable

from otel_bridge.analysis.attribution import Attribution, role_name
from otel_bridge.analysis.fanout import dispatched_by, most_at_once
from otel_bridge.analysis.figures import attempt, decisions, fallbacks, text, total_of, whole
from otel_bridge.model import Event, Node
from otel_bridge.reports.amounts import mean, ranked, ratio, success_rate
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


def _dispatches(root: Node) -> list[Node]:
    return [node for node in root.walk() if node.role == "dispatch"]


def _cleanup_failed(task: Attribution, decision: Event) -> bool | None:
    """The decision has no outcome of its own, so it takes that of its agent's last run."""
    agent = role_name(text(decision.attributes, "agentic.decision.agent") or "")
    runs = (node for node, turn in task.turns.items() if turn.agent == agent)
    last = max(runs, key=lambda node: node.end, default=None)
    return last.outcome == "failed" if last and last.outcome != "unknown" else None


class Orchestration:
    def __init__(self, work: Work) -> None:
        chosen = work.select("DISTINCT t.id, audited", "spans", "(audited OR role = 'dispatch')")
        audited = {row["id"]: row["audited"] for row in chosen}
        trees = work.trees(audited, "none" if work.content == "none" else "audit")
        tasks = {key: Attribution([*task.root.walk()]) for key, task in trees}
        self._nodes = [node for task in tasks.values() for node in task.nodes]
        self._dispatches = [node for node in self._nodes if node.role == "dispatch"]
        # Only audit ledgers log fallbacks, so only their dispatches are the rate's base.
        self._ledgers = [task for key, task in tasks.items() if audited[key]]
        self._logs_dispatches = self._dispatches or work.total["logs_tools"]

    def _decided(self, kind: str) -> int | None:
        return total_of(len(decisions(task.events, kind)) for task in self._ledgers)

    def health(self) -> Figures:
        dispatches, ledgers = self._dispatches, self._ledgers
        tries = [number for number in map(attempt, dispatches) if number is not None]
        fallen = total_of(len(fallbacks(task.events)) for task in ledgers)
        cleanups = [
            _cleanup_failed(task, decision)
            for task in ledgers
            for decision in decisions(task.events, "cleanup_audit")
        ]
        values = {
            "dispatches": len(dispatches) if self._logs_dispatches else None,
            "dispatches_by_level": dict(sorted(_told(dispatches, _LEVEL).items())) or None,
            "dispatch_success_rate": _success(dispatches),
            "retry_rate": mean(number > 1 for number in tries),
            "fallbacks": fallen,
            "fallback_rate": ratio(fallen, sum(len(_dispatches(task.root)) for task in ledgers)),
            "cascades": total_of(number == 3 for number in tries),
            "multi_folder_tasks": total_of(
                (whole(task.root.attributes, "agentic.task.folder_count") or 0) > 1
                or bool(decisions(task.events, "folder_resolution"))
                for task in ledgers
            ),
            "cleanups": self._decided("cleanup_audit"),
            "cleanups_failed": 0 if ledgers and not cleanups else total_of(cleanups),
        }
        return Figures("orchestrator", "Orchestrator health", _HEALTH, values)

    def parallelism(self) -> Figures:
        modes = _told(self._dispatches, _PARALLELISM)
        audited = {node for task in self._ledgers for node in task.nodes}
        widths = {n: most_at_once(below) for n in self._nodes if (below := dispatched_by(n))}
        phases = {
            stage: _dispatches(stage)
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
                if stage in audited
            ),
            "partial_loops": self._decided("loop_partial"),
        }
        columns = [column._replace(optional=not phases) for column in _PARALLEL]
        return Figures("parallelism", "Parallelism", columns, values)

    def blockers(self) -> Table:
        # An orchestrator's line counts unless its dispatch's own rows say the same thing.
        told = [node.attributes for node in self._dispatches if _PARALLELISM in node.attributes]
        lines = [
            event.attributes
            for node in self._nodes
            for event in node.events
            if event.name == "agentic.orchestration" and _PARALLELISM not in node.attributes
        ]
        reasons = Counter(
            text(given, "agentic.dispatch.serial_blocker") or ""
            for given in told + lines
            if given.get(_PARALLELISM) == "serial"
        )
        rows = [{"reason": why or None, "dispatches": n} for why, n in ranked(reasons)]
        return Table(
            "serial_blockers", "Serial blockers", _BLOCKERS, rows if rows or told else None
        )

    def gaps(self) -> Table:
        tried, fallen = Counter[str | None](), Counter[str | None]()
        for task in self._ledgers:
            project = text(task.root.attributes, "agentic.project")
            tried[project] += len(_dispatches(task.root))
            fallen[project] += len(fallbacks(task.events))
        rows: list[Row] = [
            {
                "project": project,
                "dispatches": tried[project] or None,
                "fallbacks": count,
                "fallback_rate": ratio(count, tried[project]),
            }
            for project, count in fallen.items()
            if count > _GAP_ABOVE * tried[project]
        ]
        rows.sort(key=lambda row: (-row["fallbacks"], row["project"] or ""))
        note = "Projects where over 30% of dispatches went to a fallback agent."
        return Table(
            "onboarding_gaps", "Onboarding gaps", _GAPS, rows if self._ledgers else None, note
        )
