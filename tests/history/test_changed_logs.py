"""Logs that shrink, move and rotate, and readers that are corrected."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from otel_bridge import sources
from tests.history.helpers import answer, exported, figures, single_spans, store, summary, write
from tests.sources import swarm_ledgers as swarm
from tests.sources import test_cursor_transcripts as cursor
from tests.sources.agents import test_opencode as opencode
from tests.sources.reading import jsonl
from tests.sources.test_codex_stream import stream
from tests.sources.test_cursor import TYPICAL
from tests.support.data import DATA, corpus
from tests.support.otlp import spans_in, totals, with_role
from tests.support.transcripts import Transcript, history


def cut(path, lines):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:lines]))


def outcomes():
    return [
        root.attributes["agentic.outcome"] for root in with_role(spans_in(exported("out")), "task")
    ]


@pytest.mark.parametrize(
    "part", ["agents", "release-0.1/logs/claude-code", "release-0.1/logs/codex"]
)
def test_logs_that_lose_their_last_lines(usual, part):
    """No outcome and no token goes with them."""
    logs = shutil.copytree(DATA / part, usual / "logs")
    before = figures("query")

    for lines in (-1, -1, -2):
        for path in logs.rglob("*.jsonl"):
            cut(path, lines)
        assert figures("query") == before


@pytest.mark.parametrize("agent", ["claude-code", "gemini"])
def test_real_logs_that_are_cut_anywhere(usual, agent):
    """No task comes, goes or ends otherwise."""
    logs, chance = shutil.copytree(corpus(agent), usual / "logs"), random.Random(1)
    before = summary()

    for path in sorted(logs.rglob("*.jsonl")):
        cut(path, chance.randint(1, path.read_bytes().count(b"\n") or 1))

    assert summary() == before


def test_audit_ledger_that_is_corrected_and_then_grows(home):
    """The correction is far from both ends of the file, and keeps its length."""
    (path := home / "ai-brain/subagent-audit-log.jsonl").parent.mkdir()
    rows = [swarm.run("d", n, n + 1, task_id=f"t{n}", target_agent=f"a{n:03}") for n in range(101)]
    path.write_bytes(b"".join(map(jsonl, rows[:100])))
    answer("query")

    path.write_bytes(b"".join(map(jsonl, rows)).replace(b"a050", b"mend"))

    by_agent = ("query", "--by", "agent")
    assert "mend" in str(figures(*by_agent))
    assert figures(*by_agent) == figures(*by_agent, "--no-history")


def test_cursor_drops_the_end_of_a_turn(home, correct):
    """The turn has still failed, after each later prompt, and though the reader is a new one."""
    path = home / ".cursor" / cursor.FOLDER / "one.jsonl"
    records = [cursor.user("Go"), cursor.says()]
    write(path, [*records, cursor.ended("error")])
    answer("query")

    correct("cursor")
    for prompt in ("Again", "Once more"):
        records += cursor.user(prompt), cursor.says()
        write(path, [*records, cursor.ended()])
        answer("query")

    assert outcomes() == ["failed", "success", "success"]


def test_a_project_that_is_renamed(usual):
    """All tasks of its session go with it."""

    def session(project):
        made = Transcript(cwd=f"/src/{project}")
        for _ in range(8):
            made.turn(0)
        return made

    old = session("old").save(usual)
    answer("query")

    old.unlink()
    session("new").save(usual.with_name("-src-new"))

    assert figures("query", "--by", "project") == figures("query", "--by", "project", usual.parent)


def test_a_log_that_is_moved_as_it_grows(usual):
    """What was read of it at the old path does not outlast what it says now."""
    session = Transcript().user().answer()
    old = session.save(usual)
    answer("query")

    old.unlink()
    session.call("Bash", "toolu_1").save(usual / "archive")

    assert figures("query") == figures("query", usual)


def test_a_fork_whose_parent_is_deleted(usual):
    """The parent's calls keep their own times."""
    logs = shutil.copytree(DATA / "release-0.1/logs/codex", usual / "logs")
    before = sorted(map(str, spans_in(exported("before"))))

    (logs / "rollout-main.jsonl").unlink()
    with (logs / "rollout-fork.jsonl").open("a") as fork:
        fork.write("\n")

    assert sorted(map(str, spans_in(exported("after")))) == before


@pytest.fixture
def correct(monkeypatch):
    """Puts a new version in place of a source, whose reader finds no tool calls."""

    def install(name):
        find, old = sources.source, sources.source(name)

        def read(files, context):
            for task in old.read(files, context):
                task.root.children = [n for n in task.root.children if n.role != "tool_call"]
                yield task

        new = replace(old, read=read, version="corrected")
        monkeypatch.setattr(sources, "source", lambda one: new if one == name else find(one))

    return install


@pytest.fixture
def database(home):
    path = home / ".local/share/opencode/opencode.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript(opencode.SCHEMA)
        yield db


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_corrected_reader_of_a_database(database, correct, goes_on):
    """It takes back a call, whether or not the database has grown since."""
    opencode.store(database, opencode.prompt(1), opencode.reply(2, opencode.tool(3)))
    assert summary()["tool_calls"] == 1

    if goes_on:
        opencode.store(database, opencode.prompt(60), opencode.reply(61))
    correct("opencode")

    assert (summary()["tasks"], summary()["tool_calls"]) == (1 + goes_on, 0)


