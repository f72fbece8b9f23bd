"""The files under the paths that the user gave, or in the agents' usual places."""

import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from os.path import realpath
from pathlib import Path

from otel_bridge import sources
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history.catalog import Found
from otel_bridge.inputs.files import LogFile, describe
from otel_bridge.model.ids import fingerprint

_SKIPPED = (".git", "node_modules", ".venv", "__pycache__", ".otel-bridge", ".lock")
_COPY = "otel-bridge-piped-"
_DATABASES = (".db", ".sqlite", ".sqlite3")
_LONG_PATH = "\\\\?\\"


def skipped_paths() -> Callable[[str], object]:
    """A test for folders and files that are never looked into."""
    installed = [sources.source(name) for name in sources.names()]
    names = frozenset(chain(_SKIPPED, *(source.skipped_folders for source in installed)))
    search = re.compile(
        "|".join(one.skipped_paths for one in installed if one.skipped_paths)
    ).search
    return lambda path: path.rpartition(os.sep)[2] in names or search(path.replace(os.sep, "/"))


def signature_of(commands: Sequence[str]) -> int:
    """Changes when a log might be read differently, given the config's own commands."""
    return fingerprint(sources.signature() + ",".join(commands))


def _found(file: LogFile, status: os.stat_result, named: bool, place: int, signature: int) -> Found:
    size, changed, inode = status.st_size, status.st_mtime_ns, status.st_ino
    state: tuple[int, ...] = size, changed, status.st_ctime_ns, inode
    if file.path.endswith(_DATABASES):
        # New rows of a database in WAL mode change only the file beside it.
        with suppress(OSError):
            if (log := Path(f"{file.path}-wal").stat()).st_size:
                state += log.st_size, log.st_mtime_ns
                changed = max(changed, log.st_mtime_ns)
    if changed > time.time_ns():
        # Whoever wrote it set its time ahead, but this one is the system's own.
        changed = status.st_ctime_ns
    # Unlike that of text, the hash of numbers is the same in every run.
    key, stamp = fingerprint(file.path), hash(state) ^ signature
    return Found(key, file, size, changed, inode % 2**63, stamp, named, place)


def looked_at_again(files: Iterable[Found], commands: Sequence[str]) -> Iterator[Found]:
    """Those of some files that are still there, as they are now."""
    signature = signature_of(commands)
    for found in files:
        with suppress(OSError):
            if stat.S_ISREG((status := Path(found.file.path).stat()).st_mode):
                yield _found(found.file, status, found.named, found.place, signature)


def resolved(name: str | os.PathLike[str], real: Callable[[str], str] = realpath) -> LogFile:
    """A path without links, in the form that lets Windows reach past 260 characters below it."""
    path = real(os.fspath(name))
    if sys.platform == "win32" and not path.startswith(_LONG_PATH):
        path = _LONG_PATH + (f"UNC{path[1:]}" if path.startswith("\\\\") else path)
    return LogFile(path, os.fspath(name))


def all_resolved(places: Iterable[Path]) -> list[LogFile]:
    """Most usual places do not exist, and share the folders above them that do."""

    @cache
    def real(path: str) -> str:
        folder, name = os.path.split(path)
        if name in ("", os.pardir) or os.path.lexists(path):
            return realpath(path)
        return real(folder).rstrip(os.sep) + os.sep + name

    return [resolved(place, real) for place in places]


def place_of(root: LogFile) -> int:
    return fingerprint(root.path)


def usual_places(names: Iterable[str]) -> list[Path]:
    home, cwd = Path.home(), Path.cwd()
    places = (sources.source(name).usual_places(home, cwd, os.environ) for name in names)
    return list(dict.fromkeys(chain.from_iterable(places)))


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
                files.append(resolved(name))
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


def _is_gone(file: LogFile) -> bool:
    """Whether a listed file was deleted since, or is a link to nothing, and not out of reach."""
    path = Path(file.path)
    with suppress(OSError), os.scandir(path.parent) as entries:
        return all(entry.is_symlink() for entry in entries if entry.name == path.name)
    return True


def walk(
    roots: Sequence[LogFile],
    diagnostics: Diagnostics,
    excluded: Iterable[Path] = (),
    commands: Sequence[str] = (),
) -> Iterator[Found]:
    """Yield each regular file once, however many paths and links lead to it."""
    ours = {resolved(path).path for path in excluded} - {root.path for root in roots}
    skipped, signature = skipped_paths(), signature_of(commands)
    seen: set[int] = set()
    stack = [(root, True, place_of(root)) for root in reversed(roots)]
    while stack:
        file, named, place = stack.pop()
        try:
            status = os.stat(file.path)  # noqa: PTH116
            identity = status.st_dev << 64 | status.st_ino
            if (status.st_ino and identity in seen) or file.path in ours:
                continue
            seen.add(identity)
            if stat.S_ISREG(status.st_mode):
                yield _found(file, status, named, place, signature)
            elif stat.S_ISDIR(status.st_mode):
                inside, shown = file.path + os.sep, file.name.rstrip(os.sep) + os.sep
                names = sorted(os.listdir(file.path), reverse=True)  # noqa: PTH208
                stack += [
                    (LogFile(inside + n, shown + n), False, place)
                    for n in names
                    if not skipped(inside + n)
                ]
            else:
                diagnostics.skip("files that are not logs")
        except OSError as error:
            if named or not (isinstance(error, FileNotFoundError) and _is_gone(file)):
                diagnostics.bad(file.name, 0, f"cannot be read: {describe(error)}")
