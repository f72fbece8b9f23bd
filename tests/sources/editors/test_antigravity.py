import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from otel_bridge.conformance.trial import PATIENT
from tests.sources.agents.logs import iso, outcomes
from tests.sources.editors.test_all import real
from tests.sources.reading import write
from tests.support.otlp import spans_in, totals, with_role
from tests.support.run import cli, replayed

STORE = "antigravity/conversations/18ee78b4-4643-45db-85df-8abd89b51b1b.db"


def step(index, type, content="", at=None, **more):
    source = "SYSTEM" if "MESSAGE" in type else "MODEL"
    about = {"step_index": index, "source": source, "type": type, "status": "DONE"}
    return about | {"created_at": iso(at or index), "content": content} | more


def response(index, tool=None, at=None, **args):
    asked = [{"name": tool, "args": args}] if tool else []
    used = {"model": "gemini-3.5-flash-high", "input_tokens": 5, "cache_read_tokens": 60}
    return step(index, "PLANNER_RESPONSE", "Done", at, tool_calls=asked, output_tokens=2, **used)


def save(name, *steps):
    write(f"brain/{name}/.system_generated/logs/transcript.jsonl", steps)


def test_inferred_tokens_are_marked():
    """Just the calls whose tokens come from the store are, and the model is named by its label."""
    calls = with_role(replayed(real("antigravity"), "--settle", 0).spans, "model_call")

    marked = [call for call in calls if "otel_bridge.usage.inferred" in call.attributes]
    assert marked == [call for call in calls if "gen_ai.usage.output_tokens" in call.attributes]
    assert {call.name for call in marked if "agentic.cost.usd" in call.attributes} == {
        "chat gemini-3.1-pro"
    }


@pytest.mark.parametrize(
    ("command", "said"),
    [("query", True), ("query --agent roo", False), ("query --since 1d", False), ("now", False)],
)
def test_the_remark_on_inferred_tokens(command, said):
    """It is only in answers that have a part in Antigravity's work."""
    printed = cli(*command.split(), real("antigravity"), real("cline")).stdout

    assert ("Antigravity does not publish" in printed) == said


def test_damaged_step():
    """It is reported, and the store's other steps count without a transcript."""
    shutil.copyfile(real(STORE), "a.db")
    with closing(sqlite3.connect("a.db")) as db, db:
        db.execute("UPDATE steps SET metadata = x'ffff' WHERE idx = 4")

    run = replayed("a.db", "--settle", 0)

    assert (totals(run.spans)[::5], run.summary["unreadable"]) == ((3, 846), 1)


def test_newer_transcript():
    """It has tokens of its own, and one type for the results of all tools."""
    work = [response(1, "run_command", CommandLine='"make"')]
    work += [
        step(2, "GENERIC", "Command exited with code 1."),
        response(3, "read_file", Path=".env"),
    ]
    save("c1", step(0, "USER_INPUT"), *work, step(4, "GENERIC", status="ERROR"), response(5))

    spans = replayed("brain").spans

    assert totals(spans) == (3, 2, 15, 0, 180, 6)
    assert outcomes(spans, "tool_call") == ["nonzero_exit", "tool_error"]
    assert with_role(spans, "tool_call")[1].attributes["agentic.tool.sensitive_file"] == "env_file"


def test_subagent():
    """Its conversation is a dispatch, and the task is not finished until it has reported."""
    asked = response(1, "invoke_subagent", Subagents='[{"TypeName": "research"}]')
    made = step(2, "INVOKE_SUBAGENT", '{"conversationId": "c2"}')
    opening = [step(0, "USER_INPUT"), asked, made, response(3)]
    save("c1", *opening)
    save("c2", step(0, "USER_INPUT", at=2.5), response(1, at=3))
    assert replayed("brain", "--settle", PATIENT).spans == []

    save("c1", *opening, step(4, "SYSTEM_MESSAGE", "[Message] sender=c2 content="), response(5))
    spans = replayed("brain", "--settle", PATIENT).spans

    assert [run.name for run in with_role(spans, "dispatch")] == ["invoke_agent research"]
    assert len(with_role(spans, "task")) == 1


