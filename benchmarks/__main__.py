"""Measures the bridge as people use it, beside a bare json.loads loop and any installed peers."""

import argparse
import json
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import watching
from benchmarks.generate import SHAPES, Writer, append, multiply
from benchmarks.measure import BRIDGE, LOOP, Measure, measure, scratch_home, sink

_BRAIN = {"task_id": "t", "trace_id": "t", "event_type": "kb_query", "ladder_depth": "L1"}
_PEERS = {
    "ccusage": ["claude", "daily", "--offline", "--json"],
    "agent-session-otel": ["export", "--format=json", "--output=peer"],
}
_REPLAY, _USAGE = [BRIDGE, "replay"], [BRIDGE, "report", "--kind", "usage"]


def _round(logs: Path, url: str, brief: bool) -> Iterator[tuple[str, Measure]]:
    # Its ids are past those of generated logs, which puts its times about two hours ago.
    writer = Writer(datetime.now(UTC) - timedelta(hours=30), first=10**7)

    def grow() -> None:
        """One more turn in a session of today."""
        append(home / ".claude/projects/today/today.jsonl", writer.turn({"sessionId": "today"}))

    def forget() -> None:
        for folder in (".local", ".cache", "otel-out"):
            shutil.rmtree(home / folder, ignore_errors=True)

    with scratch_home(logs) as home:
        grow()
        yield "bare loop", measure([*LOOP, home / ".claude"], home)
        yield "first replay, to files", measure(_REPLAY, home)
        for label, command in (
            ("replay", _REPLAY),
            ("query --by day", [BRIDGE, "query", "--by", "day"]),
            ("usage report", _USAGE),
        ):
            measure(command, home)
            grow()
            yield f"{label}, a turn later", measure(command, home)
        forget()
        yield "first usage report", measure(_USAGE, home)
        for peer, arguments in _PEERS.items():
            if shutil.which(peer):
                yield peer, measure([peer, *arguments], home)
        if brief:
            return
        for label, delay in (("first replay, to HTTP", 0), ("the same, 100 ms a request", 100)):
            forget()
            yield label, measure([*_REPLAY, "--endpoint", f"{url}/{delay}"], home)
        yield "--help", measure([BRIDGE, "--help"], home)
        fields = [f"--{name.replace('_', '-')}={value}" for name, value in _BRAIN.items()]
        yield "log", measure([BRIDGE, "log", "brain", *fields], home)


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
    medians = {label: median(m.seconds for m in measures) for label, measures in results.items()}
    yardsticks = [label for label in ("bare loop", *_PEERS) if label in results]
    ratios = "".join(f"{'x ' + label[:9]:>12}" for label in yardsticks)
    print(f"{'':30}{'seconds':>8}{'range':>14}{'peak MB':>9}{ratios}")
    for label, measures in results.items():
        spread = f"{min(measures).seconds:.2f}-{max(measures).seconds:.2f}"
        peak = max(m.megabytes for m in measures)
        ratios = "".join(f"{medians[label] / medians[other]:12.2f}" for other in yardsticks)
        print(f"{label:30}{medians[label]:8.2f}{spread:>14}{peak:9.0f}{ratios}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("logs", nargs="?", type=Path, help="any agent's logs; default: generate")
    parser.add_argument("--copies", type=int, default=1, help="of the logs, each with its own ids")
    parser.add_argument("--shape", choices=SHAPES, default="typical", help="of generated logs")
    parser.add_argument("--megabytes", type=int, default=200, help="of generated logs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--brief", action="store_true", help="leave out HTTP, --help and log")
    parser.add_argument("--watch", action="store_true", help="measure watch instead (Linux only)")
    parser.add_argument("--json", action="store_true", help="print each round's seconds and MB")
    args = parser.parse_args()
    with TemporaryDirectory() as name:
        logs = Path(name)
        if args.logs is None:
            SHAPES[args.shape](logs, args.megabytes * 10**6)
        elif args.copies > 1:
            multiply(args.logs, logs, args.copies)
        else:
            logs = args.logs.resolve()
        if args.watch:
            watching.report(logs)
        else:
            _report(logs, args.rounds, args.brief, args.json)


if __name__ == "__main__":
    main()
