import json
import sqlite3
from contextlib import closing
from itertools import permutations
from pathlib import Path

import pytest

from tests.sources.agents.logs import iso, ms, outcomes
from tests.sources.reading import write
from tests.support.otlp import outline, spans_in, totals, with_role
from tests.support.run import cli, replayed

SESSION = "00000000-0000-4000-8000-000000000001"
ARGUMENTS = '{"command": "make test"}'


def place(name):
    return Path.home() / ".config/Code/User" / name


def request(at=0, id="r1", **more):
    call = {"id": f"c{at}__vscode-17", "name": "run_in_terminal", "arguments": ARGUMENTS}
    rounds = [{"toolCalls": [call]}, {"response": "One test fails."}]
    result = {"timings": {"totalElapsed": 9000}, "metadata": {"toolCallRounds": rounds}}
    ending = {"terminalCommandState": {"exitCode": 2}}
    return {
        "requestId": id,
        "timestamp": ms(at),
        "message": {"text": "Run the tests"},
        "modelId": "copilot/gpt-5-mini",
        "response": [{"toolId": "run_in_terminal", "toolCallId": "x", "toolSpecificData": ending}],
        "result": result,
    } | more


def chat(*requests, changes=()):
    state = {"version": 3, "creationDate": ms(0), "sessionId": SESSION}
    state["requests"] = requests or [request()]
    write(place("workspaceStorage/w/workspace.json"), [{"folder": "file:///c%3A/src/shop"}])
    path = place(f"workspaceStorage/w/chatSessions/{SESSION}.jsonl")
    return write(path, [{"kind": 0, "v": state}, *changes])


def transcript():
    asked = [{"toolCallId": "c0", "name": "run_in_terminal", "arguments": ARGUMENTS}]
    told = [
        (0.2, "session.start", {"sessionId": SESSION, "vscodeVersion": "1.119.0"}),
        (0.3, "user.message", {"content": "Run the tests"}),
        (2, "assistant.message", {"toolRequests": asked}),
        (2.1, "tool.execution_start", {"toolCallId": "c0"}),
        (6, "tool.execution_complete", {"toolCallId": "c0", "success": True}),
        (9, "assistant.message", {"content": "One test fails."}),
    ]
    events = [{"type": t, "data": d, "id": f"e{at}", "timestamp": iso(at)} for at, t, d in told]
    return write(
        place(f"workspaceStorage/w/GitHub.copilot-chat/transcripts/{SESSION}.jsonl"), events
    )


def debug_log():
    used = {"model": "gpt-5-mini", "inputTokens": 100, "cachedTokens": 60, "outputTokens": 10}
    told = [
        (0.3, 0, "user_message", "", {"content": "Run the tests"}),
        (0.5, 1500, "llm_request", "", used),
        (2.1, 3900, "tool_call", "run_in_terminal", {"args": ARGUMENTS}),
        (6, 3000, "llm_request", "", used),
    ]
    entries = [
        {"ts": ms(at), "dur": dur, "sid": SESSION, "type": kind, "name": name}
        | {"spanId": f"d{at}", "attrs": about}
        for at, dur, kind, name, about in told
    ]
    folder = place(f"workspaceStorage/w/GitHub.copilot-chat/debug-logs/{SESSION}")
    return write(folder / "main.jsonl", entries)


def span_store(*more):
    """Each further row is a span's id, parent, start, end and operation."""
    path = place("globalStorage/github.copilot-chat/agent-traces.db")
    path.parent.mkdir(parents=True)
    rows = [("a", None, 0.3, 9, "invoke_agent"), ("m1", "a", 0.5, 2, "chat")]
    rows += [("c0", "a", 2.1, 6, "execute_tool"), ("m2", "a", 6, 9, "chat"), *more]
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(
            "CREATE TABLE spans (span_id, parent_span_id, start_time_ms, end_time_ms, "
            "operation_name, tool_call_id, chat_session_id, tool_name, response_model, "
            "input_tokens, cached_tokens, output_tokens)"
        )
        db.executemany(
            "INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, 'run_in_terminal', 'gpt-5-mini', "
            "100, 60, 10)",
            [(id, up, ms(start), ms(end), kind, id, SESSION) for id, up, start, end, kind in rows],
        )
    return path


def counted():
    summary = json.loads(cli("query", "--json").stdout)["summary"]
    return summary["tasks"], summary["model_calls"], summary["tokens"]


