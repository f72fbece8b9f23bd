import pytest

from otel_bridge.sources import claude_code
from tests.sources.reading import read
from tests.support.data import SAMPLES, assert_golden, corpus
from tests.support.otlp import outline, totals, with_role
from tests.support.run import replayed
from tests.support.transcripts import Transcript, text, usage

CHAT = "chat claude-sonnet-4-6"


def notification(call, status="completed"):
    return f"<task-notification>\n<tool-use-id>{call}</tool-use-id>\n<status>{status}</status>"


def test_corpus_totals():
    """Real logs give the independently counted totals, and no unreadable record."""
    run = replayed(corpus("claude-code/projects"), "--strict")

    assert totals(run.spans) == (1498, 1552, 122_120, 4_444_389, 68_452_928, 305_467)
    kinds = [task.attributes["agentic.task.type"] for task in with_role(run.spans, "task")]
    assert kinds.count("prompt") == 126 - 1  # one is a fork's copy
    assert run.exit_code == 0


def test_golden():
    """The sample translates as it did when it was last reviewed."""
    assert_golden("claude-code", replayed(SAMPLES / "project-init/transcripts").golden())


@pytest.mark.parametrize(
    ("content", "fields", "tasks"),
    [
        ([text("<ide_opened_file>a.py</ide_opened_file>"), text("Fix it")], {}, 2),
        ("<b>Bold</b> is broken", {}, 2),
        ("<command-name>/clear</command-name>", {}, 1),
        ("<local-command-stdout>ok</local-command-stdout>", {}, 1),
        ("Caveat", {"isMeta": True}, 1),
        ("This session is being continued", {"isCompactSummary": True}, 1),
        ("Another session sent:\n<teammate-message>hi</teammate-message>", {}, 1),
    ],
)
def test_only_typed_prompts_start_a_task(logs, content, fields, tasks):
    """Records that the client writes in the user's name do not."""
    Transcript().turn().user(content, **fields).save(logs)

    assert len(with_role(replayed(logs).spans, "task")) == tasks


def test_declining_and_interrupting_are_not_failures(logs):
    """Only the command that failed is in error."""
    session = Transcript().user().tool("Bash", "t1", content="Exit code 2\nno", error=True)
    session.tool("Edit", "t2", content="The user doesn't want to proceed", error=True)
    session.user([text("[Request interrupted by user for tool use]")]).save(logs)

    spans = replayed(logs).spans

    assert {s.name: s.attributes["agentic.outcome"] for s in spans if s.role != "model_call"} == {
        "invoke_agent claude-code shop": "cancelled",
        "execute_tool Bash": "failed",
        "execute_tool Edit": "cancelled",
    }
    assert [s.attributes["process.exit.code"] for s in spans if s.error] == [2]


def test_api_errors(logs):
    """A retry is an event; a task fails only when its last word is the error."""
    session = Transcript().user()
    session.add("system", subtype="api_error", error={"status": 429}, retryAttempt=1).answer()
    session.user().answer("API Error: 529", model="<synthetic>", isApiErrorMessage=True)
    session.user().answer("No response", model="<synthetic>", isApiErrorMessage=False).save(logs)

    spans = replayed(logs).spans

    assert [(t.error, [e.name for e in t.events]) for t in with_role(spans, "task")] == [
        (False, ["agentic.api_retry", "agentic.finding"]),
        (True, ["agentic.api_error"]),
        (False, []),
    ]
    assert totals(spans)[0] == 1


def test_compaction_and_mcp(logs):
    """Compaction is an event within the task, and an MCP tool names its server."""
    session = Transcript().user().tool("mcp__tracker__get_issue", "t1")
    session.add("system", subtype="compact_boundary", compactMetadata={"preTokens": 9})
    session.user("Summary", isCompactSummary=True).answer().save(logs)

    spans = replayed(logs).spans

    assert [event.attributes for event in spans[0].events] == [{"agentic.compaction.pre_tokens": 9}]
    assert with_role(spans, "tool_call")[0].attributes["agentic.mcp.server"] == "tracker"


def test_call_without_a_result(logs):
    """It and its task are marked, not shown as a success."""
    Transcript().user().call("Bash", "t1").save(logs)

    marked = [s.role for s in replayed(logs).spans if s.attributes.get("otel_bridge.incomplete")]

    assert marked == ["task", "tool_call"]


@pytest.mark.parametrize("name", ["agent-a1.jsonl", None])
@pytest.mark.parametrize("detail", [{"agentId": "a1", "totalTokens": 999}, {}])
def test_subagent_files(logs, name, detail):
    """Beside the session or below it, linked by id or by its brief."""
    main = Transcript().user().call("Task", "t1", {"prompt": "Look", "subagent_type": "Explore"})
    main.subagent("a1").user("Look").answer().save(logs, name)
    main.result("t1", detail=detail, after=5).answer().save(logs)

    assert outline(replayed(logs).spans)[2:5] == [
        "  execute_tool Task",
        "    invoke_agent Explore",
        f"      {CHAT}",
    ]


