"""Decides for one destination whether a dispatch and its run are joined, or only linked.

What was sent stays where it is. So --join decides only for a run that has not begun to be sent,
and both of the traces concerned come to the same answer, as they ask the same ledger.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from otel_bridge.analysis.joining import COUNTED, cut_out, graft, link
from otel_bridge.analysis.matching import Match
from otel_bridge.export.ledger import Sent
from otel_bridge.export.unsent import account_id, sent_from_other_log
from otel_bridge.history.matches import Matches, orchestrates
from otel_bridge.history.store import Entry, History, Scope, Stored
from otel_bridge.ingest.reading import due
from otel_bridge.model import Content, Link, Node, Task, ids
from otel_bridge.model.sessions import session_key
from otel_bridge.pipeline.bookmarks import Bookmark

# In a ledger, this stands for the trace of a run whose dispatch's span was sent in its place.
ABSORBED = b"absorbed"


class Partners(NamedTuple):
    """What a trace needs to know of the tasks that it is matched with."""

    # Each match, and whether both its tasks are among those that this replay sends.
    matches: dict[Match, bool]
    # By a task's own trace id, the trace that it is sent in.
    traces: dict[bytes, bytes]
    # The tasks whose runs may move into this trace, and when the last of them is finished.
    origins: list[tuple[Entry, Stored]]
    finished: int
    wanted: bool
    # The trace's own dispatches that have no run.
    unmatched: Sequence[Match] = ()

    def ids(self) -> tuple[int, ...]:
        """What the ledger must be asked about."""
        spans = [match.dispatch + match.run for match in self.matches]
        accounts = [account_id(e.run, not e.stand_in) for e, _ in self.origins if e.run]
        accounts += map(_uncounted, self.matches)
        return *ids.numbers(b"".join(spans + [stored.ids for _, stored in self.origins])), *accounts

    def due(self, sent: Sequence[Sent]) -> int:
        """When the matched runs are finished, or 0 if none of them can move into this trace."""
        begun = any(ids.number(m.dispatch) in one.owners for one in sent for m in self.matches)
        return self.finished if self.wanted or begun else 0


class Joined(NamedTuple):
    """The tasks of a trace that are left, and what became of their matches."""

    tasks: list[Task]
    # Whether each is joined. One with no run stands for a dispatch that was not matched.
    matches: dict[Match, bool]
    origins: dict[Node, Task]
    # Ids for the ledger to note under ABSORBED.
    absorbed: list[int]


def partners_of(
    history: History, index: Matches, entries: Sequence[Entry], mark: Bookmark, settle: int
) -> Partners | None:
    own = {entry.trace_id for entry in entries}
    found = [match for entry in entries for match in index.of(entry.trace_id)]
    ledgers = (entry for entry in entries if orchestrates(entry.source))
    unmatched = [match for entry in ledgers for match in index.unmatched(entry.trace_id)]
    if not (found or unmatched):
        return None
    # A run may hold one that goes to another task, and must then leave it behind.
    others = {match.run_trace for match in found} - own
    found += [match for trace in sorted(others) for match in index.of(trace)]
    traces, sendable = {}, {}
    for trace in {trace for match in found for trace in (match.dispatch_trace, match.run_trace)}:
        if entry := index.entry(trace, Scope(places=mark.scope.places)):
            shared = mark.trace_per == "session" and entry.session
            traces[trace] = ids.trace_id(session_key(entry.source, shared)) if shared else trace
            if index.entry(trace, mark.scope):
                sendable[trace] = entry
    matches = {
        match: {match.run_trace, match.dispatch_trace} <= sendable.keys()
        and mark.scope.holds(sendable[match.dispatch_trace].start)
        for match in found
        if {match.run_trace, match.dispatch_trace} <= traces.keys()
    }
    origins = [sendable[trace] for trace in sorted(others) if trace in sendable]
    finished = max((due(e.finished, e.closing, e.last_seen, settle) for e in origins), default=0)
    stored = [(entry, history.stored(entry)) for entry in origins]
    return Partners(matches, traces, stored, finished, mark.join, unmatched)


def _joins(match: Match, run: Node, sent: Sent, wanted: bool) -> bool:
    if owner := sent.owners.get(ids.number(run.id)):
        return owner == ABSORBED
    # A run that was first seen without its caller has been sent under another id.
    calls = (ids.number(node.id) for node in run.children if node.role != "dispatch")
    if owner := next(filter(None, map(sent.owners.get, calls)), None):
        return owner == sent.owners.get(ids.number(match.dispatch))
    return wanted


def join(tasks: list[Task], partners: Partners | None, sent: Sent, content: Content) -> Joined:
    if not partners:
        return Joined(tasks, {}, {}, [])
    own = {task.trace_id: task for task in tasks}
    origins = {entry.trace_id: stored.task(content) for entry, stored in partners.origins}
    every = own | origins
    nodes = {node.id: node for task in every.values() for node in task.root.walk()}
    moving = {
        match
        for match, sendable in partners.matches.items()
        if sendable
        and match.run in nodes
        and not sent_from_other_log(every[match.run_trace], sent)
        and _joins(match, nodes[match.run], sent, partners.wanted)
    }
    matches = {
        match: match in moving
        for match in partners.matches
        if match.dispatch_trace in own or (match.run_trace in own and match not in moving)
    }
    linked = [match for match in matches if match not in moving]
    _link(linked, nodes, partners.traces, sent)
    came_from: dict[Node, Task] = {}
    left, absorbed = [], []
    for match in linked:
        if ids.number(match.run) not in sent.owners:
            absorbed += [_uncounted(match)] * (match.run_trace in own)
        elif _uncounted(match) not in sent.owners:
            run, dispatch = nodes.get(match.run), nodes.get(match.dispatch)
            # A run that is a task of its own was counted as a task.
            if run and dispatch and run.role == "dispatch":
                dispatch.attributes[COUNTED] = True
    for task in tasks:
        if arriving := [match for match in moving if match.dispatch_trace == task.trace_id]:
            came_from |= graft(task, [m for m in moving if m.run_trace in origins], origins)
            absorbed += [key for m in arriving for key in _absorbed(m, origins[m.run_trace])]
        if task.root.id not in cut_out(task, [m for m in moving if m.run_trace == task.trace_id]):
            left.append(task)
    matches |= dict.fromkeys(partners.unmatched, False)
    return Joined(left, matches, came_from, [key for key in absorbed if key not in sent.owners])


def _uncounted(match: Match) -> int:
    """The id by which a ledger knows that a run left the count in the metrics to its dispatch."""
    return ids.fingerprint(f"uncounted:{match.run.hex()}")


def _absorbed(match: Match, origin: Task) -> Iterator[int]:
    """What keeps a run from being sent again by a replay that is not given its dispatch."""
    # A root is left free, as calls that are added to its log would need it as their parent.
    if match.run != origin.root.id:
        yield ids.number(match.run)
    elif origin.run:
        yield account_id(origin.run, origin.stand_in)


def _link(
    matches: list[Match], nodes: Mapping[bytes, Node], traces: Mapping[bytes, bytes], sent: Sent
) -> None:
    for match in matches:
        for span, to in (
            (match.dispatch, Link("", "", "done_by", match.run_trace, match.run)),
            (match.run, Link("", "", "run_of", match.dispatch_trace, match.dispatch)),
        ):
            to.trace_id = sent.owners.get(ids.number(to.span_id), traces[to.trace_id])
            if span in nodes and to.trace_id != ABSORBED:
                link(nodes[span], match, to)


def remarks(matches: Mapping[Match, bool], wanted: bool) -> Iterator[str]:
    advice = "they were sent apart before, or not both chosen" if wanted else None
    every = len({match.dispatch for match in matches})
    whole = f"of {every:,} dispatch{'es' * (every > 1)}"
    for joined, ending in (
        (True, "joined with the agent's own log, in one trace."),
        (False, f"linked to the agent's own log; {advice or '--join puts both in one trace'}."),
    ):
        found = [match for match, state in matches.items() if state == joined and match.run]
        if count := len({match.dispatch for match in found}):
            guesses = len({match.dispatch for match in found if match.by == "guess"})
            how = f" ({guesses:,} by a guess)" if guesses else ""
            yield f"{count:,} {whole} {'was' if count == 1 else 'were'} matched{how} and {ending}"
    for reason, count in Counter(match.by for match in matches if not match.run).items():
        yield f"{count:,} {whole} {'was' if count == 1 else 'were'} not matched: {reason}."
