"""A history of an earlier release is brought to this one's format."""

import os
import shutil
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from otel_bridge import sources
from otel_bridge.errors import HistoryError
from otel_bridge.history import migration, store
from otel_bridge.history.store import History
from otel_bridge.system import database
from tests.history.damage import flip_a_bit, full_disk, needs_limits, sql
from tests.history.helpers import answer, summary
from tests.support.data import DATA
from tests.support.run import cli
from tests.support.transcripts import Transcript, history

OLD = DATA / "release-0.2/history-of-cases.sqlite"
KEPT = (
    "SELECT id, log, rank, content, imported, trace_id, ids, tree FROM versions",
    "SELECT id, version, trace_id, ids, tree FROM tasks",
    "SELECT since, until, project, session FROM forgotten",
    "SELECT * FROM forgotten_ids",
    "SELECT * FROM holders",
)


@pytest.fixture
def old(home):
    folder = home / ".local/state/otel-bridge"
    folder.mkdir(parents=True)
    shutil.copy(OLD, folder / "history.sqlite")
    return folder / "history.sqlite"


def content(path):
    return [sql(path, statement) for statement in KEPT]


def test_it_gets_the_tables_of_a_new_history(old, tmp_path):
    """Nothing of the old format stays, and nothing that was stored changes."""
    before, schema = content(old), "SELECT type, name, sql FROM sqlite_master ORDER BY 1, 2"

    for path in (old, tmp_path / "new.sqlite"):
        History(path).close()

    assert all(before)
    assert (content(old), sql(old, schema)) == (before, sql(tmp_path / "new.sqlite", schema))


def _dies_at(statement, path):
    """Upgrade in a process that ends at once before a statement. Returns whether it got there."""
    if not (child := os.fork()):
        connect, seen = database.connect, count()

        def watched(name):
            connection = connect(name)
            if name == path:
                # With so small a cache, pages of the unfinished change reach the disk.
                connection.execute("PRAGMA cache_size = 1")
                connection.set_trace_callback(lambda _: next(seen) < statement or os._exit(9))
            return connection

        try:
            database.connect = watched
            History(path)
        finally:
            os._exit(0)
    return os.waitpid(child, 0)[1] != 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_statement_loses_nothing(old):
    """Each try begins with what the one before left behind."""
    before, formats = content(old), []

    for statement in count():
        if not _dies_at(statement, old):
            break
        formats += sql(old, "PRAGMA user_version")
        assert content(old) == before

    assert formats.count((1,)) > 50
    assert (content(old), sql(old, "PRAGMA user_version")) == (before, [(2,)])
    assert summary()["tasks"] == 9


def test_what_it_had_forgotten_outlives_it(old):
    """The first command copies the tombstones to their own file."""
    answer("history")
    old.unlink()

    answer("history", "add", DATA / "cases/claude-us-inference", DATA / "cases/claude-fast-mode")

    assert {task["session"][:8] for task in answer("query")["tasks"]} == {"83daf8cb"}


@pytest.mark.parametrize(
    "stored", sorted(OLD.parent.rglob("history*.sqlite")), ids=lambda p: f"{p.parent.name}/{p.name}"
)
def test_a_sound_one_is_not_taken_for_damaged(old, stored):
    """`history` checks the whole file."""
    shutil.copy(stored, old)

    checked = cli("history")

    assert (checked.exit_code, checked.stderr, "tasks" in checked.stdout) == (0, "", True)


def test_one_that_is_damaged(old):
    """It is repaired like any other."""
    flip_a_bit(old, 1)

    asked = cli("query")

    assert (summary()["tasks"], "lacks 1 of its tasks" in asked.stderr) == (8, True)


@needs_limits
def test_with_no_room_it_stays_as_it_is(old):
    """The next command that has room upgrades it."""
    with full_disk(40_000):
        asked = cli("query")

    assert ("not kept" in asked.stderr, old.read_bytes()) == (True, OLD.read_bytes())
    assert summary()["tasks"] == 9


def test_it_waits_for_a_program_that_has_it_open(old, monkeypatch):
    """Release 0.2 would take the changed tables for damage, and set the file aside."""
    monkeypatch.setattr(migration, "_PATIENCE", 0.1)

    with closing(sqlite3.connect(old)) as db:
        db.execute("SELECT * FROM tasks")
        with pytest.raises(HistoryError, match="another program has it open"):
            History(old)


def test_release_0_2_is_kept_from_sending(old):
    """It cannot read the new history, and would send forgotten work from the logs."""
    ledger = old.with_name("ledger-elsewhere.sqlite")
    shutil.copy(OLD.with_name("folder-ledger") / "ledger-traces.sqlite", ledger)
    assert sql(ledger, "PRAGMA user_version") == [(1,)]

    answer("query")

    assert sql(ledger, "PRAGMA user_version") == [(2,)]


def test_two_releases_share_a_history(usual, monkeypatch):
    """The earlier reads only what is new, and the later also what the earlier has read."""
    history(usual)

    def unchanged(release):
        with monkeypatch.context() as patch:
            patch.setattr(store, "__version__", release)
            patch.setattr(sources, "signature", lambda: release)
            return answer("replay", "--out", "out")["unchanged_files"]

    assert [*map(unchanged, ("0.9.0", "0.10.0", "0.9.0", "0.10.0"))] == [0, 0, 3, 3]
    Transcript("new").turn().save(usual)
    assert [*map(unchanged, ("0.9.0", "0.10.0", "0.9.0"))] == [3, 3, 4]
