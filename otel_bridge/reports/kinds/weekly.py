"""The latest week in the logs, Monday to Sunday, against the week before."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta

from otel_bridge.reports import slo
from otel_bridge.reports.amounts import Results, commonest, ratio
from otel_bridge.reports.calendar import monday
from otel_bridge.reports.document import Column, Figures, Row, Section, Table, Unit
from otel_bridge.reports.kinds import Built, Context
from otel_bridge.reports.tally import Tally
from otel_bridge.reports.topics.failures import PATTERN, ROLE, TRACES
from otel_bridge.reports.topics.strategies import trend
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
    ("tokens", "Tokens", "tokens"),
    ("estimated_tokens", "Est. tokens", "estimate"),
    ("estimated_cost_usd", "Estimated cost", "usd"),
)


def _trends(now: Tally, before: Tally) -> Table:
    columns = (
        Column("title", "Figure", "name"),
        Column("this_week", "This week", "varies"),
        Column("last_week", "Week before", "varies"),
        _TREND,
    )
    this = now.totals.values()
    # A week with no logs may be a week whose logs were not kept, so it is no zero.
    last = before.totals.values() if before.tasks.rows else {}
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
    return Table("trends", "Against the week before", columns, rows)


def _busiest(now: Tally) -> Figures:
    columns = (
        Column("task_types", "Task types", "names"),
        Column("pipelines", "Pipelines", "names"),
        Column("agents", "Agents", "names"),
    )
    runs = {row["agent"]: row["runs"] for row in now.agents.rows()}
    values = {
        column.key: {name: counts[name] for name in commonest(counts) or ()} or None
        for column, counts in zip(
            columns, (now.tasks.types, now.tasks.pipelines, runs), strict=True
        )
    }
    return Figures("most_used", "Most used", columns, values)


def _patterns(now: Tally, before: Tally) -> Table:
    weeks = now.failures.rows(), before.failures.rows()
    this, last = ({(row["role"], row["pattern"]): row for row in rows or ()} for rows in weeks)
    rows: list[Row] = []
    for key, row in (this | {key: row for key, row in last.items() if key not in this}).items():
        counts = [
            None if logged is None else week[key]["count"] if key in week else 0
            for logged, week in zip(weeks, (this, last), strict=True)
        ]
        rows.append(
            {
                **{name: row[name] for name in ("pattern", "role", "name", "error_type")},
                "this_week": counts[0],
                "last_week": counts[1],
                "trend": trend(counts[0], counts[1]),
                "trace_ids": row["trace_ids"],
            }
        )
    counts_shown = Column("this_week", "This week"), Column("last_week", "Week before")
    columns = (PATTERN, ROLE, *counts_shown, _TREND, TRACES)
    return Table("failures", "Failure patterns", columns, rows or weeks[0])


def _actuals(now: Tally) -> dict[str, float | None]:
    health, summary = now.orchestration.health().values, now.totals.values()
    return {
        "task_success_rate": summary["success_rate"],
        "dispatch_success_rate": health["dispatch_success_rate"],
        "tool_success_rate": Results.of(now.totals.of("tools")).success_rate,
        "floor_compliance_rate": now.delegation.all.row()["compliance_rate"],
        "first_attempt_pass_rate": now.skills.all.row()["first_attempt_pass_rate"],
        "fallback_rate": health["fallback_rate"],
        "retry_rate": health["retry_rate"],
        "rollback_rate": now.orchestration.parallelism().values["rollback_rate"],
        "p95_task_seconds": ratio(summary["p95_duration_ms"], 1000),
        "weekly_cost_usd": summary["estimated_cost_usd"],
    }


def _advice(now: Tally, levels: Table) -> Iterator[tuple[str, str | None, str]]:
    for row in levels.rows or ():
        if row["status"] == "missed":
            actual, target = (shown(row[key], row["unit"]) for key in ("actual", "target"))
            yield "slo", row["title"], f"At {actual}; the target is {row['bound']} {target}."
    for row in now.failures.rows() or ():
        if row["evidence"] == "pattern":
            where = counted(len(row["trace_ids"]), "traces")
            start = shown(row["trace_ids"][0], "trace")
            seen = f"Seen {row['count']:,} times in {where}."
            yield "pattern", row["pattern"], f"{seen} Look for the cause in {start}."
    for row in now.agents.rows():
        # A busy API is not the prompt's fault.
        runs, retries = row["runs"], (row["retries"] or 0) - (row["api_retries"] or 0)
        if retries >= _FEWEST_RETRIES and retries > _RETRY_RATE * runs:
            yield (
                "retries",
                row["agent"],
                f"Retries: {retries:,} in {runs:,} runs. Review its prompt.",
            )
    for row in now.orchestration.gaps().rows or ():
        yield "onboarding", row["project"], "Work often falls back. Give it agents of its own."
    for name in now.strategies.needing_review():
        yield "strategy", name, "It works under 30% of the time. Change or drop it."


def _sections(now: Tally, before: Tally, targets: Mapping[str, float]) -> list[Section]:
    levels = slo.table(targets, _actuals(now))
    advice = [
        dict(zip(("kind", "subject", "advice"), a, strict=True)) for a in _advice(now, levels)
    ]
    columns = Column("subject", "About", "name"), Column("advice", "Advice", "prose")
    return [
        now.totals.summary(),
        Table("recommendations", "Recommendations", columns, advice),
        _trends(now, before),
        _busiest(now),
        levels,
        _patterns(now, before),
        now.orchestration.health(),
        now.orchestration.gaps(),
        now.orchestration.parallelism(),
        now.orchestration.blockers(),
        now.strategies.effectiveness(before.strategies),
        now.strategies.insights(),
    ]


def build(work: Work, context: Context) -> Built:
    calendar, weeks = work.calendar, dict[date, Tally]()
    latest, undated = date.min + _WEEK, 0

    def week_of(time: int) -> date:
        return monday(calendar.local(time).date())

    def tally(week: date) -> Tally:
        return weeks.get(week) or weeks.setdefault(week, Tally(calendar))

    for view in work.touching():
        began = work.window.holds(view.root.start)
        if view.task.undated:
            undated += began
            continue
        week = week_of(view.root.start)
        if began and week > latest:
            latest = week
            weeks = {start: kept for start, kept in weeks.items() if start >= week - _WEEK}
        if began and week >= latest - _WEEK:
            tally(week).add(view)
        for fact in work.facts_in(view):
            tally(week_of(fact.time)).add_facts([fact])
    now, before = tally(latest), tally(latest - _WEEK)
    built = now.built("weekly", _sections(now, before, context.targets), now.totals.remarks())
    report = built.report
    if undated:
        report.remarks.append(f"Left out: {counted(undated, 'tasks')} with no date.")
    if now.tasks.last is None:
        return built
    report.first_day, report.last_day = str(latest), str(latest + timedelta(6))
    if (last_day := calendar.dates(now.tasks.last).day) != report.last_day:
        report.remarks.append(f"The last task began on {last_day}, so the week may be partial.")
    if not before.tasks.rows:
        report.remarks.append("No task was read for the week before, so there are no trends.")
    elif work.window.since > calendar.midnight(latest - _WEEK):
        report.remarks.append("--since leaves out part of the week before, which skews the trends.")
    start, end = calendar.window(latest, 7)
    return built._replace(span=(max(start, 0), end - 1))
