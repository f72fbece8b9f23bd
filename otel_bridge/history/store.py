"""Opens a history, and reads tasks from it."""

import json
import os
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from otel_bridge._version import __version__
from otel_bridge.attributes.declare import LEVELS
from otel_bridge.errors import DamagedHistoryError, HistoryError, NewerHistoryError
from otel_bridge.history import migration
from otel_bridge.history.catalog import Catalog
from otel_bridge.history.derived import NO_AUTOMATIC_INDEX
from otel_bridge.history.logs import Logs
from otel_bridge.history.ownership import Ownership
from otel_bridge.history.places import within
from otel_bridge.history.redaction import privacy_at, redact
from otel_bridge.history.trees import unpack
from otel_bridge.model import Content, Task
from otel_bridge.system import database

NAME = "history.sqlite"


class Entry(NamedTuple):
    """A task in the history, without its tree."""

    id: int
    trace_id: bytes
    source: str
    session: str | None
    start: int
    last_seen: int
    finished: bool
    closing: bool
    run: str | None
    stand_in: bool


class Stored(NamedTuple):
    """A task's tree, still packed, so that it is cheap to hand to a worker."""

    content: int
    ids: bytes
    tree: bytes

    def task(self, content: Content) -> Task:
        task = unpack(self.tree)
        if LEVELS[self.content] == "full":
            from otel_bridge.readers.call_text import note_stored_calls

            note_stored_calls(task.root)
        if self.content > LEVELS.index(content):
            redact(task, list(task.root.walk()), privacy_at(content))
        return task


@dataclass(frozen=True, slots=True)
class Scope:
    """Which tasks are wanted. With no `sources`, those of any, installed or not."""

    sources: tuple[str, ...] | None = None
    since: int | None = None
    until: int | None = None
    imported: bool = True
    # For a sender, the places that it reads or has read.
    places: frozenset[int] | None = None

    def holds(self, start: int) -> bool:
        return (self.since or start) <= start < (self.until or start + 1)

    def covers(self, other: "Scope") -> bool:
        sources = self.sources is None or (
            other.sources is not None and set(other.sources) <= set(self.sources)
        )
        since = (self.since or 0) <= (other.since or 0)
        until = not self.until or 0 < (other.until or 0) <= self.until
        places = self.places is None or (other.places is not None and other.places <= self.places)
        return sources and since and until and places and self.imported >= other.imported


def explained(path: Path | None, error: Exception, copy_of: Path | None = None) -> HistoryError:
    original, cause = path or copy_of, getattr(error, "strerror", error)
    if isinstance(error, database.NewerFormatError):
        return NewerHistoryError(f"the history {original} is from a newer otel-bridge ({error})")
    if original and database.is_damage(error):
        return DamagedHistoryError(f"the history {original} is damaged: {error}")
    if copy_of:
        return HistoryError(f"cannot work on a temporary copy of the history {copy_of}: {cause}")
    place = f"the history {path}" if path else "to the temporary folder"
    return HistoryError(f"cannot write {place}: {cause}")


def lock(path: Path, waiting: Callable[[], None]) -> AbstractContextManager[object]:
    try:
        return closing(database.connect_alone(path.with_suffix(".lock"), waiting))
    except (sqlite3.Error, OSError) as error:
        raise HistoryError(f"cannot lock the history {path}: {error}") from error


