import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from msgspec import to_builtins

from otel_bridge.inputs.files import LogFile
from otel_bridge.readers.source import Context
from otel_bridge.sources.opencode import SOURCE
from tests.sources.agents.logs import AGENTS, events, finished, ids, ms, outcomes, spans_of, values
from tests.sources.reading import label
from tests.support.otlp import outline, totals, with_role
from tests.support.run import replayed

USED = {"input": 10, "output": 6, "reasoning": 3, "cache": {"read": 200, "write": 30}}
SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE session (id, project_id, parent_id, slug, directory, version, time_created);
    CREATE TABLE message (id PRIMARY KEY, session_id, data);
    CREATE TABLE part (id PRIMARY KEY, message_id, data);
    CREATE TABLE session_message (id, session_id, type, data);
    INSERT INTO session VALUES ('ses_1', 'p', NULL, 'slug', '/w/shop', '1.14.30', 0);
"""


def export(*messages, id="ses_1", at=0, **more):
    about = {"id": id, "projectID": "p", "directory": "/w/shop", "version": "1.14.30"}
    return {"info": about | {"time": {"created": ms(at)}} | more, "messages": list(messages)}


def message(at, role, parts, **more):
    info = {"id": f"msg_{at}", "role": role, "time": {"created": ms(at)}} | more
    return {"info": info, "parts": [{"id": f"prt_{at}_{n}"} | one for n, one in enumerate(parts)]}


def prompt(at, part=None, **more):
    return message(at, "user", [part or {"type": "text", "text": "Run all of the tests"}], **more)


def reply(at, *parts, until=None, **more):
    time = {"created": ms(at), "completed": ms(until or at + 2)}
    about = {"modelID": "gpt-5", "providerID": "openai", "tokens": USED, "finish": "stop"}
    about |= {"time": time} | more
    return message(
        at, "assistant", [*parts, {"type": "step-finish", "tokens": about["tokens"]}], **about
    )


def tool(at, name="bash", until=None, **more):
    time = {"start": ms(at), "end": ms(until or at + 1)}
    state = {"status": "completed", "input": {"command": "make test"}, "output": "ok", "time": time}
    return {"type": "tool", "tool": name, "callID": f"call_{at}", "state": state | more}


def store(connection, *messages, session="ses_1"):
    for one in messages:
        id = one["info"]["id"]
        connection.execute(
            "REPLACE INTO message VALUES (?, ?, ?)", (id, session, json.dumps(one["info"]))
        )
        rows = [(part["id"], id, json.dumps(part)) for part in one["parts"]]
        connection.executemany("REPLACE INTO part VALUES (?, ?, ?)", rows)


@pytest.fixture
def database():
    """A database whose writer stays connected, so that its rows are in the write-ahead log."""
    Path("logs").mkdir()
    with closing(sqlite3.connect("logs/opencode.db", isolation_level=None)) as connection:
        connection.executescript(SCHEMA)
        yield connection


RUNNING = reply(2, time={"created": ms(2)}, tokens={}, finish=None)


def test_sample():
    """A subagent's export joins its parent's, under the call that names it."""
    spans = replayed(AGENTS / "opencode").spans

    assert totals(spans) == (4, 2, 40, 120, 800, 36)
    assert outline(spans)[2:7] == [
        "  execute_tool bash make test ERROR",
        "  chat gpt-5",
        "  execute_tool task",
        "    invoke_agent explore",
        "      chat gpt-5",
    ]


def test_live_database(database):
    """A row is read again once it has changed, and reading changes none of the files."""
    store(database, prompt(1), RUNNING)
    before = spans_of()
    store(database, reply(2))
    files = {path: path.stat().st_mtime_ns for path in Path("logs").iterdir()}

    after = spans_of()

    assert (totals(before)[0], totals(after)) == (0, (1, 0, 10, 30, 200, 9))
    assert ids(before) < ids(after)
    assert {path: path.stat().st_mtime_ns for path in Path("logs").iterdir()} == files


@pytest.mark.parametrize(("stored", "exported"), [(RUNNING, reply(2)), (reply(2), RUNNING)])
def test_database_and_export(database, stored, exported):
    """A message in both counts once, as the later of its copies has it."""
    store(database, prompt(1), stored)

    assert totals(spans_of([export(prompt(1), exported)])) == (1, 0, 10, 30, 200, 9)


def test_damaged_row(database):
    """It is named, and the other rows still count."""
    store(database, prompt(1), reply(2))
    database.execute("INSERT INTO message VALUES ('msg_9', 'ses_1', '{\"role\": ')")

    result = replayed("logs/opencode.db")

    assert totals(result.spans)[0] == 1
    assert "opencode.db[message]" in str(result.summary["problems"])


def test_only_changed_sessions_are_read_again(database):
    """With their subagents' sessions, and the result is that of one whole read."""
    for id, parent in ("ses_2", None), ("ses_3", "ses_2"):
        row = id, parent, ms(5)
        database.execute("INSERT INTO session VALUES (?, 'p', ?, 's', '/w', '1.14.30', ?)", row)
    store(database, prompt(1), reply(2))
    store(database, prompt(10), reply(11, tool(12, "task")), session="ses_2")
    files, first, whole = [LogFile("logs/opencode.db", "db")], Context(), Context()
    assert len(list(SOURCE.read(files, first))) == 2
    store(database, prompt(12), reply(13), session="ses_3")

    again = Context(resume=first.checkpoint)
    (task,) = SOURCE.read(files, again)

    assert "dispatch" in [node.role for node in task.root.walk()]
    assert to_builtins(task) == to_builtins(list(SOURCE.read(files, whole))[1])
    assert again.diagnostics == whole.diagnostics


