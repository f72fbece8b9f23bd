"""Reading files with one source, for what the spans do not show: notes, and what is finished."""

import json
from pathlib import Path

import msgspec

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Context
from tests.support import tasks as support


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write(path, records):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jsonl(records))
    return path


def label(source, path):
    return getattr(source, "SOURCE", source).recognise(Head(LogFile(str(path), str(path))))


def read(source, *paths):
    """The prepared tasks of files read as one group, and the notes."""
    context = Context(full_content=True)
    source = getattr(source, "SOURCE", source)
    tasks = list(source.read([LogFile(str(path), str(path)) for path in paths], context))
    for task in tasks:
        support.prepared(task, "full")
    return tasks, context.diagnostics


def finished(tasks):
    """Everything about each finished task, by its key."""
    return {task.root.key: msgspec.to_builtins(task) for task in tasks if task.finished}


def nodes(tasks, role):
    return [node for task in tasks for node in task.root.walk() if node.role == role]
