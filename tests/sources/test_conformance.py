"""Each of our own sources passes the suite that is shipped for plug-ins."""

import pytest

from otel_bridge.conformance import CHECKS, check
from tests.support.data import SAMPLES, corpus

OWN = [
    ("claude-code", "project-init/transcripts"),
    ("cursor", "cursor-hooks/typical/telemetry"),
    ("factory", "factory/factory.db"),
    ("swarm", "ai-brain"),
    ("observe", "observe"),
    ("harness", "harness"),
    ("project-init", "project-init/usage.jsonl"),
]
REAL = [
    (
        "claude-code",
        "claude-code/projects/-Users-dev1-workspace-claude-code-log-sample/326189cf-5676-4237-8cde-1ce80aae4a9f.jsonl",
    ),
    ("codex", "codex/sessions/2026/04/23"),
]


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize(("source", "sample"), OWN)
def test_on_samples(source, sample, name):
    """The check raises, saying what differs, if the source fails it."""
    check(name, source, SAMPLES / sample)


@pytest.mark.parametrize("name", CHECKS)
@pytest.mark.parametrize(("source", "sample"), REAL, ids=lambda value: value[-24:])
def test_on_real_logs(source, sample, name):
    """The same holds for logs that the agents wrote."""
    check(name, source, corpus(sample))
