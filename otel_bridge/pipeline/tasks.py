"""The tasks that a report is about: the same that a replay would send, and running ones too."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

from otel_bridge.analysis.prepare import prepare
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import BridgeError
from otel_bridge.history.derived import ROW_TABLES, ROWS
from otel_bridge.history.matches import Matches, orchestrates
from otel_bridge.history.store import History, Scope, Stored
from otel_bridge.model import DAY, Content, Task
from otel_bridge.model.sessions import as_session, tasks_in
from otel_bridge.pipeline.counting import Preparer, count, sum_up
from otel_bridge.pipeline.workspace import Workspace, scope_of
from otel_bridge.reports.calendar import ALWAYS, Calendar, Window
from otel_bridge.reports.filters import Filters, matcher
from otel_bridge.reports.work import Work
from otel_bridge.sources import declared
from otel_bridge.sources.native.names import NO_TASKS
from otel_bridge.system.database import Database, decoded

T = TypeVar("T")


class NoLogsError(BridgeError):
    """Raised when there is neither a readable log nor a task in the history."""


def update(space: Workspace, history: History, diagnostics: Diagnostics) -> None:
    """Ingest, and note what could not be read in all logs that are there, changed or not."""
    names = space.wanted(otlp=True)
    diagnostics.merge(space.ingest(history, otlp=True).diagnostics)
    diagnostics.merge(history.logs.diagnostics(names, after=0, faults_too=True))
    causes = sorted(remark for remark in diagnostics.remarks if remark.startswith(NO_TASKS))
    if causes and not history.count():
        raise NoLogsError(" ".join(["no tasks were found.", *causes]))
    if not history.count() and (diagnostics.unreadable or not history.logs.any_readable(names)):
        raise NoLogsError("no readable logs were found; otel-bridge doctor shows where it looks")


def concerns(work: Work, remark: str) -> bool:
    """False for a remark on the logs of agents whose tasks the question has all passed over."""
    logs = "SELECT id FROM logs WHERE instr(diagnostics, ?)"
    noted = f"SELECT f.source FROM files f WHERE f.log IN ({logs})"
    theirs = f"""SELECT 1 FROM places p, task_rows t WHERE p.source IN ({noted})
    AND t.id = (SELECT max(id) FROM task_rows WHERE id <= p.id)"""
    sql = f"SELECT EXISTS ({theirs} AND {work.touching}) OR NOT EXISTS ({theirs})"
    return bool(work.db.value(sql, *[remark.encode(errors="replace")] * 2))


def _tree(space: Workspace, history: History, stored: Stored, text: Content) -> Task:
    return Preparer.of(space).prepared(space.with_text(history, stored.task(text), text))


def _trees(
    space: Workspace, history: History, keys: Iterable[int], text: Content
) -> Iterator[tuple[int, Task]]:
    """By their ids. A run that did a dispatch is in that dispatch's task."""
    scope, matches = scope_of(space.settings, imported=True), Matches(history)
    for key in keys:
        if stored := matches.joined(key, scope):
            yield key, _tree(space, history, stored, text)


def prepared_tasks(space: Workspace, history: History) -> Iterator[Task]:
    """Oldest first, whatever --since and --until say."""
    with history.db.transaction("DEFERRED"):
        keys = [entry.id for entry in history.entries(scope_of(space.settings, imported=True))]
        for _, task in _trees(space, history, keys, space.settings.selection.content):
            yield task


def _work(space: Workspace, history: History, filters: Filters, scope: Scope) -> Work:
    settings = space.settings
    since, until = (min(max(t, 0), 2**63 - 1) for t in (scope.since or 0, scope.until or 2**63))
    if scope.sources is not None:
        wanted = matcher("source", filters.get("source", ()))
        # No source has an empty name, and an empty list would let every one pass.
        filters = {**filters, "source": [*filter(wanted, scope.sources)] or [""]}
    return Work(
        history.db,
        partial(_trees, space, history),
        Window(since, until),
        filters,
        Calendar(settings.timezone),
        settings.selection.content,
        settings.resource or decoded(history.db.get("resource") or "{}"),
        settings.selection.trace_per,
    )


