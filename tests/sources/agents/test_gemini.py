import json
from pathlib import Path

import pytest

from otel_bridge.sources.gemini import SOURCE
from tests.sources.agents.logs import AGENTS, events, finished, ids, iso, outcomes, spans_of
from tests.sources.reading import label, write
from tests.support.otlp import outline, totals, with_role
from tests.support.run import replayed

TOUCH = {"$set": {"lastUpdated": iso(0)}}


def header(session="s1", at=0, kind="main"):
    return {"sessionId": session, "projectHash": "ab12", "startTime": iso(at), "kind": kind}


def said(id, at, text, type="user"):
    content = [{"text": text}] if type in ("user", "gemini") else text
    return {"id": id, "timestamp": iso(at), "type": type, "content": content}


def reply(id, at, text="", *tools, output=None):
    output = output or (30 if tools or not text else len(text.split()))
    tokens = {"input": 100, "cached": 60, "tool": 2, "output": output, "thoughts": 5}
    message = said(id, at, text, "gemini") | {"model": "gemini-2.5-pro", "tokens": tokens}
    return message | ({"toolCalls": list(tools)} if tools else {})


def tool(id, at, output, name="run_shell_command", status="success", **more):
    result = [{"functionResponse": {"id": id, "name": name, "response": {"output": output}}}]
    about = {"id": id, "name": name, "args": {"command": "make test"}, "result": result}
    return about | {"status": status, "timestamp": iso(at)} | more


OPENING = [header(), said("u1", 1, "Run the tests"), TOUCH]


def test_sample():
    """Repeated messages count once, and the subagent stands under the call that names it."""
    spans = replayed(AGENTS / "gemini").spans

    assert totals(spans) == (6, 3, 252, 0, 360, 128)
    assert outline(spans)[:7] == [
        "invoke_agent gemini shop",
        "  chat gemini-2.5-pro",
        "  execute_tool run_shell_command make test ERROR",
        "  chat gemini-2.5-pro",
        "  execute_tool invoke_agent",
        "    invoke_agent generalist",
        "      chat gemini-2.5-pro",
    ]
    assert {span.attributes["agentic.project"] for span in with_role(spans, "task")} == {"shop"}


def test_rewound_calls_count():
    """A rewind takes messages out of the conversation, but they were paid for."""
    log = [*OPENING, reply("g1", 2, "Done"), {"$rewindTo": "u1"}, {"$set": {"messages": []}}]

    assert totals(spans_of(log)) == (1, 0, 42, 0, 60, 6)


@pytest.mark.parametrize("form", ["set", "patch"])
def test_compaction_invents_no_work(form):
    """The prompts and replies that it writes anew become neither tasks nor calls."""
    retold = [
        said("c1", 5, "<state_snapshot>so far</state_snapshot>"),
        said("c2", 5, "Got it. Thanks for the additional context!", "gemini"),
        said("c3", 5, "Run the tests"),
        said("c4", 5, "Done", "gemini"),
    ]
    forms = {"set": [{"$set": {"messages": retold}}], "patch": [*retold, {"$patch": {}}]}
    later = [said("u2", 6, "Again"), TOUCH, reply("g2", 7, "Done")]

    spans = spans_of([*OPENING, reply("g1", 2, "Done"), TOUCH, *forms[form], *later])

    assert outcomes(spans, "task") == outcomes(spans, "model_call") == ["success"] * 2
    assert events(spans) == ["agentic.compaction"]


@pytest.mark.parametrize("form", ["set", "patch"])
def test_a_history_that_is_logged_anew(form):
    """Shortening old tool output does that in mid-task. The copied prompts start no tasks."""
    first = [*OPENING, reply("g1", 2, "Done"), TOUCH, said("u2", 3, "Again"), TOUCH]
    first += [reply("g2", 4, "", tool("t1", 5, "ok")), TOUCH]
    copies = [
        said("c1", 6, "Run the tests"),
        said("c2", 6, "Done", "gemini"),
        said("c3", 6, "Again"),
        said("c4", 6, "", "gemini"),
    ]
    forms = {"set": {"messages": copies}, "patch": {"removeIds": ["u1", "g1", "u2", "g2"]}}
    again = [*(line for copy in copies for line in (copy, TOUCH)), {f"${form}": forms[form]}]

    spans = spans_of([*first, *again, reply("g3", 7, "Done"), TOUCH])

    assert outcomes(spans, "task") == ["success"] * 2
    assert ids(spans) == ids(spans_of([*first, reply("g3", 7, "Done"), TOUCH]))


