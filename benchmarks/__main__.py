"""Times the bridge, a bare json.loads loop and any installed peers on the same logs."""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.generate import SHAPES
from benchmarks.measure import Measure, measure, sink

BRIDGE = Path(sys.executable).with_name("otel-bridge")
_BRAIN = {"task_id": "t", "trace_id": "t", "event_type": "kb_query", "ladder_depth": "L1"}


def _runs(logs: Path, url: str, brief: bool) -> Iterator[tuple[str, list[object]]]:
    """One round. All of it shares a new home, so the first replay starts with no ledger."""
    replay = [BRIDGE, "replay", logs]
    yield "bare loop", [sys.executable, Path(__file__).with_name("bare_loop.py"), logs]
    yield "replay to files", replay
    yield "again, nothing new", replay
    if brief:
        return
    yield "replay to HTTP", [*replay, "--endpoint", f"{url}/0"]
    yield "to HTTP, 100 ms a request", [*replay, "--endpoint", f"{url}/100"]
    yield "--help", [BRIDGE, "--help"]
    fields = [f"--{name.replace('_', '-')}={value}" for name, value in _BRAIN.items()]
    yield "log", [BRIDGE, "log", "brain", *fields]
    if shutil.which("ccusage"):
        yield "ccusage", ["ccusage", "claude", "daily", "--offline", "--json"]
    if shutil.which("agent-session-otel"):
        yield (
            "agent-session-otel",
            ["agent-session-otel", "export", "--format=json", "--output=out"],
        )


def _round(logs: Path, url: str, brief: bool) -> Iterator[tuple[str, Measure]]:
    with TemporaryDirectory() as name:
        # The peers look only in the usual place.
        home = Path(name)
        (home / ".claude").mkdir()
        (home / ".claude/projects").symlink_to(logs)
        for label, command in _runs(logs, url, brief):
            yield label, measure(command, home, {"CLAUDE_CONFIG_DIR": str(home / ".claude")})


def _report(logs: Path, rounds: int, brief: bool, as_json: bool) -> None:
    results: dict[str, list[Measure]] = {}
    with sink() as url:
        for _ in range(rounds):
            for label, result in _round(logs, url, brief):
                results.setdefault(label, []).append(result)
    if as_json:
        print(json.dumps(results))
        return
    sizes = [path.stat().st_size for path in logs.rglob("*") if path.is_file()]
    print(f"{sum(sizes) / 1e6:,.0f} MB in {len(sizes):,} files; median of {rounds} rounds")
    print(f"{'':28}{'seconds':>8}{'range':>14}{'x loop':>8}{'peak MB':>9}")
    bare = median(result.seconds for result in results["bare loop"])
    for label, measures in results.items():
        times, peak = sorted(m.seconds for m in measures), max(m.megabytes for m in measures)
        spread = f"{times[0]:.2f}-{times[-1]:.2f}"
        print(f"{label:28}{median(times):8.2f}{spread:>14}{median(times) / bare:8.2f}{peak:9.0f}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("logs", nargs="?", type=Path, help="a folder of logs; default: generate")
    parser.add_argument("--shape", choices=SHAPES, default="typical", help="of generated logs")
    parser.add_argument("--megabytes", type=int, default=200, help="of generated logs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--brief", action="store_true", help="only the loop and replays to files")
    parser.add_argument("--json", action="store_true", help="print each round's seconds and MB")
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        if args.logs is None:
            SHAPES[args.shape](Path(name), args.megabytes * 10**6)
        _report((args.logs or Path(name)).resolve(), args.rounds, args.brief, args.json)


if __name__ == "__main__":
    main()
