"""Cursor's own agent transcripts."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from otel_bridge.sources import cursor
from tests.sources.reading import finished, label, nodes, read, write
from tests.sources.test_cursor import log
from tests.support.data import corpus
from tests.support.otlp import outline, spans_in, totals, with_role
from tests.support.run import cli, replayed

FOLDER = "projects/home-dev-my-shop/agent-transcripts"
LATER = "Monday, Jun 1, 2026, 2:31 PM (UTC+5:30)"


def user(text, when="Monday, Jun 1, 2026, 2:30 PM (UTC+5:30)"):
    stamp = f"<timestamp>{when}</timestamp>\n" if when else ""
    block = {"type": "text", "text": f"{stamp}<user_query>\n{text}\n</user_query>"}
    return {"role": "user", "message": {"content": [block]}}


def says(text="Done"):
    return {"role": "assistant", "message": {"content": [{"type": "text", "text": text}]}}


def uses(name, **given):
    block = {"type": "tool_use", "name": name, "input": given}
    return {"role": "assistant", "message": {"content": [block]}}


def ended(status="success", **more):
    return {"type": "turn_ended", "status": status, **more}


def busy_conversation(text="plain words"):
    """Three prompts that use most of the format. `text` is all their content."""
    todos = [{"id": "a", "content": text, "status": "in_progress"}, {"id": "b", "content": text}]
    moved_on = [{"id": "a", "status": "completed"}, {"id": "b", "status": "in_progress"}]
    return [
        *(user(text), uses("TodoWrite", todos=todos), uses("Shell", command=text)),
        *(uses("TodoWrite", merge=True, todos=moved_on), says(text), ended()),
        *(user(text), uses("CallMcpTool", server="docs", toolName="find"), ended("aborted")),
        *(user(f"{text} again"), ended("error", error=text)),
    ]


def save(*records, name="main/main"):
    return write(f"{FOLDER}/{name}.jsonl", records)


def agents(spans):
    return [line for line in outline(spans) if "chat" not in line]


def test_corpus_totals():
    """Real transcripts give their calls, and no span has a count of tokens or a cost."""
    run = replayed(corpus("cursor"), "--settle", 0)

    assert totals(run.spans)[:2] == (17, 17)
    assert not any(word in run.text for word in ("gen_ai.usage", "agentic.tokens", "agentic.cost"))


def test_found_in_the_usual_place():
    """With no path, transcripts are read from the home folder."""
    write(Path.home() / ".cursor" / FOLDER / "one.jsonl", [user("Hi"), says(), ended()])

    assert outline(replayed("--settle", 0).spans) == ["invoke_agent cursor", "  chat unknown"]


def test_tree():
    """Prompts are tasks and to-do items stages; an abort is no failure, and an error is one."""
    spans = replayed(save(*busy_conversation())).spans

    assert agents(spans) == [
        "invoke_agent cursor",
        "  execute_tool TodoWrite",
        "  stage todo-1",
        "    execute_tool Shell",
        "    execute_tool TodoWrite",
        "  stage todo-2",
        "invoke_agent cursor",
        "  execute_tool CallMcpTool",
        "invoke_agent cursor ERROR",
    ]
    tools = with_role(spans, "tool_call")
    assert {tool.attributes["agentic.outcome"] for tool in tools} == {"unknown"}
    assert tools[-1].attributes["agentic.mcp.server"] == "docs"


@pytest.mark.parametrize("end", [ended("aborted"), ended("error", error="User aborted request")])
def test_interrupt(end):
    """A turn that the person stopped is cancelled, under either status."""
    (task,), _ = read(cursor, save(user("Go"), uses("Read"), end))

    assert task.root.outcome == "cancelled"
    assert [event.name for event in task.root.events] == ["agentic.interrupt"]


def test_times():
    """A prompt's minute dates its task, a prompt with none is undated, and all is a guess."""
    tasks, _ = read(cursor, save(user("One", None), says(), user("Two"), says()))

    assert tasks[0].undated
    assert tasks[1].root.start == datetime(2026, 6, 1, 9, tzinfo=UTC).timestamp() * 10**9
    assert all(node.estimated for task in tasks for node in task.root.walk())


