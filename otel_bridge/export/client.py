"""Retrying and halving, in this one place for all protocols."""

import random
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.transport import Reply, Transport, Verdict
from otel_bridge.otlp.batch import Batch

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 8.0
# An SDK exporter lives as long as its program, and a server's limit may be raised meanwhile.
_LIMIT_LASTS = 30.0
# These are about the data of one request, and sending goes on after them.
REFUSALS = (Verdict.REFUSED, Verdict.FAILED, Verdict.TOO_LARGE)


class _Limit(NamedTuple):
    size: int
    reply: Reply
    until: float


def connect(endpoint: Endpoint) -> Transport:
    """Network libraries load only here, so a run that stays local never touches them."""
    if endpoint.protocol == "grpc":
        from otel_bridge.export.grpc import GrpcTransport

        return GrpcTransport(endpoint)
    from otel_bridge.export.http import HttpTransport

    return HttpTransport(endpoint)


class RetryingClient:
    """Sends batches to one endpoint, from any number of threads, until it is halted."""

    def __init__(
        self,
        endpoint: Endpoint,
        retry_for: float,
        stop: threading.Event,
        halted: Reply | None = None,
    ) -> None:
        self.endpoint, self._retry_for, self.stop = endpoint, retry_for, stop
        self._transport: Transport | None = None
        self._lock = threading.Lock()
        # The smallest request that was too large: of several records, and of one.
        self._too_large: dict[bool, _Limit] = {}
        self._quiet_until = 0.0
        # Why nothing more is tried. Later batches get this reply without waiting again.
        self.halted = halted
        self.proven = False

    def send(self, batch: Batch) -> Iterator[tuple[Batch, Reply]]:
        """Yield each part of the batch with its last reply."""
        if self.halted or not batch.records:
            yield batch, self.halted or Reply(Verdict.ACCEPTED)
            return
        body, divisible = batch.body(), batch.records > 1
        known = self._too_large.get(divisible)
        if known and len(body) >= known.size and time.monotonic() < known.until:
            reply = known.reply
        elif (reply := self._send(body)).verdict is Verdict.TOO_LARGE:
            self._too_large[divisible] = _Limit(len(body), reply, time.monotonic() + _LIMIT_LASTS)
        if reply.verdict is Verdict.TOO_LARGE and divisible:
            for half in batch.halves():
                yield from self.send(half)
        else:
            yield batch, reply

    def _attempt(self, body: bytes) -> Reply:
        with self._lock:
            transport = self._transport = self._transport or connect(self.endpoint)
        reply = transport.send(body)
        return reply._replace(words=self.endpoint.scrub(reply.words))

    def _send(self, body: bytes) -> Reply:
        # A server that asked one request to wait means all of them.
        self.stop.wait(max(self._quiet_until - time.monotonic(), 0))
        reply = self.halted or self._attempt(body)
        deadline = time.monotonic() + self._retry_for
        backoff = _FIRST_WAIT
        while reply.verdict is Verdict.RETRY and not self.halted:
            now = time.monotonic()
            if now + (reply.wait or 0) >= deadline:
                break
            if reply.wait:
                self._quiet_until = now + reply.wait
            wait = max(reply.wait or 0, min(backoff * random.uniform(0.5, 1.5), deadline - now))
            if self.stop.wait(wait) or self.halted:
                break
            backoff = min(backoff * 2, _LONGEST_WAIT)
            reply = self._attempt(body)
        if reply.verdict in (Verdict.ACCEPTED, *REFUSALS):
            self.proven = True
        else:
            self.halted = self.halted or reply
        return reply

    def close(self) -> None:
        if self._transport:
            self._transport.close()
