"""A year of a team's work against the corpus alone: python -m benchmarks.team CORPUS [PEOPLE]

One person's year is put in a history and counted by the product. Its tasks and its daily rollup,
which is all that the question reads, are then copied for the other people, as counting ten million
spans would take many minutes.
"""

import json
import random
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from subprocess import PIPE

from benchmarks.measure import BRIDGE, Measure, measure, scratch_home, start
from otel_bridge.history.ownership import Origin, Ownership
from otel_bridge.history.store import NAME, History
from otel_bridge.history.trees import pack
from otel_bridge.model import SECOND, Node, Task, Usage, ids

_YEAR_BEGINS = 1_735_722_000
_DAYS, _TASKS_A_DAY = 250, 50
_MODELS = ("claude-opus-4-5", "claude-sonnet-4-5", "claude-haiku-4-5")
_TOOLS = ("Bash", "Read", "Edit", "Write", "Grep", "Glob", "WebFetch", "TodoWrite")
_QUERY = (BRIDGE, "query", "--by", "user,month", "--json")
_ROUNDS = 25
# Beyond any id that the first person's rows have.
_STRIDE = 10**6


def _task(dice: random.Random, key: str, day: int, number: int) -> Task:
    """Twenty spans. A day has five sessions, on three branches of two projects."""
    now = begun = (_YEAR_BEGINS + day * 365 // _DAYS * 86_400 + number * 600) * SECOND
    calls, model = [], dice.choice(_MODELS)
    for step in range(19):
        call = Node("tool_call", f"{key} {step}", dice.choice(_TOOLS), now, now)
        call.end = now = now + dice.randrange(20 * SECOND)
        if step % 2 == 0:
            call.role, call.name = "model_call", model
            call.usage = Usage(*(dice.randrange(most) for most in (50, 90_000, 4000, 900)))
        elif dice.random() < 0.05:
            call.outcome, call.error_type = "failed", "tool_error"
        calls.append(call)
    session = number // 10
    where = {"agentic.project": f"app{session % 3 // 2}", "vcs.ref.head.name": f"b{session % 3}"}
    root = Node("task", key, "claude-code", begun, now, attributes={**where}, children=calls)
    task = Task(root, "claude-code", "claude-code", now, True, session=f"{day}-{session}")
    task.resource = {"user.name": "person-0"}
    return task


def _year() -> Iterator[Task]:
    dice = random.Random(0)
    for day in range(_DAYS):
        yield from (_task(dice, f"{day} {n}", day, n) for n in range(_TASKS_A_DAY))


def _copy(history: History, person: int) -> None:
    db, more = history.db, person * _STRIDE
    changes = {
        "tasks": {"id": f"id + {more}", "trace_id": "randomblob(16)"},
        "days": {"resource": f"replace(resource, '-0', '-{person}')"},
    }
    originals = {"tasks": f"id < {_STRIDE}", "days": "resource LIKE '%person-0%'"}
    for table, changed in changes.items():
        names = [row[1] for row in db.query(f"PRAGMA table_info({table})")]
        columns = ", ".join(changed.get(name, name) for name in names)
        db.query(f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE {originals[table]}")
    db.query("DELETE FROM pending")


def _build(home: Path, people: int) -> None:
    path = home / ".local/state/otel-bridge" / NAME
    with closing(History(path)) as history, history.db.transaction():
        ownership = Ownership(history.db, history.next_seq())
        for task in _year():
            ownership.add(Origin(1, b"", 1, True, "[0]"), b"", pack(task, ids.identify(task)))
        ownership.settle()
    measure(_QUERY, home)
    with closing(History(path)) as history:
        for person in range(1, people):
            with history.db.transaction():
                _copy(history, person)


def _asked_again(*homes: Path) -> Iterator[Measure]:
    """The homes take turns, so that a slow minute of the machine slows each of them alike."""
    _first, *rounds = ([measure(_QUERY, home) for home in homes] for _ in range(1 + _ROUNDS))
    for runs in zip(*rounds, strict=True):
        seconds, megabytes, processor_seconds = zip(*runs, strict=True)
        yield Measure(median(seconds), max(megabytes), median(processor_seconds))


def main(corpus: str, people: str = "40") -> None:
    with scratch_home(Path(corpus)) as small, scratch_home() as large:
        _build(large, int(people))
        alone, team = _asked_again(small, large)
        summary = json.loads(start(_QUERY, large, stdout=PIPE).communicate()[0])["summary"]
    spans = summary["tasks"] + summary["model_calls"] + summary["tool_calls"]
    print(f"The corpus alone: {alone.seconds:.2f} s, {alone.megabytes:.0f} MB")
    print(f"{people} people, {spans:,} spans: {team.seconds:.2f} s, {team.megabytes:.0f} MB")
    print(f"Ratio: {team.seconds / alone.seconds:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
