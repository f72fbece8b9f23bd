"""Codex turns, tools and stages."""

import json
from pathlib import Path

import pytest

from otel_bridge.sources import codex
from otel_bridge.sources.codex.reader import NO_TIMES
from tests.sources.reading import label, nodes, read, write
from tests.sources.rollouts import Rollout, family, stamp
from tests.support.data import SAMPLES, assert_golden, corpus
from tests.support.otlp import outline, totals, with_role
from tests.support.run import replayed


def test_corpus_totals():
    """Real rollouts give the calls and tokens that were counted independently."""
    run = replayed(corpus("codex"))

    assert totals(run.spans) == (66, 167, 364_695, 0, 1_908_992, 12_281)
    assert len(with_role(run.spans, "dispatch")) == 2


def test_golden():
    """A thread, its subagent and its fork give the recorded spans."""
    for rollout in family():
        rollout.write()

    assert_golden("codex", replayed("logs", "--content", "full").golden())


def test_usual_places():
    """Live and archived rollouts are looked for under CODEX_HOME, else the home folder."""
    home = Path("/home/dev")

    assert codex.usual_places(home, home, {})[0] == home / ".codex/sessions"
    assert codex.usual_places(home, home, {"CODEX_HOME": "/c"}) == [
        Path("/c/sessions"),
        Path("/c/archived_sessions"),
    ]


def test_other_formats_are_not_claimed():
    """No sample of another format, nor Codex's own prompt history, is taken for a rollout."""
    history = write("history.jsonl", [{"session_id": "a", "ts": 1780000000, "text": "hello"}])
    others = [history, *(path for path in SAMPLES.rglob("*") if path.is_file())]

    assert [path for path in others if label(codex, path)] == []


def test_paginated_prompts():
    """A UserMessage item is the prompt, and injected user messages split no turn."""
    log = Rollout(history_mode="paginated").begin().message("user", "<environment_context>x")
    log.done("UserMessage", content=[{"type": "text", "text": "Rename it"}]).shell("one")
    log.message("user", "<subagent_notification>x").message("user", "Unmarked context").answer()

    (task,) = with_role(replayed(log.write(), "--content", "full").spans, "task")

    assert task.attributes["input.value"] == "Rename it"
    assert task.attributes["agentic.task.type"] == "prompt"


def test_messages_typed_during_a_turn():
    """A prompt in both its forms is one prompt, and any other message is an event."""
    log = Rollout().prompt("One").done("UserMessage", content=[{"text": "One"}])
    log.event("user_message", message="Two").shell("a").event("user_message", message="Three")

    (task,), _ = read(codex, log.answer().write())

    assert task.root.attributes["input.value"] == "One"
    assert [event.attributes["input.value"] for event in task.root.events] == ["Two", "Three"]


def test_turns_without_markers():
    """Old rollouts are split at prompts, and only the next prompt finishes a turn."""
    log = Rollout(ids="none").prompt("One").shell("a").answer()
    log.now += 3600
    tasks, _ = read(codex, log.prompt("Two", model="gpt-5").answer().write())

    assert [(task.finished, task.root.outcome) for task in tasks] == [
        (True, "success"),
        (False, "unknown"),
    ]
    assert tasks[0].root.duration == 3 * 10**9
    assert [call.name for call in nodes(tasks, "model_call")] == ["gpt-5.4", "gpt-5.4", "gpt-5"]


