"""Gives a command the options of the settings that it names."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from typing import Annotated, Any

from typer import Argument, Option

from otel_bridge.settings import values
from otel_bridge.settings.table import SETTINGS

Command = Callable[..., None]


def paths_argument(help_text: str) -> object:
    def expand(given: list[str] | None) -> list[str] | None:
        return given and values.paths(given)

    return Argument(metavar="[PATH]...", help=help_text, show_default=False, callback=expand)


_PATHS = "Log files, folders, or - for standard input. Default: the agents' usual folders."
Paths = Annotated[list[str] | None, paths_argument(_PATHS)]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only what went wrong.")]


def _option(name: str) -> object:
    flag, _, metavar = SETTINGS[name].option.removesuffix("...").partition(" ")
    return Option(flag, metavar=metavar or None, help=SETTINGS[name].help, show_default=False)


def _parameter(name: str) -> Parameter:
    """Values stay text, as `settings` parses them in the same way wherever they come from."""
    option = SETTINGS[name].option
    kind: Any = list[str] if option.endswith("...") else str if " " in option else bool
    annotation = Annotated[kind | None, _option(name)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def takes(*names: str) -> Callable[[Command], Command]:
    """Add options for settings, named with spaces between: `@takes("since until config")`.

    The command gets no arguments for them. It calls `resolve(context.params)`.
    """
    return with_parameters([*map(_parameter, " ".join(names).split())])


def with_parameters(added: list[Parameter]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        own = signature(command)

        @wraps(command)
        def run(**given: object) -> None:
            command(**{name: given[name] for name in own.parameters})

        parameters = [*own.parameters.values(), *added]
        run.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