def test_rows_that_go_just_as_the_reader_changes(database, correct):
    """The end of a task that the agent deleted is no correction."""
    opencode.store(database, opencode.prompt(1), opencode.reply(2), opencode.reply(9, id="msg_z"))
    before = summary()

    database.execute("DELETE FROM message WHERE id = 'msg_z'")
    correct("opencode")

    assert summary() == before


def test_a_corrected_reader_of_a_moved_log(usual, correct):
    """It mends what was read at the old path."""
    path = Transcript().turn(1).save(usual)
    assert summary()["tool_calls"] == 1

    path.rename(usual.parent / path.name)
    correct("claude-code")

    assert summary()["tool_calls"] == 0


def test_a_rotated_otlp_file(logs, tmp_path):
    """What was read under its first name is not kept twice."""
    history(logs, sessions=4, turns=1, tools=0)
    requests, live = single_spans(exported("out", logs)), tmp_path / "archive/traces.jsonl"

    for turn in range(4):
        if turn:
            live.rename(live.with_name(f"traces-{turn}.jsonl"))
        write(live, requests[2 * turn : 2 * turn + 2])
        answer("history", "add", live.parent)

    with closing(sqlite3.connect(store())) as db:
        assert db.execute("SELECT count(*), sum(retained) FROM versions").fetchone() == (4, 0)
    assert summary() == summary(logs)


def test_cursor_s_hooks_lose_their_older_file(home):
    """A call whose lines were in both files counts once, wherever the day ended."""
    lines = [
        line
        for path in sorted(TYPICAL.glob("events*.jsonl"))
        for line in path.read_text().splitlines()
    ]
    folder = home / ".cursor/logs/telemetry"
    for at in range(2, len(lines), 3):
        shutil.rmtree(home / ".local", ignore_errors=True)
        old = write(folder / "events-2026-05-20.jsonl", map(json.loads, lines[:at]))
        live = write(folder / "events.jsonl", map(json.loads, lines[at:]))
        before = summary()

        old.unlink()
        for _ in range(2):
            live.write_text(live.read_text() + "\n")
            assert (at, summary()) == (at, before)


def test_a_renamed_opencode_fork_whose_original_is_deleted(database):
    """Its copies still count once."""
    copies = opencode.prompt(1, id="msg_a"), opencode.reply(2, id="msg_b")
    folder = store().parents[2] / "share/opencode"
    original = write(folder / "in/1.json", [opencode.export(opencode.prompt(1), opencode.reply(2))])
    fork = write(folder / "in/2.json", [opencode.export(*copies, id="ses_2", at=10)])
    answer("history", "add", folder / "in")
    before = summary()

    original.unlink()
    fork.write_text(fork.read_text() + "\n")
    answer("history", "add", folder / "in")

    assert summary() == before


def test_resumed_codex_streams_added_one_by_one(tmp_path):
    """Each is a task, and the thread's tokens count once."""
    for number in (1, 2, 3):
        said = {
            "type": "item.completed",
            "item": {"id": "i", "type": "agent_message", "text": str(number)},
        }
        lines = stream(total=(1000 * number, 0, 10 * number))
        answer(
            "history",
            "add",
            write(tmp_path / f"{number}.jsonl", [*lines[:-1], said, lines[-1]]),
            "--own",
        )

    assert (summary()["tasks"], totals(spans_in(exported("out")))[2]) == (3, 3000)


@pytest.mark.parametrize(("agent", "seed"), [("claude-code", 3), ("codex", 1)])
def test_sessions_whose_files_are_added_apart(tmp_path, agent, seed):
    """Each subagent finds its call, whichever came first."""
    chance, source = random.Random(seed), corpus(agent)
    for path in sorted(source.rglob("*.json*")):
        copy = tmp_path / chance.choice("ab") / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)

    for part in "ab":
        answer("history", "add", tmp_path / part, "--own")

    def calls(spans):
        parents = {span.id: span.parent for span in spans}
        runs = {span.id for span in with_role(spans, "dispatch")}
        below = {span.id: parents[span.parent] for span in spans if span.parent in runs}
        models = with_role(spans, "model_call")
        return len(with_role(spans, "task")), {s.id: (s.trace, below.get(s.id)) for s in models}

    assert calls(spans_in(exported("out"))) == calls(spans_in(exported("whole", source)))


def test_a_session_added_in_parts_and_then_whole(tmp_path):
    """It is one task throughout, its calls are sent once, and all of it can be forgotten."""
    main = Transcript().user().call("Agent", "toolu_1", {"prompt": "Look"})
    main.subagent("a1").user("Look").answer().save(tmp_path / "in/child")
    main.result("toolu_1", detail={"agentId": "a1"}, after=9).answer().close()
    main.save(tmp_path / "in/parent")
    answer("history", "add", tmp_path / "in/child", "--own")
    exported("out")

    for part in ("in/parent", "in", "in/child"):
        answer("history", "add", tmp_path / part, "--own")
        assert summary() == summary(tmp_path / "in")
        assert totals(spans_in(exported("out"))) == (3, 1, 9, 0, 300, 30)

    answer("history", "forget", "--project", "shop")
    assert answer("history")["tasks"] == 0
