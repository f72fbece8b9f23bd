"""The tasks that are at work, and how much of each subscription's limits is used."""

from collections.abc import Iterator

from otel_bridge.analysis import running
from otel_bridge.analysis.costs import TOTAL
from otel_bridge.analysis.figures import number, text
from otel_bridge.model import DAY, MILLISECOND, Task
from otel_bridge.model.actions import label
from otel_bridge.reports.amounts import stamp
from otel_bridge.reports.document import TRACE, Column, Figures, Report, Row, Table
from otel_bridge.reports.kinds import Built
from otel_bridge.reports.words import duration
from otel_bridge.reports.work import Work

_SOURCE = Column("source", "Source", "name")
_TASKS = (
    *(TRACE, _SOURCE, Column("repo", "Repository", "name", optional=True)),
    *(Column("state", "State", "name"), Column("duration_ms", "Age", "ms")),
    *(
        Column("open_call", "Open call", "name", absent="-"),
        Column("open_ms", "For", "ms", absent="-"),
    ),
    *(Column("context_tokens", "Context", "tokens"), Column("estimated_cost_usd", "So far", "usd")),
)
_PLANS = (
    *(_SOURCE, Column("window", "Limit for", "name"), Column("used", "Used", "rate")),
    *(Column("resets", "Resets", "time"), Column("as_of", "As of", "time")),
)
_SILENT = "A silent task has an open call and has long logged nothing. It hangs, or was killed."
_OPEN = "t.outcome IN ('unknown', 'running') AND (t.end > {} OR t.outcome = 'running')"
# Once a session has gone on to a later prompt, only a subagent can be at work on an earlier one.
_NOT_LEFT = """(NOT EXISTS (SELECT 1 FROM task_rows n WHERE n.end >= t.start AND n.start > t.start
AND n.own_session = t.own_session AND n.type = 'prompt') OR EXISTS (SELECT 1 FROM spans
WHERE id BETWEEN t.id AND t.last AND role = 'dispatch' AND outcome = 'running'))"""
_HAS_PLAN = "x.id = t.id AND t.end > {} AND instr(attributes, '\"agentic.plan.')"


def _row(task: Task, now: int) -> Row:
    root = task.root
    call = next(iter(running.open_calls(root)), None)
    tokens, limit = running.context_size(root)
    return {
        "trace_id": task.trace_id.hex(),
        "source": task.source,
        "session": task.session,
        "repo": text(root.attributes, "vcs.repository.name"),
        "state": "running" if root.outcome == "running" else "silent",
        "started": stamp(root.start),
        "duration_ms": None if task.undated else max(now - root.start, 0) // MILLISECOND,
        "open_call": call and label(call),
        "open_ms": None if task.undated else call and max(now - call.start, 0) // MILLISECOND,
        "context_tokens": tokens,
        "context_limit_tokens": limit,
        "estimated_cost_usd": number(root.attributes, TOTAL),
    }


def _plans(work: Work, now: int) -> Iterator[Row]:
    """As each agent's newest task last heard. A limit that has reset since says nothing."""
    columns = "t.id, max(t.end), (SELECT source FROM places WHERE id = t.id)"
    newest = work.select(columns, "spans", _HAS_PLAN.format(now - 31 * DAY), "GROUP BY 3")
    for _, task in work.trees([row["id"] for row in newest]):
        for minutes, percent, resets in running.plan_use(task.root):
            if (resets or task.last_seen + (minutes or 0) * 60_000 * MILLISECOND) > now:
                days, rest = divmod(minutes or 0, 1440)
                yield {
                    "source": task.source,
                    "window": minutes and (duration(minutes * 60_000) if rest else f"{days}d"),
                    "window_minutes": minutes,
                    "used": round(percent / 100, 4),
                    "resets": stamp(resets) if resets and resets < now + 366 * DAY else None,
                    "as_of": stamp(task.last_seen),
                }


def at_work(work: Work, now: int) -> Built:
    chosen = work.select("t.id", where=f"{_OPEN.format(now - DAY)} AND {_NOT_LEFT}")
    every = (_row(task, now) for _, task in work.trees([row["id"] for row in chosen]))
    rows = [row for row in every if row["state"] == "running" or row["open_call"]]
    rows.sort(key=lambda row: (row["state"], row["started"] or ""))
    silent = sum(row["state"] == "silent" for row in rows)
    counts = Column("running", "Running"), Column("silent", "Silent")
    sections: list[Figures | Table] = [
        Figures("summary", "Summary", counts, {"running": len(rows) - silent, "silent": silent}),
        Table("tasks", "Tasks", _TASKS, rows, _SILENT * bool(silent)),
        Table("plans", "Plan limits", _PLANS, [*_plans(work, now)]),
    ]
    today = work.calendar.dates(now).day
    report = Report("now", "Now", today, today, sections, [], work.calendar.zone)
    return Built(report, work.within(work.window._replace(since=now - DAY)))
