"""The swarm source, from ledgers to spans."""

import shutil
from pathlib import Path

import pytest

from otel_bridge.attributes import TABLE
from otel_bridge.audit.schema import KINDS
from otel_bridge.model import UNDATED
from otel_bridge.sources import swarm
from tests.sources.reading import nodes, write
from tests.sources.swarm_ledgers import (
    BRAIN,
    VARIANTS,
    at,
    decision,
    document,
    events,
    metric,
    minutes,
    outline,
    row,
    run,
    tasks_of,
)
from tests.support import otlp
from tests.support.data import assert_golden
from tests.support.run import replayed


def test_sample_is_one_trace():
    """The timeout is an error, the specialist is under the retry, and the open dispatch marked."""
    result = replayed(BRAIN)

    assert result.exit_code == 0
    assert otlp.outline(result.spans) == [
        "invoke_workflow full-feature shop",
        "  stage plan",
        "    invoke_agent vp-architecture",
        "  stage implement",
        "    invoke_agent senior-dev ERROR",
        "    invoke_agent senior-dev",
        "      invoke_agent ciso",
        "  stage verify",
        "    invoke_agent qa-unit",
    ]
    runs = {s.attributes["gen_ai.agent.id"]: s for s in otlp.with_role(result.spans, "dispatch")}
    assert runs["d2-r1"].attributes["error.type"] == "timeout"
    assert runs["d2-r2"].links == [(runs["d2-r1"].trace, runs["d2-r1"].id)]
    marked = [span for span in result.spans if "otel_bridge.incomplete" in span.attributes]
    assert marked == [runs["d4-r1"]]
    decisions = [
        (span.name, event.attributes["agentic.decision.rationale"])
        for span in result.spans
        for event in span.events
        if event.name == "agentic.decision"
    ]
    assert decisions == [("stage implement", "First attempt timed out")]
    assert otlp.totals(result.spans) == (0, 0, 0, 0, 0, 0)


@pytest.mark.parametrize(("name", "paths"), [("swarm", [BRAIN]), ("swarm-variants", [VARIANTS])])
def test_golden(name, paths):
    """The samples give the spans that they always gave."""
    assert_golden(name, replayed(*paths, "--content", "full").golden())


def test_found_in_the_usual_place(home):
    """With no path, ~/ai-brain is read."""
    shutil.copytree(BRAIN, home / "ai-brain")

    assert replayed().golden() == replayed(BRAIN).golden()


def test_sample_reads_back_from_jaeger(jaeger):
    """A real Jaeger holds the spans that were sent."""
    sent = replayed(BRAIN, "--endpoint", jaeger.http_endpoint).spans

    stored = [otlp.Span.of(span) for span in jaeger.spans(sent[0].trace)]

    def facts(spans):
        return {(s.id, s.parent, s.name, s.start, s.end, s.error, len(s.events)) for s in spans}

    assert len(stored) == 9
    assert facts(stored) == facts(sent)


def test_every_field_has_a_declared_attribute_of_its_type():
    """The schema and the attribute table agree."""
    types = {"int": "int", "number": "double", "boolean": "boolean", "list": "string[]"}

    for field in (field for fields in KINDS.values() for field in fields if field.attribute):
        assert TABLE[field.attribute].type == types.get(field.type, "string"), field.name


def test_usual_places_include_the_writers_folder():
    """A replay finds what `log` wrote, wherever that was told to write."""
    places = swarm.usual_places(Path("/h"), Path("/c"), {"OTEL_BRIDGE_LEDGER_DIR": "/ledgers"})

    assert places == [Path("/ledgers"), Path("/h/ai-brain"), Path("/h/.cursor/ai-brain")]


def test_feedback_counters_and_strategies():
    """Both spellings of the counters are typed attributes, and each strategy is an event."""
    strategy = {"strategy": "auto_fix", "uses": 3, "success_rate": "66%", "avg_attempts": 1.5}
    counters = {
        "pre_validation_pass_rate": 75,
        "pre_validation_catches": ["lint"],
        "strategy_effectiveness": {"per_strategy": [strategy]},
    }
    loops = {"pre_validation_catches": 1, "regressions_found": 2}
    document("m.md", metric(feedback_loop_metrics=counters, feedback_loops=loops))

    (root,) = replayed("m.md").spans

    assert {k: v for k, v in root.attributes.items() if "feedback" in k} == {
        "agentic.feedback.pre_validation_pass_rate": 75.0,
        "agentic.feedback.pre_validation_catches": ["lint"],
        "agentic.feedback.pre_validation_catch_count": 1,
        "agentic.feedback.regressions_detected": 2,
    }
    assert root.events[0].attributes == {
        "agentic.strategy.name": "auto_fix",
        "agentic.strategy.uses": 3,
        "agentic.strategy.success_rate": 66.0,
        "agentic.strategy.avg_attempts": 1.5,
    }


