"""The history command. Heavy imports wait until it runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import tzinfo
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from otel_bridge.cli import options as o
from otel_bridge.cli.filters import GREP_NEEDS_FULL, filtered, filters_of
from otel_bridge.cli.terminal import explained, problem_lines, progress_bar, say, say_json, warn
from otel_bridge.errors import BridgeError, SettingsError
from otel_bridge.reports.words import counted

if TYPE_CHECKING:
    from otel_bridge.history.forgetting import Forgotten, Unwanted
    from otel_bridge.pipeline.workspace import Workspace
    from otel_bridge.settings import Settings

app = typer.Typer(rich_markup_mode=None)
_PROJECTS_SHOWN = 10


def _text(flag: str, metavar: str, help_text: str) -> object:
    return Option(flag, metavar=metavar, help=help_text, show_default=False)


Paths = Annotated[list[str], o.paths_argument("Logs or OTLP files, folders of them, or -.")]
Own = Annotated[bool, Option("--own", help="This work is yours, so replay may send it.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would happen, and change nothing.")]
User = Annotated[str | None, _text("--user", "NAME", "Whose work it is, where files do not say.")]
Labels = Annotated[list[str] | None, _text("--label", "KEY=VALUE", "A label, in the same way.")]
Before = Annotated[str | None, _text("--before", "WHEN", "Tasks begun before this date or age.")]
Since = Annotated[str | None, _text("--since", "WHEN", "Tasks begun from this date, time or age.")]
Until = Annotated[str | None, _text("--until", "WHEN", "Tasks begun by the end of this date.")]
Source = Annotated[list[str] | None, _text("--source", "NAME", "Only tasks of this source.")]
Archive = Annotated[
    list[str] | None,
    _text("--archive", "PATH", "With --user, take them out of these OTLP files too."),
]
Damaged = Annotated[bool, Option("--damaged", help="Give up what damage has made unreadable.")]


def _settings(context: typer.Context, **instead: object) -> "Settings":
    """An option such as --state-dir counts before the subcommand too."""
    from otel_bridge.settings import resolve

    outer: Mapping[str, Any] = context.parent.params if context.parent else {}
    given = {name: value for name, value in context.params.items() if value is not None}
    return resolve({**outer, **given, **instead, "zero_egress": True})


@contextmanager
def _opened(settings: "Settings") -> Iterator["Workspace"]:
    from otel_bridge.pipeline.controls import Controls
    from otel_bridge.pipeline.workspace import Workspace

    # A history that was turned off can still be looked at and cleared.
    settings = replace(settings, history=True)
    with progress_bar(True) as bar, closing(Workspace(None, settings, Controls(bar))) as space:
        try:
            yield space
        finally:
            warn(*space.warnings)


def _moment(time: int, zone: tzinfo) -> str:
    from otel_bridge.inputs.times import to_datetime

    return to_datetime(time).astimezone(zone).isoformat(timespec="seconds").replace("+00:00", "Z")


def _dates(first: int | None, last: int | None, zone: tzinfo) -> dict[str, str | None]:
    if not (first and last):
        return {"first": None, "last": None}
    return {"first": _moment(first, zone), "last": _moment(last, zone)}


def _days(about: Mapping[str, Any]) -> str:
    if not about["first"]:
        return "no date"
    return " to ".join(dict.fromkeys([about["first"][:10], about["last"][:10]]))


@app.callback(invoke_without_command=True)
@o.takes("timezone state_dir config")
def describe(context: typer.Context, as_json: o.Json = False) -> None:
    """Show what the local history holds, add to it, or forget a part.

    \b
    Examples:
      otel-bridge history
      otel-bridge history add team-archive
      otel-bridge history forget --before 2026-01-01
    """
    if context.invoked_subcommand:
        return
    from otel_bridge.pipeline import history

    with explained():
        settings = _settings(context)
        with _opened(settings) as space:
            shares, path, size = history.shares(space), history.place(space), history.size(space)
    zone = settings.timezone
    first = min((share.first for share in shares if share.first), default=None)
    about: dict[str, Any] = {
        "path": str(path),
        "enabled": settings.history,
        "bytes": size,
        "tasks": sum(share.tasks for share in shares),
        "imported_tasks": sum(share.imported for share in shares),
        **_dates(first, max((share.last or 0 for share in shares), default=None), zone),
        "remarks": space.lacking,
        "sources": {
            s.source: {"tasks": s.tasks, "imported_tasks": s.imported}
            | _dates(s.first, s.last, zone)
            for s in shares
        },
    }
    if as_json:
        say_json(about)
        return
    say(f"History  {path}")
    if not settings.history:
        say("It is turned off, so nothing is added to it.")
    if not shares:
        say("It holds no tasks. report, query and replay fill it when they are given no PATH.")
        return
    say(f"Size     {size / 1e6:,.1f} MB", f"Dates    {_days(about)}")
    width = max(len(share.source) for share in shares)
    for name, part in about["sources"].items():
        imported = f" ({part['imported_tasks']:,} imported)" if part["imported_tasks"] else ""
        label = "" if name != shares[0].source else "Sources"
        say(f"{label:9}{name:{width}}  {counted(part['tasks'], 'tasks')}{imported}, {_days(part)}")


@app.command()
@o.takes("source content strict state_dir jobs config")
def add(
    context: typer.Context,
    paths: Paths,
    own: Own = False,
    user: User = None,
    labels: Labels = None,
    dry_run: DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Add logs or OTLP files to the history.

    They count in every report. replay and watch send them on only with --own here, or
    --include-imported there.

    \b
    Examples:
      otel-bridge history add team-archive
      otel-bridge history add old-laptop/.claude --own
    """
    from otel_bridge.ingest.walk import given_files
    from otel_bridge.pipeline import history
    from otel_bridge.settings import values

    with explained():
        # The flags speak of these files, and the settings' user and labels of this machine.
        settings, flagged = _settings(context, user=None, labels=None), _settings(context)
        if not settings.history:
            raise SettingsError("the history is turned off by the setting history = false")
        whose = values.labels(labels or []) | ({"user.name": flagged.user or ""} if user else {})
        with _opened(settings) as space, given_files(paths) as roots:
            added = history.add(space, roots, own, whose)
        found = added.diagnostics
        warn(*problem_lines(found.problems, found.unreadable), *sorted(found.remarks))
        if not added.readable:
            raise BridgeError("no readable logs, exports or spans of otel-bridge are there")
    tasks = max(added.tasks, 0)
    if as_json:
        counts = {"files": added.files, "unchanged_files": added.unchanged_files}
        left_out = {"unreadable": found.unreadable, "skipped": dict(found.skipped)}
        say_json({"tasks": tasks, **counts, **left_out, "imported": not own, "dry_run": dry_run})
    else:
        unchanged = f" ({added.unchanged_files:,} unchanged)" if added.unchanged_files else ""
        verb = "Would add" if dry_run else "Added"
        say(
            f"{verb} {counted(tasks, 'new tasks')} from {counted(added.files, 'files')}{unchanged}."
        )
        say(*(f"Skipped {reason}: {count:,}" for reason, count in found.skipped.most_common()))
        if tasks and not own:
            say("Imported work is sent on only by replay --include-imported. Use --own for yours.")
    raise typer.Exit(int(added.crashed or bool(settings.strict and found.unreadable)))


