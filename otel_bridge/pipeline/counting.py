"""Keeps the history's rows in step with its tasks, for questions and for the SQL views."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from otel_bridge import sources
from otel_bridge.analysis.prepare import prepare
from otel_bridge.analysis.prices import PriceList
from otel_bridge.analysis.running import is_running, run_until
from otel_bridge.attributes.declare import LEVELS
from otel_bridge.history.derived import ROW_TABLES, RULES, SHIFT
from otel_bridge.history.matches import Matches
from otel_bridge.history.redaction import privacy_at, redact
from otel_bridge.history.store import History, Stored
from otel_bridge.history.trees import unpack
from otel_bridge.model import DAY, Task
from otel_bridge.settings.places import user_config
from otel_bridge.sources.otlp.names import note_run
from otel_bridge.system.workers import chunks

if TYPE_CHECKING:
    from otel_bridge.history.rows import Rows
    from otel_bridge.pipeline.workspace import Workspace

_JOB_TASKS = 100
_JOB_BYTES = 2**18
_WORTH_WORKERS = 1000
_COMMIT_TASKS = 20_000
_AUDIT = LEVELS.index("audit")
_STALE = f"""INSERT OR IGNORE INTO stale_days
SELECT start / {DAY}, end / {DAY} FROM task_rows WHERE id BETWEEN ? AND ?"""
# The clock changes the rows of a task that is running, or that was.
_RUNNING = f"""SELECT k.id FROM task_rows t CROSS JOIN tasks k ON k.id = t.id >> {SHIFT}
WHERE outcome IN ('unknown', 'running')
AND (outcome = 'running' OR NOT finished AND last_seen > ?)"""

_TOTALS = """SELECT total(cost), total(tokens) FROM task_rows UNION
SELECT total(cost), total(output) + total(uncached + cache_write + cache_read) FROM spans"""


class Preparer(NamedTuple):
    """Makes stored tasks ready for a question that is asked now."""

    prices: PriceList
    now: int
    settle: int

    @classmethod
    def of(cls, space: "Workspace") -> "Preparer":
        return cls(space.prices, space.controls.clock(), space.settle)

    def prepared(self, task: Task) -> Task:
        if is_running(task, self.now, self.settle):
            run_until(task, self.now)
        note_run(task)
        prepare(task, self.prices)
        return task

    def rows(self, job: Sequence[tuple[int, Stored]]) -> "Rows":
        """Workers run this. The views are promised to hold no prompts or replies."""
        from otel_bridge.analysis.stages import infer_stages
        from otel_bridge.history.rows import rows_of

        tasks = [(key, self.prepared(unpack(stored.tree))) for key, stored in job]
        for (_, task), (_, stored) in zip(tasks, job, strict=True):
            infer_stages(task.root.walk())
            if stored.content > _AUDIT:
                redact(task, list(task.root.walk()), privacy_at("audit"))
        return rows_of(tasks)


def _share_of_job(task: tuple[int, Stored]) -> float:
    return max(len(task[1].tree) / _JOB_BYTES, 1 / _JOB_TASKS)


def count(space: "Workspace", history: History) -> None:
    """Make the rows that are missing or out of date. The caller holds `history.writing`."""
    db, matches = history.db, Matches(history)
    matches.update()
    resource = json.dumps(dict(space.settings.resource), sort_keys=True)
    # A question with somebody's config file must not leave the user's work under their name.
    lasting = space.sends or space.settings.config_path in (None, user_config())
    if lasting and space.settings.resource and db.get("resource") != resource:
        db.put("resource", resource)
    rules = f"{RULES} {space.prices.fingerprint} {sources.signature()}"
    if db.get("rows rules") != rules:
        with db.transaction():
            for table in ROW_TABLES:
                db.query(f"DELETE FROM {table}")
            db.query("INSERT OR IGNORE INTO pending SELECT id FROM tasks")
            db.put("rows rules", rules)
            db.put("rows zone", None)
    preparer = Preparer.of(space)
    if running := db.query(_RUNNING, preparer.now - preparer.settle):
        db.write("INSERT OR IGNORE INTO pending VALUES (?)", running)
    sql = "SELECT task, task IN (SELECT id FROM tasks) FROM pending ORDER BY task LIMIT ?"
    while pending := db.query(sql, _COMMIT_TASKS):
        from otel_bridge.history.rows import insert

        if len(pending) >= _WORTH_WORKERS:
            space.workers.start()
        ranges = [(key << SHIFT, (key + 1 << SHIFT) - 1) for key, _ in pending]
        with db.transaction():
            if db.value("SELECT 1 FROM task_rows WHERE id >= ?", ranges[0][0]):
                db.write(_STALE, ranges)
                for table in ROW_TABLES:
                    db.write(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", ranges)
            tasks = ((key, one) for key, kept in pending if kept and (one := matches.joined(key)))
            for rows in space.workers.map(preparer.rows, chunks(tasks, _share_of_job)):
                insert(db, rows)
            db.write(_STALE, ranges)
            db.query("DELETE FROM pending WHERE task <= ?", pending[-1][0])


def distrust(history: History) -> None:
    """Rows have no checksums, but damage to tokens or cost makes tasks and spans disagree.

    Those are then made again by the next `count`, and the sums by day in any case.
    """
    if len(history.db.query(_TOTALS)) > 1:
        history.db.put("rows rules", None)
    history.db.put("rows zone", None)


def sum_up(space: "Workspace", history: History) -> None:
    """Also sum the rows by the days of the present time zone."""
    from otel_bridge.reports.calendar import Calendar
    from otel_bridge.reports.sums import roll_up

    count(space, history)
    roll_up(history.db, Calendar(space.settings.timezone))
