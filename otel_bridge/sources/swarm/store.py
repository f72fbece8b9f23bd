"""Brings each task's records together, however the ledgers interleave them."""

import sqlite3
from collections.abc import Iterable, Iterator

import msgspec

from otel_bridge.sources.swarm.records import Record

# Past this, SQLite moves pages to a file that only its owner can read and that has no name.
_MEMORY_KIB = 16 * 1024

# With sorted keys, equal records are equal bytes: that finds repeats, and breaks ties in order.
_encode = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder(Record).decode


class Store:
    """A temporary database of records. Any method may raise sqlite3.Error."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")
        self._db.executescript(
            f"""
            PRAGMA cache_size = -{_MEMORY_KIB};
            PRAGMA journal_mode = OFF;
            CREATE TABLE records (task BLOB, time INTEGER, data BLOB);
            """
        )

    def fill(self, records: Iterable[Record]) -> None:
        self._db.executemany(
            "INSERT INTO records VALUES (?, ?, ?)",
            ((r.values["task_id"].encode(), r.time, _encode(r)) for r in records),
        )
        self._db.execute("CREATE INDEX by_task ON records (task, time)")

    def task_ids(self) -> Iterator[str]:
        """Each task id once, oldest first."""
        query = "SELECT task FROM records GROUP BY task ORDER BY min(time), task"
        return (task.decode() for (task,) in self._db.execute(query))

    def records(self, task_id: str) -> tuple[list[Record], int]:
        """A task's distinct records, by time with the undated last, and the count of repeats."""
        query = "SELECT time IS NULL, time, data FROM records WHERE task = ?"
        found = self._db.execute(query, (task_id.encode(),)).fetchall()
        distinct = sorted(set(found))
        return [_decode(data) for _, _, data in distinct], len(found) - len(distinct)

    def close(self) -> None:
        self._db.close()