@pytest.mark.parametrize(
    ("final", "outcome", "error"),
    [
        ("success", "success", None),
        ("failed", "failed", "failed"),
        ("dead_letter", "failed", "dead_letter"),
        ("cancelled", "cancelled", None),
        (None, "unknown", None),
    ],
)
def test_only_a_final_outcome_finishes_a_task(final, outcome, error):
    """Without one, the task waits for --settle, counted from its newest record."""
    (task,) = tasks_of(*run("d1", 1, 40), metric(final_outcome=final))

    assert (task.finished, task.root.outcome, task.root.error_type) == (bool(final), outcome, error)
    assert task.last_seen == nodes([task], "dispatch")[0].end


@pytest.mark.parametrize(
    ("rows", "period", "estimated"),
    [
        (run("d", 1, 5), (1, 5), False),
        ([row("d", "completed", 5, duration_ms=120_000)], (3, 5), False),
        (run("d", 1, None, duration_ms=120_000), (1, 3), False),
        (run("d", 5, 5, duration_ms=120_000), (5, 7), True),
        (run("d", 5, 1), (5, 5), True),
        ([row("d", "dispatch", 1), row("d", "heartbeat", 4)], (1, 4), True),
        ([row("d", "heartbeat", 4), row("d", "completed", 6)], (4, 6), True),
    ],
)
def test_times_of_a_dispatch(rows, period, estimated):
    """Any two of start, end and duration give the span; with fewer, the guess is marked."""
    (dispatch,) = nodes(tasks_of(*rows), "dispatch")

    assert (minutes(dispatch), dispatch.estimated) == (period, estimated)


def test_work_with_no_date():
    """It stands at the fixed date with its durations, stage after stage, retry after failure."""
    (task,) = tasks_of(
        row("d10", "completed", stage_id="a-last", duration_ms=4000),
        row("d2", "completed", attempt=2, duration_ms=2000),
        row("d2", "failed", duration_ms=1000),
    )

    seconds = [((n.start - UNDATED) / 1e9, n.duration / 1e9) for n in task.root.walk()]
    assert seconds == [(0, 7), (0, 3), (0, 1), (1, 2), (3, 4), (3, 4)]
    assert all(node.estimated for node in task.root.walk())
    assert task.root.attributes["otel_bridge.time.unknown"]


@pytest.mark.parametrize(
    ("last", "error"),
    [
        (row("d", "completed", 2, event_outcome="degraded"), None),
        (row("d", "completed", 2, event_outcome="blocked"), "blocked"),
        (row("d", "failed", 2, error_code="E42"), "E42"),
        (row("d", "failed", 2, error_code="it all went wrong"), "failed"),
        (row("d", "timeout_or_retry", 2, event_outcome="degraded"), "timeout"),
        (row("d", "protocol_malformed", 2, event_outcome="failed"), "failed"),
    ],
)
def test_how_a_dispatch_ends(last, error):
    """The error type is the code where that is no free text."""
    (dispatch,) = nodes(tasks_of(row("d", "dispatch", 1), last), "dispatch")

    assert (dispatch.error_type, dispatch.incomplete) == (error, False)


def test_rows_along_the_way_are_events():
    """The error on a retry row is that of the attempt before, so it stays off the span."""
    (task,) = tasks_of(
        row("d", "timeout_or_retry", 1, attempt=2, error_code="timeout"),
        row("d", "heartbeat", 2, attempt=2),
        row("d", "fallback", 3, attempt=2),
        row("d", "protocol_secret_redaction", 4, attempt=2, event_outcome="degraded"),
        row("d", "completed", 5, attempt=2),
    )

    (dispatch,) = nodes([task], "dispatch")
    assert [event.name for event in dispatch.events] == [
        "agentic.retry",
        "agentic.heartbeat",
        "agentic.fallback",
        "agentic.protocol",
    ]
    assert dispatch.outcome == "success"
    assert "agentic.error.code" not in dispatch.attributes


def test_nesting_follows_names_and_times():
    """A specialist goes under the run of its caller that was going on, even in another stage."""
    specialist = {"parent_agent": "dev", "dispatch_level": "L3"}
    (task,) = tasks_of(
        *run("d1", 0, 10),
        *run("d2", 11, 20),
        *run("d3", 12, 13, target_agent="ciso", stage_id="audit", **specialist),
        *run("d4", 2, 3, target_agent="dba", **specialist),
    )

    assert outline(task) == [
        "bug-fix",
        "  build",
        "    dev",
        "      dba",
        "    dev",
        "      ciso",
        "  audit",
    ]


def test_an_agent_that_finished_earlier_is_not_the_caller():
    """A lead that was dispatched to plan, and later dispatches by itself, is no parent."""
    planning = run("d1", 0, 5, parent_agent="cto", target_agent="lead", stage_id="plan")

    (task,) = tasks_of(*planning, *run("d2", 6, 9))

    assert outline(task) == ["bug-fix", "  plan", "    lead", "  build", "    dev"]


def test_a_logged_parent_beats_the_guess():
    """Of two runs of one agent, the named one is the caller."""
    child = {"parent_agent": "dev", "target_agent": "dba", "dispatch_level": "L3"}

    (task,) = tasks_of(
        *run("d1", 0, 9), *run("d2", 1, 9), *run("d3", 2, 3, parent_dispatch_id="d1", **child)
    )

    assert outline(task)[2:] == ["    dev", "      dba", "    dev"]


