"""Each task, and what went well or badly in them."""

from otel_bridge.reports.document import Section
from otel_bridge.reports.kinds import Built, Context
from otel_bridge.reports.tally import Tally
from otel_bridge.reports.topics import pull_requests
from otel_bridge.reports.work import Work


def build(work: Work, context: Context) -> Built:
    tally = Tally.of(work)
    sections: list[Section] = [
        tally.totals.summary(),
        tally.tasks.table(),
        tally.agents.usage(),
        tally.totals.by_model(),
        pull_requests.table(tally.headlines),
        tally.failures.analysis(),
        tally.decisions.audit(),
        tally.feedback.loops(),
        tally.strategies.effectiveness(),
        tally.strategies.insights(),
        tally.rubrics.scores(),
    ]
    return tally.built("session", sections, tally.totals.remarks())
