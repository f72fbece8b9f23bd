"""Replaying logs as they grow gives the spans of one replay of the whole."""

import random
import re
from datetime import datetime
from itertools import accumulate

import pytest

from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.replay import Replay
from otel_bridge.pipeline.workspace import workspace
from otel_bridge.settings import resolve
from tests.support.data import corpus
from tests.support.otlp import spans_in

_TIME = re.compile(rb'"timestamp": ?"(20[^"]+)"')
YEAR = 365 * 86_400


def written_in_order(folder):
    """Each line of each file with its time, interleaved as the agents wrote them."""
    lines = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        own = path.read_bytes().splitlines(keepends=True)
        stamps = [
            [datetime.fromisoformat(t.decode()).timestamp() for t in _TIME.findall(line)]
            for line in own
        ]
        times = accumulate((max(found, default=0) for found in stamps), max)
        lines += [
            (time, path.relative_to(folder), line) for time, line in zip(times, own, strict=True)
        ]
    return sorted(lines, key=lambda entry: entry[0])


def replay_at(seconds, folder, out, settle):
    settings = resolve({"out": out, "settle": settle, "jobs": 1})
    controls = Controls(clock=lambda: int(seconds * 10**9))
    with workspace([folder], settings, controls) as work:
        Replay(work, repeats=True).run()


def feed(source, folder, out, chance, settle):
    lines = written_in_order(source)
    cuts = set(chance.sample(range(len(lines)), min(len(lines), 25)))
    for number, (time, name, line) in enumerate(lines):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("ab", buffering=0) as stream:
            cut = chance.choice([chance.randrange(len(line)), len(line)]) if number in cuts else 0
            stream.write(line[:cut])
            if number in cuts:
                replay_at(time, folder, out, settle)
            stream.write(line[cut:])
    early = len(spans_in(out))
    replay_at(lines[-1][0] + 2 * YEAR, folder, out, settle)
    return early


def projects():
    return [*sorted(corpus("claude-code/projects").iterdir()), corpus("codex")]


@pytest.mark.parametrize("seed", range(2))
def test_cut_at_any_byte(tmp_path, seed):
    """With time enough to settle, every span is the same in every field."""
    chance, early = random.Random(seed), 0
    for number, source in enumerate(projects()):
        folder, pieces, whole = (
            tmp_path / f"{name}{number}" for name in ("logs", "pieces", "whole")
        )
        early += feed(source, folder, pieces, chance, settle=YEAR)
        replay_at(4e9, folder, whole, YEAR)

        sent, expected = spans_in(pieces), spans_in(whole)
        assert {s.id: s for s in sent} == {s.id: s for s in expected}, source.name
        assert len(sent) == len(expected)
    # Holding everything back to the end would pass too, and be useless.
    assert early > 1500


def test_pauses_longer_than_settle(tmp_path):
    """Tasks sent before their end are completed later, with each id once and in its place."""
    chance = random.Random(7)
    for number, source in enumerate(projects()):
        folder, pieces, whole = (
            tmp_path / f"{name}{number}" for name in ("logs", "pieces", "whole")
        )
        feed(source, folder, pieces, chance, settle=900)
        replay_at(4e9, folder, whole, 900)

        assert sorted((s.trace, s.id, s.parent) for s in spans_in(pieces)) == sorted(
            (s.trace, s.id, s.parent) for s in spans_in(whole)
        ), source.name
