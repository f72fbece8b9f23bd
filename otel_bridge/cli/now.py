"""The now command."""

from time import time_ns
from typing import TYPE_CHECKING, Annotated

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.asking import reading, settings_of
from otel_bridge.cli.filters import filtered, filters_of
from otel_bridge.cli.output import File, Output, format_option
from otel_bridge.cli.terminal import explained

if TYPE_CHECKING:
    from otel_bridge.reports.work import Work

_FORMATS = ("text", "markdown", "json", "csv")
Format = Annotated[str | None, format_option(_FORMATS)]


@o.takes("timezone source content settle strict history state_dir jobs config")
@filtered()
def now(
    context: typer.Context,
    paths: o.Paths = None,
    form: Format = None,
    file: File = None,
    as_json: o.Json = False,
) -> None:
    """List the tasks that are running, with their open command and cost so far.

    \b
    Examples:
      otel-bridge now
      otel-bridge now --repo shop --json
    """
    from otel_bridge.reports.now import at_work

    with explained():
        output = Output(file, form, as_json, _FORMATS)
        with reading(paths, settings_of(context.params), filters_of(context.params)) as logs:

            def answer(work: "Work") -> str:
                built = at_work(work, time_ns())
                built.report.remarks += logs.remarks(built.work or work)
                return output.rendered(built, "tasks", every_row=True)

            output.write(logs.ask(answer))
