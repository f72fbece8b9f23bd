import json
import time
from collections import Counter
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_bridge.model import SECOND, Event, Node, Outcome, Task, Usage
from otel_bridge.otlp import gauges
from otel_bridge.otlp.metrics import COMMON_LABELS, METRICS
from tests.support import tasks
from tests.support.data import ROOT
from tests.support.otlp import attributes, plain
from tests.upgrade.support import send_gauges

MAY = 1_779_000_000 * SECOND
SONNET = "claude-sonnet-4-5"


def node(role, name, *children, start=0, end=10, **fields):
    times = MAY + start * SECOND, MAY + end * SECOND
    return Node(role, f"{role}/{name}/{start}", name, *times, children=list(children), **fields)


def event(name, **fields):
    return Event(name, MAY, {f"{name}.{key}": value for key, value in fields.items()})


def prepared(root, content="audit"):
    task = Task(root, "swarm", "swarm", root.end, folder="/home/dev/shop")
    return tasks.prepared(task, content), list(root.walk())


def measure(*args):
    return plain(gauges.measure(*args))


def points(metrics):
    for metric in metrics:
        for point in metric["gauge"]["dataPoints"]:
            yield metric["name"], attributes(point), float(point.get("asInt") or point["asDouble"])


def sums(root, name, *labels, content="audit"):
    found = Counter()
    for metric, point, amount in points(measure(*prepared(root, content), {})):
        if metric == f"agentic.{name}":
            found[" ".join(point[label] for label in labels)] += amount
    return {key: total for key, total in found.items() if total}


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


def test_every_point_has_its_declared_labels_and_the_users():
    """No metric of the table is missing from the output or from the docs."""
    task, nodes = prepared(everything())
    task.root.attributes["vcs.repository.name"] = "till"

    metrics = measure(task, nodes, {"user": "u1"})

    docs = (ROOT / "docs/metrics.md").read_text()
    for metric, declared in zip(metrics, METRICS, strict=True):
        assert metric["name"] == declared.name
        row = next(line for line in docs.splitlines() if line.startswith(f"| `{declared.name}` "))
        assert all(f"`{label}`" in row for label in declared.labels)
        for labels in map(attributes, metric["gauge"]["dataPoints"]):
            assert tuple(labels) == ("user", *COMMON_LABELS, "slot", *declared.labels)
            assert (labels["user"], labels["repo"]) == ("u1", "till")


def stored(*sends):
    """What a store holds that keeps the first value of each series and millisecond."""
    samples = {}
    for metric in (metric for send in sends for metric in send):
        for point in metric["gauge"]["dataPoints"]:
            if value := float(point.get("asInt") or point["asDouble"]):
                when = int(point["timeUnixNano"]) // 10**6
                samples.setdefault((metric["name"], when, *attributes(point).values()), value)
    return samples


def total(samples, name):
    return sum(value for key, value in samples.items() if key[0] == f"agentic.{name}")


@given(st.data())
def test_parts_are_the_points_of_the_whole(data):
    """However a task is split between runs, the same samples arrive."""
    task, nodes = prepared(everything())
    runs = [data.draw(st.integers(0, 2)) for _ in nodes]

    parts = [[n for n, run in zip(nodes, runs, strict=True) if run == each] for each in range(3)]

    assert stored(*(measure(task, part, {}) for part in parts)) == stored(measure(task, nodes, {}))


@given(st.lists(st.sampled_from(get_args(Outcome)[:-1]), min_size=2, max_size=5))
def test_growing_task_sent_whole_each_time(outcomes):
    """Its outcome, end and fan-out change with each send, and everything still counts once."""
    sends = []
    for size, outcome in enumerate(outcomes, 1):
        runs = [
            node("dispatch", "dev", node("model_call", SONNET, start=n, usage=Usage(100)), start=n)
            for n in range(size)
        ]
        for run in runs:
            run.outcome = outcome
        root = node("task", "lead", *runs, end=10 * size, outcome=outcome)
        sends.append(measure(*prepared(root), {}))

    samples = stored(*sends)

    names = ("tasks", "fanouts", "dispatches", "model_calls", "tokens")
    assert [total(samples, name) for name in names] == [1, 1, size, size, 100 * size]
    assert total(samples, "cost.usd") == pytest.approx(0.0003 * size)