def _reads_text(asked: Work, by: Collection[str] = ()) -> bool:
    """Whether it looks into attributes at another level than that of the history's rows."""
    names = (*asked.filters, *by) if asked.content != "audit" else ()
    attributes = map(declared, filter(asked.dimensions.is_attribute, names))
    return "grep" in names or any(not row or row.content != "none" for row in attributes)


@contextmanager
def _own_rows(db: Database, tasks: Iterable[tuple[int, Task]]) -> Iterator[None]:
    """For a while, temporary tables of the same names stand in front of the history's rows."""
    from otel_bridge.analysis.stages import infer_stages
    from otel_bridge.history.rows import insert, rows_of

    with db.transaction("DEFERRED"):
        for statement in ROWS.replace("CREATE TABLE", "CREATE TEMP TABLE").split(";"):
            db.query(statement)
        for key, task in tasks:
            infer_stages(task.root.walk())
            insert(db, rows_of([(key, task)]))
        yield
        for table in ROW_TABLES:
            db.query(f"DROP TABLE temp.{table}")


def asked(
    space: Workspace,
    history: History,
    filters: Filters,
    question: Callable[[Work], T],
    by: Collection[str] = (),
) -> T:
    """Put a question to the tasks that pass the filters. `by` is what it groups them by."""
    scope = scope_of(space.settings, imported=True)
    with ExitStack() as stack:
        # No other command may change the sums between their making and their reading.
        with history.writing(space.controls.waiting):
            sum_up(space, history)
            stack.enter_context(history.db.transaction("DEFERRED"))
            matches, chosen = Matches(history), _work(space, history, filters, scope)
        # The history's rows are of joined tasks, which --source may take apart.
        if not (_reads_text(chosen, by) or (scope.sources is not None and matches.any())):
            return question(replace(chosen, rolled_up=True))
        # A budget looks back to the start of its month, and a joined run may move its task.
        since = min(
            chosen.window.since, min(chosen.window.until, space.controls.clock()) - 32 * DAY
        )
        near = history.entries(scope, "end >= ?", 0 if matches.any() else since)
        keys = [entry.id for entry in near]
        with _own_rows(history.db, _trees(space, history, keys, chosen.content)):
            return question(chosen)


def chosen(space: Workspace, history: History, filters: Filters) -> set[bytes]:
    """The trace ids of the stored tasks that pass the filters, whatever their date or source.

    A run and the ledger's task that it is matched with each pass or fail alone. The caller holds
    `history.writing`.
    """
    count(space, history)
    every = replace(_work(space, history, filters, Scope()), window=ALWAYS)
    with ExitStack() as stack:
        if _reads_text(every) or Matches(history).any():
            keys = [entry.id for entry in history.entries(Scope())]
            tasks = ((k, _tree(space, history, history.stored(k), every.content)) for k in keys)
            stack.enter_context(_own_rows(history.db, tasks))
        return {row["trace_id"] for row in every.select("trace_id")}


def found(space: Workspace, history: History, filters: Filters, wanted: str) -> Task:
    """The trace that an id names."""
    from otel_bridge.reports.lookup import find

    def whole(among: Work) -> Task:
        rows, is_session = find(among, wanted)
        scope, matches, tasks = scope_of(space.settings, imported=True), Matches(history), []
        for key, source in {row["stored"]: row["source"] for row in rows}.items():
            # A run is shown whole in its own task, though it is in its dispatch's too.
            stored = matches.joined(key, scope) if orchestrates(source) else None
            tasks.append(_tree(space, history, stored or history.stored(key), among.content))
        if is_session and not (tasks[0].root.role == "session" and len(tasks) == 1):
            for one in tasks if among.trace_per == "task" else ():
                one.root.attributes["otel_bridge.task.trace_id"] = one.trace_id.hex()
            prepare(task := as_session([part for t in tasks for part in tasks_in(t)]), space.prices)
            return task
        if tasks[0].root.role == "session" and not is_session:
            return next(among.trees([rows[0]["id"]]))[1]
        return tasks[0]

    return asked(space, history, filters, whole)
