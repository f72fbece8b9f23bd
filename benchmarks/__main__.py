"""Measures the bridge as people use it, beside a bare json.loads loop and any installed peers."""

import argparse
import json
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks import growing, watching
from benchmarks.copies import multiply
from benchmarks.generate import SHAPES, Writer, append
from benchmarks.measure import BRIDGE, LOOP, PLACES, Measure, measure, scratch_home, sink

_BRAIN = ("--task-id=t", "--trace-id=t", "--event-type=kb_query", "--ladder-depth=L1")
_EXPORT = ("export", "--format=json", "--output=peer")
_YARDSTICKS = ("bare loop", "ccusage", "agent-session-otel")


class Case(NamedTuple):
    label: str
    command: list[object]
    # It has run once already, and since then today's session has grown by a turn.
    again: bool = False


def _cases(agent: str, url: str) -> Iterator[Case]:
    replay, named = [BRIDGE, "replay"], [BRIDGE, "replay", PLACES[agent]]
    query, usage = [BRIDGE, "query", "--by", "day"], [BRIDGE, "report", "--kind", "usage"]
    yield Case("bare loop", [*LOOP, PLACES[agent]])
    if shutil.which("ccusage"):
        yield Case("ccusage", ["ccusage", agent, "daily", "--offline", "--json"])
    if shutil.which("agent-session-otel"):
        yield Case("agent-session-otel", ["agent-session-otel", *_EXPORT])
    yield Case("first replay, to files", replay)
    yield Case("replay, a turn later", replay, again=True)
    yield Case("query --by day, a turn later", query, again=True)
    yield Case("usage report, a turn later", usage, again=True)
    yield Case("first replay PATH, to files", named)
    yield Case("replay PATH, a turn later", named, again=True)
    yield Case("first usage report", usage)
    yield Case("first session report", [BRIDGE, "report"])
    yield Case("session report, a turn later", [BRIDGE, "report"], again=True)
    yield Case("first replay, to HTTP", [*replay, "--endpoint", f"{url}/0"])
    yield Case("first replay, to slow HTTP", [*replay, "--endpoint", f"{url}/100"])
    yield Case("--help", [BRIDGE, "--help"])
    yield Case("log", [BRIDGE, "log", "brain", *_BRAIN])


def _round(logs: Path, agent: str, cases: list[Case]) -> Iterator[tuple[str, Measure]]:
    # Its ids are past those of generated logs, which puts its times about two hours ago.
    writer = Writer(datetime.now(UTC) - timedelta(hours=30), first=10**7)
    with scratch_home(logs, agent) as home:
        today = home / PLACES["claude"] / "today/today.jsonl"
        append(today, writer.turn({"sessionId": "today"}))
        for label, command, again in cases:
            if again:
                measure(command, home)
                append(today, writer.turn({"sessionId": "today"}))
            else:
                for folder in (".local/state", ".cache", "otel-out"):
                    shutil.rmtree(home / folder, ignore_errors=True)
            yield label, measure(command, home)


def _print(results: dict[str, list[Measure]]) -> None:
    medians = {label: median(m.seconds for m in measures) for label, measures in results.items()}
    yardsticks = [label for label in _YARDSTICKS if label in results]
    ratios = "".join(f"{'x ' + label[:9]:>12}" for label in yardsticks)
    print(f"{'':30}{'seconds':>8}{'range':>14}{'CPU s':>8}{'peak MB':>9}{ratios}")
    for label, measures in results.items():
        spread = f"{min(measures).seconds:.2f}-{max(measures).seconds:.2f}"
        cpu = median(m.processor_seconds for m in measures)
        peak = max(m.megabytes for m in measures)
        ratios = "".join(f"{medians[label] / medians[other]:12.2f}" for other in yardsticks)
        print(f"{label:30}{medians[label]:8.2f}{spread:>14}{cpu:8.2f}{peak:9.0f}{ratios}")


def _report(logs: Path, args: argparse.Namespace) -> None:
    results: dict[str, list[Measure]] = {}
    with sink() as url:
        cases = [case for case in _cases(args.agent, url) if re.search(args.only, case.label)]
        for _ in range(args.rounds):
            for label, result in _round(logs, args.agent, cases):
                results.setdefault(label, []).append(result)
    if args.json:
        print(json.dumps(results))
        return
    sizes = [path.stat().st_size for path in logs.rglob("*") if path.is_file()]
    print(f"{sum(sizes) / 1e6:,.0f} MB in {len(sizes):,} files; median of {args.rounds} rounds")
    _print(results)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("logs", nargs="?", type=Path, help="a folder of logs; default: generate")
    parser.add_argument("--agent", choices=PLACES, default="claude", help="that wrote the logs")
    parser.add_argument("--copies", type=int, default=1, help="of the logs, each with its own ids")
    parser.add_argument("--shape", choices=SHAPES, default="typical", help="of generated logs")
    parser.add_argument("--megabytes", type=int, default=200, help="of generated logs")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", metavar="REGEX", help="the rows to measure")
    parser.add_argument("--json", action="store_true", help="print each round's measures")
    parser.add_argument(
        "--watch", choices=("append", "idle"), help="measure that of watch instead (Linux only)"
    )
    parser.add_argument(
        "--grow", action="store_true", help="time a turn added to a small and a large session"
    )
    args = parser.parse_args()
    if args.grow:
        growing.turns(args.rounds)
        return
    if args.watch == "append":
        watching.appends()
        return
    with TemporaryDirectory() as name:
        logs = Path(name)
        if args.logs is None:
            SHAPES[args.shape](logs, args.megabytes * 10**6)
        elif args.copies > 1:
            # Apart, as a command's peak memory is never less than that of whoever starts it.
            with ProcessPoolExecutor(1) as apart:
                apart.submit(multiply, args.logs, logs, args.copies).result()
        else:
            logs = args.logs.resolve()
        if args.watch:
            watching.idle(logs, args.agent)
        else:
            _report(logs, args)


if __name__ == "__main__":
    main()