def test_calls_at_one_instant_all_count():
    """There are enough of them that some draw the same millisecond, and no gauge grows large."""
    calls = [Node("tool_call", str(number), "Read", MAY, MAY) for number in range(3000)]

    metrics = measure(*prepared(node("task", "lead", *calls)), {})

    assert total(stored(metrics), "tool_calls") == 3000
    assert max(len(json.dumps(metric)) for metric in metrics) < 500_000


def test_call_counts_on_its_own_day():
    """Also in a task that crosses midnight, where a day's query covers (midnight, midnight]."""
    midnight = -MAY // SECOND % 86_400
    calls = [node("tool_call", f"t{n}", start=midnight + n, end=midnight + 9) for n in range(-3, 5)]

    samples = stored(measure(*prepared(node("task", "lead", *calls)), {}))

    days = Counter((key[1] - 1) // 86_400_000 for key in samples if key[0] == "agentic.tool_calls")
    assert [days[day] for day in sorted(days)] == [3, 5]


def test_correction_is_no_further_call():
    """It adds tokens and cost alone."""
    marked = {"otel_bridge.usage.correction": True}
    more = Node("model_call", "more", SONNET, MAY, MAY, attributes=marked, usage=Usage(output=90))
    root = node("task", "lead", node("model_call", SONNET, more, usage=Usage(output=10)))

    found = [sums(root, name)[""] for name in ("model_calls", "tokens", "cost.usd")]

    assert found == pytest.approx([1, 100, 0.0015])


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

    assert [found.get(f"task {le}", 0) for le in ("1", "30", "60", "120", "+Inf")] == [
        0,
        0,
        1,
        1,
        1,
    ]
    assert "dispatch +Inf" not in found


def test_tasks_below_a_session_keep_their_own_labels():
    """The session is not a task, and adds no time."""
    root = node("session", "session", node("task", "a"), node("task", "b", end=4))

    assert sums(root, "duration.seconds", "project", "agent") == {"shop a": 10, "shop b": 4}


@pytest.mark.parametrize("age", [600, 90 * 86_400], ids=["recent", "old"])
@pytest.mark.parametrize("restart", [False, True])
def test_real_prometheus_takes_a_task_that_changed(prometheus, age, restart):
    """A longer duration or another price is no reason to refuse it, or to count twice."""
    start = int(time.time()) - age - MAY // SECOND

    def call(output, offset, *children):
        usage = Usage(100, output=output)
        return node(
            "model_call", SONNET, *children, start=start + offset, end=start + 9, usage=usage
        )

    def send(root, new=slice(None)):
        task, nodes = prepared(root)
        nodes[1].cost *= len(nodes[new])
        send_gauges(prometheus, measure(task, nodes[new], {}))

    def grown(first):
        return node("task", "lead", first, call(7, 2), start=start, end=start + 60)

    send(node("task", "lead", call(3, 1), start=start, end=start + 9, outcome="unknown"))
    more = Node("model_call", "more", SONNET, *[MAY + (start + 1) * SECOND] * 2)
    more.usage, more.attributes = Usage(output=40), {"otel_bridge.usage.correction": True}
    send(grown(call(3, 1, more)), new=slice(2, None))
    if restart:
        prometheus.stop()
        prometheus.start()
    send(grown(call(3, 1, more)))

    assert prometheus.sums("agentic_tokens", "type") == {"input": 200, "output": 50}
    assert prometheus.sums("agentic_model_calls") == {"": 2}
    assert prometheus.sums("agentic_tasks") == {"": 1}
