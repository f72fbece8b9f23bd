"""Records in text: table rows, and lines of key=value pairs."""

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from otel_bridge.audit.schema import KINDS
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.jsonl import parse_records
from otel_bridge.inputs.markdown import Line, cells, is_rule, plain

_KNOWN = frozenset(
    fold(name)
    for kind in ("subagent", "brain", "delegation", "orchestration", "decision")
    for field in KINDS[kind]
    for name in (field.name, *field.aliases)
)
_SINGLE_WORDS = frozenset(
    fold(name)
    for kind in ("delegation", "orchestration")
    for field in KINDS[kind]
    if field.type in ("int", "number", "boolean", "word") or field.name.endswith(("_id", "_agent"))
    for name in (field.name, *field.aliases)
)
_DELIMITERS = "\t|;,"
# The order in which the ledger's rules list the columns.
_USUAL_COLUMNS = (
    "task_id",
    "ts_utc",
    "coordinator_agent",
    "parallelism",
    "swarm_override_reason",
    "plan_path",
)
_TASK_COLUMN = re.compile(r"task[ _-]?id[*`\" ]*(?:[\t|;,]|$)", re.IGNORECASE)
# Quoted values and objects are passed over, as they may hold what looks like a key.
_KEY = re.compile(
    r"""(?<![^\s|,;(\[])[*`]{0,2}([A-Za-z][\w.-]{0,60})[*`]{0,2}(?:[ ]?(=)|:[*`]{0,2}(?=\s))"""
    r"""(?:[ ]?(?:"[^"]{0,2000}"|\{[^{}]{0,2000}\}))?"""
)
_BULLET = re.compile(r"\s*(?:[-*+]|\d{1,6}[.)])\s+")
_STAMP = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?:Z|[+-]\d\d:?\d\d)?)?")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_OPEN_CELL = re.compile(r'[\t;,]"(?:[^"]|"")*+\Z')
_MAX_CELL_LINES = 20
_PUNCTUATION = " \t|,;:[]*`-\u2013\u2014"


class Row(NamedTuple):
    """One record's fields. `violation` says that the file or its heading lists violations."""

    line: int
    fields: dict[str, Any]
    violation: bool


def _value(text: str) -> Any:
    text = plain(text.strip(" \t|,;"))
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1]
    if text.startswith("{") and text.endswith("}"):
        from otel_bridge.inputs.safe_yaml import load

        faults = Diagnostics()
        inner = load([text], "", 0, faults)
        return inner if isinstance(inner, dict) and not faults.unreadable else text
    return text


def _pairs(text: str) -> dict[str, Any]:
    """Split at keys, since values have spaces and no quotes."""
    keys = [key for key in _KEY.finditer(text) if key[2] or fold(key[1]) in _KNOWN]
    if sum(bool(key[2]) for key in keys) > 1:
        # Among key=value pairs, "status: red" is part of a value.
        keys = [key for key in keys if key[2]]
    if not any(fold(key[1]) in _KNOWN for key in keys):
        return {}
    fields: dict[str, Any] = {}
    for key, end in zip(keys, [*(key.start() for key in keys[1:]), len(text)], strict=True):
        written = text[key.end(1) : end]
        fields[key[1]] = _value(re.sub(r"^[*`]* ?(?:=|:(?:\*\*|`(?= ))?)", "", written))
    lead = text[: keys[0].start()]
    if stamp := _STAMP.search(lead):
        fields.setdefault("ts", stamp[0])
        lead = lead.replace(stamp[0], "")
    remarks = [lead]
    last = keys[-1][1]
    # Prose after the last pair must not become part of an id, a count or a truth value.
    if isinstance(fields[last], str) and fold(last) in _SINGLE_WORDS:
        word, _, rest = fields[last].partition(" ")
        fields[last] = word.rstrip(",;")
        remarks.append(rest)
    if diagnostics := " ".join(filter(None, (remark.strip(_PUNCTUATION) for remark in remarks))):
        fields.setdefault("notes", diagnostics)
    return fields


def _header(text: str) -> tuple[str, list[str]] | None:
    if _TASK_COLUMN.search(text):
        for delimiter in _DELIMITERS:
            row = cells(text, delimiter)
            if len(row) > 1 and "taskid" in map(fold, row):
                return delimiter, row
    return None


def _without_header(text: str) -> dict[str, Any]:
    """Take a row in the usual order, if its values bear that order out."""
    for delimiter in "\t|":
        row = cells(text, delimiter)
        if len(row) > 3 and _STAMP.match(row[1]) and row[3] in ("swarm", "serial", "partial"):
            more = (f"column_{number}" for number in range(len(_USUAL_COLUMNS) + 1, len(row) + 1))
            return dict(zip((*_USUAL_COLUMNS, *more), row, strict=False))
    return {}


def _table_row(header: list[str], row: list[str]) -> dict[str, Any]:
    return {
        column or f"column_{number}": _value(cell)
        for number, (column, cell) in enumerate(zip(header, row, strict=False), 1)
    }


def _unbroken(lines: Iterable[Line]) -> Iterator[Line]:
    """Join the lines of a row in which a spreadsheet quoted a line break."""
    held: list[Line] = []
    for number, text in lines:
        if held:
            held.append((number, text))
            if text.count('"') % 2:
                yield held[0][0], "\n".join(part for _, part in held)
                held = []
            elif len(held) > _MAX_CELL_LINES:
                yield from held
                held = []
        elif text.count('"') % 2 and _OPEN_CELL.search(text) and "{" not in text:
            held.append((number, text))
        else:
            yield number, text
    yield from held


def rows(lines: Iterable[Line], name: str, diagnostics: Diagnostics) -> Iterator[Row]:
    """Yield the records among headings and prose. A table's header may change at any line."""
    violation = in_violation_file = "violation" in PurePath(name).name.lower()
    delimiter, header = "", list[str]()
    # A record that is written as a list, one field a line.
    listed: Row | None = None
    for number, text in _unbroken(lines):
        text = _COLOUR.sub("", text).strip(" \ufeff")
        bullet = _BULLET.match(text)
        item = text[bullet.end() :] if bullet else text
        found = _header(text)
        row = cells(text, delimiter) if header and delimiter in text and not bullet else []
        # Commas and semicolons also occur in prose and between pairs.
        in_table = len(row) > 1 and (delimiter in "\t|" or 2 * len(row) > len(header))
        fields = {} if found or in_table or item.startswith(("{", "#")) else _pairs(item)
        if listed and (len(fields) != 1 or fields.keys() <= listed.fields.keys()):
            yield listed
            listed = None
        if found:
            delimiter, header = found
        elif text.startswith("#"):
            violation = in_violation_file or "violation" in text.lower()
        elif in_table:
            if any(row[len(header) :]):
                diagnostics.bad(name, number, f"{len(row)} cells under a header of {len(header)}")
            elif row[0].lower() in ("total", "totals", "sum"):
                diagnostics.skip("rows of totals in audit ledgers")
            elif any(row) and not is_rule(row):
                yield Row(number, _table_row(header, row), violation)
        elif item.startswith("{"):
            for _, record in parse_records(
                name, iter([(number, f"{item}\n".encode())]), diagnostics
            ):
                yield Row(number, record, violation)
        elif len(fields) == 1:
            listed = listed or Row(number, {}, violation)
            listed.fields.update(fields)
        elif fields := fields or _without_header(text):
            yield Row(number, fields, violation)
        elif text.strip(_PUNCTUATION):
            if bullet or text.count("|") > 1 or "\t" in text.strip():
                diagnostics.bad(
                    name, number, "no field names: add a header row, or write task_id=..."
                )
            else:
                diagnostics.skip("lines of prose in audit ledgers")
    if listed:
        yield listed
