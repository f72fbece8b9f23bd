"""A report as one HTML file that loads nothing. Its figures show without its script."""

from base64 import b64encode
from functools import partial
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from otel_bridge.model import Task
from otel_bridge.reports import kinds, totals, words
from otel_bridge.reports.calendar import Calendar
from otel_bridge.reports.document import NUMERIC, Column, Figures, Section, Table
from otel_bridge.reports.formats import cells
from otel_bridge.reports.formats.charts import charts, rankings
from otel_bridge.reports.formats.page_data import PageData
from otel_bridge.reports.formats.trace import own_traces
from otel_bridge.reports.timeline import Timeline
from otel_bridge.reports.why import why
from otel_bridge.reports.work import Work

_MOST_ROWS = 200
# These are about sums, and are asked of a whole team's history too.
_WITHOUT_TASKS = ("usage", "budget", "query")


def render(built: kinds.Built) -> str:
    report, work = built.report, built.work
    listed = report.kind not in _WITHOUT_TASKS
    timeline = Timeline(work, by_task=listed) if work and report.kind != "query" else None
    data = PageData(work, timeline) if work and timeline and listed else None
    headline, *sections = cells.recorded(report)
    charted = timeline and report.kind != "trace"
    script = files(__package__).joinpath("templates/page.js").read_text("utf-8")
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=partial(words.shown, zone=report.zone))
    environment.tests["figures"] = lambda section: isinstance(section, Figures)
    return environment.get_template("page.html").render(
        report=report,
        headline=headline,
        sections=[section for section in sections if not (data and section.key == "tasks")],
        charts=charts(report.kind, *timeline.periods(built.span)) if timeline and charted else [],
        rankings=rankings(report),
        data=data if data and data.rows else None,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        closing=cells.closing(report),
        figures=cells.figures,
        grid=lambda table: cells.grid(table, _MOST_ROWS, report.zone),
        numeric=NUMERIC,
    )


def render_trace(task: Task, calendar: Calendar) -> str:
    """One trace with every span. A session is drawn task by task."""
    work, is_session = Work.of(own_traces(task) or [task], calendar), task.root.role == "session"
    title = f"Session {task.session}" if is_session else f"Trace {task.trace_id.hex()}"
    sections: list[Section] = [totals.summary(work), totals.by_model(work)]
    if lines := [{"why": line} for line in why(task.root)]:
        column = Column("why", "In short", "prose", whole=True)
        sections.insert(1, Table("why", "Why", [column], lines))
    return render(kinds.report("trace", work, sections, totals.remarks(work), words.plain(title)))
