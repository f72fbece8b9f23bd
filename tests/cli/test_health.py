"""How anyone learns whether a machine is sending: `watch`'s own metrics, and `doctor`."""

import json
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from otel_bridge import __version__
from otel_bridge.export.ledger import Ledger
from otel_bridge.history import activity
from otel_bridge.pipeline import checkup, health, watch
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.workspace import workspace
from otel_bridge.settings import resolve
from tests.pipeline.test_watch import watching
from tests.support.data import DATA, corpus
from tests.support.otlp import attributes, points_in, requests_in
from tests.support.receiver import Answer
from tests.support.run import cli, wait_until
from tests.support.transcripts import Transcript, history

PREFIX = "otel_bridge.watch."


@pytest.fixture
def usual(home):
    return home / ".claude/projects/-shop"


@pytest.fixture
def passes(monkeypatch):
    """Runs some passes of `watch`, with its minutes of waiting taken out."""
    monkeypatch.setattr(health, "_EVERY", 0)
    monkeypatch.setattr(watch, "_RESCAN_AFTER", 0)
    monkeypatch.setattr(watch, "REST", 0)

    def run(count, **flags):
        controls = Controls()
        settings = resolve({"signals": "traces,metrics", "retry_for": 0, **flags})
        with workspace(None, settings, controls) as work:
            for number, _ in enumerate(watch.follow(work), 1):
                if number == count:
                    controls.stop.set()

    return run


def reports(folder):
    """Each health report in a folder, as its points by name."""
    found = [
        {
            metric["name"].removeprefix(PREFIX): metric["gauge"]["dataPoints"][0]
            for metric in request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]
            if metric["name"].startswith(PREFIX)
        }
        for request in requests_in(folder, "metrics")
    ]
    return list(filter(None, found))


def test_health_in_a_folder(usual, passes):
    """Only the latest report is there, and it counts each fault once."""
    session = Transcript().user().answer(model="home-made").add("novelty").close()
    path = session.save(usual)
    path.write_bytes(path.read_bytes() + b"{oops}\n")

    passes(3, out="out", user="dev", settle=0)

    (report,) = reports("out")
    counts = ("unreadable_records", "unknown_record_types", "unpriced_models", "backlog.bytes")
    assert [int(report[name]["asInt"]) for name in counts] == [1, 1, 1, 0]
    labels = attributes(report["heartbeat.seconds"])
    assert (labels["user"], labels["version"]) == ("dev", __version__)
    assert labels["machine"] == doctor()["machine"]
    assert "last_success.seconds" in report


def test_stuck_work_is_reported_until_it_ends(usual, passes):
    """A command has had no result for eleven minutes, and another session has finished."""
    began = datetime.now(UTC) - timedelta(minutes=11)
    Transcript("done", start=began).turn().save(usual)
    stuck = Transcript(start=began).user().call("Bash", "toolu_stuck", {"command": "make"})
    stuck.save(usual)

    passes(3, out="before")
    stuck.result("toolu_stuck").answer().close().save(usual)
    passes(2, out="after")

    (before,), (after,) = reports("before"), reports("after")
    assert (before["running_tasks"]["asInt"], after["running_tasks"]["asInt"]) == ("1", "0")
    assert int(before["open_call.seconds"]["asInt"]) > 650
    assert after["open_call.seconds"]["asInt"] == "0"


def test_plan_use_comes_from_the_newest_log(home, passes, monkeypatch):
    """The real log is old, so its limits have been reset since."""
    monkeypatch.setattr(activity, "_PLAN_LASTS", 10**19)
    rollouts = sorted(corpus("codex").rglob("rollout-*.jsonl"))
    log = next(path for path in rollouts if b'"window_minutes":10080' in path.read_bytes())
    (home / ".codex/sessions").mkdir(parents=True)
    shutil.copy(log, home / ".codex/sessions")

    passes(3, out="out")

    plans = [point for point in points_in("out") if point.name == PREFIX + "plan.used_percent"]
    assert ("codex", "10080m", 0) in {
        (p.labels["source"], p.labels["window"], p.value) for p in plans
    }