def test_rewind():
    """Steps that take the numbers of earlier ones are further work."""
    save("c1", step(0, "USER_INPUT"), response(1), step(0, "USER_INPUT", at=9), response(1, at=10))

    assert totals(replayed("brain").spans)[0] == 2


def test_tokens_in_a_new_place():
    """They are reported, and the other steps count."""
    save("a", step(1, "USER_INPUT", "Go"), response(2), step(3, "NOVEL", usage={"input": 5}))

    run = replayed("brain", "--settle", "0")

    assert "NOVEL has uncounted token usage" in str(run.summary["problems"])
    assert totals(run.spans)[0] == 1


def test_fork():
    """Its copies of steps name their conversation and count once, whichever is sent first."""
    shutil.copyfile(real(STORE), "fork.db")
    cli("replay", "fork.db", "--out", "out", "--settle", "0")
    cli("replay", real(STORE), "--out", "out", "--settle", "0")

    together = replayed("fork.db", real(STORE), "--settle", 0).spans

    assert totals(together) == totals(spans_in("out")) == (4, 0, 14_438, 0, 40_697, 851)
    assert {task.attributes["session.id"] for task in together} == {Path(STORE).stem}


def message(*fields):
    """A protobuf message of numbers, texts and messages, each after its field's number."""

    def varint(n):
        return bytes([n & 127 | 128]) + varint(n >> 7) if n > 127 else bytes([n])

    return b"".join(
        varint(n << 3) + varint(v) if type(v) is int else varint(n << 3 | 2) + varint(len(v)) + v
        for n, v in fields
    )


def test_store_with_no_transcript(home):
    """It has the tools too, and is found where the server for editors keeps it."""
    tool = message((1, b"call_1"), (2, b"run_command"), (3, b'{"CommandLine": "make"}'))
    result = message((2, message((1, b"The command exited with code 2."))))
    rows = [
        (14, [], (19, message((2, b"Build")))),
        (15, [], (20, message((1, b"I will build it."), (7, tool)))),
        (132, [(4, tool)], (140, result)),
        (15, [], (20, message((1, b"It fails.")))),
    ]
    (folder := home / ".gemini/antigravity-acp/conversations").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "c1.db")) as db, db:
        db.execute("CREATE TABLE steps (idx, step_type, status, metadata, step_payload)")
        for n, (kind, about, body) in enumerate(rows):
            metadata = message((1, message((1, 1_780_300_800 + n))), *about)
            db.execute(
                "INSERT INTO steps VALUES (?, ?, 3, ?, ?)", (n, kind, metadata, message(body))
            )

    spans = replayed("--strict").spans

    assert (outcomes(spans, "task"), outcomes(spans, "tool_call")) == (
        ["success"],
        ["nonzero_exit"],
    )


def test_chunks():
    """They repeat the transcript in pieces that end anywhere, and are no damage."""
    save("c1", step(0, "USER_INPUT"), *map(response, range(1, 9)))
    logs = Path("brain/c1/.system_generated/logs")
    whole = (logs / "transcript.jsonl").read_bytes()
    (logs / "chunks/transcript").mkdir(parents=True)
    for n in range(0, len(whole), 700):
        (logs / f"chunks/transcript/{n:08}.jsonl").write_bytes(whole[n : n + 700])

    run = replayed("brain", "--settle", 0)

    assert (totals(run.spans)[0], run.summary["unreadable"]) == (8, 0)


def test_result_that_is_not_logged():
    """The next result stays with its own call, and the task does not wait for the lost one."""
    both = response(1)
    both["tool_calls"] = [
        {"name": "view_file"},
        {"name": "run_command", "args": {"CommandLine": "make"}},
    ]
    failed = step(3, "GENERIC", "The command exited with code 1.")
    save("c1", step(0, "USER_INPUT"), both, failed, response(4, "view_file"), response(6))

    spans = replayed("brain", "--settle", PATIENT).spans

    assert outcomes(spans, "tool_call") == ["unknown", "nonzero_exit", "unknown"]


