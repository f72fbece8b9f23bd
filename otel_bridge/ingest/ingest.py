"""Brings a history up to date with the files that there are now."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from msgspec import Struct, field

from otel_bridge import sources
from otel_bridge.attributes.declare import LEVELS
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history.catalog import NOT_A_LOG, Member
from otel_bridge.history.replacing import Reading
from otel_bridge.history.store import History
from otel_bridge.history.trees import Packed
from otel_bridge.ingest.labels import label_files
from otel_bridge.ingest.reading import Helpers, Log, Options, read_log, read_logs
from otel_bridge.model import SECOND
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.workers import Workers, chunks

# Below this many bytes, starting workers costs more than it saves.
WORTH_WORKERS = 8 * 2**20
# Below this many jobs of a reader that shares its work, it does too.
_WORTH_SHARING = 4
JOB_BYTES = 2 * 2**20
_JOB_LOGS = 100
# Span ids are random, so each commit rewrites most of their index. It is put off for this long.
_COMMIT_BYTES = 2**28
# How far before or after its task a record of a companion log may lie.
_COMPANION_REACH = 1800 * SECOND


class Ingested(Struct):
    """How an ingest went. What its logs had to say for themselves is in the history."""

    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    files: int = 0
    read_files: int = 0
    crashed: bool = False


class Ingest:
    def __init__(
        self,
        history: History,
        options: Options,
        workers: Workers,
        progress: Callable[[int, int], None],
        stopped: Callable[[], bool],
    ) -> None:
        self._history, self._catalog, self._options = history, history.catalog, options
        self._workers, self._progress, self._stopped = workers, progress, stopped
        self.result = Ingested()
        self._read_bytes = self._total_bytes = 0
        # A log that is gone gives its place to one other at most.
        self._taken_over: set[int] = set()

    def label(self, wanted: Sequence[str]) -> list[str]:
        """Label the catalog's files, and return those of the wanted sources that have any."""
        diagnostics = self.result.diagnostics
        count, size, batches = self._catalog.unlabelled()
        if size >= WORTH_WORKERS and count > 1:
            self._workers.start()
        if count:
            with self._history.db.transaction():
                for labelled, found in self._workers.map(label_files, batches):
                    self._catalog.label(labelled)
                    diagnostics.merge(found)
        present = self._catalog.by_source()
        for name, (count, _) in present.items():
            if name in wanted:
                self.result.files += count
            elif name == OTLP:
                diagnostics.skip("OTLP files", count)
            elif name != NOT_A_LOG:
                diagnostics.skip("files of sources left out by --source", count)
        for other in self._catalog.of_source(NOT_A_LOG) if NOT_A_LOG in present else ():
            if other.named and other.size:
                diagnostics.bad(other.file.name, 0, "not in any log format that otel-bridge reads")
            else:
                diagnostics.skip("files that are not logs" if other.size else "empty files")
        return [name for name in wanted if name in present]

    def read(self, names: Sequence[str]) -> None:
        """Read what has changed in the logs of these sources."""
        companions = [name for name in names if sources.source(name).annotates]
        for name in companions:
            changed = self._read([name], ())
            if changed and (annotated := sources.source(name).annotates):
                start, end = min(changed) - _COMPANION_REACH, max(changed) + _COMPANION_REACH
                self._history.logs.invalidate(annotated, start, end)
        self._read([name for name in names if name not in companions], companions)

    def _read(self, names: Sequence[str], companions: Sequence[str]) -> list[int]:
        """Returns the earliest and latest time of the tasks that changed, if any did."""
        content, now = LEVELS.index(self._options.content), self._options.now
        unread = {
            name: self._catalog.unread(name, content, now, self._options.places) for name in names
        }
        size = sum(size for _, size in unread.values())
        self._total_bytes += size
        logs = chain.from_iterable(
            self._logs(name, files, companions) for name, (files, _) in unread.items() if files
        )
        asked: deque[Log] = deque()

        def jobs() -> Iterator[list[Log]]:
            for job in chunks(logs, lambda log: max(log.size / JOB_BYTES, 1 / _JOB_LOGS)):
                if self._stopped():
                    return
                asked.extend(job)
                yield job

        if size >= WORTH_WORKERS and sum(len(files) for files, _ in unread.values()) > 1:
            self._workers.start()
        results = self._workers.map(partial(read_logs, self._options), jobs())
        readings = chain.from_iterable(results)
        times: list[int] = []
        for first in readings:
            with self._history.db.transaction():
                seq, limit = self._history.next_seq(), self._read_bytes + _COMMIT_BYTES
                with self._history.logs.batch(seq):
                    for reading in chain([first], readings):
                        for packed in self._store(asked.popleft(), reading, seq):
                            times = [min([packed.start, *times]), max([packed.end, *times])]
                        if self._read_bytes >= limit:
                            break
        return times

    def _logs(self, name: str, files: list[int], companions: Sequence[str]) -> Iterator[Log]:
        beside = tuple(
            (companion, tuple(self._catalog.of_source(companion)))
            for companion in companions
            if sources.source(companion).annotates == name
        )
        unread = set(files)
        for file in files:
            if file in unread:
                members = self._catalog.log_of(file)
                unread.difference_update(member.found.id for member in members)
                yield self._log(members)._replace(companions=beside)

    def _log(self, members: list[Member]) -> Log:
        options, own = self._options, {member.found.id for member in members}
        earlier = {member.log for member in members if member.log}
        if not all(member.log for member in members):
            earlier |= self._catalog.moved_from(members, options.places) - self._taken_over
            self._taken_over |= earlier
        before = self._catalog.extents(earlier) if earlier else {}
        log = Log(members, [*earlier], [extent for key, extent in before.items() if key not in own])
        saved = self._history.logs.checkpoint(*earlier) if len(earlier) == 1 else None
        if saved and saved[:3] == (options.signature, LEVELS.index(options.content), log.places):
            return log._replace(checkpoint=saved.state)
        return log

    def _share(self, work: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
        first = list(islice(jobs := iter(jobs), _WORTH_SHARING))
        if len(first) == _WORTH_SHARING:
            self._workers.start()
        return self._workers.map(work, chain(first, jobs))

    def _store(self, log: Log, reading: Reading | None, seq: int) -> list[Packed]:
        helpers = None
        if reading is None:
            helpers = Helpers(self._share, partial(self._history.logs.begin, seq=seq))
            reading = read_log(log, self._options, helpers)
        if self._history.logs.reaches_back(reading):
            reading = read_log(log._replace(checkpoint=None), self._options, helpers)
        self.result.read_files += len(log.members)
        self.result.crashed |= reading.crashed
        self._read_bytes += log.size
        self._progress(min(self._read_bytes, self._total_bytes), self._total_bytes)
        return self._history.logs.add(reading, seq)
