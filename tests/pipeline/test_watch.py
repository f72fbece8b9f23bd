import signal
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.otlp import assert_sound, requests_in, spans_in
from tests.support.receiver import Answer
from tests.support.run import command, replayed, wait_until
from tests.support.transcripts import Transcript, history


def recent(name="live", ago=30):
    return Transcript(name, start=datetime.now(UTC) - timedelta(seconds=ago))


@contextmanager
def watching(*args):
    with subprocess.Popen(command("watch", *args), stdout=subprocess.PIPE, text=True) as process:
        try:
            while "Watching" not in (line := process.stdout.readline()):
                assert line, "watch ended early"
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    "running",
    [
        lambda: recent().user(),
        lambda: recent().user().call("Bash", "t1"),
        lambda: (
            recent().user().tool("Agent", "t", detail={"status": "async_launched"}).answer().close()
        ),
    ],
)
def test_running_task_waits(logs, running):
    """For its end, or for --settle at most."""
    running().save(logs)

    run = replayed(logs)

    assert (run.spans, run.summary["held_back"], run.exit_code) == ([], 1, 0)
    assert replayed(logs, "--settle", 10).summary["traces"] == 1


def test_half_written_line(logs):
    """It holds its task back, and is damage only once the task has settled."""
    path = recent().user().answer().save(logs)
    path.write_bytes(path.read_bytes() + b'{"type":"assist')

    waiting, settled = replayed(logs).summary, replayed(logs, "--settle", 0).summary

    assert (waiting["held_back"], waiting["unreadable"]) == (1, 0)
    assert (settled["traces"], settled["problems"][0]["line"]) == (1, 3)


def test_task_that_has_just_ended(logs):
    """As when a Stop hook runs the command: it is sent by that run."""
    recent(ago=5).user().answer().save(logs)

    summary = replayed(logs).summary

    assert (summary["traces"], summary["held_back"]) == (1, 0)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_follows_until_told_to_stop(logs, receiver, ending):
    """History first, then each task at its end, in folders made later too."""
    old = history(logs)
    with watching(logs, "--endpoint", receiver.url) as process:
        assert len(receiver.spans) == old
        session = recent().user().call("Bash", "t1")
        session.save(logs / "new-project")
        recent("other").turn().save(logs)
        wait_until(lambda: len(receiver.spans) == old + 4)
        session.result("t1").answer().save(logs / "new-project")
        wait_until(lambda: len(receiver.spans) == old + 8)

        process.send_signal(ending)

        assert process.wait(30) == 0
    assert_sound(receiver.spans)


def test_settles_with_no_change_on_disk(logs):
    """A silent task goes when its time is up, from a single named file."""
    path = recent(ago=2).user().call("Bash", "t1").save(logs)

    with watching(path, "--out", logs / "out", "--settle", 4):
        wait_until(lambda: len(spans_in(logs / "out")) == 3, seconds=40)


def test_usual_folder_that_appears_later(home):
    """With no path, a first ever session is picked up."""
    with watching("--out", "out"):
        recent().turn().save(home / ".claude/projects/-shop")

        wait_until(lambda: len(spans_in("out")) == 4, seconds=40)


def test_drains_when_the_endpoint_returns(logs, receiver):
    """With nothing new in the logs to prompt it."""
    expected = history(logs)
    receiver.script = lambda _: Answer(503)
    with watching(logs, "--endpoint", receiver.url, "--retry-for", 0):
        receiver.script = []

        wait_until(lambda: len(receiver.spans) == expected)


def test_retry_after_holds_across_passes(logs, receiver):
    """New tasks go to the fallback, and the endpoint is left alone."""
    expected = history(logs)
    receiver.script = lambda _: Answer(429, headers={"Retry-After": "300"})
    with watching(logs, "--endpoint", receiver.url, "--fallback-dir", "kept"):
        recent().turn().save(logs)

        wait_until(lambda: len(spans_in("kept")) == expected + 4)

    assert len(receiver.requests) == 1


def test_unsupported_signal_is_tried_once(logs, receiver):
    """The folder goes on getting it."""
    expected = history(logs)
    receiver.script = lambda request: request.path == "/v1/metrics" and Answer(404)
    with watching(logs, "--endpoint", receiver.url, "--out", "out", "--signals", "traces,metrics"):
        recent().turn().save(logs)

        wait_until(lambda: len(list(requests_in("out", "metrics"))) == 2)
        wait_until(lambda: len(receiver.spans) == expected + 4)

    assert [request.path for request in receiver.requests].count("/v1/metrics") == 1
