"""How well each recovery strategy works."""

from collections import Counter, defaultdict
from itertools import pairwise

from otel_bridge.analysis.figures import number, text, total_of, whole
from otel_bridge.reports.amounts import commonest, flag, fraction, weighted
from otel_bridge.reports.document import Column, Figures, Row, Table
from otel_bridge.reports.work import Work

_S = "agentic.strategy."
_REVIEW_BELOW, _REVIEW_AFTER = 0.3, 10
_COLUMNS = (
    *(Column("strategy", "Strategy", "name"), Column("uses", "Uses")),
    Column("success_rate", "Success rate", "rate"),
    Column("mean_attempts", "Mean attempts", "number"),
)
_INSIGHTS = (
    Column("most_effective", "Most effective", "name"),
    Column("needs_review", "Below 30% after 10 uses", "names"),
    Column("failure_chains", "Common failure chains", "names"),
)


def _named(work: Work, event: str) -> list[tuple[int, str, Row]]:
    found = ((one["task"], one["attributes"]) for one in work.events(event))
    return [(task, name, given) for task, given in found if (name := text(given, _S + "name"))]


def sections(work: Work) -> tuple[Table, Figures]:
    totals, tries = _named(work, "agentic.strategy"), _named(work, "agentic.decision")
    uses: defaultdict[str, list[tuple[int | None, float | None, float | None]]] = defaultdict(list)
    for _, name, given in totals:
        rate, attempts = fraction(given, _S + "success_rate"), number(given, _S + "avg_attempts")
        uses[name].append((whole(given, _S + "uses"), rate, attempts))
    # A task's own total already holds its single uses.
    totalled = {(task, name) for task, name, _ in totals}
    for task, name, given in tries:
        if (task, name) not in totalled:
            uses[name].append((1, flag(given, _S + "succeeded"), number(given, _S + "attempts")))
    rows: list[Row] = [
        {
            "strategy": name,
            "uses": total_of(count for count, _, _ in own),
            "success_rate": weighted((rate, count) for count, rate, _ in own),
            "mean_attempts": weighted((attempts, count) for count, _, attempts in own),
        }
        for name, own in sorted(uses.items())
    ]
    rows.sort(key=lambda row: -(row["uses"] or 0))
    rated = [row for row in rows if row["success_rate"] is not None]
    best = max(rated, key=lambda row: row["success_rate"], default=None)
    poor = (
        r for r in rated if (r["uses"] or 0) >= _REVIEW_AFTER and r["success_rate"] < _REVIEW_BELOW
    )
    chains = Counter(
        f"{name} then {following}"
        for (task, name, given), (same, following, _) in pairwise(tries)
        if task == same and flag(given, _S + "succeeded") is False
    )
    values = {
        "most_effective": best["strategy"] if best and best["success_rate"] else None,
        "needs_review": [row["strategy"] for row in poor] if rated else None,
        "failure_chains": commonest(chains),
    }
    return (
        Table("strategies", "Strategy effectiveness", _COLUMNS, rows or None),
        Figures("strategy_insights", "Strategy insights", _INSIGHTS, values),
    )
