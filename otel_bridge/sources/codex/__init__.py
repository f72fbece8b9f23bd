"""Codex rollouts: one file a thread, one task a turn."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields, fold
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source
from otel_bridge.sources.codex import copies, family, rollout
from otel_bridge.sources.codex.header import header_of, time_or_none, unnamed
from otel_bridge.sources.codex.records import ENVELOPES, lenient
from otel_bridge.sources.codex.turn import UUID

_BARE_ITEMS = ("message", "reasoning", "functioncall")


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    root = Path(env.get("CODEX_HOME") or home / ".codex")
    return [root / "sessions", root / "archived_sessions"]


def _type(record: Fields) -> str:
    return fold(record.text("type") or "")


def _is_bare_header(record: Fields) -> bool:
    return "type" not in record and "id" in record and "timestamp" in record


def _is_oldest_format(records: Sequence[Fields]) -> bool:
    first = records[0]
    if not _is_bare_header(first):
        return False
    return "instructions" in first or any(
        record.word("record_type") == "state" or _type(record) in _BARE_ITEMS
        for record in records[1:]
    )


def recognise(head: Head) -> Label | None:
    """Label a rollout with its own thread and those it came from, so a family is read as one."""
    found = [record for record in head.records if "payload" in record]
    found = [record for record in found if _type(record) in ENVELOPES]
    diagnostics = Diagnostics()
    if not found:
        if not head.records or not _is_oldest_format(head.records):
            return None
        return Label((head.records[0].text("id") or "",), head.records[0].time("timestamp") or 0)
    start = time_or_none(found[0].raw("timestamp"), diagnostics) or 0
    headless = unnamed(start).id
    keys: list[str | None] = []
    for record in found:
        if _type(record) == "sessionmeta":
            line = {"type": "session_meta", "payload": record.raw("payload")}
            try:
                header = header_of(lenient(line, rollout.is_read), start, diagnostics)
            except ValueError:
                continue  # Reported when the file is read.
            start = start if keys else header.born
            keys += [header.id, header.parent, header.top]
    # Records that come before any header are read as a thread of their own.
    if not keys or _type(found[0]) != "sessionmeta":
        keys.append(headless)
    # A fork opens with its parent's turns, which join the two even if a header is lost.
    turns = (record.nested("payload").text("turn_id") for record in found)
    keys += [turn for turn in turns if turn and UUID.fullmatch(turn)]
    # A header that damage has parted from its envelope is still read as one.
    keys += [record.text("id") for record in head.records if _is_bare_header(record)]
    return Label(tuple(dict.fromkeys(filter(None, keys))), start)


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    threads = [thread for file in files for thread in rollout.threads(file, context)]
    return family.tasks(copies.true_turns(threads, context.diagnostics), context.diagnostics)


SOURCE = Source(name="codex", usual_places=usual_places, recognise=recognise, read=read)