def test_parallel_inline_subagents(logs):
    """In version 1.0 their records interleave in the session's own file."""
    main = Transcript().user()
    chains = []
    for name in ("one", "two"):
        main.call("Task", name, {"prompt": name, "subagent_type": name})
    for name in ("two", "one"):
        chain = main.subagent(name).user(name).tool("Grep", f"g-{name}").answer()
        chains.append([{k: v for k, v in r.items() if k != "agentId"} for r in chain.records])
    main.records += [record for pair in zip(*chains, strict=True) for record in pair]
    main.result("one", after=9).result("two").answer().save(logs)

    spans = replayed(logs).spans

    by_id = {span.id: span for span in spans}
    greps = [span for span in spans if span.name == "execute_tool Grep"]
    assert {g.attributes["gen_ai.tool.call.id"]: by_id[g.parent].name for g in greps} == {
        "g-one": "invoke_agent one",
        "g-two": "invoke_agent two",
    }


def test_progress_records_stand_in_for_a_missing_file(logs):
    """They give the same ids as the file, and add nothing when it is there."""
    main = Transcript().user().call("Task", "t1")
    agent = main.subagent("a1").user("Look").tool("Grep", "g1").answer()
    for record in agent.records:
        data = {"type": "agent_progress", "agentId": "a1", "message": record}
        main.add("progress", data=data, parentToolUseID="t1")
    main.result("t1").answer().save(logs)
    without = replayed(logs).spans
    agent.save(logs)

    assert [span.id for span in replayed(logs).spans] == [span.id for span in without]
    assert totals(without)[:2] == (4, 2)


def test_background_agent_reports_to_the_task_that_started_it(logs):
    """Even when another prompt has come and gone."""
    launched = {"status": "async_launched", "agentId": "a1"}
    main = Transcript().user().tool("Agent", "t1", detail=launched)
    main.subagent("a1").user("Look").answer(after=20).save(logs)
    main.answer().close().turn(tools=0).user(notification("t1", "killed"), after=30).answer()
    main.save(logs)

    spans = replayed(logs).spans

    first, second = with_role(spans, "task")
    assert [sum(s.trace == t.trace for s in spans) for t in (first, second)] == [7, 2]
    assert with_role(spans, "dispatch")[0].attributes["agentic.outcome"] == "cancelled"


def test_resumed_agent_belongs_to_each_call(logs):
    """One file, two runs, and each in the task that asked for it."""
    main = Transcript().user().call("Task", "t1")
    agent = main.subagent("a1").user("Look").answer()
    main.result("t1", detail={"agentId": "a1"}, after=5).answer().user()
    agent.now = main.call("Task", "t2", {"resume": "a1"}).now
    agent.user("Look again").answer().save(logs)
    main.result("t2", detail={"agentId": "a1"}, after=5).answer().save(logs)

    spans = replayed(logs).spans

    calls = [call.id for call in with_role(spans, "tool_call")]
    assert [run.parent for run in with_role(spans, "dispatch")] == calls


def test_agents_that_claim_each_other(logs):
    """A ring of damaged links loses no usage."""
    for own, other in (("a", "b"), ("b", "a")):
        agent = Transcript(agent=own).user(own).call("Agent", f"t-{own}")
        agent.save(logs, meta={"agentType": own, "toolUseId": f"t-{other}"})

    assert totals(replayed(logs).spans)[:2] == (2, 2)


def test_warmup_is_a_background_trace(logs):
    """Usage that belongs to no prompt is still counted."""
    Transcript(agent="a1").user("Warmup").answer().save(logs, "agent-a1.jsonl")

    root, call = replayed(logs).spans

    assert (root.attributes["agentic.task.type"], call.parent) == ("background", root.id)


def todos(*statuses):
    return {"todos": [{"content": f"Item {n}", "status": s} for n, s in enumerate(statuses, 1)]}


def test_stages_from_plan_mode_and_todos(logs):
    """Each stage holds the calls made in it, and its title is content."""
    session = Transcript().user(permissionMode="plan").tool("ExitPlanMode", "t0")
    session.tool("TodoWrite", "t1", todos("in_progress", "pending")).tool("Edit", "t2")
    session.tool("TodoWrite", "t3", todos("completed", "in_progress"))
    session.tool("TodoWrite", "t4", todos("completed", "completed")).answer().save(logs)

    run = replayed(logs)

    assert [line for line in outline(run.spans) if "chat" not in line][1:] == [
        "  stage plan",
        "    execute_tool ExitPlanMode",
        "  execute_tool TodoWrite",
        "  stage todo-1",
        "    execute_tool Edit",
        "    execute_tool TodoWrite",
        "  stage todo-2",
        "    execute_tool TodoWrite",
    ]
    assert "Item 1" not in run.text
    assert "Item 1" in replayed(logs, "--content", "full").text


