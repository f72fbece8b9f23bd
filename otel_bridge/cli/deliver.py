"""The commands that deliver: replay, watch and send. Heavy imports wait until one runs."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.filters import filtered, filters_of
from otel_bridge.cli.terminal import explained, progress_bar, warn
from otel_bridge.settings.table import SETTINGS

_REPLAY = [name for name, setting in SETTINGS.items() if setting.option]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Print the long lists too.")]


def _waiting(quiet: bool) -> Callable[[], None]:
    told = quiet

    def waiting() -> None:
        nonlocal told
        if not told:
            warn("Waiting for another run to finish.")
        told = True

    return waiting


def _replay(paths: list[str], flags: Mapping[str, Any]) -> int:
    from otel_bridge.cli.summaries import show
    from otel_bridge.pipeline.controls import Controls
    from otel_bridge.pipeline.replay import replay
    from otel_bridge.settings import resolve

    settings, quiet = resolve(flags), flags["quiet"]
    with progress_bar(not quiet) as progress:
        controls = Controls(progress, _waiting(quiet))
        summary = replay(paths or None, settings, controls, filters_of(flags))
    show(summary, settings, flags["as_json"], quiet, flags["verbose"])
    return summary.exit_code


def _watch(paths: list[str], flags: Mapping[str, Any]) -> int:
    from otel_bridge.cli.watching import keep_watch

    return keep_watch(paths, flags)


def _command(run: Callable[[list[str], Mapping[str, Any]], int], *left_out: str) -> o.Command:
    @o.takes(*(name for name in _REPLAY if name not in left_out))
    def command(
        context: typer.Context,
        paths: o.Paths = None,
        as_json: o.Json = False,
        quiet: o.Quiet = False,
        verbose: Verbose = False,
    ) -> None:
        with explained():
            code = run(paths or [], context.params)
        raise typer.Exit(code)

    return command


# These two say whose work it is here, and filter nothing.
replay = filtered("user", "label")(_command(_replay, "listen"))
replay.__doc__ = """Turn logs into OpenTelemetry and send what is new.

\b
Examples:
  otel-bridge replay --endpoint http://localhost:4318
  otel-bridge replay ~/ai-brain --since 30d --zero-egress --out traces
  otel-bridge replay --session 0c1d7e52 --shift now --endpoint http://localhost:4318
"""

watch = _command(_watch, "shift", "native_names", "query_url", "query_headers")
watch.__doc__ = """Replay, then send each task as it finishes.

\b
Examples:
  otel-bridge watch --endpoint http://localhost:4318
  otel-bridge watch --endpoint http://localhost:4318 --listen 127.0.0.1:4319
"""


@o.takes(
    "endpoint protocol headers zero_egress fallback_dir fallback_limit retry_for resend strict",
    "backend max_age state_dir config",
)
def send(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        o.paths_argument(
            "OTLP JSON Lines files or folders, gzipped or not. Default: the fallback."
        ),
    ] = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Send OTLP files, or the fallback, to an endpoint.

    Files that you name are never changed or deleted.

    \b
    Example:
      otel-bridge send otel-out --endpoint http://localhost:4318
    """
    from otel_bridge.cli.summaries import show
    from otel_bridge.ingest.walk import given_files
    from otel_bridge.pipeline.controls import Controls
    from otel_bridge.pipeline.send import send as send_files
    from otel_bridge.settings import resolve

    with explained(), given_files(paths or []) as roots:
        settings = resolve(context.params, files_too=False)
        summary = send_files(roots, settings, Controls(waiting=_waiting(quiet)))
        show(summary, settings, as_json, quiet, verbose=True)
    raise typer.Exit(summary.exit_code)
