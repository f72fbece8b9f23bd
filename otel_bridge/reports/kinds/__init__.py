"""The kinds of report. Each is a module here with `build(work, context) -> Built`."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from time import time_ns
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct, field

if TYPE_CHECKING:
    from otel_bridge.reports.document import Report, Section
    from otel_bridge.reports.skill_files import SkillFiles
    from otel_bridge.reports.work import Work

# Each kind, and the key of the table that CSV holds unless another is asked for.
KINDS = {
    "session": "tasks",
    "weekly": "trends",
    "agents": "agents",
    "usage": "models",
    "waste": "findings",
    "security": "findings",
    "budget": "budgets",
    "delegation": "coordinators",
    "skills": "skills",
    "coverage": "sessions",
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


class Built(NamedTuple):
    """A report, and the work that its page can ask for more."""

    report: "Report"
    work: "Work | None" = None
    # The stretch of time to chart, where it is not just that of the tasks.
    span: tuple[int, int] | None = None


def report(
    kind: str,
    work: "Work",
    sections: Sequence["Section"],
    remarks: Sequence[str] = (),
    title: str = "",
) -> Built:
    from otel_bridge.reports.document import Report

    title, zone = title or f"{kind.capitalize()} report", work.calendar.zone
    return Built(Report(kind, title, *work.days(), [*sections], [*remarks], zone), work)


def build(kind: str, work: "Work", context: Context) -> Built:
    built: Built = import_module(f"{__name__}.{kind}").build(work, context)
    return built
