"""OTLP JSON Lines files, which appear whole or not at all."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from otel_bridge.otlp.batch import Signal

UNFINISHED = ".part"


def private_folder(folder: Path) -> None:
    """Make a folder, and any missing above it, for its owner only."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(mode=0o700, exist_ok=True)


def publish(unfinished: Path) -> Path:
    """Give a file that is safely on disk its real name."""
    path = unfinished.rename(
        unfinished.with_name(unfinished.name[1:].removesuffix(UNFINISHED) + ".jsonl")
    )
    # Without this a power cut could undo the rename. Windows cannot open a folder.
    with suppress(OSError):
        descriptor = os.open(unfinished.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    return path


class Segment:
    """A file being written, under a hidden name that no reader picks up."""

    def __init__(self, folder: Path, signal: Signal) -> None:
        private_folder(folder)
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        moment = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
        name = f".{signal}-{moment}-{nanoseconds:09}-{os.urandom(3).hex()}{UNFINISHED}"
        self.path = folder / name
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        self._stream = os.fdopen(os.open(self.path, flags, 0o600), "wb")
        self.size = 0

    def write(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self.size += self._stream.write(line)

    def close(self) -> None:
        self._stream.flush()
        os.fsync(self._stream.fileno())
        self._stream.close()

    def discard(self) -> None:
        with suppress(OSError):
            self._stream.close()
        with suppress(OSError):
            self.path.unlink()


def write_file(folder: Path, signal: Signal, lines: Iterable[bytes]) -> Path:
    """Store lines in a new file, or raise OSError and leave nothing behind."""
    segment = Segment(folder, signal)
    try:
        segment.write(lines)
        segment.close()
        return publish(segment.path)
    except OSError:
        segment.discard()
        raise
