"""The session builder, as the author of a reader uses it."""

import re

import msgspec
import pytest

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Usage
from otel_bridge.readers.builder import SessionBuilder
from otel_bridge.readers.decoding import Count, Decoder, Timestamp, nanoseconds
from otel_bridge.readers.source import Context
from tests.support.data import ROOT


@pytest.fixture
def builder():
    return SessionBuilder(Context(), "demo")


def keys(task):
    return [node.key for node in task.root.walk()]


def test_a_call_counts_once(builder):
    """A response told again, even in another turn, keeps its place and its largest usage."""
    first = builder.turn("p1", 10)
    first.model_call("r", 20, "m", Usage(output=1))
    first.model_call("r", 30, "m", Usage(output=9))
    builder.turn("p2", 40, after=first).model_call("r", 20, "m", Usage(output=1))

    one, two = builder.tasks()
    (call,) = one.root.children
    assert (call.start, call.end, call.usage.output, call.estimated) == (10, 30, 9, True)
    assert (one.finished, two.finished, two.root.children) == (True, False, [])


@pytest.mark.parametrize(
    ("told", "expected"),
    [
        ({}, ("success", None, 3)),
        ({"outcome": "success", "exit_code": 2}, ("failed", "nonzero_exit", None)),
        ({"outcome": "failed"}, ("failed", "tool_error", None)),
        ({"outcome": "cancelled", "exit_code": 130}, ("cancelled", None, None)),
    ],
)
def test_outcomes(builder, told, expected):
    """An exit code beats a status, and only a call that succeeded has added lines."""
    call = builder.turn("p", 10).tool_call("t", 20, "edit", lines_added=3)
    call.finish(30, **told)

    node = call.node
    lines = node.attributes.get("agentic.tool.lines_added")
    assert (node.outcome, node.error_type, lines) == expected


def test_a_call_without_a_result(builder):
    """It is marked, lasts as long as its turn, and keeps the task unfinished."""
    turn = builder.turn("p", 10)
    call = turn.tool_call("t", 20, "shell").node
    turn.interrupt(50)

    (task,) = builder.tasks()
    assert (call.end, call.outcome, call.incomplete, task.finished) == (
        50,
        "cancelled",
        True,
        False,
    )


def test_subagents_in_any_order(builder):
    """A link may come before both its ends, and a ring becomes a task instead of vanishing."""
    builder.link("a", "t")
    builder.subagent("a", 25)
    builder.turn("p", 10).tool_call("t", 20, "task").finish(30, "failed")
    for name, other in ("xy", "yx"):
        builder.subagent(name, 40).tool_call(f"call-{name}", 41, "task")
        builder.link(name, f"call-{other}")

    prompt, ring = builder.tasks()
    assert keys(prompt) == ["p", "t", "a"]
    assert prompt.root.children[0].children[0].outcome == "failed"
    assert (keys(ring), ring.root.role) == (["y", "call-y", "x", "call-x"], "task")


def test_late_and_local_keys():
    """Calls that are numbered anew in each turn stay apart, under keys that are known late."""
    builder = SessionBuilder(Context(), "demo", local_keys=True)
    for time in (10, 20):
        turn = builder.turn(None, time)
        turn.tool_call("1", time, "shell")
        turn.rekey(f"p{time}")

    assert [keys(task) for task in builder.tasks()] == [["p10", "p10:1"], ["p20", "p20:1"]]


def test_usage_of_a_whole_run(builder):
    """Spans add up to a total however often it is given, and the call that takes it is marked."""
    turn = builder.turn("p", 10)
    turn.model_call("r1", 20, "m", Usage(output=5))
    turn.model_call("r2", 30, "m", Usage(output=6))
    for _ in range(2):
        turn.run_usage("run:m", 40, "m", Usage(uncached=100, output=20))
        turn.run_usage("run:other", 40, "other", Usage(output=7))

    usages = [node.usage for node in turn.node.children]
    assert [(u.input, u.output, u.whole_run) for u in usages] == [
        (0, 5, False),
        (100, 15, True),
        (0, 7, True),
    ]


@pytest.mark.parametrize("full", [False, True])
def test_content_only_when_wanted(full):
    """Prompts, replies, arguments and results are kept only at full content."""
    builder = SessionBuilder(Context(full_content=full), "demo")
    turn = builder.turn("p", 10, prompt="SECRET")
    turn.model_call("r", 20, "m", text="SECRET")
    turn.tool_call("t", 20, "x", arguments=msgspec.Raw(b'["SECRET"]')).finish(30, result="SECRET")

    assert repr(next(builder.tasks())).count("SECRET") == (5 if full else 0)


def test_half_a_line_holds_the_last_turn():
    """While a file ends in half a line, only turns that another has followed are finished."""
    builder = SessionBuilder(Context(Diagnostics(torn={"log": 9})), "demo")
    builder.turn("p2", 20, after=builder.turn("p1", 10)).end(30)

    assert [task.finished for task in builder.tasks()] == [True, False]


class Record(msgspec.Struct, rename="camel"):
    type: str
    at: Timestamp | None = None
    output_tokens: Count = 0


def test_decoding_keeps_what_it_can(tmp_path):
    """Respelled records are read, a bad field costs only itself, and faults name their line."""
    path = tmp_path / "log.jsonl"
    path.write_text(
        '{"type":"a","outputTokens":1}\n'
        '{"Type":"b","OUTPUT_TOKENS":"1,200","at":1700000000}\n'
        '{"type":"c","outputTokens":-1}\n'
        '{"outputTokens":4}\n'
    )
    diagnostics = Diagnostics()

    found = list(Decoder(Record).records(LogFile(str(path), "log"), diagnostics))

    assert [(r.type, r.output_tokens) for r in found] == [("a", 1), ("b", 1200), ("c", 0)]
    assert nanoseconds(found[1].at) == 1_700_000_000 * 10**9
    assert list(map(str, diagnostics.problems)) == [
        "log:3: outputTokens: is out of range",
        "log:4: type: is missing",
    ]


def test_the_manual_s_example(capsys):
    """It prints what the page says that it prints."""
    page = (ROOT / "docs/session-builder.md").read_text()
    code, printed = re.findall(r"```(?:python|text)\n(.*?)```", page, re.S)[:2]

    exec(code, {})

    assert capsys.readouterr().out == printed
