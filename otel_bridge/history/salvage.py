"""Builds a sound history from all that can be read of a damaged one, and tells what is missing."""

import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec

from otel_bridge.attributes.declare import LEVELS
from otel_bridge.errors import DamagedHistoryError
from otel_bridge.history import migration
from otel_bridge.history.catalog import Extent
from otel_bridge.history.forgetting import AGREED
from otel_bridge.history.schema import FORMAT
from otel_bridge.history.store import History, explained, lock
from otel_bridge.history.tombstones import INCOMPLETE
from otel_bridge.history.trees import COLUMNS, Packed, decompress, pack, unpack
from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import ids
from otel_bridge.system import database, files

_DAMAGED = "INSERT INTO damaged SELECT trace_id, start, ids, tree"
# A task that was joined from several versions has a tree of its own, which can stand for them.
_HARMED = f"""
SELECT id FROM tasks WHERE tree NOT NULL AND (? OR trace_id IN
(SELECT trace_id FROM versions WHERE id IN {database.LISTED}))
"""
_RESCUE = f"""
INSERT INTO versions (log, rank, digest, retained, content, imported, places, {COLUMNS})
SELECT 0, x'ff', x'', 1, content, imported, coalesce(
    (SELECT places FROM versions WHERE trace_id = tasks.trace_id), iif(imported, '[]', '[0]')
), {COLUMNS} FROM tasks WHERE id = ?
"""
_FULL = LEVELS.index("full")
_REPEATED = [name for name in Packed._fields if name not in ("ids", "tree")]
# Only trees have checksums, but a task's other columns repeat those of its version.
_AT_ODDS = f"""
SELECT 1 FROM tasks AS t LEFT JOIN versions AS v ON v.id = version
WHERE v.id IS NULL OR t.seq NOT BETWEEN 1 AND (SELECT value FROM meta WHERE key = 'seq')
OR t.imported NOT BETWEEN 0 AND v.imported OR v.imported AND v.places != '[]'
OR t.content NOT BETWEEN v.content AND {_FULL}
OR t.tree IS NULL AND ({" OR ".join(f"t.{name} IS NOT v.{name}" for name in _REPEATED)})
"""
# A definition that differs from ours at the same length is damaged.
_GARBLED = "name = ?2 AND sql != ?1 AND length(CAST(sql AS BLOB)) = length(?1)"
_NEVER_READ = "EXISTS (SELECT 1 FROM json_each({}.places) WHERE value AND value NOT IN read_places)"
# A version from a place that was never read, of a log whose own places are sound.
_MISPLACED = f"""
FROM logs WHERE logs.id = log AND {_NEVER_READ.format("versions")}
AND NOT {_NEVER_READ.format("logs")}
"""


def kept_files(path: Path) -> list[Path]:
    """The damaged files that were kept, as an expert might get more out of them."""
    return sorted(path.parent.glob(f"{path.stem}-damaged-*.sqlite"))


def check_definitions(history: History) -> None:
    """One wrong letter in a table's definition can hide all its rows, and SQLite may accept it."""
    for table, (definition, _) in migration.stored_tables().items():
        if history.db.value(f"SELECT 1 FROM sqlite_master WHERE {_GARBLED}", definition, table):
            raise DamagedHistoryError(f"the history is damaged: the table {table} is garbled")


def check(history: History) -> None:
    """Look for damage that no command has met yet, while logs may still make up for it."""
    if (verdict := history.db.value("PRAGMA main.integrity_check(1)")) != "ok":
        raise DamagedHistoryError(f"the history is damaged: {verdict.splitlines()[-1]}")
    misplaced = f"SELECT 1 FROM versions WHERE EXISTS (SELECT 1 {_MISPLACED})"
    if history.db.value(_AT_ODDS) or history.db.value(misplaced):
        raise DamagedHistoryError("the history is damaged: two records of a task disagree")
    for table in ("versions", "tasks"):
        for (tree,) in history.db.rows(f"SELECT tree FROM {table} WHERE tree NOT NULL"):
            decompress(tree, len)


