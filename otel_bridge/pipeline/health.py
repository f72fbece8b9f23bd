"""With metrics on, `watch` says how it is doing, so that a machine that has stopped is noticed."""

import platform
import time
from contextlib import closing, suppress
from pathlib import Path

from otel_bridge.export.client import RetryingClient
from otel_bridge.export.segments import write_file
from otel_bridge.export.spool import backlogs
from otel_bridge.history.activity import Activity
from otel_bridge.otlp.batch import Batch, Item, envelope_for, json_records
from otel_bridge.otlp.signals import SCOPE, Encoding
from otel_bridge.pipeline.summary import Summary
from otel_bridge.pipeline.workspace import Workspace, scope_of

_EVERY = 55.0


class HealthReporter:
    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._last_success: int | None = None
        self._problems: set[object] = set()
        self._unreadable = 0
        self._unknown: set[str] = set()
        self._unpriced: set[str] = set()
        self._told: tuple[float, object] = (0.0, None)
        self._activity = Activity(space.settings.exclude)
        self._file: Path | None = None

    def report(self, summary: Summary) -> None:
        """Take in a pass, and send the figures if they have changed or are a minute old."""
        settings = self._space.settings
        if "metrics" not in settings.signals:
            return
        from otel_bridge.otlp import health

        now = self._space.controls.clock()
        if not any(d.failed or d.unreachable or d.refused_files for d in summary.deliveries):
            self._last_success = now
        # A log that grows tells of its old faults again.
        self._unreadable += summary.unreadable - len(self._problems.intersection(summary.problems))
        self._problems.update(summary.problems)
        self._unknown.update(reason for reason in summary.skipped if "unknown type" in reason)
        self._unpriced.update(summary.unpriced_models)
        backlog = sum(backlog.size for backlog in backlogs(settings.fallback_dir))
        counts = backlog, self._unreadable, len(self._unknown), len(self._unpriced)
        if counts == self._told[1] and time.monotonic() < self._told[0] + _EVERY:
            return
        self._told = time.monotonic(), counts
        machine = health.machine_id(platform.node(), settings.state_dir)
        state = health.Health(self._last_success, *counts)
        seen, settle = self._activity, self._space.settle
        scope = scope_of(settings, imported=False)
        self._space.run(lambda history: seen.update(history, scope, now, settle))
        tasks = seen.running, [*seen.plans.values()]
        gauges = health.measure(state, now, machine, settings.point_labels, *tasks)
        if settings.out:
            self._write(settings.out, self._batch(gauges, "json"))
        down = any(
            d.unreachable or d.unsupported for d in summary.deliveries if d.signal == "metrics"
        )
        if not down and (endpoint := settings.endpoints.get("metrics")):
            # Old news of health is of no use, so it is tried once and never kept.
            with closing(RetryingClient(endpoint, 0, self._space.controls.stop)) as client:
                list(client.send(self._batch(gauges, endpoint.encoding)))

    def _batch(self, gauges: list[dict[str, object]], encoding: Encoding) -> Batch:
        envelope = envelope_for((*self._space.settings.resource.items(), ("service.name", SCOPE)))
        item = Item(envelope, json_records("metrics", encoding, gauges), (), b"", paired=False)
        return Batch("metrics", encoding, [item])

    def _write(self, folder: Path, batch: Batch) -> None:
        """Each report takes the place of the last, or an idle folder would grow by the minute."""
        with suppress(OSError):
            last, self._file = self._file, write_file(folder, "metrics", batch.lines())
            if last:
                last.unlink()
