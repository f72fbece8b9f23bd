import json

import pytest

from tests.join.job import dispatch, ledger
from tests.support.data import SAMPLES, corpus
from tests.support.otlp import with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript
from tests.why.support import findings, seconds, spans_for, values
from tests.why.test_actions import hooked
from tests.why.test_findings import cached

PARTS = ("input", "cache_write", "cache_read", "output", "fees")


def shown(logs, *options):
    (trace,) = {span.trace for span in replayed(logs).spans}
    return cli("show", trace, logs, *options).stdout


def reading():
    """An opening of 100,000 tokens, then a result of 40,000 and one of 10, then two more calls."""
    session = Transcript().user().call("Read", "toolu_1", {"path": "a.py"}, **cached(0, 99_997))
    session.result("toolu_1", "x" * 160_000).call("Grep", "toolu_2", **cached(100_000, 40_007))
    return session.result("toolu_2").answer(**cached(140_010, 17))


def test_where_the_money_went(logs):
    """The opening is written once and read twice, and the result written once and read once."""
    spans = spans_for(logs, reading())

    (task,) = (span.attributes for span in with_role(spans, "task"))
    assert [task[f"agentic.cost.{part}_usd"] for part in PARTS] == pytest.approx(
        [9 * 3e-6, 140_021 * 3.75e-6, 240_010 * 0.3e-6, 30 * 15e-6, 0], abs=2e-8
    )
    assert task["agentic.cost.opening_usd"] == pytest.approx(0.375 + 0.06, abs=1e-4)
    carried = values(spans, "tool_call", "agentic.cost.carried_usd")
    assert carried == [pytest.approx(0.15 + 0.012, abs=1e-4), None]
    assert task["agentic.cost.costliest_results"] == ["Read .py x1: $0.16"]
    assert task["agentic.task.cost_band"] == "0.1_to_1"


def test_a_result_is_not_carried_past_a_compaction(logs):
    """The calls after it pay nothing more for that result."""
    spans = spans_for(logs, reading().tool("Grep", "toolu_3").answer(**cached(0, 30_000)))

    assert values(spans, "tool_call", "agentic.cost.carried_usd")[0] == pytest.approx(
        0.162, abs=1e-4
    )


def test_real_parts_add_up():
    """They do on each task and dispatch, and only a task has the tags that searches go by."""
    spans = replayed(corpus("")).spans

    runs = [s.attributes for s in spans if s.role in ("task", "dispatch")]
    priced = [run for run in runs if "agentic.cost.total_usd" in run]
    assert len(priced) > 300
    for run in priced:
        parts = [run[f"agentic.cost.{part}_usd"] for part in PARTS]
        assert sum(parts) == pytest.approx(run["agentic.cost.total_usd"], abs=1e-9)
        assert min(parts) >= 0 and run.get("agentic.cost.opening_usd", 0) <= sum(parts[:3]) + 1e-7
    for name in ("outcome", "cost_band"):
        assert {s.role for s in spans if f"agentic.task.{name}" in s.attributes} == {"task"}


def test_show_opens_with_the_largest_causes(logs):
    """They are in order of size, without trifles, and the waterfall has the cost."""
    session = reading()
    for number in range(2):
        session.tool("Bash", f"toolu_c{number}", {"command": "git add . && git commit"}, after=180)
    session.tool("Bash", "toolu_t", {"command": "pytest"}, after=50).answer().save(logs)

    text, data = " ".join(shown(logs).split()), json.loads(shown(logs, "--json"))

    assert "It took 6m 59s: 6m 00s in Bash git commit (2 calls), 50.0s in Bash pytest. It" in text
    assert "It cost $0.60: $0.53 for cache writes, $0.07 for cache reads. " in text
    assert "$0.44 for the opening prompt, $0.16 for results of Read .py." in text
    assert "Tokens Cost * invoke_agent" in text and "100.0k $0.38" in text
    assert [cause["kind"] for cause in data["causes"]][:3] == ["tool", "tool", "cache_write"]


