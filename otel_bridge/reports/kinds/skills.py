"""Which skills fail, and which are overdue for review."""

from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.skill_files import SkillFiles
from otel_bridge.reports.topics import skills
from otel_bridge.reports.work import Work


def build(work: Work, context: Context) -> Built:
    moment = context.as_of or work.last_start()
    today = work.calendar.local(moment).date() if moment else None
    return report("skills", work, skills.sections(work, context.skill_files or SkillFiles(), today))
