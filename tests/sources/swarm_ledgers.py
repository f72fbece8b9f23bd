"""Small invented swarm ledgers, and reading them with the source alone."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml

from otel_bridge.inputs.times import nanoseconds
from otel_bridge.sources import swarm
from tests.sources import reading
from tests.support.data import SAMPLES

BRAIN = SAMPLES / "ai-brain"
VARIANTS = SAMPLES / "ai-brain-variants"
AUDIT_LOG = "org/global/orchestration/subagent-audit-log.jsonl"
DAY = 24 * 60
_START = datetime(2026, 3, 2, 9, tzinfo=UTC)


def at(minute):
    return (_START + timedelta(minutes=minute)).isoformat()


def minutes(node):
    return tuple((time - nanoseconds(_START)) / 60e9 for time in (node.start, node.end))


def row(dispatch, event, minute=None, **fields):
    """A valid audit row. A field given as None is left out."""
    whole = {
        "trace_id": "first-go",
        "task_id": "task-001",
        "dispatch_id": dispatch,
        "agent_run_id": f"{dispatch}-r{fields.get('attempt', 1)}",
        "parent_agent": "lead",
        "target_agent": "dev",
        "dispatch_level": "L2",
        "pipeline": "bug-fix",
        "stage_id": "build",
        "workspace_root": "/srv/shop",
        "event_type": event,
        "event_outcome": "failed" if event in ("failed", "timeout") else "success",
        "attempt": 1,
        "created_at": None if minute is None else at(minute),
    } | fields
    return {name: value for name, value in whole.items() if value is not None}


def run(dispatch, start, end, **fields):
    return [row(dispatch, "dispatch", start, **fields), row(dispatch, "completed", end, **fields)]


def metric(start=0, end=30, **fields):
    whole = {
        "category": "metric",
        "task_id": "task-001",
        "pipeline": "bug-fix",
        "target_repo": "shop",
        "created_at": at(start),
        "updated_at": at(end),
        "final_outcome": "success",
    } | fields
    return {name: value for name, value in whole.items() if value is not None}


def decision(minute, text="Try again", **fields):
    return {
        "category": "decision",
        "task_id": "task-001",
        "decision_id": "dec-001",
        "decision_type": "strategy",
        "decision": text,
        "created_at": None if minute is None else at(minute),
    } | fields


def document(path, fields, body=""):
    Path(path).write_text(f"---\n{yaml.safe_dump(fields, sort_keys=False)}---\n{body}")
    return Path(path)


def read_files(*paths):
    """The tasks and notes from those files that the source claims."""
    files = [file for path in map(Path, paths) for file in (path, *sorted(path.rglob("*")))]
    return reading.read(swarm, *(f for f in files if f.is_file() and reading.label(swarm, f)))


def read_text(name, text):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_files(name)


def tasks_of(*records):
    """The tasks in records that must read without a fault."""
    tasks, diagnostics = read_text("ledger.jsonl", reading.jsonl(records))
    assert diagnostics.problems == []
    return tasks


def outline(task):
    lines, stack = [], [(0, task.root)]
    while stack:
        depth, node = stack.pop()
        lines.append("  " * depth + node.name + (" ERROR" if node.outcome == "failed" else ""))
        stack += [(depth + 1, child) for child in reversed(node.children)]
    return lines


def events(task, name):
    return [event for node in task.root.walk() for event in node.events if event.name == name]


def keys(tasks):
    return {node.key for task in tasks for node in task.root.walk()}
