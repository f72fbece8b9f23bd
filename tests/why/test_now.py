import json
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.data import corpus
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript
from tests.why.test_findings import cached


def at_work(ago):
    """A session whose last record, so many seconds ago, starts a command."""
    session = Transcript(start=datetime.now(UTC) - timedelta(seconds=ago + 60)).user(after=0)
    return session.call(
        "Bash", "toolu_1", {"command": "uv run pytest"}, after=60, **cached(0, 40_000)
    )


def now(*args):
    return json.loads(cli("now", *args, "--json").stdout)


def test_a_running_task(home):
    """It is listed with its open command, and its clock runs, until its log shows an end."""
    folder, session = home / ".claude/projects/shop", at_work(120)
    session.save(folder)

    (task,) = now()["tasks"]
    (asked,) = json.loads(cli("query", "--json").stdout)["tasks"]
    session.result("toolu_1").answer().close().save(folder)

    assert (task["state"], task["open_call"]) == ("running", "Bash pytest")
    assert (task["context_tokens"], round(task["estimated_cost_usd"], 2)) == (40_003, 0.15)
    assert task["duration_ms"] - task["open_ms"] == pytest.approx(60_000, abs=1)
    assert task["open_ms"] >= 120_000
    assert (asked["outcome"], asked["duration_ms"] >= 180_000) == ("running", True)
    assert now()["tasks"] == []


def test_show_says_that_it_is_running(logs):
    """It is not sent, though."""
    at_work(120).save(logs)

    text = cli("show", "s1", logs).stdout

    assert "execute_tool Bash pytest (running)" in text
    assert replayed(logs, "--settle", "900").spans == []


@pytest.mark.parametrize(("ago", "states"), [(3600, ["silent"]), (2 * 86_400, [])])
def test_a_call_that_has_long_been_open(logs, ago, states):
    """It may be hanging, so it is listed for a day."""
    at_work(ago).save(logs)

    assert [task["state"] for task in now(logs)["tasks"]] == states


def test_a_call_that_the_session_has_left_behind(logs):
    """A later prompt was answered, so nothing is at work."""
    at_work(120).user().answer().close().save(logs)

    assert now(logs)["tasks"] == []


def test_a_subagent_in_the_background(logs):
    """Its task is running, though the turn that started it has answered."""
    session = Transcript(start=datetime.now(UTC) - timedelta(seconds=60)).user()
    session.tool("Agent", "toolu_1", detail={"status": "async_launched", "agentId": "a1"})
    session.subagent("a1").user().call("Bash", "toolu_2", {"command": "make"}).save(logs)
    session.answer().close().user().answer().close().save(logs)

    assert [(t["state"], t["open_call"]) for t in now(logs)["tasks"]] == [("running", "Bash make")]


def test_the_plans_limits():
    """A limit that has reset since the log told of it is left out."""
    moment, resets = datetime.now(UTC).isoformat(), int(time.time()) + 3600
    limits = {
        "primary": {"used_percent": 99.0, "window_minutes": 300, "resets_at": resets - 7200},
        "secondary": {"used_percent": 68.0, "window_minutes": 10_080, "resets_at": resets},
    }
    records = (
        ("session_meta", {"id": "t1", "cwd": "/src/shop", "cli_version": "0.120.0"}),
        ("event_msg", {"type": "task_started", "turn_id": "u1"}),
        ("turn_context", {"turn_id": "u1", "model": "gpt-5", "approval_policy": "never"}),
        ("event_msg", {"type": "user_message", "message": "Go"}),
        ("event_msg", {"type": "token_count", "rate_limits": limits}),
    )
    lines = (json.dumps({"timestamp": moment, "type": k, "payload": p}) + "\n" for k, p in records)
    Path("rollout.jsonl").write_text("".join(lines))

    (plan,) = now("rollout.jsonl")["plans"]

    assert (plan["source"], plan["window"], plan["used"]) == ("codex", "7d", 0.68)


def test_real_logs_give_plan_limits_and_modes():
    """Codex logs both, and so does a headless run of Claude Code."""
    roots = [s for s in replayed(corpus("codex"), corpus("headless")).spans if s.role == "task"]

    for name in ("agentic.plan.primary.used_percent", "agentic.permission_mode"):
        having = {root.resource["service.name"] for root in roots if name in root.attributes}
        assert having == {"codex", "claude-code"}
