"""OTLP files as a source."""

import gzip
import json
import random
import shutil

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otel_bridge import Recorder
from otel_bridge.otlp.protobuf import as_object
from tests.history.helpers import (
    answer,
    every_report,
    exported,
    figures,
    single_spans,
    span_of,
    summary,
    write,
)
from tests.support.data import DATA, SAMPLES, corpus
from tests.support.otlp import spans_in
from tests.support.run import cli
from tests.support.transcripts import Transcript, history, usage

PARENT = f"00-{'ab' * 16}-{'cd' * 8}-01"
SHAPES = [(), ("--trace-per", "session"), ("--parent", PARENT)]


def delegating(logs):
    """Two turns, the first with a subagent. Returns the main file and the subagent's."""
    main = Transcript().user().call("Agent", "toolu_a", {"subagent_type": "Explore"})
    helper = main.subagent("a1").user("Look").tool("Grep", "toolu_g").answer()
    main.now = helper.now
    main.result("toolu_a", detail={"agentId": "a1"}).answer().close().turn(2)
    return main.save(logs), helper.save(logs)


def test_the_samples_report_the_same_from_otlp(tmp_path):
    """Every kind of report has the same figures from the files as from the logs."""
    # Skill files are no logs, so they are named for both.
    out, skills = exported(tmp_path / "out", SAMPLES), ("--skills", SAMPLES)

    for kind in ("session", "weekly", "agents", "usage", "delegation", "skills"):
        asked = ("report", "--kind", kind, *skills)
        assert figures(*asked, out) == figures(*asked, SAMPLES)
    assert figures("query", out, SAMPLES) == figures("query", SAMPLES)


def test_the_corpus_reports_the_same_from_logs_otlp_and_history(tmp_path, usual):
    """Real logs give the same figures by each way in, also once they are deleted."""
    logs = shutil.copytree(corpus("claude-code"), usual / "all")
    expected, out = every_report(logs), exported(tmp_path / "out", logs)
    answer("query")
    shutil.rmtree(logs)

    assert expected["query"]["summary"]["tasks"] > 100
    assert every_report() == expected
    # The list of what a person has installed is never sent.
    waste = expected["waste"]
    waste["causes"] = [row for row in waste["causes"] if row["kind"] != "never_used"]
    assert waste["never_used"]
    assert every_report(out) == expected | {"waste": waste | {"never_used": []}}


def test_every_agents_report_is_the_same_to_its_last_remark(tmp_path):
    """From the logs, from OTLP files, and from a history that no longer has the logs."""
    out = exported(tmp_path / "out", corpus(""))
    answer("history", "add", corpus(""))

    from_logs = answer("report", corpus(""))

    assert from_logs["summary"]["tasks"] > 400
    assert answer("report", out) == answer("report") == from_logs


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_spans_in_any_order_and_any_files(logs, tmp_path, shape, seed):
    """Shuffled, repeated and added a file at a time, spans make the tasks that they came from."""
    delegating(logs)
    spans, chance = single_spans(exported(tmp_path / "out", logs, *shape)), random.Random(seed)
    spans += chance.sample(spans, 4)
    chance.shuffle(spans)

    for at in range(0, len(spans), seed + 1):
        answer("history", "add", write(tmp_path / f"in/{at}.jsonl", spans[at : at + seed + 1]))

    expected = every_report(logs)
    assert every_report() == expected
    assert every_report(tmp_path / "in") == expected
    assert figures("query", tmp_path / "in", logs) == expected["query"]


def test_tasks_of_a_session_trace_that_do_not_name_their_own(logs, tmp_path):
    """Release 0.1 did not say which trace a task would have had, and it still counts once."""
    delegating(logs)
    spans = single_spans(exported(tmp_path / "out", logs, "--trace-per", "session"))
    for span in map(span_of, spans):
        span["attributes"] = [a for a in span["attributes"] if "task.trace_id" not in a["key"]]
    old = write(tmp_path / "old.jsonl", spans)

    assert summary(old) == summary(logs)
    assert figures("query", old, logs) == figures("query", logs)


def test_show_draws_the_same_trace(logs, tmp_path):
    """Each span comes back with its times, events and attributes."""
    delegating(logs)
    trace = answer("query", logs)["tasks"][0]["trace_id"]

    assert answer("show", trace, exported(tmp_path / "out", logs)) == answer("show", trace, logs)


def test_the_fallback_of_release_0_1():
    """What the first release kept is read, and adds nothing to the logs that it came from."""
    kept, logs = DATA / "release-0.1/state/fallback", DATA / "release-0.1/logs"
    (folder,) = kept.iterdir()
    spans = spans_in(folder)

    assert summary(kept)["tasks"] == len({span.trace for span in spans}) > 0
    assert summary(kept, logs) == summary(logs)


def test_a_trace_without_its_root(logs, tmp_path):
    """The calls count as one task until the root comes."""
    Transcript().turn(2).save(logs)
    root, *below = single_spans(exported(tmp_path / "out", logs))

    answer("history", "add", write(tmp_path / "below.jsonl", below))
    (task,) = answer("query")["tasks"]
    answer("history", "add", write(tmp_path / "root.jsonl", [root]))

    assert (task["source"], task["model_calls"], task["tool_calls"]) == ("otlp", 3, 2)
    assert figures("query") == figures("query", logs)


def test_corrections_count_once(logs, tmp_path):
    """Tokens that were sent late join their call, unless a copy of it has them already."""
    session, out = Transcript().user(), tmp_path / "out"
    for output in (5, 50, 80):
        session.assistant(id="msg_1", tokens=usage(output)).save(logs)
        exported(out, logs)
    assert sum("otel_bridge.usage.correction" in s.attributes for s in spans_in(out)) == 2
    whole = exported(tmp_path / "whole", logs)

    for paths in ([out], [out, whole], [out, logs]):
        total = summary(*paths)
        assert (total["model_calls"], total["output_tokens"]) == (1, 80)