def test_session_in_every_store():
    """It counts once, with the tokens, times, exit code and project that each store adds."""
    for store in (chat, transcript, debug_log, span_store):
        store()

    spans = replayed("--strict").spans

    assert totals(spans) == (2, 1, 80, 0, 120, 20)
    (task,), (tool,) = with_role(spans, "task"), with_role(spans, "tool_call")
    assert (tool.end - tool.start, outcomes(spans, "tool_call")) == (3.9e9, ["nonzero_exit"])
    assert task.attributes["agentic.project"] == "shop"


@pytest.mark.parametrize("stores", list(permutations([chat, transcript, span_store])))
def test_stores_that_come_and_go(stores):
    """However they arrive and expire, the work is sent once and is in the history once."""
    paths = []
    for store in stores:
        paths.append(store())
        cli("replay", "--out", "out", "--settle", "0")
    for path in paths[:2]:
        path.unlink()
        cli("replay", "--out", "out", "--settle", "0")

    sent = spans_in("out")
    assert (len({span.trace for span in sent}), totals(sent)[1:]) == (1, (1, 80, 0, 120, 20))
    assert counted() == (1, 2, 220)


def test_transcript_that_was_taken_for_copilot_clis(home):
    """Release 0.2 stored and sent it so. Once it has expired, its work still counts once."""
    own = transcript()
    (taken := home / f".copilot/session-state/{SESSION}/events.jsonl").parent.mkdir(parents=True)
    taken.write_text(own.read_text().replace("vscodeVersion", "copilotVersion"))
    own.unlink()
    cli("replay", "--out", "out", "--settle", "0")
    sent = spans_in("out")
    taken.unlink()

    chat(request(), request(60, "r2"))
    cli("replay", "--out", "out", "--settle", "0")

    assert with_role(sent, "task")[0].attributes["otel_bridge.source"] == "copilot"
    assert (counted()[:2], totals(spans_in("out"))[:2]) == ((2, 4), (4, 2))


def test_transcript_that_begins_with_a_slow_answer():
    """With no prompt and no tool in it, only its time says which request it tells of."""
    chat(request(result={"timings": {"totalElapsed": 95_000}}))
    opening = transcript().read_text().splitlines()[0]
    answer = {"type": "assistant.message", "id": "e1", "timestamp": iso(94)}
    write(transcript(), [json.loads(opening), answer])

    assert counted()[:2] == (1, 1)


def test_subagent_in_the_span_store():
    """It is a dispatch under its call, and its span's totals are not counted again."""
    span_store(("b", "c0", 3, 5, "invoke_agent"), ("m3", "b", 3, 5, "chat"))

    spans = replayed("--settle", "0").spans

    assert (totals(spans), len(with_role(spans, "dispatch"))) == ((3, 1, 120, 0, 180, 30), 1)


def test_changes():
    """A request is patched as it runs, and a list is cut before it is added to."""
    changes = [
        {"kind": 2, "k": ["requests"], "v": [request(20, "undone", result=None)]},
        {"kind": 2, "k": ["requests"], "i": 1, "v": [request(30, "r3", result=None)]},
        {"kind": 1, "k": ["requests", 1, "result"], "v": request(30)["result"]},
        {"kind": 1, "k": ["requests", 1, "completionTokens"], "v": 7},
        {"kind": 1, "k": ["requests", 0, "modelState"], "v": {"value": 2}},
        {"kind": 1, "k": ["requests", 9, "result"], "v": {}},
    ]
    chat(changes=changes)

    run = replayed()

    assert (outcomes(run.spans, "task"), totals(run.spans)[::5]) == (
        ["cancelled", "success"],
        (4, 7),
    )
    assert [problem["line"] for problem in run.summary["problems"]] == [7]
    assert outline(run.spans)[1] == "  chat gpt-5-mini"


def test_running_request():
    """It is not sent while it runs."""
    chat(request(result=None, modelState={"value": 0}))

    assert replayed("--settle", 31 * 365 * 86_400).spans == []
    assert outcomes(replayed("--settle", 0).spans, "task") == ["unknown"]


def answered(at=0, id="r1", more=(), **metadata):
    found = request(at, id) | dict(more)
    found["result"]["metadata"] |= {"promptTokens": 100, "outputTokens": 10} | metadata
    return found


