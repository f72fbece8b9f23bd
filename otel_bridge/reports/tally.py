"""Every topic's running totals, and the few whole tasks that the page draws."""

from collections.abc import Iterable, Iterator

from otel_bridge.model import Task
from otel_bridge.reports.document import Row
from otel_bridge.reports.skill_files import SkillFiles
from otel_bridge.reports.timeline import Timeline
from otel_bridge.reports.topics.adoption import Adoption
from otel_bridge.reports.topics.agents import Agents
from otel_bridge.reports.topics.delegation import Delegation
from otel_bridge.reports.topics.failures import Failures
from otel_bridge.reports.topics.feedback import Feedback
from otel_bridge.reports.topics.judgements import Decisions, Rubrics
from otel_bridge.reports.topics.orchestration import Orchestration
from otel_bridge.reports.topics.overview import Overview
from otel_bridge.reports.topics.skills import Skills
from otel_bridge.reports.topics.strategies import Strategies
from otel_bridge.reports.view import View, tasks_in

_KEPT = 5


def views(tasks: Iterable[Task]) -> Iterator[View]:
    return (View(part) for task in tasks for part in tasks_in(task))


class Top:
    """The tasks that rank highest, out of `candidates`."""

    def __init__(self) -> None:
        self.candidates = 0
        self._kept: list[tuple[tuple[float, ...], bytes, Task, Row]] = []

    def offer(self, task: Task, row: Row, *rank: float) -> None:
        self.candidates += 1
        self._kept.append((rank, task.root.id, task, row))
        self._kept.sort(key=lambda entry: entry[:2], reverse=True)
        del self._kept[_KEPT:]

    def tasks(self) -> list[tuple[Task, Row]]:
        return [(task, row) for _, _, task, row in self._kept]


class Tally:
    def __init__(self, files: SkillFiles | None = None) -> None:
        self.overview, self.agents, self.failures = Overview(), Agents(), Failures()
        self.adoption, self.decisions, self.rubrics = Adoption(), Decisions(), Rubrics()
        self.feedback, self.strategies = Feedback(), Strategies()
        self.orchestration, self.delegation = Orchestration(), Delegation()
        self.skills = Skills(files or SkillFiles())
        self.timeline = Timeline()
        self.slowest, self.costliest, self.failed = Top(), Top(), Top()

    def add(self, view: View) -> None:
        for topic in (
            *(self.overview, self.agents, self.failures, self.adoption, self.decisions),
            *(self.rubrics, self.feedback, self.strategies, self.orchestration),
            *(self.delegation, self.skills),
        ):
            topic.add(view)
        self.timeline.add(view, self.skills.uses(view))
        task, row = view.task, self.overview.rows[-1]
        if row["duration_ms"]:
            self.slowest.offer(task, row, row["duration_ms"])
        if row["estimated_cost_usd"]:
            self.costliest.offer(task, row, row["estimated_cost_usd"])
        if row["errors"]:
            failed = row["outcome"] == "failed"
            self.failed.offer(task, row, failed, row["errors"], view.root.start)
