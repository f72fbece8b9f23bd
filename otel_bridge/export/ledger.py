"""What one destination has been given: ids, counts and times, never content.

The open database is also the lock between runs.
"""

import json
import sqlite3
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from otel_bridge.export import ledger_file
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.ledger_file import delivery_mark, explained, former_names, ledger_path
from otel_bridge.export.spool import Spool
from otel_bridge.export.unmarked import Counts as Counts
from otel_bridge.export.unmarked import Unmarked
from otel_bridge.model import SECOND, Usage
from otel_bridge.otlp.batch import Item
from otel_bridge.system import database
from otel_bridge.system.database import LISTED, listed

_OWNERS = """
SELECT sent.id, owner FROM json_each(?) CROSS JOIN sent ON sent.id = value
WHERE run >= ? AND state >= ?
"""
_STATES = """
SELECT sent.id, max(state) FROM json_each(?) CROSS JOIN sent ON sent.id = value GROUP BY sent.id
"""
_ROOT = """
SELECT json_extract(spans, '$[0]'), start, "end" FROM usage WHERE owner = ? AND start
AND json_array_length(spans) ORDER BY start > ? OR "end" < ?, rowid LIMIT 1
"""
_HELD = "SELECT value FROM spool, json_each(ids) WHERE name = ?1"
_OF = f"hex(owner) IN {LISTED}"
_FOLD_AT = 50_000
_LOST = "has lost spans"
# Meta keys that start so say how much of a history the destination has.
BOOKMARK = "bookmark"

decode_counts = msgspec.msgpack.Decoder(dict[int, Counts]).decode


class State(IntEnum):
    # The backend acknowledged it, but `verify` did not find it there. It counts as not sent.
    MISSING = -3
    TOO_OLD = -2
    # Its file in the fallback is gone or damaged, so it counts as not sent.
    OWED = -1
    SET_ASIDE = 0
    KEPT = 1
    DELIVERED = 2


_ACKNOWLEDGED = f"state IN ({State.DELIVERED}, {State.MISSING})"
_RECEIPTS = f"""
SELECT owner, min(start), max("end") FROM usage WHERE rowid > ? AND start IS NOT 0
AND owner IN (SELECT owner FROM sent WHERE run >= ? AND {_ACKNOWLEDGED})
GROUP BY owner ORDER BY 2, 1
"""


class Root(NamedTuple):
    """The first span that went of a task, and the time that it is known to cover."""

    trace: bytes
    span: int
    start: int
    end: int


class Sent(NamedTuple):
    """What a destination has of a task: the trace that each id went in, and the calls' tokens."""

    owners: Mapping[int, bytes]
    usage: Mapping[int, Counts]
    # An event among these was not late, if its span arrived: it went with the span.
    owed: Collection[int] = ()
    # The calls' tokens in each trace that it has from another account of the same session.
    other_account: Sequence[list[Counts]] = ()
    # By the call that carries a run's total: the part of it that went from that account, and
    # whether the call itself did.
    in_totals: Mapping[bytes, tuple[Usage, bool]] = {}
    # The ids under which an earlier release sent some spans, by their present ones.
    former_ids: Mapping[bytes, bytes] = {}
    # The same as `owners`, with what is to be sent again, which keeps the ids that it had.
    earlier: Mapping[int, bytes] = {}
    # By a call that takes in others: its tokens without those that went under other ids.
    totals: Mapping[bytes, Usage] = {}
    # Where the other account of this task went, which the calls that it lacked then go under.
    host: Root | None = None


class Spooled(NamedTuple):
    """A file in the fallback. One that was refused has been tried, last at the time `tried`."""

    name: str
    size: int
    tries: int = 0
    tried: float = 0


class Receipt(NamedTuple):
    """A trace that was delivered, as far as the ledger knows it. Format 1 knew no times."""

    trace: bytes
    start: int | None
    end: int | None


def _contents(items: Sequence[Item], in_file: bool, in_folder: bool) -> Iterator[Sequence[object]]:
    """Rows for the table `usage`. The spans of a stored file come one by one, and share a row."""
    known = [item for item in items if item.work or item.usage]
    for _, group in groupby(known, lambda one: (one.owner, one.usage, one.paired or id(one))):
        own = [*group]
        works = [item.work for item in own if item.work]
        spans = [key for item in own for key in item.ids or item.part_of]
        places = {place for work in works for place in work.places or ()} if in_file else ()
        yield (
            own[0].owner,
            own[0].usage,
            # Nothing is read back from a folder, so its ledger can do without most span ids.
            listed(spans[:1] if in_folder and own[0].paired else spans),
            min((work.start for work in works), default=None),
            max((work.end for work in works), default=None),
            " ".join(places) or None,
        )


