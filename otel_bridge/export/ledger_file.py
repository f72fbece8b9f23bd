"""A ledger's file: its format, how it is opened, and how one of format 1 is carried over."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from otel_bridge.errors import LedgerError
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.system import database

FORMAT = 3
# Format 1 under another number. It only keeps release 0.2 out, which cannot read a later history
# and would send what that has forgotten.
_CLOSED = 2
_FORMAT_1 = """
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- owner is the trace, and state is one of ledger.State.
CREATE TABLE sent (
    id INTEGER, owner BLOB, state INTEGER NOT NULL, run INTEGER NOT NULL, PRIMARY KEY (id, owner)
) WITHOUT ROWID;
-- Ids are random, so a commit straight into sent would rewrite a page for each of them.
-- They gather here first, as JSON lists.
CREATE TABLE journal (ids TEXT, owner BLOB, state INTEGER, run INTEGER);
"""
# Release 0.2 added the two tables without a new format.
_UPGRADE = f"""
-- What went in a trace: its model calls' tokens by span id, its spans' ids, its times, and
-- hashes of where the work was done.
CREATE TABLE IF NOT EXISTS usage (owner BLOB, counts BLOB);
CREATE INDEX IF NOT EXISTS usage_by_owner ON usage (owner);
ALTER TABLE usage ADD spans TEXT;
ALTER TABLE usage ADD start INTEGER;
ALTER TABLE usage ADD "end" INTEGER;
ALTER TABLE usage ADD places TEXT;
INSERT INTO usage (owner, counts) SELECT owner, x'' FROM (
    SELECT owner FROM sent UNION SELECT owner FROM journal EXCEPT SELECT owner FROM usage
) WHERE length(owner) = 16;
-- Each file in the fallback, and the ids whose only copy it is, or holds a part of.
CREATE TABLE IF NOT EXISTS spool (name TEXT PRIMARY KEY, size, tries, tried, ids, parts);
REPLACE INTO meta VALUES ('upgraded', strftime('%s'));
PRAGMA user_version = {FORMAT}
"""
FOLD = """
REPLACE INTO sent SELECT value, owner, state, run FROM journal, json_each(ids)
ORDER BY value, journal.rowid
"""
_MERGE = {
    "sent": "INSERT INTO sent VALUES (?1, ?2, ?3, 0) ON CONFLICT (id, owner) "
    "DO UPDATE SET state = max(state, ?3) WHERE ?4 NOT NULL",
    "usage": "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?)",
    "spool": "REPLACE INTO spool VALUES (?, ?, ?, ?, ?, ?)",
    "meta": "INSERT OR IGNORE INTO meta VALUES (?, ?)",
}


def ledger_path(state_dir: Path, name: str) -> Path:
    return state_dir / f"ledger-{name}.sqlite"


def folder_ledger(folder: Path, signal: str) -> Path:
    return folder / ".otel-bridge" / f"ledger-{signal}.sqlite"


def delivery_mark(ledger: Path) -> Path:
    """An empty file dated at the last delivery, which can be seen while a run has the ledger."""
    return ledger.with_name(f"delivered-{ledger.stem}")


def explained(path: Path | None, error: Exception) -> LedgerError:
    way_out = "--resend sets it aside and sends everything again"
    if isinstance(error, database.NewerFormatError):
        return LedgerError(
            f"the ledger {path} is from a newer otel-bridge ({error}). Upgrade; or {way_out}."
        )
    if database.is_damage(error):
        return LedgerError(f"the ledger {path} is damaged ({error}). Restore it; or {way_out}.")
    return LedgerError(f"cannot write the ledger {path}: {getattr(error, 'strerror', error)}")


def look(path: Path, sql: str) -> Iterator[Any]:
    """Reads without the lock that a delivering run holds. An unreadable ledger has no rows."""
    address = f"{path.absolute().as_uri()}?immutable=1"
    with suppress(*database.ERRORS), closing(sqlite3.connect(address, uri=True)) as db:
        yield from db.execute(sql)


def peek(path: Path) -> dict[str, str]:
    """A ledger's settings."""
    version = "SELECT 'format', CAST(user_version AS TEXT) FROM pragma_user_version"
    return dict(look(path, f"SELECT key, value FROM meta UNION ALL {version}"))


def _is_first_user(user: str, marker: Path) -> bool:
    """In format 1 an address's first user name had its ledger, and a marker said which that was."""
    try:
        return marker.read_bytes() in (sha256(user.encode()).digest()[:8], b"")
    except OSError:
        return True