def _sought(old: sqlite3.Connection, table: str) -> Iterator[tuple[object, ...]]:
    """A table's rows, each looked up alone, with ever longer steps across pages that are ruined."""
    key = misses = 0
    while key < 2**63:
        try:
            sql = f"SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
            if not (row := old.execute(sql, (key,)).fetchone()):
                return
        except database.ERRORS:
            key, misses = key + int(1.01**misses), misses + 1
        else:
            key, misses = max(key, row[0]) + 1, 0
            yield row[1:]


def _put_definitions_right(old: sqlite3.Connection) -> None:
    """The change is never committed."""
    sql = f"UPDATE sqlite_master SET sql = ?1 WHERE {_GARBLED}"
    old.execute("BEGIN")
    rows = [(definition, table) for table, (definition, _) in migration.stored_tables().items()]
    if old.executemany(sql, rows).rowcount:
        old.execute("PRAGMA writable_schema = RESET")
        old.execute("PRAGMA writable_schema = ON")


def _copy(path: Path, new: sqlite3.Connection) -> set[str]:
    """Copy the readable rows, in the format that they have. Returns the tables that are whole."""
    whole, version = set(), FORMAT
    with closing(database.connect(path)) as old:
        old.text_factory = lambda data: data.decode(errors="replace")
        # This lets SQLite open a file that was cut short, or whose schema is faulty.
        old.execute("PRAGMA writable_schema = ON")
        with suppress(*database.ERRORS):
            _put_definitions_right(old)
        for table in migration.stored_tables():
            columns = []
            try:
                version = old.execute("PRAGMA user_version").fetchone()[0] or FORMAT
                if columns := migration.columns(old, table):
                    named = ", ".join(map(ascii, columns))
                    new.execute(f"CREATE TABLE {table} ({named})")
                    insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})"
                    new.executemany(insert, old.execute(f"SELECT * FROM {table} NOT INDEXED"))
                if columns or (version, table) == (1, "damaged"):
                    whole.add(table)
            except database.ERRORS as error:
                if not database.is_damage(error):
                    raise
                if columns:
                    new.executemany(insert, _sought(old, table))
    counting = "SELECT count(*) FROM versions"
    copied = "versions" in whole and new.execute(counting).fetchone()
    migration.migrate(new, min(version, FORMAT), salvaged=True)
    return whole if new.execute(counting).fetchone() == copied else whole - {"versions"}


def _sound(tree: bytes) -> Packed | None:
    with suppress(DamagedHistoryError):
        return pack(unpack(tree))
    return None


def _is_held(db: database.Database, held: bytes) -> bool:
    sql = "SELECT 1 FROM json_each(?) WHERE value NOT IN (SELECT span FROM holders)"
    return not db.value(sql, database.listed(ids.numbers(held)))


def _refresh(db: database.Database, version: int) -> bool:
    """Only a tree has a checksum, so a version's other columns are taken from it again."""
    if packed := _sound(db.value("SELECT tree FROM versions WHERE id = ?", version)):
        values = ", ".join("?" * len(packed))
        db.query(f"UPDATE versions SET ({COLUMNS}) = ({values}) WHERE id = ?", *packed, version)
        sql = "INSERT OR IGNORE INTO holders SELECT value, ? FROM json_each(?)"
        db.query(sql, version, database.listed(ids.numbers(packed.ids)))
    return packed is not None


