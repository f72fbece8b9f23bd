"""Sessions from databases and exports, with each message once."""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import LogFile, describe
from otel_bridge.inputs.head import Head
from otel_bridge.readers import database
from otel_bridge.readers.decoding import Decoder
from otel_bridge.sources.opencode.records import Export, Message, Part, Session, Time

T = TypeVar("T")
_SESSIONS = ("session", "session_v2")
_MARKS = ("project_id", "parent_id", "slug", "directory", "time_created")


def is_database(head: Head) -> bool:
    def ours(connection: sqlite3.Connection) -> bool:
        return any(database.columns(connection, table).issuperset(_MARKS) for table in _SESSIONS)

    try:
        return database.read_only(head.file.path, ours)
    except database.ERRORS:
        # Claiming a damaged database lets `read` say what is wrong with it.
        return all(mark.encode() in head.data for mark in _MARKS)


def _load(connection: sqlite3.Connection, file: str) -> tuple[list[Export], Diagnostics]:
    # A read that met the writer is done again, and must leave no notes behind.
    diagnostics = Diagnostics()
    sessions: dict[str, Export] = {}
    messages: dict[str, Message] = {}

    def cells(table: str, shape: type[T]) -> Iterator[tuple[Fields, T]]:
        decoder, where = Decoder(shape), f"{file}[{table}]"
        for row in database.rows(connection, table, file, diagnostics):
            if record := decoder.one(str(row.raw("data")).encode(), where, row.line, diagnostics):
                yield row, record

    def add(row: Fields, message: Message) -> None:
        id = row.text("session_id") or ""
        message.id = row.text("id") or ""
        message.time.created = message.time.created or row.integer("time_created") or 0
        sessions.setdefault(id, Export(Session(id))).messages.append(message)

    for table in _SESSIONS:
        for row in database.rows(connection, table, file, diagnostics):
            id, time = row.text("id") or "", Time(row.integer("time_created") or 0)
            about = map(row.text, ("parent_id", "directory", "title", "version"))
            sessions.setdefault(id, Export(Session(id, *about, time=time)))  # type: ignore[misc,arg-type]
    for row, message in cells("message", Message):
        add(row, message)
        messages[message.id] = message
    for row, part in cells("part", Part):
        part.id = row.text("id") or ""
        if owner := messages.get(row.text("message_id") or ""):
            owner.parts.append(part)
        else:
            diagnostics.skip("parts whose message is not in the log")
    # Version 2 copies a session's earlier messages to its own table, not always with their ids.
    last = {
        id: max((max(m.time.created, m.time.completed) for m in one.messages), default=0)
        for id, one in sessions.items()
    }
    for row, message in cells("session_message", Message):
        message.type = row.text("type") or ""
        if message.time.created and message.time.created <= last.get(
            row.text("session_id") or "", 0
        ):
            diagnostics.skip(COPIES)
        else:
            add(row, message)
    return list(sessions.values()), diagnostics


def _sessions_in(file: LogFile, diagnostics: Diagnostics) -> list[Export]:
    try:
        if not Head(file).data.startswith(database.MAGIC):
            return [one for _, one in Decoder(Export).numbered(file, diagnostics)]
        found, faults = database.read_only(file.path, partial(_load, file=file.name))
    except database.ERRORS as error:
        diagnostics.bad(file.name, 0, f"cannot be read: {describe(error)}")
        return []
    diagnostics.merge(faults)
    return found


def _plain(given: Message) -> Message:
    """A message in the shape of version 1's rows."""
    message = given.info or given
    message.role, message.parts = message.role or message.type, given.parts or message.content
    if message.text:
        message.parts = [Part("text", text=message.text)]
    if message.model and message.model.id:
        message.model_id, message.provider = message.model.id, message.model.provider
    return message


def _progress(message: Message) -> tuple[int, int, int]:
    ended = sum(part.state.time.end > 0 for part in message.parts if part.state)
    return message.time.completed, len(message.parts), ended


def read_sessions(files: Sequence[LogFile], diagnostics: Diagnostics) -> list[Export]:
    """Oldest first. Of a message in several files, the most complete copy is kept."""
    sessions: dict[str, tuple[Session, dict[str, Message]]] = {}
    for file in files:
        for export in _sessions_in(file, diagnostics):
            _, messages = sessions.setdefault(export.info.id, (export.info, {}))
            for message in map(_plain, export.messages):
                if not (message.id and message.time.created):
                    diagnostics.bad(file.name, 0, "a message has no id or no time")
                    continue
                known = messages.setdefault(message.id, message)
                diagnostics.skip(COPIES, int(known is not message))
                messages[message.id] = max(known, message, key=_progress)
    merged = [
        Export(session, sorted(messages.values(), key=lambda one: (one.time.created, one.id)))
        for session, messages in sessions.values()
    ]
    return sorted(merged, key=lambda export: (export.info.time.created, export.info.id))
