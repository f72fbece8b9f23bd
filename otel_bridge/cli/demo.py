"""The demo command."""

from pathlib import Path
from typing import Annotated

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.terminal import explained, say

SAMPLE = Path(__file__).parents[1] / "demo/sample"


@o.takes("endpoint protocol headers backend shift zero_egress retry_for content ui_url")
def demo(
    context: typer.Context,
    out: Annotated[
        str, typer.Option("--out", metavar="DIR", help="Where to put the traces and the report.")
    ] = "otel-bridge-demo",
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Replay an invented sample, with no set-up.

    None of your own logs are read, and nothing is sent unless --endpoint is given.

    \b
    Examples:
      otel-bridge demo
      otel-bridge demo --endpoint http://localhost:4318 --ui-url http://localhost:16686
    """
    from contextlib import closing
    from dataclasses import replace
    from tempfile import TemporaryDirectory

    from otel_bridge.cli.summaries import show
    from otel_bridge.inputs.files import LogFile
    from otel_bridge.pipeline.controls import Controls
    from otel_bridge.pipeline.replay import Replay
    from otel_bridge.pipeline.tasks import prepared_tasks
    from otel_bridge.pipeline.workspace import Workspace
    from otel_bridge.reports import page
    from otel_bridge.settings import Selection, resolve
    from otel_bridge.settings.values import expanded
    from otel_bridge.system.files import write_private

    roots, folder = [LogFile(str(SAMPLE), "sample")], expanded(out)
    traces, report = folder / "traces-demo.jsonl", folder / "report.html"
    # The ledgers are thrown away, so the demo shows the same each time and leaves no state.
    with explained(), TemporaryDirectory() as name:
        settings, scratch = resolve(context.params), Path(name)
        settings = replace(
            settings,
            selection=Selection(content=settings.selection.content),
            signals=("traces",),
            out=scratch / "out",
            state_dir=scratch,
            fallback_dir=scratch,
        )
        with closing(Workspace(roots, settings, Controls(), write_cache=False)) as space:
            summary = Replay(space).run()
            drawn = space.run(lambda history: page(prepared_tasks(space, history)))
        write_private(traces, b"".join(p.read_bytes() for p in sorted(scratch.glob("out/*.jsonl"))))
        write_private(report, drawn.encode())
    summary.deliveries[-1].destination = str(traces)
    for delivery in summary.deliveries:
        # The fallback went with the ledgers; the file has the same spans.
        delivery.kept = 0
        delivery.messages = [text for text in delivery.messages if name not in text]
    show(summary, settings, as_json, quiet, verbose=True)
    if not (as_json or quiet):
        say("", f"Open {report.resolve()} in a browser to see these traces.")
        say("For your own logs: otel-bridge replay --dry-run")
    raise typer.Exit(summary.exit_code)
