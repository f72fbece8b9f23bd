import runpy
import shutil
from pathlib import Path

import pytest

from otel_bridge.attributes import SECTIONS, TABLE
from otel_bridge.ingest import ingest
from otel_bridge.pipeline import exporting
from tests.support.data import ROOT, SAMPLES
from tests.support.otlp import outline, spans_in, with_role
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, history


def test_attribute_page_is_current():
    """`make docs` has been run, and no attribute is declared twice."""
    page = runpy.run_path(str(ROOT / "scripts/attributes_page.py"))["page"]()

    assert (ROOT / "docs/attributes.md").read_text() == page
    assert len(TABLE) == sum(len(section.ATTRIBUTES) for section in SECTIONS)


@pytest.mark.parametrize("jobs", [2, 3])
def test_workers_and_paths_change_nothing(logs, monkeypatch, jobs):
    """Every signal is the same to the byte, and so is the summary."""
    shutil.copytree(SAMPLES, logs / "samples")
    history(logs)
    partial_copy = Transcript("copy")
    partial_copy.records = [r | {"sessionId": "copy"} for r in Transcript("s0").turn().records[3:]]
    partial_copy.turn().save(logs)
    every = ("--signals", "traces,metrics,logs")
    alone = replayed(logs, "--jobs", 1, *every)
    for module, job in ((ingest, "JOB_BYTES"), (exporting, "JOB_SPANS")):
        monkeypatch.setattr(module, "WORTH_WORKERS", 1)
        monkeypatch.setattr(module, job, 1)

    shared = replayed(logs, "--jobs", jobs, *every)
    moved = replayed(logs.rename(logs.with_name("moved")), *every)

    assert sorted(shared.text.splitlines()) == sorted(alone.text.splitlines())
    assert shared.summary | {"deliveries": 0} == alone.summary | {"deliveries": 0}
    assert sorted(moved.spans, key=str) == sorted(alone.spans, key=str)


def test_trace_per_session(logs):
    """One trace a session, and one span a task."""
    history(logs, sessions=2, turns=2, tools=0)

    spans = replayed(logs, "--trace-per", "session").spans

    task = ["  invoke_agent claude-code shop", "    chat claude-sonnet-4-6"]
    assert outline(spans) == ["session", *task, *task] * 2
    assert with_role(spans, "session")[0].attributes["agentic.tokens.output"] == 20


def test_instants_last_a_nanosecond(logs):
    """Jaeger would make them so, outside their parents."""
    Transcript().user().call("Bash", "t1").save(logs)

    task, _, call = replayed(logs).spans

    assert (call.end - call.start, task.end) == (1, call.end)


def test_span_too_large_for_a_line(logs, receiver):
    """It loses its last events, and says how many."""
    session = Transcript().user()
    for _ in range(200):
        session.add("attachment", attachment={"type": "queued_command", "prompt": "é " * 4000})
    session.answer().save(logs)

    result = cli("replay", logs, "--content", "full", "--out", "out", "--endpoint", receiver.url)

    for spans in (spans_in("out"), receiver.spans):
        assert spans[0].attributes["otel_bridge.truncated"]
        assert 20 < len(spans[0].events) < 200
    assert "of spans over 512 KiB" in result.stdout
    assert max(len(path.read_bytes()) for path in Path("out").glob("*.jsonl")) < 2**20
