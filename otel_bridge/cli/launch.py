"""The program's entry point, which lets `log` calls skip the loading of every other command."""

import sys


def main() -> None:
    match sys.argv[1:]:
        case ["log", "subagent" | "metric" | "decision" | "brain" as kind, *arguments]:
            from otel_bridge.cli.log_call import call

            sys.exit(call(kind, arguments))
        case _:
            from otel_bridge.cli import main as commands

            commands.main()
