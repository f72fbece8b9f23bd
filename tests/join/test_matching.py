import json
import random
import shutil
from collections import Counter

import pytest

from tests.join.job import (
    CALLER,
    WORKER,
    at,
    dispatch,
    joined,
    ledger,
    ledger_dispatches,
    subagent,
    work,
)
from tests.support.data import corpus
from tests.support.otlp import totals, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript


def matched(logs, *dispatches, **options):
    ledger(logs / "brain", *dispatches, **options)
    return joined(replayed(logs, "--join").spans)


@pytest.mark.parametrize(
    ("fields", "by"),
    [
        ({"agent_run_id": "a2f00d02", "workspace_root": "/srv/other"}, "id"),
        ({"transcript_path": f"/logs/{CALLER}/subagents/agent-a2f00d02.jsonl"}, "id"),
        ({"agent_run_id": "agent-a2f00d02"}, "id"),
        ({"session_id": CALLER}, "session"),
        ({"session_id": CALLER, "target_agent": "coder"}, "guess"),
        ({}, "guess"),
        ({"target_agent": "Dev#2"}, "guess"),
        ({"target_agent": "qa"}, None),
        ({"workspace_root": "/srv/other"}, None),
        ({"session_id": WORKER}, None),
    ],
    ids=str,
)
def test_subagent(logs, fields, by):
    """It is found by an id, in its caller's session, or by project, agent and time."""
    subagent(logs, "dev", "a2f00d02", 11, 89)

    assert matched(logs, dispatch("dev", 9, 91, **fields)) == ({"dev": (2, by)} if by else {})


@pytest.mark.parametrize(("runs", "dispatches"), [(2, 1), (1, 2), (2, 2)])
def test_no_guess_among_rivals(logs, runs, dispatches):
    """Agents of one kind that run side by side cannot be told apart."""
    for number in range(runs):
        subagent(logs, "dev", f"a2f00d0{number}", 11 + number, 89)

    assert matched(logs, *(dispatch("dev", 9, 91, f"d{n}") for n in range(dispatches))) == {}


def test_guesses_one_after_another(logs):
    """A retry that follows at once is no rival, and nor is a run that an id has claimed."""
    for id, start, end in (("a2f00d01", 11, 89), ("a2f00d02", 92, 180), ("a2f00d03", 12, 88)):
        subagent(logs, "dev", id, start, end)
    known = dispatch("dev", 9, 91, "d3", agent_run_id="a2f00d03")

    found = matched(logs, dispatch("dev", 9, 91, "d1"), dispatch("dev", 91, 181, "d2"), known)

    assert found == {"d1": (2, "guess"), "d2": (2, "guess"), "d3": (2, "id")}


@pytest.mark.parametrize(
    ("start", "folder", "expected"),
    [(11, "shop", {"dev": (2, "id")}), (300, "shop", {}), (11, "blog", {})],
)
@pytest.mark.parametrize("id", ["r1", "run-20260520-001"])
def test_common_id(logs, id, start, folder, expected):
    """An id that anyone might use counts only at the same time and in the same project."""
    subagent(logs, "coder", id, start, start + 78, cwd=f"/srv/{folder}")

    assert matched(logs, dispatch("dev", 9, 91, agent_run_id=id)) == expected


def test_agent_that_is_resumed(logs):
    """Each of its runs goes to the dispatch of that time."""
    session, agent = Transcript(CALLER).user(), Transcript(CALLER, "a2f00d02")
    for start, given in ((10, {}), (110, {"resume": "a2f00d02"})):
        session.now = at(start)
        session.call("Agent", f"toolu_{start}", given, after=0)
        session.result(f"toolu_{start}", detail={"agentId": "a2f00d02"}, after=80)
        work(agent, start + 1, start + 79)
    session.answer().save(logs), agent.save(logs)
    both = [dispatch("dev", s, s + 82, f"d{s}", agent_run_id="a2f00d02") for s in (9, 109)]

    assert matched(logs, *both) == {"d9": (2, "id"), "d109": (2, "id")}


@pytest.mark.parametrize("field", ["agent_run_id", "session_id"])
def test_session_that_did_the_work(logs, field):
    """Its turns during the dispatch are joined, and a later one stays a trace of its own."""
    session = Transcript(WORKER)
    for start in (11, 50, 300):
        work(session, start, start + 30).close()
    session.save(logs)
    ledger(logs / "brain", dispatch("dev", 9, 91, **{field: WORKER}))

    spans = replayed(logs, "--join").spans

    assert joined(spans) == {"dev": (4, "id" if field == "agent_run_id" else "session")}
    assert (len(with_role(spans, "task")), len(with_role(spans, "model_call"))) == (2, 6)


def test_row_that_a_hook_wrote_at_the_end(logs):
    """One row with no duration is enough, if it names the subagent's transcript."""
    subagent(logs, "dev", "a2f00d02", 11, 89)
    _, closing = dispatch("dev", 9, 90, transcript_path="/logs/agent-a2f00d02.jsonl")

    assert matched(logs, [closing]) == {"dev": (2, "id")}


