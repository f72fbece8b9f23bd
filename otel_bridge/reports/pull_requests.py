"""The work behind each pull request."""

from collections import defaultdict
from collections.abc import Iterator

from otel_bridge.analysis.figures import total_of
from otel_bridge.reports.amounts import dollars, stamp
from otel_bridge.reports.document import COST, TOKENS, Column, Row, Table
from otel_bridge.system.database import Database

# Everybody's work starts from these, so being on one ties a task to nothing.
_TRUNKS = frozenset(("main", "master", "trunk", "develop", "dev", "HEAD"))
_COLUMNS = (
    Column("repo", "Repository", "name"),
    Column("pull_request", "Pull request", "name"),
    Column("branch", "Branch", "name", optional=True),
    Column("started", "Started", "time"),
    *(Column("tasks", "Tasks"), Column("sessions", "Sessions"), TOKENS, COST),
)
_NOTE = (
    "A task belongs to the next pull request from its branch, or else from its session. "
    "One that made several is divided equally."
)
_NAMING = "FROM task_rows CROSS JOIN places USING (id) WHERE pull_requests NOT NULL"


def shares(db: Database, where: str) -> Iterator[Row]:
    """Each part that one of some tasks has in a pull request, newest first."""
    if not db.value(f"SELECT 1 {_NAMING} LIMIT 1"):
        return
    ahead: dict[object, list[str]] = {}
    for task in db.records(
        f"""SELECT id, coalesce(repo, project) AS repo, branch, source, session, start, tokens,
        cost, pull_requests FROM task_rows t CROSS JOIN places USING (id) WHERE {where} AND (
        pull_requests NOT NULL OR session IN (SELECT session {_NAMING})
        OR branch IN (SELECT branch {_NAMING})) ORDER BY start DESC, trace_id DESC"""
    ):
        ties: list[object] = []
        if task["branch"] and task["branch"] not in _TRUNKS:
            ties.append((task["repo"], task["branch"]))
        if task["session"]:
            ties.append((task["repo"], task["source"], task["session"]))
        if numbers := (task["pull_requests"] or "").split():
            ahead.update(dict.fromkeys(ties, numbers))
        else:
            numbers = next((ahead[tie] for tie in ties if tie in ahead), [])
        yield from (task | {"number": number, "among": len(numbers)} for number in numbers)


def _row(parts: list[Row]) -> Row:
    tokens, cost = (
        total_of(part[key] and part[key] / part["among"] for part in parts)
        for key in ("tokens", "cost")
    )
    return {
        "repo": parts[0]["repo"],
        "pull_request": parts[0]["number"],
        "branch": parts[0]["branch"],
        "started": stamp(parts[-1]["start"]),
        "tasks": len(parts),
        "sessions": len({part["session"] for part in parts} - {None}) or None,
        "tokens": None if tokens is None else round(tokens),
        "estimated_cost_usd": dollars(cost),
    }


def table(db: Database, where: str) -> Table:
    parts = defaultdict(list)
    for share in shares(db, where):
        parts[share["repo"], share["number"]].append(share)
    rows = sorted(map(_row, parts.values()), key=lambda row: -(row["estimated_cost_usd"] or 0))
    return Table("pull_requests", "Cost by pull request", _COLUMNS, rows or None, _NOTE)
