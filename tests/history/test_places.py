"""A question changes neither what is sent nor what text is kept."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

from otel_bridge.audit import FOLDER_VARIABLE
from otel_bridge.pipeline import replay
from tests.history.damage import sql
from tests.history.helpers import all_bytes, answer, exported, store, summary
from tests.pipeline.test_watch import watching
from tests.sources.reading import jsonl
from tests.sources.swarm_ledgers import run
from tests.support.data import DATA, SAMPLES
from tests.support.otlp import spans_in
from tests.support.run import cli, wait_until
from tests.support.transcripts import START, Transcript


@pytest.fixture
def personal(home, usual):
    """A second account with one task beside the usual one, and the variable that chooses it."""
    Transcript("work").turn(0).save(usual)
    Transcript("own", cwd="/src/diary").turn(0).save(home / ".claude-personal/projects/diary")
    return {"CLAUDE_CONFIG_DIR": str(home / ".claude-personal")}


def sessions(folder):
    return sorted({span.attributes["session.id"] for span in spans_in(folder) if not span.parent})


@pytest.mark.parametrize("flags", [(), ("--resend",), ("--include-imported",)])
def test_a_question_about_another_account(personal, flags):
    """Its work counts in answers, and is left out of a replay, which says so."""
    cli("query", env=personal)

    skipped = answer("replay", "--out", "out", *flags)["skipped"]

    assert (sessions("out"), summary()["tasks"]) == (["work"], 2)
    assert skipped["tasks from places not read for this destination"] == 1


def test_each_destination_has_its_own_places(personal):
    """What one account's replay read is not sent by the other's, until that reads it too."""
    cli("replay", "--out", "home", env=personal)
    exported("office")
    assert (sessions("home"), sessions("office")) == (["own"], ["work"])

    shutil.rmtree(personal["CLAUDE_CONFIG_DIR"])
    cli("replay", "--out", "office", env=personal)

    assert sessions("office") == ["own", "work"]


def test_a_place_that_was_read_before(personal):
    """What a question finds there later is sent from anywhere."""
    cli("replay", "--out", "out", env=personal)
    Transcript("later").turn(0).save(Path(personal["CLAUDE_CONFIG_DIR"], "projects/diary"))
    cli("query", env=personal)

    assert sessions(exported("out")) == ["later", "own", "work"]


def test_a_question_in_somebody_s_repository(tmp_path, monkeypatch):
    """Its documents are not sent from another folder."""
    (theirs := tmp_path / "theirs").mkdir()
    shutil.copy(next((SAMPLES / "harness").rglob("sprint-contract.md")), theirs)
    with monkeypatch.context() as inside:
        inside.chdir(theirs)
        assert summary()["tasks"]

    assert answer("replay", "--out", "out", "--settle", 0)["spans"] == 0


def test_a_log_that_a_question_widened(home, tmp_path):
    """All audit ledgers are one log, and still only the usual ones are sent."""
    for folder, task in (home / "ai-brain", "mine"), (tmp_path / "other", "theirs"):
        folder.mkdir()
        (folder / "log.jsonl").write_bytes(jsonl(run("d1", 1, 2, task_id=task, trace_id=task)))
    asked = cli("query", "--json", env={FOLDER_VARIABLE: str(tmp_path / "other")})

    roots = [span for span in spans_in(exported("out")) if not span.parent]
    assert json.loads(asked.stdout)["summary"]["tasks"] == 2
    assert [root.attributes["agentic.task.id"] for root in roots] == ["mine"]


def test_work_that_release_0_2_stored_and_never_sent(home):
    """A destination of that release gets it only when asked, and then once."""
    release, state = DATA / "release-0.2", home / ".local/state/otel-bridge"
    state.mkdir(parents=True)
    shutil.copy(release / "history.sqlite", state)
    ledger = shutil.copytree(release / "folder-ledger", Path("out/.otel-bridge"))
    with closing(sqlite3.connect(ledger / "ledger-traces.sqlite")) as db:
        db.executescript("DELETE FROM sent; DELETE FROM journal")
    with closing(sqlite3.connect(store())) as db, db:
        db.execute("UPDATE meta SET value = value + 1 WHERE key = 'seq'")
        db.execute("UPDATE tasks SET seq = (SELECT value FROM meta WHERE key = 'seq')")

    plain, *asked = (
        answer("replay", "--out", "out", "--settle", 0, *flags)
        for flags in ((), ("--include-imported",), ("--include-imported",))
    )

    assert (plain["spans"], "--include-imported" in str(plain)) == (0, True)
    assert [one["spans"] > 0 for one in asked] == [True, False]


def talk(session, word):
    session.user(f"{word} prompt").tool(
        "Bash", f"toolu_{len(word)}", {"command": f"/home/dev/{word}"}
    )
    return session.answer(f"{word} reply").close()


@pytest.mark.parametrize("asked", [("query", "--grep", "hush"), ("show", "s1")])
def test_a_question_shows_text_and_stores_none(usual, asked):
    """It reads the text from the logs, for as long as they exist."""
    path = talk(Transcript(), "hush").save(usual)

    shown = cli(*asked, "--content", "full", "--json").stdout

    assert "hush prompt" in shown
    assert b"hush" not in all_bytes()
    path.unlink()
    assert "hush prompt" not in cli(*asked, "--content", "full", "--json").stdout


def test_a_question_stores_no_more_than_the_config_file_allows(usual):
    """It shows an audit record's text when asked to, and keeps none."""
    (usual / "log.jsonl").write_bytes(jsonl(run("d1", 1, 2, task_id="t1", notes="hush note")))
    Path("otel-bridge.toml").write_text('content = "none"')

    shown = cli("show", "t1", "--content", "audit", "--json").stdout

    assert ("hush note" in shown, b"hush" in all_bytes()) == (True, False)


