"""The figures of a summary, from sums. Every report and every group of a query uses these."""

import math
from collections.abc import Iterator

from otel_bridge.analysis.figures import Spending
from otel_bridge.reports.amounts import dollars, ratio, success_rate
from otel_bridge.reports.calendar import ALWAYS
from otel_bridge.reports.document import COST, ESTIMATE, TOKENS, Column, Figures, Row, Table
from otel_bridge.reports.sums import OUTCOMES
from otel_bridge.reports.words import counted
from otel_bridge.reports.work import Work
from otel_bridge.system.database import decoded

_SUMMARY = (
    Column("tasks", "Tasks"),
    Column("estimated_cost_usd", "Estimated cost", "usd"),
    Column("estimated_cost_per_task_usd", "Cost a task", "usd", optional=True),
    *(TOKENS, ESTIMATE._replace(title="Other tokens, est.")),
    Column("total_duration_ms", "Total duration", "ms"),
    Column("median_duration_ms", "Median task", "ms"),
    Column("tool_failure_rate", "Tool error rate", "rate", optional=True),
)
_MODELS = (
    *(Column("model", "Model", "name"), Column("model_calls", "Calls")),
    Column("uncached_input_tokens", "Uncached input"),
    *(Column("cache_write_tokens", "Cache write"), Column("cache_read_tokens", "Cache read")),
    *(Column("output_tokens", "Output"), Column("cache_share", "Cache share", "rate")),
    *(COST, Column("cost_share", "Share of cost", "rate")),
)
_CAVEATS = (
    ("lower_bounds", "model calls", "The tokens of {} are a lower bound."),
    ("output_only", "model calls", "No input is logged for {}, so tokens and cost are too low."),
    ("unmetered", "model calls", "No tokens are logged for {}."),
    ("undated", "tasks", "No date is logged for {}: in the totals, but in no chart."),
)
_LISTED = ("project", "repo", "branch", "model", "tool", "stage", "agent", "user")
_ESTIMATE_NOTE = "Estimated tokens are the logs' own guesses: in no other total, and not priced."


def outcomes(sums: Row, prefix: str = "") -> Row:
    counts = {key: sums[prefix + key] or 0 for key in OUTCOMES}
    counts["unknown"] = (sums[prefix + "runs"] or 0) - sum(counts.values())
    rate = success_rate(counts["succeeded"], counts["failed"], counts["unknown"])
    return counts | {"success_rate": rate}


def failures(sums: Row, prefix: str = "") -> Row:
    ended = outcomes(sums, prefix)
    rate, judged = ended["success_rate"], (sums[prefix + "runs"] or 0) - ended["unknown"]
    return {
        "failed": ended["failed"] if judged > ended["running"] else None,
        "unknown": ended["unknown"],
        "failure_rate": None if rate is None else round(1 - rate, 6),
    }


def durations(sums: Row) -> Row:
    return {
        "total_duration_ms": ratio(sums["duration"], 1000),
        "mean_duration_ms": ratio(sums["duration"], (sums["timed"] or 0) * 1000),
        "max_duration_ms": ratio(sums["longest"], 1000),
        "duration_estimated": bool(sums["estimated"]) if sums["timed"] else None,
    }


def _spent(sums: Row) -> Row:
    spent = Spending._make(sums[key] for key in Spending._fields)
    return {
        "model_calls": spent.calls or None,
        "input_tokens": spent.input,
        "uncached_input_tokens": spent.uncached,
        "cache_write_tokens": spent.cache_write,
        "cache_read_tokens": spent.cache_read,
        "output_tokens": spent.output,
        "cache_share": ratio(spent.cache_read, spent.input),
        "tokens": spent.tokens,
        "estimated_cost_usd": dollars(spent.cost),
    }


