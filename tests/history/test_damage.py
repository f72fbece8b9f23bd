"""Damage costs only what is damaged, and no answer passes a part off as the whole."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from otel_bridge.history import salvage
from otel_bridge.system import mounts
from tests.history.damage import (
    PAGE,
    flip_a_bit,
    full_disk,
    needs_limits,
    root_page,
    ruin_page,
    sql,
)
from tests.history.helpers import answer, exported, single_spans, store, summary, write
from tests.support.data import DATA
from tests.support.otlp import spans_in
from tests.support.run import cli
from tests.support.transcripts import Transcript, history

LACKS = "The history was damaged, and lacks"


@pytest.fixture
def only_copy(usual):
    """A history of 120 tasks whose logs are gone."""
    history(usual, sessions=12, turns=10)
    answer("query")
    shutil.rmtree(usual)
    return store()


def roots(folder):
    return [span for span in spans_in(folder) if not span.parent]


def leaf_pages(path, word):
    data = path.read_bytes()
    pages = (data[at : at + PAGE] for at in range(0, len(data), PAGE))
    return [number for number, page in enumerate(pages, 1) if page[0] == 13 and word in page]


def test_one_bad_task_is_left_out_and_every_answer_says_so(only_copy):
    """The notice stays until the loss is accepted."""
    flip_a_bit(only_copy, 15)

    sent = cli("replay", "--out", "out")

    assert (sent.exit_code, len(roots("out")), summary()["tasks"]) == (0, 119, 119)
    notice = f"{LACKS} 1 of its tasks (2026-05-21)."
    assert notice in sent.output
    for asked in (("query",), ("report",), ("history",)):
        assert notice in " ".join(answer(*asked)["remarks"])
    assert salvage.kept_files(only_copy) == []
    assert answer("history", "forget", "--damaged", "--dry-run")["tasks"] == 1
    assert answer("history", "forget", "--damaged")["tasks"] == 1
    assert LACKS not in cli("query").output


def test_a_bad_task_whose_log_exists_comes_back(usual):
    """Nothing is missing then, so nothing is said to be."""
    history(usual)
    answer("query")
    flip_a_bit(store(), 1)

    sent = cli("replay", "--out", "out")

    assert (len(roots("out")), "rebuilt" in sent.output, LACKS in sent.output) == (6, True, False)


def test_a_joined_task_stands_in_for_its_bad_fragment(logs, tmp_path):
    """It has all that the fragment had."""
    history(logs, sessions=1)
    for number, span in enumerate(single_spans(exported(tmp_path / "otlp", logs))):
        write(tmp_path / f"in/{number}.jsonl", [span])
    answer("history", "add", tmp_path / "in")
    before = summary()
    flip_a_bit(store(), 2)

    salvage.repair(store(), lambda: None)

    assert (summary(), LACKS in cli("query").output) == (before, False)


def test_each_table_but_that_of_the_trees_can_be_ruined(usual):
    """What is derived is made again, and what was forgotten is known from the other file."""
    history(usual)
    answer("history", "forget", "--session", "s0")
    before, path = summary(), store()
    for log in ("s1", "s2"):
        (usual / f"{log}.jsonl").unlink()
    sound = path.read_bytes()
    tables = sql(path, "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'versions'")

    for (table,) in tables:
        path.write_bytes(sound)
        ruin_page(path, root_page(path, table))
        os.utime(usual / "s0.jsonl")
        assert summary() == before, table


def test_a_ruined_page_costs_only_its_tasks(only_copy):
    """The rows before and after it are salvaged, and the notice counts the rest."""
    ruin_page(only_copy, leaf_pages(only_copy, b"\x28\xb5\x2f\xfd")[3])

    sent = cli("replay", "--out", "out")

    lost = 120 - len(roots("out"))
    assert 0 < lost <= 10
    assert f"{LACKS} {lost} of its tasks" in sent.output
    assert len(salvage.kept_files(only_copy)) == 1


def test_a_file_that_was_cut_short(only_copy):
    """SQLite would not even open it."""
    os.truncate(only_copy, leaf_pages(only_copy, b"\x28\xb5\x2f\xfd")[-3] * PAGE)

    asked = cli("query", "--json")

    assert 90 < json.loads(asked.stdout)["summary"]["tasks"] < 120
    assert LACKS in asked.stderr


def test_a_repair_that_is_cut_short_changes_nothing(only_copy, monkeypatch):
    """The next command begins it again."""
    flip_a_bit(only_copy, 1)
    before = only_copy.read_bytes()

    with monkeypatch.context() as patch:
        patch.setattr(salvage, "_refresh", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            salvage.repair(only_copy, lambda: None)

    assert only_copy.read_bytes() == before
    assert len(roots(exported("out"))) == 119


def test_another_program_may_have_it_open_during_a_repair(only_copy):
    """It goes on with the repaired history."""
    flip_a_bit(only_copy, 1)

    with closing(sqlite3.connect(only_copy)) as db:
        assert db.execute("SELECT count(*) FROM v1_tasks").fetchall() == [(120,)]
        exported("out")
        assert db.execute("SELECT count(*) FROM v1_tasks").fetchall() == [(119,)]


@needs_limits
@pytest.mark.parametrize("room", [0, 10 * PAGE, 30 * PAGE])
def test_a_full_disk_gives_the_whole_answer_or_none(usual, receiver, room):
    """The history is too large to be copied in memory, and forgotten work is not sent."""
    history(usual)
    answer("history", "forget", "--session", "s0")
    (usual / "s1.jsonl").unlink()
    sql(store(), "INSERT INTO meta VALUES ('ballast', zeroblob(9000000))")
    cli("replay", "--endpoint", receiver.url)
    Transcript("new").turn(40).save(usual)

    with full_disk(room):
        asked = cli("query", "--json")
        cli("replay", "--endpoint", receiver.url)

    assert asked.exit_code == 1 or json.loads(asked.stdout)["summary"]["tasks"] == 5
    assert "s0" not in {span.attributes["session.id"] for span in receiver.spans}
    assert summary()["tasks"] == 5


@pytest.mark.parametrize("befall", ["lost", "ruined", "restored"])
def test_forgotten_work_stays_out(usual, befall):
    """Neither a new history nor an old one has it, or its words."""
    history(usual)
    Transcript("sess-quokka", cwd="/src/zanzibar").turn().save(usual)
    answer("query")
    path, backup = store(), store().read_bytes()
    answer("history", "forget", "--project", "zanzibar")

    path.unlink()
    if befall != "lost":
        path.write_bytes(backup if befall == "restored" else b"x" * PAGE)

    assert len(roots(exported("out"))) == 6
    assert b"zanzibar" not in path.read_bytes()


def test_nothing_is_sent_while_nobody_knows_what_was_forgotten(usual, home):
    """A history of release 0.2 was ruined before its tombstones could be copied."""
    history(usual)
    path = home / ".local/state/otel-bridge/history.sqlite"
    path.parent.mkdir(parents=True)
    shutil.copy(DATA / "release-0.2/history.sqlite", path)
    ruin_page(path, 1)

    refused = [cli("replay", "--out", "out") for _ in "ab"]

    assert [(one.exit_code, "forget --damaged" in one.stderr) for one in refused] == [(1, True)] * 2
    assert (spans_in("out"), summary()["tasks"]) == ([], 6)
    answer("history", "forget", "--damaged")
    assert (len(roots(exported("out"))), salvage.kept_files(path)) == (6, [])


def test_a_restored_backup_loses_no_span(usual):
    """A question brings its count of changes up to that of the destination's bookmark."""
    session = Transcript().turn(0)
    session.save(usual)
    exported("out")
    backup = store().read_bytes()
    session.turn(0).save(usual)
    exported("out")

    store().write_bytes(backup)
    session.turn(0).save(usual)
    answer("query")

    assert len(spans_in(exported("out"))) == 6


