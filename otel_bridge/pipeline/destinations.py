"""Opens the destinations that the settings ask for, each with its ledger."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from otel_bridge.backends.table import choose
from otel_bridge.export.client import RetryingClient
from otel_bridge.export.draining import name_refused
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.exporter import Delivery, Exporter
from otel_bridge.export.folder import FolderExporter
from otel_bridge.export.ledger import Ledger
from otel_bridge.export.ledger_file import folder_ledger
from otel_bridge.export.limits import account_for_age, note_exclusions
from otel_bridge.export.sending import Destination, EndpointExporter
from otel_bridge.export.spool import Spool
from otel_bridge.export.transport import Reply
from otel_bridge.export.writers import choose_form
from otel_bridge.otlp.signals import Signal
from otel_bridge.pipeline.controls import Controls
from otel_bridge.settings import Settings

# The least time, in seconds, that watch leaves between tries of an endpoint that is down.
REST = 5.0
_LIMIT_LASTS = 300.0


class Destinations:
    """May be opened again and again, and then leaves alone an endpoint that was just down."""

    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        # By name: until when to leave each alone, and why.
        self._resting: dict[str, tuple[float, Reply]] = {}
        self._limit: tuple[float | None, float] = None, 0.0
        self.warnings: list[str] = []

    def _how(self, settings: Settings) -> dict[str, Any]:
        waiting = self._controls.waiting
        return {"resend": settings.resend, "scratch": settings.dry_run, "waiting": waiting}

    def _with_limit(self, endpoint: Endpoint) -> Endpoint:
        """Prometheus says which samples it keeps. A service asks again now and then."""
        if endpoint.max_age or endpoint.signal != "metrics":
            return endpoint
        if self._limit[0] is None or monotonic() > self._limit[1]:
            from otel_bridge.verify.prometheus import ask_max_age

            self._limit = ask_max_age(endpoint), monotonic() + _LIMIT_LASTS
        return replace(endpoint, max_age=self._limit[0])

    @contextmanager
    def endpoint(self, endpoint: Endpoint, settings: Settings) -> Iterator[Destination]:
        endpoint = endpoint if settings.dry_run else self._with_limit(endpoint)
        until, earlier = self._resting.pop(endpoint.name, (0.0, None))
        halted = earlier if monotonic() < until else None
        # An endpoint that was down last time gets one try, as the next is not far off.
        retry_for = 0 if earlier else settings.retry_for
        spool = Spool(settings.fallback_dir, endpoint.name, settings.fallback_limit)
        with (
            closing(
                Ledger.of(endpoint, settings.state_dir, spool, **self._how(settings))
            ) as ledger,
            closing(RetryingClient(endpoint, retry_for, self._controls.stop, halted)) as client,
        ):
            destination = Destination(client, ledger, spool, settings.exclude)
            note_exclusions(ledger, settings.exclude)
            if endpoint.signal == "metrics":
                self.warnings += choose_form(
                    ledger, endpoint.backend, settings.resend, endpoint.url
                )
            with account_for_age(destination):
                yield destination
            name_refused(destination)
            self.warnings += destination.note_credential(settings.resend)
        if reply := client.halted:
            rest = until if halted else monotonic() + max(reply.wait or 0, REST)
            self._resting[endpoint.name] = rest, reply

    def _folder(self, folder: Path, signal: Signal, settings: Settings) -> Ledger:
        path = folder_ledger(folder, signal)
        if not (path.exists() or settings.resend) and any(folder.glob(f"{signal}-*T*.jsonl")):
            self.warnings.append(
                f"{folder} has OTLP files but no ledger ({path}), so it gets everything again."
            )
        ledger = Ledger(path, **self._how(settings))
        note_exclusions(ledger, settings.exclude)
        if signal == "metrics":
            backend = choose(settings.backends, signal)
            self.warnings += choose_form(ledger, backend, settings.resend, folder)
        return ledger

    @contextmanager
    def exporters(self, settings: Settings) -> Iterator[list[Exporter]]:
        """Ledgers are always taken in this order, so two runs cannot each wait for the other."""
        exporters: list[Exporter] = []
        self.warnings = []
        with ExitStack() as stack:
            for signal in settings.signals:
                if endpoint := settings.endpoints.get(signal):
                    to = stack.enter_context(self.endpoint(endpoint, settings))
                    if signal not in endpoint.backend.signals:
                        self.warnings.append(
                            f"{endpoint.backend.title} keeps no {signal}, even if it acknowledges "
                            "them. If they go to another backend, add that to --backend."
                        )
                    if settings.dry_run:
                        exporters.append(Exporter(signal, "json", to.ledger, to.delivery))
                    else:
                        exporters.append(stack.enter_context(closing(EndpointExporter(to))))
                    exporters[-1].backend = endpoint.backend
                    exporters[-1].max_age = to.endpoint.max_age
            for signal in settings.signals:
                if out := settings.out:
                    ledger = stack.enter_context(closing(self._folder(out, signal, settings)))
                    if settings.dry_run:
                        exporters.append(
                            Exporter(signal, "json", ledger, Delivery(signal, str(out)))
                        )
                    else:
                        exporters.append(FolderExporter(signal, out, ledger))
                    exporters[-1].backend = choose(settings.backends, signal)
            for exporter in exporters:
                exporter.state_dir = str(settings.state_dir)
            try:
                yield exporters
            except BaseException:
                # Senders that are waiting to retry would keep the run from ending.
                self._controls.stop.set()
                raise