def figures(sums: Row) -> Row:
    took = sorted(decoded(f"[{sums['durations'] or ''}]"))
    tools, tasks = failures(sums, "tool_"), sums["tasks"] or 0
    return {
        "tasks": tasks,
        **outcomes(sums),
        **durations(sums),
        # By nearest rank, so each is a duration that some task had.
        **{
            key: took[math.ceil(share * len(took)) - 1] / 1000 if took else None
            for key, share in (("median_duration_ms", 0.5), ("p95_duration_ms", 0.95))
        },
        "retries": sums["retries"],
        "tool_calls": sums["tool_runs"] if sums["logs_tools"] else None,
        **_spent(sums),
        "estimated_tokens": sums["estimate"],
        "tool_calls_failed": tools["failed"],
        "tool_failure_rate": tools["failure_rate"],
        "tool_duration_ms": ratio(sums["tool_duration"], 1000),
        "estimated_lines_added": sums["lines_added"],
        "estimated_cost_per_task_usd": dollars(ratio(sums["task_cost"], sums["costed"])),
        "duration_per_task_ms": ratio(sums["duration"], min(tasks, sums["timed"] or 0) * 1000),
    }


def of_pipelines(work: Work) -> bool:
    """An agent's turn succeeds just by ending, so only pipelines are shown a success rate."""
    return bool(work.total["tasks"]) and work.total["pipelines"] == work.total["tasks"]


def summary(work: Work) -> Figures:
    values, judged = figures(work.total), of_pipelines(work)
    words = {"unknown": "with no outcome logged"} | ({} if judged else {"succeeded": "completed"})
    note = ", ".join(
        f"{values[e]:,} {words.get(e, e)}" for e in (*OUTCOMES, "unknown") if values[e]
    )
    meaning = "Rates count only what succeeded or failed."
    if not judged:
        meaning = "Completed does not mean that the work was right." * bool(values["succeeded"])
    columns = (*_SUMMARY, *[Column("success_rate", "Success rate", "rate")] * judged)
    return Figures("summary", "Summary", columns, values, note and f"{note}. {meaning}".strip())


def by_model(work: Work) -> Table:
    cost = work.total["cost"]
    rows = [
        {"model": sums["group"][0], **_spent(sums), "cost_share": ratio(sums["cost"], cost)}
        for sums in work.sums("model")
        if sums["calls"] is not None
    ]
    rows.sort(key=lambda row: (-(row["estimated_cost_usd"] or 0), -(row["tokens"] or 0)))
    note = "Cache share is the part of the input that was read from the cache."
    return Table("models", "Tokens and cost by model", _MODELS, rows or None, note)


def _asked(work: Work) -> Iterator[str]:
    """An empty answer most often comes of a mistyped name, or of 3m taken for months."""
    edges = zip(("starts", "ends"), work.window, ALWAYS, strict=True)
    said = [
        f"{word} at {work.calendar.local(at):%Y-%m-%d %H:%M}" for word, at, no in edges if at != no
    ]
    if said:
        yield f"The period {' and '.join(said)} ({work.calendar.zone})."
    if named := [name for name in _LISTED if name in work.filters]:
        yield f"A filter takes a whole name, as query --by {named[0]} lists them."


def remarks(work: Work) -> list[str]:
    """What a reader must know before trusting the totals."""
    total = work.total
    found = [] if total["tasks"] or total["calls"] else [*_asked(work)]
    if total["cost"] is not None:
        found.append("Cost is estimated from list prices. It is not an invoice.")
    if total["unpriced"] is not None:
        models = sorted(set(total["unpriced"].split(",")))
        more = f" and {len(models) - 10} more" if len(models) > 10 else ""
        found.append(f"Cost leaves out {', '.join(models[:10])}{more}: no price is known.")
    found += [say.format(counted(total[key], unit)) for key, unit, say in _CAVEATS if total[key]]
    if (timed := total["timed"]) and (left := total["runs"] - timed):
        found.append(f"Durations leave out {counted(left, 'tasks')} whose length is not logged.")
    return found + [_ESTIMATE_NOTE] * (total["estimate"] is not None)
