"""Replay: send what waits in the fallback, ingest what has changed, and export what is new."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

from otel_bridge.errors import SettingsError
from otel_bridge.export.draining import drain
from otel_bridge.export.exporter import Exporter
from otel_bridge.export.ledger import BOOKMARK, Ledger
from otel_bridge.export.sending import EndpointExporter
from otel_bridge.history import salvage
from otel_bridge.history.former_ids import SALT, of_trace
from otel_bridge.history.places import UNKNOWN, ever_read, unknown_may_be_elsewhere
from otel_bridge.history.store import Entry, History, Scope
from otel_bridge.ingest.ingest import Ingested
from otel_bridge.ingest.reading import CLOSING_TIME
from otel_bridge.ingest.walk import place_of
from otel_bridge.model import SECOND, ids
from otel_bridge.pipeline import bookmarks
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.destinations import Destinations
from otel_bridge.pipeline.exporting import candidates, export
from otel_bridge.pipeline.summary import Summary, SummaryBuilder
from otel_bridge.pipeline.workspace import Paths, Workspace, scope_of, workspace
from otel_bridge.settings import Settings
from otel_bridge.sources.native.names import NO_TASKS
from otel_bridge.verify.replays import remember_flags, remember_paths

# Values by dimension, as the reports take them.
Filters = Mapping[str, Sequence[str]]


def _note_resend(ledger: Ledger, builder: SummaryBuilder, resend: bool, under_way: bool) -> None:
    """The ledger cannot tell what a --resend that was cut short still owes, so say so."""
    if resend:
        ledger.put("resending", "yes" if under_way else "")
    elif ledger.get("resending"):
        builder.diagnostics.remark("A --resend was cut short. Run it again to finish it.")


def _note_flags(exporter: Exporter, builder: SummaryBuilder, settings: Settings) -> None:
    selection = settings.selection
    for flag, value in (("content", selection.content), ("trace-per", selection.trace_per)):
        before = exporter.ledger.get(flag)
        if before not in (None, value) and (not settings.resend or exporter.delivery.drained):
            builder.diagnostics.remark(
                f"Earlier runs used --{flag} {before}. {value} applies only to what has not "
                "been sent or kept in the fallback; --resend sends everything again."
            )
        if before != value and builder.summary.traces and not settings.repair:
            exporter.ledger.put(flag, value)


def _has(ledger: Ledger, history: History, entry: Entry) -> bool:
    former = [key for key, _ in of_trace(history.db, entry.trace_id)]
    return bool(ledger.owners([ids.number(history.stored(entry).ids[:8]), *former]))


def _note_other_places(
    history: History, mark: bookmarks.Bookmark, ledgers: Sequence[Ledger], builder: SummaryBuilder
) -> None:
    if (places := mark.scope.places) is None or mark.seq == history.seq:
        return

    def within(chosen: frozenset[int] | None) -> Iterator[Entry]:
        return history.changed(replace(mark.scope, places=chosen), mark.seq)

    own = {entry.id for entry in within(places)}
    others = [entry for entry in within(None) if entry.id not in own]
    for ledger in ledgers if others else ():
        ledger.fold()
    lacking = {e.id for e in others if not all(_has(ledger, history, e) for ledger in ledgers)}
    builder.diagnostics.skip("tasks from places not read for this destination", len(lacking))
    if lacking and any(entry.id in lacking for entry in within(places | {UNKNOWN})):
        builder.diagnostics.remark(
            "Release 0.2 did not note where it read some tasks, and their logs are not in the "
            "usual places. If they are yours, give --include-imported once to send them."
        )


def _share_salt(history: History, ledgers: Sequence[Ledger]) -> None:
    """So that any history which reads a log knows the salted ids that another has sent for it."""
    for ledger in ledgers:
        if (salt := ledger.get(SALT)) and not history.db.get(SALT):
            history.db.put(SALT, salt)
        elif not salt and (own := history.db.get(SALT)):
            ledger.put(SALT, own)


class Replay:
    """`watch` runs one again and again. `due` is when a task that was held back will be ready."""

    def __init__(
        self, space: Workspace, repeats: bool = False, filters: Filters | None = None
    ) -> None:
        self._space, self._repeats, self._filters = space, repeats, filters
        self.destinations = Destinations(space.controls)
        self.due: int | None = None

    def run(self) -> Summary:
        space, settings = self._space, self._space.settings
        for signal in settings.signals:
            if not settings.out and signal not in settings.endpoints:
                raise SettingsError(f"--signals has {signal}, but no endpoint is set for them")
        builder = SummaryBuilder(settings.dry_run)
        with self.destinations.exporters(settings) as exporters:
            for exporter in exporters:
                _note_resend(exporter.ledger, builder, settings.resend, under_way=True)
                if isinstance(exporter, EndpointExporter):
                    remember_flags(exporter.ledger, settings)
                    drain(exporter.destination, builder.diagnostics, patient=self._repeats)
            space.sends = bool(exporters) and not settings.dry_run
            readable, crashed = space.run(partial(self._from, exporters, builder))
            for exporter in exporters:
                _note_flags(exporter, builder, settings)
                _note_resend(
                    exporter.ledger, builder, settings.resend, space.controls.stop.is_set()
                )
                self._prepare_checks(exporter, builder)
        deliveries = [exporter.delivery for exporter in exporters]
        idle = not readable and not any(d.drained or d.unreachable for d in deliveries)
        if idle:
            builder.diagnostics.remark(
                "No readable logs were found. otel-bridge doctor shows where it looks."
            )
        warnings = space.warnings + self.destinations.warnings
        return builder.finish(deliveries, warnings, settings.strict, idle or crashed)

    def _prepare_checks(self, exporter: Exporter, builder: SummaryBuilder) -> None:
        """Note what `verify` will need, and look for this run's work where that can be done."""
        space, delivery = self._space, exporter.delivery
        if not isinstance(exporter, EndpointExporter) or space.settings.shift:
            return
        if builder.summary.traces:
            remember_paths(exporter.ledger, space.named)
        if delivery.delivered and exporter.destination.endpoint.read_back and not self._repeats:
            from otel_bridge.verify.checks import check_ends

            check_ends(exporter.destination)

    def _scope(self, history: History, exporters: Sequence[Exporter], ingested: bool) -> Scope:
        """Its places are those that are read now, or were read before for these destinations."""
        space, settings = self._space, self._space.settings
        scope = scope_of(settings, settings.include_imported or space.named is not None)
        # A repair sends only what was sent before, and must not widen the places for later runs.
        if space.named is not None or not exporters or settings.repair:
            return scope
        now = {*map(place_of, space.roots)} | ever_read(history.db, space.places)
        if settings.include_imported or settings.resend:
            now.add(UNKNOWN)
        allowed = []
        for ledger in (exporter.ledger for exporter in exporters):
            noted = ledger.get("places")
            allowed.append(places := now.union(json.loads(noted or "[]")))
            # Release 0.2 promised a new destination the whole past. What one of its own
            # destinations lacks, though, was stored by a question, and may be from anywhere.
            is_new = ingested and not (noted or ledger.get(BOOKMARK))
            if is_new and not unknown_may_be_elsewhere(history.db):
                places.add(UNKNOWN)
            if ingested and (text := json.dumps(sorted(places))) != noted:
                ledger.put("places", text)
        return replace(scope, places=frozenset(set.intersection(*allowed)))

    def _closing_time(self, history: History, mark: bookmarks.Bookmark) -> float:
        """Run from a hook at the end of a turn, the task just ended is the one that is wanted."""
        now, settle = self._space.controls.clock(), self._space.settle
        dues = (candidate.due - now for candidate in candidates(history, mark, settle))
        return max((due for due in dues if 0 < due <= CLOSING_TIME), default=0) / SECOND

    @contextmanager
    def _ingested(
        self, history: History, mark: bookmarks.Bookmark
    ) -> Iterator[tuple[Ingested, set[bytes] | None]]:
        """Also gives the traces that pass the filters. The history is then seen as it was left.

        A question that came in between would have stored tasks without their text.
        """
        space, controls = self._space, self._space.controls
        with ExitStack() as snapshot, ExitStack() as turn:
            turn.enter_context(history.writing(controls.waiting))
            ingested = space.ingest(history, keep_text=True)
            if ingested.read_files and bookmarks.skip_none(history, space.wanted()):
                rest = space.ingest(history, keep_text=True)
                ingested.read_files = min(ingested.read_files + rest.read_files, ingested.files)
                ingested.crashed |= rest.crashed
            if not self._repeats and (seconds := self._closing_time(history, mark)):
                turn.close()
                controls.stop.wait(seconds + 0.01)
                turn.enter_context(history.writing(controls.waiting))
                ingested.crashed |= space.ingest(history, keep_text=True).crashed
            only = None
            if self._filters:
                # It brings the reports along.
                from otel_bridge.pipeline.tasks import chosen

                only = chosen(space, history, self._filters)
            snapshot.enter_context(history.db.transaction("DEFERRED"))
            # SQLite takes the snapshot at the first read.
            history.db.get("seq")
            turn.close()
            yield ingested, only

    def _from(
        self, exporters: Sequence[Exporter], builder: SummaryBuilder, history: History
    ) -> tuple[bool, bool]:
        """Returns whether there was anything to read, and whether a reader or filter failed."""
        space, settings = self._space, self._space.settings
        for exporter in exporters:
            # Only if the history failed half way through, and this is the second try.
            exporter.flush()
        every = [one.ledger for one in exporters]
        _share_salt(history, every)
        scope = self._scope(history, exporters, ingested=False)
        blank = bookmarks.Bookmark(scope, settings.selection.trace_per, join=settings.join)
        # Such a run leaves work out, so it neither starts from a bookmark nor moves one.
        in_part = bool(self._filters or settings.shift or settings.repair)
        afresh = settings.resend or settings.native_names or in_part
        mark = bookmarks.resume([] if afresh else every, history, blank, settings.strict)
        mark.seq = mark.seq if exporters else history.seq
        if history.path and not (mark.seq or in_part):
            # The whole past is to go, and a task that damage hides would be passed over for good.
            salvage.check(history)
        with self._ingested(history, mark) as (ingested, only):
            names, stopped = space.wanted(), space.controls.stop.is_set
            found = history.logs.diagnostics(names, mark.seq, settings.strict)
            useless = ingested.read_files == ingested.files and NO_TASKS in "".join(found.remarks)
            readable = history.count() > 0 or (history.logs.any_readable(names) and not useless)
            if exporters:
                mark.scope = self._scope(history, exporters, ingested=not stopped())
                _note_other_places(history, mark, every, builder)
                later, self.due = export(space, history, mark, exporters, builder, only)
                if not (stopped() or in_part or (useless and not readable)):
                    complete = [one.ledger for one in exporters if one.complete]
                    bookmarks.save(complete, history, later)

        if only == set():
            builder.diagnostics.remark("No task matches the filters.")
        builder.diagnostics.merge(ingested.diagnostics)
        builder.diagnostics.merge(found)
        builder.summary.files = ingested.files
        builder.summary.unchanged_files = ingested.files - ingested.read_files
        return readable, ingested.crashed or only == set()


def replay(
    paths: Paths, settings: Settings, controls: Controls, filters: Filters | None = None
) -> Summary:
    with workspace(paths, settings, controls) as space:
        return Replay(space, filters=filters).run()
