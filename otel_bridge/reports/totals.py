"""The figures of a summary, from facts. Every report and every group of a query uses these."""

import math
from collections.abc import Iterable

from otel_bridge.history.facts import Fact, Sums, summed
from otel_bridge.reports.amounts import Results, Spend, dated, ratio
from otel_bridge.reports.calendar import Calendar
from otel_bridge.reports.document import Column, Figures, Row, Table
from otel_bridge.reports.words import counted

TOKENS = Column("tokens", "Tokens", "tokens")
COST = Column("estimated_cost_usd", "Est. cost", "usd")
ESTIMATE = Column("estimated_tokens", "Est. tokens", "estimate", optional=True)
UNKNOWN = Column("unknown", "No outcome", optional=True)
_ESTIMATE_NOTE = "Estimated tokens are the logs' own guesses: in no other total, and not priced."


def _percentile(durations: list[int], share: float) -> float | None:
    """By nearest rank, so it is a duration that some task had."""
    return durations[math.ceil(share * len(durations)) - 1] / 1000 if durations else None


def figures(tasks: Fact, models: Fact, tools: Fact) -> Row:
    results, used, durations = Results.of(tasks), Results.of(tools), sorted(tasks.durations)
    logged = tools.number or tasks.tools_logged or models.tools_logged
    return {
        "tasks": tasks.number,
        "succeeded": tasks.succeeded,
        "failed": tasks.failed,
        "cancelled": tasks.cancelled,
        "skipped": tasks.skipped,
        "unknown": results.outcomes["unknown"],
        "success_rate": results.success_rate,
        **results.durations(),
        "median_duration_ms": _percentile(durations, 0.5),
        "p95_duration_ms": _percentile(durations, 0.95),
        "retries": tasks.retries,
        "tool_calls": tools.number if logged else None,
        **Spend.of(models).full(),
        "estimated_tokens": tasks.estimated_tokens,
        "tool_calls_failed": used.failed,
        "tool_failure_rate": used.failures()["failure_rate"],
        "tool_duration_ms": used.durations()["total_duration_ms"],
        "estimated_lines_added": tools.lines_added,
    }


class Totals:
    def __init__(self) -> None:
        self._sums: Sums[tuple[str, str, str | None, bool]] = Sums()

    def add(self, facts: Iterable[Fact]) -> None:
        for fact in facts:
            self._sums.add((fact.kind, fact.name, fact.detail, dated(fact.time)), fact)

    def each(self, kind: str) -> list[Fact]:
        """The sums of a kind, with no two names or details in one."""
        return [fact for fact in self._sums.values() if fact.kind == kind]

    def of(self, kind: str) -> Fact:
        return summed(self.each(kind))

    def by_name(self, kind: str) -> list[Fact]:
        sums: Sums[str] = Sums()
        for fact in self.each(kind):
            sums.add(fact.name, fact)
        return sorted(sums.values(), key=lambda fact: fact.name)

    def days(self, calendar: Calendar) -> tuple[str | None, str | None]:
        """The first and the last on which a task began or a call was made."""
        facts = [f for kind in ("task", "model", "tools") for f in self.each(kind) if dated(f.time)]
        if not facts:
            return None, None
        first, last = min(fact.time for fact in facts), max(fact.latest for fact in facts)
        return calendar.dates(first).day, calendar.dates(last).day

    def values(self) -> Row:
        return figures(self.of("task"), self.of("model"), self.of("tools"))

    def summary(self) -> Figures:
        columns = (
            Column("tasks", "Tasks"),
            Column("success_rate", "Success rate", "rate"),
            Column("total_duration_ms", "Total duration", "ms"),
            Column("median_duration_ms", "Median task", "ms"),
            TOKENS,
            ESTIMATE._replace(title="Other tokens, est."),
            Column("estimated_cost_usd", "Estimated cost", "usd"),
        )
        values = self.values()
        words = {"unknown": "with no outcome logged"}
        endings = ("succeeded", "failed", "cancelled", "skipped", "unknown")
        note = ", ".join(f"{values[e]:,} {words.get(e, e)}" for e in endings if values[e])
        note = note and f"{note}. Rates count only what succeeded or failed."
        return Figures("summary", "Summary", columns, values, note)

    def by_model(self) -> Table:
        columns = (
            Column("model", "Model", "name"),
            Column("model_calls", "Calls"),
            Column("uncached_input_tokens", "Uncached input"),
            Column("cache_write_tokens", "Cache write"),
            Column("cache_read_tokens", "Cache read"),
            Column("output_tokens", "Output"),
            Column("cache_share", "Cache share", "rate"),
            COST,
            Column("cost_share", "Share of cost", "rate"),
        )
        cost = self.of("model").cost
        rows = [
            {"model": fact.name, **Spend.of(fact).full(), "cost_share": ratio(fact.cost, cost)}
            for fact in self.by_name("model")
        ]
        rows.sort(key=lambda row: (-(row["estimated_cost_usd"] or 0), -(row["tokens"] or 0)))
        note = "Cache share is the part of the input that was read from the cache."
        return Table("models", "Tokens and cost by model", columns, rows or None, note)

    def remarks(self) -> list[str]:
        """What a reader must know before trusting the totals."""
        calls, models, remarks = self.of("model"), self.by_name("model"), []
        if calls.cost is not None:
            remarks.append("Cost is estimated from list prices. It is not an invoice.")
        if unpriced := [m.name for m in models if m.output is not None and m.cost is None]:
            more = f" and {len(unpriced) - 10} more" if len(unpriced) > 10 else ""
            remarks.append(f"Cost leaves out {', '.join(unpriced[:10])}{more}: no price is known.")
        if calls.lower_bound:
            some = counted(calls.lower_bound, "model calls")
            remarks.append(f"The output count of {some} is a lower bound.")
        if calls.output_only:
            some = counted(calls.output_only, "model calls")
            remarks.append(f"No input is logged for {some}, so tokens and cost are too low.")
        if unmetered := calls.number - calls.metered:
            remarks.append(f"No tokens are logged for {counted(unmetered, 'model calls')}.")
        if self.of("task").estimated_tokens is not None:
            remarks.append(_ESTIMATE_NOTE)
        if undated := sum(fact.number for fact in self.each("task") if not dated(fact.time)):
            tasks = counted(undated, "tasks")
            remarks.append(f"No date is logged for {tasks}: in the totals, but in no chart.")
        return remarks
