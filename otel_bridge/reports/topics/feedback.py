"""Feedback loops: validation, self-critique, rounds between stages and regression checks."""

from collections import Counter

from otel_bridge.reports.amounts import Mean, commonest, flag, fraction, plus, ratio, texts, whole
from otel_bridge.reports.document import Column, Figures
from otel_bridge.reports.view import View

_PREFIX = "agentic.feedback."
# A figure, and the counter that a task's metric logs it as.
_COUNTERS = {
    "validation_runs": "pre_validation_runs",
    "errors_caught": "pre_validation_catch_count",
    "critique_runs": "self_critique_runs",
    "iterations": "cross_stage_feedback_iterations",
    "resolutions": "cross_stage_feedback_resolutions",
    "escalations": "cross_stage_escalations",
    "regression_checks": "regression_checks_run",
    "regression_checks_skipped": "regression_checks_skipped",
    "regressions": "regressions_detected",
    "regressions_fixed": "regressions_auto_fixed",
}
_COLUMNS = (
    Column("validation_runs", "Validations before writing"),
    Column("validation_pass_rate", "Validation pass rate", "rate"),
    Column("errors_caught", "Errors caught (est. cycles saved)"),
    Column("top_catches", "Top catches", "names"),
    Column("critique_runs", "Self-critiques"),
    Column("critique_catch_rate", "Self-critique catch rate", "rate"),
    Column("top_findings", "Top self-critique findings", "names"),
    Column("loops", "Loops between stages"),
    Column("mean_iterations", "Mean iterations a task", "number"),
    Column("resolution_rate", "Resolved without escalation", "rate"),
    Column("most_active_stage", "Most active stage", "name"),
    Column("regression_checks", "Regression checks"),
    Column("regression_checks_skipped", "Regression checks skipped"),
    Column("regressions", "Regressions found"),
    Column("regressions_fixed", "Regressions fixed unaided"),
)


class Feedback:
    def __init__(self) -> None:
        self._totals: dict[str, int | None] = dict.fromkeys((*_COUNTERS, "loops"))
        self._passed, self._critiques, self._iterations = Mean(), Mean(), Mean()
        self._catches: Counter[str] = Counter()
        self._findings: Counter[str] = Counter()
        self._stages: Counter[str] = Counter()

    def add(self, view: View) -> None:
        given = view.attributes
        counts = {key: whole(given, _PREFIX + logged) for key, logged in _COUNTERS.items()}
        stages = [stage.attributes for stage in view.nodes["stage"]]

        # The stages' own results stand in only where the task has no total, which would hold them.
        verdicts = [flag(stage, "agentic.stage.validation_passed") for stage in stages]
        passes = [verdict for verdict in verdicts if verdict is not None]
        rate = fraction(given, _PREFIX + "pre_validation_pass_rate")
        if rate is None:
            self._passed.add(ratio(sum(passes), len(passes)), len(passes))
        else:
            self._passed.add(rate, _weight(counts["validation_runs"]))
        if counts["validation_runs"] is None:
            counts["validation_runs"] = len(passes) or None
        catches = texts(given, _PREFIX + "pre_validation_catches") or [
            catch for stage in stages for catch in texts(stage, "agentic.stage.validation_catches")
        ]
        self._catches.update(catches)
        if counts["errors_caught"] is None:
            counts["errors_caught"] = len(catches) or None

        rate = fraction(given, _PREFIX + "self_critique_catch_rate")
        self._critiques.add(rate, _weight(counts["critique_runs"]))
        self._findings.update(texts(given, _PREFIX + "self_critique_categories"))

        loops = None
        for stage in view.nodes["stage"]:
            triggered = flag(stage.attributes, "agentic.stage.feedback_loop_triggered")
            loops = plus(loops, None if triggered is None else int(triggered))
            items = whole(stage.attributes, "agentic.stage.feedback_items_produced")
            if items or triggered:
                self._stages[stage.name] += items or 1
        if counts["iterations"] is not None:
            loops = loops or int(counts["iterations"] > 0)
            self._iterations.add(counts["iterations"] or None)
        for key, count in (counts | {"loops": loops}).items():
            self._totals[key] = plus(self._totals[key], count)

    def loops(self) -> Figures:
        totals = self._totals
        resolved, escalated = totals["resolutions"], totals["escalations"]
        ended = None if resolved is None or escalated is None else resolved + escalated
        values = {
            **totals,
            "validation_pass_rate": self._passed.value,
            "top_catches": commonest(self._catches),
            "critique_catch_rate": self._critiques.value,
            "top_findings": commonest(self._findings),
            "mean_iterations": self._iterations.value,
            "resolution_rate": ratio(resolved, ended),
            "most_active_stage": next(iter(commonest(self._stages) or ()), None),
        }
        return Figures("feedback_loops", "Feedback loops", _COLUMNS, values)


def _weight(runs: int | None) -> int:
    return 1 if runs is None else runs
