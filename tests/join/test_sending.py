import itertools
import shutil
from pathlib import Path

import pytest

from tests.join.job import (
    AGENTS,
    CALLER,
    at,
    caller,
    dispatch,
    joined,
    ledger,
    ledger_dispatches,
    replay,
    subagent,
    their_ledger,
)
from tests.support.otlp import (
    Span,
    assert_sound,
    outline,
    points_in,
    spans_in,
    totals,
    with_role,
)
from tests.support.run import cli, replayed
from tests.support.transcripts import usage

ALL = dict.fromkeys(AGENTS, (2, "id"))
TOTALS = (10, 6, 30, 0, 1000, 370)
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARENT = f"00-{TRACE}-{SPAN}-01"
# The job is in the past, so only a wait of a century leaves it unfinished.
FOREVER = "5200w"


@pytest.fixture
def job(logs):
    return their_ledger(logs / "brain"), caller(logs / "transcripts")


def assert_each_once(spans):
    known = {(span.trace, span.id) for span in spans}
    assert len({span.id for span in spans}) == len(spans)
    assert all((span.trace, span.parent) in known for span in spans if span.parent)
    assert totals(spans) == TOTALS


def places(spans):
    return {span.id: (span.trace, span.parent) for span in spans}


def test_without_joining_spans_link_and_stay(job):
    """Ids and parents are those that each log gives alone, and the summary mentions --join."""
    alone = [span for folder in job for span in replayed(folder).spans]

    run = replayed(*job, "--no-join")

    assert places(run.spans) == places(alone)
    by_id = {span.id: span for span in run.spans}
    for name, span in ledger_dispatches(run.spans).items():
        ((trace, other),) = span.links
        assert (by_id[other].trace, by_id[other].links) == (trace, [(span.trace, span.id)])
        assert by_id[other].attributes["gen_ai.agent.id"] == AGENTS[name]
    (remark,) = run.summary["remarks"]
    assert remark.startswith("3 of 3 dispatches were matched") and "--join" in remark


def test_by_default_a_job_is_one_tree(job):
    """Each run has one span, its calls keep their agent and session, and the caller its own."""
    run = replayed(*job)

    calls = [
        "      chat claude-sonnet-4-6",
        "      execute_tool Read",
        "      chat claude-sonnet-4-6",
    ]
    runs = [line for name in AGENTS for line in (f"    invoke_agent {name}", *calls)]
    assert outline(run.spans)[:14] == ["invoke_workflow bug-fix shop", "  stage build", *runs]
    assert_each_once(run.spans)
    dispatches = ledger_dispatches(run.spans)
    assert (len(with_role(run.spans, "dispatch")), run.summary["already_sent"]) == (3, 0)
    assert dispatches["dev"].attributes["agentic.tokens.output"] == 110
    calls = with_role(run.spans, "model_call")
    assert {(c.resource["service.name"], c.attributes["session.id"]) for c in calls} == {
        ("claude-code", CALLER)
    }
    handing = [span.links for span in run.spans if span.name == "execute_tool Agent"]
    assert handing == [[(span.trace, span.id)] for span in dispatches.values()]


@pytest.mark.parametrize("named", [True, False], ids=["named paths", "usual places"])
@pytest.mark.parametrize(
    "flags", [*itertools.product(["--join", "--no-join"], repeat=2)], ids=" ".join
)
@pytest.mark.parametrize("first", [0, 1], ids=["ledger first", "transcripts first"])
def test_every_call_is_sent_once(job, home, first, flags, named):
    """That holds in any order of arrival, with --join turned on or off on the way."""
    usual = home / "ai-brain", home / ".claude/projects/shop"
    paths = ["both"] if named else []
    for side, flag in zip((first, 1 - first), flags, strict=True):
        shutil.copytree(job[side], Path("both") / str(side) if named else usual[side])
        replay(*paths, flag)

    spans = [replay(*paths, flag)[1] for flag in ("--join", "--no-join")][-1]

    assert_each_once(spans)
    assert bool(joined(spans)) == (first == 0 and flags[1] == "--join")


def test_transcripts_alone_after_a_join(job):
    """A replay that is not given the ledger sends no run again."""
    _, before = replay(*job, "--join")

    assert replay(job[1])[1] == before


def test_run_that_grows_after_a_join(logs):
    """Its further calls go under the same dispatch, even once --join is off."""
    ledger(logs / "brain", dispatch("dev", 9, 200, agent_run_id="a2f00d02"))
    run = subagent(logs, "dev", "a2f00d02", 11, 89)
    replay(logs, "--join")
    run.tool("Read", "toolu_late").answer().save(logs)

    _, spans = replay(logs, "--no-join")

    assert_sound(spans)
    assert joined(spans) == {"dev": (4, "id")}


def test_caller_that_arrives_after_its_subagents(job):
    """The runs that were joined while they had no caller get no second span."""
    own = job[1] / f"{CALLER}.jsonl"
    own.rename("aside")
    replay(*job, "--join")
    Path("aside").rename(own)

    _, spans = replay(*job, "--join")

    assert_each_once(spans)
    assert (joined(spans), len(with_role(spans, "dispatch"))) == (ALL, 3)


@pytest.mark.parametrize("then", ["--join", "--no-join"])
def test_waits_for_the_ledger(logs, then):
    """No run is sent while its task is open, and none is lost if --join is then turned off."""
    their_ledger(logs / "brain", finished=False), caller(logs / "transcripts")
    summary, early = replay(logs, "--join", "--settle", FOREVER)
    their_ledger(logs / "brain")

    _, spans = replay(logs, then, "--settle", FOREVER)

    assert (summary["held_back"], summary["remarks"], with_role(early, "dispatch")) == (1, [], [])
    assert_each_once(spans)
    assert joined(spans) == (ALL if then == "--join" else {})


