"""The recorder, on the SDK's own TracerProvider."""

import asyncio
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_bridge import Recorder
from tests.support import otlp
from tests.support.data import ROOT
from tests.support.run import cli, replayed


def listed(attributes):
    return {k: list(v) if isinstance(v, tuple) else v for k, v in attributes.items()}


class Program:
    """A program with its own provider, whose spans the test can read."""

    def __init__(self, **options):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.recorder = Recorder(self.provider, **options)

    def spans(self):
        found = [
            otlp.Span(
                f"{span.context.trace_id:032x}",
                f"{span.context.span_id:016x}",
                f"{span.parent.span_id:016x}" if span.parent else "",
                span.name,
                span.start_time,
                span.end_time,
                not span.status.is_ok,
                listed(span.attributes),
                [otlp.Event(e.name, e.timestamp, listed(e.attributes)) for e in span.events],
                [(f"{k.context.trace_id:032x}", f"{k.context.span_id:016x}") for k in span.links],
                {},
            )
            for span in self.exporter.get_finished_spans()
        ]
        return sorted(found, key=lambda span: span.start)


@pytest.fixture
def program():
    return Program()


def test_example_reads_back_from_jaeger(jaeger):
    """The docs' harness and its child processes make one sound trace."""
    env = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": jaeger.http_endpoint}
    command = [sys.executable, ROOT / "docs/examples/sprint.py"]

    trace = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout

    spans = [otlp.Span.of(span) for span in jaeger.spans(trace.strip())]
    otlp.assert_sound(spans)
    assert otlp.outline(spans) == [
        "invoke_workflow sprint",
        "  stage plan",
        "    invoke_agent planner",
        "      chat claude-sonnet-4-5",
        "  stage build",
        "    invoke_agent generator",
        "      chat claude-sonnet-4-5",
        "    invoke_agent evaluator",
        "      check lower-case ERROR",
        "    invoke_agent generator",
        "      chat claude-sonnet-4-5",
        "    invoke_agent evaluator",
        "      check lower-case",
    ]
    (task,) = otlp.with_role(spans, "task")
    assert task.attributes["agentic.contract.standards"] == ["Codes are in lower case"]
    assert task.attributes["agentic.tokens.input"] == otlp.totals(spans)[2] == 5200
    assert task.attributes["agentic.cost.total_usd"] == pytest.approx((5200 * 3 + 1900 * 15) / 1e6)
    judges = [span for span in spans if span.name == "invoke_agent evaluator"]
    assert {s.events[0].attributes["gen_ai.evaluation.score.value"] for s in judges} == {2, 5}
    assert {s.attributes["agentic.stage.id"] for s in judges} == {"build"}


TASK = {"task_id": "coupons", "trace_id": "first-go", "pipeline": "feature"}
WHY = {"rationale": "It timed out", "alternatives_considered": ["Escalate"]}
TOKENS = {"input": 900, "output": 200}


def record_story(recorder):
    about = {"task_type": "feature", "target_repo": "shop", "workspace_root": "/srv/shop"}
    with recorder.task(**TASK, **about, agent="lead"), recorder.stage("build", agent="dev"):
        with recorder.dispatch("dev", dispatch_id="d1", parallelism_decision="parallel") as first:
            first.fail("timeout", "No reply")
        recorder.decision("strategy", "Retry", **WHY)
        with recorder.dispatch("dev", dispatch_id="d1") as second:
            with recorder.dispatch("ciso", dispatch_id="d2"):
                pass
            second.set(token_estimate=TOKENS)


