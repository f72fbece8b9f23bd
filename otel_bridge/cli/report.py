"""The report command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.asking import SETTINGS, choice, option, reading, settings_of
from otel_bridge.cli.filters import filtered, filters_of
from otel_bridge.cli.output import FORMATS, File, Output, format_option
from otel_bridge.cli.terminal import explained, warn
from otel_bridge.errors import SettingsError
from otel_bridge.reports.kinds import KINDS, Context, build

if TYPE_CHECKING:
    from otel_bridge.reports.work import Work
    from otel_bridge.settings import Settings

_MISSED = 4
_FORMATS = (*FORMATS, "prometheus")
_SKILLS = "Skill files for --kind skills, besides those under PATH and ./.claude. May be repeated."
_TABLE = "The table that CSV holds, by its JSON key. Default: the kind's main one."
_CHECK = "Exit 4 if a [budget] or an [slo] target is missed."
Kind = Annotated[str, option("KIND", f"{', '.join(KINDS)}. Default: session.", "--kind")]
Format = Annotated[str | None, format_option(_FORMATS)]
Table = Annotated[str | None, option("KEY", _TABLE, "--table")]
Skills = Annotated[list[str] | None, option("PATH", _SKILLS, "--skills")]
Check = Annotated[bool, typer.Option("--check", help=_CHECK)]


def _alert_rules(settings: "Settings") -> str:
    from otel_bridge.analysis.budget import parse
    from otel_bridge.analysis.budget_rules import rules_file

    if not (budget := parse(settings.budget)):
        raise SettingsError("there are no rules to write, as the config has no [budget] table")
    return rules_file(budget)


def _check_config(settings: "Settings", kind: str, check: bool) -> None:
    """Find mistakes before the logs are read."""
    if check or kind == "weekly":
        from otel_bridge.reports import slo

        slo.check(settings.slo)
    if check or kind == "budget":
        from otel_bridge.analysis.budget import parse

        if not parse(settings.budget) and check and not settings.slo:
            warn("--check has nothing to check: the config has no [budget] and no [slo] table.")


@o.takes(SETTINGS)
@filtered()
def report(
    context: typer.Context,
    paths: o.Paths = None,
    kind: Kind = "session",
    form: Format = None,
    file: File = None,
    table: Table = None,
    skills: Skills = None,
    check: Check = False,
    as_json: o.Json = False,
) -> None:
    """Report on the logs, with no server.

    \b
    Examples:
      otel-bridge report --since 7d
      otel-bridge report --kind usage -o usage.html
      otel-bridge report --kind budget --check
    """
    with explained():
        kind = choice("--kind", kind, KINDS)
        output = Output(file, form, as_json, _FORMATS if kind == "budget" else FORMATS)
        if table and output.form != "csv":
            raise SettingsError("--table is for --format csv; the other formats hold every table")
        if missing := [name for name in skills or () if not Path(name).exists()]:
            raise SettingsError(f"--skills: there is no {missing[0]}")
        settings = settings_of(context.params)
        _check_config(settings, kind, check)
        if output.form == "prometheus":
            if check:
                raise SettingsError("--format prometheus reads no logs, so it cannot --check")
            output.write(_alert_rules(settings))
            return
        with reading(paths, settings, filters_of(context.params)) as logs:
            files = logs.skill_files(skills or []) if kind == "skills" else None
            as_of = settings.selection.until
            about = Context(settings.slo, settings.budget, files, as_of and as_of - 1)

            def answer(work: "Work") -> tuple[str, list[str]]:
                built, misses = build(kind, work, about), list[str]()
                if check:
                    from otel_bridge.reports.checks import missed, unchecked

                    warn(*unchecked(work, about))
                    misses += missed(work, about, built)
                built.report.remarks += logs.remarks(built.work or work)
                return output.rendered(built, table or KINDS[kind]), misses

            rendered, misses = logs.ask(answer)
            output.write(rendered)
            warn(*misses)
    if misses:
        raise typer.Exit(_MISSED)
