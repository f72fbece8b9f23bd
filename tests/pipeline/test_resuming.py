"""A replay of a named path goes on from where the one before it stopped."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from otel_bridge.readers import checkpoints
from otel_bridge.sources.claude_code.reader import Reader
from tests.history.helpers import answer
from tests.sources.reading import jsonl
from tests.sources.swarm_ledgers import row, run
from tests.support.otlp import spans_in
from tests.support.run import replayed
from tests.support.transcripts import Transcript

AN_HOUR_AGO = datetime.now(UTC) - timedelta(hours=1)


@pytest.fixture
def taken(monkeypatch):
    """The records that Claude Code's reader has taken, with checkpoints in logs of any size."""
    records, take = [], Reader._take
    monkeypatch.setattr(checkpoints, "MIN_BYTES", 0)
    monkeypatch.setattr(Reader, "_take", lambda *given: records.append(given[1]) or take(*given))
    return records


def grow(path, data):
    with path.open("ab") as stream:
        stream.write(data[stream.tell() :])


def assert_sent_whole(path, *flags):
    whole = replayed(path, "--settle", 0, *flags).spans
    assert sorted(map(str, spans_in("out"))) == sorted(map(str, whole))


def test_only_the_last_turns_are_read(taken):
    """Run after run, and the destination ends up with what one replay gives."""
    session, path = Transcript(), Path("s1.jsonl")
    for turns in (30, 1, 0, 1):
        for _ in range(turns):
            session.turn()
        grow(path, session.bytes())
        taken.clear()

        sent = answer("replay", path, "--out", "out")["traces"]

        assert (sent, len(taken)) == (turns, {30: 150, 1: 10, 0: 0}[turns])
    assert_sent_whole(path)


@pytest.mark.parametrize("flags", [(), ("--trace-per", "session")])
def test_work_that_was_held_back(taken, flags):
    """It is sent by a later run."""
    session, path = Transcript(start=AN_HOUR_AGO).turn().turn(), Path("s1.jsonl")
    session.user().call("Bash", "toolu_open")
    grow(path, session.bytes())
    assert answer("replay", path, "--out", "out", "--settle", "2h", *flags)["held_back"]

    grow(path, session.result("toolu_open").answer().close().turn().bytes())
    answer("replay", path, "--out", "out", "--settle", 0, *flags)

    assert_sent_whole(path, *flags)


def test_a_second_destination_gets_everything(taken):
    """A checkpoint serves only where all destinations have what lies before it."""
    session, path = Transcript().turn().turn().turn(), Path("s1.jsonl")
    grow(path, session.bytes())
    answer("replay", path, "--out", "out", "--signals", "logs")

    grow(path, session.turn().bytes())
    answer("replay", path, "--out", "out", "--signals", "traces,logs")

    assert_sent_whole(path)


def test_an_audit_ledger():
    """A task that was held back is sent, though only another has new rows."""
    rows = [row("d1", "dispatch", None, task_id="open") | {"created_at": AN_HOUR_AGO.isoformat()}]
    path = Path("log.jsonl")
    for number, settle in enumerate(("2h", 0, 0)):
        rows += run("d1", 2, 3, task_id=f"t{number}")
        grow(path, jsonl(rows))
        answer("replay", path, "--out", "out", "--settle", settle)

    assert_sent_whole(path)
