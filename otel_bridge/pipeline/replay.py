"""Replay: send what waits in the fallback, ingest what has changed, and export what is new."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from otel_bridge.errors import SettingsError
from otel_bridge.export.draining import drain
from otel_bridge.export.exporter import Exporter
from otel_bridge.export.ledger import BOOKMARK, Ledger
from otel_bridge.export.sending import EndpointExporter
from otel_bridge.history.places import UNKNOWN, ever_read
from otel_bridge.history.store import History
from otel_bridge.ingest.ingest import Ingested
from otel_bridge.ingest.reading import CLOSING_TIME
from otel_bridge.ingest.walk import place_of
from otel_bridge.model import SECOND
from otel_bridge.pipeline import bookmarks
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.destinations import Destinations
from otel_bridge.pipeline.exporting import candidates, export
from otel_bridge.pipeline.summary import Summary, SummaryBuilder
from otel_bridge.pipeline.workspace import Paths, Workspace, scope_of, workspace
from otel_bridge.settings import Settings
from otel_bridge.sources.native.names import NO_TASKS
from otel_bridge.verify.replays import remember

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
        if before != value and builder.summary.traces:
            exporter.ledger.put(flag, value)


def _note_other_places(history: History, mark: bookmarks.Bookmark, builder: SummaryBuilder) -> None:
    if (places := mark.scope.places) is None or mark.seq == history.seq:
        return
    own, with_unknown, every = (
        sum(1 for _ in history.changed(replace(mark.scope, places=chosen), mark.seq))
        for chosen in (places, places | {UNKNOWN}, None)
    )
    builder.diagnostics.skip("tasks from places not read for this destination", every - own)
    if with_unknown > own:
        builder.diagnostics.remark(
            "Release 0.2 did not note where it read some tasks, and their logs are not in the "
            "usual places. If they are yours, give --include-imported once to send them."
        )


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
            remember(exporter.ledger, space.settings, space.named)
        if delivery.delivered and exporter.destination.endpoint.read_back and not self._repeats:
            from otel_bridge.verify.checks import check_ends

            check_ends(exporter.destination)

    def _places(self, history: History, exporters: Sequence[Exporter]) -> frozenset[int]:
        """The places whose work may be sent: those read now, or before for these destinations."""
        space, settings = self._space, self._space.settings
        now = {*map(place_of, space.roots)} | ever_read(history.db, space.places)
        if settings.include_imported or settings.resend:
            now.add(UNKNOWN)
        allowed = []
        for ledger in (exporter.ledger for exporter in exporters):
            noted = ledger.get("places")
            # Release 0.2 promised a new destination the whole past. What one of its own
            # destinations lacks, though, was stored by a question, and may be from anywhere.
            before = json.loads(noted) if noted else [] if ledger.get(BOOKMARK) else [UNKNOWN]
            allowed.append(places := now.union(before))
            if (text := json.dumps(sorted(places))) != noted:
                ledger.put("places", text)
        return frozenset(set.intersection(*allowed))

    def _ingest(self, history: History, mark: bookmarks.Bookmark) -> Ingested:
        space, controls = self._space, self._space.controls
        ingested = space.ingest(history, keep_text=True)
        if ingested.read_files and bookmarks.skip_none(history, space.wanted()):
            rest = space.ingest(history, keep_text=True)
            ingested.read_files = min(ingested.read_files + rest.read_files, ingested.files)
            ingested.crashed |= rest.crashed
        if self._repeats:
            return ingested
        # Run from a hook at the end of a turn, the task just ended is the very one that is wanted.
        now, settle = controls.clock(), int(space.settings.settle * SECOND)
        dues = (candidate.due for candidate in candidates(history, mark, settle))
        if soon := max((due for due in dues if now < due <= now + CLOSING_TIME), default=0):
            controls.stop.wait((soon - now) / SECOND + 0.01)
            ingested.crashed |= space.ingest(history, keep_text=True).crashed
        return ingested

    def _chosen(self, history: History, builder: SummaryBuilder) -> set[bytes] | None:
        if not self._filters:
            return None
        # It brings the reports along.
        from otel_bridge.pipeline.tasks import chosen

        with history.writing(self._space.controls.waiting):
            only = chosen(self._space, history, self._filters)
        if not only:
            builder.diagnostics.remark("No task matches the filters.")
        return only

    def _from(
        self, exporters: Sequence[Exporter], builder: SummaryBuilder, history: History
    ) -> tuple[bool, bool]:
        """Returns whether there was anything to read, and whether a reader or filter failed."""
        space, settings = self._space, self._space.settings
        for exporter in exporters:
            # Only if the history failed half way through, and this is the second try.
            exporter.flush()
        scope = scope_of(settings, settings.include_imported or space.named is not None)
        # A repair sends only what was sent before, and must not widen the places for later runs.
        if space.named is None and exporters and not settings.repair:
            scope = replace(scope, places=self._places(history, exporters))
        blank = bookmarks.Bookmark(scope, settings.selection.trace_per, join=settings.join)
        # Such a run leaves work out, so it neither starts from a bookmark nor moves one.
        in_part = bool(self._filters or settings.shift or settings.repair)
        afresh = settings.resend or settings.native_names or in_part
        ledgers = [] if afresh else [one.ledger for one in exporters]
        mark = bookmarks.resume(ledgers, history, blank, settings.strict)
        mark.seq = mark.seq if exporters else history.seq
        ingested = self._ingest(history, mark)
        only, names = self._chosen(history, builder), space.wanted()
        found = history.logs.diagnostics(names, mark.seq, settings.strict)
        useless = ingested.read_files == ingested.files and NO_TASKS in "".join(found.remarks)
        readable = history.count() > 0 or (history.logs.any_readable(names) and not useless)
        if exporters:
            _note_other_places(history, mark, builder)
            later, self.due = export(space, history, mark, exporters, builder, only)
            if not (space.controls.stop.is_set() or in_part or (useless and not readable)):
                bookmarks.save([one.ledger for one in exporters if one.complete], history, later)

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