def log_story():
    seconds = iter(range(10, 60))

    def log(kind, **fields):
        now = f"2026-03-02T09:00:{next(seconds)}Z"
        fields["updated_at" if kind == "metric" else "created_at"] = now
        assert cli("log", kind, stdin=json.dumps(fields)).exit_code == 0

    def step(name, attempt, event, caller="lead", agent="dev", level="L2", **more):
        ids = {"dispatch_id": name, "attempt": attempt, "agent_run_id": f"{name}-r{attempt}"}
        who = {"parent_agent": caller, "target_agent": agent, "dispatch_level": level}
        what = {"event_type": event, "event_outcome": "failed" if event == "timeout" else "success"}
        log(
            "subagent",
            **TASK,
            stage_id="build",
            workspace_root="/srv/shop",
            **ids,
            **who,
            **what,
            **more,
        )

    log("metric", **TASK, task_type="feature", target_repo="shop", stage_id="build", agent="dev")
    step("d1", 1, "dispatch", parallelism_decision="parallel")
    step("d1", 1, "timeout", error_code="timeout", error_summary="No reply")
    log(
        "decision",
        task_id="coupons",
        agent="lead",
        decision_type="strategy",
        decision="Retry",
        **WHY,
    )
    step("d1", 2, "dispatch")
    step("d2", 1, "dispatch", "dev", "ciso", "L3")
    step("d2", 1, "completed", "dev", "ciso", "L3")
    step("d1", 2, "completed", token_estimate=TOKENS)
    log("metric", task_id="coupons", stage_id="build", outcome="success")
    log("metric", task_id="coupons", final_outcome="success")


def audit_facts(spans):
    """All but how long things took, and what describes the files and not the work."""
    ignored = ("agentic.record.", "agentic.task.folder_count", "otel_bridge.source")
    # These need the finished tree, so a replay has them and live spans do not.
    ignored += ("agentic.time.", "agentic.findings", "agentic.task.finding.")

    def kept(attributes):
        return {
            name: value
            for name, value in attributes.items()
            if not name.startswith(ignored) and not name.endswith("duration_ms")
        }

    spans = sorted(spans, key=lambda span: (span.start, -span.end, bool(span.parent)))
    place = {span.id: number for number, span in enumerate(spans)}
    return [
        (
            span.name,
            place.get(span.parent),
            span.error,
            kept(span.attributes),
            [(e.name, kept(e.attributes)) for e in span.events if e.name != "agentic.finding"],
            [place[target] for _, target in span.links],
        )
        for span in spans
    ]


@pytest.mark.parametrize("content", ["none", "audit", "full"])
def test_live_equals_logged_and_replayed(content):
    """One story gives the same tree, links, events and attributes either way."""
    program = Program(content=content)

    record_story(program.recorder)
    log_story()

    otlp.assert_sound(program.spans())
    assert len(program.spans()) == 5
    assert audit_facts(program.spans()) == audit_facts(replayed("--content", content).spans)


def test_other_instrumentation_nests_under_a_step(program):
    """A library's span has the dispatch as its parent, and a task has the request's."""
    tracer, recorder = program.provider.get_tracer("library"), program.recorder

    with (
        tracer.start_as_current_span("POST"),
        recorder.task("t", agent="a"),
        recorder.dispatch("b"),
    ):
        tracer.start_span("GET").end()

    assert otlp.outline(program.spans()) == [
        "POST",
        "  invoke_agent a",
        "    invoke_agent b",
        "      GET",
    ]


def test_threads(program):
    """Bound functions run under the step, and their tokens all reach its total."""
    recorder = program.recorder

    def work(number):
        with recorder.dispatch(f"dev#{number}"):
            recorder.usage("unlisted", input_tokens=10, output_tokens=1, cache_read_tokens=4)

    with recorder.task("t"), recorder.stage("s"), ThreadPoolExecutor(8) as pool:
        list(pool.map(recorder.bind(work), range(40)))

    spans = program.spans()
    otlp.assert_sound(spans)
    assert {span.parent for span in otlp.with_role(spans, "dispatch")} == {spans[1].id}
    assert otlp.totals(spans) == (40, 0, 240, 0, 160, 40)
    assert spans[0].attributes["agentic.tokens.input"] == 400
    assert "agentic.cost.total_usd" not in spans[0].attributes


