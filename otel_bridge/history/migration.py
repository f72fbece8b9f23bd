"""Brings a history to this release's format, in one transaction, so that a kill loses nothing."""

import sqlite3
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

from otel_bridge.history.derived import DERIVED
from otel_bridge.history.schema import FORMAT, TABLES
from otel_bridge.model import ids
from otel_bridge.system import database

# A key in meta, with the history's id until the upgrade from release 0.2 has been finished.
UPGRADED = "upgraded"
# What each format needs beyond the copying of rows. The earlier tables are there as old_NAME.
STEPS = {
    2: f"""
    INSERT INTO meta SELECT '{UPGRADED}', value FROM meta WHERE key = 'id';
    UPDATE versions SET retained = 1 WHERE id IN (SELECT id FROM old_versions WHERE outlived);
    -- Imported work is sent from anywhere, and its logs are in no place that is looked at.
    UPDATE versions SET places = '[]' WHERE imported;
    UPDATE logs SET places = '[1]' WHERE id IN (SELECT log FROM versions WHERE imported);
    """,
}

_DERIVED_VERSION = ids.fingerprint(DERIVED)
# The notes in meta that are deleted here are about derived tables.
_DERIVING = f"""
{DERIVED};
DELETE FROM meta WHERE key LIKE 'matched %' OR key LIKE 'rows %';
REPLACE INTO meta VALUES ('derived', {_DERIVED_VERSION});
PRAGMA user_version = {FORMAT}
"""
SCHEMA = f"{TABLES}; {_DERIVING}"
_PATIENCE = 30


def _names(connection: sqlite3.Connection, kind: str) -> list[str]:
    """Without SQLite's own. Virtual tables come first, as they take their parts with them."""
    sql = "SELECT name FROM sqlite_master WHERE type = ? AND name NOT LIKE 'sqlite%'"
    return [name for (name,) in connection.execute(f"{sql} ORDER BY rootpage", (kind,))]


def columns(connection: sqlite3.Connection, table: str) -> list[str]:
    return [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]


def _drop(connection: sqlite3.Connection, kind: str, but: Collection[str] = ()) -> None:
    for name in _names(connection, kind):
        if name not in but:
            connection.execute(f'DROP {kind} IF EXISTS "{name}"')


@cache
def stored_tables() -> dict[str, tuple[str, list[str]]]:
    """The definition and the columns of each table that is not derived."""
    with closing(database.connect(":memory:")) as model:
        model.executescript(TABLES)
        written = dict(model.execute("SELECT name, sql FROM sqlite_master"))
        return {table: (written[table], columns(model, table)) for table in _names(model, "table")}


def migrate(connection: sqlite3.Connection, version: int, salvaged: bool = False) -> None:
    """Within a transaction. Only of a salvaged history may a row that does not fit be left out."""
    for kind in ("trigger", "view", "index"):
        _drop(connection, kind)
    earlier = _names(connection, "table")
    for table in earlier:
        connection.execute(f'ALTER TABLE "{table}" RENAME TO "old_{table}"')
    database.run_script(connection, TABLES)
    for table, (_, wanted) in stored_tables().items():
        if shared := {*wanted} & {*columns(connection, f"old_{table}")}:
            named = ", ".join(shared)
            verb = "INSERT OR IGNORE" if salvaged and table != "meta" else "REPLACE"
            connection.execute(f"{verb} INTO {table} ({named}) SELECT {named} FROM old_{table}")
    for step in range(version + 1, FORMAT + 1):
        database.run_script(connection, STEPS[step])
    _derive_again(connection)


def _derive_again(connection: sqlite3.Connection) -> None:
    for kind in ("trigger", "view", "table"):
        _drop(connection, kind, but=stored_tables())
    database.run_script(connection, _DERIVING)


def _is_current(connection: sqlite3.Connection) -> bool:
    if database.check_format(connection, FORMAT) < FORMAT:
        return False
    sql = "SELECT 1 FROM meta WHERE key = 'derived' AND value = ?"
    return bool(connection.execute(sql, (_DERIVED_VERSION,)).fetchone())


def upgrade(connection: sqlite3.Connection) -> None:
    if _is_current(connection):
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        if (version := database.check_format(connection, FORMAT)) < FORMAT:
            migrate(connection, version)
        else:
            _derive_again(connection)


def open_file(path: Path, waiting: Callable[[], None]) -> sqlite3.Connection:
    """Make or upgrade a history as needed.

    An upgrade waits to be alone, as a running command would take the changed tables for damage.
    """
    database.create(path, SCHEMA)
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        with ExitStack() as stack:
            connection = stack.enter_context(closing(database.connect_shared(path, waiting)))
            if _is_current(connection):
                stack.pop_all()
                return connection
        if alone := database.try_alone(path):
            with closing(alone):
                upgrade(alone)
            deadline = time.monotonic() + _PATIENCE
    raise sqlite3.OperationalError("it needs an upgrade, and another program has it open")
