"""Going on from a checkpoint gives what one whole read gives, and reads only what it needs."""

import gzip
import json
import random
import re
from pathlib import Path

import msgspec
import pytest

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.ingest.extents import Change, measure
from otel_bridge.ingest.walk import walk
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Task
from otel_bridge.model.ids import trace_id
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.sources import swarm
from tests.sources.reading import jsonl
from tests.sources.swarm_ledgers import DAY, decision, document, metric, row, run

LOG = Path("subagent-audit-log.jsonl")


class Follower:
    """Reads the working folder again and again, as ingest does."""

    def __init__(self):
        self.tasks, self.context, self.extents = {}, Context(), {}

    def read(self):
        """The task ids that were built again."""
        files = [LogFile(str(path), path.name) for path in sorted(Path().iterdir())]
        self.context = Context(resume=self.context.checkpoint)
        for one in walk(files, Diagnostics()):
            before = self.extents.get(path := one.file.path)
            self.extents[path], change = measure(one, before, editable=True)
            if change is not Change.INTACT:
                self.context.rewritten |= {path}
            elif self.extents[path] == before:
                self.context.unchanged |= {path}
        self.extents = {file.path: self.extents[file.path] for file in files}
        found = list(swarm.SOURCE.read(files, self.context))
        for withdrawn in self.context.withdrawn:
            del self.tasks[withdrawn]
        self.tasks |= {trace_id(task.root.key): msgspec.to_builtins(task) for task in found}
        return [task.root.attributes["agentic.task.id"] for task in found]

    def assert_as_one_read(self):
        whole = Follower()
        whole.read()
        assert self.tasks == whole.tasks
        assert self.context.diagnostics == whole.context.diagnostics


def append(path, data):
    with path.open("ab") as stream:
        stream.write(data)


def invented(chance):
    """One record's bytes, from few enough ids that records meet, and sometimes damaged."""
    pick = chance.choice
    minute = pick([None, 1, 2, 3, 50, 3 * DAY])
    common = {"task_id": pick(["t1", "t2", "t3", "t4"])}
    own = pick(
        [{}, {}, {}, {"trace_id": "again"}, {"trace_id": None}, {"attempt": 2}, {"mood": "fine"}]
    ) | pick([{}, {}, {"parent_task_id": "t1"}, {"workspace_root": "/srv/blog"}])
    step = row(pick(["d1", "d2"]), pick(["dispatch", "completed", "nap"]), minute, **common, **own)
    record = pick([step] * 6 + [decision(minute, **common), metric(**common)])
    line = jsonl([record])
    spread = json.dumps(record, indent=2).encode() + b"\n"
    return pick([line] * 30 + [line * 2, line[:-1], line[:60], b"# Note\n" + line, spread])


@pytest.mark.parametrize("seed", range(40))
def test_any_growth(seed):
    """Logs are cut at any byte, while documents come, change and go."""
    chance, follower = random.Random(seed), Follower()
    data = b"\xef\xbb\xbf" * (seed % 2) + jsonl(run("d0", 0, 1))
    data += b"".join(invented(chance) for _ in range(25))
    cuts = sorted(chance.sample(range(400, len(data)), 8))

    for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
        append(LOG, data[start:end])
        other, task = Path(f"{chance.randrange(3)}.md"), f"t{chance.randint(1, 5)}"
        match chance.randrange(5):
            case 0:
                document(other, metric(0, end % 60, task_id=task, total_retries="some" * (end % 2)))
            case 1:
                other.unlink(missing_ok=True)
            case 2:
                append(Path("subagent-audit-log.2.jsonl"), invented(chance))
            case 3:
                Path("subagent-audit-log.jsonl.gz").write_bytes(gzip.compress(invented(chance)))
        follower.read()

        follower.assert_as_one_read()
    assert len(follower.tasks) > 2


@pytest.fixture
def follower():
    """It has read fifty tasks, of which t7 has a metric and t9 is a subtask of t8."""
    rows = [step for n in range(50) for step in run("d1", n, n + 1, task_id=f"t{n}")]
    LOG.write_bytes(jsonl([*rows, row("d2", "dispatch", 9, task_id="t9", parent_task_id="t8")]))
    document("metric.md", metric(task_id="t7", final_outcome=None))
    found = Follower()
    assert len(found.read()) == 50
    return found


@pytest.mark.parametrize(("task", "built"), [("t7", ["t7"]), ("t8", ["t8", "t9"]), ("x", ["x"])])
def test_a_new_row(follower, task, built):
    """Only its task is built again, with any that link to it."""
    append(LOG, jsonl([row("d3", "dispatch", 9, task_id=task)]))

    assert follower.read() == built
    assert follower.read() == []
    follower.assert_as_one_read()


def test_a_promoted_metric(follower):
    """Moving and rewriting a document costs only its own task."""
    Path("metric.md").unlink()
    document("final.md", metric(task_id="t7"))

    assert follower.read() == ["t7"]
    assert sum(msgspec.convert(task, Task).finished for task in follower.tasks.values()) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data[:-400],
        lambda data: data.replace(b'"t25"', b'"t52"'),
        lambda data: data.replace(b'"t0"', b'"tt"') + jsonl(run("d1", 0, 1)),
        lambda data: gzip.compress(data * 2, 0),
        None,
    ],
    ids=["shortened", "edited", "edited and longer", "compressed", "deleted"],
)
def test_a_log_that_did_not_only_grow(follower, change):
    """The checkpoint is refused."""
    if change:
        LOG.write_bytes(change(LOG.read_bytes()))
    else:
        LOG.unlink()

    with pytest.raises(StaleCheckpointError):
        follower.read()


def test_a_damaged_checkpoint(follower):
    """It is refused."""
    follower.context.checkpoint = follower.context.checkpoint[:-20]

    with pytest.raises(StaleCheckpointError):
        follower.read()


def test_the_checkpoint_holds_no_text():
    """Not an id, a path or a value that a message quotes."""
    LOG.write_bytes(jsonl([row("d1", "siesta", 0, task_id="merger")]))
    follower = Follower()

    follower.read()

    assert "siesta" in follower.context.diagnostics.problems[0].cause
    assert not re.search(b"siesta|merger|audit-log", follower.context.checkpoint)