def test_idle_watch_goes_on_reporting(receiver, passes):
    """With no logs at all, so that a quiet machine is not taken for a dead one."""
    passes(3, endpoint=receiver.url)

    assert [request.path for request in receiver.requests] == ["/v1/metrics"] * 3


@pytest.mark.parametrize("status", [503, 500])
def test_no_success_while_data_wait(usual, receiver, passes, status):
    """Not even in a pass that leaves the endpoint alone."""
    history(usual)
    receiver.script = lambda request: request.path == "/v1/traces" and Answer(status)

    passes(2, endpoint=receiver.url, out="out")

    (report,) = reports("out")
    assert "last_success.seconds" not in report
    assert int(report["backlog.bytes"]["asInt"]) > 0


def test_watch_tells_of_a_later_loss(usual, receiver):
    """What goes missing from the fallback while it runs is named, and sent again."""
    expected = history(usual)
    receiver.script = [Answer(503)]
    with watching(
        "--endpoint", receiver.url, "--retry-for", 0, "--fallback-dir", "kept"
    ) as process:
        shutil.rmtree("kept")
        wait_until(lambda: len(receiver.spans) == expected)
        process.terminate()

        assert "is gone" in process.stdout.read()


def doctor(*flags):
    return json.loads(cli("doctor", "--json", *flags).stdout)


def test_last_delivery_while_the_ledger_is_held(usual, receiver):
    """It is known from the first request that is accepted, and the service need not let go."""
    history(usual)
    receiver.script = [Answer(503)]
    to = ("--endpoint", receiver.url)
    cli("replay", *to, "--retry-for", 0)
    assert doctor(*to)["last_delivered"] is None
    cli("replay", *to)
    settings = resolve({"endpoint": receiver.url})

    with closing(Ledger(settings.ledger_path(settings.endpoints["traces"]))):
        assert doctor(*to)["last_delivered"] is not None


def test_last_delivery_to_a_folder(usual):
    """With no endpoint, that is what counts."""
    history(usual)
    cli("replay", "--out", "out")

    assert doctor("--out", "out")["last_delivered"] is not None


def test_doctor_changes_nothing(home, usual, receiver):
    """Not the history, which lacks a new log, nor a ledger of release 0.1."""
    history(usual)
    cli("report")
    Transcript("later").turn().save(usual)
    settings = resolve({"endpoint": receiver.url})
    (old,) = (DATA / "release-0.1/state").glob("ledger-*.sqlite")
    shutil.copy(old, settings.ledger_path(settings.endpoints["traces"]))

    def files():
        return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}

    before = files()
    found = doctor("--endpoint", receiver.url)

    assert (found["logs"]["claude-code"]["files"], files()) == (4, before)


@pytest.mark.parametrize("stored", [False, True])
def test_lines_to_paste_work(usual, stored):
    """As printed, also for a model that only the history still knows."""
    path = Transcript().user().answer(model='our "own" v1.5').close().save(usual)
    if stored:
        cli("report")
        path.unlink()
    printed = cli("doctor").stdout

    Path("mine.toml").write_text(printed[printed.index("[prices") : printed.index("Settings")])

    assert doctor("--config", "mine.toml")["unpriced_models"] == []


def test_doctor_reads_only_so_much(usual, monkeypatch):
    """It says so, and still counts every file. What the history has needs no reading."""
    monkeypatch.setattr(checkup, "_MOST_READ", 1000)
    history(usual, sessions=300, turns=1)
    Transcript("z").user().answer(model="home-made").close().save(usual)

    first = doctor()
    cli("report")
    second = doctor()

    assert (first["logs"], first["unpriced_models"]) == (second["logs"], [])
    assert "Not all logs" in " ".join(first["remarks"])
    assert (second["unpriced_models"], second["remarks"]) == (["home-made"], [])
