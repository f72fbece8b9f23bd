"""What one destination has been given: ids, counts and times, never content.

The open database is also the lock between runs.
"""

import json
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from otel_bridge.errors import LedgerError
from otel_bridge.otlp.batch import Item
from otel_bridge.system import database
from otel_bridge.system.database import listed

# Format 2 has the tables of format 1. It only keeps release 0.2 out, which cannot read a later
# history and would send what that has forgotten.
FORMAT = 2
_SCHEMA = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- owner is the trace, and state is one of State.
CREATE TABLE sent (
    id INTEGER, owner BLOB, state INTEGER NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (id, owner)
) WITHOUT ROWID;
-- Ids are random, so a commit straight into sent would rewrite a page for each of them.
-- They gather here first, as JSON lists.
CREATE TABLE journal (ids TEXT, owner BLOB, state INTEGER, run INTEGER);
PRAGMA user_version = {FORMAT}
"""
# A ledger of release 0.1 lacks these, and gets them when it is opened.
_ADDITIONS = """
-- The tokens that model calls were sent with, by span id.
CREATE TABLE IF NOT EXISTS usage (owner BLOB, counts BLOB);
CREATE INDEX IF NOT EXISTS usage_by_owner ON usage (owner);
-- Each file in the fallback, and the ids whose only copy it is, or holds a part of.
CREATE TABLE IF NOT EXISTS spool (name TEXT PRIMARY KEY, size, tries, tried, ids, parts);
"""
_FOLD = """
REPLACE INTO sent SELECT value, owner, state, run FROM journal, json_each(ids)
ORDER BY value, journal.rowid
"""
_OWNERS = """
SELECT sent.id, owner FROM json_each(?) CROSS JOIN sent ON sent.id = value
WHERE run >= ? AND state >= ?
"""
_HELD = "SELECT value FROM spool, json_each(ids) WHERE name = ?1"
_FOLD_AT = 50_000
# Meta keys that start so say how much of a history the destination has.
BOOKMARK = "bookmark"

Counts = tuple[int, ...]
_counts = msgspec.msgpack.Decoder(dict[int, Counts]).decode


class State(IntEnum):
    # Its file in the fallback is gone or damaged, so it counts as not sent.
    OWED = -1
    SET_ASIDE = 0
    KEPT = 1
    DELIVERED = 2


class Sent(NamedTuple):
    """What a destination has of a task: the trace that each id went in, and the calls' tokens."""

    owners: Mapping[int, bytes]
    usage: Mapping[int, Counts]
    # An event among these was not late, if its span arrived: it went with the span.
    owed: Collection[int] = ()
    # The calls' tokens in each trace that it has from another account of the same session.
    other_account: Sequence[list[Counts]] = ()


class Spooled(NamedTuple):
    """A file in the fallback. One that was refused has been tried, last at the time `tried`."""

    name: str
    size: int
    tries: int = 0
    tried: float = 0


def delivery_mark(ledger: Path) -> Path:
    """An empty file dated at the last delivery, which can be seen while a run has the ledger."""
    return ledger.with_name(f"delivered-{ledger.stem}")


def _explained(path: Path | None, error: Exception) -> LedgerError:
    way_out = "--resend sets it aside and sends everything again"
    if isinstance(error, database.NewerFormatError):
        return LedgerError(
            f"the ledger {path} is from a newer otel-bridge ({error}). Upgrade; or {way_out}."
        )
    if database.is_damage(error):
        return LedgerError(f"the ledger {path} is damaged ({error}). Restore it; or {way_out}.")
    return LedgerError(f"cannot write the ledger {path}: {getattr(error, 'strerror', error)}")


def _open(path: Path, resend: bool, waiting: Callable[[], None]) -> sqlite3.Connection:
    connection = None
    try:
        database.create(path, _SCHEMA)
        connection = database.connect_alone(path, waiting)
        if database.check_format(connection, FORMAT) < FORMAT:
            connection.execute(f"PRAGMA user_version = {FORMAT}")
        # A power cut may then lose the last commits, which only means sending those again.
        connection.execute("PRAGMA synchronous = NORMAL")
        # Random ids get little from a larger cache, and the system has the file cached anyway.
        connection.execute("PRAGMA cache_size = -500")
        connection.execute("SELECT 1 FROM meta, sent, journal LIMIT 1")
        if resend and connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise sqlite3.DatabaseError
    except sqlite3.Error as error:
        if connection:
            connection.close()
        if not (resend and database.is_damage(error)):
            raise
        database.set_aside(path, f"{path.name}.aside")
        return _open(path, False, waiting)
    return connection


