"""Joins the tasks of an agent's export to those of its log.

The two share no span ids, so they meet by session. As for other copies, the result is worked out
from the versions that are stored now, in whichever order they came.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from otel_bridge.history.trees import Packed, pack, unpack
from otel_bridge.model import DAY, SECOND, ids
from otel_bridge.sources.native.names import EXPORTING, run_of
from otel_bridge.system.database import Database

_IS_EXPORT = "coalesce(run, '') GLOB 'export:*'"
_TREE = """
SELECT coalesce(t.tree, v.tree) FROM tasks AS t LEFT JOIN versions AS v ON v.id = version
WHERE t.trace_id = ?
"""
_NEAR = 10 * SECOND
# A task that began longer ago than this is found only through its own session.
_LONGEST = DAY // 4


class Resolved(NamedTuple):
    """What the versions of one trace come to."""

    version: int
    content: int
    imported: bool
    packed: Packed
    own_tree: bool


class _Span(NamedTuple):
    version: int
    trace: bytes
    session: str
    start: int
    end: int
    exported: bool


def has_export(db: Database, source: str, session: str | None) -> bool:
    """Whether any of a session's own export has been read, if only its metrics."""
    return bool(db.value("SELECT 1 FROM versions WHERE run = ?", run_of(source, session)))


def sessions(db: Database) -> set[tuple[str, str]]:
    """The source and id of each session that has an export."""
    return {*db.query("SELECT source, session FROM versions WHERE run GLOB 'export:*'")}


def has_log(db: Database, source: str, session: str | None) -> bool:
    sql = f"SELECT 1 FROM tasks WHERE session = ? AND source = ? AND NOT {_IS_EXPORT}"
    return bool(db.value(sql, session, source))


class _Sessions:
    """The sessions of one source, and which of them tell of the same calls."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source
        self.tasks, self._marks = cache(self._tasks), cache(self._read_marks)

    def _tasks(self, session: str) -> list[_Span]:
        rows = self._db.query(
            f"SELECT version, trace_id, session, start, end, 0 FROM tasks WHERE session = ? "
            f"AND source = ? AND NOT {_IS_EXPORT} UNION ALL SELECT id, trace_id, session, start, "
            "end, 1 FROM versions WHERE run = ? ORDER BY start, trace_id",
            *(session, self._source, run_of(self._source, session)),
        )
        return [_Span(*row) for row in rows]

    def _read_marks(self, task: _Span) -> set[object]:
        nodes = unpack(self._db.value("SELECT tree FROM versions WHERE id = ?", task.version)).root
        names = "agentic.request.id", "gen_ai.agent.id"
        found = {str(n.attributes[k]) for n in nodes.walk() for k in names if k in n.attributes}
        return {*found, task.session}

    def _is_stray(self, export: _Span) -> bool:
        """Whether no task of its own session's log lasted all the while."""
        own = (task for task in self.tasks(export.session) if not task.exported)
        return not any(t.start - _NEAR <= export.start and export.end <= t.end + _NEAR for t in own)

    def _linked(self, session: str) -> Iterator[str]:
        """A subagent's thread, or a resumed session, may be exported under an id of its own."""
        for task in self.tasks(session):
            if task.exported and not self._is_stray(task):
                continue
            rows = self._db.query(
                "SELECT id, trace_id, session, start, end, ? FROM versions WHERE source = ? AND "
                f"start BETWEEN ? AND ? AND end >= ? AND session != ? AND ({_IS_EXPORT}) != ?",
                *(not task.exported, self._source, task.start - _LONGEST, task.end + _NEAR),
                *(task.start - _NEAR, session, task.exported),
            )
            for other in map(_Span._make, rows):
                if (task.exported or self._is_stray(other)) and (
                    self._marks(task) & self._marks(other)
                ):
                    yield other.session

    def group(self, session: str) -> list[str]:
        found = [session]
        for one in found:
            found += {*self._linked(one)}.difference(found)
        return sorted(found)


def _merged(logs: list[Resolved], exports: list[Resolved]) -> Iterator[Resolved]:
    from otel_bridge.sources.native.merging import merge

    rows = {unpack(row.packed.tree): row for row in (*logs, *exports)}
    tasks = list(rows)
    parts, alone = merge(tasks[: len(logs)], tasks[len(logs) :])
    for task in (*tasks[: len(logs)], *alone):
        row, others = rows[task], [rows[part] for part in parts.get(task, ())]
        packed = pack(task)
        # The export's ids stay with the task, for a ledger that has them and for forgetting.
        held = ids.numbers(b"".join([packed.ids, *(other.packed.ids for other in others)]))
        every = b"".join([key.to_bytes(8, signed=True) for key in dict.fromkeys(held)])
        content = max(one.content for one in (row, *others))
        changed = row._replace(content=content, packed=packed._replace(ids=every), own_tree=True)
        yield row if packed.tree == row.packed.tree else changed


def joined(
    db: Database,
    changed: set[tuple[str, str | None]],
    resolve: Callable[[bytes], Resolved | None],
) -> Iterator[tuple[bytes, Resolved | None]]:
    """What the traces around some changed sessions are to hold. None for one that is no task."""
    if not db.value("SELECT 1 FROM versions WHERE run GLOB 'export:*'"):
        return
    for source in EXPORTING:
        known, waiting = _Sessions(db, source), {s for of, s in changed if of == source and s}
        while waiting:
            group = known.group(waiting.pop())
            waiting.difference_update(group)
            traces = {t.trace: t.exported for one in group for t in known.tasks(one)}
            if not any(traces.values()):
                continue
            rows = [(row, exported) for t, exported in traces.items() if (row := resolve(t))]
            logs, exports = ([row for row, is_ in rows if is_ == kind] for kind in (0, 1))
            kept = _merged(logs, exports) if logs else (r for r in exports if not r.packed.stand_in)
            for trace, row in (
                dict.fromkeys(traces) | {r.packed.trace_id: r for r in kept}
            ).items():
                # What is stored already would only be prepared, and compared with ledgers, again.
                if db.value(_TREE, trace) != (row and row.packed.tree):
                    yield trace, row
