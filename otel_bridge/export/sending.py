"""Sends to an endpoint, and turns to the fallback once the endpoint has been given up on."""

import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from otel_bridge.backends.table import refusal_advice
from otel_bridge.errors import LedgerError
from otel_bridge.export.client import REFUSALS, RetryingClient
from otel_bridge.export.exporter import Delivery, Exporter
from otel_bridge.export.ledger import Ledger, Spooled, State
from otel_bridge.export.spool import Spool
from otel_bridge.export.transport import Reply, Verdict
from otel_bridge.export.writers import retire_writers
from otel_bridge.inputs.files import describe
from otel_bridge.otlp.batch import Batch
from otel_bridge.otlp.signals import UNITS
from otel_bridge.privacy.exclusion import Exclusion

IN_FLIGHT = 4
# How often refused data are offered to the endpoint in all.
MAX_TRIES = 8

_HALTS = {
    Verdict.RETRY: "{url} could not be reached: {words}.",
    Verdict.NO_TLS: "{url} could not be reached: {words}. Check the scheme and the certificates.",
    Verdict.DENIED: "{url} refused the credentials ({words}). Sending stopped.",
    Verdict.NOT_FOUND: "{url} does not take OTLP traces: {words}. Check the address and path.",
    Verdict.NOT_OTLP: "{url} did not take the data: {words}.",
}


class Destination:
    """One signal's endpoint, with all that belongs to it."""

    def __init__(
        self, client: RetryingClient, ledger: Ledger, spool: Spool, exclude: Exclusion
    ) -> None:
        self.client, self.ledger, self.spool, self.exclude = client, ledger, spool, exclude
        self.endpoint = client.endpoint
        self.delivery = Delivery(self.endpoint.signal, self.endpoint.url)

    def note_credential(self, resend: bool) -> Iterator[str]:
        """Yields a warning if it is new: the old one renewed, or the key to another project."""
        ledger, endpoint = self.ledger, self.endpoint
        before = ledger.get("credential")
        now = endpoint.fingerprint(before)
        if before == now or self.client.halted:
            return
        if not (resend or ledger.is_new) and (before or endpoint.login[0]):
            change = "has changed since the last run" if before else "may have changed"
            yield (
                f"The credential for {endpoint.url} {change}. What was sent before is not sent "
                "again; if this one leads to another project, --resend sends everything to it."
            )
        if self.delivery.delivered or not ledger.is_new:
            ledger.put("credential", now)


def by_reply(parts: Iterable[tuple[Batch, Reply]]) -> Iterator[tuple[Batch, Reply]]:
    """Join the parts of a batch that failed alike, so that they make one file and not many."""
    failed: dict[Verdict, tuple[Batch, Reply]] = {}
    for part, reply in parts:
        if reply.verdict is Verdict.ACCEPTED:
            yield part, reply
        else:
            joined, _ = failed.setdefault(reply.verdict, (part._replace(items=[]), reply))
            joined.items.extend(part.items)
    yield from failed.values()


class EndpointExporter(Exporter):
    """Without `stores`, nothing goes to the fallback: data from a file need no second copy."""

    def __init__(self, destination: Destination, stores: bool = True) -> None:
        endpoint = destination.endpoint
        super().__init__(
            endpoint.signal, endpoint.encoding, destination.ledger, destination.delivery
        )
        self.destination, self._stores = destination, stores
        self.backend, self.max_age = endpoint.backend, endpoint.max_age
        self._client, self._spool = destination.client, destination.spool
        self._threads = ThreadPoolExecutor(IN_FLIGHT)
        self._pending: deque[Future[None]] = deque()
        self._lock = threading.Lock()
        self._broken: LedgerError | None = None
        # The last refusal of data that were not stored.
        self.refusal: Reply | None = None

    def _ship(self, batch: Batch) -> None:
        # One request finds out whether the endpoint and the credentials work.
        while len(self._pending) >= (IN_FLIGHT if self._client.proven else 1):
            self._pending.popleft().result()
        try:
            self._pending.append(self._threads.submit(self._send, batch))
        except RuntimeError:
            # An SDK exporter drains as its program exits, when no thread may start.
            self._send(batch)
        # Delta points must arrive in order, and the writers of the next depend on how these fare.
        while self._pending and self.signal == "metrics":
            self._pending.popleft().result()

    def _send(self, batch: Batch) -> None:
        # Whatever is sent while the ledger cannot be written would be sent again.
        if self._broken:
            raise self._broken
        try:
            for part, reply in by_reply(self._client.send(batch)):
                with self._lock:
                    self._settle(part, reply)
        except LedgerError as error:
            self._broken = error
            raise

    def _settle(self, batch: Batch, reply: Reply) -> None:
        delivery, count, units = self.delivery, batch.units, UNITS[self.signal]
        url, words = delivery.destination, reply.words.rstrip(". ")
        if reply.verdict is not Verdict.ACCEPTED and any(item.period for item in batch.items):
            retire_writers(self.ledger)
        if reply.verdict is Verdict.ACCEPTED:
            self.ledger.record(batch.items, State.DELIVERED)
            if count > reply.rejected:
                self.ledger.note_delivery()
            delivery.delivered += max(count - reply.rejected, 0)
            delivery.rejected += reply.rejected
            delivery.failed |= reply.rejected > 0
            if reply.rejected or words:
                what = f"rejected some {units}" if reply.rejected else "warned"
                delivery.say(f"{url} {what}: {words or 'no reason given'}.")
        elif reply.verdict in REFUSALS:
            delivery.failed, self.refusal = True, reply
            delivery.say(f"{url} refused {units}: {words}.")
            for advice in refusal_advice(words):
                delivery.say(advice)
            if not self._stores or self._store(batch, reply):
                delivery.rejected += count
        elif reply.verdict is Verdict.NOT_FOUND and self.signal != "traces":
            # The backend takes traces only, so keeping this signal for it would never end.
            delivery.failed = delivery.unsupported = True
            delivery.rejected += count
            delivery.say(
                f"{url} does not take {self.signal} ({words}), so none are kept for it. "
                f"Leave {self.signal} out of --signals or of the files that you send, "
                "or send through a Collector."
            )
        else:
            delivery.unreachable = True
            delivery.failed |= reply.verdict not in (Verdict.RETRY, Verdict.NO_TLS)
            delivery.say(_HALTS[reply.verdict].format(url=url, words=words))
            if self._stores and self._store(batch, reply):
                delivery.kept += count

    def _store(self, batch: Batch, reply: Reply) -> bool:
        if not batch.records:
            self.ledger.record(batch.items, State.DELIVERED)
            return True
        refused, folder = reply.verdict in REFUSALS, self._spool.folder
        try:
            path = self._spool.store(batch, refused)
            size = path.stat().st_size
        except OSError as error:
            self.delivery.failed = True
            self.delivery.lost += batch.units
            self.delivery.say(f"Cannot write to {folder}: {describe(error)}.")
            return False
        if refused:
            file = Spooled(path.name, size, tries_after(reply, 0), time.time())
            self.ledger.record(batch.items, State.SET_ASIDE, file)
        else:
            self.ledger.note_kept_in(folder)
            self.ledger.record(batch.items, State.KEPT, Spooled(path.name, size))
            self.delivery.say(f"The rest is kept in {folder}, and the next run sends it first.")
        return True

    def flush(self) -> None:
        super().flush()
        while self._pending:
            self._pending.popleft().result()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def tries_after(refusal: Reply, tries: int) -> int:
    """OTLP forbids offering data again that the server has called wrong."""
    return MAX_TRIES if refusal.verdict is Verdict.REFUSED else tries + 1
