"""The kinds of report. Each is a module here with `build(work, context) -> Built`."""

from collections.abc import Mapping
from importlib import import_module
from time import time_ns
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct, field

if TYPE_CHECKING:
    from otel_bridge.reports.document import Report
    from otel_bridge.reports.highlights import Highlights
    from otel_bridge.reports.skill_files import SkillFiles
    from otel_bridge.reports.timeline import Timeline
    from otel_bridge.reports.work import Work

# Each kind, and the key of the table that CSV holds unless another is asked for.
KINDS = {
    "session": "tasks",
    "weekly": "trends",
    "agents": "agents",
    "usage": "models",
    "waste": "findings",
    "budget": "budgets",
    "delegation": "coordinators",
    "skills": "skills",
}


class Context(Struct, frozen=True):
    """What some kinds need besides the work."""

    # The config's [slo] and [budget] tables.
    targets: Mapping[str, float] = {}
    budget: Mapping[str, Any] = {}
    skill_files: "SkillFiles | None" = None
    # The last moment of --until.
    as_of: int | None = None
    now: int = field(default_factory=time_ns)
    # False if no page will be drawn, so a kind can spare itself charts and traces.
    drawn: bool = True


class Built(NamedTuple):
    """A report, and what only its page shows."""

    report: "Report"
    timeline: "Timeline | None" = None
    highlights: "Highlights | None" = None
    # The stretch of time to chart, where it is not just that of the tasks.
    span: tuple[int, int] | None = None


def build(kind: str, work: "Work", context: Context) -> Built:
    built: Built = import_module(f"{__name__}.{kind}").build(work, context)
    return built
