"""What the history promises, tried through the command."""

import json
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.history.helpers import all_bytes, answer, exported, figures, store, summary
from tests.history.test_imports import delegating
from tests.sources.agents import test_opencode as opencode
from tests.support.data import DATA, SAMPLES
from tests.support.otlp import spans_in
from tests.support.run import cli, command
from tests.support.transcripts import SONNET, Transcript, history


def by_id(folder):
    return {span.id: span for span in spans_in(folder)}


def test_figures_stay_as_the_logs_go(usual):
    """Files of every source are deleted a few at a time, and the answer never changes."""
    for part in (SAMPLES, DATA / "agents", DATA / "release-0.1/logs"):
        shutil.copytree(part, usual / part.name)
    before, files = figures("query"), sorted(p for p in usual.rglob("*") if p.is_file())
    random.Random(1).shuffle(files)

    for turn in range(4):
        for path in files[turn::4]:
            path.unlink()
        assert figures("query") == before


@pytest.mark.parametrize("gone", [0, 1])
def test_a_session_that_lost_one_file(usual, gone):
    """The file that is left is read again, and the task stays whole."""
    files = delegating(usual)
    before = figures("query")

    files[gone].unlink()
    with files[1 - gone].open("a") as left:
        left.write("\n")

    assert figures("query") == before


def test_an_original_gone_and_its_resumed_copy_left(usual):
    """The copied turns stay the original's, and what the copy adds is counted."""
    first = Transcript("first").turn().turn()
    original, resumed = first.save(usual), Transcript("resumed", start=first.now)
    resumed.records = [record | {"sessionId": "resumed"} for record in first.records]
    resumed.turn().save(usual)
    answer("query")
    resumed.turn().save(usual)
    expected = figures("query", usual)

    original.unlink()

    assert figures("query") == expected


def test_a_rotated_audit_ledger(usual):
    """Its rows count once when it is renamed, and stay when it is deleted."""
    root = shutil.copytree(SAMPLES / "ai-brain", usual / "ai-brain")
    ledger = max(root.rglob("subagent-audit-log.jsonl"), key=lambda path: path.stat().st_size)
    before = figures("query")

    rotated = ledger.rename(ledger.with_suffix(".jsonl.1"))
    ledger.touch()
    assert figures("query") == before
    rotated.unlink()
    assert figures("query") == before


def test_rows_deleted_from_a_database(home):
    """An agent that keeps its sessions in SQLite clears them out in place."""
    path = home / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(opencode.SCHEMA)
        opencode.store(db, opencode.prompt(1), opencode.reply(2, opencode.tool(3)))
        opencode.store(db, opencode.prompt(10), opencode.reply(11))
        before = figures("query")

        for rows in ("WHERE id = 'msg_2'", "WHERE id IN ('msg_10', 'msg_11')", ""):
            db.execute(f"DELETE FROM message {rows}")
            assert figures("query") == before


def test_a_backend_adopted_later(usual, tmp_path):
    """It gets the spans that it would have got at the time."""
    shutil.copytree(SAMPLES, usual / "samples")
    delegating(usual)
    expected = by_id(exported(tmp_path / "then", usual))
    answer("report")
    shutil.rmtree(usual)

    assert by_id(exported(tmp_path / "later")) == expected


@pytest.mark.parametrize("content", ["none", "audit"])
def test_no_more_text_than_content_allowed(usual, tmp_path, content):
    """No prompt, command, output or path is stored, from a log or from OTLP written at full."""
    session = Transcript(cwd="/home/dev/hush-folder/shop").user("hush prompt")
    session.tool("Bash", "toolu_1", {"command": "hush command"}, content="hush output")
    session.answer("hush reply").close().save(usual, "hush-file.jsonl")
    full = exported(tmp_path / "hush-otlp", usual, "--content", "full")

    answer("query", "--content", content)
    answer("history", "add", full, "--content", content)

    assert b"shop" in all_bytes()
    assert b"hush" not in all_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no modes")
def test_owner_only(usual):
    """Nothing in the state folder is open to others."""
    history(usual)

    answer("history", "forget", "--session", "s0")

    paths = [store().parent, *store().parent.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []


def test_killed_at_any_moment_and_two_at_once(usual):
    """Whatever was cut short, the history ends up right and is never set aside."""
    history(usual, sessions=40, turns=10)
    chance = random.Random(1)

    for _ in range(4):
        with subprocess.Popen(command("query"), stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not store().exists():
                time.sleep(0.005)
            time.sleep(chance.random() / 4)
            process.kill()
    both = [subprocess.Popen(command("query", "--json"), stdout=subprocess.PIPE) for _ in "ab"]

    answers = [json.loads(process.communicate()[0])["summary"] for process in both]
    assert answers == [summary(usual)] * 2
    assert list(store().parent.glob("*damaged*")) == []


@pytest.mark.parametrize("asked", [("query",), ("history",), ("replay",)])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: b"x" * len(data),
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
)
def test_a_damaged_store_is_set_aside(usual, asked, spoil):
    """The message names where it went, its bytes are kept, and the command still answers."""
    history(usual)
    before, path = summary(), store()
    path.write_bytes(spoiled := spoil(path.read_bytes()))

    result = cli(*asked)

    (aside,) = path.parent.glob("*damaged*.sqlite")
    assert (result.exit_code, str(aside) in result.stderr + result.stdout) == (0, True)
    assert aside.read_bytes() == spoiled
    assert summary() == before


def test_a_store_from_a_newer_version_is_left_alone(usual):
    """A question is answered from the logs, and forget fails."""
    history(usual)
    before, path = summary(), store()
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")
    data = path.read_bytes()

    asked, forgot = cli("query", "--json"), cli("history", "forget", "--project", "shop")

    assert (json.loads(asked.stdout)["summary"], "newer" in asked.stderr) == (before, True)
    assert (forgot.exit_code, path.read_bytes()) == (1, data)


@pytest.mark.parametrize(
    ("asked", "config"),
    [
        (("query", "--no-history"), ""),
        (("replay", "--no-history"), ""),
        (("query",), "history = false"),
        (("replay", "--dry-run"), ""),
    ],
)
def test_ways_to_write_no_history(usual, asked, config):
    """The logs are read all the same."""
    history(usual)
    Path("otel-bridge.toml").write_text(config)

    found = answer(*asked)

    assert (found["summary"]["tasks"] if "summary" in found else found["traces"]) == 6
    assert not store().exists()


def test_a_state_folder_that_cannot_be_written(usual, tmp_path):
    """The command warns, and answers."""
    history(usual)
    (tmp_path / "file").touch()

    result = cli("query", "--json", "--state-dir", tmp_path / "file/state")

    assert json.loads(result.stdout)["summary"] == summary(usual)
    assert "not kept" in result.stderr


def test_a_task_that_grew_is_replaced_whole(usual):
    """Nothing of its unfinished form stays."""
    session = Transcript().user().call("Bash", "toolu_1")
    session.save(usual)
    answer("query")

    session.result("toolu_1", error=True).answer().close().save(usual)

    assert figures("query") == figures("query", usual)


def test_a_corrected_price_corrects_the_past(usual):
    """Only tokens are stored."""
    Transcript().turn(0).save(usual)
    answer("query")
    shutil.rmtree(usual)

    prices = f'[prices."{SONNET}"]\ninput = 0\ncache_read = 0\noutput = 100000\n'
    Path("otel-bridge.toml").write_text(prices)

    assert summary()["estimated_cost_usd"] == pytest.approx(1.0)
