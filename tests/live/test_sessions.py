"""A dispatch names the agent session that recorded it."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_bridge import AuditLog, Recorder
from otel_bridge.audit.sessions import VARIABLES
from tests.sources.reading import nodes
from tests.sources.swarm_ledgers import row, tasks_of
from tests.support.run import cli, replayed

ID = "0199a7c1-1111-7000-8000-00000000abcd"
PATH = f"/srv/sessions/2026-03-02T09-00-00-000Z_{ID}.jsonl"
NAMES = [f"agentic.dispatch.{name}" for name in ("session_id", "transcript_id", "transcript_path")]


@pytest.fixture(autouse=True)
def no_agent(monkeypatch):
    for name in filter(None, sum(VARIABLES, ())):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("content", "path"), [("none", None), ("full", PATH)])
def test_log_and_the_recorder_agree(home, monkeypatch, content, path):
    """Both take the session from the environment, and only its path is content."""
    monkeypatch.setenv("PI_SESSION_ID", ID)
    monkeypatch.setenv("PI_SESSION_FILE", PATH)
    provider, recorded = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(recorded))

    cli("log", "subagent", stdin=json.dumps(row("d1", "completed", 0)))
    with Recorder(provider, content=content).dispatch("dev", dispatch_id="d1"):
        pass

    spans = replayed(home / "ai-brain", "--content", content).spans
    logged = next(span for span in spans if "agentic.dispatch.id" in span.attributes)
    for span in logged, *recorded.get_finished_spans():
        assert [span.attributes.get(name) for name in NAMES] == [ID, ID, path]
        assert span.attributes["gen_ai.agent.id"] == "d1-r1"


@pytest.mark.parametrize(
    ("variables", "given", "stored"),
    [
        ({"CLAUDE_CODE_SESSION_ID": "a"}, {}, "a"),
        ({"CODEX_THREAD_ID": "a"}, {"session_id": "b"}, "b"),
        ({"CODEX_THREAD_ID": "a"}, {"transcript_path": PATH}, None),
        ({"CODEX_THREAD_ID": "a", "CLAUDE_CODE_SESSION_ID": "b"}, {}, None),
        ({"CODEX_THREAD_ID": ""}, {}, None),
    ],
)
def test_what_the_environment_may_fill_in(monkeypatch, variables, given, stored):
    """The caller's word wins, and with two agents' variables nothing is guessed."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    entry = AuditLog().subagent(**row("d1", "dispatch"), **given)

    assert entry.record.get("session_id") == stored


@pytest.mark.parametrize(
    ("path", "found"),
    [
        (f"/p/{ID}.jsonl", ID),
        (f"/p/{ID}/subagents/agent-a1b2c3.jsonl", "a1b2c3"),
        (f"C:\\s\\rollout-2026-03-02T09-00-00-{ID}.jsonl.zst", ID),
        (f"/p/{ID}/events.jsonl", ID),
        ("/p/merger-plans.jsonl", None),
    ],
)
def test_the_id_in_a_transcripts_name(path, found):
    """A name that holds no id gives none."""
    (dispatch,) = nodes(tasks_of(row("d1", "completed", 0, transcript_path=path)), "dispatch")

    assert dispatch.attributes.get("agentic.dispatch.transcript_id") == found


def test_rows_from_two_sessions():
    """The dispatched agent's own session wins over its caller's."""
    steps = [("dispatch", "caller"), ("heartbeat", "own"), ("completed", "caller")]

    tasks = tasks_of(*(row("d1", step, n, session_id=by) for n, (step, by) in enumerate(steps)))

    (dispatch,) = nodes(tasks, "dispatch")
    assert dispatch.attributes["agentic.dispatch.session_id"] == "own"
