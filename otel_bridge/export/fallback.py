"""Data kept on disk for an endpoint that could not take it.

Each destination has a folder of its own, so nothing goes to another unasked.
"""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.files import UNFINISHED, private_folder, write_file
from otel_bridge.otlp.batch import Batch, Signal

REFUSED = "refused"
_ABANDONED_AFTER = 3600


class Fallback:
    def __init__(self, root: Path, endpoint: Endpoint) -> None:
        self.folder = root / endpoint.name
        self.refused = self.folder / REFUSED

    def keep(self, batch: Batch) -> Path | None:
        """Store a batch for the next run. Raises OSError."""
        return write_file(self.folder, batch.signal, batch.lines()) if batch.records else None

    def set_aside(self, batch: Batch) -> Path | None:
        """Store a batch that no run will send unless it is named. Raises OSError."""
        return write_file(self.refused, batch.signal, batch.lines()) if batch.records else None

    def waiting(self) -> list[Path]:
        """The kept files, oldest first."""
        return sorted(self.folder.glob("*.jsonl"))

    def adopt(self, signal: Signal) -> None:
        """Take over files that were kept with no endpoint in mind, as under zero egress."""
        for path in self.folder.parent.glob(f"{signal}*.jsonl"):
            private_folder(self.folder)
            path.rename(self.folder / path.name)

    def tidy(self) -> None:
        """Remove what killed runs left half written. No ledger counts it as kept."""
        for path in self.folder.glob(f".*{UNFINISHED}"):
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
