"""How each agent did, also by model."""

from otel_bridge.reports import totals
from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.topics import agents, failures
from otel_bridge.reports.work import Work


def build(work: Work, context: Context) -> Built:
    tables = agents.usage(work), agents.by_model(work), failures.analysis(work)
    return report("agents", work, [totals.summary(work), *tables], totals.remarks(work))