def test_project():
    """The working folder is the part of a tool's path that the project's folder is named after."""
    looks = uses("Read", path="/etc/hosts"), uses("Read", path="/home/dev/my.shop/src/cart.py")

    (task,), _ = read(cursor, save(user("Go"), *looks))

    assert task.root.attributes["agentic.project"] == "my.shop"


def test_file_written_anew():
    """A finished task stays as it was when its end is dropped, and an edited prompt is new."""
    first = user("One"), uses("Read"), says()
    before = finished(read(cursor, save(*first, ended(), user("Two"), says(), ended()))[0])

    after = finished(read(cursor, save(*first, user("Three", LATER), says(), ended()))[0])

    (kept,) = before.keys() & after.keys()
    assert before[kept] == after[kept]


def test_identity():
    """Conversations that say the same are two, and a copy that lost its name is no third."""
    records = user("Hi"), says(), ended()
    paths = save(*records), save(*records, name="other"), write("copy.jsonl", records)

    assert totals(replayed(*paths).spans)[0] == 2


def _delegation(brief):
    spawns = (uses("Task", prompt=p, subagent_type=p.lower()) for p in ("Plan", "Look"))
    save(user("Go"), *spawns, says(), ended())
    save(user(brief), uses("Subagent", prompt="Dig"), says(), ended(), name="main/subagents/a")
    save(user("Plan"), uses("Read"), ended("error"), name="main/subagents/b")
    save(user("Dig"), uses("Grep"), says(), ended(), name="main/subagents/c")


@pytest.mark.parametrize("brief", ["Look", "Other words"])
def test_subagents(brief):
    """A subagent stands under the call that gave its prompt, or as a guess under one left over."""
    _delegation(brief)

    spans = replayed("projects", "--settle", 0).spans

    assert agents(spans) == [
        "invoke_agent cursor",
        "  execute_tool Task",
        "    invoke_agent plan ERROR",
        "      execute_tool Read",
        "  execute_tool Task",
        "    invoke_agent look",
        "      execute_tool Subagent",
        "        invoke_agent subagent",
        "          execute_tool Grep",
    ]
    assert sum("otel_bridge.children.inferred" in s.attributes for s in spans) == (brief != "Look")


def test_parent_and_subagent_wait_for_each_other():
    """Neither file is finished alone, and a subagent that is also a conversation counts once."""
    parent = save(user("Go"), uses("Task", prompt="Look"), says(), ended())
    child, twin = (save(user("Look"), says(), ended(), name=n) for n in ("main/subagents/a", "a/a"))

    assert [task.finished for path in (parent, child) for task in read(cursor, path)[0]] == [
        False
    ] * 2
    tasks, _ = read(cursor, parent, child, twin)
    assert ([task.finished for task in tasks], len(nodes(tasks, "model_call"))) == ([True], 3)


def _both_logs():
    tool = {"tool_name": "Read"}
    steps = enumerate(("sessionStart", "preToolUse", "postToolUse", "sessionEnd"))
    hooks = log(*((second, kind, "main", tool) for second, kind in steps))
    return hooks, save(user("Go"), uses("Read"), says(), ended())


def test_transcript_beside_hook_logs():
    """A conversation that the hooks logged counts once, as they logged it."""
    hooks, transcript = _both_logs()

    assert replayed(hooks, transcript).spans == replayed(hooks).spans != []


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_transcript_and_hook_logs_in_separate_runs(order):
    """A destination keeps the account of a conversation that it got first."""
    paths = _both_logs()

    for index in order:
        cli("replay", paths[index], "--out", "out")

    assert spans_in("out") == replayed(paths[order[0]]).spans != []


def test_other_chats_are_not_claimed():
    """Lines of the usual chat formats are not taken for a transcript."""
    plain = write("plain.jsonl", [{"role": "user", "content": "Hi"}])
    typed = write("typed.jsonl", [{"type": "user", **user("Hi")}])

    assert (label(cursor, plain), label(cursor, typed)) == (None, None)


def test_skipped_record_with_usage():
    """A record of a new type is reported only if it holds tokens."""
    save(user("Go"), {"type": "plain"}, {"type": "novel", "usage": {"inputTokens": 5}}, ended())

    (problem,) = replayed("projects").summary["problems"]

    assert "novel has uncounted token usage" in str(problem)
