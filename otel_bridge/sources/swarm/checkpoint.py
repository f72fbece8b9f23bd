"""What the reader keeps between runs. It holds no path, and no text of a ledger."""

import struct
from collections import Counter
from hashlib import blake2b
from typing import Self

from msgspec import Struct, field

from otel_bridge.diagnostics import Diagnostics

# A line's file, offset and length, and whether it fits the schema exactly.
PLACE = struct.Struct("<IQI?")


def hashed(text: str) -> int:
    """Stands for a task id or a path."""
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


class Counts(Struct, array_like=True):
    """Diagnostics without their messages, which quote the log."""

    unreadable: int = 0
    skipped: dict[str, int] = {}
    remarks: list[str] = []

    @classmethod
    def of(cls, found: Diagnostics) -> Self:
        return cls(found.unreadable, dict(found.skipped), sorted(found.remarks))

    def diagnostics(self) -> Diagnostics:
        return Diagnostics(self.unreadable, [], Counter(self.skipped), set(self.remarks))


class FileState(Struct, array_like=True):
    """What is known of one file."""

    number: int
    # Its inode, size and time of change.
    stamp: tuple[int, int, int] = (0, 0, 0)
    # The end of the indexed part, and a hash of that part's first and last bytes.
    offset: int = 0
    line: int = 0
    seal: bytes = b""
    counts: Counts = field(default_factory=Counts)
    # The number, offset and length of the lines to read again for their messages.
    faulty: list[tuple[int, int, int]] = []
    rest_tasks: list[int] = []
    # None if the rest has messages to give.
    rest_counts: Counts | None = None


class Checkpoint(Struct, array_like=True, tag=1):
    """Files are under their hashed path, and all else under a hashed task id.

    The tag is the version. A task's values are plain bytes, as those are quick to load and save.
    """

    files: dict[int, FileState] = {}
    places: dict[int, bytearray] = {}
    # What building the task gave last time.
    trace_ids: dict[int, bytes] = {}
    subtasks: dict[int, set[int]] = {}
    counts: dict[int, Counts] = {}
