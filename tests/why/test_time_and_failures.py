import json
from collections import Counter

import pytest

from otel_bridge.model.failures import CLASSES
from tests.support.data import SAMPLES, corpus
from tests.support.otlp import points_in, spans_in, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript
from tests.why.support import seconds, spans_for, values

INFERRED, CLASS = "otel_bridge.wait.inferred", "agentic.error.class"


def test_every_source_adds_up_and_is_classed():
    """The parts of each run make its duration, and few failures are of no known class."""
    spans = replayed(corpus(""), SAMPLES).spans

    for span in (*with_role(spans, "task"), *with_role(spans, "dispatch")):
        parts = seconds(span).values()
        assert sum(parts) == pytest.approx((span.end - span.start) / 1e9, abs=1e-6)
        assert min(parts, default=0) >= 0
    assert all((span.attributes.get(CLASS) in CLASSES) == span.error for span in spans)
    classes = Counter(s.attributes[CLASS] for s in with_role(spans, "tool_call") if s.error)
    assert 0 < classes["other"] <= classes.total() / 10


@pytest.mark.parametrize(
    ("tool", "parts", "inferred"),
    [
        ("AskUserQuestion", {"person": 500}, None),
        ("ExitPlanMode", {"person": 500}, None),
        ("WebFetch", {"person": 380, "tools": 120}, True),
        ("Bash", {"tools": 500}, None),
    ],
)
def test_a_long_call(logs, tool, parts, inferred):
    """A question is a person's time, and a call that outlasts its tool is guessed to be."""
    session = Transcript().user().tool(tool, "toolu_1", after=500).answer()

    (task,) = with_role(spans_for(logs, session), "task")

    assert (seconds(task), task.attributes.get(INFERRED)) == ({"model": 2, **parts}, inferred)


def test_a_call_in_line_behind_a_slow_one_is_no_wait(logs):
    """A read that was asked for with a long command ends only after it."""
    session = Transcript().user().call("Bash", "toolu_1").call("Read", "toolu_2", after=0)
    session.result("toolu_1", after=200).result("toolu_2").answer()

    (task,) = with_role(spans_for(logs, session), "task")

    assert seconds(task) == {"model": 2, "tools": 201}


def test_parallel_agents_count_once(logs):
    """While one agent waits for a person and the other works, the task is at work."""
    main = Transcript().user().call("Agent", "toolu_a").call("Agent", "toolu_b", after=0)
    asking = main.subagent("a").user(after=0).tool("AskUserQuestion", "toolu_1", after=100).answer()
    working = main.subagent("b").user(after=0).tool("Bash", "toolu_2", after=60).answer()
    main.result("toolu_b", detail={"agentId": "b"}, after=62)
    main.result("toolu_a", detail={"agentId": "a"}, after=40).answer()

    spans = spans_for(logs, main, asking, working)

    assert seconds(with_role(spans, "task")[0]) == {"model": 5, "tools": 60, "person": 39}
    assert {"model": 2, "person": 100} in map(seconds, with_role(spans, "dispatch"))


@pytest.mark.parametrize(
    ("tool", "said", "kind"),
    [
        ("Bash", "Exit code 2\nPermission denied: not found, timeout", "command_exit"),
        ("Bash", "Exit code 127\nsh: pytest: command not found", "not_found"),
        ("Bash", "Exit code 143\nCommand timed out after 2m", "timeout"),
        ("Bash", "This command requires approval", "permission"),
        ("Edit", "String to replace not found in file.\nString: rate limit", "edit_mismatch"),
        ("Write", "File has not been read yet.", "not_read"),
        ("Read", "File does not exist: /app/timeout.py", "not_found"),
        ("WebFetch", "Request failed with status code 429", "rate_limit"),
        ("WebFetch", "getaddrinfo ENOTFOUND docs", "network"),
        ("mcp__a__b", "x is not a function", "other"),
    ],
)
def test_classes(logs, tool, said, kind):
    """The class is there with no content, beside the same error.type as ever."""
    given = {"command": "make"} if tool == "Bash" else {}
    session = Transcript().user().tool(tool, "toolu_1", given, content=said, error=True).answer()

    spans = spans_for(logs, session, options=("--content", "none"))

    assert values(spans, "tool_call", CLASS) == [kind]
    assert values(spans, "tool_call", "error.type") == ["tool_error"]


def test_show_opens_with_why():
    """The corpus's slowest transcript is two web calls that nobody approved."""
    output = cli("show", "ff70efd0", corpus("claude-code")).stdout

    opening = " ".join(output.partition("\n\n")[0].split())
    assert "It took 1h 54m: 1h 49m waiting for a person" in opening
    assert "most likely waited" in opening
    assert opening.count("Allow safe tools in advance") == 1


@pytest.mark.parametrize("limit", [None, 200])
def test_messages_are_json_however_long(logs, monkeypatch, limit):
    """The text inside is cut, and the JSON around it is whole."""
    if limit:
        monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", str(limit))
    prompt = 'say "é"\n' * 3000
    session = Transcript().user(prompt).answer("Done")

    (task,) = with_role(spans_for(logs, session, options=("--content", "full")), "task")

    (asked,) = json.loads(task.attributes["gen_ai.input.messages"])
    assert asked["role"] == "user"
    assert prompt.startswith(asked["parts"][0]["content"])
    assert (limit or 8192) - 5 < len(task.attributes["gen_ai.input.messages"]) <= (limit or 8192)
    assert json.loads(task.attributes["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "Done"}],
            "finish_reason": "stop",
        }
    ]
    assert "gen_ai.input.messages" not in replayed(logs).text


def test_a_wait_is_no_tool_time_anywhere(logs):
    """The usage report, a query and the metrics all give what the time split gives."""
    session = Transcript().user().call("Edit", "toolu_1", {"file_path": "a.py"})
    session.result("toolu_1", after=300).answer().save(logs)

    cli("replay", logs, "--out", "out", "--signals", "traces,metrics")
    (used,) = json.loads(cli("report", logs, "--kind", "usage", "--json").stdout)["tools"]
    groups = json.loads(cli("query", logs, "--by", "tool", "--json").stdout)["groups"]

    timed = [p for p in points_in("out") if p.name == "agentic.duration.seconds"]
    assert seconds(with_role(spans_in("out"), "task")[0])["tools"] == 15
    assert used["total_duration_ms"] == sum(g["tool_duration_ms"] or 0 for g in groups) == 15_000
    assert sum(p.value for p in timed if p.labels["role"] == "tool_call") == 15


def test_a_slow_hook_is_no_wait(logs):
    """Its time is logged, so it is not guessed to be a person's too."""
    hook = {"type": "hook_success", "hookEvent": "PreToolUse", "durationMs": 90_000}
    session = Transcript().user().call("Edit", "toolu_1", {"file_path": "a.py"})
    session.add("attachment", after=90, attachment=hook, toolUseID="toolu_1")

    spans = spans_for(logs, session.result("toolu_1").answer())

    assert values(spans, "task", "agentic.findings") == [["slow_hook"]]
    assert "person" not in seconds(with_role(spans, "task")[0])