def test_asyncio(program):
    """Interleaved coroutines keep their own parents, and a cancelled one is no failure."""
    recorder = program.recorder

    async def work(name):
        with recorder.dispatch(name):
            await asyncio.sleep(0)
            with recorder.check(name):
                await (asyncio.Event().wait() if name == "slow" else asyncio.sleep(0))

    async def main():
        with recorder.task("t", pipeline="p"):
            slow = asyncio.create_task(work("slow"))
            await work("quick")
            slow.cancel()
            await asyncio.wait([slow])

    asyncio.run(main())

    spans = program.spans()
    assert otlp.outline(spans)[1:] == [
        "  invoke_agent quick",
        "    check quick",
        "  invoke_agent slow",
        "    check slow",
    ]
    assert {s.attributes["agentic.outcome"] for s in spans if "slow" in s.name} == {"cancelled"}


@pytest.mark.parametrize("content", ["audit", "full"])
def test_an_exception_marks_the_span_and_goes_on(content):
    """Its text is content, and a key in it never leaves."""
    program, error = Program(content=content), KeyError("MARKER ghp_" + "k" * 36)

    with pytest.raises(KeyError) as raised, program.recorder.task("t"), program.recorder.stage("s"):
        raise error

    assert raised.value is error
    assert [span.attributes["error.type"] for span in program.spans()] == ["KeyError"] * 2
    text = "".join(span.to_json() for span in program.exporter.get_finished_spans())
    assert ("MARKER" in text, "ghp_" in text) == (content == "full", False)


def test_a_subtask_has_its_own_trace(program):
    """It links to its parent, as in a replay."""
    with program.recorder.task("big"), program.recorder.stage("s"), program.recorder.task("small"):
        pass

    big, _, small = program.spans()
    assert (small.parent, small.links) == ("", [(big.trace, big.id)])
    assert small.attributes["agentic.task.parent_id"] == "big"


def test_a_score_with_no_step_around_it(program, monkeypatch):
    """In a child process, it gets a span in the parent's trace."""
    monkeypatch.setenv("TRACEPARENT", f"00-{'a' * 32}-{'b' * 16}-01")

    program.recorder.score("Style", label="B")

    (span,) = program.spans()
    assert (span.trace, span.parent, span.name) == ("a" * 32, "b" * 16, "check Style")
    assert span.events[0].attributes["gen_ai.evaluation.score.label"] == "B"


@pytest.mark.parametrize("moment", ["on_start", "on_end"])
def test_a_broken_processor_does_not_break_the_program(program, caplog, moment):
    """The fault is logged."""
    broken = type("Broken", (SpanProcessor,), {moment: lambda *_, **__: 1 / 0})
    program.provider.add_span_processor(broken())

    record_story(program.recorder)

    assert "ZeroDivisionError" in caplog.text


def test_wrong_values_do_not_break_the_program(program, caplog, monkeypatch):
    """What is valid is recorded, and the rest is logged."""
    monkeypatch.setenv("TRACEPARENT", "nonsense")
    monkeypatch.setenv("OTEL_BRIDGE_SCOPE", "[")
    recorder = program.recorder

    with recorder.dispatch("dev", attempt="first", dispatch_level=object()):
        recorder.usage("m", input_tokens=1, output_tokens=1, cache_read_tokens=5)
        recorder.score("Style", "good")
        recorder.decision("whim", "Go left")

    (span,) = program.spans()
    otlp.assert_sound([span])
    assert span.attributes["agentic.extra.attempt"] == "first"
    assert "input_tokens must include the cache" in caplog.text
    assert "'whim' is not one of routing" in caplog.text


def test_with_no_sdk_nothing_happens(caplog):
    """The API's default provider is enough to run on."""
    record_story(Recorder())

    assert caplog.text == ""


def test_the_snippets_in_the_docs_run(home, caplog):
    """Python and shell alike, with no fault logged."""
    page = (ROOT / "docs/guides/recording.md").read_text()
    blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    command = f'otel-bridge() {{ "{sys.executable}" -m otel_bridge "$@"; }}\n'

    for language, code in blocks:
        if language == "python":
            exec(code, {})
        else:
            subprocess.run(["bash", "-ec", command + code], check=True)

    assert caplog.text == ""
    assert otlp.outline(replayed().spans) == ["invoke_workflow full-feature shop", "  stage plan"]
    assert (home / "ai-brain/session.current/metrics-fix-cart.md").exists()
