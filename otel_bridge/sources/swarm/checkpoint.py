"""What the reader keeps between runs. It holds no path, and no text of a ledger."""

import struct
import zlib
from collections import Counter
from hashlib import blake2b
from typing import Any, Self

from msgspec import Struct, field, msgpack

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
    # What building it gave last time.
    trace_ids: list[bytes] = []
    # The tasks that link to it. Most have none, and an empty set for each would add up.
    subtasks: set[int] | None = None


_decode_bucket = msgpack.Decoder(dict[int, TaskState]).decode


class Checkpoint(Struct, array_like=True, tag=3):
    """Files are under their hashed path, and tasks under their hashed id. The tag is a version."""

    files: dict[int, FileState] = {}
    # Tasks are dealt into buckets that stay packed until needed, so loading costs next to nothing.
    buckets: dict[int, bytes] = {}
    # Only for the few tasks that had anything skipped or assumed.
    counts: dict[int, Counts] = {}

    def task(self, number: int) -> TaskState:
        buckets: dict[int, Any] = self.buckets
        bucket = buckets.setdefault(number % _BUCKETS, {})
        if isinstance(bucket, bytes):
            bucket = buckets[number % _BUCKETS] = _decode_bucket(zlib.decompress(bucket))
        state: TaskState = bucket.setdefault(number, TaskState())
        return state

    def packed(self) -> bytes:
        """Compressed, as it grows with the ledgers and is copied several times on being stored."""
        buckets: dict[int, Any] = self.buckets
        for number, bucket in buckets.items():
            if not isinstance(bucket, bytes):
                buckets[number] = zlib.compress(msgpack.encode(bucket), 1)
        return msgpack.encode(self)
