"""The objectives that the config file's [slo] table can set targets for."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from otel_bridge.errors import SettingsError
from otel_bridge.reports.document import Column, Row, Table, Unit
from otel_bridge.reports.words import NOT_RECORDED


class Objective(NamedTuple):
    title: str
    bound: str
    unit: Unit = "rate"


OBJECTIVES = {
    "task_success_rate": Objective("Task success rate", "at least"),
    "dispatch_success_rate": Objective("Dispatch success rate", "at least"),
    "tool_success_rate": Objective("Tool success rate", "at least"),
    "floor_compliance_rate": Objective("Delegation floor met or justified", "at least"),
    "first_attempt_pass_rate": Objective("First-attempt pass rate", "at least"),
    "fallback_rate": Objective("Fallback rate", "at most"),
    "retry_rate": Objective("Dispatch retry rate", "at most"),
    "rollback_rate": Objective("Fan-outs rolled back", "at most"),
    "p95_task_seconds": Objective("95th percentile task, in seconds", "at most", "number"),
    "weekly_cost_usd": Objective("Estimated cost", "at most", "usd"),
}


def check(targets: Mapping[str, float]) -> None:
    """Raise SettingsError for a target that would otherwise be silently meaningless."""
    for key, target in targets.items():
        if key not in OBJECTIVES:
            raise SettingsError(f"[slo] {key}: not an objective; use {', '.join(OBJECTIVES)}")
        if OBJECTIVES[key].unit == "rate" and not 0 <= target <= 1:
            raise SettingsError(f"[slo] {key}: a rate is from 0 to 1, such as 0.98 for 98%")
        if not math.isfinite(target) or target < 0:
            raise SettingsError(f"[slo] {key}: {target} is not a number of 0 or more")


def table(targets: Mapping[str, float], actuals: Mapping[str, float | None]) -> Table:
    columns = (
        Column("title", "Objective", "name"),
        # With no target beside it, "at least" would be read as a part of the actual figure.
        *[Column("bound", "Bound", "name")] * bool(targets),
        Column("target", "Target", "varies", absent="not set"),
        Column("actual", "Actual", "varies"),
        Column("status", "Status", "status", absent=""),
    )
    rows: list[Row] = []
    for key, objective in OBJECTIVES.items():
        target, actual, status = targets.get(key), actuals[key], None
        if target is not None and actual is None:
            status = NOT_RECORDED
        elif target is not None and actual is not None:
            met = actual >= target if objective.bound == "at least" else actual <= target
            status = "met" if met else "missed"
        if target is not None or actual is not None:
            values = {"target": target, "actual": actual, "status": status}
            rows.append({"objective": key, **objective._asdict(), **values})
    rows.sort(key=lambda row: row["target"] is None)
    note = "" if targets else "Set targets in the [slo] table of otel-bridge.toml."
    return Table("slos", "Service levels", columns, rows or None, note)
