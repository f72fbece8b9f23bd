"""A report as one HTML file that has no script and loads nothing."""

from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from otel_bridge.reports import words
from otel_bridge.reports.document import NUMERIC, Figures, Row
from otel_bridge.reports.formats import cells
from otel_bridge.reports.formats.charts import charts
from otel_bridge.reports.kinds import Built
from otel_bridge.reports.waterfall import Line, Waterfall

# With the limits on a cell's length, these bound the page's size whatever the input.
_MOST_ROWS = 200
_MOST_SPANS = 120
_MOST_NOTES = 160
_TONES = {
    **dict.fromkeys(("success", "met", "ok"), "good"),
    **dict.fromkeys(("failed", "missed", "alarm", "pattern"), "bad"),
    "suspicious": "warn",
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


def _drawn(anchor: str, row: Row, waterfall: Waterfall) -> Drawn:
    lines = waterfall.most_telling(_MOST_SPANS)
    room, cut = _MOST_NOTES, 0
    for line in lines:
        # A span's first note is its error, which is never the one to go.
        kept = line.notes[: max(room, 1)]
        room, cut, line.notes = room - len(kept), cut + len(line.notes) - len(kept), kept
    parts = [words.counted(cut, "notes")] if cut else []
    if spans := len(waterfall.lines) - len(lines):
        parts.insert(0, f"{spans:,} of {len(waterfall.lines):,} spans, short calls first")
    return Drawn(anchor, row, waterfall, lines, " and ".join(parts))


def _groups(built: Built) -> list[Group]:
    tally, groups = built.tally, []
    for key, title, top in (
        ("failed", "Failed, or with the most errors", tally.failed),
        ("slowest", "Slowest", tally.slowest),
        ("costliest", "Costliest", tally.costliest),
    ):
        tasks = [
            _drawn(f"{key}-{task.root.id.hex()}", row, Waterfall(task)) for task, row in top.tasks()
        ]
        if tasks:
            more = top.candidates > len(tasks)
            groups.append(Group(title, f"{len(tasks)} of {top.candidates:,}" * more, tasks))
    return groups


def render(built: Built) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(plain=words.plain, shown=words.shown)
    environment.tests["figures"] = lambda section: isinstance(section, Figures)
    report, groups = built.report, _groups(built)
    headline, *sections = cells.recorded(report)
    drawn = [task for group in reversed(groups) for task in group.tasks]
    return environment.get_template("page.html").render(
        report=report,
        headline=headline,
        sections=sections,
        charts=charts(report.kind, *built.tally.timeline.periods(built.span)),
        groups=groups,
        anchors={task.row["trace_id"]: task.anchor for task in drawn},
        closing=cells.closing(report),
        figures=cells.figures,
        grid=lambda table: cells.grid(table, _MOST_ROWS),
        numeric=NUMERIC,
        tones=_TONES,
    )
