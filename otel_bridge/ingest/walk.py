"""The files under the paths that the user gave, or in the agents' usual places."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from otel_bridge._version import __version__
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile, describe
from otel_bridge.sources import source

# Tool output that Claude Code keeps in tool-results can look like any log, and is none.
SKIPPED_FOLDERS = frozenset(
    (".git", "node_modules", ".venv", "__pycache__", "tool-results", ".otel-bridge")
)
_COPY = "otel-bridge-piped-"
_DATABASES = (".db", ".sqlite", ".sqlite3")


class Found(NamedTuple):
    file: LogFile
    size: int
    # Changes whenever the file does, or the program that reads it.
    stamp: int
    # The user named this very file, so they should hear if it is no log.
    named: bool


def number(text: str) -> int:
    """A 64-bit hash, by which the ledger knows a path without holding it."""
    return int.from_bytes(blake2b(os.fsencode(text), digest_size=8).digest(), signed=True)


def _found(file: LogFile, status: os.stat_result, named: bool) -> Found:
    state = (
        f"{__version__} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    )
    if file.path.endswith(_DATABASES):
        # New rows of a database in WAL mode change only the file beside it.
        with suppress(OSError):
            log = Path(f"{file.path}-wal").stat()
            state += f" {log.st_size} {log.st_mtime_ns}" if log.st_size else ""
    return Found(file, status.st_size, number(state), named)


def usual_places(sources: Iterable[str]) -> list[Path]:
    home, cwd = Path.home(), Path.cwd()
    places = (
        place for name in sources for place in source(name).usual_places(home, cwd, os.environ)
    )
    return list(dict.fromkeys(places))


def is_piped(file: LogFile) -> bool:
    """Whether it is our copy of a pipe, and so gone after this run."""
    return Path(file.path).name.startswith(_COPY)


@contextmanager
def given_files(paths: Sequence[str | os.PathLike[str]]) -> Iterator[list[LogFile]]:
    """Resolve paths. Pipes and standard input are copied to disk, as logs are read twice."""
    files, copies = [], []
    try:
        for name in (os.fspath(path) for path in paths):
            path = Path(name)
            if name != "-" and not (os.access(name, os.R_OK) and path.is_fifo()):
                files.append(LogFile(os.path.realpath(name), name))
                continue
            with tempfile.NamedTemporaryFile(prefix=_COPY, delete=False) as copy:
                copies.append(Path(copy.name))
                if name == "-":
                    shutil.copyfileobj(sys.stdin.buffer, copy)
                else:
                    with path.open("rb") as pipe:
                        shutil.copyfileobj(pipe, copy)
            files.append(LogFile(copy.name, "<stdin>" if name == "-" else name))
        yield files
    finally:
        for path in copies:
            path.unlink(missing_ok=True)


def walk(
    roots: Sequence[LogFile], diagnostics: Diagnostics, excluded: Iterable[Path] = ()
) -> Iterator[Found]:
    """Yield each regular file once, however many paths and links lead to it."""
    ours = {os.path.realpath(path) for path in excluded} - {root.path for root in roots}
    seen: set[int] = set()
    stack = [(root, True) for root in reversed(roots)]
    while stack:
        file, named = stack.pop()
        try:
            status = os.stat(file.path)  # noqa: PTH116
            identity = status.st_dev << 64 | status.st_ino
            if (status.st_ino and identity in seen) or file.path in ours:
                continue
            seen.add(identity)
            if stat.S_ISREG(status.st_mode):
                yield _found(file, status, named)
            elif stat.S_ISDIR(status.st_mode):
                inside, shown = file.path + os.sep, file.name.rstrip(os.sep) + os.sep
                for name in sorted(os.listdir(file.path), reverse=True):  # noqa: PTH208
                    if name not in SKIPPED_FOLDERS and name != ".lock":
                        path = inside + name
                        stack.append(
                            (LogFile(path, path if shown == inside else shown + name), False)
                        )
            else:
                diagnostics.skip("files that are not logs")
        except OSError as error:
            if named or not isinstance(error, FileNotFoundError):
                diagnostics.bad(file.name, 0, f"cannot be read: {describe(error)}")
