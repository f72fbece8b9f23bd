"""Inputs that have broken other readers of Claude Code's transcripts."""

import json

import pytest

from otel_bridge.conformance.trial import PATIENT
from tests.support.otlp import outline, totals, with_role
from tests.support.run import replayed
from tests.support.transcripts import Transcript, text, usage


def output_tokens(spans):
    return [s.attributes["gen_ai.usage.output_tokens"] for s in with_role(spans, "model_call")]


def test_last_line_has_the_usage(logs):
    """Lines of one response make one call, with the count of the last."""
    session = Transcript().user()
    session.assistant({"type": "thinking"}, id="m", requestId="r", tokens=usage(2))
    session.answer(id="m", requestId="r", tokens=usage(350)).save(logs)

    assert output_tokens(replayed(logs).spans) == [350]


def test_gateway_without_request_ids(logs):
    """The message id alone identifies a response."""
    session = Transcript().user()
    for _ in range(4):
        session.answer(id="chatcmpl-1")
    session.save(logs)

    assert totals(replayed(logs).spans) == (1, 0, 3, 0, 100, 10)


def test_output_without_stop_reason_is_a_lower_bound(logs):
    """Only the call whose count was never final is marked."""
    Transcript().user().assistant(text("Long " * 99), tokens=usage(1)).answer().save(logs)

    calls = with_role(replayed(logs).spans, "model_call")

    assert [c.attributes.get("otel_bridge.usage.lower_bound") for c in calls] == [True, None]


def forked(original, session, skip=0):
    fork = Transcript(session, start=original.now)
    fork.records = [record | {"sessionId": session} for record in original.records[skip:]]
    return fork


def test_fork_is_counted_once_with_the_same_ids(logs):
    """A copied history keeps its ids and its first session, whichever file sorts first."""
    original = Transcript("z-original").turn(tools=11)
    alone = replayed(original.save(logs)).spans
    fork = forked(original, "a-fork").turn().save(logs)

    both = replayed(logs).spans

    assert totals(both)[:2] == (14, 12)
    assert all(span in both for span in alone)
    assert {span.id for span in replayed(fork).spans} == {span.id for span in both}


def test_fork_that_copies_from_the_middle(logs):
    """Calls copied without their prompt stay with the task that made them."""
    original = Transcript("z-original").turn(tools=3)
    alone = replayed(original.save(logs / "one")).spans
    forked(original, "a-fork", skip=3).turn().save(logs / "another")

    both = replayed(logs).spans

    assert len(both) == len(alone) + 4
    assert all(span in both for span in alone)


def test_side_question_is_charged_only_for_itself(logs):
    """The parent keeps its responses, though /btw repeats them under other request ids."""
    parent = Transcript().turn()
    parent.save(logs)
    aside = parent.subagent("aside_question-1")
    aside.records = [r | aside.common | {"requestId": "other"} for r in parent.records[:-1]]
    aside.user("By the way?").answer(tokens=usage(7)).save(logs)

    spans = replayed(logs).spans

    assert outline(spans)[-2:] == ["invoke_agent side-question shop", "  chat claude-sonnet-4-6"]
    assert output_tokens(spans) == [10, 10, 7]


def test_one_hour_cache_writes_cost_more(logs):
    """At $3 a million for input, writes cost $6 for an hour and $3.75 for five minutes."""
    split = {"ephemeral_1h_input_tokens": 100_000, "ephemeral_5m_input_tokens": 40_000}
    tokens = {"output_tokens": 0, "cache_creation_input_tokens": 140_000, "cache_creation": split}
    Transcript().user().answer(tokens=tokens).save(logs)

    assert replayed(logs).summary["cost_usd"] == pytest.approx(0.6 + 0.15)


def test_advisor_is_a_call_of_its_own(logs):
    """An advisor's iteration is added once, and the one that mirrors the top level is not."""
    advice = {"type": "advisor_message", "model": "claude-opus-4-6", "input_tokens": 159_419}
    mirror = {"type": "message", "input_tokens": 2, "output_tokens": 5}
    iterations = [mirror, advice | {"output_tokens": 40}]
    tokens = {"input_tokens": 2, "output_tokens": 5, "iterations": iterations}
    Transcript().user().answer(id="m", tokens=tokens).answer(id="m", tokens=tokens).save(logs)

    calls = with_role(replayed(logs).spans, "model_call")

    assert [(call.name, call.attributes["gen_ai.usage.input_tokens"]) for call in calls] == [
        ("chat claude-sonnet-4-6", 2),
        ("chat claude-opus-4-6", 159_419),
    ]


def test_nested_agents_link_at_any_depth(logs):
    """Flat files with nothing but a sidecar nest deeper than Python's call stack goes."""
    depth = 600
    caller = Transcript().user()
    for level in range(depth):
        caller.call("Agent", f"t{level}").save(logs)
        caller = caller.subagent(f"a{level}").user("Go on")
        caller.save(logs, meta={"agentType": "digger", "toolUseId": f"t{level}"})

    spans = replayed(logs).spans

    assert len({span.trace for span in spans}) == 1
    assert outline(spans)[-1] == "  " * 2 * depth + "invoke_agent digger"


def team(logs, launches):
    lead = Transcript().user()
    for number in range(launches):
        spawned = {"status": "teammate_spawned", "name": "scout", "agent_id": "scout@crew"}
        lead.tool("Agent", f"t{number}", {"name": "scout", "prompt": "Look"}, detail=spawned)
    mate = lead.subagent("a1").user("<teammate-message>Look</teammate-message>").answer(after=30)
    mate.save(logs, meta={"agentType": "general-purpose", "name": "scout"})
    lead.answer().save(logs)
    return replayed(logs).spans


