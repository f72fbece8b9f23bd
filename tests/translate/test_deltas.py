import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from otel_bridge.export import exporter
from otel_bridge.model import SECOND
from tests.support.data import corpus
from tests.support.otlp import points_in, requests_in
from tests.support.receiver import Answer
from tests.support.run import cli
from tests.support.transcripts import Transcript, history, usage
from tests.upgrade.support import CORPUS_TOKENS, SWARM, SWARM_DISPATCHES, replay

METRICS = ("--signals", "metrics", "--settle", 0)


def kept_by_second(folder="out"):
    """The points that are left where each series holds one value a second, and never steps back."""
    newest = {}
    for point in points_in(folder):
        series = point.name, *sorted(point.labels.items())
        if point.time // SECOND > newest.get(series, 0):
            newest[series] = point.time // SECOND
            yield point


def totals(points, name, by):
    found = Counter()
    for point in points:
        found[point.labels.get(by)] += point.value * (point.name == name)
    return +found


def kinds(folder="out"):
    return {point.kind for point in points_in(folder)}


def writers(folder="out"):
    return {point.labels["otel_bridge.writer"] for point in points_in(folder)}


def test_points_are_monotonic_deltas():
    """None has a slot, each ends after it starts, and only an empty bucket is zero."""
    replay(SWARM, *METRICS, "--out", "out")

    for request in requests_in("out", "metrics"):
        for metric in request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]:
            data = metric.get("histogram") or metric["sum"]
            assert data["aggregationTemporality"] == 1
            assert data.get("isMonotonic", "histogram" in metric)
            for point in data["dataPoints"]:
                assert int(point["startTimeUnixNano"]) < int(point["timeUnixNano"])
    sums = [point for point in points_in("out") if point.kind == "sum"]
    assert sums and all(point.value >= 0 and "slot" not in point.labels for point in sums)
    assert {point.name for point in sums if not point.value} == {"agentic.duration.bucket"}


def test_buckets_below_a_run_are_sent_empty(logs):
    """So the quantiles of a run of 40 seconds lie between 30 and 60, and not from 0 to 60."""
    Transcript().user().answer(after=40).close().save(logs)

    replay(logs, *METRICS, "--out", "out")

    buckets = {p.labels["le"]: p.value for p in points_in("out") if "le" in p.labels}
    assert (buckets["30"], buckets["60"]) == (0, 1)


def test_corpus_from_two_machines_newest_first():
    """No point is lost to another of its second, and each total is that of the gauges."""
    logs = corpus("claude-code/projects")
    one, two = ("--out", "out/1", "--state-dir", "one"), ("--out", "out/2", "--state-dir", "two")

    replay(logs, *METRICS, *one, "--since", "2026-05-18T00:00")
    replay(logs, *METRICS, *two, "--since", "2026-01-01", "--until", "2026-05-18T00:00")
    replay(logs, *METRICS, *two, "--until", "2026-05-18T00:00")
    replay(logs, *METRICS, "--out", "gauges", "--backend", "prometheus")

    kept = list(kept_by_second())
    assert kept == list(points_in("out"))
    assert totals(kept, "agentic.tokens", "type") == CORPUS_TOKENS
    assert totals(kept, "gen_ai.client.token.usage", "gen_ai.token.type") == {
        "input": sum(CORPUS_TOKENS.values()) - CORPUS_TOKENS["output"],
        "output": CORPUS_TOKENS["output"],
    }
    gauges = list(points_in("gauges"))
    for name in {point.name for point in gauges}:
        assert totals(kept, name, "source") == pytest.approx(totals(gauges, name, "source"))


@pytest.mark.parametrize("backend", ["other", "prometheus"])
def test_tasks_of_one_second_get_points_apart(logs, backend):
    """However many there are, no two share a series and a time."""
    for number in range(400):
        Transcript(f"s{number}").turn(tools=0).save(logs)

    replay(logs, *METRICS, "--out", "out", "--backend", backend)

    points = [p for p in points_in("out") if p.name == "agentic.tasks" and p.value]
    assert len({(str(point.labels), point.time) for point in points}) == len(points) == 400


def test_machines_with_a_copied_ledger_stay_apart(tmp_path):
    """They do the same kind of work in the same second."""
    sessions = {name: Transcript("first").turn(tools=0) for name in "ab"}
    for name, session in sessions.items():
        session.save(tmp_path / name)
    replay(tmp_path / "a", *METRICS, "--out", "out/a", "--state-dir", "state-a")
    shutil.copytree("out/a/.otel-bridge", "out/b/.otel-bridge")

    for name in "ab":
        Transcript(name).turn(tools=0).user().answer().close().save(tmp_path / name)
        replay(tmp_path / name, *METRICS, "--out", f"out/{name}", "--state-dir", f"state-{name}")

    assert totals(kept_by_second(), "agentic.tasks", "source") == {"claude-code": 5}


