"""Finds the one trace that an id names."""

from collections.abc import Iterable, Iterator

from otel_bridge.analysis.joining import SESSION
from otel_bridge.errors import BridgeError
from otel_bridge.history.sessions import as_session
from otel_bridge.model import Task
from otel_bridge.reports.amounts import stamp, text
from otel_bridge.reports.view import tasks_in
from otel_bridge.reports.words import SHORT_ID

_MOST_LISTED = 5
_SESSION, _START_OF_SESSION, _JOINED_SESSION = 1, 4, 5


class NoSuchTraceError(BridgeError):
    """Raised when an id names no trace, or several."""


def _candidate(task: Task, session: bool) -> str:
    details = (text(task.root.attributes, "agentic.project"), stamp(task.root.start))
    name = task.session if session else task.trace_id.hex()[:SHORT_ID]
    return " ".join(filter(None, (name, *details)))


def _matches(task: Task, wanted: str) -> Iterator[tuple[int, Task]]:
    """How well an id fits a task or its parts. The lowest is the best."""
    for part in tasks_in(task):
        for rank, key in enumerate(("agentic.task.id", "agentic.task.trace_id")):
            if part.root.attributes.get(key) == wanted:
                yield rank * 2, part
    if task.trace_id.hex().startswith(wanted.lower()):
        yield 3, task
    if (session := (task.session or "").lower()).startswith(wanted.lower()):
        yield _SESSION if session == wanted.lower() else _START_OF_SESSION, task
    joined = (text(node.attributes, SESSION) or "" for node in task.root.walk())
    if task.workflow and any(one.lower().startswith(wanted.lower()) for one in joined):
        yield _JOINED_SESSION, task


def find(tasks: Iterable[Task], wanted: str) -> Task:
    """By trace id, task id, session id or the ledger's name for it, else by the start of an id.

    The tasks come oldest first. Those of a session are joined, and must be prepared again.
    """
    best = _JOINED_SESSION
    found: list[Task] = []
    others: dict[object, str] = {}
    for task in tasks:
        if task.trace_id.hex() == wanted.lower():
            return task
        for rank, match in _matches(task, wanted):
            if rank < best:
                best, found, others = rank, [], {}
            if rank == best:
                whole = rank in (_SESSION, _START_OF_SESSION)
                key = match.session if whole else match.root.id
                others.setdefault(key, _candidate(match, whole))
                if len(others) == 1:
                    found.append(match)
    if not found:
        raise NoSuchTraceError(
            f"no trace or task has the id {wanted}, nor any session; otel-bridge query lists them"
        )
    if len(others) > 1:
        names = list(others.values())
        listed = "; ".join(names[:_MOST_LISTED]) + "; ..." * (len(names) > _MOST_LISTED)
        raise NoSuchTraceError(f"{wanted} fits {len(names):,} traces, so name one: {listed}")
    if best not in (_SESSION, _START_OF_SESSION):
        return found[0]
    return as_session([part for task in found for part in tasks_in(task)])
