"""The tasks that a report is about: the same that a replay would send, and running ones too."""

import json
import re
from collections.abc import Collection, Iterator

from otel_bridge.analysis.prepare import prepare
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import BridgeError
from otel_bridge.history.facts import Fact, Headline, Place
from otel_bridge.history.matches import Matches, orchestrates
from otel_bridge.history.rollups import Rollups
from otel_bridge.history.sessions import as_session
from otel_bridge.history.store import History
from otel_bridge.model import DAY, Task
from otel_bridge.pipeline.counting import bring_up_to_date, sum_up
from otel_bridge.pipeline.workspace import Workspace, scope_of
from otel_bridge.reports.calendar import ALWAYS, Calendar, Window
from otel_bridge.reports.view import View
from otel_bridge.reports.work import Work
from otel_bridge.system.database import listed


class NoLogsError(BridgeError):
    """Raised when there is neither a readable log nor a task in the history."""


def update(work: Workspace, history: History, diagnostics: Diagnostics) -> None:
    """Ingest, and note what could not be read in all logs that are there, changed or not."""
    names = work.wanted(otlp=True)
    diagnostics.merge(work.ingest(history, otlp=True).diagnostics)
    diagnostics.merge(history.logs.diagnostics(names, after=0, faults_too=True))
    if not history.count() and (diagnostics.unreadable or not history.logs.any_readable(names)):
        raise NoLogsError("no readable logs were found; otel-bridge doctor shows where it looks")


def prepared_tasks(
    work: Workspace, history: History, where: str = "1", *values: object, as_logged: bool = False
) -> Iterator[Task]:
    """Oldest first, whatever --since and --until say.

    A run that did a dispatch is in that dispatch's task. With `as_logged` it is in its own too.
    """
    selection, scope = work.settings.selection, scope_of(work.settings, imported=True)
    sessions, content = set(), selection.content
    with history.db.transaction("DEFERRED"):
        matches = Matches(history)
        for entry in history.entries(scope, where, *values):
            is_session = selection.trace_per == "session" and entry.session
            if is_session and (entry.source, entry.session) in sessions:
                continue
            entries = [entry]
            if is_session and entry.session:
                sessions.add((entry.source, entry.session))
                entries = history.of_session(scope, entry.source, entry.session)
            whole = as_logged and not orchestrates(entry.source)
            stored = (history.stored(e) if whole else matches.joined(e.id, scope) for e in entries)
            if tasks := [
                work.with_text(history, one.task(content), content) for one in stored if one
            ]:
                task = as_session(tasks) if is_session else tasks[0]
                prepare(task, work.prices)
                yield task


class StoredWork(Work):
    """The work in a history, which has facts and sums that spare it the unpacking of tasks."""

    def __init__(self, work: Workspace, history: History) -> None:
        settings, scope = work.settings, scope_of(work.settings, imported=True)
        window = Window(scope.since or ALWAYS.since, min(scope.until or ALWAYS.until, ALWAYS.until))
        window = window._replace(since=min(max(window.since, 0), ALWAYS.until))
        super().__init__((), window, Calendar(settings.timezone), settings.resource)
        self._work, self._history = work, history
        self._rollups = Rollups(history.db, scope.sources)
        self._has_matches = Matches(history).any()
        # The stored facts are of joined tasks, which --source may take apart.
        self._unsummed = self._has_matches and scope.sources is not None

    def tasks(self, where: str = "1", *values: object, as_logged: bool = False) -> Iterator[Task]:
        # A task is widened to hold its calls, so it may begin a little before its stored start.
        near, (since, until) = "end >= ? AND start - ? < ?", self.window
        if self._has_matches:
            near += " OR trace_id IN (SELECT dispatch_trace FROM matches)"
        where, values = f"({where}) AND ({near})", (*values, since, DAY, until)
        tasks = prepared_tasks(self._work, self._history, where, *values, as_logged=as_logged)
        return (task for task in tasks if task.root.end >= since and task.root.start - DAY < until)

    def facts(
        self, detailed: bool = True, by: Collection[str] = ()
    ) -> Iterator[tuple[Place, list[Fact]]]:
        if self._unsummed:
            yield from super().facts()
            return
        # No other command may change the sums between their making and their reading.
        with self._history.writing(self._work.controls.waiting):
            sum_up(self._work, self._history)
            # A task is stored under one place, but calls that were joined to it have their own.
            placed = not {*by}.isdisjoint((*Place._fields, "service.name"))
            mixed = self._rollups.metered(orchestrates) if placed else []
            if "session" in by:
                stored = self._rollups.by_task(*self.window)
            else:
                # A window may cut a month's sum, whose tasks would then be read one by one.
                daily = self.window != ALWAYS or "day" in by or "week" in by
                zone = self.calendar.key
                stored = self._rollups.sums(zone, *self.window, detailed=detailed, daily=daily)
            yield from (part for part in stored if part[0].source not in mixed)
        if mixed:
            tasks = self.tasks("source IN (SELECT value FROM json_each(?))", json.dumps(mixed))
            yield from Work(tasks, self.window).facts()

    def _counted(self) -> Rollups:
        bring_up_to_date(self._work, self._history)
        return self._rollups

    def headlines(self) -> Iterator[tuple[Place, Headline]]:
        if self._unsummed:
            return super().headlines()
        return self._counted().near_pull_requests(*self.window)

    def notable(self, most: int) -> Iterator[View]:
        if self._unsummed:
            return super().notable(most)
        keys = listed(self._counted().notable(*self.window, most))
        tasks = self.tasks("id IN (SELECT value FROM json_each(?))", keys)
        return Work(tasks, self.window).views()

    def labels(self) -> set[str]:
        return {key for held in (None, *self._counted().resources()) for key in self.resource(held)}

    def find(self, wanted: str) -> Task:
        """The trace that an id names."""
        from otel_bridge.reports.lookup import find

        where = "instr(hex(trace_id), upper(?)) = 1 OR instr(lower(session), lower(?)) = 1"
        # An id that is short, or a word, may be a task's own, which only its tree tells.
        indexed = re.fullmatch(r"[0-9a-fA-F-]{12,}", wanted) and self._history.db.value(
            f"SELECT 1 FROM tasks WHERE {where}", wanted, wanted
        )
        narrowed = (where, wanted, wanted) if indexed else ()
        task = find(self.tasks(*narrowed, as_logged=True), wanted)
        prepare(task, self._work.prices)
        return task
