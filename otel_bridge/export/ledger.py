"""What one destination has been given: ids, hashes and times, never content.

The open database is also the lock between runs, and the system frees it when a run is killed.
"""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from itertools import repeat
from pathlib import Path

import msgspec

from otel_bridge.errors import LedgerError
from otel_bridge.export.files import private_folder
from otel_bridge.otlp.batch import Item

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- owner is the trace, and state is one of State.
CREATE TABLE sent (
    id INTEGER, owner BLOB, state INTEGER NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (id, owner)
) WITHOUT ROWID;
-- Ids are random, so a commit straight into sent would rewrite a page for each of them.
-- They gather here first, as JSON lists.
CREATE TABLE journal (ids TEXT, owner BLOB, state INTEGER, run INTEGER);
-- Two caches that spare unchanged files from being opened. They can always be emptied.
CREATE TABLE labels (
    file INTEGER PRIMARY KEY, stamp INTEGER, source TEXT, keys BLOB, start INTEGER
);
CREATE TABLE done (grp INTEGER PRIMARY KEY, stamp INTEGER, since, until, clean INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_FOLD = """
REPLACE INTO sent SELECT value, owner, state, run FROM journal, json_each(ids)
ORDER BY value, journal.rowid
"""
_OWNERS = """
SELECT sent.id, owner FROM json_each(?) CROSS JOIN sent ON sent.id = value
WHERE run >= ? AND state >= ?
"""
_FOLD_AT = 50_000


def _listed(ids: Sequence[int]) -> str:
    return msgspec.json.encode(ids).decode()


class State(IntEnum):
    SET_ASIDE = 0
    KEPT = 1
    DELIVERED = 2


class _NewerError(sqlite3.DatabaseError):
    """Raised for a ledger in a format that this version does not know."""


def _set_up(db: sqlite3.Connection) -> None:
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise _NewerError(f"its format is {version}, and this version reads {FORMAT}")
    db.execute("PRAGMA journal_mode = WAL")
    # A power cut may then lose the last commits, which only means sending those again.
    db.execute("PRAGMA synchronous = NORMAL")
    # Random ids get little from a larger cache, and the system has the file cached anyway.
    db.execute("PRAGMA cache_size = -500")
    if version == 0:
        db.executescript(_SCHEMA)


def _locked(path: Path, waiting: Callable[[], None]) -> sqlite3.Connection:
    private_folder(path.parent)
    if not path.exists():
        # Only when it is missing: closing any handle on a file drops this process's lock on it.
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    while True:
        db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
            _set_up(db)
        except sqlite3.Error as error:
            db.close()
            if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise
            waiting()
            # Uneven, so that two runs that met do not keep meeting.
            time.sleep(0.02 + os.urandom(1)[0] / 2000)
        else:
            return db


def _is_damage(error: Exception) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorname == "SQLITE_ERROR"
    return isinstance(error, sqlite3.DatabaseError)


def _explained(path: Path | None, error: Exception) -> LedgerError:
    way_out = "--resend sets it aside and sends everything again"
    if isinstance(error, _NewerError):
        return LedgerError(
            f"the ledger {path} is from a newer otel-bridge ({error}). Upgrade; or {way_out}."
        )
    if _is_damage(error):
        return LedgerError(f"the ledger {path} is damaged ({error}). Restore it; or {way_out}.")
    return LedgerError(f"cannot write the ledger {path}: {getattr(error, 'strerror', error)}")


def _open(path: Path, resend: bool, waiting: Callable[[], None]) -> sqlite3.Connection:
    db = None
    try:
        db = _locked(path, waiting)
        if resend:
            for table in ("meta", "sent", "journal", "labels", "done"):
                db.execute(f"SELECT 1 FROM {table} LIMIT 1")
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise sqlite3.DatabaseError
    except sqlite3.Error as error:
        if db:
            db.close()
        if not (resend and _is_damage(error)):
            raise
        for suffix in ("", "-wal"):
            if (part := Path(f"{path}{suffix}")).exists():
                part.replace(f"{path}.aside{suffix}")
        return _locked(path, waiting)
    return db


def _scratch(original: Path | None, waiting: Callable[[], None]) -> sqlite3.Connection:
    db = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    if original and original.exists():
        source = _locked(original, waiting)
        source.backup(db)
        source.close()
    else:
        db.executescript(_SCHEMA)
    return db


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
        self._path, self._lock = path, threading.RLock()
        # Ids taken in this run that are on their way, or in the journal.
        self._taken: dict[int, bytes] = {}
        self._journaled: list[int] = []
        # Unknown until the old journal is folded in, which a run with nothing new never needs.
        self._filled: bool | None = None
        with self._explaining():
            if scratch or path is None:
                self._db = _scratch(None if resend else path, waiting)
            else:
                self._db = _open(path, resend, waiting)
        try:
            self._run = int(self.get("run") or 0) + 1
        except LedgerError:
            self._db.close()
            raise
        # With --resend only this run counts, which still sends a copied call once.
        self._first_run = self._run if resend else 0

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise _explained(self._path, error) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explaining(), self._db:
            self._db.execute("BEGIN")
            yield self._db

    def query(self, sql: str, *values: object) -> list[tuple[object, ...]]:
        with self._explaining():
            return self._db.execute(sql, values).fetchall()

    def get(self, key: str) -> str | None:
        rows = self.query("SELECT value FROM meta WHERE key = ?", key)
        return str(rows[0][0]) if rows else None

    def put(self, key: str, value: str) -> None:
        self.query("REPLACE INTO meta VALUES (?, ?)", key, value)

    def owners(self, ids: Sequence[int], acked_only: bool = False) -> dict[int, bytes]:
        """The trace of each of these ids that is taken already."""
        with self._explaining():
            if self._filled is None:
                self._fold()
            found = {key: self._taken[key] for key in self._taken.keys() & ids}
            if self._filled:
                least = State.DELIVERED if acked_only else State.SET_ASIDE
                found.update(self._db.execute(_OWNERS, (_listed(ids), self._first_run, least)))
            return found

    def take(self, items: Iterable[Item]) -> None:
        """Note for this run only that these are on their way."""
        with self._lock:
            for item in items:
                self._taken.update(zip(item.ids, repeat(item.owner)))

    def record(self, items: Sequence[Item], state: State, **meta: str) -> None:
        """Note for good that these are delivered, or safe on disk."""
        rows = [(_listed(item.ids), item.owner, state, self._run) for item in items if item.ids]
        with self._lock:
            with self.transaction() as db:
                db.executemany("INSERT INTO journal VALUES (?, ?, ?, ?)", rows)
                db.executemany(
                    "REPLACE INTO meta VALUES (?, ?)", [("run", self._run), *meta.items()]
                )
            for item in items:
                self._journaled += item.ids
            if len(self._journaled) >= _FOLD_AT:
                self._fold()

    def _fold(self) -> None:
        if self.query("SELECT 1 FROM journal LIMIT 1"):
            with self.transaction() as db:
                db.execute(_FOLD)
                db.execute("DELETE FROM journal")
        self._filled = bool(self.query("SELECT 1 FROM sent LIMIT 1"))
        for key in self._journaled:
            self._taken.pop(key, None)
        self._journaled.clear()
        # A dict does not shrink when it is emptied.
        self._taken = dict(self._taken)

    @property
    def kept_in(self) -> list[Path]:
        """The fallback folders that should be holding what is KEPT."""
        return [Path(name) for name in json.loads(self.get("kept in") or "[]")]

    def note_kept_in(self, folder: Path) -> None:
        with self._lock:
            if (folder := folder.absolute()) not in (folders := self.kept_in):
                self.put("kept in", json.dumps([*map(str, folders), str(folder)]))

    def close_backlog(self, delivered: bool) -> None:
        """All that was kept has been sent; or it is gone, and its logs must be read again."""
        with self._lock:
            self._fold()
            with self.transaction() as db:
                if delivered:
                    db.execute(
                        "UPDATE sent SET state = ? WHERE state = ?", (State.DELIVERED, State.KEPT)
                    )
                else:
                    db.execute("DELETE FROM sent WHERE state = ?", (State.KEPT,))
                    db.execute("DELETE FROM done")
                db.execute("DELETE FROM meta WHERE key = 'kept in'")

    def close(self) -> None:
        # The journal is as durable as sent, and the next run folds it in.
        self._db.close()
