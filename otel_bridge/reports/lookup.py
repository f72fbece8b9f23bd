"""Finds the one trace that an id names."""

from collections.abc import Iterable

from otel_bridge.errors import BridgeError
from otel_bridge.model import Task
from otel_bridge.reports.amounts import stamp, text
from otel_bridge.reports.view import tasks_in
from otel_bridge.reports.words import SHORT_ID

_MOST_LISTED = 5


class NoSuchTraceError(BridgeError):
    """Raised when an id names no trace, or several."""


def _candidate(task: Task) -> str:
    details = (text(task.root.attributes, "agentic.project"), stamp(task.root.start))
    return " ".join(filter(None, (task.trace_id.hex()[:SHORT_ID], *details)))


def find(tasks: Iterable[Task], wanted: str) -> Task:
    """By trace id, else task id, else the ledger's name for it, else the start of a trace id."""
    best, first = 3, None
    matches: list[str] = []
    for task in tasks:
        trace_id = task.trace_id.hex()
        if trace_id == wanted.lower():
            return task
        found = [
            (rank, part)
            for part in tasks_in(task)
            for rank, key in enumerate(("agentic.task.id", "agentic.task.trace_id"))
            if part.root.attributes.get(key) == wanted
        ]
        if trace_id.startswith(wanted.lower()):
            found.append((2, task))
        for rank, match in found:
            if rank < best:
                best, first, matches = rank, match, []
            if rank == best:
                matches.append(_candidate(match))
    if first is None:
        raise NoSuchTraceError(
            f"no trace or task has the id {wanted}; otel-bridge query lists them"
        )
    if len(matches) > 1:
        listed = "; ".join(matches[:_MOST_LISTED]) + "; ..." * (len(matches) > _MOST_LISTED)
        raise NoSuchTraceError(f"{wanted} fits {len(matches):,} traces, so name one: {listed}")
    return first
