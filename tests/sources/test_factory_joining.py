"""One run, in both the database and its transcripts."""

import json
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.readers.source import Context
from otel_bridge.sources import claude_code, factory
from tests.sources.factory_db import (
    HOOKED,
    query,
    tokens,
    true_tokens,
)
from tests.support.otlp import spans_in, with_role
from tests.support.run import cli, replayed

SESSION = "4c4f9b06-8732-4e25-8215-a82a06ec41ad"


def main_transcript():
    """The first session's main thread, as Claude Code would have logged it, but with no usage."""

    def line(kind, time, content, **more):
        record = {"type": kind, "uuid": time, "timestamp": time, "sessionId": SESSION, **more}
        return json.dumps(record | {"message": {"id": time, "role": kind, "content": content}})

    yield line("user", "2026-04-29T13:00:00Z", "Add coupons")
    for time, text in query(HOOKED, "SELECT timestamp, data FROM events WHERE id < 38"):
        data = json.loads(text)
        if data.get("tool_name") != "Agent":
            continue
        call_id = data["tool_use_id"]
        if result := data.get("tool_response"):
            block = {"type": "tool_result", "tool_use_id": call_id, "content": "done"}
            yield line("user", time, [block], toolUseResult=result)
        else:
            block = {"type": "tool_use", "id": call_id, "name": "Agent"}
            yield line("assistant", time, [block | {"input": data["tool_input"]}])


def transcripts_of_the_sample():
    folder = Path("projects/shop") / SESSION / "subagents"
    folder.mkdir(parents=True)
    Path(f"projects/shop/{SESSION}.jsonl").write_text("\n".join(main_transcript()) + "\n")
    for (text,) in query(HOOKED, "SELECT full_transcript FROM agent_transcripts"):
        if text:
            agent_id = json.loads(text.splitlines()[0])["agentId"]
            (folder / f"agent-{agent_id}.jsonl").write_text(text)
    return "projects"


def test_a_transcript_is_given_what_only_the_database_knows():
    """The reviewers of the transcript get their skills and verdicts."""
    paths = sorted(map(str, Path(transcripts_of_the_sample()).rglob("*.jsonl")))
    (task,) = claude_code.SOURCE.read([LogFile(path, path) for path in paths], Context())

    factory.annotator([LogFile(str(HOOKED), "factory.db")], Context())(task)

    reviews = [node for node in task.root.walk() if node.name == "wonder-woman"]
    assert [node.outcome for node in reviews] == ["failed", "success"]
    assert reviews[0].attributes["agentic.skills.loaded"][0] == "review-criteria"
    assert sum(len(node.events) for node in task.root.walk()) == 2


def test_a_run_in_two_sources_counts_once():
    """A transcript and the database together give the tokens once, and keep the verdicts."""
    spans = replayed(transcripts_of_the_sample(), HOOKED).spans

    assert tokens(spans)[1:] == true_tokens()[1:]
    assert len(with_role(spans, "dispatch")) == len(with_role(replayed(HOOKED).spans, "dispatch"))
    events = [event for span in spans for event in span.events]
    labels = [event.attributes.get("gen_ai.evaluation.score.label") for event in events]
    assert sorted(filter(None, labels)) == ["fail", "pass"]


def test_a_run_counts_once_when_the_database_is_sent_first():
    """The ledger keeps a later replay of the transcripts from counting the tokens again."""
    cli("replay", HOOKED, "--out", "out")

    cli("replay", transcripts_of_the_sample(), "--out", "out")

    assert tokens(spans_in("out"))[1:] == true_tokens()[1:]
