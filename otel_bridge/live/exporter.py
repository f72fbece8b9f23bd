"""An SDK span exporter that loses nothing while its endpoint is down."""

import logging
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic, time
from typing import Literal

import msgspec
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import LedgerError
from otel_bridge.export.client import REFUSALS, RetryingClient
from otel_bridge.export.draining import drain
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.ledger import Ledger, Spooled
from otel_bridge.export.ledger_file import former_names
from otel_bridge.export.sending import Destination, by_reply, tries_after
from otel_bridge.export.spool import Spool
from otel_bridge.export.transport import Reply, Verdict
from otel_bridge.otlp.batch import Batch, Item
from otel_bridge.otlp.protobuf import as_object
from otel_bridge.otlp.signals import Encoding, Envelope
from otel_bridge.settings import Settings, resolve

_json = msgspec.json.encode
_log = logging.getLogger("otel_bridge")

# The longest that export() waits for a reply. The batch processor's queue fills meanwhile.
_PATIENCE = 0.5
_FIRST_RETRY, _LONGEST_RETRY = 1.0, 30.0


class _BusyError(Exception):
    """Raised when another process is delivering to the same endpoint."""


class _Job:
    """A batch for the sender thread; without one, a request to drain now."""

    def __init__(self, batch: Batch | None, last: bool = False) -> None:
        self.batch, self.last = batch, last
        self.done = threading.Event()
        self.safe, self.handled = True, False
        # A copy on disk, made when the reply is slow, in case the program dies first.
        self.spare: Path | None = None


def _items(spans: Sequence[ReadableSpan], encoding: Encoding) -> Iterator[Item]:
    for resource in encode_spans(spans).resource_spans:
        bare = type(resource)(resource=resource.resource, schema_url=resource.schema_url)
        for scope in resource.scope_spans:
            inner = type(scope)(scope=scope.scope, schema_url=scope.schema_url)
            envelope = Envelope(_json(as_object(bare)), _json(as_object(inner)))
            if encoding == "json":
                records = [_json(as_object(span)) for span in scope.spans]
            else:
                records = [type(scope)(spans=[span]).SerializeToString() for span in scope.spans]
            yield Item(envelope, records, (), b"", paired=False)


def _encoded(spans: Sequence[ReadableSpan], encoding: Encoding) -> list[Item]:
    """One span that protobuf cannot hold, such as a name with a lone surrogate, spoils no other."""
    try:
        return list(_items(spans, encoding))
    except (ValueError, TypeError) as error:
        if len(spans) > 1:
            return [item for span in spans for item in _encoded([span], encoding)]
        _log.warning("A span could not be encoded, and was dropped: %s", type(error).__name__)
        return []


