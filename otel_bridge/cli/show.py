"""The show command."""

import json
import os
import shutil
import sys
from typing import Annotated

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.asking import SETTINGS, reading, settings_of
from otel_bridge.cli.filters import filtered, filters_of
from otel_bridge.cli.output import File, Output, format_option
from otel_bridge.cli.terminal import explained
from otel_bridge.errors import SettingsError

_FORMATS = ("text", "html", "json")
_ID = "A trace id or a session id, the start of one, a task id, or last."
Id = Annotated[str, typer.Argument(metavar="ID", help=_ID)]
Format = Annotated[str | None, format_option(_FORMATS)]


@o.takes(SETTINGS)
@filtered()
def show(
    context: typer.Context,
    wanted: Id,
    paths: o.Paths = None,
    form: Format = None,
    file: File = None,
    as_json: o.Json = False,
) -> None:
    """Say where a trace's time and money went, and draw it as a waterfall.

    \b
    Examples:
      otel-bridge show last
      otel-bridge show 3f9c2a71 --content full -o trace.html
      otel-bridge show task-001 ~/ai-brain --json
    """
    from otel_bridge.reports.calendar import Calendar
    from otel_bridge.reports.formats import trace

    with explained():
        if not wanted.strip():
            raise SettingsError("ID is empty; otel-bridge query lists the ids")
        output, settings = Output(file, form, as_json, _FORMATS), settings_of(context.params)
        with reading(paths, settings, filters_of(context.params)) as logs:
            task = logs.find(wanted.strip())
            if output.form == "json":
                output.write(json.dumps(trace.as_dict(task), indent=2) + "\n")
            elif output.form == "html":
                from otel_bridge.reports.formats import html

                output.write(html.render_trace(task, Calendar(settings.timezone)))
            else:
                screen = trace.Screen(
                    width=shutil.get_terminal_size((100, 24)).columns,
                    colour=not (output.is_file or os.environ.get("NO_COLOR"))
                    and sys.stdout.isatty(),
                    unicode=output.is_file or "utf" in (sys.stdout.encoding or "").lower(),
                    zone=settings.timezone,
                )
                output.write("\n".join(trace.drawn(task, screen)) + "\n")