@pytest.mark.parametrize("later", [("query",), ("query", "--content", "none"), ("replay",)])
def test_stored_text_stays_as_a_session_grows(usual, later):
    """A run at a lower level takes none of it out, and adds none."""
    session = talk(Transcript(), "first").user("open prompt").call("Read", "toolu_open")
    session.save(usual)
    exported("then", "--content", "full")

    talk(session.result("toolu_open").answer().close(), "hush").save(usual)
    cli(*later)
    shutil.rmtree(usual)

    text = str(spans_in(exported("now", "--content", "full")))
    assert all(word in text for word in ("first prompt", "/home/dev/first", "open prompt"))
    assert "hush prompt" not in text
    assert "first prompt" not in str(spans_in(exported("default")))


def test_a_question_beside_a_running_watch(personal, usual):
    """Its next pass sends only its own account's new work."""
    with watching("--out", "out"):
        wait_until(lambda: Path("out").exists() and sessions("out") == ["work"])
        cli("query", env=personal)
        Transcript("later").turn(0).save(usual)
        wait_until(lambda: "later" in sessions("out"))

    assert sessions("out") == ["later", "work"]


def test_a_question_just_after_a_sender_s_ingest(usual, monkeypatch):
    """The task that it stores without text is left for the next replay, which sends the text."""
    session, export = talk(Transcript(), "first"), replay.export
    session.save(usual)

    def ask_first(*given):
        talk(session, "hush").save(usual)
        subprocess.run([sys.executable, "-m", "otel_bridge", "query"], check=True)
        return export(*given)

    with monkeypatch.context() as patch:
        patch.setattr(replay, "export", ask_first)
        exported("out", "--content", "full")

    assert "hush prompt" in str(spans_in(exported("out", "--content", "full")))


@pytest.mark.parametrize(("missing", "sent"), [("old", ["new", "old"]), ("new", ["old"])])
def test_a_new_destination_and_work_with_no_place(usual, missing, sent):
    """A log that has expired is sent. One that is missing beside an older one may be another's."""
    paths = {
        name: Transcript(name, start=START + timedelta(days)).turn(0).save(usual)
        for days, name in enumerate(("old", "new"))
    }
    summary()
    paths[missing].unlink()
    for table in ("logs", "versions"):
        sql(store(), f"UPDATE {table} SET places = '[0]'")
    sql(store(), "UPDATE files SET done = NULL")

    assert sessions(exported("out")) == sent
    assert sessions(exported("out", "--include-imported")) == ["new", "old"]


@pytest.mark.parametrize(
    "command",
    [("replay", "--out", "out"), ("report", "-o", "out/page.html"), ("history", "add", "logs")],
)
def test_a_found_config_file_that_raises_content(usual, command):
    """No text is written or stored until the user names the file."""
    for folder in (usual, "logs"):
        talk(Transcript(), "hush").save(folder)
    Path("out").mkdir()
    Path("otel-bridge.toml").write_text('content = "full"')

    def written():
        files = (path for path in Path("out").rglob("*") if path.is_file())
        return all_bytes() + b"".join(map(Path.read_bytes, files))

    assert "content in otel-bridge.toml is ignored" in cli(*command).output
    assert b"hush prompt" not in written()
    cli(*command, "--config", "otel-bridge.toml")
    assert b"hush prompt" in written()


def test_a_found_config_file_that_adds_a_folder_to_an_endpoint(usual, receiver):
    """That the endpoint has had the text gives the file no right to it."""
    talk(Transcript(), "hush").save(usual)
    cli("replay", "--endpoint", receiver.url, "--content", "full")
    Path("otel-bridge.toml").write_text(f'endpoint = "{receiver.url}"\ncontent = "full"\nout = "x"')

    assert (cli("replay").exit_code, Path("x").exists()) == (2, False)


def test_a_log_that_lost_its_end_since_release_0_2_read_it(usual):
    """All that it said is from its place, so a destination gets all of it."""
    session = Transcript().turn(1).turn(1)
    session.save(usual)
    before = summary()
    for table in ("logs", "versions"):
        sql(store(), f"UPDATE {table} SET places = '[0]'")
    del session.records[2:]
    session.save(usual)

    assert (summary(), len(spans_in(exported("out")))) == (before, 8)


@pytest.mark.parametrize("named", [False, True])
def test_a_question_with_a_config_file_that_names_a_person(usual, named):
    """The user's own work does not stay theirs, to be forgotten when they leave."""
    Transcript().turn(0).save(usual)
    (config := Path("otel-bridge.toml")).write_text('user = "dev1"')
    answer("query", *["--config", config.resolve()] * named)
    config.unlink()

    assert answer("history", "forget", "--user", "dev1")["tasks"] == 0
