"""Going on from a checkpoint gives what one whole read gives."""

import random
import re
from pathlib import Path

import msgspec
import pytest

from otel_bridge.inputs.files import LogFile
from otel_bridge.model.ids import trace_id
from otel_bridge.readers import checkpoints, decoding
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.sources import claude_code
from tests.support.data import corpus
from tests.support.transcripts import Transcript

TIME = re.compile(rb'"timestamp": ?"([^"]*)"')


@pytest.fixture(autouse=True)
def small_logs_count(monkeypatch):
    monkeypatch.setattr(checkpoints, "MIN_BYTES", 0)
    monkeypatch.setattr(decoding, "_BLOCK_BYTES", 3000)


class Follower:
    """Keeps the tasks of a growing folder, and checks them against a whole read each time."""

    def __init__(self, folder, full=False):
        self.folder, self.full, self.checkpoint, self.tasks = folder, full, None, {}
        # How many tasks each read gave, or None where it had to start again.
        self.reads = []

    def _read(self, resume):
        paths = sorted(str(path) for path in self.folder.rglob("*") if path.is_file())
        context = Context(full_content=self.full, resume=resume)
        tasks = claude_code.SOURCE.read([LogFile(path, path) for path in paths], context)
        return {trace_id(task.root.key): msgspec.to_builtins(task) for task in tasks}, context

    def update(self):
        whole, expected = self._read(None)
        try:
            tasks, context = self._read(self.checkpoint)
        except StaleCheckpointError:
            tasks, context = whole, expected
        if not context.resume:
            self.tasks = {}
        self.reads.append(len(tasks) if context.resume else None)
        self.tasks = {k: v for k, v in self.tasks.items() if k not in context.withdrawn} | tasks
        self.checkpoint = context.checkpoint
        for notes in (context.diagnostics, expected.diagnostics):
            notes.problems.sort(key=str)
        assert (self.tasks, context.diagnostics) == (whole, expected.diagnostics)

    def grow(self, files, cuts, seed=0):
        """Write the files' lines in order of time, and read after some lines and half lines."""
        pieces = []
        for name, data in files.items():
            time = b"" if name.endswith(".jsonl") else self._start(files, name)
            for line in data.splitlines(keepends=True):
                time = max([time, *TIME.findall(line)[-1:]])
                pieces += [(time, name, half) for half in (line[:40], line[40:])]
        pieces.sort(key=lambda piece: piece[0])
        stops = set(random.Random(seed).sample(range(len(pieces)), min(cuts, len(pieces))))
        for number, (_, name, data) in enumerate(pieces):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.folder / name).open("ab") as stream:
                stream.write(data)
            if number in stops:
                self.update()
        self.update()

    @staticmethod
    def _start(files, sidecar):
        return min(TIME.findall(files.get(sidecar.replace(".meta.json", ".jsonl"), b"")) or [b""])


def contents(folder, paths):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(paths)}


def delegate(main, logs, name, **detail):
    main.user().call("Agent", f"toolu_{name}", {"prompt": f"Do {name}"})
    agent = main.subagent(name).user(f"Do {name}").tool("Read", f"toolu_{name}_r").answer()
    agent.save(logs, meta={"agentType": "scout"})
    main.result(f"toolu_{name}", detail={"agentId": name, **detail}, after=5).answer().close()
    return agent


def test_only_the_last_turn_is_read_again(logs):
    """Earlier turns, their subagents and their damage cost nothing, and no text is stored."""
    main, follower = Transcript(), Follower(logs)
    hook = {"type": "hook_success", "hookEvent": "UserPromptSubmit", "command": "private words"}
    for number in range(12):
        delegate(main, logs, f"a{number}")
        main.add("attachment", attachment=hook)
    path = main.user("private words").save(logs)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\nnot JSON\n", 1))
    follower.update()

    for _ in range(3):
        with path.open("ab") as stream:
            stream.write(main.answer().bytes().splitlines(keepends=True)[-1])
        follower.update()

    assert follower.reads == [None, 1, 1, 1]
    assert b"private" not in follower.checkpoint
    assert logs.name.encode() not in follower.checkpoint


@pytest.mark.parametrize("full", [False, True])
def test_references_to_earlier_turns(logs, full):
    """Late notifications, resumed agents, old to-do items, copies and queued messages all hold."""
    main = Transcript().turn()
    main.user().tool("TaskCreate", "toolu_c", {"subject": "Tidy"}, detail={"task": {"id": "1"}})
    main.tool("Bash", "call_0", detail={"backgroundTaskId": "b1"}).answer().close()
    agent = delegate(main, logs, "a1")
    main.add("queue-operation", operation="enqueue", content="Also docs")
    for _ in range(11):
        main.turn(tools=0)
    main.user("<task-notification><task-id>b1</task-id>").answer().close().turn()
    main.user().add("queue-operation", operation="remove").tool("EnterPlanMode", "call_0").answer()
    main.user().tool("TaskUpdate", "toolu_u", {"taskId": "1", "status": "in_progress"}).answer()
    agent.now = main.turn().user().tool("SendMessage", "toolu_m", {"to": "a1"}).now
    agent.user("More work", isMeta=True).answer().save(logs)
    main.answer(after=9).turn().subagent("orphan").user("Warmup").answer().save(logs)
    main.records += main.records[:3]
    delegate(main.turn(), logs, "a2", status="async_launched")
    main.turn().save(logs)
    follower = Follower(Path("growing"), full)

    follower.grow(contents(logs, logs.rglob("*.json*")), cuts=1000)

    assert follower.reads.count(1) > 50


def test_real_sessions(tmp_path):
    """Each real session is cut at many places, and most reads go on from a checkpoint."""
    reads = []
    for number, main in enumerate(sorted(corpus("claude-code/projects").glob("*/[!a]*.jsonl"))):
        files = contents(main.parent, [main, *main.with_suffix("").rglob("agent-*")])
        follower = Follower(tmp_path / str(number), full=number % 2)
        follower.grow(files, cuts=12, seed=number)
        reads += follower.reads

    assert len(reads) - reads.count(None) > 100
