"""The program's entry point, which loads only the command that is called."""

import gc
import io
import sys


class _MaskedStream(io.TextIOWrapper):
    """Standard error, where libraries and tracebacks too may quote an argument or a log."""

    def write(self, text: str) -> int:
        from otel_bridge.privacy.masking import mask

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
        case arguments:
            from otel_bridge.cli.commands import COMMANDS, application, run

            if arguments and arguments[0] in COMMANDS:
                app = application(arguments[:1])
            else:
                from otel_bridge.cli.main import app
            run(app)
