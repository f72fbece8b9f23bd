"""The filters of `replay`, and how much it prints."""

import pytest

import otel_bridge
from tests.join import job
from tests.support.data import SAMPLES
from tests.support.otlp import totals
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript


def three(folder):
    """One task of four spans in each."""
    Transcript("aaa1").turn().save(folder)
    Transcript("bbb2", cwd="/home/dev/src/blog/docs").turn().save(folder)
    Transcript("ccc3", cwd="/home/dev/src/blog").turn().save(folder)


def sessions(spans):
    return sorted(span.attributes["session.id"] for span in spans if not span.parent)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (("--session", "aaa", "--session", "ccc3"), ["aaa1", "ccc3"]),
        (("--project", "docs"), ["bbb2"]),
        (("--repo", "blog"), ["bbb2", "ccc3"]),
    ],
)
def test_the_rest_goes_later(home, receiver, named, flags, expected):
    """A filtered run moves no bookmark past what it left out."""
    three(folder := home / ".claude/projects/p")
    replay = ("replay", *[folder] * named, "--endpoint", receiver.url)

    assert (cli(*replay, *flags).exit_code, sessions(receiver.spans)) == (0, expected)

    cli(*replay)
    assert sessions(receiver.spans) == ["aaa1", "bbb2", "ccc3"]
    assert (cli(*replay, *flags).exit_code, len(receiver.spans)) == (0, 12)


def test_trace_from_python(logs, receiver):
    """The start of an id will do."""
    three(logs)
    wanted = replayed(logs).spans[0].trace

    summary = otel_bridge.replay(logs, endpoint=receiver.url, trace=wanted[:8])

    assert ({span.trace for span in receiver.spans}, summary.spans) == ({wanted}, 4)


def test_no_match(logs):
    """A slip of the hand is no success."""
    three(logs)

    run = replayed(logs, "--session", "ddd")

    assert (run.exit_code, run.spans) == (1, [])
    assert "No task matches the filters." in run.summary["remarks"]


def test_joined_work(logs):
    """A chosen dispatch brings its runs, and a chosen run goes whole without its dispatch."""
    job.their_ledger(logs / "brain")
    alone = replayed(job.caller(logs / "transcripts")).spans
    both = replayed(logs, "--join").spans
    (pipeline,) = {span.trace for span in both} - {span.trace for span in alone}

    by_dispatch = replayed(logs, "--join", "--trace", pipeline).spans
    by_run = replayed(logs, "--join", "--trace", alone[0].trace).spans

    assert by_dispatch == [span for span in both if span.trace == pipeline]
    assert (by_run, totals(by_dispatch)[0]) == (alone, 6)


@pytest.mark.parametrize(
    ("words", "long"),
    [(("replay", SAMPLES, "--dry-run"), "are not logs"), (("doctor",), "(default)")],
)
def test_long_lists_need_verbose(words, long):
    """The short form says how to get them."""
    short, full = cli(*words).stdout, cli(*words, "--verbose").stdout

    assert ("--verbose" in short, long in short, long in full) == (True, False, True)
