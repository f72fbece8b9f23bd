"""Cursor's hook telemetry: events.jsonl and its archives, one task a session."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source
from otel_bridge.sources.cursor.lines import in_order, is_event, is_manifest
from otel_bridge.sources.cursor.sessions import Sessions


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [Path(env.get("CURSOR_TELEMETRY_DIR") or home / ".cursor/logs/telemetry")]


def recognise(head: Head) -> Label | None:
    """Label a file with its folder, as a session can run through any of the files in it."""
    folder = f"folder:{Path(head.file.path).absolute().parent}"
    events = [record for record in head.records if is_event(record)]
    if not events:
        # Claimed only so that a folder of telemetry has no files of unknown format.
        return Label((folder,)) if head.records and is_manifest(head.records[0]) else None
    # The sessions join a copy that was put in another folder to its original.
    sessions = {record.text("session_id") or "nosession" for record in events} - {"nosession"}
    return Label((folder, *sorted(sessions)), events[0].time("ts") or 0)


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    sessions = Sessions(context.diagnostics)
    for line in in_order(files, context.diagnostics):
        sessions.add(line)
    return sessions.tasks(any(file.name in context.diagnostics.torn for file in files))


SOURCE = Source(name="cursor", usual_places=usual_places, recognise=recognise, read=read)
