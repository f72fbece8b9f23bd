"""Which files of an archive tell of which sessions.

Sessions that run across rotations tie all of a team's files into one log. With this index only the
sessions of new files are read again, and each is let go after the last file that has it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, msgpack

from otel_bridge.inputs.files import READ_ERRORS, LogFile
from otel_bridge.model.ids import fingerprint
from otel_bridge.readers.source import Context
from otel_bridge.sources.native import sessions_in


class _Index(Struct):
    """It is the checkpoint, so files and sessions are known by hashes."""

    # The sessions of each file that was read without a fault, and the traces of our own spans.
    files: dict[int, set[int]] = {}
    # The traces that each session's export gave.
    traces: dict[int, list[bytes]] = {}


def _state(file: LogFile) -> tuple[int, int]:
    """When a file last changed, and a stamp that lasts when a rotation renames it."""
    with suppress(OSError):
        status = Path(file.path).stat()
        changed = status.st_mtime_ns
        return changed, fingerprint(f"{status.st_ino} {status.st_size} {changed}")
    return 0, 0


def _expected(file: LogFile) -> set[int]:
    # Reading the file reports what is wrong with it.
    with suppress(*READ_ERRORS):
        return {*map(fingerprint, sessions_in(file))}
    return set()


class Archive:
    def __init__(self, files: Sequence[LogFile], context: Context) -> None:
        self._context = context
        self._saved = msgpack.decode(context.resume, type=_Index) if context.resume else _Index()
        self._index = _Index({}, dict(self._saved.traces))
        self._files = sorted((*_state(file), file) for file in files)
        self._keys = {
            file: self._saved.files.get(stamp) or (_expected(file) if files[1:] else set())
            for _, stamp, file in self._files
        }
        self._unread = Counter(key for keys in self._keys.values() for key in keys)
        self._changed: set[int] = set()
        # What the file that is being read has, if it is a new one.
        self._found: set[int] | None = None

    def files(self) -> Iterator[LogFile]:
        """The new files, oldest first, and then the others that share anything with them."""
        diagnostics, known = self._context.diagnostics, self._saved.files
        for _, stamp, file in sorted(self._files, key=lambda entry: entry[1] in known):
            faults, self._found = diagnostics.unreadable, None if stamp in known else set()
            if stamp not in known or not self._changed.isdisjoint(known[stamp]):
                yield file
            if diagnostics.unreadable == faults and file.name not in diagnostics.torn:
                self._index.files[stamp] = known[stamp] if self._found is None else self._found
            self._unread.subtract(self._keys[file])

    def wants(self, name: str) -> bool:
        """Note a session or a trace in the present file. Returns whether it may have changed."""
        key = fingerprint(name)
        if self._found is not None:
            self._found.add(key)
            self._changed.add(key)
        return key in self._changed

    def is_complete(self, session: str) -> bool:
        """Whether all files that have it were read. For one that no search foresaw, never."""
        return self._unread.get(fingerprint(session)) == 0

    def gave(self, session: str, traces: list[bytes]) -> None:
        key = fingerprint(session)
        self._context.withdrawn += set(self._saved.traces.get(key, ())).difference(traces)
        self._index.traces[key] = traces

    def save(self) -> None:
        self._context.checkpoint = msgpack.encode(self._index)
