"""Which files belong together, and which of them tells a task best."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from zlib import crc32

from otel_bridge.diagnostics import COPIES, NO_CLOCK, Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import MILLISECOND, SECOND, UNDATED, Task
from otel_bridge.readers.builder import SessionBuilder, ToolCall
from otel_bridge.readers.documents import beside, documents, heads
from otel_bridge.readers.session import Session
from otel_bridge.readers.source import Context, Label
from otel_bridge.readers.waits import FILE_TOOL, Waits
from otel_bridge.sources.cline import Form, form_of
from otel_bridge.sources.cline.messages import Conversation, own_messages
from otel_bridge.sources.cline.panel import Panel, brief_of
from otel_bridge.sources.cline.records import (
    QUESTION,
    Entry,
    HistoryItem,
    Manifest,
    Message,
    Messages,
    TaskMetadata,
)

_WAITS = Waits(
    asking=(QUESTION, "ask_question"),
    limits=dict.fromkeys(("editor", "read_files", "apply_patch", "readFile"), FILE_TOOL)
    | dict.fromkeys(("newFileCreated", "editedExistingFile", "appliedDiff"), FILE_TOOL),
)
_UNTIMED = f"A Cline task with no ui_messages.json is dated to its start. {NO_CLOCK}"
_Files = dict[Form | None, list[LogFile]]


def _began(id: str) -> int:
    """Cline's ids open with the time."""
    return int(found[0]) * MILLISECOND if (found := re.match(r"1\d{12}(?!\d)", id)) else 0


def _item(folder: Path) -> HistoryItem:
    return beside(str(folder / "history_item.json"), HistoryItem) or HistoryItem()


def label(file: LogFile, form: Form) -> Label:
    folder = Path(file.path).parent
    keys = [folder.name]
    if form == "ui" and (entries := documents(file, Entry, Diagnostics())):
        # Only its brief ties a subtask to its parent. Labels are stored, hence the short hash.
        briefs = (
            text.strip().encode() for text in (entries[0].text, *map(brief_of, entries)) if text
        )
        keys += [f"{len(brief)} {crc32(brief) % 4096}" for brief in briefs]
        keys += filter(None, [_item(folder).parent_task_id])
    return Label(tuple(keys), _began(folder.name))


