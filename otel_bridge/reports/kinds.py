"""Which sections each kind of report has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import Task
from otel_bridge.reports.document import Column, Figures, Report, Section
from otel_bridge.reports.skill_files import SkillFiles
from otel_bridge.reports.tally import Tally, views
from otel_bridge.reports.weekly import weekly

KINDS = ("session", "weekly", "agents", "usage", "delegation", "skills")


@dataclass(frozen=True, slots=True)
class Context:
    """What some kinds need besides the tasks."""

    targets: Mapping[str, float] = field(default_factory=dict)
    skill_files: SkillFiles = field(default_factory=SkillFiles)
    # The moment that staleness is measured at; otherwise that of the newest task.
    as_of: int | None = None
    since: int | None = None


class Built(NamedTuple):
    report: Report
    tally: Tally
    # The stretch of time to chart, where it is not just that of the tasks.
    span: tuple[int, int] | None = None


def _session(tally: Tally) -> list[Section]:
    return [
        tally.overview.summary(),
        tally.overview.tasks(),
        tally.agents.usage(),
        tally.overview.by_model(),
        tally.failures.analysis(),
        tally.decisions.audit(),
        tally.feedback.loops(),
        tally.strategies.effectiveness(),
        tally.strategies.insights(),
        tally.rubrics.scores(),
    ]


def _usage(tally: Tally) -> list[Section]:
    columns = (
        Column("model_calls", "Model calls"),
        Column("tool_calls", "Tool calls"),
        Column("tool_failure_rate", "Tool error rate", "rate"),
        Column("input_tokens", "Input tokens"),
        Column("output_tokens", "Output tokens"),
        Column("cache_share", "Cache share", "rate"),
        Column("estimated_cost_usd", "Estimated cost", "usd"),
        Column("estimated_lines_added", "Lines added", "estimate"),
    )
    failures = tally.adoption.tools.failures()
    values = tally.overview.values() | {
        "tool_calls_failed": failures["failed"],
        "tool_failure_rate": failures["failure_rate"],
        "estimated_lines_added": tally.adoption.lines_added,
    }
    note = "Lines added is an estimate: the size of what edits and writes put in, not a diff."
    summary = Figures("summary", "Summary", columns, values, note)
    return [summary, tally.overview.by_model(), *tally.adoption.tables()]


def build(kind: str, tasks: Iterable[Task], context: Context) -> Built:
    """Count prepared tasks in one pass."""
    if kind == "weekly":
        return Built(*weekly(views(tasks), context.targets, context.since))
    tally = Tally(context.skill_files)
    for view in views(tasks):
        tally.add(view)
    overview = tally.overview
    remarks = overview.remarks()
    if kind == "session":
        sections = _session(tally)
    elif kind == "usage":
        sections = _usage(tally)
    elif kind == "agents":
        agents = tally.agents.usage(), tally.agents.by_model()
        sections = [overview.summary(), *agents, tally.failures.analysis()]
    elif kind == "delegation":
        sections, remarks = tally.delegation.sections(), []
    else:
        moment = context.as_of or overview.last
        sections = tally.skills.sections(to_datetime(moment).date() if moment else None)
        remarks = []
    return Built(
        Report(kind, f"{kind.capitalize()} report", *overview.days, sections, remarks), tally
    )
