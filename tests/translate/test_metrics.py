from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_bridge.analysis.prepare import identify, prepare
from otel_bridge.model import SECOND, UNDATED, Event, Node, Task, Usage
from otel_bridge.otlp.metrics import COMMON_LABELS, METRICS, measure
from otel_bridge.privacy import Privacy
from tests.support.data import ROOT
from tests.support.otlp import attributes

MAY = 1_779_000_000 * SECOND
SONNET = "claude-sonnet-4-5"


def node(role, name, *children, start=0, end=10, **fields):
    times = MAY + start * SECOND, MAY + end * SECOND
    return Node(role, f"{role}/{name}/{start}", name, *times, children=list(children), **fields)


def event(name, **fields):
    return Event(name, MAY, {f"{name}.{key}": value for key, value in fields.items()})


def prepared(root, content="audit"):
    task = Task(root, "swarm", "swarm", root.end, folder="/home/dev/shop")
    nodes = identify(task)
    prepare(task, nodes, Privacy(content))
    return task, nodes


def points(metrics):
    for metric in metrics:
        for point in metric["gauge"]["dataPoints"]:
            yield metric["name"], attributes(point), float(point.get("asInt") or point["asDouble"])


def sums(root, name, *labels, content="audit"):
    found = Counter()
    for metric, point, amount in points(measure(*prepared(root, content), MAY, "0")):
        if metric == f"agentic.{name}":
            found[" ".join(point[label] for label in labels)] += amount
    return dict(found)


def everything():
    """A task that gives every metric."""
    serial = {"agentic.dispatch.parallelism": "serial", "agentic.dispatch.attempt": 2}
    events = [event("agentic.fallback"), event("agentic.violation"), event("agentic.delegation")]
    scout = node(
        "dispatch",
        "Explore",
        node("model_call", SONNET, usage=Usage(1, 20, 300, 4000, cache_write_1h=100, reasoning=7)),
        node("tool_call", "Grep", outcome="failed", error_type="timeout"),
        outcome="failed",
        attributes=serial,
        events=events,
    )
    stage = node("stage", "plan", node("tool_call", "Agent", scout), node("check", "lint"))
    return node("task", "lead", stage, node("model_call", "unlisted", usage=Usage(output=50_000)))


def test_token_types_do_not_overlap():
    """The types add up to the total, so one-hour writes and reasoning are not counted again."""
    found = sums(everything(), "tokens", "type")

    assert found == {"input": 1, "cache_read": 20, "cache_write": 300, "output": 54_000}


def test_spending_belongs_to_the_run_that_it_was_for():
    """A subagent's tokens have its name and outcome, and the task's project."""
    found = sums(everything(), "tokens", "project", "agent", "outcome")

    assert found == {"shop Explore failed": 4321, "shop lead success": 50_000}


def test_unknown_model_has_no_cost():
    """Its call is marked instead."""
    assert list(sums(everything(), "cost.usd", "model")) == [SONNET]
    assert sums(everything(), "model_calls", "model", "priced") == {
        f"{SONNET} true": 1,
        "unlisted false": 1,
    }


def test_errors_by_role_and_type():
    """Each failed span counts once."""
    found = sums(everything(), "errors", "role", "error_type")

    assert found == {"tool_call timeout": 1, "dispatch _OTHER": 1}


def test_every_point_has_its_declared_labels_and_the_given_time():
    """No metric of the table is missing from the output or from the docs."""
    metrics = measure(*prepared(everything()), MAY + 7, "c")

    docs = (ROOT / "docs/metrics.md").read_text()
    for metric, declared in zip(metrics, METRICS, strict=True):
        assert metric["name"] == declared.name
        row = next(line for line in docs.splitlines() if line.startswith(f"| `{declared.name}` "))
        assert all(f"`{label}`" in row for label in declared.labels)
        for point in metric["gauge"]["dataPoints"]:
            assert tuple(attributes(point)) == COMMON_LABELS + declared.labels
            assert (point["timeUnixNano"], attributes(point)["slot"]) == (str(MAY + 7), "c")


