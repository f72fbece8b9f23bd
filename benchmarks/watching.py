"""What `watch` costs when one line is appended, and when nothing happens. It reads /proc."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.generate import AUDIT_ROW_BYTES, SHAPES, Writer, append, audit_rows
from benchmarks.measure import BRIDGE, PLACES, scratch_home, start

_APPENDS = 7
# Long enough to take in a look at every file, which watch does less often the more there are.
_IDLE_SECONDS = 300
# The first of each kind is what the others are compared with.
_LOGS = (
    {
        "a session of 2 MB": ("one-session", 2 * 10**6),
        "a session of 185 MB": ("one-session", 185 * 10**6),
        "a session with 800 subagents": ("subagents", 56 * 10**6),
    },
    {
        "an audit ledger of 500 rows": ("audit", 500 * AUDIT_ROW_BYTES),
        "an audit ledger of 50,000 rows": ("audit", 50_000 * AUDIT_ROW_BYTES),
    },
)


def _cpu(process: subprocess.Popen[bytes]) -> float:
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def _quiet(process: subprocess.Popen[bytes]) -> float:
    """Its processor time when it came to rest."""
    time.sleep(0.6)
    while True:
        before = _cpu(process)
        time.sleep(0.6)
        if _cpu(process) - before < 0.004:
            return before


@contextmanager
def _watching(home: Path, *paths: Path) -> Iterator[subprocess.Popen[bytes]]:
    with start([BRIDGE, "watch", *paths], home, stdout=subprocess.PIPE) as process:
        try:
            while b"Watching" not in process.stdout.readline():
                if process.poll() is not None:
                    raise SystemExit("watch ended early")
            # The pause after a long first pass, and the look at everything that follows it.
            time.sleep(6)
            _quiet(process)
            yield process
        finally:
            process.kill()


def _append_cost(shape: str, size: int, named: bool) -> float:
    more = Writer(first=10**7).turn({"sessionId": f"{0:036}"})
    if shape == "audit":
        more = islice(audit_rows(10**6), size // AUDIT_ROW_BYTES, None)
    with scratch_home() as home:
        folder = home / PLACES["claude"]
        SHAPES[shape](folder, size)
        log = max(folder.rglob("*.jsonl"), key=lambda path: path.stat().st_size)
        with _watching(home, *[folder] * named) as process:
            costs = []
            for record in islice(more, _APPENDS):
                before = _cpu(process)
                append(log, iter([record]))
                costs.append(_quiet(process) - before)
    return median(costs)


def appends() -> None:
    print(f"Processor time for one appended line; median of {_APPENDS}")
    print(f"{'':32}{'watch':>16}{'watch PATH':>16}")
    for kind in _LOGS:
        first: list[float] = []
        for label, (shape, size) in kind.items():
            costs = [_append_cost(shape, size, named) for named in (False, True)]
            first = first or costs
            cells = (f"{c * 1000:7.0f} ms {c / f:4.1f}x" for c, f in zip(costs, first, strict=True))
            print(f"{label:32}{''.join(cells)}", flush=True)


def idle(logs: Path, agent: str) -> None:
    with scratch_home(logs, agent) as home, _watching(home) as process:
        before = _cpu(process)
        time.sleep(_IDLE_SECONDS)
        share = (_cpu(process) - before) / _IDLE_SECONDS
        status = Path(f"/proc/{process.pid}/status").read_text()
        megabytes = int(status.partition("VmRSS:")[2].split()[0]) / 1024
    print(f"With nothing happening: {share:.2%} of a core, and {megabytes:.0f} MB")