def test_undone_request():
    """It was paid for, so it counts though a later change took it out."""
    chat(answered(), changes=[{"kind": 2, "k": ["requests"], "i": 0, "v": [answered(30, "r2")]}])

    assert totals(replayed().spans) == (4, 2, 200, 0, 0, 20)


def test_last_round_alone_is_a_lower_bound():
    """The span, the summary and the report say so, until the span store has every round."""
    chat(answered())

    assert replayed().summary["lower_bound_calls"] == 1
    for command in (["replay", "--dry-run"], ["report"]):
        assert "are a lower bound" in cli(*command).stdout

    span_store()
    assert replayed().summary["lower_bound_calls"] == 0


@pytest.mark.parametrize("original", [True, False])
def test_forks(original):
    """Their copies have new ids and times, and count once, even if the original is gone."""
    for at in (100, 200):
        about = {"modelState": {"value": 1, "completedAt": ms(at)}}
        requests = [answered(at, f"f{at}", about, responseId="a"), answered(at + 9, f"n{at}")]
        state = {"creationDate": ms(at), "sessionId": f"s{at}", "requests": requests}
        write(place(f"workspaceStorage/w/chatSessions/s{at}.jsonl"), [{"kind": 0, "v": state}])
    if original:
        chat(answered(responseId="a"))

    spans = replayed().spans

    assert totals(spans) == (6, 3, 300, 0, 0, 30)
    assert min(span.start for span in spans) == ms(0 if original else 100) * 10**6


def test_tokens_beside_the_rounds():
    """A compaction's and the models' totals count, but not again beside the span store's."""
    summary = {"model": "gpt-5", "usage": {"prompt_tokens": 50, "completion_tokens": 5}}
    chat(answered(summary=summary, summaries=[summary]))
    assert totals(replayed().spans) == (3, 1, 150, 0, 0, 15)

    total = {"model": "gpt-5", "inputTokens": 300, "cachedTokens": 200, "outputTokens": 30}
    chat(answered(more={"modelTotals": [total, total | {"model": "o3"}], "copilotCredits": 2.5}))
    spans = replayed().spans
    assert totals(spans) == (3, 1, 200, 0, 400, 60)
    assert with_role(spans, "task")[0].attributes["agentic.cost.vendor_usd"] == 0.025

    span_store()
    assert totals(replayed().spans) == (2, 1, 80, 0, 120, 20)


@pytest.mark.parametrize(
    ("agent", "calls"), [("agent-host-copilot", 0), ("claude-code", 0), ("acme.claude-reviewer", 2)]
)
def test_other_agents(agent, calls):
    """Only those with logs of their own are left out. The oldest requests have no id."""
    chat(request(id="", agent={"id": agent}))

    assert totals(replayed().spans)[0] == calls


def test_export_with_no_ids_and_no_times():
    """The oldest have neither, so a request is known by its response and marked as undated."""
    old = [{"message": {"text": "Hi"}, "result": {"metadata": {"responseId": id}}} for id in "ab"]
    export = {"requesterUsername": "me", "responderUsername": "GitHub Copilot", "requests": old}

    tasks = with_role(replayed(write("chat.json", [export]), "--strict").spans, "task")

    assert [task.attributes["otel_bridge.time.unknown"] for task in tasks] == [True, True]


@pytest.mark.parametrize(("state", "counts"), [(2, (1, 1, 530)), (0, (1, None, None))])
def test_tokens_with_no_result(state, counts):
    """Those of a request that was cut off count. One that runs will yet get its rounds."""
    chat(request(result=None, promptTokens=500, completionTokens=30, modelState={"value": state}))

    assert counted() == counts


def test_request_that_the_editor_makes():
    """The notice that a terminal has finished is no person's prompt, and still counts once."""
    chat(request(isSystemInitiated=True))
    debug_log()

    (task,) = with_role(replayed("--settle", 0).spans, "task")

    assert task.attributes["agentic.task.type"] == "background"


@pytest.mark.parametrize(
    "ending",
    [
        {"result": {"errorDetails": {"code": "canceled", "message": "Stopped"}}},
        {"result": {"errorDetails": {"message": "Stopped"}}, "modelState": {"value": 2}},
        {"result": None, "isCanceled": True},
    ],
)
def test_cancelled(ending):
    """A code or a state tells, whatever the message says."""
    chat(request(**ending))

    assert outcomes(replayed("--settle", 0).spans, "task") == ["cancelled"]
