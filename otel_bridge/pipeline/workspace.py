"""The logs that a command works on, and the history that it works from."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from otel_bridge import sources
from otel_bridge.analysis.prices import PriceList
from otel_bridge.errors import BridgeError, DamagedHistoryError, HistoryError, NewerHistoryError
from otel_bridge.history import forgetting, former_ids, salvage
from otel_bridge.history.matches import Matches
from otel_bridge.history.migration import UPGRADED
from otel_bridge.history.places import UNKNOWN
from otel_bridge.history.store import NAME, History, Scope
from otel_bridge.history.tombstones import INCOMPLETE
from otel_bridge.ingest.added import note_paths
from otel_bridge.ingest.ingest import Ingest, Ingested
from otel_bridge.ingest.listing import Listing
from otel_bridge.ingest.reading import Options
from otel_bridge.ingest.text import Texts
from otel_bridge.ingest.walk import (
    all_resolved,
    given_files,
    place_of,
    resolved,
    signature_of,
    usual_places,
    walk,
)
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import SECOND, Content, Task
from otel_bridge.pipeline.controls import Controls
from otel_bridge.settings import Settings
from otel_bridge.sources.native.names import EXPORTING, NATIVE, NOT_REPLAYED, RECEIVED
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.workers import Workers

if TYPE_CHECKING:
    from otel_bridge.native.accounts import Holds

T = TypeVar("T")
Paths = Sequence[str | PathLike[str]] | None
_UNSURE = (
    "The record of what was forgotten is damaged, so such work may be back, and nothing is sent. "
    "Restore a backup; or forget that work again, and run otel-bridge history forget --damaged."
)


def own_folders(settings: Settings) -> list[Path]:
    return [path for path in (settings.out, settings.state_dir, settings.fallback_dir) if path]


def scope_of(settings: Settings, imported: bool) -> Scope:
    chosen = settings.selection
    # A task from an OTLP file keeps the source that it first had.
    every = chosen.sources == sources.names() or (imported and OTLP in chosen.sources)
    every |= NATIVE in chosen.sources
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
        self.settle = int(settings.settle * SECOND)
        self.workers = Workers(settings.jobs)
        self._texts: Texts | None = None
        self.listing: Listing | None = None
        # Set while the agents' exports are received.
        self.holds: Holds | None = None
        self.warnings = [*settings.remarks, *sources.failures()]
        self.lacking: list[str] = []
        self.sends = False

    @cached_property
    def _usual(self) -> list[LogFile]:
        """There are hundreds, so they are looked up once for each reading."""
        return all_resolved(usual_places(self.settings.selection.sources))

    @property
    def roots(self) -> list[LogFile]:
        own = self.named
        if own is None:
            own = [place for place in self._usual if os.access(place.path, os.F_OK)]
        return own + [resolved(folder) for folder in self.received if folder.exists()]

    @property
    def received(self) -> list[Path]:
        """The folder of `watch --listen`, where this command reads it."""
        wanted = self.named is None or self.holds
        return [self.settings.state_dir / RECEIVED] if wanted else []

    def _finish_upgrade(self, history: History) -> None:
        from otel_bridge.export.ledger_file import shut_out_earlier_releases

        for folder in own_folders(self.settings) if history.path else ():
            shut_out_earlier_releases(folder)
        with history.writing(self.controls.waiting), history.db.transaction():
            # Another command may have got here first.
            if salt := history.db.get(UPGRADED):
                history.sift(former_ids.salt_hashes_of_text(history.db, salt))
            history.db.put(UPGRADED, False)

    def _keep_forgetting(self, history: History, path: Path) -> None:
        controls = self.controls
        if history.db.get(UPGRADED):
            self._finish_upgrade(history)
        forgetting.recall(history, path.with_name(forgetting.NAME), controls.waiting)
        if keep := self.settings.history_keep:
            forgetting.expire(history, controls.clock() - keep, controls.waiting)
        if history.db.get(forgetting.UNSCRUBBED):
            with history.writing(controls.waiting):
                self.scrub(history)
        if history.db.get(INCOMPLETE):
            if self.sends:
                raise BridgeError(_UNSURE)
            self.warn(_UNSURE, lacks=True)

    def scrub(self, history: History) -> None:
        """Clear the file of forgotten work. The caller holds `history.writing`."""
        from otel_bridge.pipeline.counting import sum_up

        sum_up(self, history)
        note_paths(history)
        if history.path and not forgetting.scrub(history):
            self.warn(
                "Another program is reading the history, so the old text is still in its files. "
                "Close that program, and run history forget again."
            )

    def _using(self, history: History, action: Callable[[History], T]) -> T:
        try:
            if self._path:
                self._keep_forgetting(history, self._path)
            return action(history)
        except msgspec.DecodeError as error:
            raise DamagedHistoryError(f"the history is damaged: {error}") from error

    def _on_file(self, path: Path, action: Callable[[History], T]) -> T:
        with closing(History(path, waiting=self.controls.waiting)) as history:
            salvage.check_definitions(history)
            return self._using(history, action)

    def run_lasting(self, action: Callable[[History], T]) -> T:
        """After damage the history is repaired, and the action is begun again."""
        if not self._path or self.settings.dry_run:
            return self.run(action)
        try:
            return self._on_file(self._path, action)
        except DamagedHistoryError as error:
            aside = salvage.repair(self._path, self.controls.waiting)
            self.warn(
                f"{str(error)[0].upper()}{str(error)[1:]}. It was rebuilt from what is sound."
                + f" The damaged file is kept as {aside}." * bool(aside)
            )
        return self._on_file(self._path, action)

    def run(self, action: Callable[[History], T]) -> T:
        """If the lasting history cannot be written, the action is begun again on a copy of it."""
        path = self._path
        original = path if path and os.path.exists(path) else None  # noqa: PTH110 (never raises)
        if not path or self.settings.dry_run:
            self._temporary = self._temporary or History(None, original)
            return self._using(self._temporary, action)
        try:
            return self.run_lasting(action)
        except NewerHistoryError as error:
            # A service that stops is started again, as the newer release.
            if self.sends:
                raise
            original = None
            self.warn(f"Only the logs that still exist are counted, because {error}.", lacks=True)
        except HistoryError as error:
            self.warn(f"What this run reads is not kept, because {error}.")
        with closing(History(None, original)) as history:
            return self._using(history, action)

    def warn(self, sentence: str | None, lacks: bool = False) -> None:
        """`lacks` is for a sentence on missing work, which belongs in each answer as well."""
        if sentence and sentence not in self.warnings:
            self.warnings.append(sentence)
            self.lacking += [sentence] * lacks

    def wanted(self, otlp: bool = False) -> list[str]:
        """The sources to read. OTLP files are for questions, as a replay would send them again."""
        chosen = [name for name in self.settings.selection.sources if name != OTLP]
        chosen += [NATIVE] * (NATIVE not in chosen and not {*chosen}.isdisjoint(EXPORTING))
        return chosen + [OTLP] * (otlp and self.named is not None)

    @property
    def places(self) -> frozenset[int]:
        """Where this command looks, whether or not there is anything."""
        if self.named is not None:
            return frozenset(map(place_of, self.roots))
        return frozenset(map(place_of, [*self._usual, *map(resolved, self.received)]))

    @property
    def _kept_by_questions(self) -> Content:
        chosen = self.settings.selection
        return chosen.kept_content if self._path and chosen.content != "none" else chosen.content

    def options(self, content: Content) -> Options:
        now, commands = self.controls.clock(), self.settings.commands
        places = self.places | {UNKNOWN}
        return Options(content, now, self.settle, signature_of(commands), places, commands=commands)

    def with_text(self, history: History, task: Task, content: Content = "full") -> Task:
        """Give a task its text from the logs that still exist, after `ingest`. None is stored."""
        if not self._texts or (self._texts.history, self._texts.options[0]) != (history, content):
            self._texts = Texts(history, self.options(content), self._kept_by_questions)
        if content not in ("none", self._kept_by_questions):
            self._texts.add_to(task)
        return task

    def ingest(self, history: History, otlp: bool = False, keep_text: bool = False) -> Ingested:
        settings, controls = self.settings, self.controls
        vars(self).pop("_usual", None)
        options = self.options(
            settings.selection.content if keep_text else self._kept_by_questions
        )._replace(sending=not (otlp and self.named is not None))
        ingest = Ingest(history, options, self.workers, controls.progress, controls.stop.is_set)
        files = partial(
            walk, self.roots, excluded=own_folders(settings), commands=settings.commands
        )
        with history.writing(controls.waiting):
            if self.listing:
                noted = self.listing.update(history.catalog, files, settings.commands)
                ingest.result.diagnostics.merge(noted)
            else:
                history.catalog.look_at(files(ingest.result.diagnostics))
            history.trust_later_release(options.signature)
            present = ingest.label(self.wanted(otlp))
            if any("tools" in sources.source(name).records for name in present):
                self.workers.ahead(self.prices.fill_cache)
            ingest.read(present)
            self.warn(salvage.missing(history.db), lacks=True)
            Matches(history).update()
            if history.path:
                # For the SQL views. It is imported here, as it brings much of the reports along.
                from otel_bridge.pipeline.counting import count

                count(self, history)
        if not otlp and OTLP in history.catalog.by_source():
            ingest.result.diagnostics.remark(NOT_REPLAYED)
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
