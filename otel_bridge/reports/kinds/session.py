"""Each task, and what went well or badly in them."""

from otel_bridge.reports import pull_requests, totals
from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.topics import agents, failures, feedback, judgements, strategies, tasks
from otel_bridge.reports.work import Work


def build(work: Work, context: Context) -> Built:
    sections = (
        *(totals.summary(work), tasks.table(work), agents.usage(work), totals.by_model(work)),
        *(pull_requests.table(work.db, work.begun), failures.analysis(work)),
        *(judgements.decisions(work), feedback.loops(work), *strategies.sections(work)),
        judgements.rubrics(work),
    )
    return report("session", work, sections, totals.remarks(work))
