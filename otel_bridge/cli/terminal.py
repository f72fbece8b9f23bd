"""Printing. Secrets are masked, text from logs stays text, and errors never become tracebacks."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import typer

from otel_bridge.errors import BridgeError, SettingsError
from otel_bridge.privacy.masking import mask, without_controls

_PROBLEMS_SHOWN = 20


def _masked(text: str) -> str:
    bare = without_controls(text)
    clean = mask(bare)
    return mask(text) if clean == bare else clean


def _masked_inside(value: object) -> object:
    if isinstance(value, dict):
        return {_masked_inside(key): _masked_inside(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_masked_inside, value))
    return _masked(value) if isinstance(value, str) else value


def plain(text: str) -> str:
    """One line with no secret, and no character that a terminal would act on."""
    text = _masked(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(*lines: str) -> None:
    for line in lines:
        typer.echo(plain(line))


def warn(*lines: str) -> None:
    for line in lines:
        typer.echo(plain(line), err=True)


def say_json(value: object, indent: int | None = 2) -> None:
    typer.echo(json.dumps(_masked_inside(value), indent=indent))


def problem_lines(problems: Sequence[object], unreadable: int) -> Iterator[str]:
    """The first problems, and a count of the rest."""
    yield from map(str, problems[:_PROBLEMS_SHOWN])
    if unreadable > _PROBLEMS_SHOWN:
        yield f"... and {unreadable - _PROBLEMS_SHOWN:,} more unreadable records"


@contextmanager
def explained() -> Iterator[None]:
    """Turn what can go wrong into a message and an exit code."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (BridgeError, OSError) as error:
        warn(f"otel-bridge: {error}")
        raise typer.Exit(2 if isinstance(error, SettingsError) else 1) from None
    except KeyboardInterrupt:
        warn("otel-bridge: interrupted. Run the same command to finish.")
        raise typer.Exit(130) from None


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[int, int], None]]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    bar = progress.Progress("Reading", *columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("")

    def update(done: int, total: int) -> None:
        bar.update(task, completed=done, total=total)
        # Started late, as it runs a thread and workers are forked before any.
        bar.start()

    try:
        yield update
    finally:
        bar.stop()
