from otel_bridge.model import SECOND, UNDATED, Event, Task
from otel_bridge.reports.kinds import KINDS
from tests.reports.work import (
    MONDAY,
    agent,
    at,
    audit,
    chat,
    columns,
    event,
    node,
    report,
    stage,
    task,
    tool,
)
from tests.support import tasks as support


def _history():
    helper = agent("Explore", 11, 19, chat(11, 19, uncached=20_000, output=2_000))
    first = chat(0, 10, uncached=10_000, cache_write=20_000, cache_read=50_000, output=1_000)
    return [
        task(0, 60, first, tool("Agent", 10, 20, helper), tool("Bash", 20, 21, error="exit")),
        task(100, 110, event("api_retry", 101), error="api_error", task__id="b", project="shop"),
        task(200, 220, outcome="cancelled"),
        task(300, 330, chat(300, 330, "home-made", uncached=500, output=500)),
    ]


def test_summary():
    """Totals count each call once, and a cancelled task is neither a success nor a failure."""
    assert report("session", *_history())["summary"] == {
        "tasks": 4,
        "succeeded": 2,
        "failed": 1,
        "cancelled": 1,
        "skipped": 0,
        "unknown": 0,
        "success_rate": 0.666667,
        "total_duration_ms": 120_000,
        "mean_duration_ms": 30_000,
        "max_duration_ms": 60_000,
        "duration_estimated": False,
        "median_duration_ms": 20_000,
        "p95_duration_ms": 60_000,
        "retries": 1,
        "tool_calls": 2,
        "model_calls": 3,
        "input_tokens": 100_500,
        "uncached_input_tokens": 30_500,
        "cache_write_tokens": 20_000,
        "cache_read_tokens": 50_000,
        "output_tokens": 3_500,
        "cache_share": 0.497512,
        "tokens": 104_000,
        # 30k at $3, 20k at $3.75, 50k at $0.30 and 3k at $15.
        "estimated_cost_usd": 0.225,
        "estimated_tokens": None,
        "tool_calls_failed": 1,
        "tool_failure_rate": 0.5,
        "tool_duration_ms": 11_000,
        "running": 0,
        "estimated_lines_added": None,
        # The task whose model has no price is left out. Two that called no model cost nothing.
        "estimated_cost_per_task_usd": 0.075,
        "duration_per_task_ms": 30_000,
    }


def test_task_rows():
    """Tasks come newest first, each with its own amounts."""
    history = _history()

    rows = report("session", *history)["tasks"]

    assert columns(rows, "outcome", "errors", "retries", "tokens", "estimated_cost_usd") == [
        ("success", 0, 0, 1_000, None),
        ("cancelled", 0, 0, None, None),
        ("failed", 1, 1, None, None),
        ("success", 1, 0, 103_000, 0.225),
    ]
    assert columns(rows[2:3], "trace_id", "task_id", "project", "started", "error_type") == [
        (history[1].trace_id.hex(), "b", "shop", "2026-05-18T00:01:40Z", "api_error")
    ]
    assert columns(rows[3:], "agents", "duration_ms", "model_calls", "tool_calls") == [
        (["Explore", "main"], 60_000, 2, 2)
    ]


def test_models():
    """A model with no price has no cost, and is named."""
    result = report("session", *_history())

    assert columns(result["models"], "model", "tokens", "estimated_cost_usd", "cost_share") == [
        ("claude-sonnet-4-5", 103_000, 0.225, 1),
        ("home-made", 1_000, None, None),
    ]
    assert "Cost leaves out home-made: no price is known." in result["remarks"]


def test_agents_own_their_tokens():
    """A subagent's tokens are not its caller's, so the rows add up to the total."""
    rows = report("agents", *_history())["agents"]

    keys = "agent", "runs", "failed", "failure_rate", "retries", "tokens", "estimated_cost_usd"
    assert columns(rows, *keys) == [
        ("main", 4, 1, 0.333333, 1, 82_000, 0.135),
        ("Explore", 1, 0, 0, 0, 22_000, 0.09),
    ]
    assert columns(rows, "mean_duration_ms", "max_duration_ms", "total_duration_ms") == [
        (30_000, 60_000, 120_000),
        (8_000, 8_000, 8_000),
    ]
    assert columns(rows[:1], "min_output_tokens", "mean_output_tokens", "max_output_tokens") == [
        (500, 750, 1_000)
    ]


