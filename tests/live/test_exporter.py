import errno
import os
import subprocess
import sys
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from otel_bridge import FallbackSpanExporter
from tests.support.otlp import spans_in
from tests.support.ports import free_port
from tests.support.receiver import Answer, GrpcReceiver, Receiver
from tests.support.run import cli, wait_until


def traced(exporter, **batching):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter, **batching))
    return provider


def end_spans(provider, count, name="work"):
    for number in range(count):
        provider.get_tracer("test").start_span(name, attributes={"number": number}).end()


def numbers(spans):
    return sorted(span.attributes["number"] for span in spans)


@pytest.mark.parametrize("protocol", ["http/protobuf", "http/json", "grpc"])
def test_sends_first(protocol):
    """With the endpoint up, everything arrives and no file is left."""
    with GrpcReceiver() if protocol == "grpc" else Receiver() as server:
        provider = traced(FallbackSpanExporter(server.url, "kept", protocol=protocol))
        end_spans(provider, 600)
        provider.shutdown()

    assert (numbers(server.spans), spans_in("kept")) == (list(range(600)), [])


def test_outage_loses_none():
    """All 1,500 spans are kept, `send` delivers each once, and a later program repeats none."""
    port = free_port()
    provider = traced(FallbackSpanExporter(f"http://127.0.0.1:{port}", "kept"))
    end_spans(provider, 1500)
    provider.shutdown()

    with Receiver(port=port) as receiver:
        assert cli("send", "kept", "--endpoint", receiver.url).exit_code == 0
        FallbackSpanExporter(receiver.url, "kept").shutdown()

    assert (numbers(receiver.spans), spans_in("kept")) == (list(range(1500)), [])


def test_silent_endpoint_blocks_no_export(receiver):
    """While one request hangs, its spans and later ones reach the disk, and still go once."""
    released = threading.Event()
    receiver.script = lambda _: released.wait(60) and None
    provider = traced(FallbackSpanExporter(receiver.url, "kept", timeout=60))

    for _ in range(4):
        end_spans(provider, 100)
        provider.force_flush()

    assert len(spans_in("kept")) == 400
    released.set()
    provider.shutdown()
    assert len(receiver.spans) == 400


@pytest.mark.parametrize("status", [503, 400])
def test_full_disk_spares_kept_spans(receiver, monkeypatch, status):
    """Spans kept during a slow request stay kept when it fails and nothing more can be written."""

    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    released = threading.Event()
    receiver.script = lambda _: released.wait(60) and Answer(status)
    provider = traced(FallbackSpanExporter(receiver.url, "kept", timeout=60))
    end_spans(provider, 3)
    provider.force_flush()

    monkeypatch.setattr(os, "fsync", no_space)
    released.set()
    provider.shutdown()

    assert numbers(spans_in("kept")) == [0, 1, 2]


def test_drains_by_itself(receiver):
    """When the endpoint returns, though the program ends no more spans."""
    receiver.script = [Answer(503)]
    provider = traced(FallbackSpanExporter(receiver.url, "kept"))
    end_spans(provider, 10)
    provider.force_flush()

    wait_until(lambda: len(receiver.spans) == 10)

    provider.shutdown()
    assert spans_in("kept") == []


def test_zero_egress(receiver):
    """Spans go to files only, until `send` is run."""
    provider = traced(FallbackSpanExporter(receiver.url, "kept", zero_egress=True))
    end_spans(provider, 5)
    provider.shutdown()

    assert (receiver.requests, len(spans_in("kept"))) == ([], 5)
    cli("send", "--fallback-dir", "kept", "--endpoint", receiver.url)
    assert len(receiver.spans) == 5


def test_unencodable_span_spoils_no_other(receiver, caplog):
    """It alone is dropped, with a warning."""
    provider = traced(FallbackSpanExporter(receiver.url, "kept"))
    end_spans(provider, 1, name="\udcb2")
    end_spans(provider, 3)
    provider.shutdown()

    assert (len(receiver.spans), "could not be encoded" in caplog.text) == (3, True)


PROGRAM = """
from opentelemetry import trace
from opentelemetry.sdk._configuration import _OTelSDKConfigurator

_OTelSDKConfigurator().configure()  # what opentelemetry-instrument runs
trace.get_tracer("test").start_span("work").end()
"""


def test_chosen_by_environment(receiver):
    """With no code of ours; a second run sends, as it exits, what the first one kept."""
    receiver.script = lambda _: Answer(503)
    env = {"OTEL_TRACES_EXPORTER": "otel_bridge", "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    for _ in range(2):
        subprocess.run([sys.executable, "-c", PROGRAM], env=os.environ | env, check=True)
        receiver.script = []

    assert [span.name for span in receiver.spans] == ["work"] * 2
