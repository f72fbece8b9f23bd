"""What the reader keeps between runs. It holds no path, and no text of a ledger."""

import struct
from collections import Counter
from hashlib import blake2b
from typing import Any, Self

from msgspec import Raw, Struct, field, msgpack

from otel_bridge.diagnostics import Diagnostics

# A line's file, offset and length, and whether it fits the schema exactly.
PLACE = struct.Struct("<IQI?")
_BUCKETS = 256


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
    read: bool = False
    # The end of the indexed part.
    offset: int = 0
    line: int = 0
    counts: Counts = field(default_factory=Counts)
    # The number, offset and length of the lines to read again for their messages.
    faulty: list[tuple[int, int, int]] = []
    rest_tasks: list[int] = []
    # None if the rest has messages to give.
    rest_counts: Counts | None = None


class TaskState(Struct, array_like=True, gc=False):
    """What is known of one task id."""

    places: bytearray = bytearray()
    # What building it gave last time, and the tasks that link to it.
    trace_ids: list[bytes] = []
    subtasks: set[int] = set()


class Checkpoint(Struct, array_like=True, tag=2):
    """Files are under their hashed path, and tasks under their hashed id. The tag is a version."""

    files: dict[int, FileState] = {}
    # Tasks are dealt into buckets that stay encoded until needed, so loading costs next to nothing.
    buckets: dict[int, Raw] = {}
    # Only for the few tasks that had anything skipped or assumed.
    counts: dict[int, Counts] = {}

    def task(self, number: int) -> TaskState:
        buckets: dict[int, Any] = self.buckets
        bucket = buckets.setdefault(number % _BUCKETS, {})
        if isinstance(bucket, Raw):
            bucket = buckets[number % _BUCKETS] = msgpack.decode(bucket, type=dict[int, TaskState])
        state: TaskState = bucket.setdefault(number, TaskState())
        return state
