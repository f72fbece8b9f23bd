import shutil
from collections import defaultdict

import pytest

from tests.support.data import SAMPLES, corpus
from tests.support.otlp import Span, assert_sound, spans_in, totals
from tests.support.run import cli, replayed
from tests.support.transcripts import history


def essentials(span):
    return span.parent, span.name, span.start, span.end, span.error, span.attributes


def assert_stored(jaeger, sent):
    traces = defaultdict(dict)
    for span in sent:
        traces[span.trace][span.id] = essentials(span)
    assert traces
    for trace, expected in traces.items():
        stored = [Span.of(span) for span in jaeger.spans(trace)]
        assert {span.id: essentials(span) for span in stored} == expected
        assert_sound(stored)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc", "http/json"])
def test_corpus_reads_back_from_jaeger(jaeger, protocol, monkeypatch):
    """Every trace has the spans, parents, times, statuses and attributes that were sent."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    endpoint = jaeger.grpc_endpoint if protocol == "grpc" else jaeger.http_endpoint

    run = replayed(corpus(""), "--endpoint", endpoint, "--protocol", protocol)

    assert run.exit_code == 0
    assert_stored(jaeger, run.spans)


def test_samples_read_back_from_jaeger(jaeger):
    """Each source's sample is a sound tree there."""
    run = replayed(SAMPLES, "--endpoint", jaeger.http_endpoint)

    sources = {span.attributes.get("otel_bridge.source") for span in run.spans if not span.parent}
    assert len(sources) == 7
    assert_stored(jaeger, run.spans)


def test_jaeger_outage(jaeger, logs):
    """What was kept while it was stopped is delivered after the logs are deleted."""
    shutil.copytree(SAMPLES, logs / "samples")
    history(logs)
    jaeger.stop()

    run = replayed(logs, "--endpoint", jaeger.http_endpoint, "--retry-for", 1)
    shutil.rmtree(logs)
    jaeger.start()

    assert (run.exit_code, cli("send", "--endpoint", jaeger.http_endpoint).exit_code) == (3, 0)
    assert_stored(jaeger, run.spans)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_jaeger_takes_no_metrics(jaeger, logs, protocol):
    """That is said once, and nothing is kept."""
    history(logs)
    endpoint = jaeger.grpc_endpoint if protocol == "grpc" else jaeger.http_endpoint
    to = ("--endpoint", endpoint, "--protocol", protocol, "--fallback-dir", "kept")

    result = cli("replay", logs, *to, "--signals", "traces,metrics")

    assert (result.stderr.count("does not take metrics"), spans_in("kept")) == (1, [])


def test_doctor_against_jaeger(jaeger):
    """It accepts the right ports, and names each usual mistake."""
    http, grpc = jaeger.http_endpoint, jaeger.grpc_endpoint
    doubled = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"{http}/v1/traces"}
    for flags, env, code, words in [
        (["--endpoint", http], {}, 0, "accepts OTLP"),
        (["--endpoint", grpc, "--protocol", "grpc"], {}, 0, "accepts OTLP"),
        (["--endpoint", grpc], {}, 1, "speaks gRPC, not HTTP"),
        (["--endpoint", http, "--protocol", "grpc"], {}, 1, "speaks HTTP, not gRPC"),
        (["--endpoint", http.replace("http", "https")], {}, 1, "does not use TLS"),
        (["--endpoint", jaeger.query_url], {}, 1, "web page"),
        ([], doubled, 1, "/v1/traces is doubled"),
    ]:
        result = cli("doctor", *flags, env=env)

        assert (result.exit_code, words in result.stdout) == (code, True), result.stdout


def test_phoenix_kinds_and_tokens(phoenix):
    """It shows agent, model and tool spans, with the corpus's totals."""
    run = replayed(corpus("claude-code"), SAMPLES / "ai-brain", "--endpoint", phoenix.http_endpoint)

    stored = phoenix.spans(len(run.spans))

    kinds = [span["span_kind"] for span in stored]
    calls, tools, *inputs, output = totals(run.spans)
    assert set(kinds) == {"AGENT", "CHAIN", "LLM", "TOOL"}
    assert (kinds.count("LLM"), kinds.count("TOOL")) == (calls, tools) == (1498, 1552)
    assert [
        sum(span["attributes"].get(f"llm.token_count.{part}", 0) for span in stored)
        for part in ("prompt", "completion")
    ] == [sum(inputs), output]
