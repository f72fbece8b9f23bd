"""How each agent did, also by model."""

from otel_bridge.reports.kinds import Built, Context
from otel_bridge.reports.tally import Tally
from otel_bridge.reports.work import Work


def build(work: Work, context: Context) -> Built:
    tally = Tally.of(work)
    tables = tally.agents.usage(), tally.agents.by_model(), tally.failures.analysis()
    return tally.built("agents", [tally.totals.summary(), *tables], tally.totals.remarks())
