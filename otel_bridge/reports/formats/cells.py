"""What every format shows of a section: its cells as single lines, and what was left out."""

from datetime import UTC, tzinfo
from typing import NamedTuple

from otel_bridge.reports.document import Column, Figures, Report, Row, Section, Table
from otel_bridge.reports.words import NONE, NOT_RECORDED, plain, shown

MISSING = "-"
LEGEND = f'In tables, "{MISSING}" means {NOT_RECORDED}. "~" marks an estimate.'
_LONGEST = {"prose": 300, "names": 160}
_LONGEST_NAME = 80


class Cell(NamedTuple):
    column: Column
    text: str
    value: object


class Grid(NamedTuple):
    columns: list[Column]
    rows: list[list[Cell]]
    notes: list[str]


def _cell(column: Column, row: Row, missing: str, zone: tzinfo = UTC) -> Cell:
    value = row[column.key]
    if value is None:
        return Cell(column, missing if column.absent is None else column.absent, None)
    unit = row["unit"] if column.unit == "varies" else column.unit
    mark = "~" if unit == "ms" and row.get("duration_estimated") else ""
    text = shown(value, unit, zone)
    text = plain(text) if column.whole else plain(text, _LONGEST.get(unit, _LONGEST_NAME))
    return Cell(column, mark + text, value)


def _is_empty(section: Section) -> bool:
    totals = section.values if isinstance(section, Figures) else {}
    return totals.get("tasks") == 0 and not (totals.get("model_calls") or totals.get("tool_calls"))


def figures(section: Figures) -> list[Cell]:
    """Where there is no work, it would only confuse to say what is not recorded."""
    cells = [_cell(column, section.values, NOT_RECORDED) for column in section.columns]
    if _is_empty(section):
        return [cell for cell in cells if cell.value is not None]
    return [cell for cell in cells if cell.value is not None or not cell.column.optional]


def grid(table: Table, most: int | None, zone: tzinfo) -> Grid:
    """The first rows of a table, without the columns that have no value."""
    everything = table.rows or []
    rows = everything[:most][: table.most]
    columns, empty = [], []
    for column in table.columns:
        if column.optional:
            columns += [column] * any(row[column.key] for row in rows)
        elif column.absent == NONE or any(row[column.key] is not None for row in everything):
            columns.append(column)
        elif column.absent is None:
            empty.append(column.title.lower())
    notes = [table.note] if table.note else []
    if rows and empty:
        notes.append(f"Not recorded: {', '.join(empty)}.")
    if left := len(everything) - len(rows):
        notes.append(f"Left out: {left:,} of {len(everything):,} rows. --format json has them all.")
    return Grid(columns, [[_cell(c, row, MISSING, zone) for c in columns] for row in rows], notes)


def recorded(report: Report) -> list[Figures | Table]:
    """The summary, and the other sections that have something to show."""
    summary, *others = report.sections
    kept = (s for s in others if (s.rows and s.most != 0 if isinstance(s, Table) else s.recorded))
    return [summary, *kept]


def closing(report: Report) -> list[str]:
    """The notes at the end of a report."""
    remarks = [*map(plain, report.remarks)]
    if _is_empty(report.sections[0]):
        return ["No task is in this period or passes the filters.", *remarks]
    return [*remarks, LEGEND]
