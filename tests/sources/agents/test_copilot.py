import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from otel_bridge.sources.copilot import SOURCE
from tests.sources.agents.logs import AGENTS, events, finished, ids, iso, outcomes, spans_of, values
from tests.sources.reading import write
from tests.support.data import DATA
from tests.support.otlp import outline, spans_in, totals, with_role
from tests.support.run import cli, replayed


def event(at, type, agent=None, **data):
    envelope = {"type": type, "data": data, "id": f"{type}-{at}", "timestamp": iso(at)}
    return envelope | {"parentId": None} | ({"agentId": agent} if agent else {})


def start(at=0, session="s1"):
    place = {"cwd": "/w/shop", "branch": "main", "repository": "acme/shop"}
    return event(at, "session.start", sessionId=session, copilotVersion="1.0.77", context=place)


def prompt(at, agent=None, **more):
    return event(at, "user.message", agent, content="Run all of the tests again", **more)


def step(at, *tools, agent=None, **more):
    """A response with ten output tokens, and its tools, each given as a name and a result."""
    asked = [
        {"toolCallId": f"t{at}", "name": name, "arguments": {"command": "make test"}}
        for name, _ in tools
    ]
    data = {"model": "gpt-5-mini", "outputTokens": 10, "toolRequests": asked} | more
    return [
        event(at, "assistant.turn_start", agent),
        event(at + 1, "assistant.message", agent, **data),
        *(
            event(at + 2, "tool.execution_complete", agent, toolCallId=f"t{at}", **r)
            for _, r in tools
        ),
        event(at + 2, "assistant.turn_end", agent),
    ]


def shutdown(at, calls, model="gpt-5-mini"):
    used = {"inputTokens": 100, "cacheReadTokens": 60, "cacheWriteTokens": 5, "outputTokens": 10}
    metrics = {"requests": {"count": calls}, "usage": {k: v * calls for k, v in used.items()}}
    return event(at, "session.shutdown", modelMetrics={model: metrics})


FIRST = [start(), prompt(1), *step(2)]


def test_sample():
    """The closing totals include the subagent, whose brief is not a task."""
    spans = replayed(AGENTS / "copilot").spans

    assert totals(spans) == (5, 2, 175, 25, 300, 50)
    assert outline(spans)[2:7] == [
        "  execute_tool bash make test ERROR",
        "  chat gpt-5-mini",
        "  execute_tool task",
        "    invoke_agent explore",
        "      chat gpt-5-mini",
    ]
    assert sum("otel_bridge.usage.whole_run" in span.attributes for span in spans) == 1


@pytest.mark.parametrize("reported", [3, 2], ids=["running totals", "totals of each run"])
def test_resume(reported):
    """Whichever way a version counts after a resume, three calls add up to three."""
    second = [event(10, "session.resume"), prompt(11), *step(12), prompt(15), *step(16)]

    spans = spans_of([*FIRST, shutdown(9, 1), *second, shutdown(20, reported)])

    assert totals(spans) == (3, 0, 105, 15, 180, 30)


def test_shutdown_after_the_task_was_sent():
    """The input tokens still arrive, once, and are marked."""
    for log in (FIRST, [*FIRST, shutdown(9, 1)], [*FIRST, shutdown(9, 1)]):
        cli("replay", write("events.jsonl", log), "--out", "out", "--settle", "0")

    spans = spans_in(Path("out"))
    assert totals(spans)[2:] == (35, 5, 60, 10)
    (late,) = (span for span in spans if "gen_ai.usage.input_tokens" in span.attributes)
    assert late.attributes["otel_bridge.usage.whole_run"]


def test_no_shutdown():
    """The input is then not recorded, which is not the same as none."""
    (call,) = with_role(spans_of(FIRST), "model_call")

    assert call.attributes["gen_ai.usage.output_tokens"] == 10
    assert "gen_ai.usage.input_tokens" not in call.attributes


def test_older_version():
    """Responses with no model and no tokens get both from the closing record."""
    log = [start(), prompt(1), *step(2, model=None, outputTokens=None), shutdown(9, 1)]

    spans = spans_of(log)

    assert (outline(spans)[1], totals(spans)) == ("  chat gpt-5-mini", (1, 0, 35, 5, 60, 10))


def test_compaction_and_rewind():
    """The closing totals leave out a compaction and a rewound call, and both still count."""
    used = {"inputTokens": 50, "outputTokens": 7, "model": "gpt-5-mini", "duration": 900}
    compaction = event(6, "session.compaction_complete", compactionTokensUsed=used)

    spans = spans_of([*FIRST, compaction, prompt(7), *step(8), shutdown(12, 1)])

    assert totals(spans) == (3, 0, 85, 5, 60, 27)


