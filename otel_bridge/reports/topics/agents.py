"""Runs, failures, time and tokens of each agent."""

from otel_bridge.reports.amounts import dollars, ratio
from otel_bridge.reports.document import COST, ESTIMATE, TOKENS, UNKNOWN, Column, Row, Table
from otel_bridge.reports.filters import matcher
from otel_bridge.reports.sums import aliased, endings
from otel_bridge.reports.totals import durations, failures
from otel_bridge.reports.work import Work

_AGENT = Column("agent", "Agent", "name")
_RESULTS = (
    *(Column("runs", "Runs"), Column("failed", "Failed"), UNKNOWN),
    Column("failure_rate", "Failure rate", "rate"),
    *(Column("mean_duration_ms", "Mean time", "ms"), Column("max_duration_ms", "Longest", "ms")),
)
_SUMS = {
    **endings(),
    **{key: f"sum(x.{key})" for key in ("retries", "api_retries", "tokens", "cost", "estimate")},
    **{key: f"{key}(output)" for key in ("avg", "min", "max")},
}


def _rows(work: Work, *by: str) -> list[Row]:
    """With a filter on agents, the other agents' runs are passed over."""
    named = work.db.function(matcher("agent", work.filters.get("agent", ())))
    keys, where = ", ".join(by), f"whole = {'model' not in by} AND {named}(agent)"
    return [
        {
            **{key: sums[key] or None for key in by},
            "runs": sums["runs"],
            **failures(sums),
            "retries": sums["retries"],
            "api_retries": sums["api_retries"],
            **durations(sums),
            "tokens": sums["tokens"],
            "estimated_cost_usd": dollars(sums["cost"]),
            "estimated_tokens": sums["estimate"],
            "mean_output_tokens": ratio(sums["avg"], 1),
            "min_output_tokens": sums["min"],
            "max_output_tokens": sums["max"],
        }
        for sums in work.select(f"{keys}, {aliased(_SUMS)}", "runs", where, f"GROUP BY {keys}")
    ]


def usage(work: Work) -> Table:
    columns = (_AGENT, *_RESULTS, Column("retries", "Retries"), TOKENS, ESTIMATE, COST)
    rows = sorted(_rows(work, "agent"), key=lambda row: -row["runs"])
    note = "An agent's time includes its subagents'; its tokens and cost do not."
    return Table("agents", "Agent usage", columns, rows or None, note)


def by_model(work: Work) -> Table:
    output = Column("mean_output_tokens", "Mean output", "tokens")
    columns = (_AGENT, Column("model", "Model", "name"), *_RESULTS, output, TOKENS, ESTIMATE, COST)
    rows = _rows(work, "agent", "model")
    rows.sort(key=lambda row: (-(row["failure_rate"] or 0), -row["runs"]))
    note = "Highest failure rate first. A run that called two models counts under both."
    return Table("agent_models", "Agents by model", columns, rows or None, note)
