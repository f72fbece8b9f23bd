"""A report as one HTML file that has no script and loads nothing."""

from datetime import tzinfo
from functools import partial
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from otel_bridge.model import Task
from otel_bridge.reports import totals, words
from otel_bridge.reports.calendar import Calendar
from otel_bridge.reports.document import NUMERIC, Column, Figures, Report, Row, Section, Table
from otel_bridge.reports.formats import cells
from otel_bridge.reports.formats.charts import charts, rankings
from otel_bridge.reports.kinds import Built
from otel_bridge.reports.timeline import Timeline
from otel_bridge.reports.topics import tasks as listing
from otel_bridge.reports.waterfall import Line, Waterfall
from otel_bridge.reports.why import why
from otel_bridge.reports.work import Work

_MOST_BYTES = 4_000_000
_MOST_ROWS = 200
_MOST_SPANS = 120
_MOST_NOTES = 160
# One trace starts open, to show what the folds hold.
_MOST_OPEN_SPANS = 30
_TONES = {
    **dict.fromkeys(("success", "met", "ok"), "good"),
    **dict.fromkeys(("failed", "missed", "alarm", "pattern", "over"), "bad"),
    **dict.fromkeys(("suspicious", "near"), "warn"),
}


class Drawn(NamedTuple):
    anchor: str
    row: Row
    waterfall: Waterfall
    lines: list[Line]
    left_out: str


class Group(NamedTuple):
    title: str
    note: str
    tasks: list[Drawn]


def _drawn(anchor: str, row: Row, waterfall: Waterfall, shrink: int) -> Drawn:
    lines = waterfall.most_telling(_MOST_SPANS // shrink)
    room, cut = _MOST_NOTES // shrink, 0
    for line in lines:
        # A span's first note is its error, which is never the one to go.
        kept = line.notes[: max(room, 1)]
        room, cut, line.notes = room - len(kept), cut + len(line.notes) - len(kept), kept
    parts = [words.counted(cut, "notes")] if cut else []
    if spans := len(waterfall.lines) - len(lines):
        parts.insert(0, f"{spans:,} of {len(waterfall.lines):,} spans, short calls first")
    return Drawn(anchor, row, waterfall, lines, " and ".join(parts))


def _groups(built: Built, shrink: int) -> list[Group]:
    work, groups = built.work, list[Group]()
    if work is None or built.report.kind in ("budget", "waste", "query"):
        return groups
    rows = listing.rows(work)
    for key, title, column, rank in (
        (
            "failed",
            "Failed, or with the most errors",
            "errors",
            "outcome = 'failed' DESC, errors DESC, start",
        ),
        ("slowest", "Slowest", "duration_ms", "duration_ms"),
        ("costliest", "Costliest", "cost", "cost"),
    ):
        top = [
            r["id"] for r in work.select("id", where=column, rest=f"ORDER BY {rank} DESC, trace_id")
        ]
        tasks = [
            _drawn(f"{key}-{task.root.id.hex()}", rows[at], Waterfall(task), shrink)
            for at, task in work.trees(top[:5])
        ]
        if tasks:
            groups.append(Group(title, f"{len(tasks)} of {len(top):,}" * (len(top) > 5), tasks))
    return groups


def _interest(task: Drawn) -> tuple[int, int, bool]:
    labels = {note.label for line in task.lines for note in line.notes}
    roles = {line.node.role for line in task.lines}
    return len(labels) + len(roles), len(task.lines), task.anchor.startswith("failed")


def _environment(zone: tzinfo) -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(plain=words.plain, shown=partial(words.shown, zone=zone))
    environment.tests["figures"] = lambda section: isinstance(section, Figures)
    return environment


def _page(built: Built, groups: list[Group], shrink: int, whole: bool = False) -> str:
    """With `whole`, the traces are all that there are, and all start open."""
    report, work = built.report, built.work
    by_hour = report.kind not in ("usage", "budget")
    timeline = Timeline(work, by_hour) if work and report.kind != "query" else None
    headline, *sections = cells.recorded(report)
    drawn = [task for group in reversed(groups) for task in group.tasks]
    short = [task for task in reversed(drawn) if len(task.waterfall.lines) <= _MOST_OPEN_SPANS]
    return (
        _environment(report.zone)
        .get_template("page.html")
        .render(
            report=report,
            headline=headline,
            sections=sections,
            charts=charts(report.kind, *timeline.periods(built.span)) if timeline else [],
            rankings=rankings(report),
            whole=whole,
            groups=groups,
            opened=max(short, key=_interest).anchor if short else None,
            anchors={task.row["trace_id"]: task.anchor for task in drawn},
            closing=cells.closing(report),
            figures=cells.figures,
            grid=lambda table: cells.grid(table, _MOST_ROWS // shrink, report.zone),
            numeric=NUMERIC,
            tones=_TONES,
        )
    )


def render(built: Built) -> str:
    # Counts of rows bound all but the oddest logs, whose long text grows when it is escaped.
    for shrink in (1, 2, 4, 8):
        page = _page(built, _groups(built, shrink), shrink)
        if len(page.encode()) <= _MOST_BYTES:
            break
    return page


def render_trace(task: Task, calendar: Calendar) -> str:
    """One trace with every span. A session is drawn task by task."""
    work, drawn = Work.of([task], calendar), []
    rows = listing.rows(work)
    for key, part in work.trees(sorted(rows)):
        waterfall = Waterfall(part, replies=True)
        drawn.append(Drawn(f"task-{part.root.id.hex()}", rows[key], waterfall, waterfall.lines, ""))
    is_session = task.root.role == "session"
    title = f"Session {task.session}" if is_session else f"Trace {task.trace_id.hex()}"
    sections: list[Section] = [totals.summary(work), totals.by_model(work)]
    if lines := [{"why": line} for line in why(task.root)]:
        sections.insert(1, Table("why", "Why", [Column("why", "In short", "prose")], lines))
    days = work.days()
    report = Report("trace", title, *days, sections, totals.remarks(work), calendar.zone)
    return _page(Built(report), [Group("", "", drawn)], 1, whole=True)
