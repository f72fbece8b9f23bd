"""What a replay costs when one turn is added to a small session, and to a large one."""

from contextlib import ExitStack
from statistics import median

from benchmarks.generate import SHAPES, Writer, append
from benchmarks.measure import BRIDGE, PLACES, measure, scratch_home

_MEGABYTES = (2, 100)
_COMMANDS = {"replay": [BRIDGE, "replay"], "replay PATH": [BRIDGE, "replay", PLACES["claude"]]}


def turns(rounds: int) -> None:
    print(f"Seconds for one more turn; median of {rounds} rounds")
    print(f"{'':16}{''.join(f'{size:7} MB' for size in _MEGABYTES)}{'ratio':>8}")
    for label, command in _COMMANDS.items():
        with ExitStack() as stack:
            seconds: dict = {stack.enter_context(scratch_home()): [] for _ in _MEGABYTES}
            for home, size in zip(seconds, _MEGABYTES, strict=True):
                SHAPES["one-session"](home / PLACES["claude"], size * 10**6)
                measure(command, home)
            writer = Writer(first=10**6)
            for _ in range(rounds):
                for home, own in seconds.items():
                    log = next((home / PLACES["claude"]).rglob("*.jsonl"))
                    append(log, writer.turn({"sessionId": log.stem}))
                    own.append(measure(command, home).seconds)
        small, large = map(median, seconds.values())
        print(f"{label:16}{small:10.2f}{large:10.2f}{large / small:8.1f}", flush=True)
