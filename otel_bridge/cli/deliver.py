"""The commands that deliver: replay, watch and send. Heavy imports wait until one runs."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.terminal import explained, progress_bar, warn


def _waiting(quiet: bool) -> Callable[[], None]:
    told = quiet

    def waiting() -> None:
        nonlocal told
        if not told:
            warn("Waiting for another run to the same destination to finish.")
        told = True

    return waiting


def _replay(paths: list[str], flags: Mapping[str, Any]) -> int:
    from otel_bridge.cli.summaries import show
    from otel_bridge.ingest.walk import given_files
    from otel_bridge.pipeline.outlets import Controls
    from otel_bridge.pipeline.replay import Pass, default_roots
    from otel_bridge.settings import resolve

    settings, quiet = resolve(flags), flags["quiet"]
    with given_files(paths) as roots, progress_bar(not quiet) as progress:
        one = Pass(settings, Controls(progress, _waiting(quiet)), linger=True)
        summary = one.run(roots or default_roots(settings))
    show(summary, settings.ui_url, flags["as_json"], quiet)
    return summary.exit_code


def _watch(paths: list[str], flags: Mapping[str, Any]) -> int:
    from otel_bridge.cli.watching import keep_watch

    return keep_watch(paths, flags)


def _command(run: Callable[[list[str], Mapping[str, Any]], int]) -> Callable[..., None]:
    def command(
        context: typer.Context,
        paths: o.Paths = None,
        endpoint: o.Endpoint = None,
        protocol: o.Protocol = None,
        headers: o.Headers = None,
        out: o.Out = None,
        zero_egress: o.ZeroEgress = None,
        fallback_dir: o.FallbackDir = None,
        retry_for: o.RetryFor = None,
        since: o.Since = None,
        until: o.Until = None,
        source: o.Source = None,
        content: o.Content = None,
        trace_per: o.TracePer = None,
        signals: o.Signals = None,
        dry_run: o.DryRun = False,
        resend: o.Resend = False,
        strict: o.Strict = None,
        settle: o.Settle = None,
        state_dir: o.StateDir = None,
        jobs: o.Jobs = None,
        ui_url: o.UiUrl = None,
        config: o.Config = None,
        as_json: o.Json = False,
        quiet: o.Quiet = False,
    ) -> None:
        with explained():
            code = run(paths or [], context.params)
        raise typer.Exit(code)

    return command


replay = _command(_replay)
replay.__doc__ = """Turn logs into OpenTelemetry and send what is new.

\b
Examples:
  otel-bridge replay --endpoint http://localhost:4318
  otel-bridge replay ~/ai-brain --since 30d --zero-egress --out traces
"""

watch = _command(_watch)
watch.__doc__ = """Replay, then send each task as it finishes.

\b
Example:
  otel-bridge watch --endpoint http://localhost:4318
"""


def send(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="OTLP JSON Lines files or folders, gzipped or not. Default: the fallback.",
            show_default=False,
        ),
    ] = None,
    endpoint: o.Endpoint = None,
    protocol: o.Protocol = None,
    headers: o.Headers = None,
    zero_egress: Annotated[bool | None, typer.Option("--zero-egress", hidden=True)] = None,
    fallback_dir: o.FallbackDir = None,
    retry_for: o.RetryFor = None,
    resend: o.Resend = False,
    strict: o.Strict = None,
    state_dir: o.StateDir = None,
    config: o.Config = None,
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
    from otel_bridge.pipeline.outlets import Controls
    from otel_bridge.pipeline.send import send as send_files
    from otel_bridge.settings import resolve

    with explained(), given_files(paths or []) as roots:
        settings = resolve(context.params, files_too=False)
        summary = send_files(roots, settings, Controls(waiting=_waiting(quiet)))
        show(summary, None, as_json, quiet)
    raise typer.Exit(summary.exit_code)
