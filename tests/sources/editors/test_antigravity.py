import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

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
    work += [step(2, "GENERIC", "Command exited with code 1."), response(3, "read_file")]
    save("c1", step(0, "USER_INPUT"), *work, step(4, "GENERIC", status="ERROR"), response(5))

    spans = replayed("brain").spans

    assert totals(spans) == (3, 2, 15, 0, 180, 6)
    assert outcomes(spans, "tool_call") == ["nonzero_exit", "tool_error"]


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
