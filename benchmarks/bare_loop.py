"""The yardstick: json.loads on every record of every log, and nothing else."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path


def records(path: Path) -> Iterable[str | bytes]:
    if path.suffix == ".jsonl":
        return path.open(encoding="utf-8")
    if path.suffix == ".db":
        import sqlite3

        sql = "SELECT data FROM message UNION ALL SELECT data FROM part"
        return (data for (data,) in sqlite3.connect(path).execute(sql))
    return [path.read_bytes()] if path.suffix == ".json" else []


for path in Path(sys.argv[1]).rglob("*.*"):
    for record in records(path):
        try:  # noqa: SIM105
            json.loads(record)
        except ValueError:
            pass
