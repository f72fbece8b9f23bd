"""How well each recovery strategy works."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from otel_bridge.reports.amounts import Mean, commonest, flag, fraction, number, plus, text, whole
from otel_bridge.reports.document import Column, Figures, Row, Table
from otel_bridge.reports.view import View

_NAME, _SUCCEEDED = "agentic.strategy.name", "agentic.strategy.succeeded"
_REVIEW_BELOW, _REVIEW_AFTER = 0.3, 10


def trend(now: float | None, before: float | None) -> str | None:
    if now is None or before is None:
        return None
    return "up" if now > before else "down" if now < before else "level"


@dataclass(slots=True)
class _Strategy:
    uses: int | None = None
    success: Mean = field(default_factory=Mean)
    attempts: Mean = field(default_factory=Mean)

    def add(self, uses: int | None, success: float | None, attempts: float | None) -> None:
        self.uses = plus(self.uses, uses)
        self.success.add(success, 1 if uses is None else uses)
        self.attempts.add(attempts, 1 if uses is None else uses)


class Strategies:
    def __init__(self) -> None:
        self._strategies: defaultdict[str, _Strategy] = defaultdict(_Strategy)
        self._chains: Counter[str] = Counter()

    def add(self, view: View) -> None:
        totalled = set()
        for event, _ in view.events["agentic.strategy"]:
            if name := text(given := event.attributes, _NAME):
                totalled.add(name)
                self._strategies[name].add(
                    whole(given, "agentic.strategy.uses"),
                    fraction(given, "agentic.strategy.success_rate"),
                    number(given, "agentic.strategy.avg_attempts"),
                )
        tries = [
            (name, event.attributes)
            for event, _ in view.events["agentic.decision"]
            if (name := text(event.attributes, _NAME))
        ]
        for name, given in tries:
            # The task's own total already holds its single uses.
            if name not in totalled:
                attempts = number(given, "agentic.strategy.attempts")
                self._strategies[name].add(1, flag(given, _SUCCEEDED), attempts)
        for (name, given), (following, _) in pairwise(tries):
            if flag(given, _SUCCEEDED) is False:
                self._chains[f"{name} then {following}"] += 1

    def rows(self) -> list[Row]:
        rows: list[Row] = [
            {
                "strategy": name,
                "uses": strategy.uses,
                "success_rate": strategy.success.value,
                "mean_attempts": strategy.attempts.value,
            }
            for name, strategy in sorted(self._strategies.items())
        ]
        return sorted(rows, key=lambda row: -(row["uses"] or 0))

    def needing_review(self) -> list[str]:
        return [
            row["strategy"]
            for row in self.rows()
            if (row["uses"] or 0) >= _REVIEW_AFTER
            and row["success_rate"] is not None
            and row["success_rate"] < _REVIEW_BELOW
        ]

    def effectiveness(self, before: "Strategies | None" = None) -> Table:
        columns = [
            Column("strategy", "Strategy", "name"),
            Column("uses", "Uses"),
            Column("success_rate", "Success rate", "rate"),
            Column("mean_attempts", "Mean attempts", "number"),
        ]
        rows = self.rows()
        if before:
            columns.append(Column("trend", "Trend", "name"))
            rates = {row["strategy"]: row["success_rate"] for row in before.rows()}
            for row in rows:
                row["trend"] = trend(row["success_rate"], rates.get(row["strategy"]))
        return Table("strategies", "Strategy effectiveness", columns, rows or None)

    def insights(self) -> Figures:
        columns = (
            Column("most_effective", "Most effective", "name"),
            Column("needs_review", "Below 30% after 10 uses", "names"),
            Column("failure_chains", "Common failure chains", "names"),
        )
        rated = [row for row in self.rows() if row["success_rate"] is not None]
        best = max(rated, key=lambda row: row["success_rate"], default=None)
        values = {
            "most_effective": best["strategy"] if best and best["success_rate"] else None,
            "needs_review": self.needing_review() if rated else None,
            "failure_chains": commonest(self._chains),
        }
        return Figures("strategy_insights", "Strategy insights", columns, values)
