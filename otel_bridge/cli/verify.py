"""The verify command. Heavy imports wait until it runs."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from otel_bridge.cli import options as o
from otel_bridge.cli.terminal import explained, say, say_json, warn

if TYPE_CHECKING:
    from otel_bridge.verify.checks import Verification
    from otel_bridge.verify.report import Report

_PATHS = "For --repair, the logs to send from. Default: those that were replayed to this endpoint."
_WAIT = "How long to wait for data that show late. Default: by the backend."
_SAMPLE = 1000


def _repair(check: "Verification", paths: list[str] | None, flags: Mapping[str, Any]) -> int:
    """Replay what is missing as it was replayed before. Returns how many traces went."""
    from otel_bridge.cli.summaries import troubles
    from otel_bridge.pipeline.controls import Controls
    from otel_bridge.pipeline.replay import replay
    from otel_bridge.settings import resolve
    from otel_bridge.verify.replays import inputs_of, recall

    with check.ledger() as ledger:
        inputs = [paths] if paths else inputs_of(ledger)
        earlier = recall(ledger, flags, resolve(flags, files_too=False))
    endpoint, summaries = replace(check.endpoint, read_back=None), []
    for own, runs in earlier:
        settings = resolve(own, files_too=False)
        settings = replace(
            settings,
            selection=replace(settings.selection, since=None, until=None),
            signals=(endpoint.signal,),
            endpoints={endpoint.signal: endpoint},
            include_imported=True,
            repair=frozenset(runs),
        )
        summaries += [replay(one, settings, Controls()) for one in inputs]
    warn(*dict.fromkeys(line for summary in summaries for line in troubles(summary)))
    if any("exclude" in kind for summary in summaries for kind in summary.skipped):
        warn("What exclude holds back is not sent again.")
    return sum(summary.traces for summary in summaries)


def _lines(report: "Report", repair: bool) -> Iterator[str]:
    from otel_bridge.reports.words import counted

    unit = "traces" if report.signal == "traces" else "tasks"
    checked, missing = counted(report.checked_traces, unit), report.missing_traces
    if report.checked_traces < report.delivered_traces:
        checked += f" of {report.delivered_traces:,} (--all checks every one)"
    yield f"Checked    {checked} in {report.backend} at {report.query_url}"
    if report.checked_spans:
        found = report.checked_spans - report.missing_spans
        yield f"Spans      {found:,} of {report.checked_spans:,} found"
    yield f"Tokens     {report.found_tokens:,} of {report.tokens:,} found"
    if report.repaired_traces:
        yield f"Repaired   {counted(report.repaired_traces, unit)} sent again"
    if missing:
        yield f"Missing    all or part of {counted(len(missing), unit)}, from {report.dates}"
        yield from (f"           {trace}" for trace in missing[:3])
    yield from report.advice
    if not missing:
        yield "All that was checked has arrived."
    elif repair:
        yield (
            "That is still missing. If its logs have moved, name them to verify --repair; if it "
            "came from OTLP files, run send again."
        )
        if report.signal == "metrics":
            yield "Delta sums are not sent again where a part of them is there, as that would add."
    else:
        yield "verify --repair sends just that again."


@o.takes(
    "endpoint query_url query_headers protocol headers backend max_age since until timezone",
    "content user labels retry_for zero_egress fallback_dir state_dir config",
)
def verify(
    context: typer.Context,
    paths: Annotated[list[str] | None, o.paths_argument(_PATHS)] = None,
    repair: Annotated[
        bool, Option("--repair", help="Check all, and send what is missing.")
    ] = False,
    every: Annotated[bool, Option("--all", help=f"Check every trace, not {_SAMPLE:,}.")] = False,
    wait: Annotated[float | None, Option("--wait", metavar="SECONDS", min=0, help=_WAIT)] = None,
    as_json: o.Json = False,
) -> None:
    """Check that a backend has what was delivered to it.

    It reads Jaeger, Tempo, Phoenix and Prometheus, and exits 1 if anything is missing.

    \b
    Example:
      otel-bridge verify --endpoint http://localhost:4318 --query-url http://localhost:16686
    """
    from otel_bridge.settings import resolve
    from otel_bridge.verify.checks import Verification

    with explained():
        check = Verification(resolve(context.params, files_too=False))
        report = check.run(None if every or repair else _SAMPLE, wait)
        if repair and report.missing_traces and check.note_missing():
            repaired = _repair(check, paths, context.params)
            check.note_repaired()
            report = replace(check.run(None, wait), repaired_traces=repaired)
        if as_json:
            say_json(asdict(report))
        else:
            say(*_lines(report, repair))
    raise typer.Exit(report.exit_code)
