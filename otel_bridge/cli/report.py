"""The commands that need no server: report, query and show. Heavy imports wait until one runs."""

import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from otel_bridge.cli import options as o
from otel_bridge.cli.terminal import explained, problem_lines, say_json, warn
from otel_bridge.errors import BridgeError, SettingsError

if TYPE_CHECKING:
    from otel_bridge.inputs.files import LogFile
    from otel_bridge.model import Task
    from otel_bridge.reports.kinds import Built
    from otel_bridge.reports.skill_files import SkillFiles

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

    def __init__(self, flags: Mapping[str, Any]) -> None:
        from otel_bridge.diagnostics import Diagnostics
        from otel_bridge.settings import resolve

        self.settings = resolve({**flags, "zero_egress": True})
        self.diagnostics = Diagnostics()
        self.roots: Sequence[LogFile] = ()

    def tasks(self) -> Iterator["Task"]:
        """Raises BridgeError at the end if there was nothing to read."""
        from otel_bridge.ingest.reading import OUTSIDE_DATES
        from otel_bridge.pipeline.tasks import find_groups, prepared_tasks

        groups = find_groups(self.roots, self.settings, self.diagnostics)
        found = False
        for task in prepared_tasks(groups, self.settings, self.diagnostics):
            found = True
            yield task
        # Sound logs with no task, or none between the dates, are an empty answer and no fault.
        found |= OUTSIDE_DATES in self.diagnostics.skipped
        if not found and (not groups or self.diagnostics.unreadable):
            raise BridgeError(
                "no readable logs were found; otel-bridge doctor shows where it looks"
            )

    def skill_files(self, named: list[str]) -> "SkillFiles":
        from otel_bridge.diagnostics import Diagnostics
        from otel_bridge.ingest.walk import walk
        from otel_bridge.inputs.files import LogFile
        from otel_bridge.reports.skill_files import read

        def files(names: Sequence[str]) -> list[LogFile]:
            return [LogFile(os.path.realpath(name), name) for name in names]

        roots = [*files(named), *self.roots, *files([".claude/skills", ".claude/agents"])]
        # Paths that cannot be read are reported when the logs are.
        return read((found.file for found in walk(roots, Diagnostics())), self.diagnostics)

    def remarks(self) -> list[str]:
        from otel_bridge.reports.words import counted

        remarks = sorted(self.diagnostics.remarks)
        if self.diagnostics.unreadable:
            remarks.append(
                f"Left out: {counted(self.diagnostics.unreadable, 'unreadable records')}."
            )
        if self.settings.selection.content == "none":
            remarks.append("Decisions, reasons and other text are withheld by --content none.")
        return remarks


@contextmanager
def _reading(paths: list[str] | None, flags: Mapping[str, Any]) -> Iterator[_Logs]:
    """Whatever happens inside, unreadable records are named and the exit code says how it went."""
    from otel_bridge.errors import INTERNAL_ERROR
    from otel_bridge.ingest.walk import given_files

    logs = _Logs(flags)
    diagnostics = logs.diagnostics
    try:
        with given_files(paths or []) as logs.roots:
            yield logs
    finally:
        warn(*problem_lines(diagnostics.problems, diagnostics.unreadable))
    crashed = any(problem.cause.startswith(INTERNAL_ERROR) for problem in diagnostics.problems)
    if crashed or (logs.settings.strict and diagnostics.unreadable):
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


def _write_private(path: Path, text: str) -> None:
    """Write a file that only its owner can read, even if it was there before."""
    from otel_bridge.export.files import private_folder

    private_folder(path.parent)
    with open(path, "wb", opener=lambda name, how: os.open(name, how, 0o600)) as file:
        # Not a device or a pipe, whose mode is not ours to change.
        if path.is_file():
            path.chmod(0o600)
        file.write(text.encode())


def report(
    context: typer.Context,
    paths: o.Paths = None,
    kind: Kind = "session",
    form: Format = None,
    output: Output = None,
    skills: Skills = None,
    since: o.Since = None,
    until: o.Until = None,
    source: o.Source = None,
    content: o.Content = None,
    strict: o.Strict = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Report on the logs, with no server.

    \b
    Examples:
      otel-bridge report --since 7d
      otel-bridge report --kind usage --format html -o usage.html
    """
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
            built = build(kind, logs.tasks(), Context(targets, files, as_of, selection.since))
            built.report.remarks += logs.remarks()
            text = _rendered(built, form)
            if target:
                _write_private(target, text)
                warn(f"Wrote {target}")
            else:
                # A document is UTF-8 whatever the terminal is.
                typer.echo(text if form == "text" else text.encode(), nl=False)


def _words(given: list[str] | None) -> frozenset[str]:
    return frozenset(word.strip().casefold() for item in given or () for word in item.split(","))


def query(
    context: typer.Context,
    paths: o.Paths = None,
    since: o.Since = None,
    until: o.Until = None,
    types: Types = None,
    agents: Agents = None,
    outcomes: Outcomes = None,
    by: By = None,
    source: o.Source = None,
    content: o.Content = None,
    strict: o.Strict = None,
    config: o.Config = None,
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
            answer = queries.query(logs.tasks(), wanted, by)
            answer.remarks += logs.remarks()
            if as_json:
                say_json(answer.to_dict())
            else:
                typer.echo(text.render(answer, most=None), nl=False)


def show(
    context: typer.Context,
    wanted: Id,
    paths: o.Paths = None,
    since: o.Since = None,
    until: o.Until = None,
    source: o.Source = None,
    content: o.Content = None,
    strict: o.Strict = None,
    config: o.Config = None,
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
            task = find(logs.tasks(), wanted.strip())
            if as_json:
                say_json(trace.as_dict(task))
                return
            screen = trace.Screen(
                width=shutil.get_terminal_size((100, 24)).columns,
                colour=sys.stdout.isatty() and not os.environ.get("NO_COLOR"),
                unicode="utf" in (sys.stdout.encoding or "").lower(),
            )
            typer.echo("\n".join(trace.drawn(task, screen)))
