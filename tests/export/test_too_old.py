"""Work that a backend would drop for its age, and --shift."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from otel_bridge.model import SECOND
from tests.support.otlp import assert_sound, points_in, requests_in, spans_in, totals
from tests.support.receiver import Answer
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, history

NEW_RELIC = ("--backend", "newrelic")


def ago(**length):
    return datetime.now(UTC) - timedelta(**length)


@pytest.fixture
def mixed(logs):
    """Six old tasks, and one of four spans from ten minutes ago."""
    Transcript("young", start=ago(minutes=10)).turn().save(logs)
    return history(logs)


def test_first_run_fails_and_later_ones_do_not(mixed, replay, receiver):
    """Old work is counted once, and goes as soon as the limit allows it."""
    first, second = (replay(receiver.url, *NEW_RELIC) for _ in range(2))

    assert (first.exit_code, second.exit_code, len(receiver.spans)) == (1, 0, 4)
    assert (first.summary["traces"], first.summary["already_sent"]) == (1, 0)
    assert "6 tasks" in first.stderr and "New Relic" in first.stderr and "--shift" in first.stderr
    counts = [run.summary["deliveries"][0] for run in (first, second)]
    assert [(one["too_old"], one["too_old_before"]) for one in counts] == [(6, 0), (0, 6)]

    assert replay(receiver.url, *NEW_RELIC, "--max-age", "none").exit_code == 0
    assert len(receiver.spans) == mixed + 4


def test_not_met_twice_without_a_bookmark(mixed, logs, replay, receiver):
    """Logs that are read again tell of the same old work."""
    replay(receiver.url, *NEW_RELIC)
    for path in list(logs.iterdir()):
        path.rename(path.with_name(f"moved-{path.name}"))

    assert replay(receiver.url, *NEW_RELIC).exit_code == 0


def test_old_work_is_not_called_nothing_new(home, receiver):
    """Though a question has read its logs before."""
    history(home / ".claude/projects/p")
    cli("query")

    said = cli("replay", "--endpoint", receiver.url, *NEW_RELIC).stdout

    assert "none that the backend would take" in said and "nothing new" not in said


def test_a_folder_still_gets_it(mixed, replay, receiver):
    """The limit is the endpoint's."""
    replay(receiver.url, *NEW_RELIC, "--out", "out")

    assert (len(receiver.spans), len(spans_in("out"))) == (4, mixed + 4)


def test_long_task(logs, replay, receiver):
    """Its last spans do not go without their root, but their metrics do."""
    Transcript(start=ago(hours=2)).user().tool("Read", "t1", after=7000).answer().close().save(logs)

    run = replay(receiver.url, "--max-age", "1h", "--signals", "traces,metrics")

    traces, metrics = run.summary["deliveries"]
    assert (run.exit_code, receiver.spans, traces["too_old"], metrics["too_old"]) == (1, [], 1, 1)
    assert metrics["delivered"] > 0


def test_task_that_grew(logs, replay, receiver):
    """New spans follow a root that went while it was young enough."""
    session = Transcript(start=ago(hours=2)).user().call("Read", "t1")
    session.save(logs)
    replay(receiver.url, "--settle", 0, "--max-age", "3h")
    before = len(receiver.spans)
    session.result("t1", after=7000).answer().close().save(logs)

    run = replay(receiver.url, "--max-age", "1h")

    assert (run.exit_code, len(receiver.spans)) == (0, before + 1)


@pytest.mark.parametrize("signal", ["traces", "metrics"])
def test_fallback_that_aged(mixed, replay, receiver, fallback, signal):
    """Its young part goes. The rest is counted once, and is not taken for delivered."""
    flags = (receiver.url, "--signals", signal)
    receiver.script = [Answer(503)]
    kept = replay(*flags, "--retry-for", 0).summary["deliveries"][0]["kept"]

    runs = [replay(*flags, "--max-age", age) for age in ("1h", "1h", "none")]

    deliveries = [run.summary["deliveries"][0] for run in runs]
    assert [run.exit_code for run in runs] == [1, 0, 0]
    assert [one["too_old"] for one in deliveries] == [6, 0, 0]
    assert [7 * one["delivered"] for one in deliveries] == [kept, 0, 6 * kept]
    assert not list(fallback.rglob("*.jsonl"))


def test_send(mixed, logs, receiver):
    """Files are held to the limit too."""
    cli("replay", logs, "--out", "out")
    to = ("send", "out", "--endpoint", receiver.url)

    first, second = cli(*to, *NEW_RELIC), cli(*to, *NEW_RELIC)

    assert (first.exit_code, second.exit_code, len(receiver.spans)) == (1, 0, 4)
    assert "6 tasks" in first.stderr and "--shift" in first.stderr
    assert (cli(*to).exit_code, len(receiver.spans)) == (0, mixed + 4)


