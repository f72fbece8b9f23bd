"""Headless runs, and Claude Desktop's sessions."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.sources.reading import jsonl, write
from tests.support.data import DATA, corpus
from tests.support.otlp import outline, spans_in, totals, with_role
from tests.support.run import cli, replayed

BESIDE = DATA / "cases/claude-stream-beside-transcript/input"
STREAM, TRANSCRIPT = BESIDE / "ci/run.jsonl", BESIDE / "projects"
TRUE_TOTALS = (2, 1, 1837, 4211, 29500, 673)


def stream_lines():
    return [json.loads(line) for line in STREAM.read_text().splitlines()]


def test_real_streams():
    """Their totals are exact, and a subagent stands under its call."""
    spans = replayed(corpus("headless/claude")).spans

    assert totals(spans) == (4, 2, 587, 28_434, 83_144, 764)
    assert "    invoke_agent Explore" in outline(spans)


def test_stream_with_no_times():
    """It ends when its file was written and lasts as long as it says, all marked as a guess."""
    path = shutil.copy(STREAM, "run.jsonl")
    os.utime(path, (1_780_000_000, 1_780_000_000))

    spans = replayed(path).spans

    assert (spans[0].start, spans[0].end) == (1_779_999_991 * 10**9, 1_780_000_000 * 10**9)
    assert all(span.attributes["otel_bridge.time.estimated"] for span in spans)
    marks = [
        s.attributes.get("otel_bridge.usage.whole_run") for s in with_role(spans, "model_call")
    ]
    assert marks == [None, True]


def test_request_id_dates_a_stream():
    """The time inside a request's id is used before that of the file."""
    lines = stream_lines()
    number, digits = (1_780_000_000_000 << 80) | (7 << 76), ""
    for _ in range(22):
        number, digit = divmod(number, 58)
        digits = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"[digit] + digits
    lines[1]["request_id"] = f"req_01{digits}"

    spans = replayed("-", stdin=jsonl(lines)).spans

    assert (spans[0].start, totals(spans)) == (1_780_000_000 * 10**9, TRUE_TOTALS)


def test_stream_beside_its_transcript():
    """The spans are just those of the transcript."""
    assert replayed(BESIDE).spans == replayed(TRANSCRIPT).spans


@pytest.mark.parametrize("paths", [(STREAM, TRANSCRIPT), (TRANSCRIPT, STREAM)])
def test_stream_and_transcript_one_after_the_other(paths):
    """Whichever is sent first, the other adds nothing."""
    for path in paths:
        cli("replay", path, "--out", "out")

    spans = spans_in("out")
    assert (totals(spans), len(spans)) == (TRUE_TOTALS, 4)


@pytest.mark.parametrize(("written", "kept"), [(STREAM, TRANSCRIPT), (TRANSCRIPT, STREAM)])
def test_one_account_read_back_beside_the_other(written, kept):
    """OTLP files say which run a task tells of, so it counts once."""
    cli("replay", written, "--out", "out")

    both, alone = (cli("query", *paths, "--json").stdout for paths in (["out", kept], [TRANSCRIPT]))

    assert json.loads(both)["summary"] == json.loads(alone)["summary"]


@pytest.mark.parametrize("factor", [1, 2])
def test_several_results(factor):
    """Totals that run on through a process, or restart with a new one, count each turn once."""
    first = STREAM.read_text().replace('"claude-opus-5":', '"claude-opus-5[1m]":')
    second = first.replace("_sa", "_sb").replace('"uuid":"', '"uuid":"b')
    lines = list(map(json.loads, (first + second).splitlines()))
    counts = lines[-1]["modelUsage"]["claude-opus-5[1m]"]
    counts |= {name: count * factor for name, count in counts.items()}

    spans = replayed(write("run.jsonl", lines)).spans

    assert totals(spans) == tuple(2 * count for count in TRUE_TOTALS)
    assert len(with_role(spans, "task")) == 2


def test_run_that_failed():
    """The result's kind is the error type."""
    lines = stream_lines()
    lines[-1] |= {"subtype": "error_max_turns", "is_error": True}

    (task,) = with_role(replayed(write("run.jsonl", lines)).spans, "task")

    assert task.attributes["error.type"] == "error_max_turns"


def test_run_that_was_killed():
    """With no result it is incomplete, and its output counts are lower bounds."""
    spans = replayed(write("run.jsonl", stream_lines()[:-1]), "--settle", 0).spans

    assert spans[0].attributes["otel_bridge.incomplete"]
    assert all(
        s.attributes["otel_bridge.usage.lower_bound"] for s in with_role(spans, "model_call")
    )


@pytest.mark.parametrize("place", ["Library/Application Support", ".config", "AppData/Roaming"])
def test_desktop_sessions_are_found(place):
    """They are read with no path given, on each system."""
    shutil.copytree(DATA / "cases/claude-cowork-audit/input", Path.home() / place / "Claude")

    assert totals(replayed().spans) == TRUE_TOTALS


def test_unknown_line_with_usage():
    """It is reported with its line, and the run still has its totals."""
    lines = stream_lines()
    lines.insert(2, {"type": "side_call", "usage": {"output_tokens": 5}})

    run = replayed(write("run.jsonl", lines))

    assert ([one["line"] for one in run.summary["problems"]], totals(run.spans)) == (
        [3],
        TRUE_TOTALS,
    )
