"""What the history command does: describe the lasting history, add to it, and forget."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from otel_bridge import sources
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import DamagedHistoryError
from otel_bridge.history import forgetting
from otel_bridge.history.catalog import Found
from otel_bridge.history.forgetting import Forgotten, Unwanted
from otel_bridge.history.store import NAME, History
from otel_bridge.ingest.ingest import Ingest
from otel_bridge.ingest.reading import Options
from otel_bridge.ingest.walk import place_of, walk
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import SECOND, ids
from otel_bridge.pipeline.counting import sum_up
from otel_bridge.pipeline.workspace import Workspace
from otel_bridge.sources.otlp.names import OTLP

T = TypeVar("T")


class Share(NamedTuple):
    """What a history holds of one source."""

    source: str
    tasks: int
    imported: int
    first: int
    last: int


@dataclass(slots=True)
class Added:
    files: int = 0
    unchanged_files: int = 0
    tasks: int = 0
    readable: bool = False
    crashed: bool = False
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


def place(work: Workspace) -> Path:
    return work.settings.state_dir / NAME


def size(work: Workspace) -> int:
    files = (Path(f"{place(work)}{ending}") for ending in ("", "-wal"))
    return sum(path.stat().st_size for path in files if path.exists())


def _on_lasting(work: Workspace, action: Callable[[History], T]) -> T:
    """A temporary history would do for a question, but here it would only pretend."""
    if work.settings.dry_run:
        return work.run(action)
    try:
        with closing(History(place(work))) as history:
            return action(history)
    except DamagedHistoryError as error:
        work.set_aside(place(work), error)
    with closing(History(place(work))) as history:
        return action(history)


def shares(work: Workspace) -> list[Share]:
    sql = (
        "SELECT source, count(*), sum(imported), min(start), max(start) FROM tasks "
        "GROUP BY 1 ORDER BY 2 DESC, 1"
    )
    if not place(work).exists():
        return []
    return _on_lasting(work, lambda history: [Share(*row) for row in history.db.query(sql)])


def _added(key: int) -> int:
    return ids.fingerprint(f"added:{key}")


def _as_added(files: Iterator[Found], signature: int) -> Iterator[Found]:
    """A file that is also in a usual place makes two logs, so that one never relabels the other."""
    for found in files:
        stamp = ids.fingerprint(f"{found.stamp} {signature}")
        yield found._replace(id=_added(found.id), stamp=stamp, place=_added(found.place))


def add(work: Workspace, roots: Sequence[LogFile], own: bool, whose: dict[str, str]) -> Added:
    """`whose` gives the resource attributes that the files themselves do not."""
    settings, controls = work.settings, work.controls
    # Adding a file again with other flags reads it again.
    signature = ids.fingerprint(f"{sources.signature()} {own} {sorted(whose.items())}")
    options = Options(
        settings.selection.content,
        controls.clock(),
        int(settings.settle * SECOND),
        signature,
        frozenset(_added(place_of(root)) for root in roots),
        added=True,
        imported=not own,
        resource=None if own and not whose else whose,
    )
    names = list(dict.fromkeys([*settings.selection.sources, OTLP]))

    def take_in(history: History) -> Added:
        ingest = Ingest(history, options, work.workers, controls.progress, controls.stop.is_set)
        result = ingest.result
        files = _as_added(walk(roots, result.diagnostics, [settings.state_dir]), signature)
        with history.writing(controls.waiting):
            seq, before = history.seq, history.count()
            history.catalog.look_at(files)
            ingest.read(ingest.label(names))
            tasks = history.count() - before
            sum_up(work, history)
        result.diagnostics.merge(history.logs.diagnostics(names, seq, faults_too=True))
        unchanged, readable = result.files - result.read_files, history.logs.any_readable(names)
        return Added(result.files, unchanged, tasks, readable, result.crashed, result.diagnostics)

    return _on_lasting(work, take_in)


def forget(work: Workspace, unwanted: Unwanted, read_first: bool) -> Forgotten:
    def remove(history: History) -> Forgotten:
        # Work whose log has not been read yet would otherwise come in with the next report.
        if read_first:
            work.ingest(history)
        with history.writing(work.controls.waiting):
            forgotten = forgetting.forget(history, unwanted, work.controls.clock())
            sum_up(work, history)
            if history.path and not forgetting.scrub(history):
                work.warnings.append(
                    "Another program is reading the history, so the old text is still in its "
                    "files. Close that program and run this command again."
                )
        return forgotten

    forgotten = _on_lasting(work, remove)
    for path in sorted(place(work).parent.glob(f"{place(work).stem}-damaged-*.sqlite")):
        work.warnings.append(f"{path} was set aside earlier, and may still hold this work.")
    return forgotten
