"""Runs, failures, time and tokens of each agent."""

from collections import defaultdict
from dataclasses import dataclass, field

from otel_bridge.model import Node
from otel_bridge.reports.amounts import Results, Spend, plus, ratio, text
from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.totals import COST, ESTIMATE, TOKENS, UNKNOWN
from otel_bridge.reports.view import Run, View

_AGENT = Column("agent", "Agent", "name")
_RESULTS = (
    Column("runs", "Runs"),
    Column("failed", "Failed"),
    UNKNOWN,
    Column("failure_rate", "Failure rate", "rate"),
    Column("mean_duration_ms", "Mean time", "ms"),
    Column("max_duration_ms", "Longest", "ms"),
)


@dataclass(slots=True)
class _Agent:
    results: Results = field(default_factory=Results)
    spend: Spend = field(default_factory=Spend)
    retries: int | None = None
    api_retries: int | None = None
    token_estimate: int | None = None
    # The output of each run whose tokens are logged.
    outputs: list[int] = field(default_factory=list)

    def add(self, run: Run, calls: list[Node], token_estimate: int | None) -> None:
        # A call that only started an agent in the background did not last as long as it.
        self.results.add(run.node, not run.node.attributes.get("agentic.tool.background"))
        self.retries = plus(self.retries, run.retries)
        self.api_retries = plus(self.api_retries, run.api_retries)
        self.token_estimate = plus(self.token_estimate, token_estimate)
        if calls:
            self.spend.add(calls)
        if outputs := [call.usage.output for call in calls if call.usage]:
            self.outputs.append(sum(outputs))

    def row(self) -> Row:
        return {
            "runs": self.results.count,
            **self.results.failures(),
            "retries": plus(self.retries, self.api_retries),
            "api_retries": self.api_retries,
            **self.results.durations(),
            **self.spend.brief(),
            "estimated_tokens": self.token_estimate,
            "mean_output_tokens": ratio(sum(self.outputs), len(self.outputs)),
            "min_output_tokens": min(self.outputs, default=None),
            "max_output_tokens": max(self.outputs, default=None),
        }


class Agents:
    def __init__(self, only: frozenset[str] = frozenset()) -> None:
        """With `only`, which is in lower case, other agents' runs are passed over."""
        self._only = only
        self._agents: defaultdict[str, _Agent] = defaultdict(_Agent)
        self._pairs: defaultdict[tuple[str, str], _Agent] = defaultdict(_Agent)

    def add(self, view: View) -> None:
        for run in view.runs:
            if self._only and run.agent.casefold() not in self._only:
                continue
            self._agents[run.agent].add(run, run.calls, run.token_estimate)
            by_model: dict[str, list[Node]] = {}
            for call in run.calls:
                by_model.setdefault(call.name, []).append(call)
            named = text(run.node.attributes, "gen_ai.request.model") or ""
            estimate = run.token_estimate
            for model, calls in (by_model or {named: []}).items():
                self._pairs[run.agent, model].add(run, calls, estimate)
                estimate = None

    def rows(self) -> list[Row]:
        rows = [{"agent": name, **agent.row()} for name, agent in sorted(self._agents.items())]
        return sorted(rows, key=lambda row: -row["runs"])

    def usage(self) -> Table:
        columns = (_AGENT, *_RESULTS, Column("retries", "Retries"), TOKENS, ESTIMATE, COST)
        note = "An agent's time includes its subagents'; its tokens and cost do not."
        return Table("agents", "Agent usage", columns, self.rows() or None, note)

    def by_model(self) -> Table:
        output = Column("mean_output_tokens", "Mean output", "tokens")
        columns = (_AGENT, Column("model", "Model", "name"), *_RESULTS, output)
        rows = [
            {"agent": agent, "model": model or None, **totals.row()}
            for (agent, model), totals in sorted(self._pairs.items())
        ]
        rows.sort(key=lambda row: (-(row["failure_rate"] or 0), -row["runs"]))
        return Table(
            "agent_models",
            "Agents by model",
            (*columns, TOKENS, ESTIMATE, COST),
            rows or None,
            "Highest failure rate first. A run that called two models counts under both.",
        )
