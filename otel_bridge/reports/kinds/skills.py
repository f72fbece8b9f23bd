"""Which skills fail, and which are overdue for review."""

from otel_bridge.reports.kinds import Built, Context
from otel_bridge.reports.tally import Tally
from otel_bridge.reports.work import Work


def build(work: Work, context: Context) -> Built:
    tally = Tally.of(work, context.skill_files)
    moment = context.as_of or tally.tasks.last
    today = work.calendar.local(moment).date() if moment else None
    return tally.built("skills", tally.skills.sections(today), [])
