"""Which files are transcripts, which belong together, and which of two copies came first."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import islice, takewhile
from pathlib import PurePath
from typing import Literal, NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import READ_ERRORS, LogFile, lines, open_utf8
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.jsonl import records as json_records
from otel_bridge.readers.decoding import nanoseconds
from otel_bridge.readers.source import Label
from otel_bridge.sources.claude_code import stream
from otel_bridge.sources.claude_format.decoding import IDLE_TYPES, READ_TYPES, TALK, TRANSCRIPT
from otel_bridge.sources.claude_format.records import Record, dig
from otel_bridge.sources.claude_format.responses import is_unique

_MARKS = re.compile(rb'"(sessionid|session_id|leafuuid|messageid|uuid|message)"', re.IGNORECASE)
_RESPONSE = re.compile(rb'"id": ?"([\w-]{1,80})", ?"(?:role|container|type": ?"message)"')
_OWN_TYPES = (IDLE_TYPES | READ_TYPES) - {*TALK, "system", "progress", "attachment", "mode"}
_SIDECAR_KEYS = ("agentType", "name", "description", "toolUseId")
_OPENING_RECORDS = 2000
_OPENING_FAULTS = 50


class Opening(NamedTuple):
    """A transcript's first record of conversation."""

    form: Literal["transcript", "stream"] | None = None
    session: str | None = None
    uuid: str | None = None
    start: int = 0


class Sidecar(NamedTuple):
    agent_type: str | None = None
    name: str | None = None
    description: str | None = None
    call_id: str | None = None


def _bare(path: str) -> str:
    for suffix in (".gz", ".zst", ".jsonl", ".json", ".meta"):
        path = path.removesuffix(suffix)
    return path


def is_sidecar(file: LogFile) -> bool:
    return ".meta.json" in file.path[-14:]


def agent_id_of(file: LogFile) -> str | None:
    name = file.path.rpartition(os.sep)[2]
    return _bare(name).removeprefix("agent-") if name.startswith("agent-") else None


def workflow_of(file: LogFile) -> str | None:
    return next((part for part in PurePath(file.path).parts[-3:-1] if part.startswith("wf_")), None)


def _first_records(file: LogFile, head: bytes) -> Iterator[Record]:
    """The opening that was read already is nearly always enough, and clean."""
    with suppress(ValueError, RecursionError):
        for line in takewhile(lambda line: line.endswith(b"\n"), BytesIO(head)):
            yield TRANSCRIPT.decode(line)
    diagnostics = Diagnostics()
    source = takewhile(lambda _: diagnostics.unreadable < _OPENING_FAULTS, lines(file, diagnostics))
    for _, record in TRANSCRIPT.parse(file.name, source, diagnostics):
        yield record


def opening(file: LogFile, head: bytes = b"") -> Opening:
    """Other agents have copied these records' fields, so it takes more than those to be sure."""
    found = Opening()
    strangers = 0
    for record in islice(_first_records(file, head), _OPENING_RECORDS):
        if record.stream_id and not record.session_id:
            return Opening("stream")
        message = record.message if record.type in TALK else None
        talk = message is not None and (message.content, message.usage) != (None, None)
        marked = record.is_sidechain is not None
        if message and not talk and not marked and record.type == "assistant":
            return Opening()
        if found.uuid or found.start:
            pass
        elif talk and not record.is_meta:
            # A copied caveat can open unrelated sessions, days after its own time.
            start = nanoseconds(record.timestamp) or 0
            found = Opening("transcript", record.session_id, record.uuid, start)
        elif talk or record.type in _OWN_TYPES or (marked and record.session_id and not message):
            found = Opening("transcript", record.session_id or found.session)
        elif (strangers := strangers + 1) > _OPENING_FAULTS:
            break
        if talk and not record.is_meta and (marked or record.type == "assistant"):
            break
    return found


def is_stream(file: LogFile) -> bool:
    with suppress(*READ_ERRORS), open_utf8(file.path) as data:
        # This spares nearly every transcript the decoding of its opening.
        if b'"sessionId"' in (start := data.peek()) and b'"session_id"' not in start:
            return False
    return opening(file).form == "stream"


def _may_be_ours(head: Head) -> bool:
    """Decoding another agent's records as ours is slow, as none of them fits."""
    if not _MARKS.search(head.data):
        return False
    if b'"parentUuid"' in head.data or not head.records:
        return True
    return any(
        kind in _OWN_TYPES or "session_id" in record or (kind in TALK and "message" in record)
        for record in head.records
        if (kind := record.word("type"))
    )


def recognise(head: Head) -> Label | None:
    stem = _bare(head.file.path)
    if is_sidecar(head.file):
        known = any(key in found for found in head.records for key in _SIDECAR_KEYS)
        return Label((stem,)) if known else None
    first = opening(head.file, head.data) if _may_be_ours(head) else Opening()
    if first.form != "transcript":
        return stream.recognise(head) if first.form else None
    # A file can alternate between two session ids, so its place counts as well as its records.
    session_folder = stem.partition(f"{os.sep}subagents{os.sep}")[0]
    name = stem.rpartition(os.sep)[2]
    keys = {stem, session_folder, first.session, first.uuid, name if len(name) == 36 else None}
    if b'"requestId"' not in head.data and (match := _RESPONSE.search(head.data)):
        # A relay's one id for all responses may look unique, and only other sessions show it.
        response_id = match[1].decode()
        keys.add(response_id if is_unique(response_id) else None)
    return Label(tuple(sorted(filter(None, keys))), first.start)


def read_sidecar(file: LogFile, diagnostics: Diagnostics) -> Sidecar:
    for line, record in json_records(file, diagnostics):
        fields = Fields(record, file.name, line, diagnostics)
        return Sidecar(*map(fields.text, _SIDECAR_KEYS))
    return Sidecar()


def is_renamed_copy(record: Record) -> bool:
    """The Agent SDK gives a fork's copies new ids, which Claude Code's own forks do not."""
    return dig(record.forked_from, "messageUuid") not in (None, record.uuid)


def last_renamed_copy(file: LogFile) -> str | None:
    """The id of the record that the Agent SDK dated to the fork, and not to when it happened."""
    last = None
    for record in TRANSCRIPT.records(file, Diagnostics()):
        last = record.uuid if is_renamed_copy(record) else last
    return last


def originals_first(files: Sequence[LogFile]) -> list[LogFile]:
    """Order files by when they start. Of copies, the original is the one that diverges first."""
    if len(files) < 2:
        return list(files)
    openings = {file: opening(file) for file in files}
    starts = Counter(first.uuid for first in openings.values())
    copies = {
        file: [
            (r.uuid, nanoseconds(r.timestamp) or 0)
            for r in TRANSCRIPT.records(file, Diagnostics())
            if r.uuid
        ]
        for file, first in openings.items()
        if first.uuid and starts[first.uuid] > 1
    }
    holders = Counter(uuid for held in copies.values() for uuid in {uuid for uuid, _ in held})

    def order(file: LogFile) -> tuple[int, int, int, str, str]:
        held, first = copies.get(file, []), openings[file]
        own = next((time for uuid, time in held if holders[uuid] == 1), 0)
        return first.start, own, len(held), first.session or "", agent_id_of(file) or ""

    return sorted(files, key=order)
