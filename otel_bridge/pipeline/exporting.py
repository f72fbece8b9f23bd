"""Gives each destination the finished tasks of a history that it has not got."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from otel_bridge.analysis.matching import Match
from otel_bridge.analysis.shifting import Shift
from otel_bridge.analysis.stages import LONG, stage_numbers
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.exporter import Exporter
from otel_bridge.export.ledger import Sent
from otel_bridge.export.unsent import account_id, carriers
from otel_bridge.export.writers import metric_form
from otel_bridge.history import former_ids
from otel_bridge.history.matches import Matches, orchestrates
from otel_bridge.history.store import Entry, History, Scope
from otel_bridge.ingest.reading import due
from otel_bridge.model import ids
from otel_bridge.model.sessions import session_key
from otel_bridge.native.accounts import (
    has_no_place,
    was_bridged,
    with_former_ids,
    with_other_account,
    with_sums,
)
from otel_bridge.pipeline.bookmarks import Bookmark
from otel_bridge.pipeline.encoding import Encoder, Target, Trace
from otel_bridge.pipeline.joining import Partners, partners_of, remarks
from otel_bridge.pipeline.summary import OUTSIDE_DATES, SummaryBuilder
from otel_bridge.pipeline.workspace import Workspace
from otel_bridge.privacy.exclusion import NOWHERE, Exclusion, places_of
from otel_bridge.readers.totals import SUM
from otel_bridge.settings import Settings
from otel_bridge.system.database import LISTED, listed
from otel_bridge.system.workers import chunks

# Below this many changed tasks, starting workers costs more than it saves.
WORTH_WORKERS = 200
JOB_SPANS = 600
NOT_CHOSEN = "tasks that the filters leave out"
_LAST_END = f"SELECT max(end) FROM tasks WHERE id IN {LISTED}"


class Candidate(NamedTuple):
    """The tasks of one trace, and when it may be sent."""

    entries: list[Entry]
    is_session: bool
    due: int


def candidates(history: History, mark: Bookmark, settle: int) -> Iterator[Candidate]:
    """The traces that changed after a bookmark, or that were held back at it."""
    sessions = set()
    for entry in history.changed(mark.scope, mark.seq, mark.held):
        if mark.trace_per == "task" or not entry.session:
            yield Candidate(
                [entry], False, due(entry.finished, entry.closing, entry.last_seen, settle)
            )
        elif (entry.source, entry.session) not in sessions:
            sessions.add((entry.source, entry.session))
            entries = history.of_session(mark.scope, entry.source, entry.session)
            # No log says that a session is over for good, so only --settle finishes one.
            last_seen = max(entry.last_seen for entry in entries)
            yield Candidate(entries, True, due(False, False, last_seen, settle))


class _Allowed(Matches):
    """As if excluded tasks were not in the history, so nothing is joined or linked to them.

    A dispatch that was not chosen is hidden too, or it would take a chosen run out of its trace.
    """

    def __init__(self, history: History, exclude: Exclusion, only: set[bytes] | None) -> None:
        super().__init__(history)
        self._exclude, self._only = exclude, only

    def is_chosen(self, entry: Entry) -> bool:
        return self._only is None or entry.trace_id in self._only

    def allows(self, entry: Entry, diagnostics: Diagnostics | None = None) -> bool:
        if diagnostics and was_bridged(self._history, entry):
            diagnostics.skip("tasks that the files also hold as otel-bridge's own spans")
            return False
        if not self._exclude:
            return True
        task = self._history.stored(entry).task("full")
        where, about = places_of(task), task.root.attributes
        if has_no_place(task):
            where, about = where | NOWHERE, {}
        if (reason := self._exclude.reason(where, about)) and diagnostics:
            diagnostics.skip(f"tasks {reason}")
        return not reason

    def entry(self, trace: bytes, scope: Scope) -> Entry | None:
        entry = super().entry(trace, scope)
        if entry and (self.is_chosen(entry) or not orchestrates(entry.source)):
            return entry if self.allows(entry) else None
        return None


def _trace(
    history: History,
    candidate: Candidate,
    partners: Partners | None,
    exporters: Sequence[Exporter],
    settings: Settings,
) -> Trace | None:
    """None for what a repair is not to send."""
    tasks, first = [history.stored(entry) for entry in candidate.entries], candidate.entries[0]
    root = ids.span_id(session_key(first.source, first.session)) if candidate.is_session else b""
    held = ids.numbers(b"".join([root, *(stored.ids for stored in tasks)]))
    held += (account_id(first.run, not first.stand_in),) if first.run else ()
    held += partners.ids() if partners else ()
    former = [
        pair for e in candidate.entries for pair in former_ids.of_trace(history.db, e.trace_id)
    ]
    held += tuple(key for key, _ in former)
    if settings.shift:
        return Trace(tasks, candidate.is_session, [Sent({}, {})] * len(exporters), partners)
    if settings.repair and not any(one.ledger.misses(held, settings.repair) for one in exporters):
        return None
    sent = [one.ledger.sent(held) for one in exporters]
    seen = tasks if any(one.usage for one in sent) else []
    more = tuple(key for stored in seen for key in carriers(stored.task("none")))
    if len(held) > LONG and any(one.owners for one in sent):
        more += stage_numbers(held)
    if more:
        sent = [one.ledger.sent(held + more) for one in exporters]
    sent = [
        with_other_account(one, to.ledger, history, first, tasks, held)
        for one, to in zip(sent, exporters, strict=True)
    ]
    if totals := [entry for entry in candidate.entries if entry.stand_in or entry.run == SUM]:
        pairs = zip(sent, exporters, strict=True)
        sent = [with_sums(one, to.ledger, history, totals) for one, to in pairs]
    # Under another --trace-per the traces are new ones anyway.
    if settings.resend and exporters[0].ledger.get("trace-per") != settings.selection.trace_per:
        sent = [one._replace(earlier={}) for one in sent]
    sent = [with_former_ids(one, former) for one in sent] if former else sent
    return Trace(tasks, candidate.is_session, sent, partners)


def _encoder(space: Workspace, exporters: Sequence[Exporter], now: int, end: int | None) -> Encoder:
    """With `end`, work is shifted so that this time becomes now."""
    settings = space.settings
    targets = tuple(
        Target(one.signal, one.encoding, metric_form(one.ledger), one.backend, one.oldest)
        for one in exporters
    )
    return Encoder(
        targets,
        settings.selection.content,
        space.prices,
        settings.resource,
        settings.point_labels,
        settings.parent,
        settings.attribute_length_limit,
        now,
        Shift(end, now, max(target.oldest for target in targets)) if end else None,
    )


def export(
    space: Workspace,
    history: History,
    mark: Bookmark,
    exporters: Sequence[Exporter],
    builder: SummaryBuilder,
    only: set[bytes] | None = None,
) -> tuple[Bookmark, int | None]:
    """Returns the new bookmark, and when the first task that was held back will be due."""
    now, settle, stopped = space.controls.clock(), space.settle, space.controls.stop.is_set
    held: list[Candidate] = []
    matched: dict[Match, bool] = {}

    settings, allowed = space.settings, _Allowed(history, space.settings.exclude, only)
    # Only the first pass of a --resend sends again, so it cannot leave anything for later.
    holds = None if settings.resend else space.holds

    def finished() -> Iterator[Candidate]:
        for number, candidate in enumerate(candidates(history, mark, settle)):
            if stopped():
                return
            if not number:
                for exporter in exporters:
                    exporter.ledger.fold()
            if not mark.scope.holds(candidate.entries[0].start):
                builder.diagnostics.skip(OUTSIDE_DATES)
                continue
            wanted = [*filter(allowed.is_chosen, candidate.entries)]
            entries = [entry for entry in wanted if allowed.allows(entry, builder.diagnostics)]
            builder.diagnostics.skip(NOT_CHOSEN, len(candidate.entries) - len(wanted))
            if entries and candidate.due > now:
                held.append(candidate)
            elif entries and holds and (later := holds.due(entries[0], now)) > now:
                held.append(candidate._replace(due=later))
            elif entries:
                yield candidate._replace(entries=entries)

    def ready(chosen: Iterable[Candidate]) -> Iterator[Trace]:
        for candidate in takewhile(lambda _: not stopped(), chosen):
            partners = partners_of(history, allowed, candidate.entries, mark, settle)
            trace = _trace(history, candidate, partners, exporters, settings)
            if trace and partners and (later := partners.due(trace.sent)) > now:
                held.append(candidate._replace(due=later))
            elif trace:
                yield trace

    # Another command may be adding to the history, and must not move a call from task to task.
    with history.db.transaction("DEFERRED"):
        seq = history.seq
        if history.count(after=mark.seq) >= WORTH_WORKERS:
            space.workers.start()
        chosen: Iterable[Candidate] = finished()
        end = None
        if settings.shift:
            chosen = [*chosen]
            end = history.db.value(_LAST_END, listed([e.id for one in chosen for e in one.entries]))
        if settings.native_names:
            from otel_bridge.native import backfill

            chosen = [*chosen]
            entries = (entry for one in chosen for entry in one.entries)
            backfill.send(
                settings,
                space.prices,
                now,
                stopped,
                history,
                entries,
                exporters,
                builder.diagnostics,
            )
        jobs = chunks(ready(chosen), lambda one: sum(len(t.ids) for t in one.tasks) / 8 / JOB_SPANS)
        for encoded, diagnostics in space.workers.map(_encoder(space, exporters, now, end), jobs):
            builder.diagnostics.merge(diagnostics)
            for totals, items, matches, moved, too_old in encoded:
                matched |= matches
                if totals or not (moved or any(item.ids for item in too_old)):
                    builder.add(totals)
                for exporter, own, old in zip(exporters, items, too_old, strict=True):
                    exporter.add(own)
                    if old.ids and not settings.shift:
                        exporter.pass_over(old)
                    elif old.ids and exporter.signal == "traces":
                        builder.diagnostics.skip("spans from the start of long tasks", len(old.ids))
                        exporter.delivery.failed = True
    for exporter in exporters:
        exporter.flush()
    for remark in remarks(matched, mark.join):
        builder.diagnostics.remark(remark)
    builder.summary.held_back = len(held)
    traces = [entry.trace_id for candidate in held for entry in candidate.entries]
    first_due = min((candidate.due for candidate in held), default=None)
    return replace(mark, seq=seq, held=traces), first_due
