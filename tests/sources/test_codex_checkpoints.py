"""Going on in a rollout from a checkpoint gives what one whole read gives."""

import random
from pathlib import Path

import msgspec
import pytest

from otel_bridge.inputs.files import LogFile
from otel_bridge.model.ids import trace_id
from otel_bridge.readers import checkpoints, decoding
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.sources import codex
from tests.sources.reading import jsonl
from tests.sources.rollouts import Rollout, family
from tests.sources.test_codex_stream import stream
from tests.support.data import corpus


@pytest.fixture(autouse=True)
def small_logs_count(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_BYTES", 0)
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 3000)


def _read(resume):
    context = Context(full_content=True, resume=resume)
    tasks = codex.SOURCE.read([LogFile("log.jsonl", "log.jsonl")], context)
    return {trace_id(task.root.key): msgspec.to_builtins(task) for task in tasks}, context


def follow(data, cuts):
    """Compare with a whole read at each cut. Gives each read's tasks, or None for a whole read."""
    held, checkpoint, reads = {}, None, []
    for cut in (*sorted(cuts), len(data)):
        Path("log.jsonl").write_bytes(data[:cut])
        whole, expected = _read(None)
        try:
            tasks, context = _read(checkpoint)
        except StaleCheckpointError:
            tasks, context = whole, expected
        kept = held.items() if context.resume else ()
        held = {key: task for key, task in kept if key not in context.withdrawn} | tasks
        checkpoint = context.checkpoint
        reads.append(len(tasks) if context.resume else None)
        assert (held, context.diagnostics) == (whole, expected.diagnostics)
        assert b"/home/dev" not in (checkpoint or b"")
    return reads


def test_only_the_last_turns_are_read():
    """As a plain rollout grows by a turn, that turn and the one before are all that is read."""
    log, cuts = Rollout().prompt().answer().prompt().answer(), []
    for number in range(8):
        cuts.append(len(jsonl(log.records)))
        log.prompt().shell(f"call{number}").answer()

    assert follow(jsonl(log.records), cuts) == [None] + [2] * 8


def _odd_rollout(chance):
    """A rollout whose turns look back in every way that one can."""
    log = Rollout(ids=chance.choice(["v7", "v7", "numbers"])).prompt().answer()
    oddities = (
        lambda: log.records.append(chance.choice(log.records)),
        lambda: log.records.insert(len(log.records) - chance.randint(1, 3), log.records.pop()),
        lambda: log.records.append({"type": "event_msg", "payload": "damaged"}),
        lambda: log.count().records.pop(),
        lambda: setattr(log, "total", (0, 0, 0)),
        lambda: log.event("thread_settings_applied", thread_settings={"service_tier": "priority"}),
        lambda: log.add("turn_context", cwd="/home/dev/other", model="gpt-5"),
        lambda: log.message("user", "Typed early"),
        lambda: log.begin().end(),
        lambda: log.event("exec_command_end", call_id="call1", exit_code=1),
        lambda: log.prompt().call("exec_command", "call1"),
    )
    for number in range(12):
        for step in (log.prompt, lambda n=number: log.shell(f"call{n}"), log.answer):
            step()
            if chance.random() < 0.2:
                chance.choice(oddities)()
    return log.records + chance.choice([[], [], stream(), family()[2].records])


def test_odd_rollouts():
    """Repeats, late counts, damage and joined files never make the two reads differ."""
    reads = []

    for chance in map(random.Random, range(25)):
        data = jsonl(_odd_rollout(chance))
        reads += follow(data, chance.sample(range(len(data)), 8))

    assert sum(map(bool, reads)) > len(reads) / 4


def test_real_rollouts():
    """Real rollouts agree too, and some of them are gone on in."""
    reads = []

    for path in corpus("codex").rglob("*.jsonl"):
        data = path.read_bytes()
        reads += follow(data, random.Random(0).sample(range(len(data) // 2, len(data)), 4))

    assert any(reads)


def test_family_is_read_whole():
    """Files that are read together keep no checkpoint, and each has its own line numbers."""
    logs = family()
    for log in logs:
        log.records.append({"type": "event_msg"})
    context = Context()

    tasks = list(codex.SOURCE.read([LogFile(*[str(log.write())] * 2) for log in logs], context))

    assert (len(tasks), context.checkpoint) == (4, None)
    assert [fault.line for fault in context.diagnostics.problems] == [len(x.records) for x in logs]
