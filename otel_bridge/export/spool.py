"""The fallback: OTLP files that wait on disk for an endpoint that could not take them.

Each destination has a folder of its own, so nothing goes to another unasked.
"""

import errno
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from otel_bridge.export.segments import UNFINISHED, write_file
from otel_bridge.otlp.batch import Batch
from otel_bridge.otlp.signals import Signal
from otel_bridge.system.files import private_folder

REFUSED = "refused"
_ABANDONED_AFTER = 3600


class Spool:
    """The folder `name` of a fallback, all of whose folders together hold at most `limit` bytes."""

    def __init__(self, root: Path, name: str, limit: int) -> None:
        self._root, self._limit = root, limit
        self.folder = root / name
        self.refused = self.folder / REFUSED
        # What may be stored before the fallback is measured again.
        self._room = 0

    def store(self, batch: Batch, refused: bool = False) -> Path:
        """Raises OSError, also at the limit."""
        lines = list(batch.lines())
        size = sum(map(len, lines))
        if size > self._room:
            free = self._limit - sum(backlog.size for backlog in backlogs(self._root))
            if size > free:
                limit = f"{self._limit:,} bytes (fallback_limit)"
                raise OSError(errno.ENOSPC, f"the fallback is at its limit of {limit}")
            # Other signals and programs store here too, so each takes only a little at a time.
            self._room = free // 50
        self._room -= size
        return write_file(self.refused if refused else self.folder, batch.signal, lines)

    def waiting(self) -> list[Path]:
        """The kept files, oldest first."""
        return sorted(self.folder.glob("*.jsonl"))

    def set_aside(self) -> list[Path]:
        """The files that were refused, oldest first."""
        return sorted(self.refused.glob("*.jsonl"))

    def adopt(self, signal: Signal) -> None:
        """Take over files that were kept with no endpoint in mind, as under zero egress."""
        for path in self._root.glob(f"{signal}*.jsonl"):
            private_folder(self.folder)
            path.rename(self.folder / path.name)

    def take_over(self, name: str) -> None:
        """Move in the files that this destination has under a former name."""
        for to in (self.folder, self.refused):
            for path in (self._root / name / to.relative_to(self.folder)).glob("*.jsonl"):
                private_folder(to)
                path.rename(to / path.name)

    def tidy(self) -> None:
        """Remove what killed runs left half written. No ledger counts it as kept."""
        for path in self.folder.rglob(f".*{UNFINISHED}"):
            with suppress(OSError):
                # A live program's exporter may be writing here too.
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                    path.unlink()


class Backlog(NamedTuple):
    folder: Path
    files: int
    size: int

    def __str__(self) -> str:
        return f"{self.folder} ({self.files:,} files, {self.size / 1e6:.1f} MB)"


def backlogs(root: Path) -> list[Backlog]:
    """Every folder under the fallback that holds data."""
    found = []
    for folder in sorted((root, *root.glob("*/"), *root.glob(f"*/{REFUSED}"))):
        with suppress(OSError):
            if sizes := [path.stat().st_size for path in folder.glob("*.jsonl")]:
                found.append(Backlog(folder, len(sizes), sum(sizes)))
    return found
