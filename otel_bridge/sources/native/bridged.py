"""Finds the tasks of an export that a bridge has already sent to the same archive."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import READ_ERRORS, LogFile
from otel_bridge.model import SECOND, Task
from otel_bridge.otlp.files import batches, requests
from otel_bridge.otlp.signals import SCOPE
from otel_bridge.sources.native.matching import REQUEST_ID
from otel_bridge.sources.otlp.pieces import pieces
from otel_bridge.sources.otlp.spans import Placed, of_batch

_NEAR = 5 * SECOND
# The source and a name of an agent's run, with its start and end.
_Run = tuple[tuple[str, object], int, int]


def _requests(task: Task) -> Iterator[str]:
    return (str(n.attributes[REQUEST_ID]) for n in task.root.walk() if REQUEST_ID in n.attributes)


def _runs(task: Task) -> Iterator[_Run]:
    """Codex exports each subagent as a session of its own."""
    # The log may have another session's id, so a task is also known by its first request.
    for name in (task.session, *islice(_requests(task), 1)):
        yield (task.source, name), task.root.start, task.root.end
    for node in (node for node in task.root.walk() if node.role == "dispatch"):
        yield (task.source, str(node.attributes.get("gen_ai.agent.id"))), node.start, node.end


def _own_spans(file: LogFile) -> Iterator[Placed]:
    for line, signal, request in requests(file, Diagnostics()):
        with suppress(ValueError, RecursionError):
            for batch in batches(signal, request) if signal == "traces" else ():
                if batch.scope_name == SCOPE:
                    yield from of_batch(batch, file.name, line, Diagnostics())


@lru_cache(maxsize=4096)
def _runs_in(path: str, size: int, changed: int) -> list[_Run]:
    tasks = pieces(_own_spans(LogFile(path, path)), path, Diagnostics())
    return [run for task in tasks for run in _runs(task)]


class Bridged:
    """Most agents export only events, so the bridges' spans lie in files beside the export's."""

    def __init__(self, files: Sequence[LogFile]) -> None:
        self._times: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
        own = {Path(file.path) for file in files}
        for folder in {path.parent for path in own}:
            for path in {*folder.glob("traces*.jsonl*")} - own:
                with suppress(*READ_ERRORS):
                    status = path.stat()
                    self._add(_runs_in(str(path), status.st_size, status.st_mtime_ns))

    def _add(self, runs: Iterable[_Run]) -> None:
        for whose, start, end in runs:
            self._times[whose].append((start, end))

    def add(self, task: Task) -> None:
        self._add(_runs(task))

    def has(self, export: Task) -> bool:
        if any((export.source, request) in self._times for request in _requests(export)):
            return True
        times = self._times.get((export.source, export.session), ())
        return any(start - _NEAR <= export.root.start < end for start, end in times)