def _mend(history: History, whole: set[str]) -> None:
    db = history.db
    db.query("DELETE FROM holders")
    db.query("UPDATE logs SET places = '[0]' WHERE NOT json_valid(places)")
    db.query(
        "UPDATE versions SET places = iif(length(places) = 2, '[]', "
        "coalesce((SELECT places FROM logs WHERE id = log), '[0]')) WHERE NOT json_valid(places)"
    )
    db.query("UPDATE versions SET content = ?1 WHERE content NOT BETWEEN 0 AND ?1", _FULL)
    db.query("UPDATE versions SET imported = imported AND places = '[]'")
    db.query(f"UPDATE versions SET places = logs.places {_MISPLACED}")
    db.query(f"{_DAMAGED} FROM tasks WHERE version NOT IN (SELECT id FROM versions)")
    bad = [key for (key,) in db.query("SELECT id FROM versions") if not _refresh(db, key)]
    for (task,) in db.query(_HARMED, "versions" not in whole, database.listed(bad)):
        packed = _sound(db.value("SELECT tree FROM tasks WHERE id = ?", task))
        if packed and not _is_held(db, packed.ids):
            _refresh(db, db.insert(_RESCUE, task))
    for version in bad:
        db.query(f"{_DAMAGED} FROM versions WHERE id = ?", version)
        db.query("DELETE FROM versions WHERE id = ?", version)
    if "damaged" not in whole or whole.isdisjoint(("versions", "tasks")):
        db.query("INSERT INTO damaged DEFAULT VALUES")
    if not {"forgotten", "forgotten_ids"} <= whole:
        db.put(INCOMPLETE, True)
    db.query("DELETE FROM meta WHERE key IN ('release', 'resource') AND NOT json_valid(value)")
    db.put(AGREED, None)
    history.renew_id()
    history.next_seq()
    db.query("DELETE FROM tasks")
    history.sift([key for (key,) in db.query("SELECT id FROM versions")])
    # Every log is read again, which brings back what it can. None may get a lost log's number.
    db.query(
        "INSERT OR IGNORE INTO logs (id) SELECT log FROM versions "
        "UNION SELECT log FROM files WHERE log"
    )
    db.query("UPDATE logs SET checkpoint = NULL")
    unknown = msgspec.msgpack.encode(Extent(0, 0, 0, None))
    db.query("UPDATE files SET stamp = 0, done = NULL, keys = x'', extent = ?", unknown)


def repair(path: Path, waiting: Callable[[], None]) -> Path | None:
    """Returns where the damaged file is kept, if some of it could not be read.

    The new content takes its place in one step, so a run that is killed leaves all as it was.
    """
    draft, aside = path.with_name(f".{path.name}.new"), None
    try:
        with lock(path, waiting), ExitStack() as stack:
            database.remove(draft)
            stack.callback(database.remove, draft)
            files.create_private(draft).close()
            with closing(database.connect(draft)) as new, new:
                new.execute("BEGIN")
                whole = _copy(path, new)
            with closing(History(draft)) as history, history.db.transaction():
                _mend(history, whole)
            if not {"versions", "tasks", "forgotten", "forgotten_ids"} <= whole:
                moment = f"{time.strftime('%Y%m%dT%H%M%S')}-{time.time_ns() % 10**6}"
                shutil.copy(path, aside := path.with_stem(f"{path.stem}-damaged-{moment}"))
            database.replace(path, draft)
    except (*database.ERRORS, OSError) as error:
        raise explained(path, error) from error
    return aside


def missing(db: database.Database) -> str | None:
    """A sentence on the work that damage has cost, unless its logs have since brought it back."""
    sql = "SELECT rowid, trace_id, start, ids, trace_id IN (SELECT trace_id FROM versions)"
    lost = {}
    for key, trace, start, held, is_back in db.query(f"{sql} FROM damaged"):
        if _is_held(db, held) if isinstance(held, bytes) and len(held) % 8 == 0 else is_back:
            db.query("DELETE FROM damaged WHERE rowid = ?", key)
        else:
            lost[trace] = start
    if not lost:
        return None
    what = "an unknown number of its tasks"
    if None not in lost:
        starts = sorted(start for start in lost.values() if isinstance(start, int))
        days = dict.fromkeys(f"{to_datetime(start):%Y-%m-%d}" for start in starts[:1] + starts[-1:])
        what = f"{len(lost):,} of its tasks ({' to '.join(days)})"
    return (
        f"The history was damaged, and lacks {what}. Restore a backup, or add the logs again. To "
        "accept the loss, run otel-bridge history forget --damaged."
    )
