"""Opens a SQLite file that belongs to another program, leaving it and its folder as they were."""

import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import READ_ERRORS, LogFile, decode, describe, open_utf8
from otel_bridge.inputs.head import Head

T = TypeVar("T")

# SQLite's messages quote the schema, which in a damaged file need not be UTF-8.
ERRORS = (sqlite3.Error, *READ_ERRORS)
MAGIC = b"SQLite format 3\x00"
_WAL_MODE = b"\x02\x02"
_QUIET_TRIES = 2
_CLOCK_TICK = 0.02


def _query(path: Path, options: str, load: Callable[[sqlite3.Connection], T]) -> T:
    # SQLite refuses a host in the address, and takes a Windows share as //server/share.
    address = re.sub("^file://(?!/)", "file:////", path.as_uri())
    with closing(sqlite3.connect(f"{address}?{options}", uri=True)) as connection:
        connection.text_factory = decode
        # One transaction, so that all tables are seen as of one moment.
        connection.execute("BEGIN")
        return load(connection)


def _query_copy(path: Path, load: Callable[[sqlite3.Connection], T]) -> T:
    """For a compressed file, and a write-ahead log whose index SQLite would have to create."""
    with tempfile.TemporaryDirectory(prefix="otel-bridge-") as folder:
        copy = Path(folder, "copy.db")
        with open_utf8(str(path)) as stream, copy.open("wb") as target:
            shutil.copyfileobj(stream, target)
        if _state(path, "-wal"):
            shutil.copyfile(f"{path}-wal", f"{copy}-wal")
        return _query(copy, "mode=rw", load)


def _state(path: Path, suffix: str = "") -> tuple[int, int] | None:
    """Size and time of change, or None for a file that is missing or empty."""
    try:
        status = Path(f"{path}{suffix}").stat()
    except FileNotFoundError:
        return None
    return (status.st_size, status.st_mtime_ns) if status.st_size else None


def read_only(file: str, load: Callable[[sqlite3.Connection], T]) -> T:
    """Call `load`, perhaps more than once, until it has seen one whole state. May raise ERRORS.

    Merely opening a WAL database with mode=ro creates two files beside it, and fails in a
    read-only folder. So that is the last resort, for a writer that never pauses.
    """
    path = Path(file).resolve()
    for _ in range(_QUIET_TRIES):
        with path.open("rb") as stream:
            header = stream.read(20)
        compressed = not header.startswith(MAGIC)
        if not compressed and header[18:] != _WAL_MODE:
            break
        if abs(time.time() - path.stat().st_mtime) < _CLOCK_TICK:
            # File times are coarse: a second write within the same tick would go unnoticed.
            time.sleep(_CLOCK_TICK)
        before = _state(path), _state(path, "-wal")
        if before[1] and _state(path, "-shm"):
            try:
                return _query(path, "mode=ro&readonly_shm=1", load)
            except sqlite3.OperationalError:
                pass  # The writer has just left, or the index needs rebuilding.
        # Neither way takes a lock, so what they see counts only if nothing was written meanwhile.
        try:
            if compressed or before[1]:
                result = _query_copy(path, load)
            else:
                result = _query(path, "mode=ro&immutable=1", load)
        except ERRORS:
            if before == (_state(path), _state(path, "-wal")):
                raise
        else:
            if before == (_state(path), _state(path, "-wal")):
                return result
    return _query(path, "mode=ro", load)


def load(
    file: LogFile, diagnostics: Diagnostics, read: Callable[[sqlite3.Connection, Diagnostics], T]
) -> T | None:
    """What `read` gives, or None for a file that cannot be read, which is reported."""

    def attempt(connection: sqlite3.Connection) -> tuple[T, Diagnostics]:
        # A read that met the writer is done again, and must leave no notes behind.
        notes = Diagnostics()
        return read(connection, notes), notes

    try:
        found, notes = read_only(file.path, attempt)
    except ERRORS as error:
        diagnostics.bad(file.name, 0, f"cannot be read: {describe(error)}")
        return None
    diagnostics.merge(notes)
    return found


def is_database(file: LogFile) -> bool:
    try:
        return Head(file).data.startswith(MAGIC)
    except READ_ERRORS:
        return False


def has_table(head: Head, table: str, *names: str) -> bool:
    """Whether a database has a table with these columns."""
    try:
        return read_only(head.file.path, lambda db: columns(db, table).issuperset(names))
    except ERRORS:
        # Claiming a damaged database lets its reader say what is wrong with it.
        return all(name.encode() in head.data for name in (table, *names))


def tables(connection: sqlite3.Connection) -> set[str]:
    found = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {str(name).lower() for (name,) in found}


def columns(connection: sqlite3.Connection, table: str) -> set[str]:
    return {str(row[1]).lower() for row in connection.execute(f"PRAGMA table_info({table})")}


def rows(
    connection: sqlite3.Connection,
    table: str,
    file: str,
    diagnostics: Diagnostics,
    only: tuple[str, Sequence[object]] = ("1", ()),
) -> Iterator[Fields]:
    """Yield a table's rows, with the row id in place of a line number, as far as they are whole.

    `only` is a condition in SQL, and the values for it.
    """
    if table not in tables(connection):
        return
    where = f"{file}[{table}]"
    try:
        cursor = connection.execute(
            f"SELECT rowid, * FROM {table} WHERE {only[0]} ORDER BY rowid", only[1]
        )
        names = [column[0] for column in cursor.description[1:]]
        for row_id, *cells in cursor:
            values = (decode(cell) if isinstance(cell, bytes) else cell for cell in cells)
            line = row_id if isinstance(row_id, int) else 0
            yield Fields(dict(zip(names, values, strict=True)), where, line, diagnostics)
    except ERRORS as error:
        diagnostics.bad(where, 0, f"the rest of the table cannot be read: {error}")
