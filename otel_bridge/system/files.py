"""Files and folders that only their owner can read, and that appear whole or not at all."""

import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def private_folder(folder: Path) -> None:
    """Make a folder, and any missing above it."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(mode=0o700, exist_ok=True)


def create_private(path: Path) -> BinaryIO:
    """Open a new file for writing. Raises FileExistsError if there is one."""
    private_folder(path.parent)
    return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))


def sync_folder(folder: Path) -> None:
    """Without this a power cut could undo a new name in it. Windows cannot open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def rename_durably(old: Path, new: Path) -> Path:
    old.replace(new)
    sync_folder(new.parent)
    return new


def write_private(path: Path, data: bytes) -> None:
    """Replace a file's content. If that raises OSError, the old content is still there."""
    if path.exists() and not path.is_file():
        # A device or a pipe cannot be replaced.
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.part")
    try:
        with create_private(draft) as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        rename_durably(draft, path)
    finally:
        draft.unlink(missing_ok=True)
