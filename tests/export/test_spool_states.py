"""The ledger and the fallback as a state machine: whatever is lost, the next good run makes up."""

import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from tests.support.otlp import spans_in
from tests.support.receiver import Answer
from tests.support.run import cli, replayed
from tests.support.transcripts import Transcript, history

HARM = {
    "deleted": os.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:500]),
    "overwritten": lambda path: path.write_bytes(b"x" * path.stat().st_size),
}


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("named", [True, False])
def test_any_sequence(receiver, monkeypatch, named):
    """In the end the endpoint has each span exactly once, from named paths and from the history."""

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.home = Path(tempfile.mkdtemp(dir=".")).resolve()
            monkeypatch.setenv("HOME", str(self.home))
            self.logs, self.session = self.home / ".claude/projects/-shop", Transcript()
            receiver.spans.clear()
            self.work()

        def files(self):
            return sorted((self.home / "kept").rglob("*.jsonl"))

        @rule()
        def work(self):
            self.session.turn().save(self.logs)

        @rule(status=st.sampled_from([200, 503, 503, 500, 401]), after=st.integers(0, 2))
        def replay(self, status, after):
            good = iter(range(after))
            receiver.script = lambda _: next(good, None) is None and Answer(status)
            to = ("--endpoint", receiver.url, "--fallback-dir", self.home / "kept")
            self.code = cli("replay", *[self.logs] * named, *to, "--retry-for", 0).exit_code

        @precondition(lambda self: self.files())
        @rule(which=st.integers(0, 9), harm=st.sampled_from(sorted(HARM)))
        def lose(self, which, harm):
            HARM[harm](self.files()[which % len(self.files())])

        def teardown(self):
            self.replay(200, 0)
            self.replay(200, 0)
            expected = Counter(span.id for span in replayed(self.logs).spans)
            assert (Counter(span.id for span in receiver.spans), self.code) == (expected, 0)

    # Shrinking a failure would take minutes.
    quick = settings(max_examples=20, stateful_step_count=8, phases=[Phase.generate])
    run_state_machine_as_test(Machine, settings=quick)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("harm", HARM)
@pytest.mark.parametrize("signal", ["traces", "metrics"])
def test_one_file_of_several(logs, replay, receiver, fallback, harm, signal):
    """What it held is sent from the logs by the very next run, which says that it was gone."""
    history(logs)
    receiver.script = lambda _: Answer(503)
    replay(receiver.url, "--retry-for", 0, "--signals", signal)
    files = sorted(fallback.rglob("*.jsonl"))
    HARM[harm](files[2])
    receiver.script = []

    result = replay(receiver.url, "--signals", signal)

    assert len(files) > 4
    assert result.summary["traces"] > 0
    assert result.exit_code == 1 or "is gone" in result.summary["remarks"][0]
    assert replay(receiver.url, "--signals", signal).summary["traces"] == 0


def test_lost_file_outlives_the_logs(home, receiver, fallback):
    """The history has what neither the logs nor the fallback do."""
    expected = history(home / ".claude/projects/-shop")
    receiver.script = [Answer(503)]
    cli("replay", "--endpoint", receiver.url, "--retry-for", 0)
    assert len(spans_in(fallback)) == expected
    shutil.rmtree(fallback)
    shutil.rmtree(home / ".claude")

    result = cli("replay", "--endpoint", receiver.url)

    assert (result.exit_code, len(receiver.spans)) == (0, expected)
