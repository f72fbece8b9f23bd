"""The commands that need no server: report, query and show. Heavy imports wait until one runs."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from otel_bridge.cli import options as o
from otel_bridge.cli.terminal import explained, problem_lines, say_json, warn
from otel_bridge.errors import SettingsError

if TYPE_CHECKING:
    from otel_bridge.history.store import History
    from otel_bridge.model import Task
    from otel_bridge.pipeline.workspace import Workspace
    from otel_bridge.reports.kinds import Built
    from otel_bridge.reports.skill_files import SkillFiles

T = TypeVar("T")
_READING = "since until source content strict history state_dir jobs config"
_FORMATS = ("text", "markdown", "html", "json")
_SUFFIXES = {".md": "markdown", ".html": "html", ".htm": "html", ".json": "json"}


def _option(metavar: str, help_text: str, *flags: str) -> object:
    return Option(*flags, metavar=metavar, help=help_text, show_default=False)


_KIND = "session (default), weekly, agents, usage, delegation or skills."
_FORMAT = "text, markdown, html or json. Default: by the --output file's ending, else text."
_OUTPUT = "Write here, for the owner only. Default: standard output."
_SKILLS = "Skill files for --kind skills, besides those under PATH and ./.claude. May be repeated."
_OUTCOME = "Only tasks that ended so: success, failed, dead_letter, cancelled, skipped, unknown."
Kind = Annotated[str, _option("KIND", _KIND, "--kind")]
Format = Annotated[str | None, _option("FORMAT", _FORMAT, "--format")]
Output = Annotated[str | None, _option("FILE", _OUTPUT, "--output", "--out", "-o")]
Skills = Annotated[list[str] | None, _option("PATH", _SKILLS, "--skills")]
Types = Annotated[list[str] | None, _option("TYPE", "Only tasks of this type.", "--type")]
Agents = Annotated[list[str] | None, _option("NAME", "Only tasks this agent ran in.", "--agent")]
Outcomes = Annotated[list[str] | None, _option("OUTCOME", _OUTCOME, "--outcome")]
By = Annotated[str | None, _option("GROUP", "Total by agent or by failure pattern.", "--by")]
Id = Annotated[str, Argument(metavar="ID", help="A trace id, the start of one, or a task id.")]


class _Logs:
    """One command's reading of the logs."""

    def __init__(self, work: "Workspace") -> None:
        from otel_bridge.diagnostics import Diagnostics

        self._work, self.settings = work, work.settings
        self.diagnostics = Diagnostics()

    def ask(self, question: Callable[[Iterator["Task"]], T]) -> T:
        """Bring the history up to date, and put a question to its tasks."""
        from otel_bridge.pipeline.tasks import prepared_tasks, update

        def answer(history: "History") -> T:
            update(self._work, history, self.diagnostics)
            return question(prepared_tasks(self._work, history))

        return self._work.run(answer)

    def skill_files(self, named: list[str]) -> "SkillFiles":
        from otel_bridge import sources
        from otel_bridge.diagnostics import Diagnostics
        from otel_bridge.ingest.walk import resolved, walk
        from otel_bridge.reports.skill_files import read

        usual = (f for name in sources.names() for f in sources.source(name).skill_folders)
        roots = [*map(resolved, named), *(self._work.named or ()), *map(resolved, usual)]
        # Paths that cannot be read are reported when the logs are.
        return read((found.file for found in walk(roots, Diagnostics())), self.diagnostics)

    def remarks(self) -> list[str]:
        from otel_bridge.reports.words import counted

        remarks = sorted(self.diagnostics.remarks)
        if unreadable := self.diagnostics.unreadable:
            remarks.append(f"Left out: {counted(unreadable, 'unreadable records')}.")
        if self.settings.selection.content == "none":
            remarks.append("Decisions, reasons and other text are withheld by --content none.")
        return remarks


@contextmanager
def _reading(paths: list[str] | None, flags: Mapping[str, Any]) -> Iterator[_Logs]:
    """Whatever happens inside, unreadable records are named and the exit code says how it went."""
    from otel_bridge.errors import INTERNAL_ERROR
    from otel_bridge.pipeline.controls import Controls
    from otel_bridge.pipeline.workspace import workspace
    from otel_bridge.settings import resolve

    settings = resolve({**flags, "zero_egress": True})
    with workspace(paths or None, settings, Controls()) as work:
        logs = _Logs(work)
        diagnostics = logs.diagnostics
        try:
            yield logs
        finally:
            warn(*work.warnings, *problem_lines(diagnostics.problems, diagnostics.unreadable))
    crashed = any(INTERNAL_ERROR in problem.cause for problem in diagnostics.problems)
    if crashed or (settings.strict and diagnostics.unreadable):
        raise typer.Exit(1)


def _choice(flag: str, given: str, choices: Sequence[str]) -> str:
    if (word := given.strip().lower()) not in choices:
        raise SettingsError(f"{flag}: {given!r} is not one of {', '.join(choices)}")
    return word


