"""Every total as SQL over the rows of spans, and the daily rollup that is made by the same SQL."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

from otel_bridge.history.views import SPANS, dated
from otel_bridge.model import DAY, ids
from otel_bridge.reports.calendar import ALWAYS, Calendar, Window, of_time
from otel_bridge.reports.document import Row
from otel_bridge.system.database import Database

# What the rollup keeps apart, besides days, and models or tools.
PLACE = ("source", "service", "project", "repo", "branch", "resource")
# Each count's name, and the outcome that it counts.
OUTCOMES = {
    "succeeded": "success",
    "failed": "failed",
    "cancelled": "cancelled",
    "skipped": "skipped",
    "running": "running",
}
_ROOT, _TOOL = "s.id = t.id", "role = 'tool_call'"
_AMOUNTS = "retries estimate lines_added calls lower_bounds uncached cache_write cache_read output"


def _of(function: str, value: str, condition: str) -> str:
    return f"{function}(CASE WHEN {condition} THEN {value} END)"


def _outcomes(condition: str, row: str) -> dict[str, str]:
    counts = {k: f"sum({condition} AND {row}.outcome = '{word}')" for k, word in OUTCOMES.items()}
    return {"runs": f"sum({condition})", **counts}


def endings(condition: str = "1", row: str = "x") -> dict[str, str]:
    """How some rows ended, and how long they took."""
    return _outcomes(condition, row) | {
        "timed": _of("count", "duration", condition),
        "duration": _of("sum", "duration", condition),
        "longest": _of("max", "duration", condition),
        "estimated": _of("sum", f"{row}.estimated", condition),
    }


class Subject(NamedTuple):
    """Which spans a total counts as its runs, and how it counts their tasks."""

    spans: str
    tasks: str


TASKS = Subject(_ROOT, f"sum({_ROOT})")
TOOLS = Subject(_TOOL, "sum(first)")


def measures(subject: Subject = TASKS) -> dict[str, str]:
    # A warm-up only fills a cache, and a log with no clock has made-up times.
    typical = f"{subject.spans} AND NOT clockless AND t.name != 'warmup'"
    # A turn that called no model cost nothing. Any other task with no cost has an unknown one.
    costed = "(t.cost NOT NULL OR NOT t.model_calls AND pipeline IS NULL)"
    counts_on_a_day = f"({_ROOT} OR role IN ('model_call', 'tool_call')) AND {dated('time')}"
    unpriced = "CASE WHEN output NOT NULL AND s.cost IS NULL THEN model END"
    return {
        "tasks": subject.tasks,
        **endings(subject.spans, "s"),
        "durations": _of("group_concat", "CAST(duration AS INTEGER)", typical),
        "task_cost": _of("sum", "t.cost", _ROOT),
        "costed": f"sum({_ROOT} AND {costed})",
        "pipelines": f"sum({_ROOT} AND (audited OR pipeline NOT NULL))",
        "undated": f"sum({_ROOT} AND NOT {dated('time')})",
        "earliest": _of("min", "time", counts_on_a_day),
        "latest": _of("max", "time", counts_on_a_day),
        "logs_tools": "max(logs_tools)",
        **{f"tool_{key}": sql for key, sql in _outcomes(_TOOL, "s").items()},
        "tool_duration": _of("sum", "duration", _TOOL),
        **{key: f"sum(s.{key})" for key in _AMOUNTS.split()},
        "cost": "sum(s.cost)",
        "unmetered": _of("sum", "calls", "output IS NULL"),
        "output_only": _of("sum", "calls", "output NOT NULL AND uncached IS NULL"),
        "unpriced": f"group_concat(DISTINCT {unpriced})",
    } | ({"durations": "NULL"} if subject == TOOLS else {})


# How the measures of several groups make those of all: by a sum, unless it is named here.
_NOT_SUMMED = {
    "earliest": "min",
    **dict.fromkeys(("latest", "longest", "logs_tools"), "max"),
    **dict.fromkeys(("durations", "unpriced"), "group_concat"),
}
_IN_PYTHON: dict[str, Any] = {"sum": sum, "min": min, "max": max, "group_concat": ",".join}
OF_ROLLUP = {key: f"{_NOT_SUMMED.get(key, 'sum')}({key})" for key in measures()}


def combined(groups: list[Row]) -> Row:
    total = {}
    for key in OF_ROLLUP:
        known = [group[key] for group in groups if group[key] is not None]
        total[key] = _IN_PYTHON[_NOT_SUMMED.get(key, "sum")](known) if known else None
    return total


def aliased(columns: dict[str, str]) -> str:
    return ", ".join(f'{sql} AS "{key}"' for key, sql in columns.items())


def touching(window: Window) -> str:
    """The tasks that have any part in a window."""
    return "1" if window == ALWAYS else f"t.end >= {window.since} AND t.start < {window.until}"


def in_window(window: Window) -> str:
    return f"{touching(window)} AND time >= {window.since} AND time < {window.until}"


def by_day(db: Database, calendar: Calendar, window: Window, subject: Subject) -> str:
    """Rows of the rollup: of all spans by their model, or of the tool calls by their tool."""
    names, only = ("NULL AS tool, model", "1")
    if subject == TOOLS:
        names, only = "s.name AS tool, NULL AS model", subject.spans
    return f"""SELECT {names}, min(time) AS time, {", ".join(PLACE)}, {aliased(measures(subject))}
    FROM {SPANS} WHERE {in_window(window)} AND {only}
    GROUP BY 1, 2, {of_time(db, calendar.day_key)}, {", ".join(PLACE)}"""


def _stale(db: Database, calendar: Calendar) -> Iterator[Window]:
    """Whole days, with those that meet joined."""
    window = None
    for first, last in db.query("SELECT first, last FROM stale_days ORDER BY first"):
        since = calendar.midnight(calendar.local(first * DAY).date())
        until = calendar.midnight(calendar.local((last + 1) * DAY - 1).date() + timedelta(1))
        if window and since > window.until:
            yield window
            window = None
        window = Window(window.since, max(window.until, until)) if window else Window(since, until)
    yield from [window] if window else ()


def roll_up(db: Database, calendar: Calendar) -> None:
    """Bring the table `days` up to date. It has the days of one time zone."""
    version = f"{calendar.key} {ids.fingerprint(str(measures()))}"
    whole = db.get("rows zone") != version
    if not (windows := [ALWAYS] if whole else list(_stale(db, calendar))):
        return
    with db.transaction():
        if whole:
            db.query("DROP TABLE IF EXISTS days")
            db.query(f"CREATE TABLE days (tool, model, time, {', '.join((*PLACE, *OF_ROLLUP))})")
            db.query("CREATE INDEX days_by_time ON days (tool IS NULL, time)")
        for window in windows:
            old = "(tool IS NULL) IN (0, 1) AND time >= ? AND time < ?"
            db.query(f"DELETE FROM days WHERE {old}", *window)
            for subject in (TASKS, TOOLS):
                db.query(f"INSERT INTO days {by_day(db, calendar, window, subject)}")
        db.query("DELETE FROM stale_days")
        db.put("rows zone", version)
