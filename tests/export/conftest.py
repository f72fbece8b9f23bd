import json

import pytest

from otel_bridge.export import client, exporter
from tests.support.run import cli


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.01)


@pytest.fixture
def small_batches(monkeypatch):
    """A few spans a request, so that a small log makes many."""
    monkeypatch.setattr(exporter, "MAX_BYTES", 3000)


@pytest.fixture
def fallback(tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_BRIDGE_FALLBACK_DIR", str(tmp_path / "fallback"))
    return tmp_path / "fallback"


@pytest.fixture
def replay(logs, fallback):
    """Replays `logs` to an address. The result has the summary too."""

    def run(url, *flags, **options):
        result = cli("replay", logs, "--endpoint", url, "--json", *flags, **options)
        result.summary = json.loads(result.stdout or "null")
        return result

    return run