def _format(given: str | None, as_json: bool, output: str | None) -> str:
    chosen = None if given is None else _choice("--format", given, _FORMATS)
    if as_json and chosen not in (None, "json"):
        raise SettingsError(f"--json and --format {chosen} ask for different things")
    return "json" if as_json else chosen or _SUFFIXES.get(Path(output or "").suffix.lower(), "text")


def _rendered(built: "Built", form: str) -> str:
    if form == "json":
        return json.dumps(built.report.to_dict(), indent=2) + "\n"
    if form == "html":
        from otel_bridge.reports.formats import html

        return html.render(built)
    from otel_bridge.reports.formats import markdown, text

    return markdown.render(built.report) if form == "markdown" else text.render(built.report)


def _target(output: str | None) -> Path | None:
    if output in (None, "-"):
        return None
    from otel_bridge.settings.values import expanded

    path = expanded(output)
    if path.is_dir():
        raise SettingsError(f"--output: {output} is a folder; name a file")
    return path


@o.takes(_READING)
def report(
    context: typer.Context,
    paths: o.Paths = None,
    kind: Kind = "session",
    form: Format = None,
    output: Output = None,
    skills: Skills = None,
    as_json: o.Json = False,
) -> None:
    """Report on the logs, with no server.

    \b
    Examples:
      otel-bridge report --since 7d
      otel-bridge report --kind usage --format html -o usage.html
    """
    from otel_bridge.files import write_private
    from otel_bridge.reports import slo
    from otel_bridge.reports.kinds import KINDS, Context, build
    from otel_bridge.reports.skill_files import SkillFiles

    with explained():
        kind, form = _choice("--kind", kind, KINDS), _format(form, as_json, output)
        target = _target(output)
        if missing := [name for name in skills or () if not Path(name).exists()]:
            raise SettingsError(f"--skills: there is no {missing[0]}")
        with _reading(paths, context.params) as logs:
            targets, selection = logs.settings.slo, logs.settings.selection
            if kind == "weekly":
                slo.check(targets)
            files = logs.skill_files(skills or []) if kind == "skills" else SkillFiles()
            as_of = selection.until and selection.until - 1
            about = Context(targets, files, as_of, selection.since)
            built = logs.ask(lambda tasks: build(kind, tasks, about))
            built.report.remarks += logs.remarks()
            text = _rendered(built, form)
            if target:
                write_private(target, text.encode())
                warn(f"Wrote {target}")
            else:
                # A document is UTF-8 whatever the terminal is.
                typer.echo(text if form == "text" else text.encode(), nl=False)


def _words(given: list[str] | None) -> frozenset[str]:
    return frozenset(word.strip().casefold() for item in given or () for word in item.split(","))


@o.takes(_READING)
def query(
    context: typer.Context,
    paths: o.Paths = None,
    types: Types = None,
    agents: Agents = None,
    outcomes: Outcomes = None,
    by: By = None,
    as_json: o.Json = False,
) -> None:
    """List or total tasks by date, type, agent and outcome.

    A filter takes several values, with commas or repeated. A task must pass every filter.

    \b
    Examples:
      otel-bridge query --since 7d --outcome failed
      otel-bridge query --by pattern --json
    """
    from otel_bridge.reports import query as queries
    from otel_bridge.reports.formats import text

    with explained():
        by = None if by is None else _choice("--by", by, queries.GROUPINGS)
        for outcome in sorted(_words(outcomes)):
            _choice("--outcome", outcome, queries.OUTCOMES)
        wanted = queries.Filter(_words(types), _words(agents), _words(outcomes))
        with _reading(paths, context.params) as logs:
            answer = logs.ask(lambda tasks: queries.query(tasks, wanted, by))
            answer.remarks += logs.remarks()
            if as_json:
                say_json(answer.to_dict())
            else:
                typer.echo(text.render(answer, most=None), nl=False)


@o.takes(_READING)
def show(
    context: typer.Context,
    wanted: Id,
    paths: o.Paths = None,
    as_json: o.Json = False,
) -> None:
    """Draw one trace as a waterfall, with its critical path.

    \b
    Examples:
      otel-bridge show 3f9c2a71
      otel-bridge show task-001 ~/ai-brain --json
    """
    from otel_bridge.reports.formats import trace
    from otel_bridge.reports.lookup import find

    with explained():
        if not wanted.strip():
            raise SettingsError("ID is empty; otel-bridge query lists the ids")
        with _reading(paths, context.params) as logs:
            task = logs.ask(lambda tasks: find(tasks, wanted.strip()))
            if as_json:
                say_json(trace.as_dict(task))
                return
            screen = trace.Screen(
                width=shutil.get_terminal_size((100, 24)).columns,
                colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"),
                unicode="utf" in (sys.stdout.encoding or "").lower(),
            )
            typer.echo("\n".join(trace.drawn(task, screen)))
