"""Finds the one true version of each turn, among forks, subagents and archived files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import SECOND
from otel_bridge.sources.codex.labels import is_uuid, minted
from otel_bridge.sources.codex.records import Tokens
from otel_bridge.sources.codex.thread import Thread
from otel_bridge.sources.codex.turn import Call, RolloutTurn

_COPIED_TURNS = "Codex turns that another thread or file also holds"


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


def _is_copy(turn: RolloutTurn, thread: Thread, parent: _History | None) -> bool:
    """Weigh the evidence, strongest first. Copies may be stamped with the time of the fork."""
    header = thread.header
    began, born = minted(turn.id), minted(header.id)
    if began and born and abs(born - header.born) < 60 * SECOND:
        return began < born
    if turn.ordinal is not None and header.first_own_ordinal is not None:
        return turn.ordinal < header.first_own_ordinal
    if turn.node.end < header.born or (turn.stated_start or header.born) < header.born - SECOND:
        return True
    if parent and turn.id and (turn.id not in parent.turn_ids or is_uuid(turn.id)):
        return turn.id in parent.turn_ids
    if parent and turn.calls:
        return all(call.total in parent.totals for call in turn.calls)
    return _in_burst(turn.node.end, thread)


def _drop_copied_calls(turn: RolloutTurn, thread: Thread, parent: _History | None) -> int:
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
        turn.node.children = [node for node in turn.node.children if node not in copied]
        turn.node.start = min(max(turn.node.start, born), turn.node.end)
        for call in turn.calls:
            call.node.start = min(max(call.node.start, born), call.node.end)
    return len(copied)


def _redate(turn: RolloutTurn) -> None:
    """Move a copy back from the time of the fork to when the turn says that it began."""
    shift = min((turn.stated_start or turn.node.start) - turn.node.start, 0)
    turn.work.last_seen += shift
    for node in turn.node.walk():
        node.start, node.end = node.start + shift, node.end + shift
    for event in turn.node.events:
        event.time += shift


def _versions(
    thread: Thread, histories: dict[str, _History], diagnostics: Diagnostics
) -> Iterator[RolloutTurn]:
    """The turns that this file can stand for, each with the header of the thread that ran it."""
    header = thread.header
    parent_id = header.parent or next(iter(thread.ancestors), None)
    parent = histories.get(parent_id or "")
    for turn in thread.turns:
        if (turn.id or "").startswith("external-import-turn-"):
            turn.left_out = "turns that Codex imported from another agent"
        elif parent_id is None or not _is_copy(turn, thread, parent):
            if parent_id:
                dropped = _drop_copied_calls(turn, thread, parent)
                diagnostics.skip("Codex token counts copied from a parent thread", dropped)
            turn.torn = thread.torn and not turn.work.passed
            yield turn
        elif parent or header.role:
            # What a subagent inherits is cut short and filtered, so it cannot stand for the turn.
            turn.left_out = _COPIED_TURNS
        else:
            _redate(turn)
            older = (
                old for old in thread.ancestors.values() if old.born <= turn.node.start + SECOND
            )
            turn.header = next(older, None) or header._replace(id=parent_id)
            turn.copied = turn.timeless = True
            yield turn


def true_turns(threads: Sequence[Thread], diagnostics: Diagnostics) -> list[RolloutTurn]:
    """Each turn once, oldest first: the original if it is there, and the fullest."""
    histories: dict[str, _History] = defaultdict(_History)
    for thread in threads:
        histories[thread.header.id].turn_ids |= thread.turn_ids
        histories[thread.header.id].totals |= thread.meter.totals
    best: dict[str, RolloutTurn] = {}
    for thread in sorted(threads, key=lambda thread: (thread.header.born, thread.header.id)):
        for turn in _versions(thread, histories, diagnostics):
            rival = best.setdefault(turn.key, turn)
            if rival is not turn:
                if _rank(turn, rival) > _rank(rival, rival):
                    best[turn.key] = turn
                (rival if best[turn.key] is turn else turn).left_out = _COPIED_TURNS
    for turn in best.values():
        if not (turn.prompted or turn.node.children or turn.node.events):
            turn.left_out = "Codex turns with no prompt and no work"
    kept = (turn for turn in best.values() if not turn.left_out)
    return sorted(kept, key=lambda turn: turn.node.start)


def _rank(turn: RolloutTurn, first: RolloutTurn) -> tuple[bool, bool, int, bool, bool]:
    size = len(turn.calls) + sum(2 - call.open for call in turn.work.tools) + turn.ended
    return not turn.copied, turn.header.id == first.header.id, size, turn.work.passed, not turn.torn
