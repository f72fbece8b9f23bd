"""Cursor's hook telemetry."""

import json
import shutil
from pathlib import Path

import pytest

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.times import parse_time
from otel_bridge.sources import cursor
from tests.sources.reading import label, nodes, read, write
from tests.sources.rollouts import stamp
from tests.support.data import SAMPLES, assert_golden
from tests.support.otlp import outline, with_role
from tests.support.run import replayed

HOOKS = SAMPLES / "cursor-hooks"
TYPICAL = HOOKS / "typical/telemetry"


def load(*paths):
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def typical_lines():
    return load(TYPICAL / "events-2026-05-20.jsonl", TYPICAL / "events.jsonl")


def log(*lines):
    """Write events, each given as its second, type, session and any other fields."""
    records = [
        {"event_id": f"e{n}", "ts": stamp(second), "event_type": kind, "session_id": session}
        | (fields[0] if fields else {})
        for n, (second, kind, session, *fields) in enumerate(lines)
    ]
    return write("events.jsonl", records)


@pytest.mark.parametrize("name", ["typical", "all-fields"])
def test_golden(name):
    """The samples give the recorded spans."""
    assert_golden(
        f"cursor-{name}", replayed(HOOKS / name / "telemetry", "--content", "full").golden()
    )


def test_pairing_agrees_with_what_cursor_sent():
    """Each real call is one span, with its true end, its true agent and no untrue outcome."""
    calls = {}
    for sent, line in zip(load(HOOKS / "typical/hook-inputs.jsonl"), typical_lines(), strict=True):
        if call_id := sent.get("tool_use_id") or sent.get("subagent_id"):
            time = parse_time(line["ts"], Diagnostics())
            calls.setdefault(call_id, []).append(sent | {"time": time})
    spans = replayed(TYPICAL).spans
    by_id = {span.id: span for span in spans}
    tools = with_role(spans, "tool_call")

    assert len(tools) == len(calls) == 16
    for hooks in calls.values():
        first, last = hooks[0], hooks[-1]
        starts = [hook["time"] for hook in hooks if hook["hook_event_name"] == "preToolUse"]
        (span,) = (span for span in tools if span.start in starts)
        owner = by_id[span.parent].attributes
        assert span.name.split()[:2] == ["execute_tool", first["tool_name"]]
        assert owner.get("gen_ai.agent.id", owner["session.id"]) == first["conversation_id"]
        if last["hook_event_name"] in ("preToolUse", "subagentStart"):
            assert span.attributes["otel_bridge.incomplete"]
        else:
            assert span.end == last["time"]
        assert span.error == (last["hook_event_name"] == "postToolUseFailure")
        if span.attributes["agentic.outcome"] == "success":
            assert json.loads(last["tool_output"]) == {"success": True}


def test_only_logs_and_manifests_are_claimed():
    """The payloads that the hooks were fed, and other formats, are not telemetry."""
    claimed = {path for path in SAMPLES.rglob("*") if path.is_file() and label(cursor, path)}

    assert claimed == set(HOOKS.glob("*/telemetry/**/*.json*"))


def test_usual_places():
    """CURSOR_TELEMETRY_DIR moves the hooks' folder, and not the transcripts'."""
    home = Path("/home/dev")
    projects = home / ".cursor/projects"

    assert cursor.usual_places(home, home, {}) == [home / ".cursor/logs/telemetry", projects]
    assert cursor.usual_places(home, home, {"CURSOR_TELEMETRY_DIR": "/t"}) == [Path("/t"), projects]


@pytest.mark.parametrize("content", ["none", "audit", "full"])
def test_first_token_stays_out(content):
    """The key that the writer leaks in shell_first_token leaves at no level."""
    assert "invented-value-123" in (TYPICAL / "events.jsonl").read_text()

    assert "invented-value-123" not in replayed(TYPICAL, "--content", content).text


def test_rotation_and_copies_change_nothing():
    """One file, rotated files with a spare copy, and files joined newest first all agree."""
    shutil.copytree(TYPICAL, "logs")
    shutil.copy(TYPICAL / "events.jsonl", "logs/events-2026-05-21.jsonl")
    backwards = load(TYPICAL / "events.jsonl", TYPICAL / "events-2026-05-20.jsonl")
    expected = replayed(write("whole.jsonl", typical_lines())).spans

    assert replayed("logs").spans == expected
    assert replayed(write("backwards.jsonl", backwards)).spans == expected


def test_stated_ids_pair_parallel_calls():
    """Where both lines have the call's id, order does not matter and nothing is a guess."""
    a, b = ({"tool_name": "Read", "tool_call_id": name} for name in "ab")
    path = log(
        (0, "preToolUse", "s", a),
        (1, "preToolUse", "s", b),
        (2, "postToolUse", "s", a),
        (9, "postToolUse", "s", b),
    )

    tools = nodes(read(cursor, path)[0], "tool_call")

    assert [(tool.duration, tool.estimated) for tool in tools] == [(2e9, False), (8e9, False)]