def test_agents_by_model():
    """A run counts under each model that it called, or the one that its log names."""
    named = agent("tester", 0, 5, error="verdict_fail", token_estimate__output=70)
    named.attributes["gen_ai.request.model"] = "small"
    both = task(0, 9, chat(0, 1, "small", output=5), chat(1, 2, "large", output=7))

    rows = report("agents", both, audit(0, 5, named))["agent_models"]

    assert columns(
        rows, "agent", "model", "runs", "failure_rate", "tokens", "estimated_tokens"
    ) == [
        ("tester", "small", 1, 1, None, 70),
        ("main", "large", 1, 0, 7, None),
        ("main", "small", 1, 0, 5, None),
    ]


def test_stages_and_their_dispatches_count_once():
    """A stage repeats the agent, estimate and retries of the dispatches logged within it."""
    tries = (
        agent("dev#1", 0, 4, error="timeout", dispatch__attempt=1),
        agent("dev#1", 4, 9, dispatch__attempt=2, token_estimate__input=100),
    )
    work = audit(
        0,
        20,
        stage(
            "a", 0, 9, *tries, stage__agent="dev", stage__retry_count=1, token_estimate__input=100
        ),
        stage("b", 9, 20, stage__agent="qa", stage__retry_count=2, token_estimate__output=30),
        stage("c", 20, 20, stage__agent="ops", outcome="skipped"),
        task__total_retries=3,
    )

    result = report("session", work)

    assert columns([result["summary"]], "retries", "estimated_tokens", "tokens") == [(3, 130, None)]
    assert columns(result["agents"], "agent", "runs", "retries", "estimated_tokens") == [
        ("dev", 2, 1, 100),
        ("qa", 1, 2, 30),
    ]


def test_what_is_not_logged_is_never_zero():
    """A log that holds only a date gives no amounts."""
    root = node("task", "note", 0, 0, outcome="unknown")
    root.estimated = True
    bare = Task(root, "harness", "harness", root.end, workflow=True)
    support.prepared(bare, "audit")

    results = {kind: report(kind, bare) for kind in KINDS}

    counts = {"tasks": 1, "unknown": 1, "succeeded": 0, "failed": 0, "cancelled": 0, "skipped": 0}
    counts["running"] = 0
    usage = results["usage"]
    assert {key: v for key, v in usage["summary"].items() if v is not None} == counts
    assert [usage[key] for key in ("models", "tools", "skills", "hooks")] == [None] * 4
    assert 0 not in results["session"]["tasks"][0].values()
    assert results["session"]["failures"] is None
    assert set(results["weekly"]["orchestrator"].values()) == {None}
    assert set(results["delegation"]["summary"].values()) == {None}


def test_unfinished_and_undated_tasks():
    """An unfinished task is in no mean, and an undated one in no period."""
    running = task(0, 1, outcome="unknown")
    running.root.incomplete = True
    start = UNDATED // SECOND - MONDAY

    result = report("session", running, task(0, 10), task(start, start + 30))

    assert result["summary"]["mean_duration_ms"] == 20_000
    assert result["summary"]["duration_estimated"] is True
    assert (result["first_day"], result["tasks"][-1]["started"]) == ("2026-05-18", None)


def test_evidence():
    """Once is noise, twice is suspicious, and three times is a pattern that cites its traces."""
    older = task(0, 9, *(tool(name, 0, 1, error="exit") for name in ("A", "A", "B", "B", "C")))
    newer = task(10, 19, tool("A", 10, 11, error="exit"), tool("A", 12, 13))

    rows = report("agents", older, newer)["failures"]

    assert columns(rows, "pattern", "count", "evidence", "recovered", "escalated") == [
        ("A: exit", 3, "pattern", 1, None),
        ("B: exit", 2, "suspicious", 0, None),
        ("C: exit", 1, "noise", 0, None),
    ]
    assert rows[0]["trace_ids"] == [newer.trace_id.hex(), older.trace_id.hex()]


