"""Which files are transcripts, which belong together, and which of two copies came first."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from io import BytesIO
from itertools import islice, takewhile
from pathlib import PurePath
from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import LogFile, lines
from otel_bridge.inputs.head import Head
from otel_bridge.inputs.jsonl import parse_typed
from otel_bridge.inputs.jsonl import records as json_records
from otel_bridge.readers.source import Label
from otel_bridge.sources.claude_code.decoding import conform, decode, records
from otel_bridge.sources.claude_code.records import Record, nanoseconds

_SUFFIXES = re.compile(r"(\.meta)?(\.jsonl?)?(\.gz|\.zst)?$")
_MARKS = re.compile(rb'"(sessionid|session_id|leafuuid|messageid|uuid|message)"', re.IGNORECASE)
_OWN_TYPES = ("summary", "file-history-snapshot", "queue-operation", "permission-mode")
_SIDECAR_KEYS = ("agentType", "name", "description", "toolUseId")
_OPENING_RECORDS = 2000
_OPENING_FAULTS = 50


class Opening(NamedTuple):
    """A transcript's first record of conversation."""

    is_transcript: bool = False
    session: str | None = None
    uuid: str | None = None
    start: int = 0


class Sidecar(NamedTuple):
    agent_type: str | None = None
    name: str | None = None
    description: str | None = None
    call_id: str | None = None


@lru_cache(maxsize=64)
def _stem(file: LogFile) -> str:
    folder, separator, name = file.path.rpartition(os.sep)
    return folder + separator + _SUFFIXES.sub("", name, count=1)


def is_sidecar(file: LogFile) -> bool:
    return ".meta.json" in file.path[-14:]


def agent_id_of(file: LogFile) -> str | None:
    name = _stem(file).rpartition(os.sep)[2]
    return name.removeprefix("agent-") if name.startswith("agent-") else None


def workflow_of(file: LogFile) -> str | None:
    return next((part for part in PurePath(file.path).parts[-3:-1] if part.startswith("wf_")), None)


def _first_records(file: LogFile, head: bytes) -> Iterator[Record]:
    """The opening that was read already is nearly always enough, and clean."""
    with suppress(ValueError, RecursionError):
        for line in takewhile(lambda line: line.endswith(b"\n"), BytesIO(head)):
            yield decode(line)
    diagnostics = Diagnostics()
    source = takewhile(lambda _: diagnostics.unreadable < _OPENING_FAULTS, lines(file, diagnostics))
    for _, record in parse_typed(
        file.name, source, diagnostics, decode, partial(conform, diagnostics=diagnostics)
    ):
        yield record


def opening(file: LogFile, head: bytes = b"") -> Opening:
    found = Opening()
    strangers = 0
    for record in islice(_first_records(file, head), _OPENING_RECORDS):
        talk = record.type in ("user", "assistant") and record.message is not None
        # A copied caveat can open unrelated sessions, days after its own time.
        if talk and not record.is_meta:
            return Opening(True, record.session_id, record.uuid, nanoseconds(record) or 0)
        if talk or record.session_id or record.type in _OWN_TYPES:
            found = Opening(True, record.session_id or found.session)
        elif (strangers := strangers + 1) > _OPENING_FAULTS:
            break
    return found


def recognise(head: Head) -> Label | None:
    stem = _stem(head.file)
    if is_sidecar(head.file):
        known = any(key in found for found in head.records for key in _SIDECAR_KEYS)
        return Label((stem,)) if known else None
    first = opening(head.file, head.data) if _MARKS.search(head.data) else Opening()
    if not first.is_transcript:
        return None
    # A file can alternate between two session ids, so its place counts as well as its records.
    session_folder = stem.partition(f"{os.sep}subagents{os.sep}")[0]
    name = stem.rpartition(os.sep)[2]
    keys = {stem, session_folder, first.session, first.uuid, name if len(name) == 36 else None}
    return Label(tuple(sorted(filter(None, keys))), first.start)


def read_sidecar(file: LogFile, diagnostics: Diagnostics) -> Sidecar:
    for line, record in json_records(file, diagnostics):
        fields = Fields(record, file.name, line, diagnostics)
        return Sidecar(*map(fields.text, _SIDECAR_KEYS))
    return Sidecar()


def originals_first(files: Sequence[LogFile]) -> list[LogFile]:
    """Order files by when they start. Of copies, the original is the one that diverges first."""
    if len(files) < 2:
        return list(files)
    openings = {file: opening(file) for file in files}
    starts = Counter(first.uuid for first in openings.values())
    copies = {
        file: [(r.uuid, nanoseconds(r) or 0) for r in records(file, Diagnostics()) if r.uuid]
        for file, first in openings.items()
        if first.uuid and starts[first.uuid] > 1
    }
    holders = Counter(uuid for held in copies.values() for uuid in {uuid for uuid, _ in held})

    def order(file: LogFile) -> tuple[int, int, int, str, str]:
        held, first = copies.get(file, []), openings[file]
        own = next((time for uuid, time in held if holders[uuid] == 1), 0)
        return first.start, own, len(held), first.session or "", agent_id_of(file) or ""

    return sorted(files, key=order)
