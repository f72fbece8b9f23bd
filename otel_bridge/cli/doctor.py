"""The doctor command."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.deliver import Verbose
from otel_bridge.cli.terminal import explained, say, say_json

_IN_EDITOR = re.compile(r"(?<=[\\/]User)[\\/](?:global|workspace)Storage\b.*")


def _amount(entry: Mapping[str, Any]) -> str:
    return f"{entry['files']:,} file{'s' * (entry['files'] != 1)}, {entry['bytes'] / 1e6:.1f} MB"


def _lines(found: Mapping[str, Any], verbose: bool) -> Iterator[str]:
    yield "Logs"
    yield from (f"  {name:<14}{_amount(entry)}" for name, entry in found["logs"].items())
    if not found["logs"]:
        yield "  none found"
    if verbose or not found["logs"]:
        # An editor has a dozen places in its folder, which is named once.
        places = found["places"] if verbose else (_IN_EDITOR.sub("", p) for p in found["places"])
        yield from (f"  looked in     {place}" for place in dict.fromkeys(places))
    yield from (f"  {problem}" for problem in found["problems"])
    if found["unpriced_models"]:
        yield "Prices"
        yield f"  None is known for {', '.join(found['unpriced_models'])}. Add to the config file:"
        yield from (f"    {line}".rstrip() for line in found["prices_to_paste"].splitlines())
    yield "Settings"
    for name, entry in found["settings"].items():
        if verbose or entry["from"] != "default":
            yield f"  {name:<21} {entry['value']}  ({entry['from']})"
    if not verbose:
        yield "  --verbose also lists the defaults, and each place that is searched for logs"
    yield "Backlog"
    for entry in found["backlog"]:
        refused = " (refused, and set aside)" * entry["refused"]
        yield f"  {_amount(entry)} in {entry['folder']}{refused}"
    if not found["backlog"]:
        yield "  empty"
    yield "Destination"
    for entry in found["endpoints"]:
        verdict = "accepts OTLP" if entry["accepts"] else f"does not work: {entry['reply']}"
        yield f"  {entry['url']} ({entry['protocol']}, {entry['signal']}) {verdict}"
        yield from (f"    {advice}" for advice in entry["advice"])
    if found["out"]:
        yield f"  files in {found['out']}"
    service = found["service"]
    state = "running" if service["running"] else "installed, but not running"
    yield "Service"
    yield f"  {state} ({service['path']})" if service["installed"] else "  not installed"
    last = found["last_delivered"]
    yield f"  last delivered {last}" if last else "  no delivery is on record"
    yield f"  this machine is {found['machine']} in health metrics"
    yield from found["remarks"]


@o.takes(
    "endpoint protocol headers out zero_egress fallback_dir source content signals history",
    "backend max_age state_dir config",
)
def doctor(
    context: typer.Context,
    paths: o.Paths = None,
    as_json: o.Json = False,
    verbose: Verbose = False,
) -> None:
    """Show the logs, settings and backlog, and test the endpoint.

    The test is a request with no data in it. Exits 1 if the endpoint does not take it.

    \b
    Example:
      otel-bridge doctor --endpoint http://localhost:4318
    """
    from otel_bridge.pipeline.checkup import examine
    from otel_bridge.settings import resolve

    with explained():
        found = examine(paths or None, resolve(context.params))
    if as_json:
        say_json(found)
    else:
        say(*_lines(found, verbose))
    raise typer.Exit(int(not all(entry["accepts"] for entry in found["endpoints"])))
