"""The doctor command."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import typer

from otel_bridge.cli import options as o
from otel_bridge.cli.terminal import explained, say, say_json


def _examine(paths: list[str], flags: Mapping[str, Any]) -> dict[str, Any]:
    from otel_bridge.diagnostics import Diagnostics
    from otel_bridge.export.fallback import backlogs
    from otel_bridge.ingest.walk import given_files, usual_places
    from otel_bridge.pipeline.doctor import probe
    from otel_bridge.pipeline.tasks import find_groups
    from otel_bridge.settings import resolve

    settings, diagnostics = resolve(flags), Diagnostics()
    files: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    with given_files(paths) as roots:
        for group in find_groups(roots, settings, diagnostics):
            files[group.source] += len(group.files)
            sizes[group.source] += group.size
    endpoints = [settings.endpoints[s] for s in settings.signals if s in settings.endpoints]
    return {
        "places": paths or list(map(str, usual_places(settings.selection.sources))),
        "logs": {name: {"files": files[name], "bytes": sizes[name]} for name in files},
        "problems": list(map(str, diagnostics.problems)),
        "settings": {
            name.replace("_", "-"): {"value": value, "from": origin}
            for name, (value, origin) in sorted(settings.origins.items())
        },
        "backlog": [
            {"folder": str(backlog.folder), "files": backlog.files, "bytes": backlog.size}
            for backlog in backlogs(settings.fallback_dir)
        ],
        "endpoints": [probe(endpoint)._asdict() for endpoint in endpoints],
        "out": settings.out and str(settings.out),
        "remarks": sorted(set(settings.remarks)),
    }


def _amount(entry: Mapping[str, Any]) -> str:
    return f"{entry['files']:,} file{'s' * (entry['files'] != 1)}, {entry['bytes'] / 1e6:.1f} MB"


def _lines(found: Mapping[str, Any]) -> Iterator[str]:
    yield "Logs"
    yield from (f"  {name:<14}{_amount(entry)}" for name, entry in found["logs"].items())
    if not found["logs"]:
        yield "  none found"
    yield from (f"  looked in     {place}" for place in found["places"])
    yield from (f"  {problem}" for problem in found["problems"])
    yield "Settings"
    for name, entry in found["settings"].items():
        yield f"  {name:<22}{entry['value']}  ({entry['from']})"
    yield "Backlog"
    yield from (f"  {_amount(entry)} in {entry['folder']}" for entry in found["backlog"])
    if not found["backlog"]:
        yield "  empty"
    yield "Destination"
    for entry in found["endpoints"]:
        verdict = "accepts OTLP" if entry["accepts"] else f"does not work: {entry['reply']}"
        yield f"  {entry['url']} ({entry['protocol']}, {entry['signal']}) {verdict}"
        yield from (f"    {advice}" for advice in entry["advice"])
    if found["out"]:
        yield f"  files in {found['out']}"
    yield from found["remarks"]


def doctor(
    context: typer.Context,
    paths: o.Paths = None,
    endpoint: o.Endpoint = None,
    protocol: o.Protocol = None,
    headers: o.Headers = None,
    out: o.Out = None,
    zero_egress: o.ZeroEgress = None,
    fallback_dir: o.FallbackDir = None,
    source: o.Source = None,
    content: o.Content = None,
    signals: o.Signals = None,
    state_dir: o.StateDir = None,
    config: o.Config = None,
    as_json: o.Json = False,
) -> None:
    """Show the logs, settings and backlog, and test the endpoint.

    The test is a request with no data in it. Exits 1 if the endpoint does not take it.

    \b
    Example:
      otel-bridge doctor --endpoint http://localhost:4318
    """
    with explained():
        found = _examine(paths or [], context.params)
    if as_json:
        say_json(found)
    else:
        say(*_lines(found))
    raise typer.Exit(int(not all(entry["accepts"] for entry in found["endpoints"])))
