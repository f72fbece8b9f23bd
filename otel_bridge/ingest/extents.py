"""Tells a file that has only grown from one that was cut, rewritten or replaced."""

from hashlib import blake2b
from pathlib import Path

from otel_bridge.history.catalog import Extent, Found

_SAMPLE_BYTES = 4096
# A database changes in place, and the same offset in an archive is not the same record.
_NOT_APPENDED = (b"SQLite format 3", b"\x1f\x8b", b"\x28\xb5\x2f\xfd")


def _digest(path: str, size: int) -> bytes | None:
    """Of the first and last bytes before an offset. All of them would cost a whole read."""
    try:
        with Path(path).open("rb", buffering=0) as stream:
            opening = stream.read(min(size, _SAMPLE_BYTES))
            stream.seek(max(size - _SAMPLE_BYTES, 0))
            ending = stream.read(min(size, _SAMPLE_BYTES))
    except OSError:
        return None
    if opening.startswith(_NOT_APPENDED):
        return None
    return blake2b(opening + ending, digest_size=8).digest()


def measure(found: Found, before: Extent | None) -> tuple[Extent, bool]:
    """A file's extent now, and whether all that was read of it before is still there."""
    if before and (before.size, before.changed, before.inode) == found[2:5]:
        return before, before.digest is not None
    path = found.file.path
    extent = Extent(found.size, found.changed, found.inode, _digest(path, found.size))
    if before is None:
        return extent, True
    # A file that changed and did not grow was edited somewhere.
    grew = found.size > before.size and found.inode == before.inode
    return extent, grew and before.digest is not None and before.digest == _digest(
        path, before.size
    )
