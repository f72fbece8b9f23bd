"""One table of a report, for a spreadsheet."""

import csv
import io
import re

from otel_bridge.reports.document import Figures, Section
from otel_bridge.reports.words import plain

# Where a formula could begin. In some countries a spreadsheet starts a new cell at a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
    if isinstance(value, dict):
        value = [f"{name} ({count})" for name, count in value.items()]
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return _FORMULA.sub(r"\1'", plain(text))


def render(section: Section) -> str:
    """The columns are the keys of the JSON."""
    rows = [section.values] if isinstance(section, Figures) else section.rows or []
    keys = list(rows[0]) if rows else [column.key for column in section.columns]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, keys))
    writer.writerows([_cell(row.get(key)) for key in keys] for row in rows)
    return text.getvalue()