def test_shift(logs, replay, receiver):
    """The copy ends now with the same durations and gaps, whatever was sent before."""
    history(logs)
    replay(receiver.url)
    real, receiver.spans = receiver.spans, []
    began = time.time_ns()

    run = replay(receiver.url, "--shift", "now", "--signals", "traces,metrics")

    assert_sound(receiver.spans)
    assert [one["signal"] for one in run.summary["deliveries"]] == ["traces"]
    assert began - SECOND < max(span.end for span in receiver.spans) < time.time_ns()
    pairs = list(zip(real, receiver.spans, strict=True))
    assert len({by for a, b in pairs for by in (b.start - a.start, b.end - a.end)}) == 1
    for was, copy in pairs:
        assert was.id != copy.id and was.trace != copy.trace
        original = datetime.fromisoformat(copy.attributes["otel_bridge.shift.original_time"])
        assert original.timestamp() == was.start / SECOND
    assert totals(receiver.spans) == totals(real)


def test_shift_fits_the_limit_and_leaves_the_real_work_unsent(logs, replay, receiver):
    """Days of work all arrive within the hour, and a later replay still sends the originals."""
    expected = history(logs)

    assert replay(receiver.url, *NEW_RELIC, "--shift", "now").exit_code == 0

    assert min(span.start for span in receiver.spans) > time.time_ns() - 3600 * SECOND
    replay(receiver.url)
    assert len({span.id for span in receiver.spans}) == 2 * expected


def test_shift_of_a_task_longer_than_the_limit(logs, replay, receiver):
    """Its end arrives as a sound trace, and the run says that the rest did not."""
    Transcript().user().tool("Read", "t1", after=7000).tool("Edit", "t2").answer().close().save(
        logs
    )

    run = replay(receiver.url, *NEW_RELIC, "--shift", "now")

    assert_sound(receiver.spans)
    assert totals(receiver.spans)[:2] == (2, 1)
    assert min(span.start for span in receiver.spans) > time.time_ns() - 3590 * SECOND
    assert (run.exit_code, "only the end is sent" in run.stderr) == (1, True)
    assert "were not sent" not in run.stderr
    assert run.summary["skipped"]["spans from the start of long tasks"] == 2


def test_signal_that_the_backend_discards(mixed, replay, receiver):
    """Its 200 is not taken at its word, unless another backend is named for that signal."""
    flags = (receiver.url, "--signals", "traces,metrics", "--backend")

    assert "Langfuse keeps no metrics" in replay(*flags, "langfuse").stderr
    assert replay(*flags, "langfuse,signoz").summary["warnings"] == []


def test_work_at_the_edge(logs, replay, receiver):
    """It would pass the limit on its way."""
    Transcript(start=ago(seconds=3590)).turn().save(logs)

    assert (replay(receiver.url, *NEW_RELIC).exit_code, receiver.spans) == (1, [])


def test_shifted_spans_count_once(logs):
    """Read back alone, beside another copy or beside the log, they are the work that was done."""
    history(logs)
    for folder in ("one", "two"):
        cli("replay", logs, "--out", folder, "--shift", "now", "--signals", "traces,metrics")

    def by_day(*paths):
        return json.loads(cli("query", *paths, "--by", "day", "--json").stdout)["groups"]

    assert by_day("one") == by_day("one", "two", logs) == by_day(logs)
    assert (len(by_day(logs)), list(points_in("one")), list(requests_in("one", "metrics"))) == (
        3,
        [],
        [],
    )


def test_shift_under_a_parent(logs):
    """The caller's trace and span stay as they are."""
    history(logs, sessions=1, turns=1)
    parent = f"00-{'a' * 32}-{'b' * 16}-01"

    cli("replay", logs, "--out", "out", "--shift", "now", "--parent", parent)

    assert {(s.trace, s.parent) for s in spans_in("out") if s.role == "task"} == {
        ("a" * 32, "b" * 16)
    }


@pytest.mark.parametrize(
    ("backend", "cost", "user"),
    [("langfuse", "gen_ai.usage.cost", "ada"), ("datadog", "gen_ai.cost.estimated_total", None)],
)
@pytest.mark.parametrize("route", ["replay", "send"])
def test_names_that_a_backend_reads(logs, receiver, backend, cost, user, route):
    """Each model call has our cost under the backend's name, by either route."""
    history(logs)
    plain = replayed(logs).spans
    cli("replay", logs, "--out", "out", "--user", "ada")
    source = ("replay", logs, "--user", "ada") if route == "replay" else ("send", "out")

    cli(*source, "--endpoint", receiver.url, "--backend", backend, "--max-age", "none")

    assert_sound(receiver.spans)
    expected = [span.attributes.get("agentic.cost.usd") for span in plain]
    assert [span.attributes.get(cost) for span in receiver.spans] == expected
    assert {span.attributes.get("user.id") for span in receiver.spans} == {user}
    assert any(expected) and not any(cost in span.attributes for span in plain)
