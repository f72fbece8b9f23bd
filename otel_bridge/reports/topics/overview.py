"""The tasks themselves, and their totals."""

import math
from collections import Counter, defaultdict

from otel_bridge.inputs.times import day
from otel_bridge.reports.amounts import Results, Spend, milliseconds, plus, ratio
from otel_bridge.reports.document import Column, Figures, Row, Table
from otel_bridge.reports.view import View
from otel_bridge.reports.words import counted

TOKENS = Column("tokens", "Tokens", "tokens")
COST = Column("estimated_cost_usd", "Est. cost", "usd")
ESTIMATE = Column("estimated_tokens", "Est. tokens", "estimate", optional=True)
UNKNOWN = Column("unknown", "No outcome", optional=True)
_ESTIMATE_NOTE = "Estimated tokens are the logs' own guesses: in no other total, and not priced."

_TASK_COLUMNS = (
    Column("trace_id", "Trace", "trace"),
    Column("started", "Started", "time"),
    Column("project", "Project", "name"),
    Column("name", "Agent or pipeline", "name"),
    Column("type", "Type", "name"),
    Column("outcome", "Outcome", "status"),
    Column("duration_ms", "Duration", "ms"),
    Column("retries", "Retries"),
    Column("errors", "Errors"),
    TOKENS,
    ESTIMATE,
    COST,
    Column("prompt", "Prompt", "prose", optional=True),
)


class Overview:
    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.results = Results()
        self.spend = Spend()
        self.models: defaultdict[str, Spend] = defaultdict(Spend)
        self.types: Counter[str] = Counter()
        self.pipelines: Counter[str] = Counter()
        self.retries: int | None = None
        self.token_estimate: int | None = None
        self.tool_calls: int | None = None
        self.undated = 0
        self._durations: list[float] = []
        self.first: int | None = None
        self.last: int | None = None

    def add(self, view: View) -> None:
        root, row = view.root, view.row()
        self.rows.append(row)
        self.results.add(root)
        for call in view.nodes["model_call"]:
            self.spend.add(call)
            self.models[call.name].add(call)
        if view.type:
            self.types[view.type] += 1
        if view.task.workflow:
            self.pipelines[root.name] += 1
        self.retries = plus(self.retries, view.retries)
        self.token_estimate = plus(self.token_estimate, view.token_estimate)
        self.tool_calls = plus(self.tool_calls, row["tool_calls"])
        if not root.incomplete and (took := milliseconds(root)) is not None:
            self._durations.append(took)
        if view.task.undated:
            self.undated += 1
        else:
            self.first = min(self.first or root.start, root.start)
            self.last = max(self.last or root.start, root.start)

    @property
    def days(self) -> tuple[str | None, str | None]:
        return (day(self.first), day(self.last)) if self.first and self.last else (None, None)

    def percentile(self, share: float) -> float | None:
        """By nearest rank, so it is a duration that some task had."""
        durations = sorted(self._durations)
        return durations[math.ceil(share * len(durations)) - 1] if durations else None

    def values(self) -> Row:
        outcomes = self.results.outcomes
        return {
            "tasks": self.results.count,
            "succeeded": outcomes["success"],
            "failed": outcomes["failed"],
            "cancelled": outcomes["cancelled"],
            "skipped": outcomes["skipped"],
            "unknown": outcomes["unknown"],
            "success_rate": self.results.success_rate,
            **self.results.durations(),
            "median_duration_ms": self.percentile(0.5),
            "p95_duration_ms": self.percentile(0.95),
            "retries": self.retries,
            "tool_calls": self.tool_calls,
            **self.spend.full(),
            "estimated_tokens": self.token_estimate,
        }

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

    def tasks(self) -> Table:
        rows = sorted(self.rows, key=lambda r: (r["started"] or "", r["trace_id"]), reverse=True)
        note = "Newest first. Errors are the failed spans in a task, whatever its own outcome."
        return Table("tasks", "Tasks", _TASK_COLUMNS, rows, note)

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
        rows = [
            {"model": model, **spend.full(), "cost_share": ratio(spend.cost, self.spend.cost)}
            for model, spend in sorted(self.models.items())
        ]
        rows.sort(key=lambda row: (-(row["estimated_cost_usd"] or 0), -(row["tokens"] or 0)))
        note = "Cache share is the part of the input that was read from the cache."
        return Table("models", "Tokens and cost by model", columns, rows or None, note)

    def remarks(self) -> list[str]:
        """What a reader must know before trusting the totals."""
        spend, remarks = self.spend, []
        if spend.cost is not None:
            remarks.append("Cost is estimated from list prices. It is not an invoice.")
        if unpriced := sorted(m for m, s in self.models.items() if s.metered and s.cost is None):
            more = f" and {len(unpriced) - 10} more" if len(unpriced) > 10 else ""
            remarks.append(f"Cost leaves out {', '.join(unpriced[:10])}{more}: no price is known.")
        if spend.lower_bound:
            calls = counted(spend.lower_bound, "model calls")
            remarks.append(f"The output count of {calls} is a lower bound.")
        if unmetered := spend.calls - spend.metered:
            remarks.append(f"No tokens are logged for {counted(unmetered, 'model calls')}.")
        if self.token_estimate is not None:
            remarks.append(_ESTIMATE_NOTE)
        if self.undated:
            tasks = counted(self.undated, "tasks")
            remarks.append(f"No date is logged for {tasks}: in the totals, but in no chart.")
        return remarks
