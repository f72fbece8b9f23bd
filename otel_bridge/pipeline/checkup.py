"""What `doctor` finds out. It changes nothing."""

import platform
import time
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from otel_bridge import service
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import BridgeError, HistoryError
from otel_bridge.export.ledger_file import delivery_mark, folder_ledger, ledger_paths
from otel_bridge.export.spool import REFUSED, backlogs
from otel_bridge.history.catalog import NOT_A_LOG
from otel_bridge.history.store import NAME, History
from otel_bridge.ingest.walk import usual_places
from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import Usage
from otel_bridge.otlp.health import machine_id
from otel_bridge.pipeline.controls import Controls
from otel_bridge.pipeline.tasks import prepared_tasks, update
from otel_bridge.pipeline.workspace import Paths, Workspace, workspace
from otel_bridge.settings import Settings
from otel_bridge.verify.probe import probe

# Of logs that are not in the history yet. To read a year of them would take minutes.
_MOST_READ = 100 * 10**6
_UNPRICED = "SELECT DISTINCT model FROM runs WHERE NOT whole AND output NOT NULL AND cost IS NULL"


def _recall(space: Workspace, history: History, diagnostics: Diagnostics) -> set[str]:
    """Pass over the sound files that the lasting history has, and return its unpriced models."""
    path = space.settings.state_dir / NAME
    if space.named is not None or not space.settings.history or not path.exists():
        return set()
    try:
        with closing(History(path)) as lasting:
            files = lasting.catalog.known(unfinished=())
            models = [model for (model,) in lasting.db.query(_UNPRICED)]
    except HistoryError as error:
        diagnostics.remark(f"The history {path} cannot be used: {error}.")
        return set()
    history.catalog.restore([(*file[:5], file[5] and file[6], file[6]) for file in files])
    # The user may have given them a price since.
    return {model for model in models if space.prices.cost(model, Usage(), time.time_ns()) is None}


def _logs(space: Workspace, history: History) -> dict[str, Any]:
    diagnostics = Diagnostics()
    unpriced = _recall(space, history, diagnostics)
    with suppress(BridgeError):
        update(space, history, diagnostics)
    if space.controls.stop.is_set():
        diagnostics.remark(
            "Not all logs were searched for faults and unpriced models. After otel-bridge report "
            "has added them to the history, doctor covers them all."
        )
    calls = (node for task in prepared_tasks(space, history) for node in task.root.walk())
    unpriced |= {call.name for call in calls if call.usage and call.cost is None}
    return {
        "logs": {
            name: {"files": count, "bytes": size}
            for name, (count, size) in history.catalog.by_source().items()
            if name != NOT_A_LOG and name in space.settings.selection.sources
        },
        "problems": list(map(str, diagnostics.problems)),
        "unpriced_models": sorted(unpriced),
        "prices_to_paste": space.prices.lines_to_paste(unpriced),
        "remarks": sorted(diagnostics.remarks.union(space.warnings)),
    }


def _last_delivered(settings: Settings) -> str | None:
    endpoints = settings.endpoints.values()
    ledgers = [path for one in endpoints for path in ledger_paths(one, settings.state_dir)]
    if settings.out and not ledgers:
        ledgers = [folder_ledger(settings.out, signal) for signal in settings.signals]
    times = [mark.stat().st_mtime_ns for mark in map(delivery_mark, ledgers) if mark.exists()]
    return f"{to_datetime(max(times)):%Y-%m-%dT%H:%M:%SZ}" if times else None


def examine(paths: Paths, settings: Settings) -> dict[str, Any]:
    def progress(done: int, total: int) -> None:
        if _MOST_READ < done < total:
            controls.stop.set()

    controls = Controls(progress)
    with (
        workspace(paths, replace(settings, dry_run=True), controls) as space,
        closing(History(None)) as history,
    ):
        logs = _logs(space, history)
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
        or machine_id(platform.node(), settings.state_dir),
    }
