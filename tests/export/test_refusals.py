"""Nothing is parked, skipped or doubled in silence."""

import os
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from otel_bridge.export.sending import MAX_TRIES
from tests.support.otlp import spans_in
from tests.support.receiver import Answer
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, history


@pytest.mark.parametrize("status", [500, 402, 408, 520, 524])
def test_passing_server_error(logs, replay, receiver, fallback, status):
    """The next run sends what was set aside."""
    expected = history(logs)
    receiver.script = [Answer(status)]

    codes = [replay(receiver.url).exit_code for _ in range(3)]

    assert (codes, len(receiver.spans), spans_in(fallback)) == ([1, 0, 0], expected, [])


def test_tries_are_bounded_and_what_waits_is_named(logs, replay, receiver, fallback):
    """Every summary names it, and so does doctor, until it is sent by hand."""
    expected = history(logs)
    receiver.script = lambda _: Answer(500)

    runs = [replay(receiver.url) for _ in range(MAX_TRIES + 2)]

    (refused,) = fallback.glob("*/refused")
    assert len(receiver.requests) == MAX_TRIES
    assert all(str(refused) in run.stderr for run in runs)
    assert {run.summary["deliveries"][0]["refused_files"] for run in runs} == {1}
    assert f"{refused} (refused" in cli("doctor", logs).stdout
    receiver.script = []
    cli("send", refused, "--endpoint", receiver.url)
    assert len(receiver.spans) == expected


def test_refused_data_that_were_moved_away(logs, replay, receiver, fallback):
    """No replay offers them again, and send does not take them for delivered."""
    expected = history(logs)
    receiver.script = [Answer(400)]
    replay(receiver.url)
    next(fallback.glob("*/refused")).rename("moved")

    assert (replay(receiver.url).exit_code, receiver.spans) == (0, [])
    cli("send", "moved", "--endpoint", receiver.url)
    assert len(receiver.spans) == expected


@pytest.mark.parametrize("cause", ["damage", "release 0.1"])
def test_events_that_arrived_are_not_called_late(logs, replay, receiver, fallback, cause):
    """In both cases the ledger cannot tell which ids the file held."""
    session = Transcript().user().add("system", subtype="api_error", error={"status": 429})
    session.answer().close().save(logs)
    receiver.script = [Answer(503)]
    replay(receiver.url, "--retry-for", 0, "--state-dir", "state")
    if cause == "damage":
        (kept,) = fallback.rglob("*.jsonl")
        kept.write_bytes(kept.read_bytes() + b"oops\n")
    else:
        with closing(sqlite3.connect(next(Path("state").glob("ledger-*.sqlite")))) as ledger:
            ledger.executescript("DROP TABLE spool; DROP TABLE usage; PRAGMA user_version = 1")

    skipped = replay(receiver.url, "--state-dir", "state").summary["skipped"]

    assert receiver.spans == replayed(logs).spans
    assert any(span.events for span in receiver.spans)
    assert "events logged after their span was sent" not in skipped


def test_server_for_which_all_is_too_large(logs, replay, receiver, fallback):
    """It gets a few requests and we write one file, which goes once the server is mended."""
    expected = history(logs, turns=10, tools=5)
    receiver.script = lambda _: Answer(413)

    assert replay(receiver.url).exit_code == 1
    assert len(receiver.requests) < 25 < expected / 10
    assert len(list(fallback.rglob("*.jsonl"))) == 1
    receiver.script = []
    assert (replay(receiver.url).exit_code, len(receiver.spans)) == (0, expected)


@pytest.mark.usefixtures("small_batches")
def test_fallback_at_its_limit(logs, replay, receiver, fallback):
    """What does not fit is counted, and is sent from the logs later."""
    expected = history(logs)
    receiver.script = lambda _: Answer(503)

    full = replay(receiver.url, "--retry-for", 0, "--fallback-limit", "9kB")

    (delivery,) = full.summary["deliveries"]
    assert 0 < sum(path.stat().st_size for path in fallback.rglob("*.jsonl")) <= 9000
    assert (full.exit_code, delivery["kept"] + delivery["lost"]) == (1, expected)
    assert "at its limit" in full.stderr
    receiver.script = []
    assert (replay(receiver.url).exit_code, len(receiver.spans)) == (0, expected)


@pytest.mark.usefixtures("small_batches")
def test_signals_share_the_limit(logs, replay, receiver, fallback):
    """Two that store at the same moment may pass it by one file."""
    history(logs, turns=10)
    receiver.script = lambda _: Answer(503)

    replay(
        receiver.url, "--retry-for", 0, "--fallback-limit", "60kB", "--signals", "traces,metrics"
    )

    sizes = [path.stat().st_size for path in fallback.rglob("*.jsonl")]
    assert 50_000 < sum(sizes) <= 60_000 + max(sizes)


def login(receiver, user, password="secret-1"):
    return receiver.url.replace("//", f"//{user}:{password}@")


def test_another_user_name_is_another_destination(logs, replay, receiver):
    """Each gets everything once, and neither gets what waits for the other."""
    expected = history(logs)
    receiver.script = [Answer(503)]
    replay(login(receiver, "pk-one"), "--retry-for", 0)

    sent = [replay(login(receiver, u)).summary["deliveries"][0] for u in ["pk-two", "pk-one"] * 2]

    assert [(d["delivered"], d["drained"]) for d in sent] == [
        (expected, 0),
        (expected, expected),
        (0, 0),
        (0, 0),
    ]


def test_rotated_token(logs, replay, receiver):
    """Nothing is sent again, and one run says how it could be."""
    expected = history(logs)

    runs = [replay(receiver.url, "--header", f"x-api-key={key}") for key in ("old", "new", "new")]

    assert len(receiver.spans) == expected
    assert ["has changed" in r.stderr and "--resend" in r.stderr for r in runs] == [0, 1, 0]


def test_send_with_nothing_waiting(receiver, fallback):
    """It names the folder, as the data may wait in another."""
    result = cli("send", "--endpoint", receiver.url)

    assert (result.exit_code, receiver.requests) == (0, [])
    assert f"Nothing waits for this endpoint in {fallback}." in result.stdout


def test_unfinished_task_dated_in_the_future(logs):
    """It waits until its file has been silent for --settle."""
    path = Transcript(start=datetime.now(UTC) + timedelta(days=400)).user().save(logs)
    assert replayed(logs).summary["held_back"] == 1

    os.utime(path, (time.time() - 1000,) * 2)

    assert replayed(logs).summary["traces"] == 1


def test_folder_whose_ledger_was_emptied(logs):
    """It gets nothing twice unasked."""
    expected = history(logs)
    cli("replay", logs, "--out", "out")
    Path("out/.otel-bridge/ledger-traces.sqlite").write_bytes(b"")

    runs = [cli("replay", logs, "--out", "out") for _ in range(2)]

    assert [(run.exit_code, "is damaged" in run.stderr) for run in runs] == [(1, True)] * 2
    assert len(spans_in("out")) == expected


def test_folder_whose_ledger_was_deleted(logs):
    """The run says why it writes everything again."""
    history(logs)
    cli("replay", logs, "--out", "out")
    Path("out/.otel-bridge/ledger-traces.sqlite").unlink()

    assert "but no ledger" in cli("replay", logs, "--out", "out", "--quiet").stderr
