"""The files that a history has seen, so that an unchanged one is not even opened."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from otel_bridge.history.places import within
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import ids
from otel_bridge.system.database import LISTED, Database, listed

NOT_A_LOG = ""


class Found(NamedTuple):
    """A file as it is on disk now."""

    id: int
    file: LogFile
    size: int
    changed: int
    inode: int
    # Changes whenever the file does, or the program that reads it.
    stamp: int
    # The user named this very file, so they should hear if it is no log.
    named: bool
    # The place that it was found in.
    place: int


class Labelled(NamedTuple):
    """A source's label for a file, with its keys hashed and end to end."""

    source: str
    keys: bytes = b""
    start: int = 0


class Extent(msgspec.Struct, array_like=True):
    """How much of a file was read, and enough to tell later whether it has only grown since."""

    size: int
    changed: int
    inode: int
    # None for a file that is not written by appending.
    digest: bytes | None
    # Of every byte, in a file that people edit.
    checksum: int | None = None


class Member(NamedTuple):
    """A file of a log, and what the history knows of it."""

    found: Found
    label: Labelled
    log: int | None
    extent: Extent | None


class Resumable(NamedTuple):
    """What another history needs in order to go on with a log from its checkpoint."""

    files: dict[int, Extent]
    # The tasks that it must read again, as they have not been sent.
    unsent: list[bytes]
    signature: int
    content: int
    places: str
    checkpoint: bytes


_RESUMABLE = 10
# The id, stamp and label of a file, and whether it was read through, and without a fault.
Known = tuple[int, int, str, bytes, int, int, int]

# The ids are random, so as the table's own key they would send each row to another page.
_TABLE = "found (id INTEGER UNIQUE, path, name, size, changed, inode, stamp, named, place)"
_NAMES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_FOUND = "found.id, found.path, name, size, changed, inode, found.stamp, named, place"
_PRESENT = "found CROSS JOIN files ON files.id = found.id"
_extent = msgspec.msgpack.Decoder(Extent).decode


def _found(row: Sequence[object]) -> Found:
    key, path, name, *rest = row
    file = LogFile(os.fsdecode(path), os.fsdecode(name or path))  # type: ignore[arg-type]
    return Found(key, file, *rest)  # type: ignore[arg-type]