def test_response_in_pieces():
    """Its pieces are one call."""
    opening, first, closing = step(2, chunkIndex=0, outputTokens=None)
    second = step(2.5, chunkIndex=1)[1]

    assert totals(spans_of([start(), prompt(1), opening, first, second, closing]))[::5] == (1, 10)


def test_fork():
    """A second session that opens with the same events adds only its own."""
    before = spans_of([*FIRST, shutdown(9, 1)])

    after = spans_of([*FIRST, shutdown(9, 1)], [start(0, "s2"), *FIRST[1:], prompt(11), *step(12)])

    assert totals(after) == (2, 0, 35, 5, 60, 20)
    assert ids(before) < ids(after)


@pytest.mark.parametrize(
    ("name", "result", "outcome"),
    [
        ("bash", {"result": {"content": "no\n<exited with exit code 2>"}}, "nonzero_exit"),
        ("view", {"result": {"content": "<exited with exit code 2>"}}, "success"),
        ("bash", {"success": False, "error": {"code": "rejected"}}, "cancelled"),
        ("edit", {"success": False, "error": {"message": "No match"}}, "tool_error"),
    ],
)
def test_tools(name, result, outcome):
    """A command's exit code outweighs its status, and declining is no failure."""
    assert outcomes(spans_of([start(), prompt(1), *step(2, (name, result))]), "tool_call") == [
        outcome
    ]


@pytest.mark.parametrize(
    ("work", "done", "outcome"),
    [
        (step(2), True, "success"),
        (step(2, ("bash", {})), False, "unknown"),
        ([*step(2, ("bash", {}))[:2], event(5, "abort")], True, "cancelled"),
        ([event(5, "session.error", errorType="rate_limit")], True, "rate_limit"),
        ([step(2)[0], event(5, "session.shutdown")], True, "unknown"),
    ],
)
def test_endings(work, done, outcome):
    """A task is finished by a last reply, an interrupt, an error or the program's end."""
    assert finished(SOURCE, [start(), prompt(1), *work]) == [done]
    assert outcomes(spans_of([start(), prompt(1), *work]), "task") == [outcome]


def test_messages_that_begin_no_task():
    """Steering, a skill's text and autopilot's own prompts belong to the task that runs."""
    more = [prompt(5, delivery="steering"), prompt(6, source="skill-review")]
    log = [start(), prompt(1, agentMode="autopilot"), *step(2), *more]
    log += [prompt(7, isAutopilotContinuation=True), *step(8)]
    ending = [event(11, "session.task_complete"), event(12, "assistant.turn_end")]

    assert (finished(SOURCE, log), finished(SOURCE, log + ending)) == ([False], [True])
    assert events(spans_of(log)) == ["agentic.user_message"]


def test_background_subagent():
    """Its task is not finished until it is."""
    asked = step(2, ("task", {}))
    began = event(3.5, "subagent.started", "a1", toolCallId="t2", agentName="explore")
    log = [start(), prompt(1), *asked[:2], began, *asked[2:], *step(5), *step(8, agent="a1")]
    ended = event(11, "subagent.completed", "a1", toolCallId="t2")

    assert (finished(SOURCE, log), finished(SOURCE, [*log, ended])) == ([False], [True])


NO_EVENTS = "requests in Copilot's store whose session's events were not found"
STORE = DATA / "cases/copilot-session-store/input"


def record(at, **more):
    used = {"model": "gpt-5-mini", "inputTokens": 100, "cacheReadTokens": 60, "outputTokens": 10}
    return event(at, "session.usage_record", usage=used | {"cacheWriteTokens": 5} | more)


def store(*rows):
    """Each row is a session, a time and an input."""
    with closing(sqlite3.connect("logs/session-store.db")) as db, db:
        columns = "session_id, created_at, input_tokens, output_tokens, model"
        columns += ", cache_read_tokens, cache_write_tokens"
        db.execute(f"CREATE TABLE IF NOT EXISTS assistant_usage_events ({columns})")
        for session, at, size in rows:
            sql = "INSERT INTO assistant_usage_events VALUES (?, ?, ?, 10, 'gpt-5-mini', 60, 5)"
            db.execute(sql, (session, iso(at), size))


def sent():
    cli("replay", "logs", "--out", "out", "--settle", "0")
    return totals(spans_in("out"))[2:]