@pytest.mark.parametrize("source", ["claude-code", "codex"])
def test_real_subagents(logs, source):
    """With a dispatch for each subagent of the corpus, all join, and no figure changes."""
    alone = replayed(corpus(source)).spans
    runs = [span for span in alone if "gen_ai.agent.id" in span.attributes]
    projects = {
        span.trace: span.attributes.get("agentic.project") for span in with_role(alone, "task")
    }
    dispatches = [
        dispatch(
            *("dev", *(time / 1e9 - at(0).timestamp() for time in (run.start, run.end)), run.id),
            agent_run_id=run.attributes["gen_ai.agent.id"],
            task_id=run.trace,
            workspace_root=projects[run.trace],
        )
        for run in runs
    ]
    ledger(logs, *dispatches, finished=False)

    spans = replayed(corpus(source), logs, "--join").spans

    expected = Counter(call.parent for call in with_role(alone, "model_call"))
    assert runs
    assert joined(spans) == {run.id: (expected[run.id], "id") for run in runs if expected[run.id]}
    assert totals(spans) == totals(alone)


def test_caller_is_not_the_run(logs):
    """A session that wrote the row and waited did not do the work, though no other log did."""
    session = Transcript(CALLER).user(after=5).call("Bash", "toolu_1", after=5)
    session.result("toolu_1", after=80).answer().close().save(logs)

    assert matched(logs, dispatch("dev", 9, 91, session_id=CALLER)) == {}


def test_nested_dispatches(logs):
    """A subagent's own subagent goes to its own dispatch, and has one span."""
    outer = Transcript(CALLER, "a2f00d02", at(10)).user().call("Agent", "toolu_inner")
    outer.result("toolu_inner", detail={"agentId": "a3f00d03"}, after=60).answer().save(logs)
    subagent(logs, "qa", "a3f00d03", 14, 70)
    inner = dispatch("qa", 13, 71, agent_run_id="a3f00d03", parent_agent="dev", dispatch_level="L3")
    ledger(logs / "brain", dispatch("dev", 9, 91, agent_run_id="a2f00d02"), inner)

    spans = replayed(logs, "--join").spans

    found = ledger_dispatches(spans)
    assert joined(spans) == {"dev": (2, "id"), "qa": (2, "id")}
    assert (found["qa"].parent, len(with_role(spans, "dispatch"))) == (found["dev"].id, 2)


@pytest.mark.parametrize("times", [(None, None), (7209, 7291)], ids=["none", "hours off"])
def test_ledger_with_poor_times(logs, times):
    """The dispatch takes the times of its run, and nothing is left in the year 2000."""
    subagent(logs, "dev", "a2f00d02", 11, 89)
    ledger(logs / "brain", dispatch("dev", *times, agent_run_id="a2f00d02"), finished=False)

    spans = replayed(logs, "--join", "--settle", 0).spans

    span = ledger_dispatches(spans)["dev"]
    assert (span.start / 1e9, span.end / 1e9) == (at(11).timestamp(), at(89).timestamp())
    assert min(span.start for span in spans) == span.start


@pytest.mark.parametrize(("run_id", "by"), [("5e0c9a71-run", "id"), ("d1-r1", "guess")])
def test_cursor_hooks(logs, run_id, by):
    """A subagent in a hook log joins by its run's id, or by agent and time with no project."""
    agent = {"subagent_type": "dev", "subagent_run_id": "5e0c9a71-run"}
    lines = [
        (5, CALLER, "sessionStart", {}),
        (10, CALLER, "subagentStart", agent),
        (20, WORKER, "preToolUse", {"tool_name": "Read"}),
        (21, WORKER, "postToolUse", {"tool_name": "Read", "duration_ms": 1000}),
        (90, CALLER, "subagentStop", agent),
        (95, CALLER, "sessionEnd", {}),
    ]
    common = {"schema_version": 1, "trace_id": "t", "hooks_pack": "unknown", "outcome": "n/a"}
    with (logs / "events.jsonl").open("w") as file:
        for time, session, kind, more in lines:
            own = {"event_id": f"e{time}", "ts": at(time).isoformat(), "session_id": session}
            print(json.dumps(common | own | {"event_type": kind} | more), file=file)
    ledger(logs / "brain", dispatch("dev", 9, 91, agent_run_id=run_id))

    spans = replayed(logs, "--join").spans

    (span,), (read,) = with_role(spans, "dispatch"), with_role(spans, "tool_call")
    assert (read.parent, span.attributes["otel_bridge.join.by"]) == (span.id, by)


@pytest.mark.parametrize("seed", range(4))
def test_order_of_arrival(logs, home, seed):
    """A history that met rows and transcripts one by one ends as one that met them together."""
    draw = random.Random(seed)
    steps, rows = [], []
    for number in range(8):
        name, id, start = draw.choice(["dev", "qa"]), f"a{number}f00d00", draw.randrange(9, 300)
        fields = draw.choice([{}, {}, {"agent_run_id": id}, {"session_id": CALLER}])
        steps += [
            (name, id, start + 1, start + 40),
            dispatch(name, start, start + 41, id, **fields),
        ]
    draw.shuffle(steps)
    for step in steps:
        if isinstance(step, tuple):
            subagent(home / ".claude/projects/shop", *step)
        else:
            rows.append(step)
            ledger(home / "ai-brain", *rows)
        cli("query", "--by", "day")
    shutil.copytree(home / "ai-brain", logs / "brain")
    shutil.copytree(home / ".claude", logs / "claude")

    together = replayed(logs, "--join").spans

    assert joined(together)
    assert replayed("--join").spans == together
    kept, fresh = (cli("query", *paths, "--by", "source,day", "--json") for paths in ([], [logs]))
    assert json.loads(kept.stdout)["groups"] == json.loads(fresh.stdout)["groups"]
