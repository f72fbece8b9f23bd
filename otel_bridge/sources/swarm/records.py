"""The records of one ledger file, validated."""

from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec

from otel_bridge.audit.kinds import kind_of
from otel_bridge.audit.schema import KINDS, Values
from otel_bridge.audit.validation import MISSING, Fault, schema
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs import jsonl
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.files import LogFile, text_lines
from otel_bridge.inputs.markdown import documents
from otel_bridge.readers.decoding import has_usage, uncounted
from otel_bridge.sources.swarm.forms import Form
from otel_bridge.sources.swarm.rows import Row, rows

_TIME_FIELD = {
    kind: next((field.name for field in fields if field.type == "time"), "")
    for kind, fields in KINDS.items()
}
_MAX_FAULTS_SHOWN = 4


class Record(msgspec.Struct, array_like=True, gc=False):
    """One row or document. It holds no file or line, so copies of it are equal."""

    kind: str
    time: int | None
    values: Values


# With sorted keys, equal records are equal bytes: that finds repeats, and breaks ties in order.
encode = msgspec.json.Encoder(order="sorted").encode
decode = msgspec.json.Decoder(Record).decode
_time = attrgetter("time")


def distinct(records: list[Record], diagnostics: Diagnostics) -> list[Record]:
    """Each record once, by time, with the undated last."""
    times = set(map(_time, records))
    if len(times) == len(records) and None not in times:
        return sorted(records, key=_time)
    found = sorted({(record.time is None, record.time, encode(record)) for record in records})
    diagnostics.skip("repeated audit records", len(records) - len(found))
    return [decode(data) for _, _, data in found]


def _front_matter(file: LogFile, diagnostics: Diagnostics, fenced: bool) -> Iterator[Row]:
    source = text_lines(file, diagnostics)
    if not fenced:
        source = chain([(0, "---")], source, [(0, "---")])
    for line, fields, body in documents(source, file.name, diagnostics):
        prose = "\n".join(text for _, text in body).strip().removesuffix("```").strip()
        if fields:
            if prose:
                own = fields.get("notes")
                fields["notes"] = f"{own}\n{prose}" if own else prose
            yield Row(line, fields, False)


def _without_markup(source: jsonl.Lines, diagnostics: Diagnostics) -> jsonl.Lines:
    """Models put headings, comments and code fences even into JSON Lines."""
    for number, line in source:
        if line.startswith((b"```", b"#", b"//")):
            diagnostics.skip("lines of prose in audit ledgers")
        else:
            yield number, line


def _describe(faults: list[Fault]) -> str:
    missing = [fault.field for fault in faults if fault.cause == MISSING]
    causes = [str(fault) for fault in faults if fault.cause != MISSING][:_MAX_FAULTS_SHOWN]
    return "; ".join(causes + [f"no {', '.join(missing[:13])}"] * bool(missing))


def _kind(row: Row) -> str | None:
    folded: dict[str, Any] = {fold(key): value for key, value in row.fields.items()}
    kind = kind_of(folded.get)
    if row.violation and kind in (None, "delegation") and "taskid" in folded:
        return "violation"
    return kind


def _validated(file: LogFile, found: Iterable[Row], diagnostics: Diagnostics) -> Iterator[Record]:
    """Yield each record that names its task, with as many of its fields as are valid."""
    for row in found:
        kind = _kind(row)
        if kind is None:
            diagnostics.skip("audit records of no known kind")
            if has_usage(row.fields):
                diagnostics.bad(
                    file.name, row.line, uncounted(str(row.fields.get("type", "audit")))
                )
            continue
        values, faults = schema(kind).parse(row.fields, diagnostics)
        usable = "task_id" in values
        if faults:
            fate = "the rest of the record is used" if usable else "the record is left out"
            diagnostics.bad(file.name, row.line, f"{_describe(faults)} ({fate})")
        if usable:
            yield Record(kind, values.get(_TIME_FIELD[kind]), values)


def in_json(file: LogFile, source: jsonl.Lines, diagnostics: Diagnostics) -> Iterator[Record]:
    violation = "violation" in file.name.replace("\\", "/").rpartition("/")[2].lower()
    found = jsonl.parse_records(file.name, _without_markup(source, diagnostics), diagnostics)
    return _validated(file, (Row(line, fields, violation) for line, fields in found), diagnostics)


def on_line(file: LogFile, number: int, line: bytes, diagnostics: Diagnostics) -> list[Record]:
    return list(in_json(file, iter([(number, line)]), diagnostics))


def in_text(file: LogFile, form: Form | None, diagnostics: Diagnostics) -> Iterator[Record]:
    if form in ("front matter", "yaml"):
        found = _front_matter(file, diagnostics, fenced=form == "front matter")
    else:
        found = rows(text_lines(file, diagnostics), file.name, diagnostics)
    return _validated(file, found, diagnostics)
