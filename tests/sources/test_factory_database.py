import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from otel_bridge.readers.database import read_only
from tests.sources.factory_db import HOOKED, copy, event, insert, tool, with_events
from tests.support.otlp import outline
from tests.support.run import replayed

WRITER = """
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
for statement in sys.stdin:
    connection.execute(statement)
    print(flush=True)
"""
NEW_CALL = """INSERT INTO events (event_type, timestamp, data) VALUES \
('PreToolUse', '2026-05-01T10:00:00Z', '{"tool_name": "%s", "tool_use_id": "%s"}')"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@contextmanager
def writer(path):
    """Another process, with one row committed to the write-ahead log and one not committed."""
    command = [sys.executable, "-c", WRITER, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        for statement in (NEW_CALL % ("Grep", "t1"), "COMMIT", NEW_CALL % ("Glob", "t2")):
            print(statement, file=run.stdin, flush=True)
            assert run.stdout.readline()
        yield


def test_nothing_beside_the_database_changes():
    """No -wal or -shm file appears, even for a moment, so a read-only folder is no obstacle."""
    path = copy(HOOKED)
    before = contents(path.parent), path.parent.stat().st_mtime_ns

    assert replayed(path).spans
    assert (contents(path.parent), path.parent.stat().st_mtime_ns) == before


def test_reading_while_the_writer_runs():
    """Committed rows are read from the write-ahead log, which is left as it was."""
    path = with_events()
    with writer(path):
        before = contents(path.parent)

        spans = replayed(path.parent).spans

        assert contents(path.parent) == before
    assert outline(spans) == ["invoke_workflow factory", "  execute_tool Grep"]


def test_a_backup_without_its_index():
    """A database that was copied with its -wal file but no -shm file is read whole."""
    path, backup = with_events(), Path("backup")
    with writer(path):
        shutil.copytree(path.parent, backup, ignore=shutil.ignore_patterns("*-shm"))

    spans = replayed(backup).spans

    assert outline(spans) == ["invoke_workflow factory", "  execute_tool Grep"]
    assert sorted(contents(backup)) == ["factory.db", "factory.db-wal"]


def test_a_read_that_meets_a_write_is_done_again():
    """A hook that comes and goes during the read is not half seen."""
    path, seen = with_events(tool("Pre", 0, "t1")), []

    def count(connection):
        seen.append(connection.execute("SELECT count(*) FROM events").fetchone()[0])
        if len(seen) == 1:
            with closing(sqlite3.connect(path)) as hook:
                insert(hook, [event("Stop", 1)])
        return seen[-1]

    assert (read_only(str(path), count), seen) == (2, [1, 2])


def test_other_ways_to_hand_it_over():
    """Gzip, standard input and a name with URI characters give the same spans."""
    Path("old.db.gz").write_bytes(gzip.compress(HOOKED.read_bytes()))
    Path("50% #1.db").write_bytes(HOOKED.read_bytes())
    expected = replayed(HOOKED).spans

    assert replayed("old.db.gz").spans == expected
    assert replayed("50% #1.db").spans == expected
    assert replayed("-", stdin=HOOKED.read_bytes()).spans == expected


def test_a_cut_off_database_is_named():
    """It is reported as damaged, not passed over as some other file."""
    Path("cut.db").write_bytes(HOOKED.read_bytes()[:30_000])

    result = replayed("cut.db")

    assert result.exit_code == 1
    assert "the database cannot be read" in json.dumps(result.summary)