def _unwanted(flags: Mapping[str, Any], zone: tzinfo) -> "Unwanted":
    """Only flags count. A date in the config file is meant for reports."""
    from otel_bridge.history.forgetting import Unwanted
    from otel_bridge.settings.values import end_moment, moment

    def when(name: str, read: Callable[[object, tzinfo], int]) -> int | None:
        try:
            return None if flags[name] is None else read(flags[name], zone)
        except ValueError as error:
            raise SettingsError(f"--{name}: {error}") from None

    ends = [end for end in (when("before", moment), when("until", end_moment)) if end is not None]
    filters = filters_of(flags)
    unwanted = Unwanted(when("since", moment), min(ends, default=None), filters)
    if any(len(trace) < 8 for trace in filters.get("trace", ())):
        raise SettingsError("--trace: give at least eight digits of the id")
    if (unwanted == Unwanted()) != flags["damaged"]:
        raise SettingsError(
            "say what to forget, with filters such as --before, --repo, --session or --user, or "
            "else with --damaged"
        )
    if flags["archive"] and unwanted != Unwanted(filters={"user": filters.get("user", ())}):
        raise SettingsError("--archive goes with --user, and with no other filter")
    if unwanted.until is not None and (unwanted.since or 0) >= unwanted.until:
        raise SettingsError("no time lies between those dates")
    return unwanted


