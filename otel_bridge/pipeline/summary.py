"""What a run did."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from otel_bridge.analysis.figures import Spending, spending, summed
from otel_bridge.diagnostics import Diagnostics, Problem
from otel_bridge.export.exporter import Delivery
from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import SECOND, Node, Task
from otel_bridge.otlp.conventions import full_name

OUTSIDE_DATES = "tasks outside --since and --until"
_EXAMPLES = 3
_MAX_UNPRICED = 50


def _iso(time: int) -> str:
    return to_datetime(time).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True, slots=True)
class Example:
    """A trace worth opening."""

    trace_id: str
    name: str
    start: str
    seconds: float
    errors: int


class Totals(NamedTuple):
    """What the new spans of one task add to a summary."""

    trace_id: bytes
    name: str
    start: int
    end: int
    undated: bool
    failed: bool
    spans: int
    tool_calls: int
    errors: int
    spent: Spending
    unpriced: set[str]

    @classmethod
    def of(cls, task: Task, nodes: Sequence[Node]) -> "Totals":
        root = task.root
        roles = [node.role for node in nodes]
        calls = {node: spending(node) for node in nodes if node.role == "model_call"}
        return cls(
            task.trace_id,
            full_name(root, task.workflow),
            root.start,
            root.end,
            task.undated,
            root.outcome == "failed",
            len(nodes),
            roles.count("tool_call"),
            [node.outcome for node in nodes].count("failed"),
            summed([*calls.values()]),
            {call.name for call, own in calls.items() if call.usage and own.cost is None},
        )

    def example(self) -> Example:
        seconds = round((self.end - self.start) / SECOND, 3)
        return Example(self.trace_id.hex(), self.name, _iso(self.start), seconds, self.errors)


@dataclass(slots=True)
class Tokens:
    """`input` is the sum of its three parts."""

    input: int = 0
    uncached_input: int = 0
    cache_write: int = 0
    cache_read: int = 0
    output: int = 0


@dataclass(slots=True)
class Summary:
    """What one run read and delivered. Counts are of what was new to a destination."""

    exit_code: int = 0
    dry_run: bool = False
    files: int = 0
    unchanged_files: int = 0
    traces: int = 0
    spans: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    tokens: Tokens = field(default_factory=Tokens)
    lower_bound_calls: int = 0
    cost_usd: float = 0.0
    unpriced_models: list[str] = field(default_factory=list)
    first_time: str | None = None
    last_time: str | None = None
    already_sent: int = 0
    held_back: int = 0
    unreadable: int = 0
    problems: list[Problem] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    slowest: list[Example] = field(default_factory=list)
    failed: list[Example] = field(default_factory=list)
    deliveries: list[Delivery] = field(default_factory=list)
    # The remarks that someone should act on.
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """The form that --json prints."""
        return asdict(self)


class SummaryBuilder:
    """Builds a summary as a run goes."""

    def __init__(self, dry_run: bool = False) -> None:
        self.summary, self.diagnostics = Summary(dry_run=dry_run), Diagnostics()
        self._slowest: list[Totals] = []
        self._failed: list[Totals] = []
        self._unpriced: set[str] = set()
        self._times: tuple[int, ...] = ()

    def add(self, totals: Totals | None) -> None:
        summary, tokens = self.summary, self.summary.tokens
        if totals is None:
            summary.already_sent += 1
            return
        summary.traces += 1
        summary.spans += totals.spans
        summary.model_calls += totals.spent.calls
        summary.tool_calls += totals.tool_calls
        summary.lower_bound_calls += totals.spent.lower_bounds
        summary.cost_usd += totals.spent.cost or 0
        tokens.input += totals.spent.input or 0
        tokens.uncached_input += totals.spent.uncached or 0
        tokens.cache_write += totals.spent.cache_write or 0
        tokens.cache_read += totals.spent.cache_read or 0
        tokens.output += totals.spent.output or 0
        self._unpriced |= totals.unpriced
        if totals.undated:
            self.diagnostics.remark(
                "Tasks whose logs have no date at all are placed at 2000-01-01."
            )
        else:
            self._times = min((totals.start, *self._times)), max((totals.end, *self._times))
        self._slowest = sorted([*self._slowest, totals], key=lambda f: f.start - f.end)[:_EXAMPLES]
        if totals.errors:
            worst = sorted([*self._failed, totals], key=lambda f: (not f.failed, -f.errors))
            self._failed = worst[:_EXAMPLES]

    def finish(
        self, deliveries: list[Delivery], warnings: Sequence[str], strict: bool, failed: bool
    ) -> Summary:
        summary, diagnostics = self.summary, self.diagnostics
        summary.cost_usd = round(summary.cost_usd, 6)
        summary.unpriced_models = sorted(self._unpriced)[:_MAX_UNPRICED]
        if self._times:
            summary.first_time, summary.last_time = map(_iso, self._times)
        summary.slowest = [totals.example() for totals in self._slowest]
        summary.failed = [totals.example() for totals in self._failed]
        summary.unreadable, summary.problems = diagnostics.unreadable, diagnostics.problems
        summary.skipped = dict(
            sorted(diagnostics.skipped.items(), key=lambda pair: (-pair[1], pair[0]))
        )
        summary.warnings = list(dict.fromkeys(warnings))
        summary.remarks = sorted(diagnostics.remarks.union(warnings))
        summary.deliveries = deliveries
        if failed or (strict and diagnostics.unreadable) or any(d.failed for d in deliveries):
            summary.exit_code = 1
        else:
            summary.exit_code = 3 if any(d.unreachable for d in deliveries) else 0
        return summary
