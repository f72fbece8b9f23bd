"""Deletes received files that are no longer wanted."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from otel_bridge.sources.native.names import received_name

_KEPT_SECONDS = 7 * 86_400


def delete_old(folder: Path) -> None:
    """Call it only when a lasting history has just read them."""
    for path in folder.glob("*.jsonl"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()


def delete_sessions(folder: Path, sessions: Iterable[tuple[str, str]]) -> None:
    """Given by source and id."""
    for source, session in sessions:
        (folder / received_name(source, session)).unlink(missing_ok=True)
