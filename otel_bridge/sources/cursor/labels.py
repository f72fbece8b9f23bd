"""Tells Cursor's files from others, and names the conversations that each is about."""

import re
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from otel_bridge.inputs.fields import Fields, fold
from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label

Step: TypeAlias = Literal["begin", "end", "pre", "before", "after", "post", "start", "stop"]

STEPS: dict[str, Step] = {
    "sessionstart": "begin",
    "sessionend": "end",
    "pretooluse": "pre",
    "beforeshellexecution": "before",
    "beforemcpexecution": "before",
    "aftershellexecution": "after",
    "aftermcpexecution": "after",
    "posttooluse": "post",
    "posttoolusefailure": "post",
    "subagentstart": "start",
    "subagentstop": "stop",
}
_TRANSCRIPTS = "agent-transcripts"


class Place(NamedTuple):
    """What a transcript's path says. Its records hold no id, so Cursor's is only there."""

    id: str | None
    parent: str | None
    # The working folder, with a dash for each run of characters that are no letters or digits.
    project: str | None


def place_of(path: str) -> Place:
    *folders, name = Path(path).parts
    parent = folders[-2] if folders[-1:] == ["subagents"] else None
    project = folders[folders.index(_TRANSCRIPTS) - 1] if _TRANSCRIPTS in folders else None
    if found := re.search(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", name):
        return Place(found[0], parent, project)
    stem = name.partition(".")[0]
    return Place(stem if project or parent or folders[-1:] == [stem] else None, parent, project)


def is_manifest(record: Fields) -> bool:
    return "hooks_pack" in record and "started_at" in record and "event_type" not in record


def _is_event(record: Fields) -> bool:
    known = fold(record.text("event_type") or "") in STEPS
    return known and "session_id" in record and ("event_id" in record or "hooks_pack" in record)


def _is_transcript_line(record: Fields) -> bool:
    if "type" in record:
        return record.word("type") == "turn_ended" and "status" in record
    message = record.nested("message")
    spoken = record.word("role") in ("user", "assistant")
    return spoken and "content" in message and "role" not in message


def recognise(head: Head) -> Label | None:
    # A session of the hooks can run through any of the files in their folder.
    folder = f"folder:{Path(head.file.path).absolute().parent}"
    if events := list(filter(_is_event, head.records)):
        # The sessions join a copy that was put in another folder to its original.
        sessions = {record.text("session_id") or "nosession" for record in events} - {"nosession"}
        return Label((folder, *sorted(sessions)), events[0].time("ts") or 0)
    if first := next(filter(_is_transcript_line, head.records), None):
        # Its opening joins a copy that has lost its name to the original. Keys are stored, as
        # hashes, so the prompt's words stay out of them.
        ids = (f"conversation:{one}" for one in place_of(head.file.path)[:2] if one)
        opening = ascii(first.raw("message"))
        stamp = re.findall("<timestamp>[^<]*", opening)[:1]
        return Label((f"opening:{stamp}:{len(opening)}", *ids))
    # Claimed only so that a folder of telemetry has no files of unknown format.
    return Label((folder,)) if head.records and is_manifest(head.records[0]) else None
