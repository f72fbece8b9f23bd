"""What `doctor` finds out. It changes nothing."""

import socket
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from otel_bridge import service
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import BridgeError
from otel_bridge.export.ledger import Ledger
from otel_bridge.export.spool import REFUSED, backlogs
from otel_bridge.export.tenants import with_tenant
from otel_bridge.history.catalog import NOT_A_LOG
from otel_bridge.history.store import History
from otel_bridge.ingest.walk import usual_places
from otel_bridge.inputs.times import to_datetime
from otel_bridge.otlp.health import machine_id
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.doctor import probe
from otel_bridge.pipeline.tasks import prepared_tasks, update
from otel_bridge.pipeline.workspace import Paths, Workspace, workspace
from otel_bridge.settings import Settings


def _logs(work: Workspace, history: History) -> dict[str, Any]:
    diagnostics = Diagnostics()
    with suppress(BridgeError):
        update(work, history, diagnostics)
    calls = (node for task in prepared_tasks(work, history) for node in task.root.walk())
    unpriced = sorted({call.name for call in calls if call.usage and call.cost is None})
    return {
        "logs": {
            name: {"files": count, "bytes": size}
            for name, (count, size) in history.catalog.by_source().items()
            if name != NOT_A_LOG and name in work.settings.selection.sources
        },
        "problems": list(map(str, diagnostics.problems)),
        "unpriced_models": unpriced,
        "prices_to_paste": work.prices.lines_to_paste(unpriced) if unpriced else "",
        "remarks": sorted(diagnostics.remarks.union(work.warnings)),
    }


def _give_up() -> None:
    raise BridgeError("another run has the ledger")


def _last_delivered(settings: Settings) -> str | None:
    times = []
    for endpoint in settings.endpoints.values():
        path = settings.ledger_path(with_tenant(endpoint, settings.state_dir, claim=False))
        if path.exists():
            with suppress(BridgeError), closing(Ledger(path, waiting=_give_up)) as ledger:
                times.append(ledger.get("delivered at") or 0)
    return f"{to_datetime(max(times)):%Y-%m-%dT%H:%M:%SZ}" if any(times) else None


def examine(paths: Paths, settings: Settings) -> dict[str, Any]:
    with workspace(paths, replace(settings, dry_run=True), Controls()) as work:
        logs = work.run(lambda history: _logs(work, history))
    endpoints = [settings.endpoints[s] for s in settings.signals if s in settings.endpoints]
    return {
        "places": list(map(str, paths or usual_places(settings.selection.sources))),
        **logs,
        "settings": {
            name.replace("_", "-"): {"value": value, "from": origin}
            for name, (value, origin) in sorted(settings.origins.items())
        },
        "backlog": [
            {
                "folder": str(folder),
                "files": files,
                "bytes": size,
                "refused": folder.name == REFUSED,
            }
            for folder, files, size in backlogs(settings.fallback_dir)
        ],
        "endpoints": [probe(endpoint)._asdict() for endpoint in endpoints],
        "out": settings.out and str(settings.out),
        "service": service.status()._asdict(),
        "last_delivered": _last_delivered(settings),
        "machine": settings.labels.get("machine")
        or machine_id(socket.gethostname(), settings.state_dir),
    }
