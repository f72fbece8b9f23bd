"""history, and history add."""

from pathlib import Path

import pytest

from tests.history.helpers import answer, exported, store, summary
from tests.support.otlp import requests_in, spans_in
from tests.support.run import cli
from tests.support.transcripts import Transcript, history


def resources(folder):
    groups = (group for request in requests_in(folder) for group in request["resourceSpans"])
    pairs = (pair for group in groups for pair in group["resource"]["attributes"])
    return {(pair["key"], pair["value"]["stringValue"]) for pair in pairs}


def test_with_no_history():
    """Asking makes none."""
    result = cli("history")

    assert (result.exit_code, "holds no tasks" in result.stdout) == (0, True)
    assert not store().exists()


def test_dates_size_and_sources(usual):
    """Both forms say what the history holds."""
    history(usual)
    answer("query")

    about, text = answer("history"), cli("history").stdout

    assert (about["tasks"], about["first"]) == (6, "2026-05-20T10:00:01Z")
    assert about["bytes"] == store().stat().st_size
    assert "claude-code  6 tasks, 2026-05-20 to 2026-05-22" in text


def test_a_task_with_no_date_gives_the_history_none(home):
    """The day on which such a task is placed is not shown as a real one."""
    folder = home / ".cursor/projects/shop/agent-transcripts"
    folder.mkdir(parents=True)
    line = '{"role":"%s","message":{"content":[{"type":"text","text":"%s"}]}}\n'
    text = line % ("user", "<user_query>Hi</user_query>") + line % ("assistant", "Hello")
    (folder / "0c1d7e52-0000-4000-8000-000000000001.jsonl").write_text(text)
    answer("query")

    assert answer("history")["first"] is None
    assert "cursor  1 task, no date" in cli("history").stdout


def test_added_work_counts_and_is_not_sent(logs, tmp_path):
    """Only --include-imported sends it, and then under its own user and not the sender's."""
    spans, out = history(logs), tmp_path / "out"
    added = answer("history", "add", logs, "--user", "dev1", "--label", "team=web")

    assert (added["tasks"], summary()) == (6, summary(logs))
    assert spans_in(exported(out)) == []
    assert len(spans_in(exported(out, "--include-imported", "--user", "lead"))) == spans
    assert resources(out) == {
        *[("service.name", "claude-code"), ("user.name", "dev1"), ("team", "web")]
    }


def test_each_person_s_work_is_their_own(logs, usual, tmp_path):
    """A file's resource, --user and this machine's setting each name only their own tasks."""
    Transcript("mine").turn().save(usual)
    theirs = exported(tmp_path / "otlp", Transcript("sent").turn().turn().save(logs), "--user", "b")
    answer("history", "add", theirs)
    answer("history", "add", Transcript("given").turn().turn().turn().save(logs), "--user", "c")
    Path("otel-bridge.toml").write_text('user = "a"')

    groups = answer("query", "--by", "user")["groups"]

    assert {row["user"]: row["tasks"] for row in groups} == {"a": 1, "b": 2, "c": 3}


def test_a_file_s_own_user_stands(logs, tmp_path):
    """--user fills in only what the files do not say."""
    history(logs)
    theirs = exported(tmp_path / "theirs", logs, "--user", "dev1")

    answer("history", "add", theirs, "--user", "other")

    assert ("user.name", "dev1") in resources(exported(tmp_path / "out", "--include-imported"))


def test_own_makes_it_sendable(logs, tmp_path):
    """Also after it was added without, and the spans are those that its logs give."""
    history(logs)
    answer("history", "add", logs)
    out = exported(tmp_path / "out")

    answer("history", "add", logs, "--own")

    assert spans_in(exported(out)) == spans_in(exported(tmp_path / "direct", logs))


def test_work_that_is_also_in_the_usual_places(usual, tmp_path):
    """It is the user's own, whichever way it came in first, and counts once."""
    spans = history(usual)

    answer("history", "add", usual, "--user", "other")
    out = exported(tmp_path / "out")
    answer("history", "add", usual, out)

    assert len(spans_in(out)) == spans
    assert resources(out) == {("service.name", "claude-code")}
    assert (answer("history")["tasks"], answer("history")["imported_tasks"]) == (6, 0)


def test_one_more_file_costs_only_that_file(logs, tmp_path):
    """The others are not read again."""
    history(logs)
    out = exported(tmp_path / "out", logs)
    answer("history", "add", out)
    Transcript("more").turn().save(logs)

    result = cli("history", "add", exported(out, logs))

    assert result.stdout.startswith("Added 1 new task from 2 files (1 unchanged).")


def test_add_with_dry_run(logs):
    """It counts, and writes nothing."""
    history(logs)

    assert answer("history", "add", logs, "--dry-run")["tasks"] == 6
    assert not store().exists()


def test_adding_nothing_readable_fails(tmp_path):
    """A wrong path is named."""
    result = cli("history", "add", tmp_path / "missing")

    assert (result.exit_code, "missing: cannot be read" in result.stderr) == (1, True)


def test_add_never_pretends(logs, tmp_path):
    """With the history turned off or out of reach it fails, where a report would go on."""
    history(logs)
    (tmp_path / "file").touch()

    off = cli("history", "add", logs, env={"OTEL_BRIDGE_HISTORY": "false"})
    blocked = cli("history", "add", logs, "--state-dir", tmp_path / "file/state")

    assert (off.exit_code, blocked.exit_code) == (2, 1)
    assert "cannot write the history" in blocked.stderr


@pytest.mark.parametrize("text", ["{", "[1]", "[" * 100_000], ids=["cut", "number", "deep"])
def test_damaged_note_of_added_paths(logs, text):
    """Only the text of the added work is lost by it."""
    answer("history", "add", Transcript().turn().save(logs))
    store().with_name("added.json").write_text(text)

    assert len(answer("query", "--content", "full")["tasks"]) == 1
