"""A log and an export of the same work make one account of it."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from otel_bridge.export.ledger import Ledger
from tests.native.sessions import Copilot, Qwen
from tests.native.support import PAIRS, Export, Interactive, each_agent, pair, save
from tests.native.test_reading import TREE, tree
from tests.sources.rollouts import Rollout, stamp
from tests.support.otlp import assert_sound, points_in, spans_in, totals, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript

ACCOUNT = "otel_bridge.account"


def calls(spans):
    return [span for span in spans if span.role != "stage"]


def queried(*args):
    result = cli("query", *args, "--by", "source", "--json")
    assert result.exit_code == 0, result.output
    return [
        (g["tasks"], g["model_calls"], g["output_tokens"])
        for g in json.loads(result.stdout)["groups"]
    ]


@each_agent
def test_real_pair(agent):
    """The log, the export and both give the same totals, and both keep the log's ids."""
    log, export = pair(agent)

    logged, exported, both = (replayed(*f).spans for f in ([log], [export], [export, log]))

    assert totals(logged) == totals(exported) == totals(both) == PAIRS[agent][1]
    assert {(s.trace, s.id) for s in calls(both)} == {(s.trace, s.id) for s in calls(logged)}
    assert {span.attributes[ACCOUNT] for span in calls(both)} == {"both"}


