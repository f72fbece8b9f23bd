"""Sessions from databases and exports, with each message once."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar
from zlib import crc32

import msgspec

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import LogFile, describe
from otel_bridge.inputs.head import Head
from otel_bridge.readers import database
from otel_bridge.readers.decoding import Decoder, uncounted
from otel_bridge.sources.opencode.records import Cache, Export, Message, Part, Session, Time, Tokens

T = TypeVar("T")
_SESSIONS = ("session", "session_v2")
_MARKS = ("project_id", "parent_id", "slug", "directory", "time_created")
_ORPHANS = "parts whose message is not in the log"
_MESSAGE = Decoder(Message)
_PART = Decoder(Part, skips=lambda one: None if one.tokens or one.state else one.type)


def is_database(head: Head) -> bool:
    return any(database.has_table(head, table, *_MARKS) for table in _SESSIONS)


def versions(head: Head) -> str:
    """The versions that wrote a database, each in quotes."""

    def read(connection: sqlite3.Connection, _: Diagnostics) -> str:
        tables = (t for t in _SESSIONS if "version" in database.columns(connection, t))
        rows = (connection.execute(f"SELECT DISTINCT version FROM {table}") for table in tables)
        return " ".join(f'"version": "{version}"' for found in rows for (version,) in found)

    return database.load(head.file, Diagnostics(), read) or ""


def _totals(row: Fields) -> Tokens:
    names = ("input", "output", "reasoning", "cache_read", "cache_write")
    given, made, thought, read, write = (max(row.integer(f"tokens_{n}") or 0, 0) for n in names)
    return Tokens(given, made, thought, Cache(read, write))


@dataclass(slots=True)
class Outline:
    """A session, and enough of its rows to tell whether they have changed."""

    session: Session
    size: int = 0
    digest: int = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self.digest = crc32(data, self.digest)


def _outlines(connection: sqlite3.Connection, diagnostics: Diagnostics, file: str) -> list[Outline]:
    projects = database.rows(connection, "project", file, diagnostics)
    checkouts = {row.text("id"): row.text("worktree") for row in projects if row.text("vcs")}
    found: dict[str, Outline] = {}
    by_message: dict[str, Outline] = {}
    for table in _SESSIONS:
        for row in database.rows(connection, table, file, diagnostics):
            id, time = row.text("id") or "", Time(row.integer("time_created") or 0)
            about = map(row.text, ("parent_id", "directory", "title", "version"))
            session = Session(id, *about, time=time)  # type: ignore[misc,arg-type]
            session.checkout = checkouts.get(row.text("project_id"))
            # Those of version 1 include what a fork copied.
            session.totals = _totals(row) if table == "session_v2" else None
            found.setdefault(id, Outline(session))
    for table in ("message", "part", "session_message"):
        for row in database.rows(connection, table, file, diagnostics):
            if table == "part":
                owner = by_message.get(row.text("message_id") or "")
            else:
                id = row.text("session_id") or ""
                owner = found.get(id) or found.setdefault(id, Outline(Session(id)))
            if owner is None:
                diagnostics.skip(_ORPHANS)
                continue
            owner.add(f"{row.raw('id')} {row.raw('data')}".encode())
            if table == "message":
                by_message[row.text("id") or ""] = owner
    return list(found.values())


def _load(
    connection: sqlite3.Connection, file: str, sessions: Sequence[str]
) -> tuple[dict[str, list[Message]], dict[str, Diagnostics]]:
    """The messages of some sessions, and the notes on each session."""
    found: dict[str, list[Message]] = {id: [] for id in sessions}
    notes = {id: Diagnostics() for id in sessions}
    owners: dict[str, tuple[str, Message]] = {}
    chosen = "coalesce(session_id, '')" if "" in found else "session_id"
    chosen += " IN (SELECT value FROM json_each(?))"

    def rows(table: str, where: str) -> Iterator[Fields]:
        only = where, [msgspec.json.encode(sessions).decode()]
        return database.rows(connection, table, file, notes[sessions[0]], only)

    def messages(table: str) -> Iterator[tuple[str, Fields, Message]]:
        for row in rows(table, chosen):
            id = row.text("session_id") or ""
            if id in found and (message := _cell(_MESSAGE, row, f"{file}[{table}]", notes[id])):
                message.id = row.text("id") or ""
                yield id, row, message

    def add(id: str, row: Fields, message: Message) -> None:
        message.time.created = message.time.created or row.integer("time_created") or 0
        found[id].append(message)

    for id, row, message in messages("message"):
        add(id, row, message)
        owners[message.id] = id, message
    for row in rows("part", f"message_id IN (SELECT id FROM message WHERE {chosen})"):
        id, owner = owners.get(row.text("message_id") or "", (sessions[0], None))
        if owner is None:
            notes[id].skip(_ORPHANS)
        elif part := _cell(_PART, row, f"{file}[part]", notes[id]):
            part.id = row.text("id") or ""
            owner.parts.append(part)
    # Version 2 copies a session's earlier messages to its own table, not always with their ids.
    last = {
        id: max((max(m.time.created, m.time.completed) for m in own), default=0)
        for id, own in found.items()
    }
    for id, row, message in messages("session_message"):
        message.type = row.text("type") or ""
        if message.time.created and message.time.created <= last[id]:
            notes[id].skip(COPIES)
        else:
            add(id, row, message)
    return found, notes


def _cell(decoder: Decoder[T], row: Fields, where: str, diagnostics: Diagnostics) -> T | None:
    return decoder.one(str(row.raw("data")).encode(), where, row.line, diagnostics)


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


class Store:
    """The sessions in some files. A database's messages are loaded only when they are asked for."""

    def __init__(self, files: Sequence[LogFile], diagnostics: Diagnostics) -> None:
        self.outlines: dict[str, Outline] = {}
        self._diagnostics = diagnostics
        # The sessions in each file, with their messages unless it is a database.
        self._files: dict[LogFile, dict[str, list[Message]] | set[str]] = {}
        for file in files:
            for own in self._outline(file):
                outline = self.outlines.setdefault(own.session.id, Outline(own.session))
                outline.add(msgspec.json.encode(own))
                outline.size += own.size

    def _fail(self, file: LogFile, error: BaseException) -> None:
        self._diagnostics.bad(file.name, 0, f"cannot be read: {describe(error)}")
        self._files[file] = {}

    def _outline(self, file: LogFile) -> list[Outline]:
        if database.is_database(file):
            rows = database.load(file, self._diagnostics, partial(_outlines, file=file.name)) or []
            self._files[file] = {outline.session.id for outline in rows}
            return rows
        found, held = [], defaultdict[str, list[Message]](list)
        for _, export in Decoder(Export).numbered(file, self._diagnostics):
            held[export.info.id] += export.messages
            found.append(Outline(export.info))
            found[-1].add(msgspec.json.encode(export.messages))
        self._files[file] = held
        return found

    def _messages(
        self, file: LogFile, sessions: list[str], notes: dict[str, Diagnostics]
    ) -> dict[str, list[Message]]:
        held = self._files[file]
        if isinstance(held, dict):
            return {id: held.pop(id) for id in sessions}
        try:
            load = partial(_load, file=file.name, sessions=sessions)
            found, faults = database.read_only(file.path, load)
        except database.ERRORS as error:
            self._fail(file, error)
            return {}
        for id, own in faults.items():
            notes[id].merge(own)
        return found

    def load(self, notes: dict[str, Diagnostics]) -> dict[str, Export]:
        """The sessions that `notes` is for. Of a message's copies, the most complete is kept."""
        merged: dict[str, dict[str, Message]] = {id: {} for id in notes}
        for file, held in self._files.items():
            sessions = [id for id in notes if id in held]
            for id, messages in self._messages(file, sessions, notes).items() if sessions else ():
                for message in map(_plain, messages):
                    if not (message.id and message.time.created):
                        notes[id].bad(file.name, 0, "a message has no id or no time")
                        continue
                    if message.tokens and message.role not in ("assistant", "compaction"):
                        notes[id].bad(file.name, 0, uncounted(message.role))
                    known = merged[id].setdefault(message.id, message)
                    notes[id].skip(COPIES, int(known is not message))
                    merged[id][message.id] = max(known, message, key=_progress)
        return {
            id: Export(
                self.outlines[id].session,
                sorted(messages.values(), key=lambda one: (one.time.created, one.id)),
            )
            for id, messages in merged.items()
        }
