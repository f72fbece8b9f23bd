import json
from email.utils import formatdate
from time import time

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.data import SAMPLES
from tests.support.otlp import spans_in
from tests.support.receiver import Answer
from tests.support.run import replayed
from tests.support.transcripts import history


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json"])
def test_every_field_arrives(receiver, monkeypatch, protocol):
    """Protobuf's own decoder reads from the wire just what the files hold."""
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    to = ("--endpoint", receiver.url, "--protocol", protocol, "--header", "X-Team=a=b")

    run = replayed(SAMPLES, "--content", "full", *to)

    assert receiver.spans == run.spans
    assert any(span.links for span in run.spans)
    request = receiver.requests[0]
    assert request.path == "/v1/traces"
    assert (request.headers["content-encoding"], request.headers["x-team"]) == ("gzip", "a=b")


@pytest.mark.parametrize("fault", [*map(Answer, (429, 502, 503, 504)), Answer(reset=True)])
def test_retryable_faults(logs, replay, receiver, fault):
    """The same request goes again."""
    expected = history(logs)
    receiver.script = [fault, fault]

    result = replay(receiver.url)

    assert (result.exit_code, len(receiver.requests), len(receiver.spans)) == (0, 3, expected)


@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time() + 2, usegmt=True)])
def test_retry_after_is_waited(logs, replay, receiver, header):
    """As seconds or as a date."""
    history(logs)
    receiver.script = lambda _: (
        len(receiver.requests) == 1 and Answer(429, headers={"Retry-After": header()})
    )

    assert replay(receiver.url).exit_code == 0
    first, second = receiver.requests
    assert second.time - first.time >= 0.9


def test_retry_after_beyond_the_budget(logs, replay, receiver):
    """The data go to the fallback, and the server is left alone."""
    history(logs)
    receiver.script = [Answer(503, headers={"Retry-After": "3600"})]

    assert (replay(receiver.url).exit_code, len(receiver.requests)) == (3, 1)


@pytest.mark.parametrize("refusal", [Answer(413), Answer(400, b"http: request body too large")])
def test_oversized_requests_are_halved(logs, replay, receiver, refusal):
    """Until they fit, and each span still arrives once."""
    expected = history(logs)
    receiver.script = lambda request: request.size > 2500 and refusal

    assert replay(receiver.url).exit_code == 0
    assert len({span.id for span in receiver.spans}) == len(receiver.spans) == expected


def test_requests_are_bounded_by_bytes(logs, replay, receiver):
    """No request or line reaches 1 MiB."""
    expected = history(logs, turns=10, tools=30)

    replay(receiver.url, "--protocol", "http/json", "--out", "out")

    logged = [span for span in receiver.spans if span.attributes["agentic.span.role"] != "stage"]
    assert (len(logged), len(receiver.spans)) == (expected, len(spans_in("out")))
    assert len(receiver.requests) > 1
    assert max(request.size for request in receiver.requests) < 2**20


PARTIAL = {"rejected_spans": 2, "error_message": "too old \x1b[31m"}


@pytest.mark.parametrize(
    "body",
    [
        ExportTraceServiceResponse(partial_success=PARTIAL).SerializeToString(),
        json.dumps({"partialSuccess": {"rejectedSpans": "2", "errorMessage": "too old"}}).encode(),
    ],
)
def test_partial_success(logs, replay, receiver, body):
    """It is reported in the server's words, exits 1, and is never sent again."""
    expected = history(logs)
    receiver.script = [Answer(body=body)]

    result = replay(receiver.url)

    (delivery,) = result.summary["deliveries"]
    assert (result.exit_code, delivery["rejected"], delivery["delivered"]) == (1, 2, expected - 2)
    assert "too old" in result.stderr
    assert "\x1b" not in result.stderr
    assert (replay(receiver.url).exit_code, len(receiver.requests)) == (0, 1)


@pytest.mark.parametrize(
    "answer",
    [
        Answer(302, headers={"Location": "/login"}),
        Answer(body=b"<!doctype html><p>Sign in", stores=False),
        Answer(body=b"Welcome to the hotel network", stores=False),
        Answer(body=b'{"error": "invalid api key"}', stores=False),
        Answer(body=b"hi", headers={"Content-Type": "text/plain"}, stores=False),
        Answer(404),
    ],
)
def test_what_is_not_delivery(logs, replay, receiver, answer):
    """The run fails, and the next one delivers everything."""
    expected = history(logs)
    receiver.script = [answer]

    assert (replay(receiver.url).exit_code, len(receiver.requests)) == (1, 1)
    assert (replay(receiver.url).exit_code, len(receiver.spans)) == (0, expected)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("status", [401, 403])
def test_refused_credential(logs, replay, receiver, status):
    """It stops at once and is not printed, even when the server repeats it."""
    expected = history(logs)
    receiver.script = [Answer(status, b"bad token hunter2-hunter2")]

    result = replay(receiver.url, "--header", "Authorization=Bearer hunter2-hunter2")

    assert (result.exit_code, len(receiver.requests)) == (1, 1)
    assert "refused the credentials" in result.stderr
    assert "hunter2" not in result.output
    assert replay(receiver.url, "--header", "Authorization=Bearer new").exit_code == 0
    assert len(receiver.spans) == expected


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("status", [400, 422])
def test_refused_batch_blocks_nothing(logs, replay, receiver, fallback, status):
    """What the server calls wrong is set aside for good, and the others go through."""
    expected = history(logs)
    receiver.script = [Answer(status, b"no")]

    assert replay(receiver.url).exit_code == 1
    assert replay(receiver.url).exit_code == 0
    assert spans_in(fallback) == receiver.requests[0].spans
    assert len(receiver.spans) + len(spans_in(fallback)) == expected


def test_backend_that_takes_only_traces(logs, replay, receiver, fallback):
    """One message, and no backlog."""
    expected = history(logs)
    receiver.script = lambda request: request.path == "/v1/metrics" and Answer(404)

    result = replay(receiver.url, "--signals", "traces,metrics")

    assert (result.exit_code, len(receiver.spans)) == (1, expected)
    assert result.stderr.count("does not take metrics") == 1
    assert not fallback.exists()


def test_credentials_in_the_address(logs, replay, receiver):
    """They are sent, and not printed even when the server repeats them decoded."""
    history(logs)
    receiver.script = [Answer(401, b"bad hunter22 and a+b/cdef")]

    result = replay(receiver.url.replace("//", "//me:hunter22@") + "?key=a%2Bb%2Fcdef")

    assert receiver.requests[0].path == "/v1/traces?key=a%2Bb%2Fcdef"
    assert "bad [REDACTED] and [REDACTED]" in result.stderr
