import gzip
import io
import shutil
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from otel_bridge.export import ledger as ledger_module
from tests.support.otlp import assert_sound, spans_in, with_role
from tests.support.receiver import Answer
from tests.support.run import cli, command
from tests.support.transcripts import Transcript, history


def once_each(spans):
    return set(Counter(span.id for span in spans).values()) == {1}


def test_unchanged_files_are_not_opened(logs, replay, receiver, monkeypatch):
    """A second run sends nothing and reads nothing."""
    history(logs)
    (logs / "notes.txt").write_text("not a log")
    replay(receiver.url)
    opened, real_open = [], io.FileIO
    monkeypatch.setattr(io, "FileIO", lambda path: opened.append(path) or real_open(path))

    result = replay(receiver.url)

    assert (result.exit_code, result.summary["unchanged_files"]) == (0, 3)
    assert len(receiver.requests) == 1
    assert opened == []
    changed = Transcript("s1").turn().save(logs)
    replay(receiver.url)
    assert set(opened) == {str(changed)}


def rotate(path):
    Path(f"{path}.1.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.write_bytes(b"")


CHANGES = {
    "appended to": lambda path: None,
    "rotated": rotate,
    "moved": lambda path: path.rename(path.parent / "elsewhere.txt"),
    "truncated": lambda path: path.write_bytes(b""),
    "forked": lambda path: path.with_name("f.jsonl").write_text(
        path.read_text().replace('"s1"', '"f"')
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_only_what_is_new_follows(logs, replay, receiver, change):
    """Whatever happened to the file in between."""
    session = Transcript().turn().turn()
    path = session.save(logs)
    replay(receiver.url)
    sent = len(session.bytes())
    CHANGES[change](path)
    with path.open("ab") as stream:
        stream.write(session.turn().bytes()[sent:])

    result = replay(receiver.url)

    assert (result.summary["spans"], len(receiver.spans)) == (4, 12)
    assert_sound(receiver.spans)


def test_task_that_grows_after_it_was_sent(logs, replay, receiver):
    """Its new spans join its trace, and an event that cannot follow is counted."""
    session = Transcript().user().tool("Read", "t1")
    session.save(logs)
    replay(receiver.url)
    session.add("system", subtype="api_error").answer().save(logs)

    summary = replay(receiver.url).summary

    assert (summary["spans"], summary["tokens"]["output"]) == (1, 10)
    assert summary["skipped"]["events logged after their span was sent"] == 1
    assert receiver.spans[-1].parent == receiver.spans[0].id
    assert once_each(receiver.spans)


def test_narrow_then_wide(logs, replay, receiver):
    """What --since and --until left out is sent when they let it in."""
    history(logs, sessions=3, turns=1)
    windows = [("--since", "2026-05-21", "--until", "2026-05-21"), ("--since", "2026-05-21"), ()]

    days = [replay(receiver.url, *window).summary["first_time"][:10] for window in windows]

    assert days == ["2026-05-21", "2026-05-22", "2026-05-20"]
    assert len(receiver.spans) == 12


def test_resend(logs, replay, receiver):
    """Everything goes again unchanged, and a copied file still only once."""
    history(logs)
    replay(receiver.url)
    first = list(receiver.spans)
    shutil.copytree(logs, logs.parent / "copy")

    replay(receiver.url, "--resend", logs.parent / "copy")

    assert receiver.spans == first * 2


def test_destinations_are_apart(logs, replay, receiver):
    """A folder added later gets everything, and the endpoint only what is new."""
    session = Transcript().turn()
    session.save(logs)
    replay(receiver.url)
    session.turn().save(logs)

    replay(receiver.url, "--out", "out")

    assert spans_in("out") == receiver.spans


def test_folder_carries_its_ledger(logs):
    """Moved, it is still up to date; deleted, it is written again."""
    expected = history(logs)
    cli("replay", logs, "--out", "one")
    Path("one").rename("two")

    for folder in ("one", "two"):
        cli("replay", logs, "--out", folder)
        assert len(spans_in(folder)) == expected


@pytest.mark.parametrize("order", [("task", "session"), ("session", "task")])
def test_changed_trace_per(logs, replay, receiver, order):
    """It affects only what has not been sent, and the run says so."""
    session = Transcript().turn()
    session.save(logs)
    replay(receiver.url, "--trace-per", order[0])
    session.turn().save(logs)

    result = replay(receiver.url, "--trace-per", order[1])

    assert f"Earlier runs used --trace-per {order[0]}" in result.summary["remarks"][0]
    assert (len(with_role(receiver.spans, "task")), len(receiver.spans)) == (2, 9)
    assert_sound(receiver.spans)


def test_changed_content(logs, replay, receiver):
    """No id is sent again with other content."""
    history(logs)
    replay(receiver.url)

    result = replay(receiver.url, "--content", "full")

    assert "Earlier runs used --content audit" in result.summary["remarks"][0]
    assert len(receiver.requests) == 1


def test_dry_run_changes_nothing(logs, replay, receiver, home):
    """It tells what is new, with or without a ledger."""
    expected = history(logs)

    assert replay(receiver.url, "--dry-run", "--out", "out").summary["spans"] == expected
    assert (receiver.requests, [*home.iterdir(), *Path().iterdir()]) == ([], [])
    replay(receiver.url)
    Transcript("later").turn().save(logs)
    assert [replay(receiver.url, "--dry-run").summary["spans"] for _ in range(2)] == [4, 4]


def make_newer(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.write_bytes(b"junk" * 2000), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "is damaged"),
        (make_newer, "newer otel-bridge"),
    ],
)
def test_unusable_ledger(logs, replay, receiver, home, spoil, words):
    """The message names it and a way out, which works and deletes nothing."""
    expected = history(logs)
    replay(receiver.url)
    (path,) = home.rglob("*.sqlite")
    spoil(path)

    result = replay(receiver.url)

    assert result.exit_code == 1
    assert all(part in result.stderr for part in (str(path), words, "--resend"))
    assert (replay(receiver.url, "--resend").exit_code, len(receiver.spans)) == (0, 2 * expected)
    assert Path(f"{path}.aside").exists()


def test_ledger_is_free_of_content(logs, replay, receiver, home):
    """It has no text or path of the logs."""
    Transcript("marker-session").user("marker-prompt").answer().save(logs)
    replay(receiver.url, "--content", "full")

    stored = b"".join(path.read_bytes() for path in home.rglob("*.sqlite*"))

    assert stored
    assert b"marker" not in stored


@pytest.mark.usefixtures("small_batches")
def test_copies_are_known_across_folds(logs, replay, receiver, monkeypatch):
    """Ids that have left memory for the table are still found."""
    monkeypatch.setattr(ledger_module, "_FOLD_AT", 5)
    expected = history(logs, sessions=6)
    copy = Transcript("copy")
    copy.records = [r | {"sessionId": "copy"} for r in Transcript("s0").turn().records[1:]]
    copy.save(logs)

    replay(receiver.url)

    assert len(receiver.spans) == expected


def test_runs_at_once(logs, receiver):
    """They take turns, so each span goes once to the endpoint and once to the folder."""
    expected = history(logs)
    receiver.script = lambda _: Answer(delay=0.5)
    line = command("replay", logs, "--endpoint", receiver.url, "--out", "out", "--quiet")

    runs = [subprocess.Popen(line) for _ in range(3)]

    assert [run.wait() for run in runs] == [0] * 3
    assert len(receiver.spans) == len(spans_in("out")) == expected


def test_resend_that_was_cut_short(logs, replay, receiver):
    """Later runs say so, until one is finished."""
    history(logs)
    replay(receiver.url)
    receiver.script = lambda _: process.kill()
    process = subprocess.Popen(command("replay", logs, "--endpoint", receiver.url, "--resend"))
    process.wait()
    receiver.script = []

    assert "cut short" in replay(receiver.url).summary["remarks"][0]
    replay(receiver.url, "--resend")
    assert replay(receiver.url).summary["remarks"] == []