def test_teammate_is_matched_by_name(logs):
    """Its launch is asynchronous, so the call is widened to hold it."""
    spans = team(logs, launches=1)

    (mate,), (call,) = with_role(spans, "dispatch"), with_role(spans, "tool_call")
    assert mate.parent == call.id
    assert mate.attributes["agentic.dispatch.background"]
    assert call.attributes["agentic.logged_duration_ms"] == 1000


def test_ambiguous_teammate_is_not_guessed(logs):
    """With two launches of one name, its work gets a trace of its own."""
    spans = team(logs, launches=2)

    kinds = [task.attributes["agentic.task.type"] for task in with_role(spans, "task")]
    assert kinds == ["prompt", "background"]
    assert totals(spans)[0] == 4


def test_workflow_agents_are_found(logs):
    """They go under the Workflow call, and its journal is not taken for a transcript."""
    launched = {"status": "async_launched", "taskId": "w1", "runId": "wf_7"}
    main = Transcript().user().tool("Workflow", "t1", detail=launched)
    folder = "s1/subagents/workflows/wf_7"
    for agent in ("a1", "a2"):
        main.subagent(agent).user("Count").answer().save(logs, f"{folder}/agent-{agent}.jsonl")
    (logs / folder / "journal.jsonl").write_text('{"type":"started","agentId":"a1"}\n')
    main.answer().save(logs)

    run = replayed(logs)

    (call,) = with_role(run.spans, "tool_call")
    assert [agent.parent for agent in with_role(run.spans, "dispatch")] == [call.id] * 2
    assert (run.summary["model_calls"], run.summary["unreadable"]) == (4, 0)


def test_message_typed_during_a_tool_call(logs):
    """It shows once at its own time, though the queue logs it as well."""
    session = Transcript().user().call("Bash", "t1")
    session.add("queue-operation", operation="enqueue", content="Also docs")
    session.result("t1").add("queue-operation", operation="remove")
    queued = {"type": "queued_command", "commandMode": "prompt", "prompt": "Also docs"}
    typed = session.add("attachment", attachment=queued).now
    session.answer().save(logs)

    (task,) = with_role(replayed(logs, "--content", "full").spans, "task")

    assert [(e.name, e.time, e.attributes) for e in task.events] == [
        ("agentic.user_message", typed.timestamp() * 10**9, {"input.value": "Also docs"})
    ]


def test_skill_started_by_slash_command(logs):
    """The name comes from attributionSkill."""
    command = "<command-name>/review</command-name><command-args>cart</command-args>"
    Transcript().user(command).answer(attributionSkill="review").save(logs)

    assert [s.attributes["agentic.skill.name"] for s in replayed(logs).spans] == ["review"] * 2


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_lone_surrogate(logs, receiver, protocol):
    """The record is kept, with the character replaced."""
    path = Transcript().user("a@b").tool("Too@l", "t1", {"x": "@"}).answer().save(logs)
    path.write_text(path.read_text().replace("@", "\\udcb2"))

    run = replayed(logs, "--content", "full", "--endpoint", receiver.url, "--protocol", protocol)

    assert receiver.spans == run.spans
    assert run.spans[0].attributes["input.value"] == "a\ufffdb"
    (call,) = with_role(run.spans, "tool_call")
    assert json.loads(call.attributes["gen_ai.tool.call.arguments"]) == {"x": "\ufffd"}


@pytest.mark.parametrize(
    ("damage", "faults"),
    [(lambda line, cut=cut: line[:cut], 1) for cut in (14, 60, 150, -30)]
    + [(lambda line: line.rstrip(), 0), (lambda line: b"\0" * 300, 1)],
)
def test_records_that_share_a_line(logs, damage, faults):
    """Each whole record is recovered, and the damage is counted with its line."""
    path = Transcript().turn(tools=2).save(logs)
    clean = replayed(path).spans
    lines = path.read_bytes().splitlines(keepends=True)
    lines[3] = damage(lines[1]) + lines[3]
    path.write_bytes(b"".join(lines))

    run = replayed(path)

    assert run.spans == clean
    assert [problem["line"] for problem in run.summary["problems"]] == [4] * faults


def test_line_separator_inside_a_string(logs):
    """Only a line feed ends a line."""
    Transcript().user("one\u2028two").answer().save(logs)

    run = replayed(logs, "--content", "full")

    assert run.spans[0].attributes["input.value"] == "one\u2028two"
    assert run.summary["unreadable"] == 0


def logged_out():
    session = Transcript().user("Add coupons").tool("Read", "t1")
    said, error = text("OAuth token has expired. Please run /login"), "authentication_failed"
    return session.assistant(said, model="<synthetic>", isApiErrorMessage=True, error=error).close()


@pytest.mark.parametrize("as_user", [True, False], ids=["user records", "system records"])
def test_work_that_resumes_after_login(logs, as_user):
    """It belongs to the prompt that was cut short, which is not sent while it may go on."""
    session = logged_out()
    session.save(logs)
    assert replayed(logs, "--settle", PATIENT).spans == []
    for words in ("<command-name>/login</command-name>", "<local-command-stdout>Login successful"):
        if as_user:
            session.user(words, after=90)
        else:
            session.add("system", subtype="local_command", content=words)
    session.answer().close().save(logs)

    (task,) = with_role(replayed(logs, "--settle", PATIENT, "--content", "full").spans, "task")

    assert task.attributes["input.value"] == "Add coupons"
    assert task.attributes["agentic.outcome"] == "success"


def test_new_prompt_after_login(logs):
    """The task that was cut short has then failed, and is finished."""
    logged_out().user("<command-name>/login</command-name>").turn().save(logs)

    tasks = with_role(replayed(logs, "--settle", PATIENT).spans, "task")

    assert sorted(task.attributes["agentic.outcome"] for task in tasks) == ["failed", "success"]
