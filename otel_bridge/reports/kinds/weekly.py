"""The latest week in the logs, Monday to Sunday, against the week before."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import timedelta

from otel_bridge.reports import slo, totals
from otel_bridge.reports.amounts import ranked, ratio
from otel_bridge.reports.calendar import Window, monday
from otel_bridge.reports.document import Column, Figures, Row, Section, Table, Unit
from otel_bridge.reports.kinds import Built, Context, delegation, report, skills
from otel_bridge.reports.skill_files import SkillFiles
from otel_bridge.reports.topics import agents, failures, strategies
from otel_bridge.reports.topics.failures import PATTERN, ROLE, TRACES
from otel_bridge.reports.topics.orchestration import Orchestration
from otel_bridge.reports.words import counted, shown
from otel_bridge.reports.work import Work

_WEEK = timedelta(7)
_RETRY_RATE, _FEWEST_RETRIES = 0.25, 3
_TREND = Column("trend", "Trend", "name")
_FIGURES: tuple[tuple[str, str, Unit], ...] = (
    ("tasks", "Tasks", "count"),
    ("success_rate", "Success rate", "rate"),
    ("mean_duration_ms", "Mean task", "ms"),
    ("retries", "Retries", "count"),
    ("tool_calls", "Tool calls", "count"),
    ("tool_failure_rate", "Tool error rate", "rate"),
    ("tokens", "Tokens", "tokens"),
    ("estimated_tokens", "Est. tokens", "estimate"),
    ("estimated_cost_usd", "Estimated cost", "usd"),
    ("estimated_cost_per_task_usd", "Cost a task", "usd"),
)


def trend(now: float | None, before: float | None) -> str | None:
    if now is None or before is None:
        return None
    return "up" if now > before else "down" if now < before else "level"


def _trends(now: Work, before: Work) -> Table:
    columns = (
        Column("title", "Figure", "name"),
        Column("this_week", "This week", "varies"),
        Column("last_week", "Week before", "varies"),
        _TREND,
    )
    this = totals.figures(now.total)
    # A week with no logs may be a week whose logs were not kept, so it is no zero.
    last = totals.figures(before.total) if before.total["tasks"] else {}
    rows = [
        {
            "figure": key,
            "title": title,
            "unit": unit,
            "this_week": this[key],
            "last_week": last.get(key),
            "trend": trend(this[key], last.get(key)),
            "duration_estimated": unit == "ms"
            and bool(this["duration_estimated"] or last.get("duration_estimated")),
        }
        for key, title, unit in _FIGURES
        if this[key] is not None or last.get(key) is not None
    ]
    note = "" if totals.of_pipelines(now) else "A turn succeeds just by ending, right or wrong."
    return Table("trends", "Against the week before", columns, rows, note)


def _busiest(now: Work, runs: list[Row]) -> Figures:
    def tasks_by(column: str) -> dict[str, int] | None:
        names = (row[column] for row in now.select(column, where=f"{column} NOT NULL"))
        return dict(ranked(Counter(names))[:3]) or None

    columns = (
        Column("task_types", "Task types", "names", optional=True),
        Column("pipelines", "Pipelines", "names", optional=True),
        Column("agents", "Agents", "names", optional=True),
    )
    busiest = dict(ranked({row["agent"] or "": row["runs"] for row in runs})[:3]) or None
    values = {"task_types": tasks_by("type"), "pipelines": tasks_by("pipeline"), "agents": busiest}
    return Figures("most_used", "Most used", columns, values)


def _patterns(*weeks: list[Row] | None) -> Table:
    this, last = ({(row["role"], row["pattern"]): row for row in rows or ()} for rows in weeks)
    rows: list[Row] = []
    for key in this | last:
        row = this.get(key) or last[key]
        now, before = (
            None if logged is None else week.get(key, {}).get("count", 0)
            for logged, week in zip(weeks, (this, last), strict=True)
        )
        about = {name: row[name] for name in ("pattern", "role", "name", "error_type")}
        counts = {"this_week": now, "last_week": before, "trend": trend(now, before)}
        rows.append(about | counts | {"trace_ids": row["trace_ids"]})
    counts_shown = Column("this_week", "This week"), Column("last_week", "Week before")
    columns = (PATTERN, ROLE, *counts_shown, _TREND, TRACES)
    return Table("failures", "Failure patterns", columns, rows or weeks[0])


def _actuals(now: Work, health: Row) -> dict[str, float | None]:
    summary, drafts = totals.figures(now.total), skills.figures(skills.uses(now, SkillFiles()))
    return {
        "task_success_rate": summary["success_rate"],
        "tool_success_rate": totals.outcomes(now.total, "tool_")["success_rate"],
        "floor_compliance_rate": delegation.compliance(now),
        "first_attempt_pass_rate": drafts["first_attempt_pass_rate"],
        **{key: health[key] for key in ("dispatch_success_rate", "fallback_rate", "retry_rate")},
        "rollback_rate": None,
        "p95_task_seconds": ratio(summary["p95_duration_ms"], 1000),
        "weekly_cost_usd": summary["estimated_cost_usd"],
    }


def _advice(
    levels: Table, failed: list[Row] | None, used: list[Row], gaps: Table, insights: Figures
) -> Iterator[tuple[str, str | None, str]]:
    for row in levels.rows or ():
        if row["status"] == "missed":
            actual, target = (shown(row[key], row["unit"]) for key in ("actual", "target"))
            yield "slo", row["title"], f"At {actual}; the target is {row['bound']} {target}."
    for row in failed or ():
        if row["evidence"] == "pattern":
            where = counted(len(row["trace_ids"]), "traces")
            start = shown(row["trace_ids"][0], "trace")
            seen = f"Seen {row['count']:,} times in {where}."
            yield "pattern", row["pattern"], f"{seen} Look for the cause in {start}."
    for row in used:
        # A busy API is not the prompt's fault.
        runs, retries = row["runs"], (row["retries"] or 0) - (row["api_retries"] or 0)
        if retries >= _FEWEST_RETRIES and retries > _RETRY_RATE * runs:
            advice = f"Retries: {retries:,} in {runs:,} runs. Review its prompt."
            yield "retries", row["agent"], advice
    for row in gaps.rows or ():
        yield "onboarding", row["project"], "Work often falls back. Give it agents of its own."
    for name in insights.values["needs_review"] or ():
        yield "strategy", name, "It works under 30% of the time. Change or drop it."


def _sections(now: Work, before: Work, targets: Mapping[str, float]) -> list[Section]:
    swarm, used = Orchestration(now), agents.usage(now).rows or []
    health, gaps, failed = swarm.health(), swarm.gaps(), failures.analysis(now).rows
    levels = slo.table(targets, _actuals(now, health.values))
    (tried, insights), (earlier, _) = strategies.sections(now), strategies.sections(before)
    rates = {row["strategy"]: row["success_rate"] for row in earlier.rows or ()}
    tried.columns = (*tried.columns, _TREND)
    for row in tried.rows or ():
        row["trend"] = trend(row["success_rate"], rates.get(row["strategy"]))
    advice = [
        dict(zip(("kind", "subject", "advice"), one, strict=True))
        for one in _advice(levels, failed, used, gaps, insights)
    ]
    columns = Column("subject", "About", "name"), Column("advice", "Advice", "prose")
    return [
        *(totals.summary(now), Table("recommendations", "Recommendations", columns, advice)),
        *(_trends(now, before), _busiest(now, used), levels),
        _patterns(failed, failures.analysis(before).rows),
        *(health, gaps, swarm.parallelism(), swarm.blockers(), tried, insights),
    ]


def build(work: Work, context: Context) -> Built:
    calendar, last = work.calendar, work.last_start()
    latest = monday(calendar.local(last or context.now).date())
    weeks = calendar.window(latest, 7), calendar.window(latest - _WEEK, 7)
    since, until = work.window
    now, before = (work.within(Window(max(a, since), min(b, until))) for a, b in weeks)
    built = report("weekly", now, _sections(now, before, context.targets), totals.remarks(now))
    remarks = built.report.remarks
    if undated := work.total["undated"]:
        remarks.append(f"Left out: {counted(undated, 'tasks')} with no date.")
    if last is None:
        return built
    built.report.first_day, built.report.last_day = str(latest), str(latest + timedelta(6))
    if (last_day := calendar.dates(last).day) != built.report.last_day:
        remarks.append(f"The last task began on {last_day}, so the week may be partial.")
    if not before.total["tasks"]:
        remarks.append("No task was read for the week before, so there are no trends.")
    elif since > weeks[1].since:
        remarks.append("--since leaves out part of the week before, which skews the trends.")
    return built._replace(span=(max(weeks[0].since, 0), weeks[0].until - 1))