@given(st.data())
def test_parts_add_up_to_the_whole(data):
    """However a task is split between runs, each series gets the same total."""
    task, nodes = prepared(everything())
    runs = [data.draw(st.integers(0, 2)) for _ in nodes]

    def series(*parts):
        found = Counter()
        for part in parts:
            for name, labels, amount in points(measure(task, part, MAY, "0")):
                found[name, *labels.values()] += amount
        return dict(found)

    parts = [[n for n, run in zip(nodes, runs, strict=True) if run == each] for each in range(3)]
    assert series(*parts) == pytest.approx(series(nodes))


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("dev-frontend#12", "dev-frontend"),
        ("worker-0b9f6c1e-41d2-4c0a-9d3e-5a7c2e8f1b64", "worker"),
        ("qa-unit", "qa-unit"),
        ("", "unknown"),
        ("x" * 200, "x" * 80),
    ],
)
def test_labels_lose_what_would_make_a_series_per_run(name, label):
    """Instance numbers and generated ids stay on the span."""
    assert sums(node("task", "lead", node("dispatch", name)), "dispatches", "agent") == {label: 1}


def test_todo_items_share_a_stage_label():
    """Their numbers mean nothing across tasks."""
    root = node("task", "lead", node("stage", "todo-1"), node("stage", "todo-27"))

    assert sums(root, "stages", "stage") == {"todo": 2}


@pytest.mark.parametrize(
    ("text", "content", "reason"),
    [
        ("same-file write conflict", "audit", "conflict"),
        ("needs the schema first", "audit", "dependency"),
        ("waiting for approval", "audit", "approval"),
        ("platform_cap_hit", "audit", "capacity"),
        ("depth cap hit", "audit", "capacity"),
        ("blocked on Tuesdays", "audit", "other"),
        ("same-file write conflict", "none", "unknown"),
    ],
)
def test_blockers_fall_into_a_fixed_set(text, content, reason):
    """Free text never becomes a label, and withheld text is not even classed."""
    logged = {"agentic.dispatch.parallelism": "serial", "agentic.dispatch.serial_blocker": text}
    root = node("task", "lead", node("dispatch", "dev", attributes=logged))

    assert sums(root, "serial_blockers", "reason", content=content) == {reason: 1}


@pytest.mark.parametrize(
    ("times", "width"),
    [([(0, 5), (5, 9)], "1"), ([(0, 5), (4, 9), (8, 9)], "2"), ([(0, 9)] * 10, "10+")],
)
def test_fan_out_is_the_most_agents_at_once(times, width):
    """Runs that follow one another are no fan-out."""
    runs = [node("dispatch", "dev", start=start, end=end) for start, end in times]

    assert sums(node("task", "lead", node("stage", "build", *runs)), "fanouts", "width") == {
        width: 1
    }


def test_a_retry_logged_twice_counts_once():
    """A stage's own count is used only where its attempts are not logged."""
    second = node("dispatch", "dev", attributes={"agentic.dispatch.attempt": 2})
    root = node(
        "task",
        "lead",
        node("stage", "build", second, attributes={"agentic.stage.retry_count": 1}),
        node("stage", "test", attributes={"agentic.stage.retry_count": 3}),
        events=[event("agentic.api_retry"), event("agentic.api_retry")],
    )

    assert sums(root, "retries", "kind") == {"dispatch": 1, "stage": 3, "api": 2}


@pytest.mark.parametrize("rows", [0, 1])
def test_a_fallback_logged_twice_counts_once(rows):
    """The decision counts only where no audit row records a fallback."""
    run = node("dispatch", "dev", events=[event("agentic.fallback")] * rows)
    decisions = [event("agentic.decision", type=kind) for kind in ("fallback", "routing")]

    assert sums(node("task", "lead", run, events=decisions), "fallbacks") == {"": 1}


def test_buckets_are_cumulative_and_skip_unfinished_runs():
    """A run of exactly a bound's length is inside that bound."""
    root = node("task", "lead", node("dispatch", "dev", incomplete=True), end=60)

    found = sums(root, "duration.bucket", "role", "le")

    assert [found[f"task {le}"] for le in ("1", "30", "60", "120", "+Inf")] == [0, 0, 1, 1, 1]
    assert "dispatch +Inf" not in found


def test_tasks_below_a_session_keep_their_own_labels():
    """The session is not a task, and adds no time."""
    root = node("session", "session", node("task", "a"), node("task", "b", end=4))

    assert sums(root, "duration.seconds", "project", "agent") == {"shop a": 10, "shop b": 4}


def test_undated_task_has_no_points():
    """Its date would make Prometheus refuse the other tasks in the request."""
    task, nodes = prepared(Node("task", "key", "lead", UNDATED, UNDATED))

    assert measure(task, nodes, UNDATED, "0") == []
