"""The logs that a command works on, and the history that it works from."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TypeVar

from otel_bridge import sources
from otel_bridge.analysis.prices import PriceList
from otel_bridge.errors import DamagedHistoryError, HistoryError
from otel_bridge.history.matches import Matches
from otel_bridge.history.places import UNKNOWN
from otel_bridge.history.store import NAME, History, Scope
from otel_bridge.ingest.ingest import Ingest, Ingested
from otel_bridge.ingest.listing import Listing
from otel_bridge.ingest.reading import Options
from otel_bridge.ingest.text import Texts
from otel_bridge.ingest.walk import given_files, place_of, resolved, usual_places, usual_roots, walk
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import SECOND, Content, Task, ids
from otel_bridge.pipeline.controls import Controls
from otel_bridge.settings import Settings
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system import database
from otel_bridge.system.workers import Workers

T = TypeVar("T")
Paths = Sequence[str | PathLike[str]] | None


def own_folders(settings: Settings) -> list[Path]:
    return [path for path in (settings.out, settings.state_dir, settings.fallback_dir) if path]


def scope_of(settings: Settings, imported: bool) -> Scope:
    chosen = settings.selection
    # A task from an OTLP file keeps the source that it first had.
    every = chosen.sources == sources.names() or (imported and OTLP in chosen.sources)
    return Scope(None if every else chosen.sources, chosen.since, chosen.until, imported)


class Workspace:
    """The usual places go into the user's lasting history, and named paths into a temporary one."""

    def __init__(
        self,
        named: list[LogFile] | None,
        settings: Settings,
        controls: Controls,
        write_cache: bool = True,
    ) -> None:
        self.named, self.settings, self.controls = named, settings, controls
        self._path = settings.state_dir / NAME if named is None and settings.history else None
        self._temporary: History | None = None
        self.prices = PriceList(settings.prices, write_cache=write_cache and not settings.dry_run)
        self.workers = Workers(settings.jobs)
        self._texts: Texts | None = None
        self.listing: Listing | None = None
        self.warnings = [*settings.remarks, *sources.failures()]

    @property
    def roots(self) -> list[LogFile]:
        return usual_roots(self.settings.selection.sources) if self.named is None else self.named

    def _copy(self) -> History:
        """A temporary history, with as much of the lasting one as can be read."""
        with suppress(HistoryError, OSError):
            if self._path and self._path.exists():
                return History(None, copy_of=self._path)
        return History(None)

    def set_aside(self, path: Path, error: DamagedHistoryError) -> None:
        name = f"{path.stem}-damaged-{time.strftime('%Y%m%dT%H%M%S')}-{time.time_ns() % 10**6}"
        try:
            aside = database.set_aside(path, name + path.suffix)
        except OSError as cause:
            raise HistoryError(f"the history {path} is damaged, and cannot be moved") from cause
        self.warnings.append(
            f"The history was damaged ({error}), and is set aside as {aside}. A new one starts "
            "from the logs that are still there."
        )

    def run(self, action: Callable[[History], T]) -> T:
        """If the lasting history fails, the action is begun again on one that works."""
        if self._path and not self._temporary and not self.settings.dry_run:
            try:
                try:
                    with closing(History(self._path)) as history:
                        return action(history)
                except DamagedHistoryError as error:
                    self.set_aside(self._path, error)
                with closing(History(self._path)) as history:
                    return action(history)
            except HistoryError as error:
                self.warnings.append(f"What this run reads is not kept, because {error}.")
        self._temporary = self._temporary or self._copy()
        return action(self._temporary)

    def wanted(self, otlp: bool = False) -> list[str]:
        """The sources to read. OTLP files are for questions, as a replay would send them again."""
        chosen = [name for name in self.settings.selection.sources if name != OTLP]
        return chosen + [OTLP] * (otlp and self.named is not None)

    @property
    def places(self) -> frozenset[int]:
        """Where this command looks, whether or not there is anything."""
        usual = map(resolved, usual_places(self.settings.selection.sources))
        return frozenset(map(place_of, usual if self.named is None else self.named))

    @property
    def _kept_by_questions(self) -> Content:
        content = self.settings.selection.content
        return "audit" if self._path and content == "full" else content

    def _options(self, content: Content) -> Options:
        settle, signature = int(self.settings.settle * SECOND), ids.fingerprint(sources.signature())
        return Options(content, self.controls.clock(), settle, signature, self.places | {UNKNOWN})

    def with_text(self, history: History, task: Task, content: Content = "full") -> Task:
        """Give a task its text from the logs that still exist, after `ingest`. None is stored."""
        if not self._texts or (self._texts.history, self._texts.options[0]) != (history, content):
            self._texts = Texts(history, self._options(content), self._kept_by_questions)
        if content not in ("none", self._kept_by_questions):
            self._texts.add_to(task)
        return task

    def ingest(self, history: History, otlp: bool = False, keep_text: bool = False) -> Ingested:
        settings, controls = self.settings, self.controls
        options = self._options(
            settings.selection.content if keep_text else self._kept_by_questions
        )
        ingest = Ingest(history, options, self.workers, controls.progress, controls.stop.is_set)
        files = partial(walk, self.roots, excluded=own_folders(settings))
        with history.writing(controls.waiting):
            if self.listing:
                ingest.result.diagnostics.merge(self.listing.update(history.catalog, files))
            else:
                history.catalog.look_at(files(ingest.result.diagnostics))
            present = ingest.label(self.wanted(otlp))
            ingest.read(present)
            Matches(history).update()
            if history.path:
                # For the SQL views. It is imported here, as it brings much of the reports along.
                from otel_bridge.pipeline.counting import count

                count(self, history)
        if not otlp and OTLP in history.catalog.by_source():
            ingest.result.diagnostics.remark(
                "OTLP files are not replayed; otel-bridge send sends them."
            )
        return ingest.result

    def close(self) -> None:
        self.workers.close()
        if self._temporary:
            self._temporary.close()


@contextmanager
def workspace(paths: Paths, settings: Settings, controls: Controls) -> Iterator[Workspace]:
    """With `paths` None, for the usual places."""
    with ExitStack() as stack:
        named = None if paths is None else stack.enter_context(given_files(paths))
        yield stack.enter_context(closing(Workspace(named, settings, controls)))
