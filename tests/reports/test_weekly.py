import pytest

from tests.reports.work import (
    DAY,
    agent,
    at,
    audit,
    chat,
    columns,
    event,
    report,
    stage,
    task,
    tool,
)


def _decision(kind, time=0, **given):
    return event("decision", time, decision__type=kind, **given)


def _weeks():
    def failing(start, *names, **given):
        calls = (tool(name, start, start + 1, error="exit") for name in names)
        return task(start, start + 10, *calls, **given)

    return [
        failing(-7 * DAY - 1, "Old"),
        failing(0, "A", "A", "A", task__type="prompt"),
        failing(-1, "A", "B", error="x"),
        task(
            7 * DAY - 2,
            7 * DAY + 28,
            chat(7 * DAY - 2, 7 * DAY - 1, output=1_000),
            chat(7 * DAY - 1, 7 * DAY, output=9),
            task__type="prompt",
        ),
    ]


def test_trends():
    """The week is that of the latest task, to Sunday midnight, whatever the order of reading."""
    weeks = _weeks()

    result = report("weekly", *weeks)

    assert result == report("weekly", *reversed(weeks))
    assert (result["first_day"], result["last_day"]) == ("2026-05-18", "2026-05-24")
    assert columns(result["trends"], "figure", "this_week", "last_week", "trend") == [
        ("tasks", 2, 1, "up"),
        ("success_rate", 1, 0, "up"),
        ("mean_duration_ms", 20_000, 10_000, "up"),
        ("retries", 0, 0, "level"),
        ("tool_calls", 3, 2, "up"),
        ("tool_failure_rate", 1, 1, "level"),
        ("tokens", 1_000, None, None),
        ("estimated_cost_usd", 0.015, None, None),
        ("estimated_cost_per_task_usd", pytest.approx(0.0075675, abs=1e-6), None, None),
    ]
    assert columns(result["failures"], "pattern", "this_week", "last_week", "trend") == [
        ("A: exit", 3, 1, "up"),
        ("main: x", 0, 1, "down"),
        ("B: exit", 0, 1, "down"),
    ]
    assert result["most_used"] == {
        "task_types": {"prompt": 2},
        "pipelines": None,
        "agents": {"main": 2},
    }
    assert columns(result["recommendations"], "kind", "subject") == [("pattern", "A: exit")]


def test_a_week_without_logs_is_no_zero():
    """Nothing is compared with a week that was not read, and one cut by --since is pointed out."""
    alone = report("weekly", task(0, 1), task(-8 * DAY, -8 * DAY + 1))
    cut = report("weekly", *_weeks(), since=at(-DAY))

    assert {row["last_week"] for row in alone["trends"]} == {None}
    assert any("--since" in remark for remark in cut["remarks"])


def _swarm():
    def tries(name, start, *errors):
        return [
            agent(
                name,
                start + n,
                start + n + 1,
                error=error,
                dispatch__attempt=n + 1,
                dispatch__level="L2",
            )
            for n, error in enumerate(errors)
        ]

    shop = audit(
        0,
        50,
        *tries("dev", 0, "lint", "lint", "lint", None),
        *tries("tidy", 10, "denied"),
        _decision("cleanup_audit", decision__agent="tidy"),
        event("fallback"),
        event("fallback"),
        _decision("fallback"),
        project="shop",
        task__folder_count=2,
    )
    others = (n for name in "abcde" for n in tries(name, 0, None))
    blog = audit(0, 40, *others, _decision("fallback"), project="blog")
    return shop, blog


def test_orchestrator_health():
    """Only audited dispatches are the base of the fallback rate, and a fallback counts once."""
    result = report("weekly", *_swarm(), task(0, 9, agent("Explore", 0, 1), agent("Plan", 0, 1)))

    assert result["orchestrator"] == {
        "dispatches": 12,
        "dispatches_by_level": {"L2": 10},
        "dispatch_success_rate": 0.666667,
        "retry_rate": 0.3,
        "fallbacks": 3,
        "fallback_rate": 0.3,
        "cascades": 1,
        "multi_folder_tasks": 1,
        "cleanups": 1,
        "cleanups_failed": 1,
    }
    assert result["onboarding_gaps"] == [
        {"project": "shop", "dispatches": 5, "fallbacks": 2, "fallback_rate": 0.4}
    ]
    assert columns(result["recommendations"], "kind", "subject") == [
        ("pattern", "dev: lint"),
        ("retries", "dev"),
        ("onboarding", "shop"),
    ]


