"""Invented logs of a given size, in the shapes that strain a reader."""

import json
import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from typing import Any

# Recent, as prices are looked up by date, and yet long enough ago for every task to have settled.
_START = datetime.now(UTC) - timedelta(days=2)
_CODE = '    total = sum(item.price for item in cart.items)  # "net"\n' * 2000
_DEPTH = 100
_OPEN_TASKS = 1000
AUDIT_ROW_BYTES = 340
Record = dict[str, Any]


class Writer:
    """Turns with about the corpus's bytes a span: 6 kB."""

    def __init__(self, start: datetime = _START, first: int = 0) -> None:
        self._start = start
        self._numbers, self._chance = count(first), random.Random(0)

    def record(self, kind: str, common: Record, **fields: object) -> Record:
        number = next(self._numbers)
        time = (self._start + timedelta(seconds=number / 100)).isoformat(timespec="milliseconds")
        return {"type": kind, "uuid": f"{number:032x}", "timestamp": time, **common, **fields}

    def response(self, common: Record, tool: str | None, call: str) -> Iterator[Record]:
        usage = {"input_tokens": 3, "cache_read_input_tokens": 40_000, "output_tokens": 200}
        message = {"id": f"msg_{call}", "model": "claude-sonnet-4-6", "usage": usage}
        message["stop_reason"] = "tool_use" if tool else "end_turn"
        blocks: list[Record] = [{"type": "text", "text": _CODE[:300]}]
        if tool:
            blocks.append({"type": "tool_use", "id": f"toolu_{call}", "name": tool, "input": {}})
        for block in blocks:
            yield self.record("assistant", common, message=message | {"content": [block]})

    def result(self, common: Record, call: str, **detail: str) -> Record:
        text = _CODE[: int(self._chance.expovariate(1 / 5000))]
        block = {"type": "tool_result", "tool_use_id": f"toolu_{call}", "content": text}
        detail["stdout"] = text
        return self.record("user", common, message={"content": [block]}, toolUseResult=detail)

    def turn(self, common: Record, agents: int = 0) -> Iterator[Record]:
        yield self.record("user", common, message={"content": "Fix the cart"})
        for _ in range(1 if common.get("agentId") else 9):
            call = f"{next(self._numbers):022}"
            yield from self.response(common, "Agent" if agents else "Read", call)
            if agents:
                yield from self.turn(common | {"agentId": call, "isSidechain": True}, agents - 1)
            yield self.result(common, call, **({"agentId": call} if agents else {}))
            agents = 0
        yield from self.response(common, None, f"{next(self._numbers):022}")


def append(path: Path, records: Iterator[Record]) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as stream:
        return sum(stream.write(json.dumps(record) + "\n") for record in records)


def _transcripts(folder: Path, size: int, turns: int, projects: int, agents: int = 0) -> None:
    writer = Writer()
    for number in count():
        session = f"{number // turns:036}"
        project = folder / f"-home-dev-{number // turns % projects}"
        common = {"sessionId": session, "cwd": "/home/dev/shop", "version": "2.1.140"}
        for record in writer.turn(common, agents):
            agent = record.get("agentId")
            name = f"{session}/subagents/agent-{agent}" if agent else session
            size -= append(project / f"{name}.jsonl", iter([record]))
        if size <= 0:
            return


def audit_rows(rows: int) -> Iterator[Record]:
    """Tasks of ten dispatches each, a thousand of them under way at once."""
    for number in range(rows):
        wave, place = divmod(number, 20 * _OPEN_TASKS)
        step, slot = divmod(place, _OPEN_TASKS)
        task = f"task-{wave}-{slot}"
        yield {
            "trace_id": task,
            "task_id": task,
            "pipeline": "feature",
            "workspace_root": "shop",
            "dispatch_id": f"d{step // 2}",
            "agent_run_id": f"r{step // 2}",
            "attempt": 1,
            "parent_agent": "lead",
            "target_agent": "dev",
            "dispatch_level": "L2",
            "stage_id": f"stage-{step // 8}",
            "event_type": "completed" if step % 2 else "dispatch",
            "event_outcome": "success",
            "created_at": (_START + timedelta(seconds=number / 10)).isoformat(),
        }


# Each takes a folder and a size in bytes.
SHAPES: dict[str, Callable[[Path, int], object]] = {
    "typical": lambda folder, size: _transcripts(folder, size, turns=4, projects=40),
    "one-project": lambda folder, size: _transcripts(folder, size, turns=1, projects=1),
    "one-session": lambda folder, size: _transcripts(folder, size, turns=10**9, projects=1),
    "subagents": lambda folder, size: _transcripts(folder, size, 10**9, 1, agents=2),
    "deep": lambda folder, size: _transcripts(folder, size, 1, 1, agents=_DEPTH),
    "audit": lambda folder, size: append(
        folder / "audit.jsonl", audit_rows(size // AUDIT_ROW_BYTES)
    ),
}
