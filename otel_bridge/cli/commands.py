"""Puts the subcommands together, and runs them."""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from otel_bridge._version import __version__
from otel_bridge.errors import UNDER_LAUNCHD

# The module of each. One that has an `app` is a group of commands.
COMMANDS = {
    **{name: name for name in ("demo", "setup")},
    **dict.fromkeys(("replay", "watch", "send"), "deliver"),
    "verify": "verify",
    **{name: name for name in ("report", "query", "show", "now", "history", "log", "doctor")},
}


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"otel-bridge {__version__}")
        raise typer.Exit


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


def application(names: Iterable[str]) -> typer.Typer:
    # Plain help, as drawing it with rich would double the time that it takes.
    app = typer.Typer(
        name="otel-bridge",
        callback=_about,
        rich_markup_mode=None,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in names:
        module = import_module(f"{__package__}.{COMMANDS[name]}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command(name)(getattr(module, name))
    return app


def _as_path(argument: str) -> str:
    """Some agents' project folders start with a dash, and would be taken for options."""
    dashed = len(argument) > 2 and argument[0] == "-" and argument[1] != "-"
    return f".{os.sep}{argument}" if dashed and os.access(argument, os.F_OK) else argument


def run(app: typer.Typer) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Ending as for Ctrl-C lets a run remove its copy of standard input.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(list(map(_as_path, sys.argv[1:])))
    except SystemExit as end:
        # Taking the modules apart would be a twentieth of a question's time. Only workers need it.
        if (
            not end.code
            and sys.argv[1:2] in (["query"], ["report"])
            and "multiprocessing" not in sys.modules
        ):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(0)
        if not (end.code == 2 and os.environ.get(UNDER_LAUNCHD)):
            raise
    finally:
        # Spares the exit a last collection of everything.
        gc.freeze()