def shut_out_earlier_releases(folder: Path) -> None:
    """A service that still runs one then fails, and is started again as this release."""
    for path in (*folder.glob("ledger-*.sqlite"), *folder.glob(".otel-bridge/ledger-*.sqlite")):
        tries = (database.try_alone(path) for _ in range(10))
        # One that stays in use is most likely this run's own.
        with suppress(sqlite3.Error, StopIteration), closing(next(filter(None, tries))) as ledger:
            if database.check_format(ledger, FORMAT) < FORMAT:
                ledger.execute(f"PRAGMA user_version = {FORMAT}")


def _scratch(original: Path | None, waiting: Callable[[], None]) -> sqlite3.Connection:
    connection = database.connect("")
    if original and original.exists():
        with closing(_open(original, False, waiting)) as source:
            source.backup(connection)
    else:
        connection.executescript(_SCHEMA)
    return connection


class Ledger:
    """Safe to share between threads. With `scratch`, changes go to a copy that is thrown away."""

    def __init__(
        self,
        path: Path | None,
        *,
        resend: bool = False,
        scratch: bool = False,
        waiting: Callable[[], None] = lambda: None,
    ) -> None:
        try:
            if scratch or path is None:
                connection = _scratch(None if resend else path, waiting)
            else:
                connection = _open(path, resend, waiting)
        except (sqlite3.Error, OSError) as error:
            raise _explained(path, error) from error
        self._db = database.Database(connection, partial(_explained, path))
        self.get, self.put, self.close = self._db.get, self._db.put, self._db.close
        try:
            for statement in _ADDITIONS.split(";"):
                self._db.query(statement)
            self._run = int(self.get("run") or 0) + 1
        except LedgerError:
            self.close()
            raise
        # With --resend only this run counts.
        self._first_run = self._run if resend else 0
        self._journaled = 0
        self._mark = delivery_mark(path) if path and not scratch else None

    @property
    def is_new(self) -> bool:
        return self._run == 1

    def owners(self, ids: Sequence[int], least: State = State.SET_ASIDE) -> dict[int, bytes]:
        """The trace of each of these ids that was recorded before the last `fold`."""
        return dict(self._db.query(_OWNERS, listed(ids), self._first_run, least))

    def sent(self, ids: Sequence[int]) -> Sent:
        """The same, with the tokens of those traces' calls. --resend keeps only the tokens."""
        owners = {} if self.is_new else dict(self._db.query(_OWNERS, listed(ids), 0, 0))
        usage = self._usage(set(owners.values()))
        if self._first_run:
            return Sent({}, usage)
        if others := usage.keys() - ids:
            owners |= self.owners([*others])
        in_part = owners and not all(map(owners.__contains__, ids))
        return Sent(owners, usage, self.owners(ids, State.OWED).keys() - owners if in_part else ())

    def tokens_with(self, ids: Sequence[int]) -> list[list[Counts]]:
        """The calls' tokens in each of the traces that any of these ids went with."""
        traces = {owner for _, owner in self._db.query(_OWNERS, listed(ids), self._first_run, 0)}
        return [[*self._usage([trace]).values()] for trace in sorted(traces)]

    def _usage(self, traces: Iterable[bytes]) -> dict[int, Counts]:
        usage: dict[int, Counts] = {}
        for trace in traces:
            sql = "SELECT counts FROM usage WHERE owner = ? ORDER BY rowid"
            for (counts,) in self._db.query(sql, trace):
                usage |= _counts(counts)
        return usage

    def record(
        self, items: Sequence[Item], state: State, file: Spooled | None = None, **meta: str
    ) -> None:
        """Note for good that these are delivered, or safe on disk in a file."""
        rows = [(listed(item.ids), item.owner, state, self._run) for item in items if item.ids]
        with self._db.transaction():
            self._db.write("INSERT INTO journal VALUES (?, ?, ?, ?)", rows)
            usage = [(item.owner, item.usage) for item in items if item.usage]
            self._db.write("INSERT INTO usage VALUES (?, ?)", usage)
            self._db.write("REPLACE INTO meta VALUES (?, ?)", [("run", self._run), *meta.items()])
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
                self._db.query(_FOLD)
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
            self._db.query("DELETE FROM meta WHERE key LIKE ?", f"{BOOKMARK}%")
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