def test_oldest_format():
    """Bare items give turns and tools in order, with every time marked as a guess."""

    def user(text):
        return {"type": "message", "role": "user", "content": [{"text": text}]}

    result = json.dumps({"output": "no", "metadata": {"exit_code": 2, "duration_seconds": 1.5}})
    records = [
        {"id": "thread", "timestamp": stamp(0), "instructions": None},
        {"record_type": "state"},
        user("<environment_context><cwd>/home/dev/shop</cwd></environment_context>"),
        user("Run the tests"),
        {"type": "function_call", "name": "shell", "call_id": "a", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": result},
        user("<b>Again</b>"),
    ]
    spans = replayed(write("old.jsonl", records)).spans

    assert outline(spans) == [
        "invoke_agent codex shop",
        "  execute_tool shell ERROR",
        "invoke_agent codex shop",
    ]
    assert all(span.attributes["otel_bridge.time.estimated"] for span in spans)
    assert {span.attributes["agentic.project"] for span in with_role(spans, "task")} == {"shop"}
    assert read(codex, "old.jsonl")[1].remarks == {NO_TIMES}


@pytest.mark.parametrize(
    ("name", "output", "outcome", "code"),
    [
        ("exec_command", "Process exited with code 0\nOutput:\nExit code: 1", "success", 0),
        ("exec_command", "Chunk ID: 1\nProcess exited with code -1\nOutput:\n", "failed", -1),
        (
            "exec_command",
            "Process running with session ID 4\nOutput:\nExit code: 1",
            "success",
            None,
        ),
        ("shell_command", "Exit code: 124\nWall time: 10 seconds\nOutput:\n", "failed", 124),
        ("shell", '{"output": "aborted", "metadata": {"exit_code": 3}}', "failed", 3),
        ("shell", "exec command rejected by user", "cancelled", None),
        ("exec_command", "Wall time: 2.0 seconds\naborted by user", "cancelled", None),
        ("shell", "words with no code", "unknown", None),
        ("apply_patch", "apply_patch verification failed: no such file", "failed", None),
        ("apply_patch", "patch rejected by user", "cancelled", None),
        ("spawn_agent", "Too many agents", "failed", None),
        ("view_image", [{"type": "input_image", "image_url": "data:"}], "success", None),
        ("read_file", {"content": "gone", "success": False}, "failed", None),
        ("exec", [{"text": "Script failed\nOutput:\n"}], "failed", None),
        ("mcp__docs__find", "Exit code: 1", "unknown", None),
    ],
)
def test_outcome_from_output(name, output, outcome, code):
    """An outcome is read from Codex's own wording, never from what the command printed."""
    tasks, _ = read(codex, Rollout().prompt().tool(name, "a", output).answer().write())

    (tool,) = nodes(tasks, "tool_call")
    assert (tool.outcome, tool.attributes.get("process.exit.code")) == (outcome, code)


@pytest.mark.parametrize(
    ("kind", "fields", "outcome"),
    [
        ("exec_command_end", {"exit_code": 2}, "failed"),
        ("exec_command_end", {"exit_code": -1, "status": "declined"}, "cancelled"),
        ("patch_apply_end", {"success": False}, "failed"),
        ("mcp_tool_call_end", {"result": {"Ok": {"isError": True}}}, "failed"),
        ("mcp_tool_call_end", {"result": {"Ok": {"content": []}}}, "success"),
        ("mcp_tool_call_end", {"result": {"Err": "user cancelled MCP tool call"}}, "cancelled"),
    ],
)
def test_outcome_from_end_event(kind, fields, outcome):
    """A record of how a call ended decides its outcome."""
    log = Rollout().prompt().call("any", "a").event(kind, call_id="a", **fields)
    tasks, _ = read(codex, log.output("a", "text").answer().write())

    assert [tool.outcome for tool in nodes(tasks, "tool_call")] == [outcome]


def test_exit_code_beats_status():
    """A command that exits non-zero has failed, though its end event calls it completed."""
    log = Rollout().prompt().call("exec_command", "a")
    log.event("exec_command_end", call_id="a", status="completed").output("a", "Exit code: 2")

    (tool,) = nodes(read(codex, log.answer().write())[0], "tool_call")

    assert (tool.outcome, tool.attributes["process.exit.code"]) == ("failed", 2)


@pytest.mark.parametrize(
    ("output", "lines"),
    [("Success", 2), ("apply_patch verification failed", None), ("patch rejected by user", None)],
)
def test_lines_added(output, lines):
    """Only a patch that was applied has added lines."""
    log = Rollout().prompt().tool("apply_patch", "a", output, {"input": "@@\n+one\n+two"})

    (tool,) = nodes(read(codex, log.answer().write())[0], "tool_call")

    assert tool.attributes.get("agentic.tool.lines_added") == lines


def test_namespaced_mcp_tool():
    """A tool in an MCP namespace gets the same name as in older logs."""
    log = Rollout().prompt().call("find", "a", namespace="mcp__docs__").output("a", "")

    (tool,) = nodes(read(codex, log.answer().write())[0], "tool_call")

    assert (tool.name, tool.attributes["agentic.mcp.server"]) == ("mcp__docs__find", "docs")


def test_calls_made_by_a_script():
    """Commands that a script ran stand under it, with their own outcomes."""
    log = Rollout().prompt().item("custom_tool_call", name="exec", call_id="a", input="run()")
    log.done("CommandExecution", id="exec-1", exit_code=1, status="failed")
    log.done("McpToolCall", id="exec-2", server="docs", tool="find", status="completed")
    log.item("custom_tool_call_output", call_id="a", output=[{"text": "Script completed"}]).end()

    assert outline(replayed(log.write()).spans)[1:] == [
        "  execute_tool exec",
        "    execute_tool exec_command ERROR",
        "    execute_tool mcp__docs__find",
    ]


def scripted(code, *reports, printed="", **header):
    log = Rollout(**header).prompt().item("custom_tool_call", name="exec", call_id="a", input=code)
    for report in reports:
        log.done(**report)
    output = [{"text": "Script completed\nOutput:\n"}, {"text": printed}]
    return log.item("custom_tool_call_output", call_id="a", output=output).end().write()


def test_a_script_whose_commands_have_no_records():
    """It is named, judged and searched for risks by the commands that it spells out."""
    code = 'await tools.exec_command({cmd:"cd \\"a b\\"\\ngit push -f"})'
    printed = '{"chunk_id":"a1","wall_time_seconds":0.1,"exit_code":1,"output":"rejected"}'

    run = replayed(scripted(code, printed=printed))

    assert outline(run.spans)[1:] == ["  execute_tool exec git push ERROR"]
    assert "force_push" in run.text


def test_a_command_that_a_script_only_mentions():
    """Neither a string nor a comment was run."""
    code = """// {cmd: "git push -f"}
    text('{cmd: "git push -f"}'); await tools.exec_command({"cmd": `ls`})"""

    assert outline(replayed(scripted(code)).spans)[1:] == ["  execute_tool exec ls"]


@pytest.mark.parametrize("paginated", [False, True])
def test_a_scripts_command_counts_once(paginated):
    """Where it has a record of its own, or will have, the script is not named after it."""
    report = {"type": "CommandExecution", "id": "exec-1", "command": ["zsh", "-lc", "make"]}
    code = 'await tools.exec_command({cmd:"make"})'
    path = scripted(code, history_mode="paginated") if paginated else scripted(code, report)

    assert outline(replayed(path).spans)[1] == "  execute_tool exec"


def test_a_scripts_patch_and_search():
    """The patch has its files and added lines, and the search is a call."""
    changes = {
        "/src/a.py": {"type": "update", "unified_diff": "@@ -1 +1,2 @@\n a\n+b\n"},
        "/src/.env": {"type": "add", "content": "A=1\nB=2\n"},
    }
    patch = {"type": "FileChange", "id": "exec-1", "status": "completed", "changes": changes}
    search = {"type": "Extension", "id": "exec-2", "kind": "web.search", "query": "coupons"}

    _, edit, web = nodes(read(codex, scripted("run()", patch, search))[0], "tool_call")

    noted = ("file_type", "lines_added", "sensitive_file")
    assert [edit.attributes[f"agentic.tool.{name}"] for name in noted] == ["py", 3, "env_file"]
    assert (web.name, web.outcome) == ("web_search", "success")


def test_stages_follow_what_scripts_did():
    """A long task whose every call is a script is parted where its commands change."""
    log = Rollout().prompt()
    for n, line in enumerate(["ls"] * 12 + ["pytest"] * 12):
        log.item("custom_tool_call", name="exec", call_id=f"c{n}", input="run()")
        log.done("CommandExecution", id=f"exec-{n}", command=["zsh", "-lc", line], exit_code=0)
        log.item("custom_tool_call_output", call_id=f"c{n}", output="Script completed").count()

    stages = with_role(replayed(log.answer().write()).spans, "stage")

    assert sorted(stage.name.split()[-1] for stage in stages) == ["explore", "verify"]


@pytest.mark.parametrize(
    ("words", "command"),
    [
        (["C:\\Program Files\\PowerShell\\7\\pwsh.exe", "-NoProfile", "-Command", "make"], "make"),
        (["python3", "-c", "import os; make"], "python"),
        (["grep", "a; git push", "notes.md"], "grep"),
    ],
)
def test_a_command_given_as_words(words, command):
    """Only a shell takes its last word as a line of commands."""
    log = Rollout().prompt().tool("shell", "a", "ok", {"command": words}).answer()

    (tool,) = nodes(read(codex, log.write())[0], "tool_call")

    assert tool.attributes["agentic.tool.command"] == command


def test_reused_ids_stay_apart():
    """Turn numbers and call ids that recur, within a thread or across threads, lose nothing."""
    for name in ("one", "two"):
        Rollout(name, ids="numbers").prompt().shell("call_0").shell("call_0").answer().write()

    assert totals(replayed("logs").spans)[:2] == (6, 4)


def test_stages():
    """Plan mode and the item in progress become stages, which are numbered and not titled."""
    log = Rollout().prompt(mode="plan").answer().prompt()
    log.plan("p1", "in_progress", "pending").shell("a").plan("p2", "completed", "in_progress")
    run = replayed(log.plan("p3", "completed", "completed").answer().write())

    assert [line for line in outline(run.spans) if "chat" not in line] == [
        "invoke_agent codex shop",
        "  stage plan",
        "invoke_agent codex shop",
        "  execute_tool update_plan",
        "  stage todo-1",
        "    execute_tool exec_command make test",
        "    execute_tool update_plan",
        "  stage todo-2",
        "    execute_tool update_plan",
    ]
    assert "Step" not in run.text


def test_interrupt_is_no_failure():
    """An interrupted turn and the call it cut off are cancelled."""
    log = Rollout().prompt().call("exec_command", "a")
    spans = replayed(log.event("turn_aborted", turn_id=log.turn_id).write()).spans

    assert [(span.attributes["agentic.outcome"], span.error) for span in spans] == [
        ("cancelled", False)
    ] * 2


def test_error_fails_a_turn_unless_it_recovers():
    """Only an error that no response follows fails the turn."""
    log = Rollout().prompt().event("error", message="Try later").answer().prompt()
    log.event("error", codex_error_info={"http_connection_failed": {"http_status_code": 502}})
    tasks, _ = read(codex, log.end().write())

    assert [task.root.error_type for task in tasks] == [None, "http_connection_failed"]
    assert [task.root.outcome for task in tasks] == ["success", "failed"]


def test_crash_then_resume():
    """A turn that never ended is finished by the next, and claims no outcome."""
    log = Rollout().prompt().call("exec_command", "a").prompt().answer()
    task = read(codex, log.write())[0][0]

    assert task.finished
    assert [(node.outcome, node.incomplete) for node in task.root.walk()] == [("unknown", True)] * 2


def test_what_is_left_out_is_counted():
    """Shell escapes and unknown records make no span and no fault, whatever fields they have."""
    log = Rollout().begin().message("user", "<user_shell_command>ls").end()
    log.add("hologram", name={"a": 1}).event("new_thing", info=[1]).event("not a type name")
    tasks, diagnostics = read(codex, log.write())

    assert (tasks, diagnostics.unreadable) == ([], 0)
    assert diagnostics.skipped == {
        "Codex turns with no prompt and no work": 1,
        "Codex records of type hologram": 1,
        "Codex records of type new_thing": 1,
        "Codex records of type unknown": 1,
    }


def test_bad_fields_are_named():
    """A bad time or count is reported by line, and the tokens that can be saved are."""
    log = Rollout().prompt().count().count().count().end()
    log.records[5]["timestamp"] = "01/02/2026"
    log.records[6]["payload"]["info"]["total_token_usage"]["input_tokens"] = "many"
    tasks, diagnostics = read(codex, log.write())

    assert [problem.line for problem in diagnostics.problems] == [6, 7]
    assert "ambiguous date" in diagnostics.problems[0].cause
    assert "input_tokens" in diagnostics.problems[1].cause
    assert tasks[0].root.attributes["agentic.tokens.input"] == 3000
