"""Running the command as a user does, but in this process."""

import json
import shutil
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from typer import testing

from otel_bridge.cli.main import app
from otel_bridge.errors import INTERNAL_ERROR
from tests.support.otlp import assert_sound, spans_in

# Building the commands anew would be almost half the time of a small run.
testing._get_command = cache(testing._get_command)


def cli(*args, stdin=None, env=None):
    """The result has exit_code, stdout and stderr. A traceback fails the test."""
    return testing.CliRunner().invoke(app, list(map(str, args)), stdin, env, catch_exceptions=False)


@dataclass
class Replayed:
    exit_code: int
    summary: dict
    spans: list
    text: str

    def golden(self):
        return [asdict(span) | {"links": list(map(list, span.links))} for span in self.spans]


def replayed(*args, stdin=None):
    """Replay to a new folder, check the invariants, and return what was written."""
    out = Path(tempfile.mkdtemp(dir="."))
    result = cli("replay", *args, "--out", out, "--json", stdin=stdin)
    spans = spans_in(out)
    text = "".join(path.read_text() for path in out.glob("*.jsonl"))
    shutil.rmtree(out)
    assert_sound(spans)
    assert INTERNAL_ERROR not in result.stderr
    return Replayed(result.exit_code, json.loads(result.stdout), spans, text)


def command(*args):
    """The command line for a process of its own."""
    return [sys.executable, "-m", "otel_bridge", *map(str, args)]


def wait_until(condition, seconds=60):
    """Wait for another process. The limit only ends a test that has already failed."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.05)
