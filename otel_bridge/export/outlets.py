"""The ways out for one signal: an endpoint, a folder, or nowhere.

Each step is safe to die at. Data are sent or stored first and recorded second, so a killed run
repeats what was in flight and loses nothing.
"""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from otel_bridge.errors import LedgerError
from otel_bridge.export.courier import Courier
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.fallback import Fallback
from otel_bridge.export.files import UNFINISHED, Segment, publish
from otel_bridge.export.ledger import Ledger, State
from otel_bridge.export.transport import Reply, Verdict
from otel_bridge.inputs.files import describe
from otel_bridge.otlp.batch import MAX_BYTES, UNITS, Batch, Encoding, Item, Signal

IN_FLIGHT = 4
_SEGMENT_BYTES = 8 * 2**20
_MAX_MESSAGES = 10


@dataclass(slots=True)
class Delivery:
    """What became of one signal's records at one destination."""

    signal: str
    destination: str
    delivered: int = 0
    # Waiting on disk for the endpoint.
    kept: int = 0
    rejected: int = 0
    # Neither sent nor stored. The ledger does not have them, so the next run tries again.
    lost: int = 0
    # Of those delivered, how many came from the fallback.
    drained: int = 0
    unreachable: bool = False
    unsupported: bool = False
    failed: bool = False
    messages: list[str] = field(default_factory=list)

    def say(self, message: str) -> None:
        if message not in self.messages and len(self.messages) < _MAX_MESSAGES:
            self.messages.append(message)


