"""Finds the one trace that an id names."""

from otel_bridge.errors import BridgeError
from otel_bridge.history.derived import SHIFT
from otel_bridge.reports.amounts import grouped, stamp
from otel_bridge.reports.calendar import ALWAYS
from otel_bridge.reports.document import Row
from otel_bridge.reports.filters import matcher
from otel_bridge.reports.words import SHORT_ID
from otel_bridge.reports.work import Work

_MOST_LISTED = 5
_LEDGER_NAME = """(SELECT json_extract(attributes, '$."agentic.task.trace_id"') FROM spans
    WHERE spans.id = t.id)"""


class NoSuchTraceError(BridgeError):
    """Raised when an id names no trace, or several."""


def _candidates(work: Work, condition: str, rest: str = "") -> list[Row]:
    """A run that was joined to a ledger's task has no rows of its own, but can still be named."""
    narrowed = work.filters or work.window != ALWAYS
    return work.db.records(
        f"""SELECT k.id AS stored, t.id, k.source, k.session, k.project, k.start,
        lower(hex(k.trace_id)) AS own,
        coalesce(nullif({work.dimensions.trace}, ''), lower(hex(k.trace_id))) AS trace FROM tasks k
        LEFT JOIN task_rows t ON t.id BETWEEN k.id << {SHIFT} AND (k.id + 1 << {SHIFT}) - 1
        WHERE ({f"t.id NOT NULL AND {work.touching}" if narrowed else 1}) AND {condition}
        ORDER BY {rest or "k.start, trace"}"""
    )


def _named(task: Row, key: str) -> str:
    own = task["session"] if key == "session" else task["trace"][:SHORT_ID]
    return " ".join(filter(None, (own, task["project"], stamp(task["start"]))))


def find(work: Work, wanted: str) -> tuple[list[Row], bool]:
    """The tasks that an id names, oldest first, and whether they are a whole session.

    It is a trace id, a task id, a session id or the ledger's name for a task, else an id's start.
    """
    same, begins = (work.db.function(matcher(kind, [wanted])) for kind in ("", "trace"))
    joined = f"SELECT 1 FROM places WHERE id BETWEEN t.id AND t.last AND {begins}(session)"
    if wanted.lower() == "last":
        if found := _candidates(work, "t.id NOT NULL", "t.start DESC, trace DESC LIMIT 1"):
            return found, False
        raise NoSuchTraceError("no task is in this period or passes the filters")
    # In the order in which they are tried, each with what the tasks that it finds must share.
    readings = {
        f"{same}(trace)": "trace",
        f"{same}(task_id)": "id",
        f"{same}(k.session)": "session",
        f"audited AND {same}({_LEDGER_NAME})": "id",
        f"{begins}(trace)": "trace",
        f"{begins}(k.session)": "session",
        f"EXISTS ({joined})": "id",
    }
    for condition, key in readings.items():
        groups = list(grouped(_candidates(work, condition), key).values())
        if len(groups) > 1:
            listed = "; ".join(_named(tasks[0], key) for tasks in groups[:_MOST_LISTED])
            listed += "; ..." * (len(groups) > _MOST_LISTED)
            raise NoSuchTraceError(f"{wanted} fits {len(groups):,} traces, so name one: {listed}")
        for tasks in groups:
            is_session_trace = key == "trace" and tasks[0]["own"] != tasks[0]["trace"]
            return tasks, key == "session" or is_session_trace
    raise NoSuchTraceError(
        f"no trace or task has the id {wanted}, nor any session; otel-bridge query lists them"
    )