class _Sender:
    """The thread that talks to the endpoint, so that no export has to wait for it."""

    def __init__(self, endpoint: Endpoint, settings: Settings) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._spool = Spool(settings.fallback_dir, self._endpoint.name, settings.fallback_limit)
        self.stop = threading.Event()
        self._client = RetryingClient(self._endpoint, 0, self.stop)
        self._retry_at = 0.0
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        # Held while a request or a drain is under way, when new spans go to disk instead.
        self._free = threading.Lock()
        self._finishing = threading.Lock()
        self._down = self._hanging = False
        self.process = os.getpid()
        threading.Thread(target=self._run, name="otel-bridge-exporter", daemon=True).start()

    def export(self, batch: Batch) -> bool:
        if self._down or not self._free.acquire(blocking=False):
            return self._store(batch) is not None
        job = _Job(batch)
        self._jobs.put(job)
        if not job.done.wait(_PATIENCE):
            with self._finishing:
                if not job.done.is_set():
                    job.spare = self._store(batch)
                    return job.spare is not None
        return job.safe

    def flush(self, seconds: float, last: bool = False) -> bool:
        job = _Job(None, last)
        self._jobs.put(job)
        return job.done.wait(seconds)

    def _run(self) -> None:
        pause, job = _FIRST_RETRY, None
        if any(former_names(self._endpoint, self._settings.state_dir, self._spool.folder.parent)):
            # Opening the ledger brings over what was kept under those names.
            with suppress(_BusyError):
                self._ledger().close()
        while not (job and job.last):
            try:
                job = self._jobs.get(timeout=pause)
            except Empty:
                job = None
            began = monotonic()
            try:
                if job and job.batch:
                    job.safe, job.handled = self._send(job.batch)
                # A program that is ending does not wait a second time for a silent endpoint.
                elif not (job and job.last and self._hanging):
                    self._drain()
            except Exception:
                _log.exception("The exporter failed. Spans in the fallback stay there.")
            self._hanging = self._down and monotonic() - began > 2 * _PATIENCE
            pause = min(pause * 2, _LONGEST_RETRY) if self._down and not job else _FIRST_RETRY
            if job:
                self._finish(job)
        self._client.close()

    def _finish(self, job: _Job) -> None:
        with self._finishing:
            if job.spare and job.handled:
                with suppress(OSError):
                    job.spare.unlink()
            if job.batch:
                self._free.release()
            job.done.set()

    def _store(self, batch: Batch, aside: bool = False) -> Path | None:
        try:
            return self._spool.store(batch, aside)
        except OSError as error:
            _log.error("%d spans could be neither sent nor stored: %s", batch.records, error)
            return None

    def _set_aside(self, batch: Batch, refusal: Reply) -> bool:
        """The ledger is told, or what the server has called wrong would be offered again."""
        if path := self._store(batch, aside=True):
            with suppress(_BusyError, LedgerError, OSError), closing(self._ledger()) as ledger:
                tries = tries_after(refusal, 0)
                ledger.note_tried(Spooled(path.name, path.stat().st_size, tries, time()))
        return path is not None

    def _send(self, batch: Batch) -> tuple[bool, bool]:
        """Whether every span is safe, and whether a spare copy of the batch can go."""
        url, taken, stored = self._endpoint.url, True, True
        for part, reply in by_reply(self._client.send(batch)):
            if reply.verdict in REFUSALS:
                _log.warning("%s refused spans, which are set aside: %s", url, reply.words)
                stored &= self._set_aside(part, reply)
                taken = False
            elif reply.verdict is not Verdict.ACCEPTED:
                _log.warning("%s: %s. Keeping spans in %s", url, reply.words, self._spool.folder)
                self._down = True
                stored &= self._store(part) is not None
            elif reply.rejected:
                _log.warning("%s rejected %d spans: %s", url, reply.rejected, reply.words)
                taken = False
        return taken and stored, stored

    def _ledger(self) -> Ledger:
        """The command's own ledger, so that what `otel-bridge send` has shipped goes only once."""

        def busy() -> None:
            raise _BusyError

        try:
            return Ledger.of(self._endpoint, self._settings.state_dir, self._spool, waiting=busy)
        except LedgerError:
            # A container may have no home folder; draining matters more.
            return Ledger(None)

    def _drain(self) -> None:
        retrying = monotonic() >= self._retry_at and self._spool.set_aside()
        if self._client.halted:
            self._client.close()
            self._client = RetryingClient(self._endpoint, 0, self.stop)
        if not self._spool.waiting() and not retrying:
            self._down = False
        elif self._free.acquire(blocking=False):
            try:
                with suppress(_BusyError), closing(self._ledger()) as ledger:
                    destination = Destination(
                        self._client, ledger, self._spool, self._settings.exclude
                    )
                    drain(destination, Diagnostics(), patient=True)
                    self._down = self._client.halted is not None
                    self._retry_at = monotonic() + _LONGEST_RETRY
                    if destination.delivery.rejected:
                        _log.warning("%s", " ".join(destination.delivery.messages))
            finally:
                self._free.release()


class FallbackSpanExporter(SpanExporter):
    """Sends spans over OTLP, and keeps them in files for as long as that fails.

    Kept spans are sent when the endpoint returns, or by `otel-bridge send`. With zero egress, or
    with no endpoint anywhere, all spans go to files in `fallback_dir`. An argument left None is
    taken from the environment and the config file, as the command's flag of that name is.
    """

    def __init__(
        self,
        endpoint: str | None = None,
        fallback_dir: str | os.PathLike[str] | None = None,
        *,
        protocol: Literal["http/protobuf", "grpc", "http/json"] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float | None = None,
        zero_egress: bool | None = None,
    ) -> None:
        self._settings = resolve(dict(locals()), files_too=False)
        self._endpoint = self._settings.endpoints.get("traces")
        self._files = Spool(self._settings.fallback_dir, "", self._settings.fallback_limit)
        for remark in self._settings.remarks:
            _log.warning("%s", remark)
        self._closed = False
        self._excluded = bool(self._settings.exclude) and self._settings.exclude.covers(Path.cwd())
        if self._excluded:
            _log.warning("exclude covers this program's folder, so none of its spans are exported.")
        self._sender = _Sender(self._endpoint, self._settings) if self._endpoint else None

    def _own_sender(self) -> _Sender | None:
        # Threads do not survive a fork, which pre-forking servers do after setting up tracing.
        if self._endpoint and self._sender and self._sender.process != os.getpid():
            self._sender = _Sender(self._endpoint, self._settings)
        return self._sender

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        """SUCCESS means that the spans are delivered, or safe on disk."""
        if self._closed:
            return SpanExportResult.FAILURE
        if self._excluded:
            return SpanExportResult.SUCCESS
        encoding = self._endpoint.encoding if self._endpoint else "json"
        batch = Batch("traces", encoding, _encoded(spans, encoding))
        safe = batch.records == len(spans)
        if batch.records and (sender := self._own_sender()):
            safe &= sender.export(batch)
        elif batch.records:
            try:
                self._files.store(batch)
            except OSError as error:
                _log.error("%d spans could not be stored: %s", batch.records, error)
                safe = False
        return SpanExportResult.SUCCESS if safe else SpanExportResult.FAILURE

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        """Wait for the request under way, and try to send what is kept."""
        sender = None if self._closed else self._own_sender()
        return sender is None or sender.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        if not self._closed and self._endpoint and (sender := self._own_sender()):
            # Every span is delivered or on disk by now, so a long backlog can be left there.
            sender.flush(min(self._endpoint.timeout, _LONGEST_RETRY), last=True)
            sender.stop.set()
        self._closed = True
