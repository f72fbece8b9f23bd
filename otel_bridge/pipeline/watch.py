"""Replays, then follows the logs with one more pass whenever something may be ready."""

import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from otel_bridge.ingest.listing import Listing
from otel_bridge.ingest.walk import skipped_paths, usual_places
from otel_bridge.model import SECOND
from otel_bridge.native.accounts import Holds
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.destinations import REST
from otel_bridge.pipeline.health import HealthReporter
from otel_bridge.pipeline.replay import Replay
from otel_bridge.pipeline.summary import Summary
from otel_bridge.pipeline.workspace import Workspace, own_folders
from otel_bridge.receiver.retention import delete_old
from otel_bridge.settings import Settings
from otel_bridge.system.workers import Workers

_TICK = 0.5
# Network file systems report no changes, so now and then everything is looked at anyway.
_RESCAN_AFTER = 60.0
# Among very many files that is done less often, and stays a small part of one core.
_RESCANNED_A_SECOND = 60
_LONGEST_PAUSE = 5.0
# macOS reports no append to a file that its writer keeps open, so the newest files are polled.
_POLLS = sys.platform == "darwin"


def _state(places: Sequence[Path]) -> list[tuple[object, ...]]:
    """What the system is not asked to report: single files, and folders not yet made."""
    state: list[tuple[object, ...]] = []
    # This runs twice a second for good, and most places do not exist.
    for place in (place for place in places if os.access(place, os.F_OK)):
        with suppress(OSError):
            if place.is_dir():
                state.append((place, place.stat().st_ino, ()))
                continue
            for path in place, Path(f"{place}-wal"):
                status = path.stat()
                state.append((path, status.st_ino, (status.st_size, status.st_mtime_ns)))
    return state


def _changes(
    places: Sequence[Path], settings: Settings, controls: Controls
) -> Iterator[set[str] | None]:
    """Yield the paths that changed, at least twice a second, or None when any may have."""
    import watchfiles

    ours = tuple(
        f"{path.resolve()}{os.sep}"
        for path in own_folders(settings)
        if not any(place.is_relative_to(path.resolve()) for place in places)
    )

    skipped = skipped_paths()

    def wanted(_: object, path: str) -> bool:
        # Reading a database touches its -shm file, which would set off the next pass.
        own = f"{path}{os.sep}".startswith(ours) or path.endswith("-shm")
        return not own and not any(skipped(str(one)) for one in (path, *Path(path).parents[:2]))

    polling: bool | None = None
    while not controls.stop.is_set():
        folders = [place for place in places if place.is_dir()]
        events: Iterator[Any] = iter(lambda: controls.stop.wait(_TICK), True)
        if folders:
            events = watchfiles.watch(
                *folders,
                watch_filter=wanted,
                debounce=int(_TICK * 1000),
                step=100,
                rust_timeout=int(_TICK * 1000),
                yield_on_timeout=True,
                stop_event=controls.stop,
                ignore_permission_denied=True,
                force_polling=polling,
                poll_delay_ms=2000,
            )
        before = None
        try:
            for event in events:
                state = _state(places)
                paths = [path for _, path in event or ()]
                paths += [str(entry[0]) for entry in set(state).symmetric_difference(before or ())]
                yield None if before is None else {path.removesuffix("-wal") for path in paths}
                if before and [entry[:2] for entry in state] != [entry[:2] for entry in before]:
                    break
                if before is None and folders != [place for place in places if place.is_dir()]:
                    break
                before = state
        except (OSError, RuntimeError):
            # The system has run out of watches, or a folder went away just now.
            polling = True
            controls.stop.wait(_TICK)


@contextmanager
def listening(space: Workspace, note: Callable[[str], None]) -> Iterator[str | None]:
    """Receive the agents' exports, if the settings say so. Yields the address."""
    settings = space.settings
    if settings.listen is None:
        yield None
        return
    from otel_bridge.receiver.address import check_settings, url_of
    from otel_bridge.receiver.inbox import Inbox
    from otel_bridge.receiver.server import receiving

    check_settings(settings.listen, settings.endpoints.values(), settings.zero_egress)
    space.holds = Holds()
    inbox = Inbox(space.received[0], settings.selection.content)
    with receiving(settings.listen, inbox, note) as port:
        yield url_of((settings.listen[0], port))


def follow(space: Workspace) -> Iterator[Summary]:
    """Yield the summary of each pass until the workspace's controls say to stop."""
    with closing(Listing(_POLLS)) as space.listing:
        yield from _passes(space, space.listing)


def _passes(space: Workspace, listing: Listing) -> Iterator[Summary]:
    controls, named = space.controls, [Path(root.path) for root in space.named or ()]
    changes = _changes(
        (named or usual_places(space.settings.selection.sources)) + space.received,
        space.settings,
        controls,
    )
    replay, health = Replay(space, repeats=True), HealthReporter(space)
    retry_after, rescan = REST, 0.0
    while True:
        began, walks = time.monotonic(), listing.changed is None
        summary = replay.run()
        took = time.monotonic() - began
        if walks:
            rescan = time.monotonic() + max(_RESCAN_AFTER, summary.files / _RESCANNED_A_SECOND)
        if walks and space.named is None and space.settings.history and not summary.warnings:
            delete_old(space.received[0])
        yield summary

        # Later passes have little to do, and idle workers would only hold memory.
        space.workers.close()
        space.workers = Workers(1)
        space.settings = replace(_without_unsupported(space.settings, summary), resend=False)
        health.report(summary)
        down = any(d.unreachable or d.lost or d.refused_files for d in summary.deliveries)
        wake = time.monotonic() + (retry_after if down else _RESCAN_AFTER)
        retry_after = min(retry_after * 2, _RESCAN_AFTER) if down else REST
        polled = [(Path(found.file.path), found.size) for found in listing.newest]
        # Where a busy log has to be read whole each time, leave the machine most of its time.
        controls.stop.wait(min(2 * took, _LONGEST_PAUSE) if not down else _TICK)
        for changed in changes:
            due = replay.due is not None and controls.clock() >= replay.due + SECOND // 10
            if changed is None or time.monotonic() >= rescan:
                listing.changed = None
                break
            listing.changed = changed | _grown(polled)
            if listing.changed or due or time.monotonic() >= wake:
                break
        if controls.stop.is_set() or (summary.deliveries and not space.settings.signals):
            return


def _grown(files: Sequence[tuple[Path, int]]) -> set[str]:
    try:
        return {str(path) for path, size in files if path.stat().st_size != size}
    except OSError:
        return {str(path) for path, _ in files}


def _without_unsupported(settings: Settings, summary: Summary) -> Settings:
    """A backend that takes no metrics or logs has said so, and once is enough."""
    refused = {delivery.signal for delivery in summary.deliveries if delivery.unsupported}
    endpoints = {s: endpoint for s, endpoint in settings.endpoints.items() if s not in refused}
    signals = tuple(s for s in settings.signals if settings.out or s in endpoints)
    return replace(settings, endpoints=endpoints, signals=signals)
