"""The SDK exporter has no logs to go back to, so it must be exact about what became of a span."""

from otel_bridge import FallbackSpanExporter
from otel_bridge.export import client
from tests.live.test_exporter import end_spans, numbers, traced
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
