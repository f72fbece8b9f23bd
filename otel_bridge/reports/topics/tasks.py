"""The tasks themselves, a row each."""

from collections import Counter

from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.totals import COST, ESTIMATE, TOKENS
from otel_bridge.reports.view import View

_COLUMNS = (
    Column("trace_id", "Trace", "trace"),
    Column("started", "Started", "time"),
    Column("project", "Project", "name"),
    Column("branch", "Branch", "name", optional=True),
    Column("session", "Session", "session", optional=True),
    Column("name", "Agent or pipeline", "name"),
    Column("type", "Type", "name"),
    Column("outcome", "Outcome", "status"),
    Column("duration_ms", "Duration", "ms"),
    Column("retries", "Retries"),
    Column("errors", "Errors"),
    TOKENS,
    ESTIMATE,
    COST,
    Column("title", "Title", "prose", optional=True),
    Column("prompt", "Prompt", "prose", optional=True),
)
_NOTE = "Errors are the failed spans in a task, whatever its own outcome."


class Tasks:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.types: Counter[str] = Counter()
        self.pipelines: Counter[str] = Counter()
        # When the last one that has a date began.
        self.last: int | None = None

    def add(self, view: View) -> None:
        self.rows.append(view.row())
        if view.type:
            self.types[view.type] += 1
        if view.task.workflow:
            self.pipelines[view.root.name] += 1
        if not view.task.undated:
            self.last = max(self.last or 0, view.root.start)

    def table(self) -> Table:
        """Newest first."""
        rows = sorted(self.rows, key=lambda r: (r["started"] or "", r["trace_id"]), reverse=True)
        # A log names its session once, often only after the first task.
        titles = {row["session"]: row["title"] for row in reversed(rows) if row["title"]}
        for row in rows:
            row["title"] = row["title"] or (row["session"] and titles.get(row["session"]))
        return Table("tasks", "Tasks", _COLUMNS, rows, _NOTE)