def test_on_a_network_no_memory_is_shared(usual, home, receiver, monkeypatch):
    """The history leaves its write-ahead log, and a ledger never has an index for one."""
    history(usual)
    answer("query")
    path, opened = store(), []
    monkeypatch.setattr(mounts, "_mounts", lambda: [("/", "ext4"), (str(home.resolve()), "nfs4")])
    mounts.is_on_network.cache_clear()
    original = salvage.missing
    monkeypatch.setattr(
        salvage, "missing", lambda db: opened.extend(home.rglob("*-shm")) or original(db)
    )

    result = cli("replay", "--endpoint", receiver.url)

    assert (result.exit_code, len(receiver.spans), opened) == (0, 24, [])
    assert sql(path, "PRAGMA journal_mode") == [("delete",)]


def test_damage_that_is_met_after_forgetting(usual):
    """The command still says what it forgot."""
    history(usual)
    answer("query")
    ruin_page(store(), root_page(store(), "file_keys"))

    result = cli("history", "forget", "--session", "s0")

    assert ("rebuilt" in result.stderr, result.stdout[:14]) == (True, "Forgot 2 tasks")


def test_the_history_command_looks_for_damage(usual):
    """So a task is mended while its log exists, though nothing has needed its tree."""
    history(usual)
    answer("query")
    flip_a_bit(store(), 1)

    assert "rebuilt" in cli("history").stderr
    answer("query")

    shutil.rmtree(usual)
    assert len(roots(exported("out"))) == 6


@pytest.mark.parametrize(
    ("sound", "spoiled"),
    [
        *((b"stand_in INT", one + b" INT") for one in (b"stand_im", b"stand_\xe9n", b"stand(in")),
        (b" PRIMARY KEY, seq INTEGER NOT", b"$PRIMARY KEY, seq INTEGER NOT"),
    ],
)
def test_the_definition_of_a_table_is_damaged(only_copy, sound, spoiled):
    """The rows are as they were."""
    only_copy.write_bytes(only_copy.read_bytes().replace(sound, spoiled))

    assert len(roots(exported("out"))) == 120


@pytest.mark.parametrize(
    "spoiled",
    [
        "tasks SET seq = 0",
        "tasks SET imported = 1",
        "versions SET places = '[1234]'",
        "versions SET places = '[12x4]'",
        "tasks SET content = ''",
        "versions SET content = ''",
        "versions SET imported = 1",
        "versions SET trace_id = randomblob(16)",
    ],
)
def test_a_column_that_has_no_checksum(only_copy, spoiled):
    """A new destination still gets the task."""
    sql(only_copy, f"UPDATE {spoiled} WHERE id = 7")

    assert len(roots(exported("out"))) == 120
