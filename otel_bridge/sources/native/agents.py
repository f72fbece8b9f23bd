"""Tells which agent sent a record, and whether it describes any work."""

from collections.abc import Iterator
from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.otlp.files import Batch
from otel_bridge.otlp.signals import UNITS, Signal
from otel_bridge.sources.native import claude_code, codex, copilot, gemini
from otel_bridge.sources.native.records import Export, Record, decode

EXPORTS = (claude_code.EXPORT, codex.EXPORT, gemini.GEMINI, gemini.QWEN, copilot.EXPORT)
NO_WORK = "records of an agent's export that describe no work"


class Told(NamedTuple):
    """A record, with whose it is."""

    export: Export
    session: str
    record: Record
    # The name that a gateway gave the sender, and the address that the agent is signed in with.
    user: str
    email: str


def _named(record: Record) -> Export | None:
    """A user can rename the service, so the record's own name is asked first."""
    return next((e for e in EXPORTS if e.prefix and record.name.startswith(e.prefix)), None)


def told(
    signal: Signal, batch: Batch, text: bool, place: tuple[str, int], diagnostics: Diagnostics
) -> Iterator[Told]:
    """The records of a batch that tell of work. `place` is its file and line."""
    labels = batch.labels
    service = str(labels.get("service.name", ""))
    if batch.scope_name == "github.copilot":
        service = copilot.EXPORT.service
    sender = next((export for export in EXPORTS if service.startswith(export.service)), None)
    if sender and signal not in sender.signals:
        # Codex alone sends thousands of spans for a task.
        diagnostics.skip(NO_WORK, len(batch.records))
        return
    for data in batch.records:
        try:
            for record in decode(signal, data):
                export = _named(record) or sender
                if export is None:
                    diagnostics.skip(f"{UNITS[signal]} of other programs")
                    continue
                # A span's name may go on with its model or tool.
                record.name = record.name.removeprefix(export.prefix).partition(" ")[0]
                given = labels | record.fields
                session = next(filter(None, map(given.get, export.sessions)), None)
                # Where it is not on every record, a span's trace stands for its session.
                session = session or (record.trace if signal == "traces" else None)
                read = signal in export.signals and record.name in export.names
                if not (read and session and export.refine(record)):
                    diagnostics.skip(NO_WORK)
                    continue
                who = str(labels.get("user.name", "")), str(given.get("user.email", ""))
                yield Told(export, str(session), export.kept(record, text), *who)
        except (ValueError, RecursionError) as error:
            cause = str(error).partition(": '")[0]
            diagnostics.bad(*place, f"a record of an export cannot be read ({cause})")
