import json

import pytest

from otel_bridge.analysis.findings import WASTE
from otel_bridge.readers import checkpoints
from tests.support.data import SAMPLES, corpus
from tests.support.otlp import spans_in, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, usage
from tests.why.support import findings, seconds, spans_for, values

# $3 a million tokens, $3.75 to write them to the cache and $0.30 to read them; 200,000 at most.
MODEL = "claude-sonnet-4-5"
EDIT = {"file_path": "a.py", "old_string": "a", "new_string": "b"}


def cached(read, written, model=MODEL):
    tokens = usage(cache_read_input_tokens=read, cache_creation_input_tokens=written)
    return {"tokens": tokens, "model": model}


def failing(steps):
    """f is the failing test run, g another failing command, s the run passing, e an edit."""
    session = Transcript().user()
    for number, step in enumerate(steps):
        given = {"command": "make" if step == "g" else "pytest", "description": f"Try {number}"}
        tool, given = ("Edit", EDIT) if step == "e" else ("Bash", given)
        session.tool(tool, f"toolu_{number}", given, content="Exit code 1", error=step in "fg")
    return session.answer()


def test_a_loop(logs):
    """It points at the first failure, and holds nothing of the arguments."""
    spans = spans_for(logs, failing("ffgff"), options=("--content", "none"))

    (loop,) = findings(spans)
    calls = sorted(with_role(spans, "tool_call"), key=lambda span: span.start)
    assert (loop["kind"], loop["count"], loop["duration_ms"]) == ("loop", 4, 6000)
    assert (loop["span_id"], loop["on"]) == (calls[0].id, calls[3])
    assert values(spans, "task", "agentic.findings") == [["loop"]]


@pytest.mark.parametrize("steps", ["ff", "fefef", "ffsff", "fgfg"])
def test_no_loop(logs, steps):
    """Trying twice, or again after a change, is ordinary work."""
    assert findings(spans_for(logs, failing(steps))) == []


@pytest.mark.parametrize(
    ("pause", "model", "cause"),
    [(900, MODEL, "idle"), (5, MODEL, "new_prompt"), (5, "claude-sonnet-4-6", "model_change")],
)
def test_a_cache_miss_at_the_next_prompt(logs, pause, model, cause):
    """At stake is the difference between writing those tokens and reading them."""
    session = Transcript().user().answer(**cached(0, 100_000)).close()
    session.user(after=pause).answer(**cached(0, 101_000, model))

    (miss,) = findings(spans_for(logs, session))

    assert (miss["kind"], miss["cause"], miss["tokens"]) == ("cache_miss", cause, 100_000)
    assert miss["cost_usd"] == pytest.approx(0.345)


def test_a_cache_miss_after_tools_were_loaded(logs):
    """The task's own span adds up what its misses cost."""
    session = Transcript().user().call("ToolSearch", "toolu_1", **cached(0, 100_000))
    spans = spans_for(logs, session.result("toolu_1").answer(**cached(0, 101_000)))

    assert [miss["cause"] for miss in findings(spans)] == ["tools_loaded"]
    assert values(spans, "task", "agentic.findings_at_stake")[0][0][:19] == "cache_miss x1: $0.3"


def test_no_cache_miss(logs):
    """A first call, a large new result and a compacted conversation all have to be written."""
    session = Transcript().user().call("Read", "toolu_1", **cached(0, 20_000)).result("toolu_1")
    session.answer(**cached(20_000, 90_000)).close().user().answer(**cached(0, 30_000))

    assert findings(spans_for(logs, session)) == []


def test_reading_on_from_a_checkpoint_finds_the_same(logs, monkeypatch):
    """The call before a prompt, and the session's first folder, lie before the checkpoint."""
    monkeypatch.setattr(checkpoints, "MIN_BYTES", 0)
    session = Transcript()
    for _ in range(4):
        session.user(after=900).answer(**cached(0, 50_000)).close()
        session.common["cwd"] = "/home/dev/src/shop/billing"
        session.save(logs)
        cli("replay", logs, "--out", "pieces")

    whole = replayed(logs).spans

    assert len(findings(whole)) == 3
    assert {s.id: s for s in spans_in("pieces")} == {s.id: s for s in whole}


def test_a_context_near_its_limit(logs):
    """The largest result is named."""
    session = Transcript().user().call("Grep", "toolu_1", **cached(0, 90_000))
    session.result("toolu_1", "x" * 9000).call("Read", "toolu_2", **cached(90_000, 3000))
    session.result("toolu_2", "x" * 300_000).answer(**cached(93_000, 80_000))

    (full,) = findings(spans_for(logs, session))

    assert (full["kind"], full["tool"], full["tokens"]) == ("context_limit", "Read", 173_003)
    assert full["agentic.context.limit_tokens"] == 200_000


def test_api_retries(logs):
    """Their time is taken out of the model's."""
    session = Transcript().user()
    for attempt, after in ((1, 1), (2, 11)):
        retry = {"error": {"status": 429}, "retryAttempt": attempt, "retryInMs": 10_000}
        session.add("system", after, subtype="api_error", **retry)

    spans = spans_for(logs, session.answer(after=13))

    (found,) = findings(spans)
    assert (found["kind"], found["cause"], found["count"]) == ("api_retries", "rate_limit", 2)
    assert seconds(found["on"]) == {"model": 4, "retry": 21}


def test_a_declined_edit(logs):
    """At stake is the response that wrote it."""
    declined = {"content": "The user doesn't want to proceed with this tool use.", "error": True}

    spans = spans_for(logs, Transcript().user().tool("Edit", "toolu_1", EDIT, **declined))

    (found,) = findings(spans)
    assert (found["kind"], found["cause"]) == ("discarded_work", "cancelled_edit")
    assert [found["cost_usd"]] == pytest.approx(values(spans, "model_call", "agentic.cost.usd"))


def test_the_waste_report(tmp_path):
    """It ranks the findings that the spans have, and is the same from their OTLP files."""
    logs = corpus("claude-code"), SAMPLES / "ai-brain"
    cli("replay", *logs, "--out", tmp_path / "otlp")

    report, again = (
        json.loads(cli("report", *paths, "--kind", "waste", "--json").stdout)
        for paths in (logs, [tmp_path / "otlp"])
    )

    wasted = (f for f in findings(spans_in(tmp_path / "otlp")) if f["kind"] in WASTE)
    dollars = sorted(f.get("cost_usd", 0) for f in wasted)
    assert [row["estimated_cost_usd"] or 0 for row in report["findings"]] == dollars[::-1]
    assert report["findings_by_time"][0]["kind"] == "permission_wait"
    advice = [row["advice"] for row in report["causes"]]
    assert len(advice) == len(set(advice)) > 10
    assert all(report[key] == again[key] for key in ("summary", "findings", "time"))
    text = cli("report", tmp_path / "otlp", "--kind", "waste").stdout
    assert text.count("What to do") == 8 and len(text.splitlines()) < 70
