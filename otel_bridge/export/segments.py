"""OTLP JSON Lines files, which appear whole or not at all."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from otel_bridge.otlp.signals import Signal
from otel_bridge.system.files import create_private, rename_durably

UNFINISHED = ".part"


def publish(unfinished: Path) -> Path:
    """Give a file that is safely on disk its real name."""
    name = unfinished.name[1:].removesuffix(UNFINISHED) + ".jsonl"
    return rename_durably(unfinished, unfinished.with_name(name))


class Segment:
    """A file being written, under a hidden name that no reader picks up."""

    def __init__(self, folder: Path, signal: Signal) -> None:
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        moment = time.strftime("%Y%m%dT%H%M%S", time.gmtime(seconds))
        name = f".{signal}-{moment}-{nanoseconds:09}-{os.urandom(3).hex()}{UNFINISHED}"
        self.path = folder / name
        self._stream = create_private(self.path)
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
