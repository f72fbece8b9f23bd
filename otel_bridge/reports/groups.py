"""Totals by day, person, stage or anything else. A span is in one group, so the costs add up."""

from collections.abc import Sequence

from otel_bridge.reports.amounts import stamp
from otel_bridge.reports.document import COST, ESTIMATE, TOKENS, Column, Row, Table
from otel_bridge.reports.filters import DATES, DIMENSIONS, LABEL, OF_SPAN
from otel_bridge.reports.totals import figures
from otel_bridge.reports.words import NONE
from otel_bridge.reports.work import Work

_TOOL_CALLS, _TASKS = Column("tool_calls", "Tool calls"), Column("tasks", "Tasks")
_DURATION = Column("total_duration_ms", "Duration", "ms")
_COLUMNS = (
    *(Column("failed", "Failed", optional=True), _DURATION, Column("model_calls", "Model calls")),
    *(_TOOL_CALLS, Column("tool_failure_rate", "Tool errors", "rate", optional=True)),
    *(TOKENS, ESTIMATE, COST, Column("estimated_cost_per_task_usd", "Cost a task", "usd")),
    Column("duration_per_task_ms", "Time a task", "ms"),
)
_OF_TOOLS = (
    *(_TOOL_CALLS, Column("tool_calls_failed", "Errors")),
    Column("tool_duration_ms", "Time in tool", "ms"),
    *(TOKENS._replace(optional=True), COST._replace(optional=True)),
)
_OF_SESSIONS = (_TASKS, _DURATION, TOKENS, COST, Column("title", "Title", "prose", optional=True))
_NOTES = {
    "week": "A week is named by its Monday.",
    "model": "A task counts to the model that it called most, and a tool call to the one that "
    "asked for it.",
    "provider": "Tasks and tool calls count to the provider of their model.",
    "tool": "Tasks and model calls belong to no tool.",
    "agent": "A task counts to the agent that led it, and a call to the one that made it.",
}
_OF_SPANS = (
    "A group has the spans with its value, which are its runs, and all below them. "
    "A task counts in each group that it has a run in."
)


def _title(name: str) -> str:
    if name not in DIMENSIONS:
        return name.removeprefix(LABEL)
    return name.replace("_", " ").capitalize().replace("Mcp", "MCP")


def _row(by: Sequence[str], sums: Row, of_spans: bool) -> Row:
    names = dict(zip(by, sums["group"], strict=True))
    row = names | figures(sums) | ({"runs": sums["runs"]} if of_spans else {})
    if "session" in by:
        started = sums["earliest"] and stamp(sums["earliest"])
        row |= {"started": started, "project": sums["first_project"], "title": None}
    return row | names


def _filled(rows: Sequence[Row]) -> set[str]:
    return {key for row in rows for key, value in row.items() if value is not None}


def groups(work: Work, by: Sequence[str], key: str = "groups") -> Table:
    """In order of time, and then the costliest first. Sessions come newest first."""
    of_spans = any(name in OF_SPAN or work.dimensions.is_attribute(name) for name in by)
    # Some groups have only spans that count for nothing, such as a stage on its task's second day.
    counted = ("runs", "calls", "tool_runs", "output", "estimate", "retries")
    rows = [_row(by, s, of_spans) for s in work.sums(*by) if any(s[key] for key in counted)]
    rows.sort(
        key=lambda row: (
            [row[name] or "~" for name in by if name in DATES],
            [row[name] is None for name in by if name == "tool" or of_spans],
            [-(row[key] or 0) for key in ("estimated_cost_usd", "tokens", "tool_calls")],
            [row[name] or "" for name in by],
        )
    )
    columns = [Column(name, _title(name), "name", absent=NONE) for name in by]
    notes = [_NOTES[name] for name in by if name in _NOTES]
    if list(by) == ["session"]:
        rows.sort(key=lambda row: row["started"] or "", reverse=True)
        columns += Column("started", "Started", "time"), Column("project", "Project", "name")
        columns += _OF_SESSIONS
    elif of_spans:
        # Columns that only the rest of the work fills, as tokens beside commands, say nothing.
        named = [row for row in rows if any(row[name] is not None for name in by)]
        idle = _filled(rows) - _filled(named)
        columns += _TASKS, Column("runs", "Runs"), *(c for c in _COLUMNS if c.key not in idle)
        notes.append(_OF_SPANS)
    else:
        columns += _OF_TOOLS if "tool" in by else (_TASKS, *_COLUMNS)
    return Table(key, f"By {', '.join(by)}", columns, rows, " ".join(notes))