def test_stages_from_task_updates(logs):
    """The newer task tools mark stages as TodoWrite does."""
    session = Transcript().user()
    session.tool("TaskCreate", "t1", {"subject": "Tests"}, detail={"task": {"id": "4"}})
    session.tool("TaskUpdate", "t2", {"taskId": "4", "status": "in_progress"})
    session.tool("TaskUpdate", "t3", {"taskId": "4", "status": "completed"}).answer().save(logs)

    (stage,) = with_role(replayed(logs, "--content", "full").spans, "stage")

    assert (stage.name, stage.attributes["agentic.stage.title"]) == ("stage todo-4", "Tests")


def test_unknown_records_are_counted(logs):
    """Whatever shape they have."""
    Transcript().user().add("hologram", message="hi", data=[1]).answer().save(logs)

    run = replayed(logs, "--strict")

    assert run.summary["skipped"] == {"records of unknown type hologram": 1}
    assert (run.exit_code, len(run.spans)) == (0, 2)


def test_a_plan_accepted_with_a_clear_context(logs):
    """Its prompt is logged under the old session, and its task belongs to the new one."""
    Transcript("new").user("Implement the plan", sessionId="old").answer().turn().save(logs)

    spans = replayed(logs).spans

    assert {span.attributes["session.id"] for span in spans} == {"new"}


def reporting(logs, *, interim=False):
    """A background subagent hands its report back, and its caller goes on from there."""
    session = Transcript().user().call("Agent", "toolu_a", {"prompt": "Look"})
    agent = session.subagent("a1").user("Look").call("SubagentHandback", "toolu_h")
    agent.result("toolu_h", toolEndsTurn=True).save(logs)
    session.result("toolu_a", detail={"status": "async_launched", "agentId": "a1"}).answer().close()
    if interim:
        waiting = '<summary>Agent "Look" is waiting on its own background work</summary>'
        session.user(notification("toolu_a") + waiting, after=30).answer().close()
    origin = {"kind": "peer", "from": "a1", "senderTaskId": "a1", "handback": True}
    session.user("<agent-message>Found", after=60, isMeta=True, origin=origin)
    return session.tool("Edit", "toolu_e").answer().close()


@pytest.mark.parametrize("interim", [False, True])
def test_work_after_a_subagents_report(logs, interim):
    """It belongs to the task that started the subagent, and is no task without a prompt."""
    reporting(logs, interim=interim).user(notification("toolu_a")).answer().close().save(logs)

    spans = replayed(logs).spans

    assert (len(with_role(spans, "task")), totals(spans)[:2]) == (1, (6 + interim, 3))


def test_a_tool_that_ends_the_turn(logs):
    """A run that gives its answer to a tool has succeeded, though no response follows."""
    session = Transcript().user().tool("StructuredOutput", "toolu_1", toolEndsTurn=True)
    session.save(logs)

    (task,) = with_role(replayed(logs).spans, "task")

    assert task.attributes["agentic.task.outcome"] == "success"


def test_a_report_that_arrives_in_mid_turn(logs):
    """It is another agent's message, and not a person's."""
    queued = {"type": "queued_command", "prompt": "<agent-message>", "origin": {"kind": "peer"}}
    session = Transcript().user().tool("Read", "toolu_1").add("attachment", attachment=queued)
    session.answer().save(logs)

    (task,) = read(claude_code, logs / "s1.jsonl")[0]

    assert [event.name for event in task.root.events] == ["agentic.agent_message"]


@pytest.mark.parametrize("notifies", [False, True])
def test_a_background_command_that_is_stopped(logs, notifies):
    """Its task no longer waits for it, whether or not a notification follows."""
    session = Transcript().user().tool("Bash", "toolu_1", detail={"backgroundTaskId": "b1"})
    session.tool("TaskStop", "toolu_2", detail={"task_id": "b1", "task_type": "local_bash"})
    session.answer().close()
    if notifies:
        session.user(notification("toolu_1", "killed")).answer().close()

    assert [task.finished for task in read(claude_code, session.save(logs))[0]] == [True]


def test_thinking_tokens(logs):
    """They are the part of the output that was reasoning."""
    tokens = usage(50, output_tokens_details={"thinking_tokens": 30})

    (task,) = read(claude_code, Transcript().user().answer(tokens=tokens).save(logs))[0]

    assert [(n.usage.output, n.usage.reasoning) for n in task.root.children] == [(50, 30)]
