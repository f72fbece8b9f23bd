"""The whole otel-bridge command."""

from otel_bridge.cli.commands import COMMANDS, application

app = application(COMMANDS)