def test_store_after_the_totals_were_sent():
    """Tokens that went out in a run's total, as before the store was read, do not go again."""
    write("logs/1.jsonl", [*FIRST, prompt(7), *step(8), shutdown(12, 2)])
    before = sent()

    store(("s1", 3, 70), ("s1", 9, 130))

    assert sum(before[:3]) == 200
    assert sum(sent()[:3]) == 200


def test_store_after_the_calls_were_sent():
    """Calls that went without their input get it, though the session never closes."""
    shutil.copytree(STORE / "session-state", "logs")
    sent()

    shutil.copy(STORE / "session-store.db", "logs")

    assert sent() == (9432, 16769, 94442, 1803)


def test_record_and_row_of_one_request():
    """They count once, and a request that left no message is a call of its own."""
    title = record(4.5, inputTokens=70, outputTokens=3, interactionType="conversation-background")
    opening, *rest = step(2, outputTokens=None)
    write("logs/1.jsonl", [start(), prompt(1), opening, record(2.9), *rest, title])
    store(("s1", 2.9, 100))

    run = replayed("logs", "--settle", "0")

    assert totals(run.spans) == (2, 0, 40, 10, 120, 13)


@pytest.mark.parametrize("named", [True, False], ids=["named", "in the history"])
def test_store_that_is_copied_before_the_events(named, home):
    """Its rows are counted as skipped, and keep nothing of the events from being sent."""
    (folder := home / ".copilot").mkdir()
    shutil.copyfile(STORE / "session-store.db", folder / "session-store.db")
    first = cli("replay", *[folder][:named], "--out", "out", "--settle", "0", "--json")

    shutil.copytree(STORE / "session-state", folder / "session-state")
    cli("replay", *[folder][:named], "--out", "out", "--settle", "0")

    assert json.loads(first.stdout)["skipped"] == {NO_EVENTS: 5}
    assert totals(spans_in("out")) == (5, 2, 9432, 16769, 94442, 1803)


def test_fork_that_outlives_its_original():
    """The original's rows do not tell again of the calls that the fork has copied."""
    write("logs/2.jsonl", [start(0, "s2"), *FIRST[1:], prompt(11), *step(12)])
    store(("s1", 3, 100), ("s2", 13, 200))

    assert sent()[-1] == 20


@pytest.mark.parametrize("asked", [0, 1], ids=["idle", "with a row of its own"])
def test_fork_of_a_session_that_had_closed(asked):
    """The total that it has copied is not added to the original's rows."""
    copied = [*FIRST[1:], prompt(7), *step(8), shutdown(12, 2), event(13, "session.resume")]
    notes = ['Forked this session into "b" (s2).', 'Forked from "a" (s1) as "b" (s2).']
    into, of = (event(14, "session.info", infoType="fork", message=note) for note in notes)
    write("logs/1.jsonl", [start(), *copied, into])
    write("logs/2.jsonl", [start(14, "s2"), *copied, of, *[prompt(15), *step(16)] * asked])
    store(("s1", 3, 100), ("s1", 9, 100), *[("s2", 17, 100)] * asked)

    assert sum(sent()[:3]) == 200 + 100 * asked


def test_rows_of_excluded_work():
    """They do not say where a session went, so they stay in when its events are gone."""
    moved = event(0.5, "session.context_changed", cwd="/w/secret")
    log = write("logs/1.jsonl", [start(), moved, *FIRST[1:]])
    store(("s1", 3, 100))
    Path("otel-bridge.toml").write_text('exclude = ["secret"]')
    before = sent()

    Path(log).unlink()
    store(("s1", 4, 100))

    assert before == sent() == (0, 0, 0, 0)


def test_store_that_is_named_alone():
    """Its rows wait for the events beside it, which say more."""
    shutil.copytree(STORE, "logs")
    cli("replay", "logs/session-store.db", "--out", "out", "--settle", "0")

    sent()

    assert with_role(spans_in("out"), "tool_call")


def test_store_beside_what_release_0_2_kept(home):
    """The rows do not tell again of sessions that it read before their events were deleted."""
    (state := home / ".local/state/otel-bridge").mkdir(parents=True)
    shutil.copyfile(DATA / "release-0.2/history.sqlite", state / "history.sqlite")
    before = json.loads(cli("query", "--json").stdout)["summary"]
    Path("logs").mkdir()

    store(("s1", 3, 100))
    shutil.move("logs", home / ".copilot")

    assert json.loads(cli("query", "--json").stdout)["summary"] == before


