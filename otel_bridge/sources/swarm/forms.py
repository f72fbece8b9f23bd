"""Tells what a record is from its keys, and how a file is laid out from its opening."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import PurePath
from typing import Literal

from otel_bridge.audit.kinds import kind_of
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.head import Head

Form = Literal["json", "front matter", "yaml", "rows"]

# What the writer calls a file until it is whole, and what release 0.1 called it.
_DRAFT = re.compile(r"\..*\.part|\.writing")
_FRONT_MATTER = re.compile(r"^---[ \t]*\n(.*?)(?:^---|\Z)", re.MULTILINE | re.DOTALL)
_TOP_LEVEL = re.compile(r"""^["']?(\w[\w -]{0,40})["']?:[ \t]*["']?([^"'\n]*)""", re.MULTILINE)
_PREAMBLE = re.compile(r"(?:[ \t]*\n|(?:#|```).*\n)*")
_TASK_ID = re.compile(r"task[ _-]?id", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"string\b|[<{$]|task[ _-]?id\b", re.IGNORECASE)
# Keyword arguments look just like key=value lines.
_PROGRAMS = (".py", ".js", ".ts", ".sh", ".rb", ".go", ".rs", ".java", ".kt")
# A file of this name is ours however it looks, so that damage is reported and not passed over.
_LEDGER = re.compile(r"(?:subagent|brain)-audit-log.*\.jsonl|(dispatch-audit|floor-violations)\.md")


def _is_record(get: Callable[[str], object]) -> bool:
    """Documents that describe the format have the same keys, with placeholders for values."""
    task = get("taskid")
    return task is not None and not _PLACEHOLDER.match(str(task)) and kind_of(get) is not None


def _yaml_keys(text: str) -> dict[str, str]:
    return {fold(key): value.strip() for key, value in reversed(_TOP_LEVEL.findall(text))}


def _text_form(text: str, name: str) -> Form | None:
    from otel_bridge.sources.swarm.rows import rows

    preamble = _PREAMBLE.match(text)
    opening = text[preamble.end() if preamble else 0 :]
    block = _FRONT_MATTER.search(text)
    if block and text.count("\n", 0, block.start()) < 10 and _is_record(_yaml_keys(block[1]).get):
        return "front matter"
    keys = _yaml_keys(opening) if _TOP_LEVEL.match(opening) else {}
    if _is_record(keys.get) and kind_of(keys.get) in ("metric", "decision"):
        return "yaml"
    # The weekly compliance report repeats the rows that it was made from.
    if "compliance" in name:
        return None
    found = islice(rows(enumerate(text.split("\n"), 1), name, Diagnostics()), 50)
    keyed = ({fold(key): value for key, value in row.fields.items()} for row in found)
    return "rows" if any(_is_record(fields.get) for fields in keyed) else None


def form_of(head: Head) -> Form | None:
    name = PurePath(head.file.name).name.lower()
    if _DRAFT.fullmatch(name):
        return None
    is_text = not name.endswith(_PROGRAMS) and _TASK_ID.search(head.text)
    form = _text_form(head.text, name) if is_text else None
    if form in ("front matter", "yaml"):
        return form
    if not (form and ".md" in name) and any(_is_record(record.raw) for record in head.records):
        return "json"
    if form is None and (ledger := _LEDGER.match(name)):
        return "rows" if ledger[1] else "json"
    return form
