"""Retrying and halving, in this one place for all protocols."""

import random
import threading
import time
from collections.abc import Iterator

from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.transport import Reply, Transport, Verdict, connect
from otel_bridge.otlp.batch import Batch

_FIRST_WAIT, _LONGEST_WAIT = 0.25, 8.0
_GOES_ON = (Verdict.ACCEPTED, Verdict.REFUSED, Verdict.FAILED, Verdict.TOO_LARGE)


class Courier:
    """Carries batches to one endpoint, from any number of threads, until it is halted."""

    def __init__(self, endpoint: Endpoint, retry_for: float, stop: threading.Event) -> None:
        self._endpoint, self._retry_for, self._stop = endpoint, retry_for, stop
        self._transport: Transport | None = None
        self._lock = threading.Lock()
        self._too_large = float("inf")
        self._quiet_until = 0.0
        # Why nothing more is tried. Later batches get this reply without waiting again.
        self.halted: Reply | None = None
        self.proven = False

    def carry(self, batch: Batch) -> Iterator[tuple[Batch, Reply]]:
        """Yield each part of the batch with its last reply."""
        if not batch.records:
            yield batch, self.halted or Reply(Verdict.ACCEPTED)
            return
        if self.halted:
            yield batch, self.halted
            return
        body = batch.body()
        divisible = batch.records > 1
        if divisible and len(body) >= self._too_large:
            reply = Reply(Verdict.TOO_LARGE)
        else:
            reply = self._send(body)
        if reply.verdict is Verdict.TOO_LARGE and divisible:
            self._too_large = min(self._too_large, len(body))
            for half in batch.halves():
                yield from self.carry(half)
        else:
            yield batch, reply

    def _attempt(self, body: bytes) -> Reply:
        with self._lock:
            transport = self._transport = self._transport or connect(self._endpoint)
        reply = transport.send(body)
        return reply._replace(words=self._endpoint.scrub(reply.words))

    def _send(self, body: bytes) -> Reply:
        # A server that asked one request to wait means all of them.
        self._stop.wait(max(self._quiet_until - time.monotonic(), 0))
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
            if self._stop.wait(wait) or self.halted:
                break
            backoff = min(backoff * 2, _LONGEST_WAIT)
            reply = self._attempt(body)
        if reply.verdict in _GOES_ON:
            self.proven = True
        else:
            self.halted = self.halted or reply
        return reply

    def close(self) -> None:
        if self._transport:
            self._transport.close()
