"""What macOS and Windows do differently, as far as it can be imitated on Linux."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from otel_bridge.ingest import walk
from otel_bridge.pipeline import watch
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.workspace import workspace
from otel_bridge.settings import resolve
from tests.support.otlp import spans_in
from tests.support.run import replayed, wait_until
from tests.support.transcripts import Transcript, history

SPAWNING = """
import sys
from otel_bridge.system import workers
from otel_bridge.cli.launch import main
from otel_bridge.ingest import ingest
from otel_bridge.pipeline import exporting

workers.can_fork = lambda: False
ingest.WORTH_WORKERS = ingest.JOB_BYTES = exporting.WORTH_WORKERS = exporting.JOB_SPANS = 1
main()
"""
IDLE_WORKERS = """
import multiprocessing, sys, time
from otel_bridge.system import workers

workers.can_fork = lambda: sys.argv[1] == "fork"
pool = workers.Workers(2)
pool.start()
list(pool.map(time.sleep, [0.2] * 4))
print(*(child.pid for child in multiprocessing.active_children()), flush=True)
time.sleep(100)
"""


def test_spawned_workers(logs):
    """They give the spans that one process does."""
    history(logs)

    line = [sys.executable, "-c", SPAWNING, "replay", logs, "--out", "out", "--jobs", "2", "-q"]
    subprocess.run(line, check=True)

    assert spans_in("out") == replayed(logs, "--jobs", 1).spans


@pytest.mark.skipif(sys.platform != "linux", reason="it looks in /proc")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_end_with_a_killed_run(method):
    """They wait on the parent's handle, as its process id stays the same on Windows."""
    with subprocess.Popen(
        [sys.executable, "-c", IDLE_WORKERS, method], stdout=subprocess.PIPE
    ) as run:
        children = [Path(f"/proc/{int(pid)}/cmdline") for pid in run.stdout.readline().split()]

        run.kill()

    assert children
    wait_until(lambda: not any(child.exists() and child.read_bytes() for child in children))


def test_listed_file_that_is_out_of_reach(logs, monkeypatch):
    """Windows calls a path that is too long missing. It is named, unlike a link to nothing."""
    history(logs)
    (logs / "dangling").symlink_to("nowhere")
    real = os.stat

    def stat(path, **options):
        if str(path).endswith("s1.jsonl"):
            raise FileNotFoundError(2, "No such file or directory")
        return real(path, **options)

    monkeypatch.setattr(os, "stat", stat)

    run = replayed(logs, "--strict")

    assert (run.exit_code, run.summary["traces"]) == (1, 4)
    assert [Path(problem["file"]).name for problem in run.summary["problems"]] == ["s1.jsonl"]


@pytest.mark.parametrize(
    ("path", "extended"),
    [
        (r"C:\logs", r"\\?\C:\logs"),
        (r"\\wsl$\home", r"\\?\UNC\wsl$\home"),
        (r"\\?\D:\x", r"\\?\D:\x"),
    ],
)
def test_windows_paths_are_extended(monkeypatch, path, extended):
    """That form has no limit of 260 characters, and messages keep the user's own."""
    monkeypatch.setattr(walk, "sys", SimpleNamespace(platform="win32"))

    found = walk.resolved(path, real=str)
    monkeypatch.undo()

    assert found == (extended, path)


def test_append_that_the_system_does_not_report(logs, monkeypatch):
    """As on macOS for a file that is held open: watch notices well before its next rescan."""
    session, stop = Transcript().turn(), threading.Event()
    session.save(logs)
    monkeypatch.setattr(watch, "_POLLS", True)
    monkeypatch.setattr(watch, "_RESCAN_AFTER", 3600)
    monkeypatch.setattr(watch, "_changes", lambda *_: iter([set()] * 3))

    with workspace([logs], resolve({"out": "out"}), Controls(stop=stop)) as work:
        passes = watch.follow(work)
        next(passes)
        session.turn().save(logs)
        summary = next(passes)

    assert summary.traces == 1