def test_version_2(database):
    """Its table repeats the older messages, and has the newer ones in another shape."""
    store(database, prompt(1), reply(2))
    state = {"status": "completed", "input": {"command": "make"}, "metadata": {"exit": 2}}
    call = {"type": "tool", "id": "c1", "name": "shell", "state": state}
    answer = {
        "model": {"id": "gpt-5", "providerID": "openai"},
        "tokens": USED,
        "finish": "tool-calls",
    }
    rows = [
        (2, "assistant", answer),
        (10, "user", {"text": "Again"}),
        (11, "assistant", answer | {"content": [call]}),
        (14, "idle", {"outcome": "interrupted"}),
    ]
    for at, type, data in rows:
        cell = json.dumps(data | {"time": {"created": ms(at), "completed": ms(at + 2)}})
        database.execute(
            "INSERT INTO session_message VALUES (?, 'ses_1', ?, ?)", (f"m{at}", type, cell)
        )

    spans = spans_of()

    assert totals(spans) == (2, 1, 20, 60, 400, 18)
    assert outcomes(spans, "task") == ["success", "cancelled"]
    assert outcomes(spans, "tool_call") == ["nonzero_exit"]


def test_another_database_is_not_claimed():
    """Many programs have tables called session and message."""
    with closing(sqlite3.connect("other.db")) as connection:
        connection.executescript("CREATE TABLE session (id); CREATE TABLE message (id, data);")

    assert label(SOURCE, Path("other.db")) is None


def test_fork():
    """Its copies of messages have new ids, and still count once."""
    copies = [prompt(1, id="msg_a"), reply(2, id="msg_b")]
    fork = export(*copies, prompt(11), reply(12), id="ses_2", at=10)

    assert totals(spans_of([export(prompt(1), reply(2))], [fork]))[0] == 2


@pytest.mark.parametrize(
    ("version", "total", "output"),
    [("1.2.0", None, 6), ("1.3.16", None, 9), ("1.14.30", 246, 6), ("1.2.0", 249, 9)],
)
def test_reasoning(version, total, output):
    """The total, or else the version, tells whether the output includes it already."""
    log = export(prompt(1), reply(2, tokens=USED | {"total": total}), version=version)

    assert totals(spans_of([log]))[5] == output


def test_subagent_that_is_resumed():
    """Each of its runs stands under the call that began it."""
    calls = [
        reply(at, tool(at + 1, "task", at + 8, metadata={"sessionId": "ses_2"})) for at in (2, 12)
    ]
    child = export(prompt(4), reply(5), prompt(14), reply(15), id="ses_2", at=4, parentID="ses_1")

    spans = spans_of([export(prompt(1), *calls)], [child])

    parents = {span.parent for span in with_role(spans, "dispatch")}
    assert parents == {span.id for span in with_role(spans, "tool_call")}
    assert len(parents) == 2


@pytest.mark.parametrize(
    ("last", "done", "outcome"),
    [
        (reply(2), True, "success"),
        (RUNNING, False, "unknown"),
        (reply(2, tool(3), finish="stop"), False, "unknown"),
        (
            reply(2, tool(3, status="error", error="The user rejected permission")),
            True,
            "cancelled",
        ),
        (reply(2, error={"name": "MessageAbortedError"}), True, "cancelled"),
        (reply(2, error={"name": "APIError", "data": {"statusCode": 400}}), True, "api_error"),
    ],
)
def test_endings(last, done, outcome):
    """A response that asked for a tool is not the last, whatever reason it gives for stopping."""
    assert finished(SOURCE, [export(prompt(1), last)]) == [done]
    assert outcomes(spans_of([export(prompt(1), last)]), "task") == [outcome]


