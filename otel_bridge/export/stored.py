"""Sends on the requests in OTLP JSON Lines files, ours or another program's."""

from pathlib import Path

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export import records as reading
from otel_bridge.export.exporter import Exporter
from otel_bridge.export.ledger import State
from otel_bridge.export.old_gauges import OldGauges
from otel_bridge.export.records import Group, Record, is_delta
from otel_bridge.export.sifting import Sieve
from otel_bridge.export.writers import metric_form, note_gauges
from otel_bridge.inputs.files import LogFile
from otel_bridge.otlp.batch import Item
from otel_bridge.otlp.files import Fields

_MOST_UNRECORDED = 100_000


def _is_amount_as_gauge(record: Record) -> bool:
    name, gauge = str(record.fields.get("name")), record.fields.get("gauge")
    return record.ours and isinstance(gauge, dict) and name.startswith("agentic.")


class Forwarder:
    """Gives an exporter the records of stored requests that its endpoint lacks and may have."""

    def __init__(self, exporter: Exporter, diagnostics: Diagnostics, sieve: Sieve) -> None:
        self.exporter, self._diagnostics, self._sieve = exporter, diagnostics, sieve
        # What the ledger may not show yet.
        self._added: set[int] = set()
        self._old: set[Group] = set()
        self._counted: set[Group] = set()
        # The spans of the records that were held back, and why. None stands for those
        # that no replay is known to have made.
        self.withheld: dict[int | None, State] = {}
        # The spans that the metrics or log records name which the endpoint has from files.
        self.named: set[int] = set()
        self._as_gauges = exporter.signal == "metrics" and metric_form(exporter.ledger) == "gauge"
        self.old_gauges: dict[Path, OldGauges] = {}
        self._spooled = exporter.ledger.spooled()
        exporter.ledger.fold()

    def _new(self, records: list[Record], name: str) -> list[Record]:
        ledger = self.exporter.ledger
        # A file of the fallback is the replay's own, and may hold a part of a task's records.
        if self.exporter.signal != "traces" and Path(name).name not in self._spooled:
            spans = {one.span for one in records if one.span}
            replayed = ledger.owners([*spans], State.KEPT)
            self.named |= spans - replayed.keys()
            records = [one for one in records if one.span not in replayed]
        new = {one.item.ids[0]: one for one in records if one.item.ids[0] not in self._added}
        for key in ledger.owners([*new], State.DELIVERED):
            del new[key]
        return [*new.values()]

    def _not_as_deltas(self, records: list[Record], folder: Path) -> list[Record]:
        old = [one for one in records if not one.span and _is_amount_as_gauge(one)]
        if not old or self._as_gauges:
            return records
        if folder not in self.old_gauges:
            self.old_gauges[folder] = OldGauges(folder, self.exporter.ledger)
        known, delivery = self.old_gauges[folder], self.exporter.delivery
        for record in old:
            known.count(record)
        if not known.would_double:
            return records
        if known.lacks_some:
            delivery.failed = True
            delivery.say(
                f"The metrics that release 0.2 wrote to {folder} were not sent, as the endpoint "
                "has a part of that work as delta sums. A replay of the logs sends the rest."
            )
        self._diagnostics.skip("stored gauges that would add to delta sums", len(old))
        return [one for one in records if one.span or not _is_amount_as_gauge(one)]

    def _young(self, records: list[Record]) -> list[Record]:
        oldest = self.exporter.oldest
        self._old.update(one.group for one in records if 0 < one.time < oldest)
        old: dict[Group, list[Record]] = {}
        for record in (one for one in records if one.group in self._old):
            old.setdefault(record.group, []).append(record)
            self.withheld[record.span] = State.TOO_OLD
        for group, own in old.items():
            item = Item.of_ids([one.item.ids[0] for one in own], own[0].item.owner)
            if self.exporter.pass_over(item, counts=group not in self._counted):
                self._counted.add(group)
        return [one for one in records if one.group not in old]

    def forward(self, request: Fields, file: LogFile, line: int) -> None:
        exporter, skip = self.exporter, self._diagnostics.skip
        faults: list[str] = []
        records: list[Record] = []
        try:
            as_json = exporter.encoding == "json"
            records.extend(
                reading.records(
                    exporter.signal, request, as_json, exporter.backend, self._as_gauges, faults
                )
            )
        except (ValueError, RecursionError) as error:
            faults.append(str(error)[:120])
        for fault in faults:
            self._diagnostics.bad(file.name, line, fault)
        if exporter.ledger.is_new and not self._added and any(map(_is_amount_as_gauge, records)):
            # A replay of the same work then lands on these points, where deltas would add to them.
            note_gauges(exporter.ledger)
            self._as_gauges = True
        if self._as_gauges:
            kept = [one for one in records if not (one.span and is_delta(one.fields, "histogram"))]
            skip("gen_ai histograms, as this endpoint gets no deltas", len(records) - len(kept))
            records = kept
        records = self._not_as_deltas(records, Path(file.path).absolute().parent)
        new = self._new(records, file.name)
        skip("stored records that the endpoint already has", len(records) - len(new))
        allowed = []
        for record in new:
            if reason := self._sieve.reason(record):
                skip(f"stored records {reason}")
                self.withheld[record.span] = State.OWED
                if not self._sieve.is_noted(record):
                    self.withheld[None] = State.OWED
            else:
                allowed.append(record)
        items = [one.item for one in self._young(allowed)]
        self._added.update(item.ids[0] for item in items)
        exporter.add(items)
        if len(self._added) > _MOST_UNRECORDED:
            exporter.flush()
            exporter.ledger.fold()
            self._added.clear()
