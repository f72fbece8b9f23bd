"""For a log of many sessions, such as a database: only those that have changed are read again."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Task
from otel_bridge.model.ids import fingerprint, trace_id
from otel_bridge.readers.source import Context, StaleCheckpointError


class _Saved(Struct, array_like=True):
    """What a checkpoint keeps of a session, under the hash of its id."""

    digest: int
    traces: list[bytes] = []
    skipped: dict[str, int] = {}
    remarks: list[str] = []


def state_of(file: LogFile) -> tuple[int, int, int] | None:
    """Changes whenever a file is written."""
    try:
        status = Path(file.path).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class ChangedSessions:
    """Read each of `changed` with its `context`, pass its tasks through `keep`, and then `save`.

    The source must say that it `tracks_files`.
    """

    def __init__(self, context: Context, states: Mapping[str, object]) -> None:
        """`states` has for each session's id a value that changes whenever the session does."""
        try:
            saved = msgpack.decode(context.resume or b"\x80", type=dict[int, _Saved])
        except DecodeError:
            raise StaleCheckpointError from None
        self._ids = {fingerprint(id): id for id in states}
        if saved.keys() - self._ids.keys():
            raise StaleCheckpointError
        self._whole, self._saved = context, saved
        self._digests = {id: fingerprint(repr(state)) for id, state in states.items()}
        same = {key for key, one in saved.items() if one.digest == self._digests[self._ids[key]]}
        self.changed = [id for key, id in self._ids.items() if key not in same]
        self._unread = {key: set(saved[key].traces) for key in same}

    def context(self) -> Context:
        """A new one for each session, so that its notes can be kept with it."""
        return Context(Diagnostics(), self._whole.full_content, commands=self._whole.commands)

    def keep(self, id: str, context: Context, tasks: Iterable[Task]) -> list[Task]:
        found, notes, key = list(tasks), context.diagnostics, fingerprint(id)
        traces = [trace_id(task.root.key) for task in found]
        before = self._saved.get(key, _Saved(0)).traces
        self._whole.withdrawn += set(before).difference(traces)
        # A fork shares tasks with its original, and all versions of a task are stored together.
        for other, held in list(self._unread.items()):
            if not held.isdisjoint(traces + before):
                del self._unread[other]
                self.changed.append(self._ids[other])
        # A checkpoint holds no messages about faults, so a session that has any is always read.
        digest = 0 if notes.unreadable or notes.torn else self._digests[id]
        self._saved[key] = _Saved(digest, traces, dict(notes.skipped), sorted(notes.remarks))
        self._whole.diagnostics.merge(Diagnostics(notes.unreadable, notes.problems))
        self._whole.diagnostics.torn |= notes.torn
        return found

    def save(self) -> None:
        for one in self._saved.values():
            self._whole.diagnostics.merge(Diagnostics(0, [], Counter(one.skipped), {*one.remarks}))
        self._whole.checkpoint = msgpack.encode(self._saved)
