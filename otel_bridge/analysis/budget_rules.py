"""A budget as Prometheus alert rules."""

import json
import re
from collections.abc import Iterator
from typing import Any

from otel_bridge.analysis.budget import EACH, Budget


def _spent(label: str, selector: str) -> str:
    """Dollars since the month began, in UTC.

    PromQL has no window of a calendar month. So this takes the day that follows each of the last
    31 midnights, and keeps those that are in the same month as the moment of the query.
    """
    day = f"sum by ({label}) (sum_over_time(agentic_cost_usd{{{selector}}}[1d] offset -1d))"
    this_month = "month() == scalar(last_over_time(month()[2s:1s] @ end()))"
    return f"sum_over_time(({day} and on () {this_month})[31d:1d])"


def _selected(label: str, limits: dict[str, float]) -> Iterator[tuple[str, float]]:
    quoted = {name: json.dumps(name, ensure_ascii=False) for name in limits if name != EACH}
    for name, text in quoted.items():
        yield f"{label}={text}", limits[name]
    if EACH in limits:
        # A point whose repository is not known says "unknown".
        others = ['""', *(['"unknown"'] if label == "repo" else []), *quoted.values()]
        yield ", ".join(f"{label}!={text}" for text in others), limits[EACH]


def _alerts(label: str, limits: list[tuple[str, float]], near: float) -> Iterator[dict[str, Any]]:
    who = f"{label} {{{{ $labels.{label} }}}}" if label else "Everyone together"
    for alert, severity, test, verdict in (
        ("BudgetExceeded", "critical", "> {limit}", "more than"),
        ("BudgetNearlySpent", "warning", ">= {near} <= {limit}", f"at least {near:.0%} of"),
    ):
        parts = (
            f"{_spent(label, selector)} {test.format(limit=limit, near=round(limit * near, 6))}"
            for selector, limit in limits
        )
        spent = '${{ $value | printf "%.2f" }}'
        yield {
            "alert": alert,
            "expr": " or ".join(parts),
            "labels": {"severity": severity, "budget": label or "overall"},
            "annotations": {
                "summary": f"{who} has spent {spent} this month, {verdict} the budget."
            },
        }


def rules_file(budget: Budget) -> str:
    """YAML for Prometheus's `rule_files`."""
    import yaml

    rules: list[dict[str, Any]] = []
    if budget.overall is not None:
        rules += _alerts("", [("", budget.overall)], budget.near)
    for key, limits in budget.limits.items():
        # The name that Prometheus gives an OTLP attribute.
        label = re.sub(r"^(?=\d)", "key_", re.sub(r"[^a-zA-Z0-9_]", "_", key))
        rules += _alerts(label, list(_selected(label, limits)), budget.near)
    # Each evaluation reads a month of samples.
    group = {"name": "agentic-budget", "interval": "4m", "rules": rules}
    return yaml.safe_dump({"groups": [group]}, sort_keys=False, width=100, allow_unicode=True)
