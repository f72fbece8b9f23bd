"""Whatever befalls the logs and the history, in any order, against a plain model.

HISTORY_ROUNDS=1000 runs more rounds, and HISTORY_SEED says with which to begin.
"""

import json
import os
import random
import shutil
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest

from otel_bridge import sources
from tests.history.damage import PAGE, flip_a_bit, full_disk, needs_limits, ruin_page, sql
from tests.support.data import DATA
from tests.support.otlp import spans_in
from tests.support.run import cli
from tests.support.transcripts import START, Transcript, usage

FIRST = int(os.environ.get("HISTORY_SEED", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("HISTORY_ROUNDS", 8)))
OF_0_2 = DATA / "release-0.2/history-of-cases.sqlite"
# A turn is known by its output tokens, which begin here. No task of release 0.2 has so many.
MARK = 1_000_000
STEPS = 16


@dataclass
class Log:
    session: str
    project: str
    turns: list
    path: Path | None = None
    # How many of the turns the file has.
    shown: int = 0

    def write(self):
        day = timedelta(days=int(self.session[1:]))
        log = Transcript(self.session, start=START + day, cwd=f"/src/{self.project}")
        for turn in self.turns[: self.shown]:
            log.user().answer(tokens=usage(turn)).close()
        if not self.path.exists() or not log.bytes().startswith(self.path.read_bytes()):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(b"")
        with self.path.open("ab") as file:
            file.write(log.bytes()[file.tell() :])


