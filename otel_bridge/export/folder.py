"""Writes OTLP files, each record exactly once."""

from pathlib import Path

from otel_bridge.export.exporter import Delivery, Exporter
from otel_bridge.export.ledger import Ledger, State
from otel_bridge.export.segments import UNFINISHED, Segment, publish
from otel_bridge.inputs.files import describe
from otel_bridge.otlp.batch import Batch, Item
from otel_bridge.otlp.signals import Signal

_SEGMENT_BYTES = 8 * 2**20


class FolderExporter(Exporter):
    def __init__(self, signal: Signal, folder: Path, ledger: Ledger) -> None:
        super().__init__(signal, "json", ledger, Delivery(signal, str(folder)))
        self._folder = folder
        self._segment: Segment | None = None
        self._written: list[Item] = []
        self._count = 0
        for path in folder.glob(f".{signal}-*{UNFINISHED}"):
            # A killed run left it, either just after recording it or at some time before.
            if path.name == ledger.get("segment"):
                publish(path)
            else:
                path.unlink()

    def _ship(self, batch: Batch) -> None:
        self._count += batch.units
        self._written += [item._replace(records=()) for item in batch.items]
        try:
            if batch.records and not self.delivery.failed:
                self._segment = self._segment or Segment(self._folder, self.signal)
                self._segment.write(batch.lines())
        except OSError as error:
            self._fail(error)
        if self._segment is None or self._segment.size >= _SEGMENT_BYTES:
            self._finish_segment()

    def _fail(self, error: OSError) -> None:
        self.delivery.failed = True
        self.delivery.say(f"Cannot write to {self._folder}: {describe(error)}.")
        if self._segment:
            self._segment.discard()
            self._segment = None

    def _finish_segment(self) -> None:
        try:
            if self._segment:
                self._segment.close()
        except OSError as error:
            self._fail(error)
        if self.delivery.failed:
            self.delivery.lost += self._count
        elif self._written:
            name = self._segment.path.name if self._segment else ""
            self.ledger.record(self._written, State.DELIVERED, segment=name)
            if self._segment:
                publish(self._segment.path)
                self.ledger.note_delivery()
            self.delivery.delivered += self._count
        self._segment, self._written, self._count = None, [], 0

    def flush(self) -> None:
        super().flush()
        self._finish_segment()
