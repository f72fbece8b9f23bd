"""The program's entry point, which lets `log` calls skip the loading of every other command."""

import gc
import io
import sys


class _MaskedStream(io.TextIOWrapper):
    """Standard error, where libraries and tracebacks too may quote an argument or a log."""

    def write(self, text: str) -> int:
        from otel_bridge.masking import mask

        super().write(text and mask(text))
        return len(text)


def main() -> None:
    # Importing and reading make many small objects and few cycles, so collect less often.
    gc.set_threshold(50_000, 5, 5)
    if isinstance(sys.stderr, io.TextIOWrapper):
        stream = sys.stderr
        sys.stderr = _MaskedStream(
            stream.buffer, stream.encoding, "backslashreplace", line_buffering=True
        )
    match sys.argv[1:]:
        case ["log", "subagent" | "metric" | "decision" | "brain" as kind, *arguments]:
            from otel_bridge.cli.log_call import call

            sys.exit(call(kind, arguments))
        case _:
            from otel_bridge.cli import main as commands

            commands.main()