def former_names(
    endpoint: Endpoint, state_dir: Path, fallback: Path | None = None
) -> Iterator[str]:
    """The other names that format 1 had for a destination, and that may still hold its data."""
    user = endpoint.login[0]
    for host in endpoint.spellings:
        name, shared = endpoint.name_with(host, user), endpoint.name_with(host)
        own = ledger_path(state_dir, name).exists()
        if user and not own and _is_first_user(user, state_dir / f"tenant-{shared}"):
            name = shared
        if name == endpoint.name:
            continue
        path = ledger_path(state_dir, name)
        if not path.exists():
            # The SDK exporter may have a fallback without a ledger.
            if fallback and host != endpoint.spellings[0] and any(fallback.glob(f"{name}/*.jsonl")):
                yield name
        elif (meta := peek(path)).get("format") != str(FORMAT):
            # Format 1 did not tell these projects apart, but for the headers' fingerprint.
            before = meta.get("credential") if endpoint.projects else None
            if not before or before == endpoint.fingerprint(before):
                yield name


def ledger_paths(endpoint: Endpoint, state_dir: Path) -> list[Path]:
    """All that may tell of a destination, for a command that only looks."""
    names = endpoint.name, *former_names(endpoint, state_dir)
    return [ledger_path(state_dir, name) for name in names]


def _lock(path: Path, resend: bool, waiting: Callable[[], None]) -> sqlite3.Connection:
    connection = None
    try:
        database.create(path, _FORMAT_1 + _UPGRADE)
        connection = database.connect_alone(path, waiting)
        database.check_format(connection, FORMAT)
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
        return _lock(path, False, waiting)
    return connection


def shut_out_earlier_releases(folder: Path) -> None:
    """A service that still runs one then fails, and is started again as this release."""
    for path in (*folder.glob("ledger-*.sqlite"), *folder.glob(".otel-bridge/ledger-*.sqlite")):
        tries = (database.try_alone(path) for _ in range(10))
        # One that stays in use is most likely this run's own.
        with suppress(sqlite3.Error, StopIteration), closing(next(filter(None, tries))) as ledger:
            if database.check_format(ledger, FORMAT) < _CLOSED:
                ledger.execute(f"PRAGMA user_version = {_CLOSED}")


def _begin_upgrade(connection: sqlite3.Connection) -> bool:
    """Returns whether there was anything to do. The caller commits."""
    if database.check_format(connection, FORMAT) == FORMAT:
        return False
    connection.execute("BEGIN")
    database.run_script(connection, _UPGRADE)
    return True


def connect(
    path: Path | None, resend: bool, scratch: bool, waiting: Callable[[], None]
) -> sqlite3.Connection:
    """With `scratch`, a copy that is thrown away. Raises sqlite3.Error or OSError."""
    connection = _lock(path, resend, waiting) if path and not scratch else database.connect("")
    try:
        if path and scratch and not resend and path.exists():
            with closing(_lock(path, False, waiting)) as original:
                original.backup(connection)
        elif scratch or not path:
            connection.executescript(_FORMAT_1 + _UPGRADE)
        _begin_upgrade(connection)
        connection.commit()
    except BaseException:
        connection.close()
        raise
    return connection


def _merge(old: sqlite3.Connection, new: database.Database) -> None:
    folders = json.loads(new.get("kept in") or "[]")
    for (more,) in old.execute("SELECT value FROM meta WHERE key = 'kept in'"):
        new.put("kept in", json.dumps(folders + json.loads(more)))
    for table, sql in _MERGE.items():
        new.write(sql, old.execute(f"SELECT * FROM {table}"))
        old.execute(f"DELETE FROM {table}")


def carry_over(
    path: Path,
    new: database.Database,
    resend: bool,
    waiting: Callable[[], None],
    then: Callable[[], None] | None,
) -> None:
    """Add what a ledger of format 1 knows to another, call `then`, and empty the first.

    A run that dies on the way does it all again. The emptied file stays, in the new format, so
    that an old release which is still running stops and does not send everything again. Without
    `then`, the first is left as it is.
    """
    try:
        with closing(_lock(path, resend, waiting)) as old:
            if not _begin_upgrade(old):
                return
            database.run_script(old, f"{FOLD}; DELETE FROM journal")
            with new.transaction():
                _merge(old, new)
            if then:
                then()
                old.commit()
                with suppress(sqlite3.Error):
                    old.execute("VACUUM")
    except (sqlite3.Error, OSError) as error:
        raise explained(path, error) from error