def _forgotten_lines(
    gone: "Forgotten", dates: Mapping[str, Any], left: Mapping[str, int], dry_run: bool
) -> Iterator[str]:
    if gone.tasks:
        what = f"{counted(gone.tasks, 'tasks')} in {counted(len(gone.sessions), 'sessions')}"
        yield f"{'Would forget' if dry_run else 'Forgot'} {what}, {_days(dates)}."
    else:
        yield "No task in the history fits. otel-bridge query lists projects and sessions."
    if projects := sorted(gone.projects):
        more = len(projects) - _PROJECTS_SHOWN
        rest = f" and {more:,} more" if more > 0 else ""
        yield f"Projects: {', '.join(projects[:_PROJECTS_SHOWN])}{rest}"
    for name, tasks in left.items():
        what = f"{counted(tasks, 'tasks')} in other folders of the repository {name}"
        yield f"Left: {what}. --repo takes a whole repository."


def _say_given_up(tasks: int, files: Sequence[object], dry_run: bool, as_json: bool) -> None:
    if as_json:
        say_json({"tasks": tasks, "files": [*map(str, files)], "dry_run": dry_run})
    else:
        what = f"{counted(tasks, 'damaged tasks')} and {counted(len(files), 'damaged files')}"
        say(f"{'Would give up' if dry_run else 'Gave up'} {what}.")


@app.command()
@o.takes("timezone content state_dir config")
@filtered()
def forget(
    context: typer.Context,
    before: Before = None,
    since: Since = None,
    until: Until = None,
    only_source: Source = None,
    archive: Archive = None,
    damaged: Damaged = False,
    dry_run: DryRun = False,
    as_json: o.Json = False,
) -> None:
    """Remove tasks from the history for good, even if their logs are read again.

    A task goes if it fits every filter. Logs, and whatever was sent already, are not touched.

    \b
    Examples:
      otel-bridge history forget --before 365d --dry-run
      otel-bridge history forget --repo shop
      otel-bridge history forget --user dev1 --archive team-archive
    """
    from otel_bridge.ingest.walk import given_files
    from otel_bridge.pipeline import history

    with explained():
        settings = _settings(context)
        unwanted = _unwanted(context.params, settings.timezone)
        with _opened(settings) as space, given_files(archive or []) as roots:
            if damaged:
                _say_given_up(*history.accept_loss(space), dry_run, as_json)
                return
            if "grep" in unwanted.filters and settings.selection.content != "full":
                space.warn(GREP_NEEDS_FULL)
            erased = history.erase(space, roots, unwanted.filters.get("user", ()))
            unwanted = replace(unwanted, certain=erased.files > 0)
            gone, left = history.forget(space, unwanted, read_first=settings.history)
    faults = erased.diagnostics
    warn(*problem_lines(faults.problems, faults.unreadable))
    dates = _dates(gone.first, gone.last, settings.timezone)
    if as_json:
        counts = {"tasks": gone.tasks, "sessions": len(gone.sessions), "left": left}
        files = {"rewritten_files": erased.files, "other_files": erased.other_files}
        say_json(
            {**counts, "projects": sorted(gone.projects), **dates, **files, "dry_run": dry_run}
        )
    else:
        if gone.tasks or not erased.files:
            say(*_forgotten_lines(gone, dates, left, dry_run))
        if erased.files:
            verb = "Would take" if dry_run else "Took"
            say(f"{verb} their work out of {counted(erased.files, 'files')} of the archive.")
        elif archive:
            say("Nothing in the archive is theirs. query PATH --by user lists its people.")
        if erased.other_files:
            say(f"Not looked into: {counted(erased.other_files, 'files')} with no OTLP JSON.")
    raise typer.Exit(int(bool(faults.unreadable)))
