import json
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from otel_bridge import FallbackSpanExporter, Recorder
from otel_bridge.history import matches
from tests.join.job import (
    AGENTS,
    CALLER,
    WORKER,
    caller,
    dispatch,
    joined,
    ledger,
    replay,
    subagent,
    their_ledger,
)
from tests.support.otlp import assert_sound, with_role
from tests.support.run import cli
from tests.support.transcripts import Transcript, history

RUNS = dict.fromkeys(AGENTS, (1, 316)) | {"claude-code": (1, 452)}


def asked(*args):
    result = cli(*args, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def runs(*args):
    rows = asked("report", *args, "--kind", "agents")["agents"]
    return {row["agent"]: (row["runs"], row["tokens"]) for row in rows}


def groups(by, *args):
    rows = asked("query", *args, "--by", by)["groups"]
    return {row[by]: (row["tasks"], row["tokens"]) for row in rows}


@pytest.fixture
def usual(home):
    return their_ledger(home / "ai-brain"), caller(home / ".claude/projects/shop")


@pytest.mark.parametrize("read", ["logs", "history", "otlp", "joined otlp", "joined otlp and logs"])
def test_three_runs_count_as_three(usual, read):
    """Each has its real tokens, and the totals are the same, wherever the work is read from."""
    expected = asked("query", *usual, "--by", "day,session")["groups"]
    replay(*["--join"] * ("joined" in read))
    paths = [*["out"] * ("otlp" in read), *usual * ("logs" in read)]
    for folder in usual * (read == "history"):
        shutil.rmtree(folder)

    assert runs(*paths) == RUNS
    assert asked("query", *paths, "--by", "day,session")["groups"] == expected


@pytest.fixture(params=["logs", "otlp", "joined otlp"])
def two_repositories(request, logs):
    """A history with a ledger's task whose runs were in two sessions and repositories."""
    ids = ("a2f00d01", "a2f00d02")
    ledger(logs / "brain", *(dispatch("dev", 9, 91, id=id, agent_run_id=id) for id in ids))
    subagent(logs, "dev", ids[0], 11, 89)
    subagent(logs, "dev", ids[1], 12, 88, session=WORKER, cwd="/home/dev/src/api")
    replay(logs, *["--join"] * ("joined" in request.param))
    assert cli("history", "add", logs if request.param == "logs" else "out").exit_code == 0


@pytest.mark.usefixtures("two_repositories")
def test_joined_calls_count_to_their_own_log():
    """Groups, filters and budgets go by the run's source, session and repository."""
    Path("otel-bridge.toml").write_text('[budget.repo]\n"*" = 5')

    budgets = asked("report", "--kind", "budget", "--until", "2026-05-31")["budgets"]

    assert {row["name"]: row["estimated_cost_usd"] for row in budgets} == dict.fromkeys(
        ("api", "shop"), 0.001728
    )
    assert groups("source") == {"swarm": (1, None), "claude-code": (0, 632)}
    assert groups("session") == {None: (1, None), CALLER: (0, 316), WORKER: (0, 316)}
    assert groups("repo", "--session", WORKER) == {"api": (0, 316)}
    assert groups("repo", "--session", WORKER, "--outcome", "success") == {"api": (0, 316)}
    assert [task["task_id"] for task in asked("query", "--repo", "api")["tasks"]] == ["task-001"]
    assert any(span["tokens"] == 316 for span in asked("show", WORKER)["spans"])


@pytest.mark.usefixtures("two_repositories")
@pytest.mark.parametrize(
    "what", [("--session", WORKER), ("--session", WORKER[:13]), ("--project", "api")]
)
def test_forgetting_one_joined_run(what):
    """The other run stays, and adding the files again brings nothing back."""
    forgotten = asked("history", "forget", *what)
    asked("history", "add", "out", "--label", "again=yes")

    assert forgotten["tasks"] == 1
    assert groups("session") == {CALLER: (1, 316)}


def test_one_source_keeps_its_calls(usual):
    """--source leaves out the ledger, and none of the calls that were joined to it."""
    assert groups("source") == {"swarm": (1, None), "claude-code": (1, 1400)}

    assert groups("source", "--source", "claude-code") == {"claude-code": (1, 1400)}


def test_show(logs):
    """A ledger's task has the real calls, and a run that was joined can still be shown alone."""
    ledger(logs / "brain", dispatch("dev", 9, 91, agent_run_id="a2f00d02"))
    subagent(logs, "dev", "a2f00d02", 11, 89)
    traces = {span.trace for span in replay(logs, "--no-join")[1]}

    shown = [cli("show", trace, logs).stdout for trace in traces]

    assert [text.count("claude-sonnet-4-6") >= 2 for text in shown] == [True, True]


def test_guess_is_taken_back(home):
    """When a rival run appears, the first one counts for itself again."""
    ledger(home / "ai-brain", dispatch("dev", 9, 91))
    subagent(home / ".claude/projects/shop", "dev", "a2f00d01", 11, 89)
    before = groups("source")
    subagent(home / ".claude/projects/shop", "dev", "a2f00d02", 12, 88)

    after = groups("source")

    assert before == {"swarm": (1, None), "claude-code": (0, 316)}
    assert after == {"swarm": (1, None), "claude-code": (2, 632)}


def test_run_that_grows(home):
    """Its dispatch's task is counted again."""
    ledger(home / "ai-brain", dispatch("dev", 9, 91, agent_run_id="a2f00d02"))
    run = subagent(home / ".claude/projects/shop", "dev", "a2f00d02", 11, 89)
    groups("source")

    run.answer().save(home / ".claude/projects/shop")

    assert groups("source") == {"swarm": (1, None), "claude-code": (0, 429)}


def test_forgotten_session(usual):
    """Its calls leave the ledger's task too."""
    groups("source")

    assert cli("history", "forget", "--session", CALLER).exit_code == 0

    assert groups("source") == {"swarm": (1, None)}


def test_only_changed_tasks_are_looked_at(home, monkeypatch):
    """With no audit log, none is. Once there is one, a new session costs only its own tasks."""
    looked = []
    real = matches.parties_of
    monkeypatch.setattr(matches, "parties_of", lambda *args: looked.append(1) or real(*args))
    counts = []
    for change in (
        lambda: history(home / ".claude/projects/shop"),
        lambda: their_ledger(home / "ai-brain"),
        lambda: Transcript("new").turn().save(home / ".claude/projects/shop"),
        lambda: None,
    ):
        change(), looked.clear(), replay()
        counts.append(len(looked))

    assert counts == [0, 7, 1, 0]


@pytest.mark.parametrize(("fields", "by"), [({"agent_run_id": "a2f00d02"}, "id"), ({}, "guess")])
def test_recorder(home, fields, by):
    """Its dispatch joins as a ledger's does, once its spans are read from an OTLP file."""
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = FallbackSpanExporter(fallback_dir="recorded", zero_egress=True)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    recorder, now = Recorder(provider), datetime.fromtimestamp(time.time(), UTC)
    with (
        recorder.task("coupons", pipeline="feature", workspace_root="/srv/shop"),
        recorder.dispatch("dev", dispatch_id="d1", **fields),
    ):
        run = Transcript(CALLER, "a2f00d02", now).user(after=0).answer(after=0.01)
        run.save(home / ".claude/projects/shop", meta={"agentType": "dev"})
    provider.shutdown()

    assert runs("recorded", home / ".claude") == {"dev": (1, 113)}
    assert cli("history", "add", Path("recorded")).exit_code == 0
    _, own = replay("--join", "--settle", 0, out="own")
    _, both = replay("--join", "--settle", 0, "--include-imported")
    assert_sound(both)
    assert joined(both) == {"d1": (1, by)}
    (task,), (sent,) = with_role(own, "task"), with_role(both, "dispatch")
    assert task.links == [(sent.trace, sent.id)]