def test_commands_in_the_background():
    """Each ends with the exit code of its own message, or when a restart stops it."""
    steps = [step(0, "USER_INPUT")]
    for n in (2, 4, 6):
        told = f"Tool is running as a background task with task id: c1/task-{n}\nTask Description:"
        steps += [response(n - 1, "run_command", CommandLine="make")]
        steps += [step(n, "GENERIC", told, status="RUNNING")]
    ended = "[Message] sender=c1/task-4 content=Task finished:\n\nThe command exited with code 2."
    stopped = "[Message] sender=system content=All your background tasks have been stopped"
    steps += [step(7, "SYSTEM_MESSAGE", ended), response(8), step(9, "USER_INPUT", at=900)]
    save("c1", *steps, step(10, "SYSTEM_MESSAGE", stopped, at=900))

    spans = replayed("brain", "--settle", PATIENT).spans

    (task,) = with_role(spans, "task")
    assert outcomes(spans, "tool_call") == ["success", "nonzero_exit", "success"]
    assert (task.end - task.start) // 10**9 == 8


def test_store_of_the_server_for_editors():
    """The model is on the step and the folder beside the store, and a failed attempt counts."""
    used, lost = message((2, 100), (3, 10)), message((2, 100), (3, 4))
    about = [(1, message((1, 1_780_300_800))), (9, used), (24, message((8, b"gemini-3.5-flash")))]
    about += [(28, message((2, lost))), (28, message((2, used)))]
    Path("c1.meta").write_text('{"cwd": "/src/shop"}')
    with closing(sqlite3.connect("c1.db")) as db, db:
        db.execute("CREATE TABLE steps (idx, step_type, status, metadata, step_payload)")
        db.execute("CREATE TABLE trajectory_metadata_blob (data)")
        db.execute("INSERT INTO steps VALUES (0, 15, 3, ?, '')", [message(*about)])

    spans = replayed("c1.db", "--settle", 0).spans

    assert totals(spans) == (2, 0, 200, 0, 0, 14)
    assert {call.name for call in with_role(spans, "model_call")} == {"chat gemini-3.5-flash"}
    assert with_role(spans, "task")[0].attributes["agentic.project"] == "shop"


@pytest.mark.parametrize("tool", [None, "view_file"])
@pytest.mark.parametrize(("status", "outcome"), [("CANCELED", "cancelled"), ("ERROR", "api_error")])
def test_response_that_broke_off(status, outcome, tool):
    """Its status says how the call and the task ended, whatever text it had written."""
    save("c1", step(0, "USER_INPUT"), response(1, tool) | {"status": status})

    spans = replayed("brain", "--settle", 0).spans

    assert outcomes(spans, "task") == outcomes(spans, "model_call") == [outcome]
    assert outcomes(spans, "tool_call") == ["cancelled"] * bool(tool)


def test_cancelled_in_the_background():
    """A command that was stopped did not succeed."""
    began = step(2, "GENERIC", "Running with task id: c1/task-2", status="RUNNING")
    told = '[Message] sender=c1/task-2 content=Task id "c1/task-2" was canceled with result:\n'
    work = [response(1, "run_command", CommandLine="make"), began, step(3, "SYSTEM_MESSAGE", told)]
    save("c1", step(0, "USER_INPUT"), *work, response(4))

    assert outcomes(replayed("brain").spans, "tool_call") == ["cancelled"]


def test_prompt_that_no_person_typed():
    """Its task has the type background."""
    typed = step(1, "USER_INPUT", source="USER_EXPLICIT")
    save("a", typed, response(2), step(3, "USER_INPUT", source="SYSTEM"), response(4))

    tasks = with_role(replayed("brain", "--settle", 0).spans, "task")

    assert [task.attributes["agentic.task.type"] for task in tasks] == ["prompt", "background"]
