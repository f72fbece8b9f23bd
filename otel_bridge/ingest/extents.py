"""Tells a file that has only grown from one that was cut, rewritten or replaced."""

from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from hashlib import sha256
from io import FileIO
from itertools import chain
from zlib import crc32

from otel_bridge.history.catalog import Extent, Found

_SAMPLE_BYTES = 4096
_BLOCK_BYTES = 2**18


class Change(IntEnum):
    """What became of the part of a file that was read before, the worst first."""

    REWRITTEN = 0
    # It looks the same, but was written again, and may have been edited where we do not look.
    COPIED = 1
    INTACT = 2


def _digest(path: str, size: int) -> bytes | None:
    """Of the first and last bytes before an offset. All of them would cost a whole read."""
    try:
        with FileIO(path) as stream:
            opening = stream.read(min(size, _SAMPLE_BYTES))
            stream.seek(max(size - _SAMPLE_BYTES, 0))
            ending = stream.read(min(size, _SAMPLE_BYTES))
    except OSError:
        return None
    if opening.startswith(b"SQLite format 3"):
        return None
    return sha256(opening + ending).digest()[:8]


def _checksum(path: str, start: int, end: int, so_far: int = 0) -> int:
    # The reader reports a file that cannot be read.
    with suppress(OSError), FileIO(path) as stream:
        stream.seek(start)
        for offset in range(start, end, _BLOCK_BYTES):
            so_far = crc32(stream.read(min(_BLOCK_BYTES, end - offset)), so_far)
    return so_far


def measure(found: Found, before: Extent | None, editable: bool) -> tuple[Extent, Change]:
    """A file's extent now, and how that compares with the one before."""
    if before and (before.size, before.changed, before.inode) == found[2:5]:
        return before, Change.INTACT
    path = found.file.path
    extent = Extent(found.size, found.changed, found.inode, _digest(path, found.size))
    edited = False
    if editable and extent.digest:
        read = min(before.size, found.size) if before else 0
        of_read = _checksum(path, 0, read)
        extent.checksum = _checksum(path, read, found.size, of_read)
        edited = before is not None and before.checksum not in (None, of_read)
    if before is None:
        return extent, Change.INTACT
    if not before.digest or before.digest != _digest(path, before.size):
        return extent, Change.REWRITTEN
    # An offset in an archive is not one in its text.
    appended = found.size > before.size and not (edited or path.endswith((".gz", ".zst")))
    return extent, Change.INTACT if appended and found.inode == before.inode else Change.COPIED


def were_moved(gone: Sequence[Extent], new: Sequence[Found]) -> bool:
    """Whether all that was read of some files that are gone is in files that are new."""
    by_inode, by_size = {f.inode: [f] for f in new}, {f.size: [f] for f in new}
    return all(
        extent.digest
        and any(
            found.size >= extent.size and _digest(found.file.path, extent.size) == extent.digest
            # A session can have thousands of files, so the likely ones are tried first.
            for found in chain(by_inode.get(extent.inode, ()), by_size.get(extent.size, ()), new)
        )
        for extent in gone
    )
