"""Tells the factory's database from others, and reads its tables into tasks."""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile, describe
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers import database
from otel_bridge.readers.source import Context, Label
from otel_bridge.sources.factory.agents import agent_runs
from otel_bridge.sources.factory.events import Events
from otel_bridge.sources.factory.runs import run_tasks
from otel_bridge.sources.factory.turns import match_rows, turn_tasks

# Many programs have a table called agent_runs. Every schema of this one has these columns.
_MARKS = ("agent", "started_at", "verdict", "retry_count", "artifacts_produced")


def recognise(head: Head) -> Label | None:
    try:
        found = database.read_only(head.file.path, partial(database.columns, table="agent_runs"))
        ours = found.issuperset(_MARKS)
    except database.ERRORS:
        # Claiming a damaged database lets `read` say what is wrong with it.
        ours = all(mark.encode() in head.data for mark in ("agent_runs", *_MARKS))
    return Label((head.file.path,)) if ours else None


def _load(
    connection: sqlite3.Connection, file: str, given: Context
) -> tuple[list[Task], Diagnostics]:
    # A read that met the writer is done again, and must leave no notes behind.
    diagnostics = Diagnostics()
    context = Context(diagnostics, given.full_content, commands=given.commands)
    events = Events(file, context)
    for row in database.rows(connection, "events", file, diagnostics):
        events.take(row)
    unhooked = match_rows(events, agent_runs(connection, file, context))
    return turn_tasks(events, diagnostics) + run_tasks(
        connection, file, unhooked, diagnostics
    ), diagnostics


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    for file in files:
        load = partial(_load, file=file.name, given=context)
        try:
            tasks, diagnostics = database.read_only(file.path, load)
        except database.ERRORS as error:
            context.diagnostics.bad(file.name, 0, f"the database cannot be read: {describe(error)}")
            continue
        context.diagnostics.merge(diagnostics)
        yield from sorted(tasks, key=lambda task: (task.root.start, task.root.key))