def test_compaction():
    """Its request, its summary and the prompt to go on all belong to the task that needed it."""
    compaction = [prompt(5, {"type": "compaction", "auto": True}), reply(6, summary=True)]
    going_on = [prompt(9, {"type": "text", "text": "Continue", "synthetic": True}), reply(10)]

    spans = spans_of([export(prompt(1), reply(2, tool(3)), *compaction, *going_on)])

    assert (outcomes(spans, "task"), events(spans)) == (["success"], ["agentic.compaction"])
    assert totals(spans)[0] == 3


def test_task_that_kilo_copied():
    """What it took over from its older extension is left to that one's log, and the rest counts."""
    copies = [prompt(1, id="msg_migrated_1"), reply(2, id="msg_migrated_2")]

    spans = spans_of([export(*copies, prompt(10), reply(11), version="7.3.40")])

    assert (totals(spans)[0], len(with_role(spans, "task"))) == (1, 1)


def row(at, type, **more):
    """A message of version 2."""
    return {"id": f"msg_{at}", "type": type, "time": {"created": ms(at)}} | more


def step(at, *parts, **more):
    about = {"model": {"id": "gpt-5", "providerID": "openai"}, "tokens": USED, "content": parts}
    about["time"] = {"created": ms(at), "streamed": ms(at + 40), "completed": ms(at + 42)}
    return row(at, "assistant", **about | {"finish": "tool-calls" if parts else "stop"} | more)


def part(name, **state):
    time = {"created": ms(3), "ran": ms(42), "completed": ms(43)}
    state = {"status": "error" if "error" in state else "completed"} | state
    return {"type": "tool", "id": "c1", "name": name, "state": state, "time": time}


def session(*messages, at=1, **more):
    about = {"version": None, "directory": None, "location": {"directory": "/w/cellar"}} | more
    return [export(row(at, "user", text="Run the tests"), *messages, **about)]


@pytest.mark.parametrize(
    ("name", "state", "outcome"),
    [
        ("shell", {"metadata": {"timeout": True}}, "timeout"),
        ("execute", {"metadata": {"error": True}}, "tool_error"),
        ("edit", {"error": {"message": "The user declined this tool call"}}, "cancelled"),
        ("edit", {"error": {"type": "aborted", "message": "Step interrupted"}}, "cancelled"),
        ("edit", {"error": {"type": "permission.rejected", "message": "Not now"}}, "cancelled"),
        (
            "edit",
            {"error": {"type": "permission.rejected", "message": "Permission denied: edit"}},
            "tool_error",
        ),
        ("subagent", {"error": {"message": "Subagent cancelled (sessionID: s)"}}, "cancelled"),
    ],
)
def test_tools_of_version_2(name, state, outcome):
    """A call that is marked completed may have failed, and one that a person stopped has not."""
    assert outcomes(spans_of(session(step(2, part(name, **state)))), "tool_call") == [outcome]


@pytest.mark.parametrize(
    ("name", "given", "attribute", "value"),
    [
        ("skill", {"id": "review"}, "agentic.skill.name", "review"),
        ("subagent", {"agent": "explore"}, "agentic.tool.subagent_type", "explore"),
        ("patch", {"patchText": "*** Begin Patch\n+a\n+b\n-c"}, "agentic.tool.lines_added", 2),
    ],
)
def test_arguments_of_version_2(name, given, attribute, value):
    """They have other names than in version 1."""
    assert values(spans_of(session(step(2, part(name, input=given)))), attribute) == [value]


def test_export_of_version_2():
    """It names its folder, and a tool begins when it runs and not while the model writes it."""
    spans = spans_of(session(step(2, part("write"))))

    (call,) = with_role(spans, "tool_call")
    assert (call.start, outline(spans)[0]) == (ms(42) * 10**6, "invoke_agent opencode cellar")


def test_background_subagent_of_version_2():
    """Its task is not finished until it is."""
    asked = part("subagent", metadata={"sessionID": "ses_2", "status": "running"})
    parent = session(step(2, asked), step(45), row(90, "idle", outcome="succeeded"))
    about = {"at": 42, "id": "ses_2", "parentID": "ses_1"}

    assert finished(SOURCE, parent + session(**about)) == [False]
    assert finished(SOURCE, parent + session(step(99), **about)) == [True]


def test_retry_of_version_2():
    """The response that follows a failed one belongs to the same task."""
    error = {"type": "provider.internal", "message": "Try again", "status": 503}
    failed = step(2, finish="error", error=error, retry={"attempt": 1, "at": ms(44)})

    spans = spans_of(session(failed, step(45)))

    assert outcomes(spans, "task") == ["success"]
    assert values(spans, "http.response.status_code") == [503]


def test_compaction_of_version_2():
    """It has its provider, which decides the price."""
    model = {"id": "gpt-oss-120b", "providerID": "lmstudio"}

    spans = spans_of(session(row(2, "compaction", model=model, tokens=USED)))

    assert values(with_role(spans, "model_call"), "gen_ai.provider.name") == ["lmstudio"]
