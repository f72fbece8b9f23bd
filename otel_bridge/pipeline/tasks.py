"""The tasks that a report is about: the same that a replay would send, and running ones too."""

from collections.abc import Iterator

from otel_bridge.analysis.prepare import prepare
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import BridgeError
from otel_bridge.history.sessions import as_session
from otel_bridge.history.store import History
from otel_bridge.model import Task
from otel_bridge.pipeline.workspace import Workspace, scope_of


class NoLogsError(BridgeError):
    """Raised when there is neither a readable log nor a task in the history."""


def update(work: Workspace, history: History, diagnostics: Diagnostics) -> None:
    """Ingest, and note what could not be read in all logs that are there, changed or not."""
    names = work.wanted(otlp=True)
    diagnostics.merge(work.ingest(history, otlp=True).diagnostics)
    diagnostics.merge(history.logs.diagnostics(names, after=0, faults_too=True))
    if not history.count() and (diagnostics.unreadable or not history.logs.any_readable(names)):
        raise NoLogsError("no readable logs were found; otel-bridge doctor shows where it looks")


def prepared_tasks(work: Workspace, history: History) -> Iterator[Task]:
    selection, scope = work.settings.selection, scope_of(work.settings, imported=True)
    sessions = set()
    with history.db.transaction("DEFERRED"):
        for entry in history.entries(scope):
            if selection.trace_per == "task" or not entry.session:
                if not scope.holds(entry.start):
                    continue
                task = history.stored(entry).task(selection.content)
            else:
                known = (entry.source, entry.session) in sessions
                sessions.add((entry.source, entry.session))
                if known or not scope.holds(entry.start):
                    continue
                entries = history.of_session(scope, entry.source, entry.session)
                task = as_session([history.stored(e).task(selection.content) for e in entries])
            prepare(task, work.prices)
            yield task
