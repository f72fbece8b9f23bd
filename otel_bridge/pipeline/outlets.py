"""Opens the ways out that the settings ask for, each with its ledger."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, time_ns

from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.fallback import Fallback
from otel_bridge.export.ledger import Ledger
from otel_bridge.export.outlets import EndpointOutlet, FolderOutlet, Outlet
from otel_bridge.export.transport import Reply
from otel_bridge.otlp.batch import Signal
from otel_bridge.settings import Settings

# The least time, in seconds, that watch leaves between tries of an endpoint that is down.
REST = 5.0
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
    # Endpoints that an earlier pass gave up on, by name: until when to leave each alone, and why.
    resting: dict[str, tuple[float, Reply]] = field(default_factory=dict)


def _ledger(path: Path, settings: Settings, controls: Controls) -> Ledger:
    return Ledger(path, resend=settings.resend, scratch=settings.dry_run, waiting=controls.waiting)


def endpoint_outlet(endpoint: Endpoint, settings: Settings, controls: Controls) -> EndpointOutlet:
    ledger = _ledger(settings.ledger_path(endpoint), settings, controls)
    fallback = Fallback(settings.fallback_dir, endpoint)
    until, reply = controls.resting.get(endpoint.name, (0.0, None))
    # An endpoint that was down last time gets one try, as the next pass is not far off.
    retry_for = 0 if reply else settings.retry_for
    outlet = EndpointOutlet(endpoint, fallback, ledger, retry_for, controls.stop)
    if monotonic() < until:
        outlet.courier.halted = reply
    return outlet


def _note_rest(name: str, outlet: EndpointOutlet, controls: Controls) -> None:
    _, earlier = controls.resting.get(name, (0.0, None))
    reply = outlet.courier.halted
    if reply is None:
        controls.resting.pop(name, None)
    elif reply is not earlier:
        controls.resting[name] = monotonic() + max(reply.wait or 0, REST), reply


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
                stack.callback(_note_rest, endpoint.name, sender, controls)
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
