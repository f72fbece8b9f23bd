"""Ships OTLP files, or the fallback, to an endpoint."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import SettingsError
from otel_bridge.export.draining import drain, kept_files
from otel_bridge.export.ledger import State
from otel_bridge.export.segments import UNFINISHED
from otel_bridge.export.sending import Destination, EndpointExporter
from otel_bridge.export.sifting import Sieve, noted_places, work_in
from otel_bridge.export.spool import REFUSED, backlogs
from otel_bridge.export.stored import Forwarder
from otel_bridge.history.catalog import Found
from otel_bridge.history.store import NAME, History, Scope
from otel_bridge.ingest.walk import is_piped, walk
from otel_bridge.inputs.files import READ_ERRORS, LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import ids
from otel_bridge.otlp.files import requests
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.destinations import Destinations
from otel_bridge.pipeline.summary import Summary, SummaryBuilder
from otel_bridge.privacy.exclusion import places_of
from otel_bridge.settings import Settings
from otel_bridge.verify.replays import remember_flags


def _is_otlp(found: Found) -> bool:
    """A folder may hold other things; what is named, or named like ours, is read regardless."""
    name = found.file.path
    if found.named or name.endswith((".jsonl", ".jsonl.gz")):
        return True
    try:
        head = Head(found.file).data
    except READ_ERRORS:
        return True
    return not name.endswith(UNFINISHED) and b'"resource' in head[:200]


def _places_in_history(settings: Settings) -> Iterator[tuple[bytes, int, str]]:
    """For files that were taken from their ledger, or that release 0.2 wrote."""
    if (path := settings.state_dir / NAME).exists():
        with closing(History(None, copy_of=path)) as history:
            for stored in map(history.stored, history.entries(Scope())):
                if (task := stored.task("full")).folder_ids:
                    yield task.trace_id, ids.number(task.root.id), " ".join(places_of(task))


def _send_files(
    roots: Sequence[LogFile],
    exporters: list[EndpointExporter],
    builder: SummaryBuilder,
    settings: Settings,
) -> bool:
    """Returns whether any of it was readable."""
    diagnostics, readable, piped = builder.diagnostics, False, any(map(is_piped, roots))
    files = [found.file for found in walk(roots, Diagnostics()) if _is_otlp(found)]
    folders = {Path(file.path).absolute().parent for file in files}
    noted = chain(noted_places(folders, settings.state_dir), _places_in_history(settings))
    sieve = Sieve(settings.exclude, files, noted)
    forwarders = {one.signal: Forwarder(one, diagnostics, sieve) for one in exporters}
    for found in walk(roots, diagnostics):
        if not _is_otlp(found):
            diagnostics.skip("files that are not OTLP")
            continue
        builder.summary.files += 1
        for line, signal, request in requests(found.file, diagnostics):
            faults = diagnostics.unreadable
            if signal not in forwarders:
                diagnostics.bad(found.file.name, line, f"no endpoint is set for {signal}")
            elif piped or not forwarders[signal].exporter.delivery.unreachable:
                forwarders[signal].forward(request, found.file, line)
            readable |= diagnostics.unreadable == faults
        diagnostics.count_torn_lines()
    for signal, forwarder in forwarders.items():
        exporter, delivery = forwarder.exporter, forwarder.exporter.delivery
        exporter.flush()
        if delivery.unreachable and not piped:
            delivery.say("The files are as they were. Send them again for the rest.")
        if not (delivery.unreachable or delivery.rejected):
            # So that a replay does not send the same work again.
            spans = forwarder.named - forwarder.withheld.keys()
            old = () if None in forwarder.withheld else forwarder.old_gauges.values()
            if items := [*chain(work_in(folders, signal, spans), *(one.work() for one in old))]:
                exporter.ledger.record(items, State.DELIVERED)
    return readable or any(exporter.delivery.delivered for exporter in exporters)


def _send_fallback(opened: list[Destination], settings: Settings, builder: SummaryBuilder) -> None:
    for destination in opened:
        destination.spool.adopt(destination.endpoint.signal)
        builder.summary.files += len(kept_files(destination))
        drain(destination, builder.diagnostics)
    if not (builder.summary.files or any(d.delivery.drained or d.delivery.failed for d in opened)):
        builder.diagnostics.remark(f"Nothing waits for this endpoint in {settings.fallback_dir}.")
    own = {folder for one in opened for folder in (one.spool.folder, one.spool.refused)}
    for backlog in backlogs(settings.fallback_dir):
        if backlog.folder not in own:
            kind = "Refused by" if backlog.folder.name == REFUSED else "Kept for"
            builder.diagnostics.remark(
                f"{kind} another endpoint, and sent only when named: {backlog}"
            )


def send(roots: Sequence[LogFile], settings: Settings, controls: Controls) -> Summary:
    """Send the files under `roots`, which are never changed; with none, drain the fallback."""
    if settings.zero_egress:
        raise SettingsError("zero egress is on, so nothing may be sent from here")
    if not settings.endpoints:
        raise SettingsError("send needs --endpoint, or OTEL_EXPORTER_OTLP_ENDPOINT")
    builder, destinations, readable = SummaryBuilder(), Destinations(controls), True
    with ExitStack() as stack:
        opened = [
            stack.enter_context(destinations.endpoint(endpoint, settings))
            for endpoint in settings.endpoints.values()
        ]
        if roots:
            piped = any(map(is_piped, roots))
            exporters = [EndpointExporter(one, stores=piped) for one in opened]
            for exporter in exporters:
                # Or a repair would give these spans the --content of whichever replay came last.
                remember_flags(exporter.ledger, settings)
                stack.enter_context(closing(exporter))
            # Senders that are waiting to retry would keep an interrupted run from ending.
            stack.callback(controls.stop.set)
            readable = _send_files(roots, exporters, builder, settings)
        else:
            _send_fallback(opened, settings, builder)
    if not readable:
        builder.diagnostics.remark("No readable OTLP files were found.")
    deliveries = [one.delivery for one in opened if one.delivery.delivered or one.delivery.messages]
    builder.summary.spans = sum(d.delivered for d in deliveries if d.signal == "traces")
    warnings = [*settings.remarks, *destinations.warnings]
    return builder.finish(deliveries, warnings, settings.strict, not readable)