def test_tasks_in_turn_share_a_writer(logs):
    """So the number of series does not follow the number of tasks or runs."""
    session = Transcript()
    for _ in range(4):
        session.user().answer(tokens=usage(10)).close().save(logs)
        replay(logs, *METRICS, "--out", "out")

    assert totals(kept_by_second(), "agentic.tokens", "type")["output"] == 40
    assert len(writers()) == 1


def test_log_that_is_sent_as_it_grows(tmp_path):
    """Corrections and late calls go behind points that were sent, and still count."""
    whole = max(corpus("claude-code/projects").glob("*/*.jsonl"), key=lambda p: p.stat().st_size)
    lines, log = whole.read_bytes().splitlines(keepends=True), tmp_path / whole.name

    for end in (*range(7, len(lines), len(lines) // 6), len(lines)):
        log.write_bytes(b"".join(lines[:end]))
        replay(log, *METRICS, "--out", "out")
    replay(log, *METRICS, "--out", "once")

    expected = totals(points_in("once"), "agentic.tokens", "type")
    assert expected and totals(kept_by_second(), "agentic.tokens", "type") == expected


@pytest.mark.parametrize("answers", [[500], [503, 500]])
def test_points_that_arrive_late_are_overtaken_by_none(logs, receiver, monkeypatch, answers):
    """A request that is refused, at once or from the fallback, is tried again after later ones."""
    monkeypatch.setattr(exporter, "MAX_BYTES", 40_000)
    history(logs, sessions=6, turns=1)
    receiver.script = [*map(Answer, answers)]
    to = ("--endpoint", receiver.url, "--protocol", "http/json", "--retry-for", 0)

    for _ in range(3):
        cli("replay", logs, *METRICS, *to)

    arrived = [request.body for request in receiver.requests[len(answers) :]]
    Path("metrics.jsonl").write_bytes(b"\n".join(arrived))
    assert len(arrived) > 1
    assert totals(kept_by_second("."), "agentic.tasks", "source") == {"claude-code": 6}


def test_resend_repeats_the_same_points_and_warns():
    """A backend that keeps one value a second counts nothing twice."""
    replay(SWARM, *METRICS, "--out", "out")
    before = list(points_in("out"))

    result = replay(SWARM, *METRICS, "--out", "out", "--resend")

    assert list(points_in("out")) == before * 2
    assert "may count twice" in result.stdout + result.stderr


def test_destination_keeps_its_form_until_a_resend(logs):
    """Naming another backend is told, and changes nothing by itself."""
    Transcript("one").turn().save(logs)
    replay(logs, *METRICS, "--out", "out", "--backend", "prometheus")
    Transcript("two").turn().save(logs)

    replay(logs, *METRICS, "--out", "out", "--resend")
    result = replay(logs, *METRICS, "--out", "out", "--backend", "signoz")
    assert kinds() == {"gauge"}
    assert "keeps that form" in result.stdout + result.stderr

    replay(logs, *METRICS, "--out", "out", "--backend", "signoz", "--resend")
    assert kinds() == {"gauge", "sum", "histogram"}


def test_ledger_of_an_earlier_release_keeps_gauges(logs):
    """Such a ledger has ids, and no note of their form."""
    Transcript("one").turn().save(logs)
    replay(logs, *METRICS, "--out", "out", "--backend", "prometheus")
    with closing(sqlite3.connect(Path("out/.otel-bridge/ledger-metrics.sqlite"))) as db, db:
        assert db.execute("DELETE FROM meta WHERE key = 'metric form'").rowcount
    Transcript("two").turn().save(logs)

    replay(logs, *METRICS, "--out", "out")

    assert kinds() == {"gauge"}
    assert totals(points_in("out"), "agentic.tasks", "source") == {"claude-code": 2}


def test_histograms_have_each_call_in_its_bucket(logs):
    """A count that equals a bound is inside that bound."""
    Transcript().user().answer(tokens=usage(16)).close().save(logs)

    replay(logs, *METRICS, "--out", "out")

    (request,) = requests_in("out", "metrics")
    metrics = {m["name"]: m for m in request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]}
    output = metrics["gen_ai.client.token.usage"]["histogram"]["dataPoints"][1]
    assert output["explicitBounds"][output["bucketCounts"].index("1")] == output["sum"] == 16
    (took,) = (p for p in points_in("out") if p.name == "gen_ai.client.operation.duration")
    assert took.labels["gen_ai.provider.name"] == "anthropic"
    assert took.value > 0 and "error.type" not in took.labels


def test_files_of_deltas_are_sent_to_prometheus_as_gauges(prometheus, logs):
    """Whoever wrote the folder need not have known where it would go."""
    replay(SWARM, Transcript().turn().save(logs), *METRICS, "--out", "out")

    result = cli("send", "out", "--endpoint", prometheus.otlp_endpoint)

    assert result.exit_code == 0, result.stdout + result.stderr
    assert prometheus.sums("agentic_dispatches", "outcome") == SWARM_DISPATCHES