class Outlet:
    """Gathers items into batches bounded by bytes. By itself it sends nothing: a dry run."""

    def __init__(self, signal: Signal, encoding: Encoding, place: str, ledger: Ledger) -> None:
        self.signal, self.encoding, self.ledger = signal, encoding, ledger
        self.delivery = Delivery(signal, place)
        self._items: list[Item] = []
        self._size = 0

    @property
    def complete(self) -> bool:
        """All that was added is recorded, so its logs need not be read again."""
        return not self.delivery.lost

    def _ship(self, batch: Batch) -> None:
        self.ledger.record(batch.items, State.DELIVERED)

    def add(self, items: Sequence[Item]) -> None:
        self.ledger.take(items)
        for item in items:
            self._add(item)

    def _add(self, item: Item) -> None:
        size = item.size
        if size > MAX_BYTES and len(item.records) > 1:
            first, second = item.split(len(item.records) // 2)
            self._add(first)
            if not item.paired:
                # The ids go with the second part, and must not be noted before the first is safe.
                self.flush()
            self._add(second)
            return
        if self._size + size > MAX_BYTES:
            self._dispatch()
        self._items.append(item)
        self._size += size

    def _dispatch(self) -> None:
        if self._items:
            batch = Batch(self.signal, self.encoding, self._items)
            self._items, self._size = [], 0
            self._ship(batch)

    def flush(self) -> None:
        self._dispatch()

    def close(self) -> None:
        self.ledger.close()


class FolderOutlet(Outlet):
    """Writes OTLP files, each record exactly once."""

    def __init__(self, signal: Signal, folder: Path, ledger: Ledger) -> None:
        super().__init__(signal, "json", str(folder), ledger)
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
        self._count += batch.records
        self._written += [Item.of_ids(item.ids, item.owner) for item in batch.items]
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
            self.delivery.delivered += self._count
        self._segment, self._written, self._count = None, [], 0

    def flush(self) -> None:
        super().flush()
        self._finish_segment()


_HALTS = {
    Verdict.RETRY: "{url} could not be reached: {words}.",
    Verdict.NO_TLS: "{url} could not be reached: {words}. Check the scheme and the certificates.",
    Verdict.DENIED: "{url} refused the credentials: {words}. Sending stopped.",
    Verdict.NOT_FOUND: "{url} does not take OTLP traces: {words}. Check the address and path.",
    Verdict.NOT_OTLP: "{url} did not take the data: {words}.",
}


class EndpointOutlet(Outlet):
    """Sends, and turns to the fallback once the endpoint has been given up on."""

    def __init__(
        self,
        endpoint: Endpoint,
        fallback: Fallback,
        ledger: Ledger,
        retry_for: float,
        stop: threading.Event,
    ) -> None:
        super().__init__(endpoint.signal, endpoint.encoding, endpoint.url, ledger)
        self.fallback = fallback
        self.courier, self.stop = Courier(endpoint, retry_for, stop), stop
        # Both are off while the data come from files that stay where they are.
        self.keeps = self.sets_aside = True
        self._threads = ThreadPoolExecutor(IN_FLIGHT)
        self._pending: deque[Future[None]] = deque()
        self._lock = threading.Lock()
        self._broken: LedgerError | None = None

    def waiting(self) -> list[Path]:
        """The files kept for this endpoint, also by runs with another --fallback-dir."""
        own = self.fallback.folder.resolve()
        others = {folder.resolve() for folder in self.ledger.kept_in} - {own}
        return sorted(path for f in others for path in f.glob("*.jsonl")) + self.fallback.waiting()

    @property
    def unsupported(self) -> bool:
        """The backend takes traces only, so keeping this signal for it would never end."""
        halted = self.courier.halted
        return self.signal != "traces" and bool(halted and halted.verdict is Verdict.NOT_FOUND)

    @property
    def complete(self) -> bool:
        return super().complete and not self.unsupported

    def _ship(self, batch: Batch) -> None:
        # One request finds out whether the endpoint and the credentials work.
        while len(self._pending) >= (IN_FLIGHT if self.courier.proven else 1):
            self._pending.popleft().result()
        try:
            self._pending.append(self._threads.submit(self._send, batch))
        except RuntimeError:
            # An exporter drains as its program exits, when no thread may start.
            self._send(batch)

    def _send(self, batch: Batch) -> None:
        # Whatever is sent while the ledger cannot be written would be sent again.
        if self._broken:
            raise self._broken
        try:
            for part, reply in self.courier.carry(batch):
                with self._lock:
                    self._settle(part, reply)
        except LedgerError as error:
            self._broken = error
            raise

    def _settle(self, batch: Batch, reply: Reply) -> None:
        delivery, count, units = self.delivery, batch.records, UNITS[self.signal]
        url, words = delivery.destination, reply.words.rstrip(". ")
        if reply.verdict is Verdict.ACCEPTED:
            self.ledger.record(batch.items, State.DELIVERED)
            delivery.delivered += max(count - reply.rejected, 0)
            delivery.rejected += reply.rejected
            delivery.failed |= reply.rejected > 0
            if reply.rejected or words:
                what = f"rejected some {units}" if reply.rejected else "warned"
                delivery.say(f"{url} {what}: {words or 'no reason given'}.")
        elif reply.verdict in (Verdict.REFUSED, Verdict.FAILED, Verdict.TOO_LARGE):
            delivery.failed = True
            delivery.say(f"{url} refused {units}: {words}.")
            if not self.sets_aside or self._store(batch, aside=True):
                delivery.rejected += count
        elif self.unsupported:
            delivery.failed = delivery.unsupported = True
            delivery.rejected += count
            delivery.say(
                f"{url} does not take {self.signal} ({words}), so none are kept for it. "
                f"Leave {self.signal} out of --signals, or send through a Collector."
            )
        else:
            delivery.unreachable = True
            delivery.failed |= reply.verdict not in (Verdict.RETRY, Verdict.NO_TLS)
            delivery.say(_HALTS[reply.verdict].format(url=url, words=words))
            if self.keeps and self._store(batch, aside=False):
                delivery.kept += count

    def _store(self, batch: Batch, aside: bool) -> bool:
        try:
            (self.fallback.set_aside if aside else self.fallback.keep)(batch)
        except OSError as error:
            self.delivery.failed = True
            self.delivery.lost += batch.records
            self.delivery.say(f"Cannot write to {self.fallback.folder}: {describe(error)}.")
            return False
        if batch.records and not aside:
            self.ledger.note_kept_in(self.fallback.folder)
        self.ledger.record(batch.items, State.SET_ASIDE if aside else State.KEPT)
        self.delivery.say(
            f"What was refused is set aside in {self.fallback.refused}; "
            "name that folder to otel-bridge send to try again."
            if aside
            else f"The rest is kept in {self.fallback.folder}, and the next run sends it first."
        )
        return True

    def flush(self) -> None:
        super().flush()
        while self._pending:
            self._pending.popleft().result()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        super().close()
        self.courier.close()