def test_service_levels():
    """A target is met when it is equalled, and never judged without a figure."""
    targets = {"dispatch_success_rate": 0.98, "fallback_rate": 0.3, "rollback_rate": 0.05}
    draft = task(
        0,
        9,
        chat(0, 1, output=2_000),
        tool("A", 1, 2),
        tool("A", 2, 3, error="exit"),
        event("delegation", delegation__floor_met=True),
        skill__name="write",
        skill__first_attempt_pass=False,
    )

    result = report("weekly", *_swarm(), draft, targets=targets)

    assert columns(result["slos"], "objective", "target", "actual", "status") == [
        ("dispatch_success_rate", 0.98, 0.6, "missed"),
        ("fallback_rate", 0.3, 0.3, "met"),
        ("rollback_rate", 0.05, None, "not recorded"),
        ("task_success_rate", None, 1, None),
        ("tool_success_rate", None, 0.5, None),
        ("floor_compliance_rate", None, 1, None),
        ("first_attempt_pass_rate", None, 0, None),
        ("retry_rate", None, 0.3, None),
        ("p95_task_seconds", None, 50, None),
        ("weekly_cost_usd", None, 0.03, None),
    ]
    assert result["recommendations"][0]["advice"] == "At 60%; the target is at least 98%."


def test_parallelism():
    """Agents that only touch in time are no fan-out, and a blocker logged twice counts once."""
    serial = {"dispatch__parallelism": "serial", "dispatch__serial_blocker": "same file"}
    line = {"dispatch__parallelism": "serial", "dispatch__serial_blocker": "approval"}
    wide = [agent(name, 0, 5, dispatch__parallelism="parallel") for name in ("dev#1", "dev#2", "x")]
    one_by_one = (
        agent("dev", 10, 11, event("orchestration", 10, **serial), **serial),
        agent("reviewer-api", 11, 12, **serial),
        agent("qa-unit", 12, 13, event("orchestration", 12, **line)),
        agent("docs", 13, 14),
    )
    work = audit(
        0,
        30,
        stage("implement", 0, 5, *wide),
        stage("implementation-2", 10, 14, *one_by_one),
        stage("plan", 20, 21, agent("architect", 20, 21)),
        _decision("loop_partial"),
    )

    result = report("weekly", work)

    assert result["parallelism"] == {
        "most_at_once": 3,
        "parallel_dispatches": 3,
        "serial_dispatches": 2,
        "implementation_phases": 2,
        "mean_instances": 3.5,
        "fan_out_rate": 0.5,
        "fan_out_success_rate": 1,
        "rollback_rate": None,
        "review_loop_rate": 0.5,
        "partial_loops": 1,
    }
    assert columns(result["serial_blockers"], "reason", "dispatches") == [
        ("same file", 2),
        ("approval", 1),
    ]


def test_strategies():
    """A task's totals win over its single uses, and percentages mix with fractions."""

    def total(name, uses, rate, attempts, time=0):
        given = {"name": name, "uses": uses, "success_rate": rate, "avg_attempts": attempts}
        return event("strategy", time, **{f"strategy__{k}": v for k, v in given.items()})

    def use(name, time, worked):
        given = {"strategy__succeeded": worked, "strategy__attempts": 1}
        return _decision("strategy", time, strategy__name=name, **given)

    result = report(
        "weekly",
        audit(0, 9, total("wait", 9, 20.0, 3.0), use("wait", 1, True)),
        audit(0, 9, use("wait", 1, False), use("fix", 2, True)),
        audit(-DAY, 9 - DAY, total("wait", 2, 0.5, 1.0, -DAY)),
    )

    assert columns(
        result["strategies"], "strategy", "uses", "success_rate", "mean_attempts", "trend"
    ) == [
        ("wait", 10, 0.18, 2.8, "down"),
        ("fix", 1, 1, 1, None),
    ]
    assert result["strategy_insights"] == {
        "most_effective": "fix",
        "needs_review": ["wait"],
        "failure_chains": ["wait then fix"],
    }
    assert columns(result["recommendations"], "kind", "subject") == [("strategy", "wait")]
