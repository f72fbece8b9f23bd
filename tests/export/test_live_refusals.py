"""The SDK exporter has no logs to go back to, so it must be exact about what became of a span."""

import threading

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult

from otel_bridge import FallbackSpanExporter
from otel_bridge.export import client
from tests.live.test_exporter import end_spans, numbers, traced
from tests.support.otlp import spans_in
from tests.support.receiver import Answer


def test_size_limit_is_not_remembered_for_ever(receiver, monkeypatch):
    """One 413 from a server that is then mended does not stop a program that runs for weeks."""
    monkeypatch.setattr(client, "_LIMIT_LASTS", 0)
    receiver.script = [Answer(413)]
    provider = traced(FallbackSpanExporter(receiver.url, "kept"))
    end_spans(provider, 1)
    provider.force_flush()

    end_spans(provider, 3, name="longer work")
    provider.shutdown()

    assert numbers([s for s in receiver.spans if s.name == "longer work"]) == [0, 1, 2]


def test_what_is_called_wrong_is_offered_once(receiver):
    """OTLP forbids more. It stays on disk."""
    receiver.script = lambda _: Answer(400)
    provider = traced(FallbackSpanExporter(receiver.url, "kept"))
    end_spans(provider, 3)

    provider.shutdown()

    assert (len(receiver.requests), numbers(spans_in("kept"))) == (1, [0, 1, 2])


def test_slow_reply_and_a_full_fallback(receiver, monkeypatch):
    """The spans are neither delivered nor on disk, which is no success."""
    monkeypatch.setenv("OTEL_BRIDGE_FALLBACK_LIMIT", "1")
    released = threading.Event()
    receiver.script = lambda _: released.wait(60) and None
    exporter = FallbackSpanExporter(receiver.url, "kept")
    span = TracerProvider().get_tracer("test").start_span("work")
    span.end()

    result = exporter.export([span])

    released.set()
    exporter.shutdown()
    assert result is SpanExportResult.FAILURE