class _Reader:
    def __init__(self, builder: SessionBuilder, diagnostics: Diagnostics) -> None:
        self._builder, self._diagnostics = builder, diagnostics
        # Each call that asked for a subtask, with its brief, its task's id and that task's session.
        self._subtasks: list[tuple[ToolCall, str, str, Session]] = []

    def _parent(self, first: Entry, parent: str | None) -> tuple[ToolCall, Session] | None:
        for call, brief, id, session in sorted(self._subtasks, key=lambda one: -one[0].node.start):
            named = id == parent if parent else brief.strip() == (first.text or "").strip()
            if named and call.node.start <= first.ts * MILLISECOND and not call.node.children:
                return call, session
        return None

    def panel(self, folder: Path, file: LogFile, entries: list[Entry], files: _Files) -> None:
        @cache
        def sent() -> list[Message]:
            found = (documents(one, Message, self._diagnostics) for one in files["history"][:1])
            return [one for every in found for one in every if one.ts and one.role == "user"]

        item, about = _item(folder), self._metadata(folder)
        session = Session(self._builder, folder.name, item.workspace, agent_id=folder.name)
        session.version = next((one.cline_version for one in about.environment_history), None)
        if parent := self._parent(entries[0], item.parent_task_id):
            session.agent = str(parent[0].node.attributes["agentic.tool.subagent_type"])
        panel = Panel(session, file, self._diagnostics, about.model_usage, sent)
        panel.read(entries)
        if parent:
            (run := session.turns[0]).attach(parent[0])
            for lost in panel.subtask_sums:
                lost.session, lost.node.attributes["gen_ai.agent.id"] = run.top.session, folder.name
            if parent[0].open and run.sealed:
                # A restart kept the result from the parent's panel.
                parent[0].finish(run.last_seen, run.node.outcome)
        self._subtasks += [(call, brief, folder.name, session) for call, brief in panel.subtasks]

    @staticmethod
    def _metadata(folder: Path) -> TaskMetadata:
        return beside(str(folder / "task_metadata.json"), TaskMetadata) or TaskMetadata()

    def history(self, folder: Path, file: LogFile) -> None:
        """The poorer account of a task, for a folder that has no other."""
        about, session = self._metadata(folder), Session(self._builder, folder.name)
        session.version = next((one.cline_version for one in about.environment_history), None)
        noted = (one.ts * MILLISECOND for one in about.model_usage)
        start = _began(folder.name) or next(noted, 0) or UNDATED
        messages = documents(file, Message, self._diagnostics)
        Conversation(session, self._diagnostics, folder.name).read(messages, start)
        for turn in session.turns:
            turn.run, turn.stand_in, turn.finished = f"cline:{folder.name}", True, False
            if not any(message.ts for message in messages):
                # Only the time at which its file changed can say that it has gone quiet.
                turn.last_seen = 0
                self._diagnostics.remark(_UNTIMED)

    def session(self, folder: Path, files: _Files) -> None:
        found = (documents(file, Manifest, self._diagnostics) for file in files["manifest"])
        about = next((one for every in found for one in every), Manifest())
        logs = [
            (Path(file.path).name.partition(".")[0], log)
            for file in files["messages"]
            for log in documents(file, Messages, self._diagnostics)
        ]
        calls: list[ToolCall] = []
        for name, log in sorted(logs, key=lambda one: one[1].agent != "lead"):
            session = Session(
                self._builder, log.session_id or name, about.cwd, about.metadata.title
            )
            session.agent, session.agent_id = None if log.agent == "lead" else log.agent, name
            conversation = Conversation(session, self._diagnostics)
            # A task's id is a bare number, and the session that resumes it takes that id.
            own = own_messages(log.messages, folder.name.isdigit() and not session.agent)
            self._diagnostics.skip(
                "messages copied from an older task", len(log.messages) - len(own)
            )
            conversation.read(own, _began(folder.name) or UNDATED)
            for run in session.turns if session.agent else ():
                # No id ties a subagent to its call, so it goes under one that was running.
                start = run.node.start + SECOND
                earlier = [call for call in calls if call.node.start <= start]
                running = [c for c in earlier if c.open or run.node.start <= c.node.end]
                if fitting := [c for c in running if not c.node.children] or earlier[::-1]:
                    run.attach(fitting[0])
            calls += conversation.delegations
            if (turn := session.running) and not session.agent:
                if about.status == "failed":
                    turn.end(turn.last_seen, "failed", error_type="agent_error")
                elif about.status == "cancelled":
                    turn.interrupt(turn.last_seen)


def read(files: Sequence[LogFile], context: Context, source: str = "cline") -> Iterator[Task]:
    diagnostics, kilo = context.diagnostics, all("kilo-code" in file.path for file in files)
    builder = SessionBuilder(
        context,
        source,
        service="kilo-code" if kilo else None,
        unfinished_calls="instant",
        waits=_WAITS,
    )
    folders: dict[Path, _Files] = defaultdict(lambda: defaultdict(list))
    for head in heads(files, diagnostics):
        folders[Path(head.file.path).parent][form_of(head)].append(head.file)
    panels = [
        (entries, folder, file)
        for folder, own in folders.items()
        for file in own["ui"]
        if (entries := documents(file, Entry, diagnostics))
    ]
    reader, read_already = _Reader(builder, diagnostics), set[object]()
    # A parent comes before its subtasks, and the fullest copy of a task before the others.
    for entries, folder, file in sorted(panels, key=lambda one: (one[0][0].ts, -len(one[0]))):
        if entries[0].ts in read_already:
            diagnostics.skip(COPIES, len(entries))
        else:
            reader.panel(folder, file, entries, folders[folder])
        read_already |= {entries[0].ts, folder.name}
    sessions = set[str]()
    for folder, own in sorted(folders.items(), key=lambda one: -_size(one[1])):
        if own["history"] and not own["ui"] and folder.name not in read_already:
            read_already.add(folder.name)
            reader.history(folder, own["history"][0])
        if own["messages"] and folder.name not in sessions:
            sessions.add(folder.name)
            reader.session(folder, own)
    return builder.tasks()


def _size(files: _Files) -> int:
    with suppress(OSError):
        return sum(Path(file.path).stat().st_size for own in files.values() for file in own)
    return 0
