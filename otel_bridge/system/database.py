"""What the ledger and the history need of SQLite."""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from otel_bridge.errors import DamagedHistoryError
from otel_bridge.system.files import create_private, rename_durably
from otel_bridge.system.mounts import is_on_network

# SQLite's messages quote the schema, which in a damaged file need not be UTF-8.
ERRORS = sqlite3.Error, UnicodeDecodeError
_DAMAGE = re.compile(
    r"no such (table|column)|table \w+ has|unsupported file|Could not dec|malformed"
)
_PARTS = ("-wal", "-shm", "-journal")

_functions = count()


class NewerFormatError(sqlite3.DatabaseError):
    """Raised for a database in a format that this version does not know."""


def is_damage(error: Exception) -> bool:
    """Whether the file itself is at fault, and not the disk, a lock or a permission."""
    if isinstance(error, sqlite3.OperationalError):
        return bool(_DAMAGE.match(str(error)))
    return isinstance(error, sqlite3.DatabaseError | UnicodeDecodeError)


# In SQL, the values of one parameter that `listed` made.
LISTED = "(SELECT value FROM json_each(?))"


def listed(values: Sequence[int]) -> str:
    """Any number of values as one parameter, for `json_each`."""
    return msgspec.json.encode(values).decode()


def decoded(text: str) -> Any:
    """What a column holds as JSON."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, TypeError) as error:
        raise DamagedHistoryError(f"a row in it cannot be read: {error}") from error


def connect(path: Path | str) -> sqlite3.Connection:
    """With the path "", a database that is deleted when it is closed or its process dies."""
    return sqlite3.connect(
        path, timeout=30, isolation_level=None, check_same_thread=False, uri=True
    )


def create(path: Path, schema: str) -> None:
    """Make a database unless there is one. It appears whole, so an empty file is damage."""
    if path.exists():
        return
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        create_private(draft).close()
        with closing(connect(draft)) as connection:
            connection.executescript(f"BEGIN; {schema}; COMMIT; PRAGMA journal_mode = WAL")
        try:
            # Unlike a rename, this cannot replace what another run has just made.
            os.link(draft, path)
        except OSError:
            if not path.exists():
                draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_format(connection: sqlite3.Connection, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise NewerFormatError(f"its format is {version}, and this version reads {newest}")
    if not version:
        raise sqlite3.DatabaseError("it is empty")
    return version


def run_script(connection: sqlite3.Connection, script: str) -> None:
    """Like `executescript`, but within the open transaction, which that would commit."""
    statement = ""
    for part in script.split(";"):
        statement += f"{part};"
        if sqlite3.complete_statement(statement):
            connection.execute(statement)
            statement = ""


def try_alone(path: Path) -> sqlite3.Connection | None:
    """A connection that shuts all others out, or None after a pause if another is open."""
    connection = connect(path)
    try:
        connection.executescript(
            "PRAGMA busy_timeout = 0; PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT"
        )
    except sqlite3.Error as error:
        connection.close()
        if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
            raise
        # Uneven, so that two runs that met do not keep meeting.
        time.sleep(0.02 + os.urandom(1)[0] / 2000)
        return None
    return connection


def connect_alone(path: Path, waiting: Callable[[], None]) -> sqlite3.Connection:
    """Wait until no other run has the file open. The system frees it when a run is killed."""
    with suppress(FileExistsError):
        create_private(path).close()
    while not (connection := try_alone(path)):
        waiting()
    return connection


def connect_shared(path: Path, waiting: Callable[[], None]) -> sqlite3.Connection:
    """Runs share a write-ahead log through memory, so on a network they take turns without one."""
    alone = is_on_network(path.parent)
    connection = connect_alone(path, waiting) if alone else connect(path)
    # If this cannot be done now, the file is as safe in the mode that it has.
    with suppress(*ERRORS):
        if connection.execute("PRAGMA user_version").fetchone()[0]:
            connection.execute(f"PRAGMA journal_mode = {'DELETE' if alone else 'WAL'}")
    return connection


def copy(path: Path, target: sqlite3.Connection) -> None:
    """It works where nothing can be written beside the original, as on a full disk."""
    with closing(connect(path)) as original:
        try:
            # Unlike the backup, this does not wait for ever for a file that is locked.
            original.executescript("BEGIN; SELECT 1 FROM sqlite_master")
        except sqlite3.OperationalError as error:
            log = Path(f"{path}-wal")
            if "locked" in str(error) or (log.exists() and log.stat().st_size):
                raise
            with closing(connect(f"{path.absolute().as_uri()}?immutable=1")) as unshared:
                unshared.backup(target)
        else:
            original.backup(target)


def remove(path: Path, parts: Sequence[str] = (*_PARTS, "")) -> None:
    for suffix in parts:
        Path(f"{path}{suffix}").unlink(missing_ok=True)


def replace(path: Path, new: Path) -> None:
    """Put one database's content in place of another's, which other runs may have open."""
    try:
        with closing(connect(new)) as source, closing(connect(path)) as target:
            target.execute("PRAGMA writable_schema = ON")
            source.backup(target)
            target.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except ERRORS as error:
        if not is_damage(error):
            raise
        # If SQLite cannot open the file, nobody is using it.
        remove(path, _PARTS)
        rename_durably(new, path)


def set_aside(path: Path, name: str) -> Path:
    """Rename a database, with the files that belong to it."""
    aside = path.with_name(name)
    for suffix in (*_PARTS, ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").replace(f"{aside}{suffix}")
    return aside


class Database:
    """A connection that threads may share, whose errors come out as `explain` words them."""

    def __init__(
        self, connection: sqlite3.Connection, explain: Callable[[Exception], Exception]
    ) -> None:
        self._connection, self._explain = connection, explain
        self._lock = threading.RLock()

    def query(self, sql: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._connection.execute(sql, values).fetchall()
        except ERRORS as error:
            raise self._explain(error) from error

    def rows(self, sql: str, *values: object) -> Iterator[Any]:
        """Like `query`, for more rows than memory should hold."""
        try:
            # `yield from` would close the cursor, which fails once the connection is closed.
            for row in self._connection.execute(sql, values):  # noqa: UP028
                yield row
        except ERRORS as error:
            raise self._explain(error) from error

    def records(self, sql: str) -> list[dict[str, Any]]:
        """Like `query`, with each value under the name of its column."""
        try:
            cursor = self._connection.execute(sql)
            names = [column[0] for column in cursor.description]
            return [dict(zip(names, row, strict=True)) for row in cursor]
        except ERRORS as error:
            raise self._explain(error) from error

    def function(self, function: Callable[..., Any]) -> str:
        """A name by which SQL can call a function of ours."""
        name = f"function_{next(_functions)}"
        self._connection.create_function(name, -1, function, deterministic=True)
        return name

    def value(self, sql: str, *values: object) -> Any:
        """The first value of the first row, or None."""
        rows = self.query(sql, *values)
        return rows[0][0] if rows else None

    def insert(self, sql: str, *values: object) -> int:
        """Returns the new row's id."""
        try:
            with self._lock:
                return self._connection.execute(sql, values).lastrowid or 0
        except ERRORS as error:
            raise self._explain(error) from error

    def write(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        try:
            with self._lock:
                self._connection.executemany(sql, rows)
        except ERRORS as error:
            raise self._explain(error) from error

    @contextmanager
    def transaction(self, kind: str = "IMMEDIATE") -> Iterator[None]:
        """A DEFERRED one that only reads sees one state throughout, and keeps nobody waiting."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.query(f"BEGIN {kind}")
            try:
                yield
                self.query("COMMIT")
            finally:
                with suppress(sqlite3.Error):
                    self._connection.rollback()

    def get(self, key: str) -> Any:
        return self.value("SELECT value FROM meta WHERE key = ?", key)

    def put(self, key: str, value: object) -> None:
        self.query("REPLACE INTO meta VALUES (?, ?)", key, value)

    def close(self) -> None:
        self._connection.close()
