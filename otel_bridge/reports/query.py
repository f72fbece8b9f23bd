"""Tasks that pass some filters, listed or totalled."""

from collections.abc import Iterable
from dataclasses import dataclass

from otel_bridge.model import Task
from otel_bridge.reports.document import Report
from otel_bridge.reports.tally import views
from otel_bridge.reports.topics.agents import Agents
from otel_bridge.reports.topics.failures import Failures
from otel_bridge.reports.topics.overview import Overview
from otel_bridge.reports.view import View

OUTCOMES = ("success", "failed", "dead_letter", "cancelled", "skipped", "unknown")
GROUPINGS = ("agent", "pattern")


@dataclass(frozen=True, slots=True)
class Filter:
    """Words in lower case. A task must match one word of each set that has any."""

    types: frozenset[str] = frozenset()
    agents: frozenset[str] = frozenset()
    outcomes: frozenset[str] = frozenset()

    def passes(self, view: View) -> bool:
        stages = (stage.attributes.get("agentic.stage.agent") for stage in view.nodes["stage"])
        ending = view.attributes.get("agentic.task.final_outcome")
        return all(
            not wanted or any(str(word).casefold() in wanted for word in words if word)
            for wanted, words in (
                (self.types, [view.type]),
                (self.agents, [*view.agents, *stages]),
                (self.outcomes, [view.root.outcome, ending]),
            )
        )


def query(tasks: Iterable[Task], wanted: Filter, by: str | None) -> Report:
    overview, agents, failures = Overview(), Agents(wanted.agents), Failures(wanted.agents)
    for view in filter(wanted.passes, views(tasks)):
        for topic in (overview, agents, failures):
            topic.add(view)
    tables = {None: overview.tasks, "agent": agents.usage, "pattern": failures.analysis}
    table = tables[by]()
    # An answer is always a list, so that scripts need no special case for no match.
    table.rows = table.rows or []
    return Report("query", "Query", *overview.days, [overview.summary(), table], overview.remarks())
