"""Running totals over whole tasks, for the kinds of report that need more than facts."""

from otel_bridge.history.facts import Fact, Headline, Place
from otel_bridge.reports.calendar import Calendar
from otel_bridge.reports.document import Report, Section
from otel_bridge.reports.facts import headline_of, place_of
from otel_bridge.reports.highlights import Highlights
from otel_bridge.reports.kinds import Built
from otel_bridge.reports.skill_files import SkillFiles
from otel_bridge.reports.timeline import Timeline
from otel_bridge.reports.topics.agents import Agents
from otel_bridge.reports.topics.delegation import Delegation
from otel_bridge.reports.topics.failures import Failures
from otel_bridge.reports.topics.feedback import Feedback
from otel_bridge.reports.topics.judgements import Decisions, Rubrics
from otel_bridge.reports.topics.orchestration import Orchestration
from otel_bridge.reports.topics.skills import Skills
from otel_bridge.reports.topics.strategies import Strategies
from otel_bridge.reports.topics.tasks import Tasks
from otel_bridge.reports.totals import Totals
from otel_bridge.reports.view import View
from otel_bridge.reports.work import Work


class Tally:
    def __init__(self, calendar: Calendar, files: SkillFiles | None = None) -> None:
        self._calendar = calendar
        self.totals, self.tasks = Totals(), Tasks()
        self.agents, self.failures = Agents(), Failures()
        self.decisions, self.rubrics = Decisions(), Rubrics()
        self.feedback, self.strategies = Feedback(), Strategies()
        self.orchestration, self.delegation = Orchestration(), Delegation()
        self.skills = Skills(files or SkillFiles())
        self.timeline, self.highlights = Timeline(calendar), Highlights()
        self.headlines: list[tuple[Place, Headline]] = []

    @classmethod
    def of(cls, work: Work, files: SkillFiles | None = None) -> "Tally":
        tally = cls(work.calendar, files)
        for view in work.touching():
            tally.add_facts(work.facts_in(view))
            if work.window.holds(view.root.start):
                tally.add(view)
        return tally

    def add_facts(self, facts: list[Fact]) -> None:
        self.totals.add(facts)
        self.timeline.add_facts(facts)

    def add(self, view: View) -> None:
        for topic in (
            *(self.tasks, self.agents, self.failures, self.decisions, self.rubrics, self.feedback),
            *(self.strategies, self.orchestration, self.delegation, self.skills),
        ):
            topic.add(view)
        self.timeline.add(view, self.skills.uses(view))
        self.highlights.add(view, self.tasks.rows[-1])
        self.headlines.append((place_of(view), headline_of(view)))

    def built(self, kind: str, sections: list[Section], remarks: list[str]) -> Built:
        title, days = f"{kind.capitalize()} report", self.totals.days(self._calendar)
        report = Report(kind, title, *days, sections, remarks, self._calendar.zone)
        return Built(report, self.timeline, self.highlights)
