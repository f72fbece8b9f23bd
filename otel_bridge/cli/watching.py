"""Runs `watch`: a line for each pass that sent something, until a signal ends it."""

import signal
import threading
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from otel_bridge.cli.summaries import one_line, plain_remarks, troubles
from otel_bridge.cli.terminal import say, say_json, warn
from otel_bridge.errors import BridgeError, SettingsError
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.summary import Summary
from otel_bridge.pipeline.watch import follow, listening
from otel_bridge.pipeline.workspace import workspace
from otel_bridge.settings import Settings, resolve

_ENDINGS = (signal.SIGINT, signal.SIGTERM)


def _passes(paths: list[str], settings: Settings, quiet: bool) -> Iterator[Summary]:
    stop = threading.Event()

    def end(*_: object) -> None:
        # A second signal does not wait for the requests in flight.
        for number in _ENDINGS:
            signal.signal(number, signal.SIG_DFL)
        # From a thread, as the interrupted code may be holding the event's own lock.
        threading.Thread(target=stop.set).start()

    def waiting() -> None:
        if stop.is_set():
            raise BridgeError("stopped while another run had the ledger")

    for number in _ENDINGS:
        signal.signal(number, end)
    try:
        with (
            workspace(paths or None, settings, Controls(waiting=waiting, stop=stop)) as space,
            # A sender that is refused tries again and again, and once is enough to say so.
            listening(space, lru_cache(maxsize=100)(warn)) as address,
        ):
            if address and not quiet:
                say(f"Listening for the agents' exports on {address}, over HTTP and gRPC.")
            yield from follow(space)
    except BridgeError:
        # A service manager signals the workers too, whose death is then no fault.
        if not stop.wait(0.2):
            raise


def keep_watch(paths: list[str], flags: Mapping[str, Any]) -> int:
    settings = resolve(flags)
    if "-" in paths or settings.dry_run:
        raise SettingsError("standard input and --dry-run are for replay, not watch")
    told: set[str] = set()
    remarked: set[str] = set()
    failed = False
    for count, summary in enumerate(_passes(paths, settings, flags["quiet"] or flags["as_json"])):
        # Faults last from pass to pass, so each is told when it appears.
        current = dict.fromkeys(troubles(summary))
        warn(*(line for line in current if line not in told))
        told = set(current)
        failed |= any(delivery.failed for delivery in summary.deliveries)
        failed |= settings.strict and summary.unreadable > 0
        remarks = [remark for remark in plain_remarks(summary) if remark not in remarked]
        remarked.update(remarks)
        if count and not (summary.traces or remarks or any(d.drained for d in summary.deliveries)):
            continue
        if flags["as_json"]:
            say_json(summary.to_dict(), indent=None)
        elif not flags["quiet"]:
            say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {one_line(summary)}", *remarks)
            if not count:
                say("Watching. Ctrl-C stops.")
    return int(failed)