def test_resumed_document():
    """Resuming copies an older document to a file of lines; ids hold, and calls count once."""
    messages = [said("u1", 1, "Run the tests"), reply("g1", 2, "Done")]
    Path("logs").mkdir()
    Path("logs/old.json").write_text(json.dumps(header() | {"messages": messages}, indent=2))
    before = spans_of()

    after = spans_of([header(), *messages, said("u2", 3, "Again"), reply("g2", 4, "Done")])

    assert (totals(before)[0], totals(after)[0]) == (1, 2)
    assert ids(before) < ids(after)


def test_half_written_document():
    """A document that is caught while it is rewritten is reported as Gemini CLI's, and damaged."""
    whole = json.dumps(header() | {"messages": [said("u1", 1, "Run the tests")]}, indent=2)
    Path("chat.json").write_text(whole[:-30])

    assert "not valid JSON" in str(replayed("chat.json").summary["problems"])


@pytest.mark.parametrize(
    ("output", "status", "outcome"),
    [
        ("Output: no\nExit Code: 2\nProcess Group PGID: 7", "success", "nonzero_exit"),
        ("Output: ok\nError: (none)\nExit Code: 0\nSignal: 0", "success", "success"),
        (
            "Output: the log says\nExit Code: 1\nand more\nProcess Group PGID: 7",
            "success",
            "success",
        ),
        ("Command was automatically cancelled because it exceeded", "success", "timeout"),
        ("[Operation Cancelled]", "cancelled", "cancelled"),
        ("No such folder", "error", "tool_error"),
    ],
)
def test_commands(output, status, outcome):
    """A command's own exit code outweighs its status, and a masked later copy changes nothing."""
    first, masked = (
        reply("g1", 2, "", tool("t1", 3, text, status=status)) for text in (output, "")
    )

    spans = spans_of([*OPENING, first, {"$set": {"messages": [masked]}}])

    assert outcomes(spans, "tool_call") == [outcome]


@pytest.mark.parametrize(
    ("last", "done", "outcome"),
    [
        (reply("g1", 2, "All of them pass."), True, "success"),
        (reply("g1", 2, "I will run them.", output=30), False, "success"),
        (reply("g1", 2), False, "unknown"),
        (said("i1", 2, "Request cancelled.", "info"), True, "cancelled"),
        (said("e1", 2, "[API Error: quota (status: 429)]", "error"), True, "api_error"),
    ],
)
def test_endings(last, done, outcome):
    """A reply with more tokens than its text has asked for a tool, which is not logged yet."""
    assert finished(SOURCE, [*OPENING, last]) == [done]
    assert outcomes(spans_of([*OPENING, last]), "task") == [outcome]


def test_subagent_whose_call_is_not_logged():
    """It stands under the prompt that was being worked on."""
    write("logs/s1/a1.jsonl", [header("a1", 3, "subagent"), said("u2", 3, "Look"), reply("g2", 4)])

    spans = spans_of([*OPENING, reply("g1", 2)])

    assert (len(with_role(spans, "task")), len(with_role(spans, "dispatch"))) == (1, 1)


def test_older_subagent_that_gave_up():
    """With no id it is matched by time, and it failed though its call's status is success."""
    output = "Subagent 'investigator' finished.\nTermination Reason: MAX_TURNS\nResult:\n"
    call = reply("g1", 2, "", tool("t1", 9, output, "investigator"))
    child = [header("s1", 3, "subagent"), said("u2", 3, "Look"), reply("g2", 4)]

    assert "    invoke_agent investigator ERROR" in outline(spans_of([*OPENING, call], child))


def test_mcp_tool():
    """The server is named only in the name that is shown to the user."""
    call = tool("t1", 3, "ok", "mcp_wiki_find", displayName="find (wiki MCP Server)")

    (span,) = with_role(spans_of([*OPENING, reply("g1", 2, "", call)]), "tool_call")

    assert span.attributes["agentic.mcp.server"] == "wiki"


def test_early_qwen_code_is_not_claimed():
    """It wrote the same document, with its own name for the model's messages."""
    document = header() | {"messages": [said("u1", 1, "Hello"), said("q1", 2, "Hello", "qwen")]}

    assert label(SOURCE, write("chat.json", [document])) is None
