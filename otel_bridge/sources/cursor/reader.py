"""Deals the records of Cursor's files out to the readers of its two formats."""

from collections.abc import Iterator, Sequence
from itertools import chain

from otel_bridge.inputs.fields import Fields, fold
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.jsonl import records
from otel_bridge.model import Task
from otel_bridge.readers.decoding import has_usage, uncounted
from otel_bridge.readers.source import Context
from otel_bridge.sources.cursor.conversations import Conversations
from otel_bridge.sources.cursor.labels import STEPS, is_manifest, place_of
from otel_bridge.sources.cursor.lines import Line, in_order, line_of
from otel_bridge.sources.cursor.sessions import Sessions
from otel_bridge.sources.cursor.transcript import Transcript


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    diagnostics = context.diagnostics
    logs: list[list[Line]] = []
    transcripts = []
    # The hooks' live file sorts after its archives, which settles lines of the same millisecond.
    for file in sorted(files, key=lambda file: file.name):
        logs.append([])
        transcripts.append(Transcript(place_of(file.path), diagnostics))
        for number, found in records(file, diagnostics):
            record = Fields(found, file.name, number, diagnostics)
            name = record.raw("event_type") or record.raw("role") or record.raw("type")
            if is_manifest(record):
                diagnostics.skip("Cursor session manifests, which repeat the log")
            elif not name or not isinstance(name, str):
                record.bad("the record has no event_type, role or type")
            elif fold(name) in STEPS:
                logs[-1] += filter(None, [line_of(record, fold(name))])
            elif not transcripts[-1].add(record, fold(name)):
                plain = name.isascii() and name.isidentifier() and len(name) <= 60
                diagnostics.skip(f"Cursor records of type {name if plain else 'unknown'}")
                if has_usage(found):
                    record.bad(uncounted(name))
    sessions = Sessions(context)
    for line in in_order(logs, diagnostics):
        sessions.add(line)
    return chain(sessions.tasks(), Conversations(transcripts, context).tasks())
