"""Subagent rows that fit their model exactly, as the writer's do, and so need no repair.

These are nearly all of a large ledger. Whatever is refused here goes through the forgiving
validation, which gives the same values for whatever is accepted.
"""

from datetime import datetime
from typing import TypeAlias

import msgspec

from otel_bridge.audit.records import FrontMatter, Subagent
from otel_bridge.audit.schema import Values
from otel_bridge.audit.validation import EMPTY
from otel_bridge.inputs.times import YEARS, nanoseconds
from otel_bridge.sources.swarm.records import Record

# A row's task id, and its time in seconds.
Identity: TypeAlias = tuple[str, float | None]

# In any zone, these are within the years that validation accepts.
_YEARS = YEARS[1:-1]
_FRONT_MATTER = frozenset(FrontMatter.model_fields)
_PLAIN = frozenset((str, int, bool))
_decode = msgspec.json.Decoder(dict).decode
Subagent.model_rebuild()
_validate = Subagent.__pydantic_validator__.validate_json


class _Parent(msgspec.Struct, gc=False):
    parent_task_id: str | None = None


_decode_parents = msgspec.json.Decoder(_Parent).decode_lines


def _time(text: str) -> int:
    moment = datetime.fromisoformat(text)
    if not moment.tzinfo or moment.year not in _YEARS:
        raise ValueError
    return nanoseconds(moment)


def _flattened(line: bytes) -> Values:
    """For a row with a fraction, a null, a list or an object, which validation may change."""
    values = {name: value for name, value in vars(_validate(line)).items() if value is not None}
    if tokens := values.pop("token_estimate", None):
        values |= {f"token_estimate.{name}": count for name, count in tokens if count is not None}
    return values


def identify(line: bytes) -> Identity | None:
    """None for a line that does not fit exactly."""
    try:
        valid, values = vars(_validate(line, strict=True, extra="forbid")), _decode(line)
        if not values.items() <= valid.items():
            if _PLAIN.issuperset(map(type, values.values())):
                return None
            values = _flattened(line)
        if _FRONT_MATTER.isdisjoint(values) and EMPTY.isdisjoint(values.values()):
            time = values.get("created_at")
            return values["task_id"], time and _time(time) / 1e9
    except ValueError:
        pass
    return None


def parents(lines: bytes) -> set[str | None]:
    """The parent tasks that such lines name."""
    return {(row.parent_task_id or "").strip() for row in _decode_parents(lines)}


def records(lines: bytes) -> list[Record]:
    """The records on lines that `identify` accepted, which need not be validated again."""
    found = []
    for line in filter(bytes.strip, lines.split(b"\n")):
        values = _decode(line)
        if not _PLAIN.issuperset(map(type, values.values())):
            values = _flattened(line)
        if "created_at" in values:
            values["created_at"] = _time(values["created_at"])
        found.append(Record("subagent", values.get("created_at"), values))
    return found