class Catalog:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._sources: dict[str, tuple[int, int]] | None = None
        # Each log whose earlier tasks are in another history, with those of them that are unsent.
        self.owed: dict[int, list[bytes]] = {}
        # Paths stay out of the history itself, and a heavy user has too many for memory.
        db.query(f"CREATE TEMP TABLE {_TABLE}")

    def keep_in(self, database: str) -> None:
        """From here on the files that there are now are listed in a database that outlasts us."""
        if self._db.value("SELECT 1 FROM temp.sqlite_master WHERE name = 'found'"):
            self._db.query("DROP TABLE temp.found")
            self._db.query("ATTACH ? AS listing", database)
            self._db.query(f"CREATE TABLE IF NOT EXISTS listing.{_TABLE}")

    def look_at(self, files: Iterable[Found]) -> None:
        """Take these for the files that there are now."""
        with self._db.transaction("DEFERRED"):
            self._db.query("DELETE FROM found")
            self.look_again(files)

    def look_again(self, files: Iterable[Found]) -> None:
        """Note how these files are now. The others are as they were."""
        files = iter(files)
        # Going back and forth between the disk and the database for each file takes far longer.
        while batch := list(islice(files, 500)):
            rows = [
                (key, path.encode(*_NAMES), None if name == path else name.encode(*_NAMES), *rest)
                for key, (path, name), *rest in batch
            ]
            self._db.write("REPLACE INTO found VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._sources = None

    def at(self, paths: Iterable[str]) -> list[Found]:
        return self._files([*map(ids.fingerprint, paths)])

    def _files(self, keys: Sequence[int]) -> list[Found]:
        sql = f"SELECT {_FOUND} FROM json_each(?) CROSS JOIN found ON found.id = value"
        return [_found(row) for row in self._db.query(sql, listed(keys))]

    def unlabelled(self) -> tuple[int, int, Iterator[list[Found]]]:
        """How many files are new or changed, their size, and the files in batches."""
        rows = self._db.query(
            "SELECT found.id, size FROM found LEFT JOIN files ON files.id = found.id "
            "WHERE files.stamp IS NOT found.stamp ORDER BY found.path"
        )
        keys = [key for key, _ in rows]
        batches = (self._files(keys[at : at + 100]) for at in range(0, len(keys), 100))
        return len(keys), sum(size for _, size in rows), batches

    def label(self, labelled: Sequence[tuple[int, int, Labelled]]) -> None:
        """Note each file's label, given with its id and stamp."""
        self._sources = None
        sql = "SELECT files.id, keys FROM json_each(?) CROSS JOIN files ON files.id = value"
        before = self._db.query(sql, listed([file for file, _, _ in labelled]))
        self._db.write(
            "DELETE FROM file_keys WHERE key = ? AND file = ?",
            [(key, file) for file, keys in before for key in ids.numbers(keys)],
        )
        self._db.write(
            "INSERT INTO files (id, stamp, source, keys, start) VALUES (?1, ?2, ?3, ?4, ?5) "
            "ON CONFLICT (id) DO UPDATE SET stamp = ?2, source = ?3, keys = ?4, start = ?5",
            [(file, stamp, *label) for file, stamp, label in labelled],
        )
        self._db.write(
            "INSERT OR IGNORE INTO file_keys VALUES (?, ?)",
            [(key, file) for file, _, label in labelled for key in ids.numbers(label.keys)],
        )

    def by_source(self) -> dict[str, tuple[int, int]]:
        """How many files each source has, and their size."""
        if self._sources is None:
            rows = self._db.query(
                f"SELECT source, count(*), sum(size) FROM {_PRESENT} "
                "WHERE files.stamp = found.stamp GROUP BY 1"
            )
            self._sources = {name: (count, size) for name, count, size in rows}
        return self._sources

    def newest(self) -> list[Found]:
        sql = f"SELECT {_FOUND} FROM found ORDER BY changed DESC LIMIT 50"
        return [_found(row) for row in self._db.query(sql)]

    def of_source(self, source: str) -> Iterator[Found]:
        sql = f"SELECT {_FOUND} FROM {_PRESENT} WHERE source = ? AND files.stamp = found.stamp"
        return map(_found, self._db.rows(f"{sql} ORDER BY found.path", source))

    def unread(
        self, source: str, content: int, now: int, places: Collection[int]
    ) -> tuple[list[int], int]:
        """The files of a source whose logs must be read, and their size.

        So must a log that was last read together with files from other places than these.
        """
        rows = self._db.query(
            f"SELECT found.id, size FROM {_PRESENT} LEFT JOIN logs ON logs.id = log "
            "WHERE source = ? AND files.stamp = found.stamp "
            "AND (done IS NOT found.stamp OR content < ? OR recheck <= ? "
            f"OR (logs.places != '[' || place || ']' AND NOT {within('logs.places')})) "
            "ORDER BY found.path",
            *(source, content, now, listed([*places])),
        )
        if rows:
            self._db.query("INSERT OR IGNORE INTO read_places SELECT DISTINCT place FROM found")
        return [key for key, _ in rows], sum(size for _, size in rows)

    def log_of(self, file: int) -> list[Member]:
        """The files that share a key with this one, directly or through others, in path order."""
        members: dict[int, Member] = {}
        keys: set[int] = set()
        wanted = [file]
        while wanted:
            rows = self._db.query(
                f"SELECT {_FOUND}, source, keys, start, log, extent FROM json_each(?) "
                f"CROSS JOIN found ON found.id = value CROSS JOIN files ON files.id = value",
                listed(wanted),
            )
            for *found, source, held, start, log, extent in rows:
                label = Labelled(source, held, start)
                members[found[0]] = Member(_found(found), label, log, extent and _extent(extent))
            new = {key for row in rows for key in ids.numbers(row[-4])} - keys
            keys |= new
            sql = (
                "SELECT DISTINCT file FROM json_each(?) CROSS JOIN file_keys ON file_keys.key=value"
            )
            wanted = [key for (key,) in self._db.query(sql, listed([*new])) if key not in members]
        return sorted(members.values(), key=lambda member: member.found.file)

    def members(self, log: int) -> list[Member]:
        """A stored log's files, as they are now."""
        sql = "SELECT id FROM files WHERE log = ? AND id IN (SELECT id FROM found)"
        return self.log_of(file) if (file := self._db.value(sql, log)) else []

    def moved_from(self, members: Sequence[Member], places: Collection[int]) -> set[int]:
        """The logs that share a key with these files, and whose own are gone from `places`."""
        keys = ids.numbers(b"".join({member.label.keys for member in members if not member.log}))
        rows = self._db.query(
            "SELECT DISTINCT log FROM json_each(?) AS wanted "
            "CROSS JOIN file_keys ON file_keys.key = wanted.value "
            "CROSS JOIN files ON files.id = file CROSS JOIN logs ON logs.id = log "
            f"WHERE {within('logs.places')} AND NOT EXISTS "
            "(SELECT 1 FROM files AS own JOIN found USING (id) WHERE own.log = logs.id)",
            *(listed(keys), listed([*places])),
        )
        return {log for (log,) in rows}

    def extents(self, logs: Collection[int]) -> dict[int, Extent]:
        """The files that these logs had when they were read."""
        sql = "SELECT files.id, extent FROM json_each(?) CROSS JOIN files ON log = value"
        return {key: _extent(extent) for key, extent in self._db.query(sql, listed([*logs]))}

    def name(self, file: int) -> str | None:
        return next((found.file.name for found in self._files([file])), None)

    def known(self, unfinished: Iterable[int]) -> list[Known]:
        """All files, to `restore` in another history. Those of the given logs count as unread."""
        return self._db.query(
            "SELECT files.id, stamp, source, keys, start, done IS stamp AND recheck IS NULL AND "
            f"coalesce(log, 0) NOT IN {LISTED}, clean IS 1 "
            "FROM files LEFT JOIN logs ON logs.id = log",
            listed([*unfinished]),
        )

    def resumable(self, unsent: Mapping[int, list[bytes]]) -> list[Resumable]:
        """The logs that changed last and have a checkpoint, given the unsent tasks of each log."""
        # A checkpoint's notes of faults quote the log, and a ledger holds no text.
        rows = self._db.query(
            "SELECT id, signature, content, places, checkpoint FROM logs WHERE checkpoint NOT NULL "
            "AND NOT EXISTS (SELECT 1 FROM files WHERE log = logs.id AND NOT clean)"
        )
        logs = [
            Resumable(self.extents([log]), unsent.get(log, self.owed.get(log, [])), *rest)
            for log, *rest in rows
        ]
        logs.sort(key=lambda log: -max((e.changed for e in log.files.values()), default=0))
        return logs[:_RESUMABLE]

    def restore(self, known: Sequence[Known], logs: Sequence[Resumable] = ()) -> None:
        """Pass over what another history read of these files, though its tasks are not here."""
        db = self._db
        with db.transaction():
            db.query("UPDATE files SET done = NULL WHERE log IS NULL")
            sql = "UPDATE logs SET recheck = 0, checkpoint = NULL WHERE id = ?"
            db.write(sql, [(log,) for log in self.owed])
            self.owed = {}
            here = {key for (key,) in db.query("SELECT id FROM files WHERE log NOT NULL")}
            known = [row for row in known if row[0] not in here]
            self.label([(row[0], row[1], Labelled(*row[2:5])) for row in known])
            db.write(
                "UPDATE files SET done = stamp, clean = ? WHERE id = ?",
                [(clean, file) for file, *_, done, clean in known if done],
            )
            for files, unsent, *rest in (log for log in logs if here.isdisjoint(log.files)):
                log = db.insert(
                    "INSERT INTO logs (seq, signature, content, places, checkpoint) "
                    "VALUES (0, ?, ?, ?, ?)",
                    *rest,
                )
                self.owed[log] = unsent
                db.write(
                    "UPDATE files SET log = ?, extent = ?, clean = 1 WHERE id = ?",
                    [(log, msgspec.msgpack.encode(extent), key) for key, extent in files.items()],
                )
