"""How much of a history a destination has, so that a run looks only at what changed since.

A bookmark only saves work. Without one, every task is checked against the ledger.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from otel_bridge.export.ledger import BOOKMARK, Ledger
from otel_bridge.history.catalog import Known, Resumable
from otel_bridge.history.matches import Matches, orchestrates
from otel_bridge.history.store import History, Scope
from otel_bridge.sources.native.names import NATIVE


class Bookmark(msgspec.Struct):
    """The destination has all tasks of the scope up to `seq`, but for those that were held back."""

    scope: Scope
    trace_per: str
    history: bytes = b""
    seq: int = 0
    held: list[bytes] = []
    # A temporary history starts empty, and this tells it which files it need not read.
    files: list[Known] = []
    join: bool = False
    # And this tells it where to go on in the logs that have grown.
    logs: list[Resumable] = []


def _key(history: History) -> str:
    return BOOKMARK if history.path else f"{BOOKMARK} for named paths"


def _load(ledger: Ledger, history: History, blank: Bookmark) -> Bookmark:
    with suppress(TypeError, msgspec.DecodeError):
        mark = msgspec.msgpack.decode(ledger.get(_key(history)), type=Bookmark)
        alike = (mark.trace_per, mark.join) == (blank.trace_per, blank.join)
        if alike and mark.scope.covers(blank.scope):
            same = mark.history and mark.history == history.token(mark.seq)
            return (
                mark if same else msgspec.structs.replace(blank, files=mark.files, logs=mark.logs)
            )
    return blank


def resume(ledgers: Sequence[Ledger], history: History, blank: Bookmark, strict: bool) -> Bookmark:
    """The point up to which all these destinations have the history."""
    marks = [_load(ledger, history, blank) for ledger in ledgers] or [blank]
    if not history.path and not all(mark.history for mark in marks):
        # Under --strict a file with a fault is read again, so that it fails every run.
        done = [{f[:2] for f in mark.files if f[5] and f[6] >= strict} for mark in marks]
        by_all = set.intersection(*done)
        logs = [log for log in marks[0].logs if all(log in mark.logs for mark in marks[1:])]
        history.catalog.restore([(*f[:5], f[:2] in by_all, f[6]) for f in marks[0].files], logs)
    held = sorted({trace for mark in marks for trace in mark.held})
    seq = min(mark.seq for mark in marks)
    return msgspec.structs.replace(blank, history=history.token(seq), seq=seq, held=held)


def skip_none(history: History, sources: Sequence[str]) -> bool:
    """Have every file read whole if an audit ledger or an export must be joined to other logs.

    Returns whether any had been passed over.
    """
    sql = "SELECT 1 FROM files WHERE log IS NULL AND done NOT NULL LIMIT 1"
    if history.path or not (history.catalog.owed or history.db.value(sql)):
        return False
    present = set(history.catalog.by_source()).intersection(sources)
    if needed := len(present) > 1 and (NATIVE in present or any(map(orchestrates, present))):
        history.catalog.restore([])
    return needed


def save(ledgers: Sequence[Ledger], history: History, mark: Bookmark) -> None:
    if not history.path:
        matches = Matches(history)
        waiting = [match.run_trace for trace in mark.held for match in matches.of(trace)]
        unsent = history.logs.holding(mark.held + waiting)
        mark.files = history.catalog.known(unfinished=unsent)
        # A session's trace needs all of its tasks.
        mark.logs = history.catalog.resumable(unsent) if mark.trace_per == "task" else []
    mark.history = history.token(mark.seq)
    data = msgspec.msgpack.encode(mark)
    for ledger in ledgers:
        if ledger.get(_key(history)) != data:
            ledger.put(_key(history), data)
