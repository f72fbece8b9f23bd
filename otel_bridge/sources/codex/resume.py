"""Lets a long rollout be read on from the start of a turn, if it is the only file of its thread.

Forks and subagents are told from their copies by all that their family holds, so a family is
always read whole.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import TypeAlias

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.readers.checkpoints import Checkpoints
from otel_bridge.readers.decoding import Decoder
from otel_bridge.sources.codex.labels import unnamed
from otel_bridge.sources.codex.records import Payload, Record, Tokens
from otel_bridge.sources.codex.thread import Thread
from otel_bridge.sources.codex.usage import minus

# The model, effort and tier, the number of turns, and the time and total of the last count.
_State: TypeAlias = tuple[str, str | None, str, int, int, Tokens | None]


def records(file: LogFile, decoder: Decoder[Record], points: Checkpoints) -> Iterator[Record]:
    """The records from the checkpoint on. The header is read again, as it holds paths."""
    if not points.state:
        return points.main_records(file, decoder)
    headers = (one for one in decoder.records(file, Diagnostics()) if one.kind == "sessionmeta")
    return chain(islice(headers, 1), points.main_records(file, decoder))


def restore(thread: Thread, points: Checkpoints) -> None:
    if points.state:
        state = msgspec.msgpack.decode(points.state, type=_State)
        thread.model, thread.effort, thread.tier, thread.turn_count, counted, total = state
        thread.counted, thread.meter.previous = (counted, 0), total
        thread.meter.totals.update(filter(None, [total]))


def note(thread: Thread, kind: str, payload: Payload, points: Checkpoints) -> None:
    """Before a record is taken in: say if reading could begin there, and what it refers to."""
    counted, unreadable = thread.counted
    previous = thread.meter.previous
    if (
        kind in ("event/taskstarted", "event/turnstarted")
        and not (thread.current or thread.typed is not None)
        and thread.folder == thread.header.folder
        and unreadable == thread.diagnostics.unreadable
    ):
        state = thread.model, thread.effort, thread.tier, thread.turn_count, counted, previous
        points.mark(thread.time, msgspec.msgpack.encode(state))
        thread.counted = counted, thread.diagnostics.unreadable
    for name in (payload.turn_id, payload.call_id or payload.id, payload.response_id):
        points.mention(name)
    if payload.info and ((total := payload.info.total_token_usage) != previous or not total):
        points.mention(f"{total.input_tokens}:{total.output_tokens}" if total else None)
        last = payload.info.last_token_usage
        if not (total and last and minus(total, last) == previous):
            points.refuse()  # What it adds depends on the totals before the last.


def stands_alone(thread: Thread) -> bool:
    """Whether it has a header of its own, and no history that is another thread's."""
    header = thread.header
    return not (thread.ancestors or header.parent or header.id == unnamed(header.born))
