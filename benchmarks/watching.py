"""What `watch` costs when one line is appended, and when nothing happens. It reads /proc."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.generate import SHAPES, Record, Writer, append, audit_rows
from benchmarks.measure import BRIDGE, scratch_home, start

_APPENDS = 9
# Two of watch's looks at every file, which come a minute apart.
_IDLE_SECONDS = 125


def _cpu(process: subprocess.Popen[bytes]) -> float:
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def _quiet(process: subprocess.Popen[bytes]) -> float:
    """Its processor time once it has come to rest."""
    before = -1.0
    while (now := _cpu(process)) - before > 0.003:
        before = now
        time.sleep(1.2)
    return now


@contextmanager
def _watching(home: Path) -> Iterator[subprocess.Popen[bytes]]:
    with start([BRIDGE, "watch"], home, stdout=subprocess.PIPE) as process:
        try:
            while b"Watching" not in process.stdout.readline() and process.poll() is None:
                pass
            # The pause after a long first pass, and the look at everything that follows it.
            time.sleep(6)
            yield process
        finally:
            process.kill()


def _append_cost(shape: str, size: int, more: Iterator[Record]) -> float:
    with scratch_home() as home:
        SHAPES[shape](home / ".claude/projects", size)
        (log,) = (home / ".claude/projects").rglob("*.jsonl")
        with _watching(home) as process:
            costs = []
            for record in islice(more, _APPENDS):
                before = _quiet(process)
                append(log, iter([record]))
                costs.append(_quiet(process) - before)
    return median(costs)


def report(logs: Path) -> None:
    print(f"Processor time for one appended line; median of {_APPENDS}")
    for title, shape, sizes in (
        ("a session of 2 MB and of 185 MB", "one-session", (2 * 10**6, 185 * 10**6)),
        ("an audit log of 500 rows and of 50,000", "audit", (500 * 340, 50_000 * 340)),
    ):
        costs = []
        for size in sizes:
            rows = islice(audit_rows(10**6), size // 340, None)
            lines = Writer(first=10**7).turn({"sessionId": f"{0:036}"})
            costs.append(_append_cost(shape, size, rows if shape == "audit" else lines))
        small, large = (cost * 1000 for cost in costs)
        print(
            f"  {title}: {small:.0f} ms and {large:.0f} ms, {large / small:.2f} times"
        )
    with scratch_home(logs) as home, _watching(home) as process:
        before = _quiet(process)
        time.sleep(_IDLE_SECONDS)
        share = (_cpu(process) - before) / _IDLE_SECONDS
        status = Path(f"/proc/{process.pid}/status").read_text()
        megabytes = int(status.partition("VmRSS:")[2].split()[0]) / 1024
    print(f"With nothing happening: {share:.2%} of a core, and {megabytes:.0f} MB")
