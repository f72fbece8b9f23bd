"""A report for the terminal. Its own characters are ASCII, and it never depends on the window."""

import textwrap
from collections.abc import Iterator
from datetime import tzinfo

from otel_bridge.reports.document import NUMERIC, Figures, Report, Table
from otel_bridge.reports.formats import cells

_MOST_ROWS = 40
_WIDTH = 100


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=indent + "  ")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _padded(text: str, width: int, right: bool) -> str:
    space = " " * (width - _width(text))
    return space + text if right else text + space


def _figures(section: Figures) -> Iterator[str]:
    shown = cells.figures(section)
    width = max((len(cell.column.title) for cell in shown), default=0)
    for cell in shown:
        yield f"  {cell.column.title:<{width}}  {cell.text}"
    yield from _wrapped(section.note, "  ")


def _table(table: Table, most: int | None, zone: tzinfo) -> Iterator[str]:
    grid = cells.grid(table, most, zone)
    # Sentences go under their row, where they can wrap, unless the row has little else.
    narrow = len(grid.columns) <= 3
    beside = [at for at, column in enumerate(grid.columns) if narrow or column.unit != "prose"]
    lines = [[grid.columns[at].title for at in beside]]
    lines += [[row[at].text for at in beside] for row in grid.rows]
    widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
    right = [grid.columns[at].unit in NUMERIC for at in beside]
    for line, row in zip(lines, [[], *grid.rows], strict=True):
        yield ("  " + "  ".join(map(_padded, line, widths, right))).rstrip() or "  None."
        for at, cell in enumerate(row):
            if at not in beside and cell.value is not None:
                yield from _wrapped(f"{cell.column.title}: {cell.text}", "      ")
    for note in grid.notes:
        yield from _wrapped(note, "  ")


def render(report: Report, most: int | None = _MOST_ROWS) -> str:
    lines = [f"{report.title}: {report.period}"]
    for section in cells.recorded(report):
        lines += ["", section.title.upper()]
        lines += (
            _figures(section)
            if isinstance(section, Figures)
            else _table(section, most, report.zone)
        )
    lines.append("")
    for note in cells.closing(report):
        lines += _wrapped(note)
    return "\n".join(lines) + "\n"