def test_true_tokens_times_and_cost():
    """A stream's calls get their own output and measured times, and the cost is Claude Code's."""
    log, export = pair("claude-code")

    both = with_role(replayed(log, export).spans, "model_call")
    alone = with_role(replayed(export).spans, "task")

    assert [call.attributes["gen_ai.usage.output_tokens"] for call in both] == [124, 117, 149]
    assert [(call.end - call.start) // 10**6 for call in both] == [2296, 2395, 2465]
    assert alone[0].attributes["agentic.cost.total_usd"] == 0.0829918


@each_agent
@pytest.mark.parametrize("steps", ["log both", "export both", "log export", "export log both"])
def test_destination_in_any_order(agent, steps):
    """Whatever a destination got first, it ends with each call and token once, in one trace."""
    log, export = pair(agent)
    files = {"log": [log], "export": [export], "both": [log, export]}

    for step in steps.split():
        assert cli("replay", *files[step], "--out", "out").exit_code == 0

    spans = spans_in("out")
    assert totals(spans) == PAIRS[agent][1]
    assert len({span.trace for span in spans}) == len(with_role(spans, "task")) == 1


@pytest.mark.parametrize("spans", [False, True])
def test_interactive_session(logs, spans):
    """The log's tree gains decisions, the real wait and the title's call, which is marked."""
    session = Interactive(spans=spans)
    logged = replayed(session.save_log(logs)).spans

    both = replayed(logs, session.export.save("export.jsonl")).spans

    named = [line.replace("claude-code", "claude-code shop") for line in TREE]
    (added,) = [span for span in calls(both) if span.id not in {one.id for one in logged}]
    assert (added.attributes[ACCOUNT], added.attributes["agentic.call.purpose"]) == (
        "export",
        "generate_session_title",
    )
    assert (tree(both), totals(both)) == (named, Interactive.ALL)
    assert [t.attributes["agentic.time.person_ms"] for t in with_role(both, "task")] == [2e4, 2e3]
    decisions = {
        span.name: [
            span.attributes[f"agentic.permission.{key}"] for key in ("decision", "decided_by")
        ]
        for span in with_role(both, "tool_call")
    }
    assert decisions["execute_tool Edit"] == ["refused", "person"]
    assert decisions["execute_tool Read"] == ["allowed", "config"]


@pytest.mark.parametrize("first", ["log", "export"])
@pytest.mark.parametrize("kept", [6, 12, 99])
def test_one_sent_before_the_other_came(logs, first, kept):
    """In a folder that gains the other account, even a partial one, every call is sent once."""
    session = Interactive()
    steps = [
        lambda: session.save_log(logs),
        lambda: save(logs / "export.jsonl", session.export.requests()[:kept]),
    ]

    for step in steps if first == "log" else reversed(steps):
        step()
        assert cli("replay", logs, "--out", "out").exit_code == 0

    spans = spans_in("out")
    assert (totals(spans), len(with_role(spans, "task"))) == (Interactive.ALL, 2)
    held = {(span.trace, span.id) for span in spans}
    assert len(held) == len(spans)
    assert all((span.trace, span.parent) in held for span in spans if span.parent)


def as_release_0_2(folder):
    """Make a folder's ledger look as if that release had written it, with no times."""
    with closing(sqlite3.connect(f"{folder}/.otel-bridge/ledger-traces.sqlite")) as db, db:
        db.execute("UPDATE usage SET start = NULL")


@pytest.mark.parametrize("upgraded", [False, True])
@pytest.mark.parametrize("agent", [*PAIRS, "interactive"])
def test_export_named_after_its_log_was_sent(logs, agent, upgraded, monkeypatch):
    """With the log not at hand, only the call that it lacked is sent."""
    session = Interactive()
    invented = session.save_log(logs), session.export.save("export.jsonl")
    log, export = pair(agent) if agent in PAIRS else invented
    with monkeypatch.context() as patch:
        if upgraded:
            patch.setattr("otel_bridge.native.accounts.marks", lambda _: ())
        cli("replay", log, "--out", "out")
    if upgraded:
        as_release_0_2("out")

    cli("replay", export, "--out", "out")

    assert totals(spans_in("out")) == (PAIRS[agent][1] if agent in PAIRS else Interactive.ALL)


@pytest.mark.parametrize(
    "steps", ["log export", "log export export log both", "export log", "export log export both"]
)
def test_calls_of_one_account_join_the_task_that_was_sent(logs, steps):
    """Named in separate commands, the two make no further task in traces or in metrics."""
    session = Interactive()
    log, export = session.save_log(logs), session.export.save("export.jsonl")
    if steps.startswith("export"):
        # This one was switched off before the first answer.
        save(export, session.export.requests()[:5])
    files = {"log": [log], "export": [export], "both": [log, export]}

    for step in steps.split():
        cli("replay", *files[step], "--out", "out", "--signals", "traces,metrics")

    spans = spans_in("out")
    assert (totals(spans), len(with_role(spans, "task"))) == (Interactive.ALL, 2)
    assert sum(p.value for p in points_in("out") if p.name == "agentic.tasks") == 2
    held = {(span.trace, span.id) for span in spans}
    assert all((span.trace, span.parent) in held for span in spans if span.parent)
    if steps.startswith("log"):
        assert_sound(spans)


@pytest.mark.parametrize("agent", ["codex", "qwen"])
def test_log_that_grows_after_its_export_was_sent(logs, agent):
    """Its second call went from the export, and has the very tokens of the first."""
    whole, export = pair(agent)
    text, log = whole.read_text(), logs / whole.name
    result = text.rindex("function_call_output" if agent == "codex" else "tool_result")
    logs.mkdir(exist_ok=True)
    log.write_text(text[: text.index("\n", result) + 1])

    for file in (log, export, whole):
        cli("replay", file, "--out", "out", "--settle", "0")

    assert totals(spans_in("out")) == PAIRS[agent][1]


def test_export_of_other_work_after_release_0_2(logs):
    """One call whose input is that of a call in an old trace does not make it the same work."""
    cli("replay", Interactive().save_log(logs), "--out", "out")
    as_release_0_2("out")
    export = Export("claude-code", "claude_code.", **{"session.id": "other"})
    export.event("api_request", 5, input_tokens=3, cache_read_tokens=100, output_tokens=10)

    cli("replay", export.save("export.jsonl"), "--out", "out")

    assert totals(spans_in("out"))[0] == Interactive.LOGGED[0] + 1


@pytest.mark.parametrize("first", ["log", "export"])
def test_late_call_lies_in_the_root_that_was_sent(logs, first):
    """A title that was written after its task keeps its length, and its time is marked."""
    session = Interactive(spans=True)
    session.save_log(logs) if first == "log" else session.export.save(logs / "export.jsonl")
    cli("replay", logs, "--out", "out")
    title = {"output_tokens": 7, "duration_ms": 900, "query_source": "rename"}
    session.export.event("api_request", 115, **title).save(logs / "export.jsonl")

    cli("replay", logs, "--out", "out")

    assert_sound(spans := spans_in("out"))
    (late,) = [span for span in spans if span.attributes.get("agentic.call.purpose") == "rename"]
    assert (late.end - late.start, late.attributes["otel_bridge.time.estimated"]) == (9e8, True)


@pytest.mark.parametrize("trace_per", ["task", "session"])
def test_resend_after_the_export_went_first(logs, trace_per):
    """The same spans go again, and no second trace with the log's ids."""
    session, to = Interactive(), ("--out", "out", "--trace-per", trace_per)
    cli("replay", session.export.save(logs / "export.jsonl"), *to)
    before = [(span.trace, span.id, span.parent) for span in spans_in("out")]

    cli("replay", session.save_log(logs), *to, "--resend")

    assert sorted((s.trace, s.id, s.parent) for s in spans_in("out")) == sorted(before * 2)


def test_lost_trace_keeps_the_exports_ids(logs):
    """A trace that the backend has lost goes again as the one that verify looks for."""
    session = Interactive()
    cli("replay", session.export.save(logs / "export.jsonl"), "--out", "out")
    before = [(span.trace, span.id) for span in spans_in("out")]
    with closing(Ledger(Path("out/.otel-bridge/ledger-traces.sqlite"))) as ledger:
        ledger.note_missing({bytes.fromhex(trace) for trace, _ in before}, [])

    cli("replay", session.save_log(logs), "--out", "out")

    assert sorted((span.trace, span.id) for span in spans_in("out")) == sorted(before * 2)


@pytest.mark.parametrize("order", [1, -1])
def test_history_in_any_order_and_forgetting(logs, tmp_path, order):
    """The history joins the two when both files are long gone, and forgets both."""
    session = Interactive()
    places = [session.save_log(logs), session.export.save(tmp_path / "archive/a.jsonl").parent]
    for place in places[::order]:
        assert cli("history", "add", place).exit_code == 0
        shutil.rmtree(place)
    assert queried() == [(2, 7, 65)]

    assert cli("history", "forget", "--project", "shop").exit_code == 0
    cli("history", "add", session.export.save(tmp_path / "again.jsonl"))

    assert "claude-code" not in cli("query").stdout


def test_export_under_another_session_id(logs):
    """A session that is exported under another id is known by its requests."""
    session = Interactive()
    text = json.dumps(session.export.requests()).replace('"s1"', '"resumed"')

    both = replayed(session.save_log(logs), save("export.jsonl", json.loads(text))).spans

    assert (totals(both), len(with_role(both, "task"))) == (Interactive.ALL, 2)


def test_task_that_began_in_the_session_before(logs):
    """Clearing the context for a plan logs its prompt under the old session, and calls follow."""
    old = Interactive("old")
    old.save_log(logs)
    Transcript("new").user("Go on", after=112).answer().close().save(logs)
    old.export.records = [one for one in old.export.records if "oldp2" in json.dumps(one)]
    text = json.dumps(old.export.requests()).replace('"old"', '"new"')

    both = replayed(logs, save("export.jsonl", json.loads(text))).spans

    assert totals(both)[:2] == (7, 4)


def test_no_request_ids(logs):
    """Where a provider gives no ids, calls are matched by their tokens and times."""
    session = Interactive(spans=True)
    text = json.dumps(session.export.requests()).replace('"request_id"', '"other"')

    both = replayed(session.save_log(logs), save("export.jsonl", json.loads(text))).spans

    assert totals(both) == Interactive.ALL


def codex_export(rollout):
    start = datetime.fromisoformat(stamp(0))
    return Export(
        "codex_cli_rs", "codex.", start, model="gpt-5.4", **{"conversation.id": rollout.id}
    )


def respond(export, start, end):
    export.event("websocket_request", start, duration_ms=0, success="true")
    export.event("sse_event", end, input_token_count="1000", output_token_count="100")


def test_codex_retry_and_subagent(logs):
    """A dropped stream is added as a retry, and a subagent's conversation joins its dispatch."""
    main = Rollout().prompt()
    child = main.spawn("helper").prompt().answer()
    main.answer().write(logs)
    child.write(logs)
    outer, inner = codex_export(main), codex_export(child)
    outer.event("user_prompt", 1).event("websocket_request", 1.1, success="true")
    outer.event("sse_event", 1.3, error__message="stream disconnected")
    respond(outer, 1.5, 2)
    outer.event("tool_result", 3, call_id="spawn-helper", tool_name="spawn_agent", duration_ms=900)
    respond(outer, 3.1, 4)
    respond(inner.event("user_prompt", 3.5), 3.6, 4.5)

    both = replayed(logs, save("export.jsonl", outer.requests() + inner.requests())).spans

    (task,) = with_role(both, "task")
    assert totals(both) == (4, 1, 3000, 0, 0, 300)
    assert [span.error for span in calls(both) if span.attributes[ACCOUNT] != "both"] == [True]
    assert task.attributes["agentic.time.retry_ms"] == 400


@pytest.mark.parametrize("order", [1, -1], ids=["log first", "export first"])
def test_codex_subagent_named_apart(logs, order):
    """A subagent's calls are sent once, though its export has an id that no task of the log has."""
    main = Rollout().prompt()
    child = main.spawn("helper").prompt().answer(usage=(700, 0, 70))
    main.answer().write(logs)
    child.write(logs)
    export = codex_export(child).event("user_prompt", 3.5)
    export.event("sse_event", 4.5, input_token_count="700", output_token_count="70")

    for account in (logs, export.save("export.jsonl"))[::order]:
        cli("replay", account, "--out", "out")

    assert totals(spans_in("out")) == totals(replayed(logs).spans)


@pytest.mark.parametrize("exported", [1, 2])
def test_copilot_total_of_two_tasks(logs, exported):
    """What an export gives to a call is taken from the log's closing total, in a later task too."""
    log, export = pair("copilot")
    *first, closing = log.read_text().splitlines()

    def later(text):
        for old, new in (("23:30:5", "23:40:5"), ("17912430", "17912436"), ("mock1", "mock2")):
            text = text.replace(old, new)
        return text.replace('"id":"', '"id":"2').replace("c81d", "d92e").replace("385d", "496e")

    doubled = later(closing).replace("2468", "4936").replace(":112", ":224").replace("2000", "4000")
    (logs / "events.jsonl").write_text("\n".join([*first, *map(later, first[3:]), doubled, ""]))
    cli("replay", logs, "--out", "out")
    text = json.dumps(json.loads(export.read_text()))
    second = later(text).replace('"d72b', '"e72b').replace('"8609', '"9609').replace("d308", "e308")
    (logs / "export.jsonl").write_text("\n".join([text, second][:exported]) + "\n")

    cli("replay", logs, "--out", "out")

    assert totals(replayed(logs).spans) == totals(spans_in("out")) == (4, 2, 936, 0, 4000, 224)


def test_archive_with_our_own_spans(logs, tmp_path):
    """An archive of both a bridge's spans and the export counts once, and is not sent again."""
    session = Interactive()
    cli("replay", session.save_log(logs), "--out", "out")
    archive = session.export.save(tmp_path / "archive/traces.jsonl")
    with archive.open("a") as file:
        file.writelines(path.read_text() for path in archive.cwd().glob("out/traces*.jsonl"))

    assert queried(archive) == [(2, 7, 65)]
    assert replayed(archive).spans == []


@pytest.mark.parametrize("exported_as", ["s1", "resumed"])
def test_archive_with_our_own_spans_in_another_file(logs, exported_as):
    """So it is where an agent exports only events. Beside the log, the export still adds to it."""
    session = Interactive()
    cli("replay", session.save_log(logs), "--out", "out")
    export = session.export.save("archive/logs.jsonl")
    export.write_text(export.read_text().replace('"s1"', f'"{exported_as}"'))
    shutil.copy(next(Path("out").glob("traces*.jsonl")), "archive/traces.jsonl")

    assert replayed("archive").spans == []
    cli("replay", "archive", logs, "--out", "out")
    assert totals(spans_in("out")) == Interactive.ALL


def test_export_that_comes_after_forgetting(logs):
    """The export names no project, and still does not bring a forgotten one back."""
    session, other = Interactive(), Interactive("s2")
    cli("history", "add", session.save_log(logs))
    cli("history", "forget", "--project", "shop")

    cli("history", "add", save("export.jsonl", session.export.requests() + other.export.requests()))

    assert queried() == [(2, 7, 65)]


def test_codex_stream_with_one_total(logs):
    """A run that has no times and one total gets each of its calls, and its tool only once."""
    export = pair("codex")[1]
    thread = "01a10e5e-dbc2-7fe3-b64f-4d7d1918389a"
    used = {"input_tokens": 2468, "cached_input_tokens": 2000, "output_tokens": 112}
    command = {"id": "item_0", "type": "command_execution", "command": "ls", "exit_code": 1}
    lines = [{"type": "thread.started", "thread_id": thread}, {"type": "turn.started"}]
    lines.append({"type": "item.completed", "item": command})
    lines.append({"type": "turn.completed", "usage": used})
    cli("replay", save(logs / "run.jsonl", lines), "--out", "out", "--settle", 0)

    cli("replay", logs, export, "--out", "out", "--settle", 0)

    assert totals(replayed(logs, export, "--settle", 0).spans) == PAIRS["codex"][1]
    assert totals(spans_in("out"))[1:] == PAIRS["codex"][1][1:]


def test_trace_per_session(logs):
    """A session's trace that went from the export gets no call again from the log."""
    session = Interactive()
    session.export.save(logs / "export.jsonl")
    cli("replay", logs, "--out", "out", "--trace-per", "session")

    cli("replay", session.save_log(logs), "--out", "out", "--trace-per", "session")

    spans = spans_in("out")
    assert (totals(spans), len({span.trace for span in spans})) == (Interactive.ALL, 1)


def test_excluded_project(logs):
    """The export names no project, so its work is held back unless its log shows another."""
    session = Interactive()
    session.export.event("api_request", 900, query_source="away_summary", output_tokens=5)
    session.export.save(session.save_log(logs) / "export.jsonl")

    Interactive("unknown").export.save(logs / "other.jsonl")

    def sent(excluded):
        Path("own.toml").write_text(f'exclude = ["{excluded}"]')
        return [
            s.attributes["session.id"]
            for s in with_role(replayed(logs, "--config", "own.toml").spans, "task")
        ]

    assert (sent("/home/dev/src"), sent("diary")) == ([], ["s1"] * 3)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize("steps", ["head log export", "tail log export", "start export log"])
def test_copilot_total_beside_part_of_an_export(logs, steps, together):
    """The closing total adds just the tokens that the export has not given, in any order."""
    session = Copilot()
    exported = session.export.requests()
    parts = {"head": exported[:3], "tail": exported[3:], "export": exported}
    parts |= {"start": session.log[:6], "log": session.log}

    for step in steps.split():
        name = "events.jsonl" if step in ("start", "log") else "export.jsonl"
        file = save(logs / name, parts[step])
        cli("replay", logs if together else file, "--out", "out", "--signals", "traces,metrics")

    assert totals(spans_in("out")) == (6, 0, 13500, 0, 0, 135)
    assert sum(p.value for p in points_in("out") if p.name == "agentic.tokens") == 13635


@pytest.mark.parametrize("order", [1, -1])
def test_calls_without_tokens_named_apart(logs, order):
    """Failed requests, and a tool call that follows a title, are not sent by both accounts."""
    session = Qwen()
    files = save(logs / "q1.jsonl", session.log), session.export.save("export.jsonl")

    for file in files[::order]:
        cli("replay", file, "--out", "out")

    assert totals(spans_in("out")) == totals(replayed(*files).spans) == (7, 2, 3303, 0, 0, 60)
