from otel_bridge.model import SECOND, Event, Node, Task
from otel_bridge.otlp import logs
from tests.support import tasks as support
from tests.support.otlp import attributes, plain

MAY = 1_779_000_000 * SECOND
DECISION = {
    "agentic.decision.type": "routing",
    "agentic.decision.text": "Split by folder",
    "agentic.decision.alternatives": ["one agent"],
    "agentic.decision.instance_count": 3,
}


def records(*args):
    return plain(logs.records(*args))


def prepared(content="audit"):
    score = {"gen_ai.evaluation.name": "clarity", "gen_ai.evaluation.score.value": 4.0}
    inline = {"agentic.delegation.inline_work_detected": True}
    child = Node("dispatch", "child", "dev", MAY, MAY + 9)
    child.events = [Event("agentic.decision", MAY + 1, DECISION), Event("agentic.heartbeat", MAY)]
    root = Node("task", "root", "lead", MAY, MAY + 9, children=[child])
    root.events = [
        Event("agentic.violation", MAY + 2, inline),
        Event("agentic.flag", MAY + 3, {"agentic.flag.text": "Too long"}),
        Event("gen_ai.evaluation.result", MAY + 4, score),
    ]
    task = Task(root, "swarm", "swarm", MAY, folder="/home/dev/shop")
    return task, list(support.prepared(task, content).root.walk())


def test_four_kinds_of_event_become_lines_in_order():
    """A heartbeat stays a span event only."""
    found = records(*prepared())

    assert [(record["severityText"], record["body"]["stringValue"]) for record in found] == [
        ("INFO", "decision: routing: Split by folder"),
        ("WARN", "delegation floor violation"),
        ("WARN", "flag: Too long"),
        ("INFO", "evaluation: clarity: 4.0"),
    ]
    assert attributes(found[1])["agentic.delegation.inline_work_detected"] is True


def test_record_is_tied_to_its_span_and_keeps_its_date():
    """Only the given nodes are read, so a grown task repeats nothing."""
    task, (_, child) = prepared()

    (record,) = records(task, [child])

    assert (record["traceId"], record["spanId"]) == (task.trace_id.hex(), child.id.hex())
    assert record["timeUnixNano"] == record["observedTimeUnixNano"] == str(MAY + 1)
    assert attributes(record) == DECISION | {
        "vcs.repository.name": "shop",
        "event.name": "agentic.decision",
        "otel_bridge.source": "swarm",
        "agentic.project": "shop",
    }


def test_content_none_keeps_text_out_of_the_line():
    """The body is made of attributes that have passed the privacy filter."""
    found = records(*prepared("none"))

    assert found[0]["body"] == {"stringValue": "decision: routing"}
    assert not any(text in str(found) for text in ("Split", "one agent", "Too long"))
