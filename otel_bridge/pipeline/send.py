"""Ships OTLP files, or the fallback, to an endpoint."""

from collections.abc import Sequence
from dataclasses import replace

from otel_bridge.errors import SettingsError
from otel_bridge.export.fallback import REFUSED, backlogs
from otel_bridge.export.files import UNFINISHED
from otel_bridge.export.outlets import EndpointOutlet
from otel_bridge.export.stored import drain, forward, requests
from otel_bridge.ingest.walk import Found, is_piped, walk
from otel_bridge.inputs.files import READ_ERRORS, LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.otlp.batch import SIGNALS
from otel_bridge.pipeline.outlets import Controls, opened
from otel_bridge.pipeline.summary import Summary, Tally
from otel_bridge.settings import Settings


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


def _send_files(roots: Sequence[LogFile], outlets: list[EndpointOutlet], tally: Tally) -> bool:
    diagnostics, readable = tally.diagnostics, False
    by_signal = {outlet.signal: outlet for outlet in outlets}
    piped = any(map(is_piped, roots))
    for outlet in outlets:
        outlet.keeps = outlet.sets_aside = piped
    for found in walk(roots, diagnostics):
        if not _is_otlp(found):
            diagnostics.skip("files that are not OTLP")
            continue
        tally.summary.files += 1
        for line, signal, request in requests(found.file, diagnostics):
            faults = diagnostics.unreadable
            if signal not in by_signal:
                diagnostics.bad(found.file.name, line, f"no endpoint is set for {signal}")
            elif piped or not by_signal[signal].courier.halted or by_signal[signal].unsupported:
                forward(by_signal[signal], request, found.file.name, line, diagnostics)
            readable |= diagnostics.unreadable == faults
    for outlet in outlets:
        outlet.flush()
        if outlet.delivery.unreachable and not piped:
            outlet.delivery.say("The files are as they were. Send them again for the rest.")
    return readable or any(outlet.delivery.delivered for outlet in outlets)


def send(roots: Sequence[LogFile], settings: Settings, controls: Controls) -> Summary:
    """Send the files under `roots`, which are never changed; with none, drain the fallback."""
    if settings.zero_egress:
        raise SettingsError("zero egress is on, so nothing may be sent from here")
    if not settings.endpoints:
        raise SettingsError("send needs --endpoint, or OTEL_EXPORTER_OTLP_ENDPOINT")
    tally = Tally()
    tally.diagnostics.remarks.update(settings.remarks)
    readable = True
    with opened(replace(settings, signals=SIGNALS, out=None), controls) as ways_out:
        outlets = [outlet for outlet in ways_out if isinstance(outlet, EndpointOutlet)]
        if roots:
            readable = _send_files(roots, outlets, tally)
        for outlet in () if roots else outlets:
            outlet.fallback.adopt(outlet.signal)
            tally.summary.files += len(outlet.waiting())
            drain(outlet, tally.diagnostics)
    own = {outlet.fallback.folder for outlet in outlets}
    for backlog in () if roots else backlogs(settings.fallback_dir):
        if backlog.folder not in own:
            kind = (
                "Refused before" if backlog.folder.name == REFUSED else "Kept for another endpoint"
            )
            tally.diagnostics.remark(f"{kind}, and sent only when named: {backlog}")
    if not readable:
        tally.diagnostics.remark("No readable OTLP files were found.")
    deliveries = [o.delivery for o in outlets if o.delivery.delivered or o.delivery.messages]
    tally.summary.spans = sum(d.delivered for d in deliveries if d.signal == "traces")
    return tally.finish(deliveries, settings.strict, not readable)
