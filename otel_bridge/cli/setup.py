"""The setup command. Heavy imports wait until it runs."""

from typing import Annotated

import typer
from typer import Option

from otel_bridge.cli import options as o
from otel_bridge.cli.terminal import explained

_TOKEN = "The endpoint's bearer token. OTEL_BRIDGE_TOKEN keeps it out of the list of processes."


@o.takes("endpoint protocol headers backend max_age user labels content signals join listen config")
def setup(
    context: typer.Context,
    token: Annotated[
        str | None,
        Option(
            "--token", metavar="TOKEN", help=_TOKEN, envvar="OTEL_BRIDGE_TOKEN", show_envvar=False
        ),
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Ask nothing.")] = False,
    no_check: Annotated[bool, Option("--no-check", help="Do not test the endpoint.")] = False,
    no_service: Annotated[bool, Option("--no-service", help="Only write the config.")] = False,
    remove: Annotated[bool, Option("--remove", help="Stop and remove the service.")] = False,
) -> None:
    """Write your config file and start the service.

    It asks for what the flags do not give. With no endpoint, it sets up the local history alone.

    \b
    Examples:
      otel-bridge setup
      otel-bridge setup --endpoint https://otel.example.com --user git --label team=web --yes
    """
    from otel_bridge.cli import setting_up

    with explained():
        code = setting_up.remove() if remove else setting_up.set_up(dict(context.params))
    raise typer.Exit(code)