class World:
    """The model is sets of turns: what the history must have, may have, and must never give."""

    def __init__(self, seed, usual, home, monkeypatch):
        self.chance, self.usual, self.monkeypatch = random.Random(seed), usual, monkeypatch
        self.file = home / ".local/state/otel-bridge/history.sqlite"
        self.logs = [Log(f"s{n}", f"project{n % 2}", []) for n in range(4)]
        self.numbers = count(MARK)
        self.must, self.may, self.at_risk, self.sent = set(), set(), set(), Counter()
        self.forgotten_sessions, self.backup, self.sound = set(), None, True
        self.file.parent.mkdir(parents=True)
        if self.chance.random() < 0.3:
            shutil.copy(OF_0_2, self.file)
            self.back_up()
        self.ask()

    @property
    def on_disk(self):
        return {turn for log in self.logs if log.path for turn in log.turns[: log.shown]}

    @property
    def forgotten(self):
        return {t for log in self.logs if log.session in self.forgotten_sessions for t in log.turns}

    def run(self, *args, room=None):
        with nullcontext() if room is None else full_disk(room):
            result = cli(*args, "--json")
        self.may |= self.on_disk
        if room is None:
            # With no task at all, a command says so and fails.
            assert result.exit_code == 0 or "o readable logs" in result.output, result.output
            self.must |= self.on_disk
        return result

    def check(self, turns, result):
        """Only damage excuses a loss, and then the answer says so."""
        assert max(Counter(turns).values(), default=1) == 1
        assert set(turns) <= self.may - self.forgotten
        lost = self.must - self.forgotten - set(turns)
        assert lost <= self.at_risk - self.on_disk
        assert not lost or "was damaged, and lacks" in result.output

    def ask(self, room=None):
        result = self.run("query", "--limit", 1000, room=room)
        if result.exit_code == 0 or room is None:
            tasks = json.loads(result.stdout)["tasks"] if result.exit_code == 0 else []
            turns = [task["tokens"] - 103 for task in tasks if (task["tokens"] or 0) > MARK]
            self.check(turns, result)
            assert self.on_disk - self.forgotten <= set(turns)
            assert not any(task["session"].startswith("2cdb7717") for task in tasks)

    def send(self, room=None):
        result = self.run("replay", "--out", "out", "--settle", 0, room=room)
        outputs = (span.attributes.get("gen_ai.usage.output_tokens", 0) for span in spans_in("out"))
        before, self.sent = self.sent, Counter(turn for turn in outputs if turn >= MARK)
        assert not self.forgotten & set(self.sent - before)
        if result.exit_code == 0:
            self.check([t for t in self.sent.elements() if t in self.may - self.forgotten], result)

    def forget(self, room=None):
        log = self.chance.choice(self.logs)
        flag, name = self.chance.choice([("--session", log.session), ("--project", log.project)])
        meant = {one.session for one in self.logs if name in (one.session, one.project)}
        result = self.run("history", "forget", flag, name, room=room)
        if result.exit_code:
            # It may have got far enough, so a person asks again and is none the wiser.
            self.grow(log)
            result = self.run("history", "forget", flag, name)
            self.forgotten_sessions |= meant
        if json.loads(result.stdout)["tasks"]:
            self.forgotten_sessions |= meant

    def fill_the_disk(self):
        room = self.chance.choice([0, 2, 9, 12, 20, 40, 60]) * PAGE
        self.chance.choice([self.ask, self.send, self.forget])(room)

    def grow(self, log=None):
        log = log or self.chance.choice(self.logs)
        log.turns.append(next(self.numbers))
        log.path, log.shown = log.path or self.usual / f"{log.session}.jsonl", len(log.turns)
        log.write()

    def _present(self):
        logs = [log for log in self.logs if log.path]
        return self.chance.sample(logs, min(len(logs), 1))

    def shrink(self):
        for log in self._present():
            log.shown = self.chance.randrange(log.shown + 1)
            log.write()

    def move(self):
        for log in self._present():
            folder = self.usual.with_name(f"moved-{self.chance.randrange(3)}")
            folder.mkdir(exist_ok=True)
            log.path = log.path.rename(folder / log.path.name)

    def vanish(self):
        for log in self._present():
            log.path.unlink()
            log.path = None

    def back_up(self):
        if self.sound and self.file.exists() and not Path(f"{self.file}-wal").exists():
            self.backup = self.file.read_bytes(), set(self.must), set(self.at_risk)

    def lose_the_file(self):
        for path in self.file.parent.glob("history.sqlite*"):
            path.unlink()
        self.must, self.at_risk, self.sound = set(), set(), True

    def restore(self):
        if self.backup:
            self.lose_the_file()
            self.file.write_bytes(self.backup[0])
            self.must, self.at_risk = map(set, self.backup[1:])

    def lose_the_tombstones(self):
        """A history that has seen them has its own."""
        if self.sound:
            self.ask()
            path = self.file.with_name("forgotten.bin")
            self.chance.choice([path.unlink, lambda: path.write_bytes(b"ruined")])()
            self.ask()

    def damage_a_task(self):
        if self.sound and self.file.exists():
            for version, session in sql(self.file, "SELECT id, session FROM versions")[-1:]:
                flip_a_bit(self.file, version)
                self.at_risk |= {
                    t for log in self.logs if log.session == session for t in log.turns
                }

    def damage_the_file(self):
        if not self.file.exists():
            return
        page = self.chance.randrange(self.file.stat().st_size // PAGE + 1)
        if self.chance.random() < 0.2:
            os.truncate(self.file, page * PAGE)
        else:
            ruin_page(self.file, page + 1, self.chance.choice([b"\0", b"\xff"]))
        self.at_risk |= self.may
        self.sound = False

    def upgrade(self):
        release = f"{sources.signature()} and later"
        self.monkeypatch.setattr(sources, "signature", lambda: release)

    def step(self):
        steps = [self.grow] * 6 + [self.ask, self.send, self.vanish] * 3
        steps += [self.shrink, self.move, self.back_up, self.restore, self.fill_the_disk] * 2
        steps += [self.forget, self.lose_the_file, self.lose_the_tombstones, self.upgrade]
        step = self.chance.choice([*steps, self.damage_a_task, self.damage_the_file])
        print(step.__name__)  # noqa: T201 (pytest shows the steps of a round that fails)
        step()


@needs_limits
@pytest.mark.parametrize("seed", SEEDS)
def test_against_a_model(seed, usual, home, monkeypatch):
    """Nothing is lost unsaid, counted or sent twice, or back after it was forgotten."""
    world = World(seed, usual, home, monkeypatch)
    world.grow()

    for _ in range(STEPS):
        world.step()

    world.grow()
    world.send()
    world.ask()
