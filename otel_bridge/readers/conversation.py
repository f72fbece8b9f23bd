"""What a turn takes over from the turns before it in its session.

A task is analysed alone, so the little that it needs of them is put on its own nodes.
"""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct, msgpack

from otel_bridge.model import MILLISECOND, Node, ids
from otel_bridge.model.repositories import NAME, URL, describe, holds_repositories
from otel_bridge.readers.turn import Turn

# Stands for a part that has no turn yet.
END = ""
# Turn after turn has the same session and folder.
_hash = lru_cache(maxsize=16)(ids.fingerprint)


class _Before(Struct, array_like=True, gc=False):
    """It is kept in checkpoints, and so holds hashes in place of the session and its folder."""

    session: int = 0
    # The folder that the session began in.
    folder: int = 0
    folder_chars: int = 0
    # The latest model call.
    model: str = ""
    cached: int = 0
    end: int = 0


def _note_call(before: _Before, turn: Turn, until: int) -> None:
    # Background work can wake a turn after the next has begun, which must not change the next.
    for call in reversed(turn.node.children):
        usage = call.usage
        if usage and usage.input and not usage.whole_run and call.end <= until:
            before.model, before.end = call.name, call.end
            before.cached = usage.cache_read + usage.cache_write
            return


def _tell_first_call(before: _Before, root: Node) -> None:
    for call in root.children:
        if call.usage and call.usage.input:
            if call.usage.cache_read < before.cached:
                call.attributes["agentic.previous_call.model"] = before.model
                call.attributes["agentic.previous_call.cached_tokens"] = before.cached
                gap = max(call.start - before.end, 0) // MILLISECOND
                call.attributes["agentic.previous_call.gap_ms"] = gap
            return


def _place(before: _Before, turn: Turn) -> None:
    """A session that moves into a subfolder is still in the repository that it began in."""
    folder, attributes = turn.folder or "", turn.node.attributes
    if turn.repository:
        attributes[URL] = turn.repository
    first, rest = folder[: before.folder_chars], folder[before.folder_chars :]
    if before.folder_chars and rest[:1] in "/\\" and _hash(first) == before.folder:
        if rest and NAME not in attributes:
            describe(attributes, first)
    elif folder and not holds_repositories(folder):
        before.folder, before.folder_chars = _hash(folder), len(folder)
    if turn.change:
        # The name is settled first, as it must not change while the task grows.
        describe(attributes, folder)
        attributes |= turn.change | attributes


def carry_over(tops: Iterable[Turn], saved: bytes) -> dict[int | str, bytes]:
    """Go through a log's turns in order. Returns what to save for a read from each part on."""
    before = msgpack.decode(saved, type=_Before) if saved else _Before()
    states: dict[int | str, bytes] = {}
    last = None
    for turn in tops:
        if turn.node.role != "task":
            _place(_Before(), turn)
            continue
        if last:
            _note_call(before, last, turn.node.start)
        if turn.part not in states:
            states[turn.part] = msgpack.encode(before)
        session = _hash(turn.session) if turn.session else 0
        if not session or session != before.session:
            before = _Before(session)
        _place(before, turn)
        _tell_first_call(before, turn.node)
        last = turn
    if last:
        _note_call(before, last, last.node.end)
    states[END] = msgpack.encode(before)
    return states