def test_agents_that_name_each_other_make_no_cycle():
    """The first to start stays on top."""
    (task,) = tasks_of(
        *run("d1", 0, 9, parent_agent="b", target_agent="a", parent_dispatch_id="d2"),
        *run("d2", 1, 9, parent_agent="a", target_agent="b", parent_dispatch_id="d1"),
        *run("d3", 2, 9, parent_agent="c", target_agent="c", parent_dispatch_id="d3"),
    )

    assert outline(task)[2:] == ["    a", "      b", "    c"]


def test_nesting_deeper_than_the_call_stack():
    """A chain of 1,500 callers is one branch."""
    rows = [
        line
        for n in range(1500)
        for line in run(f"d{n}", n, 4000 - n, parent_agent=f"a{n}", target_agent=f"a{n + 1}")
    ]

    (task,) = tasks_of(*rows)

    assert outline(task)[-1] == "  " * 1501 + "a1500"


def test_a_fan_out_under_one_dispatch_id():
    """Runs that each begin and end are separate spans."""
    first = run("d1", 0, 5, agent_run_id="one", target_agent="dev#1")
    second = run("d1", 0, 7, agent_run_id="two", target_agent="dev#2")

    (task,) = tasks_of(*first, *second)

    assert outline(task)[2:] == ["    dev#1", "    dev#2"]


def test_a_stage_that_runs_twice():
    """Each round is a span, with the dispatches of its time."""
    rounds = [
        {"stage_id": "build", "started_at": at(0), "completed_at": at(9), "outcome": "failed"},
        {"stage_id": "build", "started_at": at(10), "completed_at": at(19), "outcome": "success"},
    ]

    (task,) = tasks_of(
        metric(stages_executed=rounds), *run("d1", 1, 2), *run("d2", 11, 12, target_agent="fixer")
    )

    assert outline(task)[1:] == ["  build ERROR", "    dev", "  build", "    fixer"]


@pytest.mark.parametrize(
    ("more", "outcome"),
    [([], "failed"), (run("d1", 3, 4, attempt=2), "success"), (run("d2", 3, 4), "success")],
)
def test_a_stage_with_no_metric_ends_as_its_dispatches_did(more, outcome):
    """A retry or a fallback that works makes up for a failure."""
    (stage,) = nodes(tasks_of(row("d1", "failed", 2), *more), "stage")

    assert (stage.outcome, stage.estimated) == (outcome, True)


def test_a_decision_goes_on_the_agent_that_was_running():
    """Its copy under another namespace is not a second decision."""
    made = decision(2, agent="dev")

    (task,) = tasks_of(*run("d1", 1, 3), made, made | {"namespace": "projects.shop"})

    assert nodes([task], "dispatch")[0].events == events(task, "agentic.decision")
    assert len(events(task, "agentic.decision")) == 1


KEYS = ["ghp_" + "k" * 36, "sk-ant-api03-" + "k" * 40, "AKIA" + "K" * 16]
CONTENT = ("prompt", "shellCommand", "tool_output", "files_changed", "cwd", "artifact_ref")


@pytest.mark.parametrize("content", ["none", "audit", "full"])
def test_markers_and_keys(content):
    """Each level lets out only its own text, and none lets out a key."""
    audit, full = (f"{marker} {' '.join(KEYS)}" for marker in ("AUDITMARK", "FULLMARK"))
    hidden = dict.fromkeys(CONTENT, full) | {"call": {"input": full}, "steps": [{"x": full}]}
    hidden |= {"password": "PLAINSECRET", "auth": {"api_key": "PLAINSECRET"}, "remark": audit}
    texts = {"error_summary": audit, "parallelism_decision": f"serial+blocker:{audit}"}
    place = {"workspace_root": "/home/FULLMARK/shop", "target_agent": KEYS[0]}
    turn = {"task_id": "task-001", "delegation_count": 1, "plan_path": full}
    turn |= {"swarm_override_reason": audit, "below_floor_justification": {"reason": audit}}
    write("a.jsonl", [row("d", "failed", 1, **hidden, **texts, **place), turn | hidden])
    stage = {"stage_id": "build", "validation_catches": [audit]} | hidden
    document("m.md", metric(target_repo="/home/FULLMARK/shop", stages_executed=[stage]), audit)
    reasons = {"rationale": audit, "alternatives_considered": [audit], "context_summary": audit}
    document("d.md", decision(1, audit, disjoint_groups=[full], **reasons, **hidden), audit)
    line = f"task_id=task-001 target_agent=dev folder_root=/FULLMARK escalation_trigger={audit}\n"
    Path("lines.txt").write_text(line)

    result = replayed(
        "a.jsonl",
        "m.md",
        "d.md",
        "lines.txt",
        "--content",
        content,
        "--signals",
        "traces,metrics,logs",
    )

    assert len(result.spans) == 3
    assert ("AUDITMARK" in result.text) == (content != "none")
    assert ("FULLMARK" in result.text) == (content == "full")
    assert not any(key in result.text for key in [*KEYS, "PLAINSECRET"])