class History:
    """With no path it is temporary, and starts empty or as a copy of another."""

    def __init__(
        self,
        path: Path | None,
        copy_of: Path | None = None,
        waiting: Callable[[], None] = lambda: None,
    ) -> None:
        self.path, explain = path, partial(explained, path, copy_of=copy_of)
        connection = None
        try:
            connection = migration.open_file(path, waiting) if path else database.connect("")
            if not path:
                # After a failure it is thrown away, so nothing has to be undone.
                connection.execute("PRAGMA journal_mode = OFF")
            if copy_of:
                database.copy(copy_of, connection)
                migration.upgrade(connection)
            elif not path:
                connection.executescript(migration.SCHEMA)
            # Once the logs are deleted, nothing could make up for a commit that was lost.
            connection.execute(f"PRAGMA synchronous = {'FULL' if path else 'OFF'}")
            connection.execute("PRAGMA cache_size = -6000")
            connection.execute(NO_AUTOMATIC_INDEX)
        except (*database.ERRORS, OSError) as error:
            if connection:
                connection.close()
            raise explain(error) from error
        self.db = database.Database(connection, explain)
        self._writing = False
        self.catalog = Catalog(self.db)
        self.logs = Logs(self.db, self.catalog)
        if copy_of:
            self.renew_id()

    def renew_id(self) -> None:
        """From here on no bookmark fits this history."""
        self.db.put("id", os.urandom(8))

    def token(self, seq: int) -> bytes:
        """Equal only for histories that were the same at a seq."""
        drawn = self.db.value("SELECT token FROM changes WHERE seq = ?", seq)
        return bytes(self.db.get("id") + (drawn or b"")) if seq <= self.seq else b""

    @property
    def seq(self) -> int:
        """Grows with each change."""
        return int(self.db.get("seq"))

    def next_seq(self) -> int:
        with self.db.transaction():
            self.db.put("seq", seq := self.seq + 1)
            self.db.query("REPLACE INTO changes VALUES (?, randomblob(8))", seq)
            return seq

    def trust_later_release(self, signature: int) -> None:
        """Take the files as read that a later release has read, or the two would never agree."""
        own = [*map(int, re.findall(r"\d+", __version__)[:3])]
        release, theirs = database.decoded(self.db.get("release") or "[[], 0]")
        if own < release:
            # A stamp is the file's state XOR the signature, which SQLite has no operator for.
            self.db.query(
                "UPDATE found SET stamp = files.stamp FROM files WHERE files.id = found.id "
                "AND (files.stamp | found.stamp) & ~(files.stamp & found.stamp) = ?",
                signature ^ theirs,
            )
        elif (release, theirs) != (own, signature):
            self.db.put("release", json.dumps([own, signature]))

    @contextmanager
    def writing(self, waiting: Callable[[], None]) -> Iterator[None]:
        """Commands that add to a history take turns, so each log is read by one of them."""
        before = self._writing
        with lock(self.path, waiting) if self.path and not before else nullcontext():
            self._writing = True
            try:
                yield
            finally:
                self._writing = before

    def sift(self, versions: Collection[int]) -> None:
        """Take former ids and forgotten work out of these versions, and out of their tasks."""
        if versions:
            ownership = Ownership(self.db, self.next_seq())
            ownership.sift(versions)
            ownership.settle()

    def count(self, after: int = 0) -> int:
        """How many tasks there are, or how many changed after a seq."""
        return int(self.db.value("SELECT count(*) FROM tasks WHERE seq > ?", after))

    def entries(self, scope: Scope, where: str = "1", *values: object) -> Iterator[Entry]:
        """The tasks of the scope's sources, oldest first. Its dates are left to the caller."""
        if scope.sources is not None:
            where = f"({where}) AND source IN ({', '.join('?' * len(scope.sources))})"
        sql = f"SELECT {', '.join(Entry._fields)} FROM tasks WHERE ({where}) AND imported <= ?"
        values = *values, *(scope.sources or ()), scope.imported
        if scope.places is not None:
            sql += (
                " AND EXISTS (SELECT 1 FROM versions AS v WHERE v.trace_id = tasks.trace_id "
                f"AND v.imported <= ? AND {within('v.places')})"
            )
            values += scope.imported, database.listed([*scope.places])
        return map(Entry._make, self.db.rows(f"{sql} ORDER BY start, trace_id", *values))

    def changed(self, scope: Scope, after: int, also: Sequence[bytes] = ()) -> Iterator[Entry]:
        """The tasks that changed after a seq, and those of some traces."""
        sql = "SELECT id FROM tasks WHERE trace_id = ?"
        named = [key for trace in also for (key,) in self.db.query(sql, trace)]
        where = "id IN (SELECT id FROM tasks WHERE seq > ? UNION SELECT value FROM json_each(?))"
        return self.entries(scope, where, after, database.listed(named))

    def of_session(self, scope: Scope, source: str, session: str) -> list[Entry]:
        return list(self.entries(scope, "session = ? AND source = ?", session, source))

    def stored(self, entry: Entry | int) -> Stored:
        (row,) = self.db.query(
            "SELECT t.content, coalesce(t.ids, v.ids), coalesce(t.tree, v.tree) FROM tasks AS t "
            "LEFT JOIN versions AS v ON v.id = version WHERE t.id = ?",
            entry if isinstance(entry, int) else entry.id,
        )
        if row[1] is None:
            raise DamagedHistoryError("the history is damaged: a task has lost its spans")
        return Stored(*row)

    def close(self) -> None:
        self.db.close()
