"""Shapes that the public logs lack, in which work is easily misplaced or lost."""

import pytest

from tests.support.otlp import outline, totals, with_role
from tests.support.run import replayed
from tests.support.transcripts import Transcript, text


def sizes(spans):
    return [sum(span.trace == task.trace for span in spans) for task in with_role(spans, "task")]


def kinds(spans):
    return [task.attributes["agentic.task.type"] for task in with_role(spans, "task")]


def test_forked_skill(logs):
    """Its agent goes under the Skill call."""
    main = Transcript().user().call("Skill", "t1", {"skill": "audit"})
    main.subagent("a1").user("Go").answer().save(logs)
    main.result("t1", detail={"status": "forked", "agentId": "a1"}, after=5).answer().save(logs)

    assert "    invoke_agent audit" in outline(replayed(logs).spans)


def test_notification_during_another_prompt(logs):
    """That prompt keeps its own work."""
    main = (
        Transcript().user().tool("Bash", "t1", detail={"backgroundTaskId": "b1"}).answer().close()
    )
    main.user(after=600).user("<task-notification><task-id>b1</task-id>").answer().save(logs)

    assert sizes(replayed(logs).spans) == [4, 2]


def test_old_local_command(logs):
    """It does not take the work of a wake-up hours later."""
    main = Transcript().turn().user("<command-name>/model</command-name>")
    main.user("Time to check", isMeta=True, after=18_000).answer().save(logs)

    spans = replayed(logs).spans

    assert kinds(spans) == ["prompt", "background"]
    assert max(span.end - span.start for span in spans) < 10**10


def test_resumed_after_a_crash(logs):
    """The next day's work does not stretch the task that was cut off."""
    main = Transcript().user().call("Bash", "t1")
    main.user("Continue", isMeta=True, after=90_000).answer().save(logs)

    assert sizes(replayed(logs).spans) == [3, 2]


def test_agent_woken_by_a_message(logs):
    """Its new run goes under that call, in the later prompt."""
    main = Transcript().user().call("Agent", "t1")
    agent = main.subagent("a1").user("Look").answer()
    main.result("t1", detail={"agentId": "a1"}, after=5).answer().user(after=900)
    agent.now = main.tool("SendMessage", "t2", {"to": "a1"}).now
    agent.user("The coordinator sent a message", isMeta=True).answer().save(logs)
    main.answer().save(logs)

    assert sizes(replayed(logs).spans) == [6, 6]


def test_tool_ids_that_a_gateway_reuses(logs):
    """Each is a call of its own, and a copy of the file still adds none."""
    for name in ("s1", "s2"):
        session = Transcript(name).user().tool("Bash", "call_0").tool("Bash", "call_0", error=True)
        session.answer().save(logs)
    session.save(logs / "backup")

    calls = with_role(replayed(logs).spans, "tool_call")

    assert [call.error for call in calls] == [False, True] * 2


def test_agents_that_open_with_the_same_copy(logs):
    """Two side questions are two traces, each dated to itself."""
    parent = Transcript().turn()
    parent.save(logs)
    for name in ("aside_question-1", "aside_question-2"):
        aside = parent.subagent(name)
        aside.records = [record | aside.common for record in parent.records[:-1]]
        aside.user("By the way?", after=5000).answer().save(logs)

    spans = replayed(logs).spans

    assert sizes(spans) == [4, 2, 2]
    assert max(span.end - span.start for span in spans) < 10**10


@pytest.mark.parametrize(
    "odd", [{"version": 2.1}, {"timestamp": "N/A"}, {"timestamp": "1970-01-01T00:00:00Z"}]
)
def test_one_bad_field(logs, odd):
    """It is reported, and the record's tokens still count."""
    Transcript().user().answer(**odd).save(logs)

    run = replayed(logs)

    assert ([problem["line"] for problem in run.summary["problems"]], totals(run.spans)[-1]) == (
        [2],
        10,
    )
    assert run.summary["first_time"][:10] == "2026-05-20"


def test_usage_in_other_forms(logs):
    """A last line with only the output keeps the input, and a gateway's names are read."""
    session = Transcript().user().assistant(text("a"), id="m")
    session.answer(id="m", tokens={"output_tokens": 70})
    session.answer(tokens={"prompt_tokens": 50, "completion_tokens": 5}).save(logs)

    assert totals(replayed(logs).spans) == (2, 0, 53, 0, 100, 75)


def test_records_with_no_ids_of_their_own(logs):
    """Prompts stay apart, in one file and across files."""
    for name in ("a", "b"):
        session = Transcript(name).turn(tools=0).turn(tools=0)
        kept = ("type", "message", "timestamp")
        session.records = [{k: v for k, v in r.items() if k in kept} for r in session.records]
        session.save(logs)

    assert sizes(replayed(logs).spans) == [2] * 4


def test_interrupt_beside_a_result(logs):
    """It ends the task as one on a line of its own does."""
    result = {"type": "tool_result", "tool_use_id": "t1", "content": "ok"}
    main = Transcript().user().call("Bash", "t1")
    main.user([result, text("[Request interrupted by user]")]).save(logs)

    assert replayed(logs).spans[0].attributes["agentic.outcome"] == "cancelled"


def test_partial_copy_in_a_session_trace(logs):
    """It leaves no empty task."""
    original, fork = Transcript().turn(tools=2), Transcript("fork")
    original.save(logs)
    fork.records = [record | {"sessionId": "fork"} for record in original.records[3:]]
    fork.turn().save(logs)

    assert kinds(replayed(logs, "--trace-per", "session").spans) == ["prompt"] * 2