def test_a_wait_is_not_shown_as_tool_time(logs):
    """Neither is the time of a call that stood in line behind it."""
    session = Transcript().user().call("Edit", "toolu_1").call("Bash", "toolu_2", after=0)
    session.result("toolu_1", after=615).result("toolu_2", after=0).answer().save(logs)

    causes = json.loads(shown(logs, "--json"))["causes"]

    assert [(c["kind"], c["amount"]) for c in causes if c["measure"] == "time"] == [
        ("person", 600_000)
    ]
    assert [f["kind"] for f in findings(replayed(logs).spans)] == ["permission_wait"]


@pytest.mark.parametrize(
    ("mode", "line", "began", "found"),
    [
        ("bypassPermissions", "git status", None, ("slow_command", None, 200)),
        ("default", "pytest", None, ("slow_or_waiting", None, 200)),
        ("default", "git status", None, ("permission_wait", "guess", 185)),
        ("default", "pytest", 0, ("slow_command", None, 200)),
        ("default", "pytest", 170, ("permission_wait", "guess", 170)),
    ],
)
def test_a_slow_command_or_a_wait(logs, mode, line, began, found):
    """The mode, the command and the log's progress records tell them apart, where anything does."""
    session = Transcript().user(permissionMode=mode).call("Bash", "toolu_1", {"command": line})
    if began is not None:
        progress = {"type": "bash_progress", "elapsedTimeSeconds": 2}
        session.add("progress", began + 2, data=progress, parentToolUseID="toolu_1")
    session.result("toolu_1", after=200 if began is None else 198 - began).answer()

    (finding,) = findings(spans := spans_for(logs, session))

    assert (finding["kind"], finding.get("cause"), finding["duration_ms"] / 1000) == found
    assert seconds(with_role(spans, "task")[0]).get("person", 0) == found[2] * (found[1] == "guess")


@pytest.mark.parametrize(("took", "found"), [(1500, []), (12_000, [12_000])])
def test_a_slow_hook(logs, took, found):
    """Two hooks on one call run side by side, so the longer counts."""
    spans = spans_for(logs, hooked(("success", took), ("success", 1000)))

    assert [f["duration_ms"] for f in findings(spans) if f["kind"] == "slow_hook"] == found


def test_a_retry_after_a_failed_check_is_discarded_work():
    """The developer's attempt ran to its end, and both it and its review were done again."""
    spans = replayed(SAMPLES / "factory").spans

    found = [f for f in findings(spans) if f.get("cause") == "failed_check"]

    assert [(f["kind"], f["on"].error) for f in found] == [
        ("discarded_work", v) for v in (False, True)
    ]
    assert {f["on"].id for f in found} <= {other for span in spans for _, other in span.links}


def test_skills_and_servers_that_are_never_used(logs):
    """The waste report names them, and no span does."""
    listing = "- review: Reviews code\n- acme:seo: " + "word " * 400 + "\n- loop: Built in"
    tools = ["mcp__docs__read", "mcp__mail__send", "WebFetch"]
    session = Transcript().user()
    session.add("attachment", attachment={"type": "skill_listing", "content": listing})
    session.add("attachment", attachment={"type": "deferred_tools_delta", "addedNames": tools})
    session.answer().close().user().tool("Skill", "toolu_1", {"skill": "review"})
    session.tool("mcp__docs__read", "toolu_2").answer().save(logs)

    report = json.loads(cli("report", logs, "--kind", "waste", "--json").stdout)

    unused = [(row["name"], row["kind"], row["tokens"]) for row in report["never_used"]]
    assert unused == [("acme:seo", "skill", 504), ("mail", "mcp_server", 4)]
    assert [row["kind"] for row in report["causes"]] == ["never_used"]
    assert "acme" not in replayed(logs).text


def test_the_summary_says_why_dispatches_did_not_match(logs):
    """One is joined, one names a run whose log is missing, and one has nothing to go by."""
    rows = (
        dispatch("dev", 0, 9, agent_run_id="a1f00d01"),
        dispatch("qa", 20, 30, agent_run_id="a2f00d02"),
        dispatch("docs", 40, 50, agent_run_id=None),
    )
    ledger(logs / "brain", *rows)
    Transcript(agent="a1f00d01").user().answer().save(logs)

    assert sorted(replayed(logs).summary["remarks"]) == [
        "1 of 3 dispatches was matched and joined with the agent's own log, in one trace.",
        "1 of 3 dispatches was not matched: no log shows that agent at that time in that project.",
        "1 of 3 dispatches was not matched: "
        "no log that was read has the run that agent_run_id names.",
    ]
