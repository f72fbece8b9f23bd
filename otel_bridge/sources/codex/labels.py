"""Tells Codex's files from others, and names the threads that each is about."""

from collections.abc import Sequence

from otel_bridge.inputs.fields import Fields, fold
from otel_bridge.inputs.head import Head
from otel_bridge.model import MILLISECOND
from otel_bridge.readers.source import Label

ENVELOPES = frozenset(
    {"sessionmeta", "turncontext", "compacted", "tokenusagerecord", "eventmsg", "responseitem"}
)
_BARE_ITEMS = ("message", "reasoning", "functioncall")
_STREAM_FIELDS = {"thread.started": "thread_id", "item.completed": "item"}
_TO_SHAPE = str.maketrans("123456789abcdefABCDEF", "0" * 21)


def is_uuid(text: str | None) -> bool:
    return (text or "").translate(_TO_SHAPE) == "00000000-0000-0000-0000-000000000000"


def minted(identifier: str | None) -> int | None:
    """The time inside a version 7 UUID."""
    if identifier and is_uuid(identifier) and identifier[14] == "7":
        return int(identifier[:8] + identifier[9:13], 16) * MILLISECOND
    return None


def unnamed(time: int) -> str:
    """Stands in for the id of a thread whose header was lost."""
    return f"unnamed-{time}"


def _type(record: Fields) -> str:
    return fold(record.text("type") or "")


def _is_bare_header(record: Fields) -> bool:
    return "type" not in record and "id" in record and "timestamp" in record


def _is_oldest_format(records: Sequence[Fields]) -> bool:
    if not records or not _is_bare_header(records[0]):
        return False
    return "instructions" in records[0] or any(
        record.word("record_type") == "state" or _type(record) in _BARE_ITEMS for record in records
    )


def _threads(header: Fields) -> list[str | None]:
    spawn = header.nested("source").nested("subagent").nested("thread_spawn")
    own = ("id", "session_id", "parent_thread_id", "forked_from_id")
    others = spawn.text("parent_thread_id"), header.nested("history_base").text("thread_id")
    return [*map(header.text, own), *others]


def recognise(head: Head) -> Label | None:
    """Label a file with its own thread and those it came from, so a family is read as one."""
    keys: list[str | None] = []
    starts: list[int | None] = []
    for record in head.records:
        kind = _type(record)
        if kind in ENVELOPES and "payload" in record:
            payload = record.nested("payload")
            threads = _threads(payload) if kind == "sessionmeta" else []
            if not starts:
                starts.append(record.time("timestamp"))
                # Records that come before any header are read as a thread of their own.
                keys += [] if any(threads) else [unnamed(starts[0] or 0)]
            # A fork opens with its parent's turns, which join the two even if a header is lost.
            keys += [*threads, *filter(is_uuid, [payload.text("turn_id")])]
        elif kind in _STREAM_FIELDS and _STREAM_FIELDS[kind] in record:
            keys.append(record.text("thread_id"))
    if not keys and not _is_oldest_format(head.records):
        return None
    # A header that damage has parted from its envelope is read like one of the oldest format.
    for header in filter(_is_bare_header, head.records):
        keys.append(header.text("id"))
        starts.append(header.time("timestamp"))
    start = next(filter(None, [*starts, *map(minted, keys)]), 0)
    return Label(tuple(dict.fromkeys(filter(None, keys))) or (unnamed(0),), start)