def test_waits_for_the_transcript(job):
    """A finished ledger is held back while the agents' own log is still being written."""
    own = job[1] / f"{CALLER}.jsonl"
    whole = own.read_text()
    own.write_text("".join(whole.splitlines(keepends=True)[:-2]))
    summary, early = replay(*job, "--join", "--settle", FOREVER)
    own.write_text(whole)

    _, spans = replay(*job, "--join", "--settle", FOREVER)

    assert (summary["held_back"], early, joined(spans)) == (2, [], ALL)


@pytest.mark.parametrize("flag", ["--join", "--no-join"])
def test_trace_per_session(job, flag):
    """Runs join as before, and every link points into the trace that its span went in."""
    spans = replayed(*job, flag, "--trace-per", "session").spans

    assert_each_once(spans)
    links = {link for span in spans for link in span.links}
    assert links and links <= {(span.trace, span.id) for span in spans}
    assert joined(spans) == (ALL if flag == "--join" else {})


@pytest.mark.parametrize("chosen", [("--since", at(1).isoformat()), ("--source", "claude-code")])
def test_ledger_that_is_not_chosen(job, home, chosen):
    """The runs then stay in their own trace, though the history knows of their dispatches."""
    shutil.copytree(job[0], home / "ai-brain")
    shutil.copytree(job[1], home / ".claude/projects/shop")
    replay(out="other")

    _, spans = replay("--join", *chosen)

    assert_each_once(spans)
    assert ledger_dispatches(spans) == {}


def summed(name, **labels):
    points = (point for point in points_in("out") if point.name == name)
    return sum(point.value for point in points if labels.items() <= point.labels.items())


@pytest.mark.parametrize("flags", [("--join", "--no-join"), ("--no-join", "--join")])
def test_metrics_count_a_run_once(job, flags):
    """They do with --join and without, and a change of mind adds nothing."""
    for flag in flags:
        replay(*job, flag, "--signals", "metrics")

    assert (summed("agentic.dispatches"), summed("agentic.model_calls")) == (3, 10)
    assert summed("agentic.tokens", type="output", agent="dev") == 110


def test_tokens_that_come_late(logs):
    """A response that was cut short when it was joined is corrected in the joined trace."""
    ledger(logs / "brain", dispatch("dev", 9, 200, agent_run_id="a2f00d02"))
    run = subagent(logs, "dev", "a2f00d02", 11, 89)
    replay(logs, "--join")
    run.answer(id=run.records[-1]["message"]["id"], tokens=usage(500)).save(logs)

    _, spans = replay(logs, "--join")

    assert_sound(spans)
    assert (totals(spans)[-1], len({span.trace for span in spans})) == (510, 1)


@pytest.mark.parametrize("more", [[], ["--join"], ["--trace-per", "session"]], ids=str)
def test_parent(job, more):
    """Spans keep their ids in the caller's trace, with the roots under the caller's span."""
    alone = replayed(*job, *more).spans

    _, spans = replay(*job, *more, "--parent", PARENT)

    assert places(spans) == {span.id: (TRACE, span.parent or SPAN) for span in alone}
    assert {trace for span in spans for trace, _ in span.links} == {TRACE}


@pytest.mark.parametrize("later", [[], ["--parent", PARENT.replace("4b", "5c")]], ids=str)
def test_parent_sends_nothing_twice(job, later):
    """Work that went under one caller is not sent again under another, or under none."""
    _, before = replay(*job, "--parent", PARENT)
    for path in job[1].rglob("*.jsonl"):
        path.write_text(path.read_text() + "\n")

    assert replay(*job, *later)[1] == before


def test_parent_in_jaeger(jaeger, job):
    """Jaeger has the job once, in the trace of the step that ran it."""
    step = {"traceId": TRACE, "spanId": SPAN, "name": "run the agent"}
    step |= {"startTimeUnixNano": "1", "endTimeUnixNano": f"{2 * 10**18}"}
    body = {"resourceSpans": [{"scopeSpans": [{"spans": [step]}]}]}
    jaeger.http.post(f"{jaeger.http_endpoint}/v1/traces", json=body).raise_for_status()

    for _ in range(2):
        cli("replay", *job, "--join", "--parent", PARENT, "--endpoint", jaeger.http_endpoint)

    stored = [Span.of(span) for span in jaeger.spans(TRACE)]
    assert [line for line in outline(stored) if not line.startswith("    ")] == [
        *("run the agent", "  invoke_workflow bug-fix shop", "  invoke_agent claude-code shop")
    ]
    assert totals([span for span in stored if span.id != SPAN]) == TOTALS


def test_demo_in_jaeger(jaeger):
    """Each dispatch of the demo's swarm task has model calls with real tokens below it."""
    assert cli("demo", "--endpoint", jaeger.http_endpoint).exit_code == 0

    (task,) = [s for s in spans_in("otel-bridge-demo") if "full-feature" in s.name]
    stored = [Span.of(span) for span in jaeger.spans(task.trace)]
    assert_sound(stored)
    metered = {s.parent for s in stored if s.attributes.get("gen_ai.usage.output_tokens")}
    assert metered == {span.id for span in with_role(stored, "dispatch")}
    assert len(metered) == 6
