"""Our own sources pass the suite that is shipped for plug-ins, and broken readers do not."""
# ruff: noqa: E501

import pytest

from otel_bridge.conformance import CHECKS, ConformanceError, check
from tests.sources.plugins import SAMPLE, acme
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
    ("codex", "headless/codex/file_change.jsonl"),
    ("claude-code", "headless/claude/explore_count_files.jsonl"),
    ("cursor", "cursor"),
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


def test_the_example_passes(install):
    """Its sample gives every check something to try."""
    install(acme())

    tried = [check(name, "acme", SAMPLE, private=["basket.py"]) for name in CHECKS]

    assert tried == [True] * len(CHECKS)


_LOOP = "for line, found in records(file, context.diagnostics):"
# Each is the example with one mistake, and what the check that finds it says.
MISTAKES = {
    "undeclared attribute": ("reading", "not declared", 'attributes["acme.mode"]', 'attributes["mode"]'),
    "finished too soon": ("growth", "has outcome", "                if mode :=", "                turn.finished = True\n                if mode :="),
    "path in a key": ("copies", "another id", "acme:{session}:", "acme:{hash(file.path.split('logs')[-1])}:"),
    "event told twice": ("copies", "has events", " and not turn.node.events", ""),
    "key by position": ("order", "adds up", "Label((session,)", "Label(('all',)", "acme:{session}:", "acme:{files.index(file)}:"),
    "stops at damage": ("damage", "noise", _LOOP, f"{_LOOP}\n            if context.diagnostics.unreadable: break"),
    "hides damage": ("damage", "not reported", "records(file, context.diagnostics)", "records(file, type(context.diagnostics)())"),
    "trusts types": ("damage", "crashed", 'tokens.integer("output") or 0', 'int(record.raw("tokens")["output"])'),
    "prompt in a name": ("privacy", "left", '["acme.mode"] = mode', '["acme.mode"] = prompt'),
    "prompt as audit text": ("privacy", "below", '["acme.mode"] = mode', '["acme.note.text"] = prompt'),
    "call ends at once": ("unfinished", "not marked", "arguments=arguments)", "arguments=arguments).node.incomplete = False"),
    "id changes with the result": ("unfinished", "no span until", "                call.finish(", "                call.node.key += ':done'\n                call.finish("),
    "greedy": ("others", "claims", '"acme" in record and ', ""),
}  # fmt: skip


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_broken_reader_fails(install, mistake):
    """Each check finds the kind of mistake that it is there for."""
    name, message, *changes = MISTAKES[mistake]
    install(acme(*changes))

    with pytest.raises(ConformanceError, match=message):
        check(name, "acme", SAMPLE, private=["basket test"])
