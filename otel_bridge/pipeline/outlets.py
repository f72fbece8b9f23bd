"""Opens the ways out that the settings ask for, each with its ledger."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import time_ns

from otel_bridge.delivery.batch import Signal
from otel_bridge.delivery.endpoint import Endpoint
from otel_bridge.delivery.fallback import Fallback
from otel_bridge.delivery.ledger import Ledger
from otel_bridge.delivery.outlets import EndpointOutlet, FolderOutlet, Outlet
from otel_bridge.settings import Settings

FOLDER_STATE = ".otel-bridge"


def _ignore(*_: object) -> None:
    """Nobody is listening."""


@dataclass(frozen=True, slots=True)
class Controls:
    """How a caller follows and steers a run."""

    # Given the bytes read so far, and the bytes to read in all.
    progress: Callable[[int, int], None] = _ignore
    # Called over and over while another run has a ledger.
    waiting: Callable[[], None] = _ignore
    stop: threading.Event = field(default_factory=threading.Event)
    clock: Callable[[], int] = time_ns


def _ledger(path: Path, settings: Settings, controls: Controls) -> Ledger:
    return Ledger(path, resend=settings.resend, scratch=settings.dry_run, waiting=controls.waiting)


def endpoint_outlet(endpoint: Endpoint, settings: Settings, controls: Controls) -> EndpointOutlet:
    ledger = _ledger(settings.ledger_path(endpoint), settings, controls)
    fallback = Fallback(settings.fallback_dir, endpoint)
    return EndpointOutlet(endpoint, fallback, ledger, settings.retry_for, controls.stop)


def _folder_outlet(folder: Path, signal: Signal, settings: Settings, controls: Controls) -> Outlet:
    ledger = _ledger(folder / FOLDER_STATE / f"ledger-{signal}.sqlite", settings, controls)
    if settings.dry_run:
        return Outlet(signal, "json", str(folder), ledger)
    return FolderOutlet(signal, folder, ledger)


@contextmanager
def opened(settings: Settings, controls: Controls) -> Iterator[list[Outlet]]:
    """Ledgers are always taken in this order, so two runs cannot each wait for the other."""
    outlets: list[Outlet] = []
    with ExitStack() as stack:

        def add(outlet: Outlet) -> None:
            outlets.append(outlet)
            stack.callback(outlet.close)

        for signal in settings.signals:
            if endpoint := settings.endpoints.get(signal):
                sender = endpoint_outlet(endpoint, settings, controls)
                dry = settings.dry_run
                add(
                    Outlet(signal, endpoint.encoding, endpoint.url, sender.ledger)
                    if dry
                    else sender
                )
        for signal in settings.signals if settings.out else ():
            assert settings.out
            add(_folder_outlet(settings.out, signal, settings, controls))
        try:
            yield outlets
        except BaseException:
            # Senders that are waiting to retry would keep the run from ending.
            controls.stop.set()
            raise