@pytest.mark.parametrize("order", [1, -1])
def test_the_copy_that_got_further_wins(logs, tmp_path, order):
    """A task that was sent half done and again whole is the whole one, even within one file."""
    session = Transcript().user().call("Bash", "toolu_1")
    session.save(logs)
    early = single_spans(exported(tmp_path / "early", logs))
    session.result("toolu_1", error=True).answer().close().save(logs)
    both = early + single_spans(exported(tmp_path / "late", logs))

    assert figures("query", write(tmp_path / "a.jsonl", both[::order])) == figures("query", logs)


def test_a_subagent_that_was_sent_before_its_parent(logs, tmp_path):
    """Its calls count once, alone, beside a resend and beside the logs."""
    main, _ = delegating(logs)
    main.rename(tmp_path / "later")
    out = exported(tmp_path / "out", logs)
    (tmp_path / "later").rename(main)
    exported(out, logs)
    expected = summary(logs)

    assert summary(out)["estimated_cost_usd"] == expected["estimated_cost_usd"]
    assert summary(out, exported(tmp_path / "again", logs)) == expected
    assert summary(out, logs) == expected


def test_a_collector_s_way_of_writing(logs, tmp_path):
    """Bare numbers, named codes, gzip and an indented file are all read."""
    Transcript().user().tool("Bash", "toolu_1", error=True).answer().close().save(logs)
    spans = single_spans(exported(tmp_path / "out", logs))
    for span in map(span_of, spans):
        span |= {"kind": "SPAN_KIND_INTERNAL", "endTimeUnixNano": int(span["endTimeUnixNano"])}
        span.setdefault("parentSpanId", "")
        span["status"] = {"code": "STATUS_CODE_ERROR"} if "status" in span else {}
        for value in (pair["value"] for pair in span["attributes"]):
            value |= {"intValue": int(value["intValue"])} if "intValue" in value else {}
    rotated = write(tmp_path / "in/traces-1.jsonl.gz", spans[1:])
    rotated.write_bytes(gzip.compress(rotated.read_bytes()))
    (tmp_path / "in/traces.json").write_text(json.dumps(spans[0], indent=2))

    assert figures("query", tmp_path / "in") == figures("query", logs)


def test_the_recorder_s_spans(tmp_path):
    """They come children first, a file each, with another program's span among them."""
    memory = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource.create({"user.name": "dev1"}))
    provider.add_span_processor(SimpleSpanProcessor(memory))
    recorder, other = Recorder(provider), provider.get_tracer("web")
    with recorder.task("t1", pipeline="ship"), recorder.stage("build"), recorder.dispatch("dev"):
        other.start_span("GET /").end()
        recorder.usage("claude-sonnet-4-6", input_tokens=1000, output_tokens=10)
    for number, span in enumerate(memory.get_finished_spans()):
        write(tmp_path / f"in/{number}.jsonl", [as_object(encode_spans([span]))])

    added = answer("history", "add", tmp_path / "in")

    (task,) = answer("query")["tasks"]
    assert added["skipped"] == {"spans of other programs": 1}
    assert (task["source"], task["pipeline"], task["agents"]) == ("recorder", "ship", ["dev"])
    assert task["estimated_cost_usd"] == pytest.approx(0.00315)


def test_damage_is_named_and_the_rest_is_read(logs, tmp_path):
    """A broken line, a bad span and a circle of parents each cost only themselves."""
    history(logs, sessions=1, turns=1)
    spans = single_spans(exported(tmp_path / "out", logs))
    bad, circle = json.loads(json.dumps(spans[1:3]))
    span_of(bad)["spanId"] = "xyz"
    span_of(circle).update(spanId="11" * 8, parentSpanId="11" * 8)
    path = write(tmp_path / "in/a.jsonl", [bad, circle, *spans])
    path.write_text('ans": [{"resou\n' + path.read_text())
    write(tmp_path / "in/metrics.jsonl", [{"resourceMetrics": []}])

    result = cli("history", "add", tmp_path / "in", "--strict")

    assert result.exit_code == 1
    assert [f"{path}:{line}:" in result.stderr for line in (1, 2, 3, 4)] == [True] * 3 + [False]
    assert "OTLP metrics and logs: 1" in result.stdout
    assert summary() == summary(logs)


def test_text_obeys_content_on_the_way_in(logs, tmp_path):
    """A prompt in a file that was written at full is shown only at full."""
    history(logs)
    out = exported(tmp_path / "out", logs, "--content", "full")

    assert "Add coupons" in cli("query", out, "--json", "--content", "full").stdout
    assert figures("query", out) == figures("query", logs)


def test_source_goes_by_where_the_spans_came_from(logs, tmp_path):
    """--source picks tasks out of OTLP files as it does out of logs."""
    history(logs)
    out = exported(tmp_path / "out", logs, DATA / "cases/codex-fast-tier")

    assert summary(out, "--source", "claude-code") == summary(logs)
    assert summary(out, "--source", "otlp") == summary(out) != summary(logs)


def test_replay_leaves_otlp_files_to_send(logs, tmp_path, usual):
    """Neither naming them nor leaving them in an agent's folder sends them again."""
    history(logs)
    out = exported(usual / "out", logs)
    cli("report")

    named = cli("replay", out, "--out", tmp_path / "named")
    cli("replay", "--out", tmp_path / "found")

    assert "otel-bridge send" in named.stdout + named.stderr
    assert spans_in(tmp_path / "named") == spans_in(tmp_path / "found") == []