@pytest.mark.parametrize(("counted", "marked"), [(2, 0), (1, 1)])
def test_total_that_was_reset(counted, marked):
    """One that counts fewer requests than the log has is a lower bound."""
    spans = spans_of([*FIRST, prompt(7), *step(8), shutdown(12, counted)])

    assert sum("otel_bridge.usage.lower_bound" in span.attributes for span in spans) == marked


def test_request_that_is_logged_in_full():
    """It is a call of its own, with its model."""
    billed = {"prompt_tokens": 30, "completion_tokens": 3}
    title = event(1.5, "model.model_call_success", responseUsage=billed, modelCall={"model": "o3"})

    spans = spans_of([start(), prompt(1), title, *step(2)])

    assert (totals(spans), outline(spans)[1]) == ((2, 0, 30, 0, 0, 13), "  chat o3")


def test_record_before_its_response():
    """A log that is read between the two counts the request once."""
    opening, *rest = step(2, outputTokens=None)
    log = [start(), prompt(1), opening, record(2.9)]
    write("logs/1.jsonl", log)
    sent()

    write("logs/1.jsonl", log + rest)

    assert sent() == (35, 5, 60, 10)


def test_fork_that_grows_beside_a_store():
    """Reading the fork again does not cost the original its input."""
    fork = [start(0, "s2"), *FIRST[1:], prompt(11), *step(12)]
    write("logs/1.jsonl", FIRST)
    write("logs/2.jsonl", fork)
    store(("s1", 3, 100), ("s2", 13, 200))
    cli("history", "add", "logs")

    write("logs/2.jsonl", [*fork, prompt(21), *step(22)])
    store(("s2", 23, 400))
    cli("history", "add", "logs")

    summary = json.loads(cli("query", "--json").stdout)["summary"]
    assert summary["tokens"] == 700 + 30


@pytest.mark.parametrize("reported", [2, 1], ids=["included", "left out"])
def test_compaction_with_a_record(reported):
    """It counts once, whether or not the closing totals have it."""
    own = record(6, interactionType="conversation-compaction")
    done = event(6.1, "session.compaction_complete", compactionTokensUsed=own["data"]["usage"])
    opening, *rest = step(2, outputTokens=None)
    log = [start(), prompt(1), opening, record(2.9), *rest, own, done, shutdown(9, reported)]

    assert totals(spans_of(log)) == (2, 0, 70, 10, 120, 20)


def test_subagent_that_is_written_to():
    """Its second run belongs to the task that asked for it, and ends with its reply."""
    asked = step(2, ("task", {}))
    began = event(3.1, "subagent.started", "a1", toolCallId="t2", agentName="explore")
    first = [*asked[:2], began, *asked[2:], *step(5), *step(8, agent="a1")]
    first.append(event(11, "subagent.completed", "a1", toolCallId="t2"))
    again = step(101, ("write_agent", {}))
    again[1]["data"]["toolRequests"][0]["arguments"] = {"agent_id": "a1"}
    log = [start(), prompt(1), *first, prompt(100), *again, prompt(104, "a1"), *step(105)]
    reply = step(110, agent="a1")

    assert finished(SOURCE, log) == [True, False]
    assert finished(SOURCE, log + reply) == [True, True]
    assert outline(spans_of(log + reply))[-4:-1] == [
        "  execute_tool write_agent",
        "    invoke_agent explore",
        "      chat gpt-5-mini",
    ]


def test_notice_that_comes_as_a_message():
    """The work that it wakes was not prompted by a person."""
    notice = event(9, "user.message", content="<system_notification>Done</system_notification>")

    spans = spans_of([*FIRST, notice, *step(10)])

    assert values(spans, "agentic.task.type") == ["prompt", "background"]


def test_exit_code_beside_the_output():
    """It counts where the output does not end with it."""
    result = {"result": {"content": "Saved to a file"}, "shellExecution": {"exitCode": 2}}

    spans = spans_of([start(), prompt(1), *step(2, ("bash", result))])

    assert values(spans, "process.exit.code") == [2]


def test_patch():
    """The lines that it adds are counted, as those of an edit are."""
    work = step(2, ("apply_patch", {}))
    patch = "*** Begin Patch\n*** Update File: a.py\n@@\n-one\n+two\n+three\n*** End Patch"
    work[1]["data"]["toolRequests"][0]["arguments"] = patch

    assert values(spans_of([start(), prompt(1), *work]), "agentic.tool.lines_added") == [2]
