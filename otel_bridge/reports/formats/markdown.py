"""A report as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterator
from datetime import tzinfo

from otel_bridge.reports.document import NUMERIC, Figures, Report, Table
from otel_bridge.reports.formats import cells

_MOST_ROWS = 200
# Entities, as not every renderer honours a backslash before these.
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Markup, and what would make a link, a mention or a formula. Inside a word "_" is harmless.
_ACTIVE = re.compile(
    r"[&<>\\`*\[\]|~$@#]|:(?=\S)(?!\d\d\b)|(?<=www)\.|(?<![^\W_])_|_(?![^\W_])", re.I
)


def _escaped(text: str) -> str:
    return _ACTIVE.sub(lambda match: _ENTITIES.get(match[0], "\\" + match[0]), text)


def _row(texts: list[str]) -> str:
    return f"| {' | '.join(map(_escaped, texts))} |"


def _figures(section: Figures) -> Iterator[str]:
    yield from ("| Figure | Value |", "|---|---|")
    for cell in cells.figures(section):
        yield _row([cell.column.title, cell.text])
    if section.note:
        yield from ("", _escaped(section.note))


def _table(table: Table, zone: tzinfo) -> Iterator[str]:
    grid = cells.grid(table, _MOST_ROWS, zone)
    if grid.rows:
        yield _row([column.title for column in grid.columns])
        yield f"|{'|'.join('--:' if c.unit in NUMERIC else '---' for c in grid.columns)}|"
        yield from (_row([cell.text for cell in row]) for row in grid.rows)
    else:
        yield "None."
    if grid.notes:
        yield from ("", _escaped(" ".join(grid.notes)))


def render(report: Report) -> str:
    lines = [f"# {report.title}", "", report.period]
    for section in cells.recorded(report):
        lines += ["", f"## {section.title}", ""]
        lines += _figures(section) if isinstance(section, Figures) else _table(section, report.zone)
    lines += ["", "## Notes", "", *(f"- {_escaped(note)}" for note in cells.closing(report))]
    return "\n".join(lines) + "\n"
