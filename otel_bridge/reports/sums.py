"""Every total as SQL over the rows of spans, and the daily rollup that is made by the same SQL."""

from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

from otel_bridge.history.views import SPANS
from otel_bridge.model import DAY, UNDATED, ids
from otel_bridge.reports.calendar import ALWAYS, Calendar, Window
from otel_bridge.system.database import Database

# What the rollup keeps apart, besides days, and models or tools.
PLACE = ("source", "service", "project", "repo", "branch", "resource")
OUTCOMES = {"succeeded": "success"} | {
    word: word for word in ("failed", "cancelled", "skipped", "running")
}
_UNDATED = f"time BETWEEN {UNDATED} AND {UNDATED + DAY - 1}"
_CALL = "role IN ('model_call', 'tool_call')"


def _of(function: str, value: str, condition: str) -> str:
    return f"{function}(CASE WHEN {condition} THEN {value} END)"


def endings(condition: str = "1", row: str = "x") -> dict[str, str]:
    """How some rows ended, and how long they took."""
    return {
        "runs": f"sum({condition})",
        **{k: f"sum({condition} AND {row}.outcome = '{word}')" for k, word in OUTCOMES.items()},
        "timed": _of("count", "duration", condition),
        "duration": _of("sum", "duration", condition),
        "longest": _of("max", "duration", condition),
        "estimated": _of("sum", f"{row}.estimated", condition),
    }


class Subject(NamedTuple):
    """Which spans a total counts as its runs, and how it counts their tasks."""

    spans: str = "s.id = t.id"
    tasks: str = "sum(s.id = t.id)"


TASKS = Subject()
TOOLS = Subject("role = 'tool_call'", "sum(first)")


def measures(subject: Subject = TASKS) -> dict[str, str]:
    own, root, tool = subject.spans, TASKS.spans, TOOLS.spans
    # A warm-up only fills a cache, and a log with no clock has made-up times.
    typical = f"{own} AND NOT clockless AND t.name != 'warmup'" if subject != TOOLS else "0"
    dated = f"({root} OR {_CALL}) AND NOT {_UNDATED}"
    return {
        "tasks": subject.tasks,
        **endings(own, "s"),
        "durations": _of("group_concat", "CAST(duration AS INTEGER)", typical),
        "task_cost": _of("sum", "t.cost", root),
        "pipelines": f"sum({root} AND (audited OR pipeline NOT NULL))",
        "undated": f"sum({root} AND {_UNDATED})",
        "earliest": _of("min", "time", dated),
        "latest": _of("max", "time", dated),
        "logs_tools": "max(logs_tools)",
        **{f"tool_{key}": sql for key, sql in endings(tool, "s").items()},
        **{key: f"sum(s.{key})" for key in ("retries", "estimate", "lines_added", "cost", "calls")},
        **{key: f"sum({key})" for key in ("uncached", "cache_write", "cache_read", "output")},
        "lower_bounds": "sum(lower_bounds)",
        "unmetered": _of("sum", "calls", "output IS NULL"),
        "output_only": _of("sum", "calls", "output NOT NULL AND uncached IS NULL"),
        "unpriced": _of("group_concat", "model", "output NOT NULL AND s.cost IS NULL").replace(
            "(", "(DISTINCT ", 1
        ),
    }


# The same over rows of the rollup. Counts add up, and the others are taken again in the same way.
AGAIN = {
    k: f"{sql.partition('(')[0].replace('count', 'sum')}({k})" for k, sql in measures().items()
}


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
    GROUP BY 1, 2, {db.function(calendar.day_key)}(time), {", ".join(PLACE)}"""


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
            db.query(f"CREATE TABLE days (tool, model, time, {', '.join((*PLACE, *AGAIN))})")
            db.query("CREATE INDEX days_by_time ON days (tool IS NULL, time)")
        for window in windows:
            old = "(tool IS NULL) IN (0, 1) AND time >= ? AND time < ?"
            db.query(f"DELETE FROM days WHERE {old}", *window)
            for subject in (TASKS, TOOLS):
                db.query(f"INSERT INTO days {by_day(db, calendar, window, subject)}")
        db.query("DELETE FROM stale_days")
        db.put("rows zone", version)