class Ledger:
    """Safe to share between threads. With `scratch`, changes go to a copy that is thrown away."""

    def __init__(
        self,
        path: Path | None,
        *,
        resend: bool = False,
        scratch: bool = False,
        waiting: Callable[[], None] = lambda: None,
        former: Sequence[tuple[Path, Callable[[], None]]] = (),
    ) -> None:
        try:
            connection = ledger_file.connect(path, resend, scratch, waiting)
        except (sqlite3.Error, OSError) as error:
            raise explained(path, error) from error
        self._db = database.Database(connection, partial(explained, path))
        self.get, self.put, self.close = self._db.get, self._db.put, self._db.close
        self._journaled = 0
        self._mark = delivery_mark(path) if path and not scratch else None
        try:
            for old, then in former:
                self.fold()
                ledger_file.carry_over(old, self._db, resend, waiting, None if scratch else then)
            self._run = int(self.get("run") or 0) + 1
            self._has_lost = bool(self.get(_LOST))
            self._first_row = self._db.value("SELECT max(rowid) FROM usage") or 0
        except BaseException:
            self.close()
            raise
        # With --resend only this run counts.
        self._first_run = self._run if resend else 0

    @classmethod
    def of(
        cls,
        endpoint: Endpoint,
        state_dir: Path,
        spool: Spool,
        *,
        resend: bool = False,
        scratch: bool = False,
        waiting: Callable[[], None] = lambda: None,
    ) -> "Ledger":
        """An endpoint's ledger, with all that it and its fallback had under former names."""
        path, former = ledger_path(state_dir, endpoint.name), []

        def move_files(name: str) -> None:
            spool.take_over(name)
            with suppress(FileNotFoundError):
                delivery_mark(ledger_path(state_dir, name)).replace(delivery_mark(path))

        for name in former_names(endpoint, state_dir, spool.folder.parent):
            if (old := ledger_path(state_dir, name)).exists():
                former.append((old, partial(move_files, name)))
            elif not scratch:
                with suppress(OSError):
                    spool.take_over(name)
        return cls(path, resend=resend, scratch=scratch, waiting=waiting, former=former)

    @property
    def is_new(self) -> bool:
        return self._run == 1

    def owners(self, ids: Sequence[int], least: State = State.SET_ASIDE) -> dict[int, bytes]:
        """The trace of each of these ids that was recorded before the last `fold`."""
        return dict(self._db.query(_OWNERS, listed(ids), self._first_run, least))

    def states(self, ids: Sequence[int]) -> dict[int, int]:
        """The furthest state of each of these ids that was recorded before the last `fold`."""
        return dict(self._db.query(_STATES, listed(ids)))

    def sent(self, ids: Sequence[int]) -> Sent:
        """The same, with the tokens of those traces' calls. --resend keeps only the tokens."""
        owners = {} if self.is_new else dict(self._db.query(_OWNERS, listed(ids), 0, 0))
        # A call that the backend has lost goes again with the tokens that it had.
        lost = self.owners(ids, State.MISSING) if self._has_lost else {}
        usage = self._usage({*owners.values(), *lost.values()})
        if self._first_run:
            return Sent({}, usage, earlier=owners)
        if others := usage.keys() - ids:
            owners |= self.owners([*others])
        in_part = owners and not all(map(owners.__contains__, ids))
        owed = self.states(ids).keys() - owners if in_part else ()
        return Sent(owners, usage, owed, earlier=lost)

    def tokens_with(
        self, ids: Sequence[int], but: Collection[int], at: int | None = None
    ) -> dict[bytes, list[Counts]]:
        """The calls' tokens in each trace that any of these ids went with, and that ran `at`."""
        traces = {owner for _, owner in self._db.query(_OWNERS, listed(ids), self._first_run, 0)}
        sql = 'SELECT 1 FROM usage WHERE owner = ? AND ? BETWEEN start AND "end"'
        traces = {trace for trace in traces if at is None or self._db.value(sql, trace, at)}
        return {
            trace: [counts for call, counts in self._usage([trace]).items() if call not in but]
            for trace in sorted(traces)
        }

    def root(self, trace: bytes, start: int, end: int) -> Root | None:
        """Under --parent a trace has many tasks, so that of this time is preferred."""
        return next((Root(trace, *row) for row in self._db.query(_ROOT, trace, end, start)), None)

    def calls_with(self, ids: Sequence[int], since: int, until: int) -> dict[int, Counts]:
        """The calls that went in the same traces as these ids, between two times or undated."""
        traces = {owner for _, owner in self._db.query(_OWNERS, listed(ids), 0, 0)}
        sql = "SELECT counts FROM usage WHERE owner = ? AND length(counts)"
        sql += ' AND (start IS NULL OR "end" > ? AND start <= ?)'
        rows = (row for trace in traces for row in self._db.query(sql, trace, since, until))
        return {key: one for (counts,) in rows for key, one in decode_counts(counts).items()}

    def unmarked(self, start: int) -> Unmarked | None:
        """What release 0.2 sent, if work that began at this time can be among it."""
        upgraded = int(self.get("upgraded") or 0) * SECOND
        return self._unmarked if start < upgraded and not self._first_run else None

    @cached_property
    def _unmarked(self) -> Unmarked | None:
        sql = "SELECT DISTINCT owner FROM usage WHERE start IS NULL AND length(counts)"
        traces = self._db.query(sql)
        return Unmarked([*self._usage(trace).values()] for trace in traces) if traces else None

    def _usage(self, traces: Iterable[bytes]) -> dict[int, Counts]:
        usage: dict[int, Counts] = {}
        for trace in traces:
            sql = "SELECT counts FROM usage WHERE owner = ? AND length(counts) ORDER BY rowid"
            for (counts,) in self._db.query(sql, trace):
                usage |= decode_counts(counts)
        return usage

    def record(
        self,
        items: Sequence[Item],
        state: State,
        file: Spooled | None = None,
        segment: str | None = None,
    ) -> None:
        """Note for good that these are delivered, or safe in the fallback or a folder's segment."""
        meta = [("run", self._run), *([] if segment is None else [("segment", segment)])]
        contents = _contents(items, bool(file or segment), bool(segment))
        rows = [(listed(item.ids), item.owner, state, self._run) for item in items if item.ids]
        with self._db.transaction():
            self._db.write("INSERT INTO journal VALUES (?, ?, ?, ?)", rows)
            self._db.write("INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?)", contents)
            self._db.write("REPLACE INTO meta VALUES (?, ?)", meta)
            if file:
                ids = listed([key for item in items for key in item.ids])
                parts = listed([key for item in items for key in item.part_of])
                self._db.query("REPLACE INTO spool VALUES (?, ?, ?, ?, ?, ?)", *file, ids, parts)
            self._journaled += sum(len(item.ids) for item in items)
            if self._journaled >= _FOLD_AT:
                self.fold()

    def note_delivery(self) -> None:
        if self._mark:
            with suppress(OSError):
                self._mark.touch(0o600)

    def fold(self) -> None:
        """Move the journal into the table. It is as durable, so a run need not end with this."""
        with self._db.transaction("DEFERRED"):
            if self._db.value("SELECT 1 FROM journal LIMIT 1"):
                self._db.query(ledger_file.FOLD)
                self._db.query("DELETE FROM journal")
            self._journaled = 0

    @property
    def kept_in(self) -> list[Path]:
        """The fallback folders that should be holding what is KEPT."""
        return [Path(name) for name in json.loads(self.get("kept in") or "[]")]

    def note_kept_in(self, folder: Path) -> None:
        if (folder := folder.absolute()) not in (folders := self.kept_in):
            self.put("kept in", json.dumps([*map(str, folders), str(folder)]))

    def spooled(self) -> dict[str, Spooled]:
        rows = self._db.query("SELECT name, size, tries, tried FROM spool")
        return {row[0]: Spooled(*row) for row in rows}

    def rows(self, sql: str) -> Iterable[Any]:
        return self._db.rows(sql)

    def drop(self, prefix: str) -> None:
        """Delete the settings whose keys start so."""
        self._db.query("DELETE FROM meta WHERE key GLOB ?", f"{prefix}*")

    def withhold(self, ids: Sequence[int], state: State) -> None:
        """What waits in the fallback of these ids' traces, and has not gone, will not go."""
        traces = "SELECT owner FROM json_each(?) CROSS JOIN sent ON sent.id = value"
        with self._db.transaction():
            self._move(state, f"owner IN ({traces})", listed(ids))

    def forget_bookmarks(self) -> None:
        """Have the next replay look at every task again. x'c0' is MessagePack's nil."""
        self._db.query("UPDATE meta SET value = x'c0' WHERE key LIKE ?", f"{BOOKMARK}%")

    def offer_old_again(self) -> None:
        with self._db.transaction():
            self.fold()
            self._db.query(f"UPDATE sent SET state = {State.OWED} WHERE state = {State.TOO_OLD}")
            self.forget_bookmarks()

    def receipts(self, this_run: bool = False) -> list[Receipt]:
        """The traces that the destination has acknowledged, oldest first."""
        self.fold()
        since = (self._first_row, self._run) if this_run else (0, 0)
        return [*map(Receipt._make, self._db.query(_RECEIPTS, *since))]

    def contents(self, trace: bytes) -> dict[int, Counts | None]:
        """The spans of a receipt, with the tokens of those that are model calls."""
        usage = self._usage([trace])
        sql = "SELECT value FROM usage, json_each(spans) WHERE owner = ?"
        known = {key for (key,) in self._db.query(sql, trace)} | usage.keys()
        sql = "SELECT sent.id FROM json_each(?) CROSS JOIN sent ON sent.id = value"
        sql += f" WHERE owner = ? AND {_ACKNOWLEDGED}"
        return {key: usage.get(key) for (key,) in self._db.query(sql, listed([*known]), trace)}

    def misses(self, ids: Sequence[int], runs: Container[int]) -> bool:
        """Whether a trace that these ids went in lacks anything that one of these runs sent."""
        traces = {*self.owners(ids, State.MISSING).values()}
        return any(self.missing.get(trace) in runs for trace in traces)

    @cached_property
    def missing(self) -> dict[bytes, int]:
        """The traces that lack something, each with the first run that had sent any of that."""
        sql = f"SELECT owner, min(run) FROM sent WHERE state = {State.MISSING} GROUP BY owner"
        return dict(self._db.query(sql))

    def note_missing(self, traces: Collection[bytes], spans: Sequence[int]) -> None:
        """The backend lacks these whole traces, and these spans of others."""
        update = f"UPDATE sent SET state = {State.MISSING} WHERE state = {State.DELIVERED} AND "
        hexes = json.dumps([trace.hex().upper() for trace in traces])
        with self._db.transaction():
            self.fold()
            self._db.query(update + _OF, hexes)
            self._db.query(f"{update}id IN {LISTED}", listed(spans))
            self.put(_LOST, "yes")
            self.forget_bookmarks()

    def note_replaced(self, traces: Iterable[bytes]) -> None:
        """What these traces still lack is no longer expected in them."""
        with self._db.transaction():
            hexes = json.dumps([trace.hex().upper() for trace in traces])
            self._db.query(f"DELETE FROM sent WHERE state = {State.MISSING} AND {_OF}", hexes)

    def note_tried(self, file: Spooled) -> None:
        """A file is set aside."""
        with self._db.transaction():
            self._db.query(
                "INSERT INTO spool VALUES (?1, ?2, ?3, ?4, '[]', '[]') "
                "ON CONFLICT (name) DO UPDATE SET tries = ?3, tried = ?4",
                *file,
            )
            self._move(State.SET_ASIDE, f"id IN ({_HELD})", file.name)

    def _move(self, state: State, where: str, *values: object) -> bool:
        """Give ids that wait in the fallback another state. Returns whether any became owed."""
        self.fold()
        waiting = f"state IN ({State.SET_ASIDE}, {State.KEPT})"
        self._db.query(f"UPDATE sent SET state = {state} WHERE {waiting} AND {where}", *values)
        owed = state is State.OWED and bool(self._db.value("SELECT changes()"))
        if owed:
            self.forget_bookmarks()
        return owed

    def release(self, name: str, state: State) -> bool:
        """A file has left the fallback, and its ids get this state. Returns whether any is owed."""
        parts = f" UNION {_HELD.replace('(ids)', '(parts)')}" if state is State.OWED else ""
        with self._db.transaction():
            owed = self._move(state, f"id IN ({_HELD}{parts})", name)
            self._db.query("DELETE FROM spool WHERE name = ?", name)
        return owed

    def close_backlog(self, delivered: bool) -> bool:
        """The same for the whole fallback, as release 0.1 did not note which file held what."""
        with self._db.transaction():
            self._db.query("DELETE FROM meta WHERE key = 'kept in'")
            return self._move(State.DELIVERED if delivered else State.OWED, f"state = {State.KEPT}")
