import json
from random import Random

from hypothesis import example, given, settings
from hypothesis import strategies as st

from otel_bridge.attributes import SECTIONS, TABLE
from otel_bridge.model import UNDATED, Event, Node, Usage
from otel_bridge.reports.formats import html, markdown, text
from otel_bridge.reports.formats.trace import Screen, as_dict, drawn
from otel_bridge.reports.kinds import KINDS, Context, build
from otel_bridge.reports.work import Work
from otel_bridge.sources import names
from tests.reports.work import SONNET, at, prepared

_EVENTS = [event.name for section in SECTIONS for event in section.EVENTS]
_WORDS = ("", "implement", "serial", "fallback", "cleanup_audit", "L4", SONNET, "a\n<b>")
_VALUES = {
    "string": _WORDS,
    "int": (0, 1, 3, -1, 2**62, 2**70),
    "double": (0.0, 0.5, 75.0, -1.0, 1e308),
    "boolean": (True, False),
    "string[]": ([], [""], ["a", "a"]),
    "any": (1,),
}
_TIMES = (0, 1, UNDATED, at(0), at(5), at(700_000), 2**70)
_OUTCOMES = ("success", "failed", "cancelled", "skipped", "unknown")
_ROLES = ("stage", "dispatch", "model_call", "tool_call", "check")


def _attributes(random):
    rows = random.sample(list(TABLE.values()), random.choice((0, 20, 200)))
    return {row.name: random.choice(_VALUES[row.type]) for row in rows}


def _tree(random, role, depth):
    pick = random.choice
    node = Node(role, str(random.random()), pick(_WORDS), pick(_TIMES), pick(_TIMES))
    node.outcome, node.attributes = pick(_OUTCOMES), _attributes(random)
    node.estimated, node.incomplete = random.random() < 0.3, random.random() < 0.3
    node.events = [Event(pick(_EVENTS), pick(_TIMES), _attributes(random)) for _ in range(3)]
    if role == "model_call" and random.random() < 0.8:
        node.usage = Usage(*(pick((0, 7, 2**62)) for _ in range(4)))
    node.children = [
        _tree(random, pick(_ROLES), depth - 1) for _ in range(random.randint(0, depth))
    ]
    return node


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
@example(Random(136))
def test_any_task_can_be_shown(random):
    """Whatever values and times a source gives, every format comes out, and the JSON is valid."""
    tasks = [prepared(_tree(random, "task", 3), random.choice(names()), "full") for _ in range(2)]

    reports = [build(kind, Work.of(tasks), Context()) for kind in KINDS]

    assert html.render(random.choice(reports)).endswith("</html>")
    for built in reports:
        assert built.report.title in text.render(built.report)
        assert built.report.title in markdown.render(built.report)
        assert json.dumps(built.report.to_dict(), allow_nan=False)
    assert tasks[0].trace_id.hex() in "".join(drawn(tasks[0], Screen()))
    assert json.dumps(as_dict(tasks[0]), allow_nan=False)