def test_recovery_and_escalation():
    """A sibling that ran alongside is no recovery, and a stage only echoes its dispatch."""
    retried = audit(
        0,
        9,
        agent("dev", 0, 2, error="lint", dispatch__id="d"),
        agent("stand-in", 2, 4, dispatch__id="d"),
    )
    failed = stage("s", 0, 5, agent("dev#1", 0, 2, error="lint"), agent("dev#2", 1, 5), error="x")
    escalated = audit(0, 9, failed, event("decision", 6, decision__type="escalation"))
    dropped = audit(0, 9, agent("dev", 0, 2, error="lint"), error="dead_letter")

    rows = report("session", retried, escalated, dropped)["failures"]

    assert columns(rows, "pattern", "count", "recovered", "escalated") == [
        ("dev: lint", 3, 1, 2),
        ("feature: dead_letter", 1, None, 1),
    ]


def test_decisions():
    """The audit has who decided what, why, and against which alternatives."""
    decision = event(
        "decision",
        60,
        decision__agent="lead",
        decision__type="routing",
        decision__text="Split it",
        decision__rationale="Two folders",
        decision__alternatives=["One task"],
    )

    rows = report("session", audit(0, 90, decision))["decisions"]

    assert columns(rows, "time", "agent", "type", "decision", "rationale", "alternatives") == [
        ("2026-05-18T00:01:00Z", "lead", "routing", "Split it", "Two folders", ["One task"])
    ]


def test_feedback_loops():
    """Rates are weighted by runs, and stages stand in only for a task with no totals."""
    totals = {
        "pre_validation_runs": 8,
        "pre_validation_pass_rate": 75.0,
        "pre_validation_catches": ["types", "lint"],
        "self_critique_runs": 4,
        "self_critique_catch_rate": 0.25,
        "self_critique_categories": ["naming"],
        "cross_stage_feedback_iterations": 5,
        "cross_stage_feedback_resolutions": 3,
        "cross_stage_escalations": 1,
        "regression_checks_run": 6,
        "regression_checks_skipped": 7,
        "regressions_detected": 2,
        "regressions_auto_fixed": 1,
    }
    repeated = stage("build", 0, 1, stage__validation_passed=False)
    totalled = audit(0, 9, repeated, **{f"feedback__{k}": v for k, v in totals.items()})
    staged = audit(
        0,
        9,
        stage("build", 0, 1, stage__validation_passed=False, stage__validation_catches=["types"]),
        stage("review", 1, 2, stage__validation_passed=True, stage__feedback_loop_triggered=True),
    )

    assert report("session", totalled, staged)["feedback_loops"] == {
        "validation_runs": 10,
        "validation_pass_rate": 0.7,
        "errors_caught": 3,
        "top_catches": ["types", "lint"],
        "critique_runs": 4,
        "critique_catch_rate": 0.25,
        "top_findings": ["naming"],
        "loops": 2,
        "iterations": 5,
        "mean_iterations": 5,
        "resolutions": 3,
        "escalations": 1,
        "resolution_rate": 0.75,
        "most_active_stage": "review",
        "regression_checks": 6,
        "regression_checks_skipped": 7,
        "regressions": 2,
        "regressions_fixed": 1,
    }


def _score(value=None, top=None, grade=None):
    given = {
        "gen_ai.evaluation.name": "clarity",
        "gen_ai.evaluation.score.value": value,
        "agentic.evaluation.score.max": top,
        "gen_ai.evaluation.score.label": grade,
    }
    return Event("gen_ai.evaluation.result", at(0), {k: v for k, v in given.items() if v})


def test_rubrics():
    """Scores on different scales, and letter grades, stay apart."""
    scores = _score(3.0, 5.0), _score(4.0, 5.0), _score(9.0, 10.0), _score(grade="B")

    rows = report("session", audit(0, 1, *scores))["rubrics"]

    assert columns(rows, "scores", "mean", "min", "max", "scale", "grades") == [
        (1, None, None, None, None, {"B": 1}),
        (2, 3.5, 3, 4, 5, None),
        (1, 9, 9, 9, 10, None),
    ]


def test_order_of_reading_does_not_show():
    """The same tasks give the same report."""
    history = _history()

    for kind in KINDS:
        assert report(kind, *history) == report(kind, *reversed(history))
