"""Writing ledger files so that no reader, and no crash, meets half a record."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile, text_lines
from otel_bridge.inputs.markdown import documents
from otel_bridge.system.files import private_folder, write_private

_LOCK_SECONDS = 60


def file_name(text: str) -> str:
    """An id as part of a file name that stays in its folder. Different ids stay different."""
    safe = re.sub(r"[^A-Za-z0-9_.-]|^\.|\.$", "_", text)[:80]
    return safe if safe == text else f"{safe}-{zlib.crc32(text.encode(errors='replace')):08x}"


def unused(path: Path) -> Path:
    """The path, or else the first of NAME~2, NAME~3 and so on that is free."""
    others = (path.with_stem(f"{path.stem}~{number}") for number in count(2))
    return next(other for other in others if not other.exists()) if path.exists() else path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a ledger folder against other threads and processes. Death frees the lock."""
    from filelock import FileLock

    private_folder(folder)
    with FileLock(folder / ".lock", mode=0o600).acquire(_LOCK_SECONDS, poll_interval=0.005):
        yield


def append_line(path: Path, record: dict[str, Any]) -> None:
    line = json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
    private_folder(path.parent)
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            # Whoever wrote last may have been cut off, and that must not spoil this record too.
            if file.read(1) != b"\n":
                line = b"\n" + line
        file.write(line)


def read_document(path: Path) -> tuple[dict[str, Any], str]:
    """A file's front matter and body. Raises OSError where rewriting it would lose something."""
    diagnostics, name = Diagnostics(), str(path)
    found = list(documents(text_lines(LogFile(name, name), diagnostics), name, diagnostics))
    if diagnostics.problems or len(found) != 1:
        cause = next(iter(diagnostics.problems), f"{path}: not one block of front matter")
        raise OSError(f"{cause}. Mend or remove that file")
    return found[0].fields, "\n".join(text for _, text in found[0].body).strip()


def write_document(path: Path, fields: dict[str, Any], body: str) -> None:
    import yaml

    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    front = yaml.dump(fields, Dumper=dumper, sort_keys=False, allow_unicode=True, width=2**20)
    write_private(path, (f"---\n{front}---\n" + (body and f"\n{body}\n")).encode())
