"""The tasks themselves, a row each."""

from otel_bridge.analysis.figures import text
from otel_bridge.history.derived import COST_UNITS
from otel_bridge.history.views import dated, iso
from otel_bridge.reports.document import COST, ESTIMATE, TOKENS, TRACE, Column, Report, Row, Table
from otel_bridge.reports.prompts import typed
from otel_bridge.reports.work import Work
from otel_bridge.system.database import decoded

_COLUMNS = (
    *(TRACE, Column("started", "Started", "time"), Column("project", "Project", "name")),
    Column("branch", "Branch", "name", optional=True),
    Column("session", "Session", "session", optional=True),
    *(Column("name", "Agent or pipeline", "name"), Column("type", "Type", "name")),
    *(Column("outcome", "Outcome", "status"), Column("duration_ms", "Duration", "ms")),
    *(Column("retries", "Retries", optional=True), Column("errors", "Errors")),
    *(TOKENS, ESTIMATE, COST),
    Column("title", "Title", "prose", optional=True),
    Column("prompt", "Prompt", "prose", optional=True),
)
_NOTE = "Errors are the failed spans in a task, whatever its own outcome."
_PROMPT_CHARS = 200


def rows(work: Work, chosen: str | None = None) -> dict[int, Row]:
    """By id, newest first. `add_titles` gives them their text."""
    found = work.db.records(
        f"""SELECT id, {work.dimensions.trace} AS trace_id, task_id,
        CASE WHEN {dated("start")} THEN {iso("start", "%S")} END
        AS started, source, project, type, name, pipeline, agents, outcome, error_type, duration_ms,
        estimated AS duration_estimated, retries, errors, nullif(model_calls, 0) AS model_calls,
        CASE WHEN logs_tools THEN tool_calls END AS tool_calls, tokens,
        round(cost / {COST_UNITS}, 6) AS estimated_cost_usd, estimated_tokens, NULL AS prompt,
        own_session AS session, NULL AS title, repo, branch, commits, pull_requests,
        {work.dimensions.of_place("user")} AS user FROM task_rows t CROSS JOIN places USING (id)
        WHERE {chosen or work.begun} ORDER BY started DESC, 2 DESC, start DESC"""
    )
    for row in found:
        row["agents"] = decoded(row["agents"])
        timed = row["duration_ms"] is not None
        row["duration_estimated"] = bool(row["duration_estimated"]) if timed else None
        for key in ("commits", "pull_requests"):
            row[key] = row[key].split() if row[key] else []
    return {row.pop("id"): row for row in found}


def table(work: Work) -> Table:
    return Table("tasks", "Tasks", _COLUMNS, list(rows(work).values()), _NOTE)


def add_titles(work: Work, report: Report, most: int | None) -> None:
    """Give the first rows of a report's lists of tasks or sessions their text."""
    tables = (section.rows or [] for section in report.sections if isinstance(section, Table))
    listed = [row for rows in tables for row in rows[:most] if {"title", "session"} <= row.keys()]
    # A task with no session stands for its own.
    wanted = {row["session"] or row.get("trace_id") for row in listed}
    columns = f"id, {work.dimensions.trace} AS trace, task_id, own_session AS session"
    every = work.select(columns, rest="ORDER BY start") if listed else []
    near = {task["id"]: task for task in every if (task["session"] or task["trace"]) in wanted}
    prompts, titles, openings = {}, dict[object, str | None](), dict[object, str | None]()
    for key, task in work.trees(near, "full"):
        given, session = task.root.attributes, task.session or near[key]["trace"]
        prompt = (typed(text(given, "input.value") or "") or "")[:_PROMPT_CHARS] or None
        prompts[near[key]["trace"], near[key]["task_id"]] = prompt
        # A log names its session once, often only after the first task.
        titles[session] = text(given, "agentic.session.title") or titles.get(session)
        openings[session] = openings.get(session) or prompt
    for row in listed:
        session = row["session"] or row.get("trace_id")
        row["title"] = titles.get(session)
        if "prompt" in row:
            row["prompt"] = prompts.get((row["trace_id"], row["task_id"]))
            # A pipeline's task has no prompt, and its author knows it by its id.
            row["title"] = row["title"] or (row["pipeline"] and row["task_id"])
        else:
            row["title"] = row["title"] or openings.get(session)