def test_parallel_calls_without_ids():
    """Two calls that open at once and both end are two spans, paired by a marked guess."""
    a, b = ({"tool_name": "Read", "target": name} for name in "ab")
    path = log(
        (0, "preToolUse", "s", a),
        (0.01, "preToolUse", "s", b),
        (2, "postToolUse", "s", a),
        (3, "postToolUse", "s", a),
    )

    assert [tool.estimated for tool in nodes(read(cursor, path)[0], "tool_call")] == [True, True]


def test_parallel_commands():
    """Commands are told apart by their first word, and identical openings are no repeat."""
    shell, make, ls = (
        {"tool_name": "Shell"},
        *({"shell_first_token": w, "summary": w} for w in ("make", "ls")),
    )
    path = log(
        (0, "preToolUse", "s", shell),
        (0, "preToolUse", "s", shell),
        (1, "beforeShellExecution", "s", ls),
        (1, "beforeShellExecution", "s", make),
        (2, "afterShellExecution", "s", ls),
        (2, "postToolUse", "s", shell),
        (9, "afterShellExecution", "s", make),
        (9, "postToolUse", "s", shell),
    )

    tools = nodes(read(cursor, path)[0], "tool_call")

    found = {tool.attributes["gen_ai.tool.call.arguments"]: tool.duration for tool in tools}
    assert found == {"ls": 2e9, "make": 9e9}


def test_clock_that_slips():
    """An end stamped before its start still ends its call, by the logged duration."""
    tool = {"tool_name": "Read", "duration_ms": 40}
    path = log((5.99, "preToolUse", "s", tool), (5.03, "postToolUse", "s", tool))

    (call,) = nodes(read(cursor, path)[0], "tool_call")

    assert (call.duration, call.estimated, call.outcome) == (40e6, True, "success")


def test_borrowed_duration_is_not_used():
    """An end with no start takes neither another tool's call nor its duration."""
    path = log(
        (0, "preToolUse", "s", {"tool_name": "Grep"}),
        (8, "postToolUse", "s", {"tool_name": "Read", "duration_ms": 8000}),
    )

    grep, unpaired = nodes(read(cursor, path)[0], "tool_call")

    assert (grep.outcome, grep.incomplete) == ("unknown", True)
    assert (unpaired.duration, unpaired.estimated) == (0, True)


@pytest.mark.parametrize(
    ("fields", "outcome", "error_type"),
    [
        ({"summary": "Aborted by user"}, "cancelled", None),
        ({"summary": "Aborted (core dumped)"}, "failed", "tool_error"),
        ({"error_class": "no such file: /home/dev/plan.txt"}, "failed", "tool_error"),
    ],
)
def test_failures(fields, outcome, error_type):
    """An interruption is no failure, and free text never becomes the class of one."""
    path = log((0, "postToolUseFailure", "s", {"tool_name": "Read"} | fields))

    (tool,) = nodes(read(cursor, path)[0], "tool_call")

    assert (tool.outcome, tool.error_type) == (outcome, error_type)


@pytest.mark.parametrize(
    ("before", "second"),
    [
        ([(1, "subagentStart", "b")], 2),
        ([(1, "sessionStart", "new")], 2),
        ([(1, "subagentStop", "a")], 2),
        ([], 3600),
    ],
    ids=["two possible parents", "a session of its own", "already stopped", "much later"],
)
def test_session_is_not_given_to_a_doubtful_subagent(before, second):
    """Calls keep a trace of their own unless one session has a subagent waiting for them."""
    path = log(
        (0, "sessionStart", "a"),
        (0, "sessionStart", "b"),
        (1, "subagentStart", "a"),
        *before,
        (second, "preToolUse", "new", {"tool_name": "Read"}),
    )

    assert outline(replayed(path).spans)[-2:] == ["invoke_agent cursor", "  execute_tool Read"]


def test_resumed_session_is_a_new_task():
    """Work after a session's end cannot change the task that may have been sent."""
    path = log((0, "sessionStart", "s"), (1, "sessionEnd", "s"), (9, "preToolUse", "s"))

    tasks, _ = read(cursor, path)

    assert [(task.session, task.finished) for task in tasks] == [("s", True), ("s", False)]
    assert tasks[0].root.key != tasks[1].root.key


def test_what_is_left_out_is_counted():
    """Unknown events are counted, and a line with no usable time is named."""
    path = log(
        (0, "sessionStart", "s"), (1, "brainToolUse", "s"), (2, "preToolUse", "s", {"ts": "soon"})
    )

    _, diagnostics = read(cursor, path)

    assert diagnostics.skipped == {"Cursor records of type brainToolUse": 1}
    assert [(problem.line, problem.cause[:3]) for problem in diagnostics.problems] == [(3, "ts:")]
