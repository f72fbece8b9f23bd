"""What report, query and show have in common. Heavy imports wait until one of them runs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import typer

from otel_bridge.cli.filters import GREP_NEEDS_FULL
from otel_bridge.cli.terminal import problem_lines, progress_bar, warn
from otel_bridge.errors import INTERNAL_ERROR, SettingsError

if TYPE_CHECKING:
    from otel_bridge.history.store import History
    from otel_bridge.model import Task
    from otel_bridge.pipeline.workspace import Workspace
    from otel_bridge.reports.filters import Filters
    from otel_bridge.reports.skill_files import SkillFiles
    from otel_bridge.reports.work import Work
    from otel_bridge.settings import Settings

T = TypeVar("T")
SETTINGS = "since until timezone source content strict history state_dir jobs config"


def option(metavar: str, help_text: str, *flags: str) -> object:
    return typer.Option(*flags, metavar=metavar, help=help_text, show_default=False)


def choice(flag: str, given: str, choices: Collection[str]) -> str:
    if (word := given.strip().lower()) not in choices:
        raise SettingsError(f"{flag}: {given!r} is not one of {', '.join(choices)}")
    return word


def settings_of(flags: Mapping[str, Any]) -> "Settings":
    from otel_bridge.settings import resolve

    return resolve({**flags, "zero_egress": True})


class Logs:
    """One command's reading of the logs."""

    def __init__(self, space: "Workspace", filters: "Filters", read: Callable[[], None]) -> None:
        """`read` is called when the reading is over."""
        from otel_bridge.diagnostics import Diagnostics

        self._space, self._filters, self._read = space, filters, read
        self.diagnostics = Diagnostics()

    def ask(self, question: Callable[["Work"], T], by: Collection[str] = ()) -> T:
        """Bring the history up to date, and put a question to it. `by` is what that groups by."""
        from otel_bridge.pipeline.tasks import asked

        return self._run(lambda history: asked(self._space, history, self._filters, question, by))

    def find(self, wanted: str) -> "Task":
        """The trace that an id names."""
        from otel_bridge.pipeline.tasks import found

        return self._run(lambda history: found(self._space, history, self._filters, wanted))

    def _run(self, action: Callable[["History"], T]) -> T:
        from otel_bridge.pipeline.tasks import update

        def answer(history: "History") -> T:
            update(self._space, history, self.diagnostics)
            return action(history)

        try:
            return self._space.run(answer)
        finally:
            self._read()

    def skill_files(self, named: list[str]) -> "SkillFiles":
        from otel_bridge import sources
        from otel_bridge.diagnostics import Diagnostics
        from otel_bridge.ingest.walk import resolved, walk
        from otel_bridge.reports.skill_files import read

        usual = (f for name in sources.names() for f in sources.source(name).skill_folders)
        roots = [*map(resolved, named), *(self._space.named or ()), *map(resolved, usual)]
        # Paths that cannot be read are reported when the logs are.
        return read((found.file for found in walk(roots, Diagnostics())), self.diagnostics)

    def remarks(self, work: "Work") -> list[str]:
        from otel_bridge.diagnostics import NO_CLOCK
        from otel_bridge.pipeline.tasks import concerns
        from otel_bridge.reports.words import counted

        noted = (text for text in self.diagnostics.remarks if not text.endswith(NO_CLOCK))
        remarks = sorted(text for text in noted if concerns(work, text))
        remarks += self._space.lacking
        if unreadable := self.diagnostics.unreadable:
            remarks.append(f"Left out: {counted(unreadable, 'unreadable records')}.")
        if self._space.settings.selection.content == "none":
            remarks.append("Decisions, reasons and other text are withheld by --content none.")
        if "grep" in self._filters and self._space.settings.selection.content != "full":
            remarks.append(GREP_NEEDS_FULL)
        own = "SELECT 1 FROM places WHERE resource IS NULL"
        if "user" in self._filters and "user.name" not in work.resource and work.db.value(own):
            remarks.append(
                "Your own work has a user only if the config file or a replay names one."
            )
        return remarks


@contextmanager
def reading(
    paths: list[str] | None, settings: "Settings", filters: "Filters | None" = None
) -> Iterator[Logs]:
    """Whatever happens inside, unreadable records are named and the exit code says how it went."""
    from otel_bridge.pipeline.controls import Controls
    from otel_bridge.pipeline.workspace import workspace

    with ExitStack() as bar:
        controls = Controls(bar.enter_context(progress_bar(wanted=True)))
        with workspace(paths or None, settings, controls) as space:
            logs = Logs(space, filters or {}, bar.close)
            diagnostics = logs.diagnostics
            try:
                yield logs
            finally:
                warn(*space.warnings, *problem_lines(diagnostics.problems, diagnostics.unreadable))
    crashed = any(INTERNAL_ERROR in problem.cause for problem in diagnostics.problems)
    if crashed or (settings.strict and diagnostics.unreadable):
        raise typer.Exit(1)
