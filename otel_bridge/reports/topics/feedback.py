"""Feedback loops: validation, self-critique, rounds between stages and regression checks."""

from collections import Counter

from otel_bridge.analysis.figures import texts, total_of, whole
from otel_bridge.reports.amounts import commonest, flag, fraction, grouped, mean, ratio, weighted
from otel_bridge.reports.document import Column, Figures, Row
from otel_bridge.reports.work import Work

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


def _of_task(spans: list[Row], active: Counter[str]) -> Row:
    """The stages' own results stand in only where the task has no total, which would hold them."""
    given = spans[0]["attributes"]
    stages = [(span["name"], span["attributes"]) for span in spans if span["role"] == "stage"]
    row: Row = {key: whole(given, _PREFIX + logged) for key, logged in _COUNTERS.items()}
    verdicts = [flag(stage, "agentic.stage.validation_passed") for _, stage in stages]
    judged = len(verdicts) - verdicts.count(None)
    rate = fraction(given, _PREFIX + "pre_validation_pass_rate")
    row["passed"] = (mean(verdicts), judged) if rate is None else (rate, row["validation_runs"])
    row["critiques"] = fraction(given, _PREFIX + "self_critique_catch_rate"), row["critique_runs"]
    row["findings"] = texts(given, _PREFIX + "self_critique_categories")
    row["catches"] = texts(given, _PREFIX + "pre_validation_catches") or [
        catch for _, stage in stages for catch in texts(stage, "agentic.stage.validation_catches")
    ]
    for key, count in (("validation_runs", judged), ("errors_caught", len(row["catches"]))):
        row[key] = count or None if row[key] is None else row[key]
    triggers = [flag(stage, "agentic.stage.feedback_loop_triggered") for _, stage in stages]
    for (name, stage), triggered in zip(stages, triggers, strict=True):
        active[name] += whole(stage, "agentic.stage.feedback_items_produced") or bool(triggered)
    row["loops"] = total_of(triggers)
    if row["iterations"] is not None:
        row["loops"] = row["loops"] or int(row["iterations"] > 0)
    return row


def loops(work: Work) -> Figures:
    active: Counter[str] = Counter()
    spans = work.spans("(audited OR pipeline NOT NULL) AND (x.id = t.id OR role = 'stage')")
    tasks = [_of_task(own, active) for own in grouped(spans, "task").values()]
    totals = {key: total_of(task[key] for task in tasks) for key in (*_COUNTERS, "loops")}
    resolved, escalated = totals["resolutions"], totals["escalations"]
    ended = None if resolved is None or escalated is None else resolved + escalated
    values = {
        **totals,
        "validation_pass_rate": weighted(task["passed"] for task in tasks),
        "top_catches": commonest(Counter(one for task in tasks for one in task["catches"])),
        "critique_catch_rate": weighted(task["critiques"] for task in tasks),
        "top_findings": commonest(Counter(one for task in tasks for one in task["findings"])),
        "mean_iterations": mean(task["iterations"] or None for task in tasks),
        "resolution_rate": ratio(resolved, ended),
        "most_active_stage": next(iter(commonest(+active) or ()), None),
    }
    return Figures("feedback_loops", "Feedback loops", _COLUMNS, values)
