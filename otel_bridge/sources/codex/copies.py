"""Finds the one true version of each turn, among forks, subagents and archived files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import MILLISECOND, SECOND
from otel_bridge.sources.codex.header import Header
from otel_bridge.sources.codex.records import Tokens
from otel_bridge.sources.codex.thread import Thread
from otel_bridge.sources.codex.turn import UUID, Call, Turn

_COPIED_TURNS = "Codex turns that another thread or file also holds"


@dataclass(slots=True, eq=False)
class Owned:
    """A turn, and the thread that really ran it."""

    turn: Turn
    header: Header
    # Known only from a fork's copy.
    copied: bool = False
    torn: bool = False

    @property
    def key(self) -> str:
        return self.turn.key(self.header.id)


def _minted(identifier: str | None) -> int | None:
    """The time inside a version 7 UUID."""
    if identifier and UUID.fullmatch(identifier) and identifier[14] == "7":
        return int(identifier[:8] + identifier[9:13], 16) * MILLISECOND
    return None


class _History:
    """What the files of one thread hold, to compare its children with."""

    def __init__(self) -> None:
        self.turn_ids: set[str] = set()
        self.totals: set[Tokens] = set()


def _in_burst(time: int, thread: Thread) -> bool:
    """Whether a record was written at once with the header, as only a copy can be."""
    return time <= thread.copied_until and (
        bool(thread.ancestors) or thread.time > thread.copied_until
    )


def _is_copy(turn: Turn, thread: Thread, parent: _History | None) -> bool:
    """Weigh the evidence, strongest first. Copies may be stamped with the time of the fork."""
    header = thread.header
    began, born = _minted(turn.id), _minted(header.id)
    if began and born and abs(born - header.born) < 60 * SECOND:
        return began < born
    if turn.ordinal is not None and header.first_own_ordinal is not None:
        return turn.ordinal < header.first_own_ordinal
    if turn.end < header.born or (turn.stated_start or header.born) < header.born - SECOND:
        return True
    if parent and turn.id and (turn.id not in parent.turn_ids or UUID.fullmatch(turn.id)):
        return turn.id in parent.turn_ids
    if parent and turn.calls:
        return all(call.total in parent.totals for call in turn.calls)
    return _in_burst(turn.end, thread)


def _drop_copied_calls(turn: Turn, thread: Thread, parent: _History | None) -> int:
    """Remove the parent's counts where no turn marker sets them apart from the child's."""
    born = thread.header.born

    def is_copied(call: Call) -> bool:
        if call.logged < born:
            return True
        if parent is None:
            return not turn.marked and _in_burst(call.logged, thread)
        return call.total in parent.totals and (not turn.marked or _in_burst(call.logged, thread))

    copied = {call.node for call in turn.calls if is_copied(call)}
    if copied:
        turn.calls = [call for call in turn.calls if call.node not in copied]
        turn.children = [node for node in turn.children if node not in copied]
        turn.start = min(max(turn.start, born), turn.end)
        for call in turn.calls:
            call.node.start = min(max(call.node.start, born), call.node.end)
    return len(copied)


def _redate(turn: Turn) -> None:
    """Move a copy back from the time of the fork to when the turn says that it began."""
    shift = min((turn.stated_start or turn.start) - turn.start, 0)
    turn.start, turn.end, turn.timeless = turn.start + shift, turn.end + shift, True
    for node in [call.node for call in turn.calls] + [tool.node for tool in turn.tools]:
        node.start, node.end = node.start + shift, node.end + shift
    for event in turn.events:
        event.time += shift


def _versions(
    thread: Thread, histories: dict[str, _History], diagnostics: Diagnostics
) -> Iterator[Owned]:
    header = thread.header
    parent_id = header.parent or next(iter(thread.ancestors), None)
    parent = histories.get(parent_id or "")
    for turn in thread.turns:
        if (turn.id or "").startswith("external-import-turn-"):
            diagnostics.skip("turns that Codex imported from another agent")
        elif parent_id is None or not _is_copy(turn, thread, parent):
            if parent_id:
                dropped = _drop_copied_calls(turn, thread, parent)
                diagnostics.skip("Codex token counts copied from a parent thread", dropped)
            yield Owned(turn, header, torn=thread.torn and not turn.passed)
        elif parent or header.role:
            # What a subagent inherits is cut short and filtered, so it cannot stand for the turn.
            diagnostics.skip(_COPIED_TURNS)
        else:
            _redate(turn)
            older = (
                older for older in thread.ancestors.values() if older.born <= turn.start + SECOND
            )
            yield Owned(turn, next(older, None) or header._replace(id=parent_id), copied=True)


def true_turns(threads: Sequence[Thread], diagnostics: Diagnostics) -> list[Owned]:
    """Each turn once, oldest first: the original if it is there, and the fullest."""
    histories: dict[str, _History] = defaultdict(_History)
    for thread in threads:
        histories[thread.header.id].turn_ids |= thread.turn_ids
        histories[thread.header.id].totals |= thread.meter.totals
    best: dict[str, Owned] = {}
    for thread in sorted(threads, key=lambda thread: (thread.header.born, thread.header.id)):
        for owned in _versions(thread, histories, diagnostics):
            rival = best.setdefault(owned.key, owned)
            if rival is not owned:
                diagnostics.skip(_COPIED_TURNS)
                if _rank(owned, rival) > _rank(rival, rival):
                    best[owned.key] = owned
    return sorted(best.values(), key=lambda owned: owned.turn.start)


def _rank(owned: Owned, first: Owned) -> tuple[bool, bool, int, bool, bool]:
    same_thread = owned.header.id == first.header.id
    return not owned.copied, same_thread, owned.turn.size, owned.turn.passed, not owned.torn
