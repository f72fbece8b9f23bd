"""Orchestrator health: dispatches, fallbacks, fan-outs and what holds work serial."""

import re
from collections import Counter

from otel_bridge.analysis.fanout import dispatched_by, most_at_once
from otel_bridge.model import Node
from otel_bridge.reports.amounts import Mean, Results, plus, ranked, ratio, text, whole
from otel_bridge.reports.document import Column, Figures, Row, Table
from otel_bridge.reports.view import View, attempt, role_name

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


class Orchestration:
    def __init__(self) -> None:
        self._dispatches, self._fan_outs = Results(), Results()
        self._levels: Counter[str] = Counter()
        self._modes: Counter[str] = Counter()
        self._blockers: Counter[str] = Counter()
        # Only audit ledgers log fallbacks, so only their dispatches are the rate's base.
        self._audited: Counter[str] = Counter()
        self._fallbacks: Counter[str] = Counter()
        self._counts: dict[str, int | None] = {}
        self._retried, self._instances, self._looped = Mean(), Mean(), Mean()
        self._widest: int | None = None

    def _count(self, key: str, amount: int | None) -> None:
        self._counts[key] = plus(self._counts.get(key), amount)

    def add(self, view: View) -> None:
        dispatches = view.nodes["dispatch"]
        if dispatches or view.logs_tools:
            self._count("dispatches", len(dispatches))
        for node in dispatches:
            self._dispatches.add(node)
            if level := text(node.attributes, _LEVEL):
                self._levels[level] += 1
            if mode := text(node.attributes, _PARALLELISM):
                self._modes[mode] += 1
            if (number := attempt(node)) is not None:
                self._retried.add(number > 1)
                self._count("cascades", int(number == 3))
        for caller in (view.root, *dispatches):
            if below := dispatched_by(caller):
                self._widest = max(self._widest or 0, most_at_once(below))
        self._add_blockers(view)
        for stage in view.nodes["stage"]:
            if _IMPLEMENTATION.search(stage.name):
                self._add_phase(stage, view.audited)
        if view.audited:
            self._add_audit(view)

    def _add_blockers(self, view: View) -> None:
        # An orchestrator's line counts unless its dispatch's own rows say the same thing.
        lines = [
            event.attributes
            for event, node in view.events["agentic.orchestration"]
            if _PARALLELISM not in node.attributes
        ]
        for given in [node.attributes for node in view.nodes["dispatch"]] + lines:
            if given.get(_PARALLELISM) == "serial":
                self._blockers[text(given, "agentic.dispatch.serial_blocker") or ""] += 1

    def _add_phase(self, stage: Node, audited: bool) -> None:
        below = [node for node in stage.walk() if node.role == "dispatch"]
        if not below:
            return
        self._instances.add(sum((attempt(node) or 1) == 1 for node in below) or 1)
        instances = any(node.attributes.get(_LEVEL) == "L4" for node in below)
        if instances or any(most_at_once(dispatched_by(node)) > 1 for node in (stage, *below)):
            self._fan_outs.add(stage)
        if audited:
            roles = (_REVIEWER, _QA)
            self._looped.add(all(any(role.search(n.name) for n in below) for role in roles))

    def _add_audit(self, view: View) -> None:
        project = view.project or ""
        self._audited[project] += len(view.nodes["dispatch"])
        self._fallbacks[project] += view.fallbacks
        folders = whole(view.attributes, "agentic.task.folder_count") or 0
        self._count(
            "multi_folder_tasks", int(folders > 1 or bool(view.decisions("folder_resolution")))
        )
        self._count("partial_loops", len(view.decisions("loop_partial")))
        cleanups = view.decisions("cleanup_audit")
        self._count("cleanups", len(cleanups))
        for event in cleanups:
            # The decision has no outcome of its own, so it takes that of its agent's last run.
            agent = role_name(text(event.attributes, "agentic.decision.agent") or "")
            runs = [run.node for run in view.runs if run.agent == agent]
            last = max(runs, key=lambda node: node.end, default=None)
            if last and last.outcome != "unknown":
                self._count("cleanups_failed", int(last.outcome == "failed"))

    def health(self) -> Figures:
        counts = self._counts
        fallbacks = self._fallbacks.total() if self._fallbacks else None
        values = {
            "dispatches": counts.get("dispatches"),
            "dispatches_by_level": dict(sorted(self._levels.items())) or None,
            "dispatch_success_rate": self._dispatches.success_rate,
            "retry_rate": self._retried.value,
            "fallbacks": fallbacks,
            "fallback_rate": ratio(fallbacks, self._audited.total()),
            **{key: counts.get(key) for key in ("cascades", "multi_folder_tasks", "cleanups")},
            "cleanups_failed": 0 if counts.get("cleanups") == 0 else counts.get("cleanups_failed"),
        }
        return Figures("orchestrator", "Orchestrator health", _HEALTH, values)

    def parallelism(self) -> Figures:
        phases = round(self._instances.weight)
        values = {
            "most_at_once": self._widest,
            "parallel_dispatches": self._modes["parallel"] if self._modes else None,
            "serial_dispatches": self._modes["serial"] if self._modes else None,
            "implementation_phases": phases or None,
            "mean_instances": self._instances.value,
            "fan_out_rate": ratio(self._fan_outs.count, phases),
            "fan_out_success_rate": self._fan_outs.success_rate,
            # Teams ask for it, but no log format has a field for a rollback.
            "rollback_rate": None,
            "review_loop_rate": self._looped.value,
            "partial_loops": self._counts.get("partial_loops"),
        }
        return Figures("parallelism", "Parallelism", _PARALLEL, values)

    def blockers(self) -> Table:
        columns = (Column("reason", "Reason", "prose"), Column("dispatches", "Dispatches"))
        rows = [{"reason": why or None, "dispatches": n} for why, n in ranked(self._blockers)]
        logged = rows or self._modes
        return Table("serial_blockers", "Serial blockers", columns, rows if logged else None)

    def gaps(self) -> Table:
        columns = (
            Column("project", "Project", "name"),
            Column("dispatches", "Dispatch attempts"),
            Column("fallbacks", "Fallbacks"),
            Column("fallback_rate", "Fallback rate", "rate"),
        )
        rows: list[Row] = [
            {
                "project": project or None,
                "dispatches": self._audited[project] or None,
                "fallbacks": fallbacks,
                "fallback_rate": ratio(fallbacks, self._audited[project]),
            }
            for project, fallbacks in ranked(self._fallbacks)
            if fallbacks > _GAP_ABOVE * self._audited[project]
        ]
        note = "Projects where over 30% of dispatches went to a fallback agent."
        known = rows if self._fallbacks else None
        return Table("onboarding_gaps", "Onboarding gaps", columns, known, note)
