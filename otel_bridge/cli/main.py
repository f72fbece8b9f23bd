"""The otel-bridge command."""

import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from otel_bridge._version import __version__
from otel_bridge.cli import deliver, demo, doctor, history, log, query, report, setup, show

# Plain help, as drawing it with rich would double the time that it takes.
app = typer.Typer(
    name="otel-bridge",
    rich_markup_mode=None,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"otel-bridge {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn coding agents' local logs into OpenTelemetry.

    \b
    Examples:
      otel-bridge demo
      otel-bridge replay --endpoint http://localhost:4318
    """


app.command("demo")(demo.demo)
app.command("setup")(setup.setup)
app.command("replay")(deliver.replay)
app.command("watch")(deliver.watch)
app.command("send")(deliver.send)
app.command("report")(report.report)
app.command("query")(query.query)
app.command("show")(show.show)
app.add_typer(history.app, name="history")
app.add_typer(log.app, name="log")
app.command("doctor")(doctor.doctor)


def _as_path(argument: str) -> str:
    """Some agents' project folders start with a dash, and would be taken for options."""
    dashed = len(argument) > 2 and argument[0] == "-" and argument[1] != "-"
    return f".{os.sep}{argument}" if dashed and os.access(argument, os.F_OK) else argument


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Ending as for Ctrl-C lets a run remove its copy of standard input.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = list(map(_as_path, sys.argv[1:]))
    # Typer builds every command's options before it looks at the arguments.
    if named := [one for one in app.registered_commands if [one.name] == arguments[:1]]:
        app.registered_commands, app.registered_groups = named, []
    try:
        app(arguments)
    finally:
        # Spares the exit a last collection of everything.
        gc.freeze()
