"""Subagent rows that fit their model exactly, as the writer's do, and so need no repair.

These are nearly all of a large ledger. Whatever is refused here goes through the forgiving
validation, which gives the same values for whatever is accepted.
"""

from datetime import datetime

import msgspec

from otel_bridge.audit.records import FrontMatter, Subagent
from otel_bridge.audit.schema import Values
from otel_bridge.audit.validation import EMPTY
from otel_bridge.inputs.times import YEARS, nanoseconds
from otel_bridge.sources.swarm.records import Record

# In any zone, these are within the years that validation accepts.
_YEARS = YEARS[1:-1]
_FRONT_MATTER = frozenset(FrontMatter.model_fields)
Subagent.model_rebuild()
_validate = Subagent.__pydantic_validator__.validate_json


class _Parent(msgspec.Struct, gc=False):
    parent_task_id: str | None = None


_decode_parents = msgspec.json.Decoder(_Parent).decode_lines


def _values(line: bytes) -> Values:
    """Raises ValueError for a line that does not fit."""
    row = _validate(line, strict=True, extra="forbid")
    values = {name: value for name, value in vars(row).items() if value is not None}
    if tokens := values.pop("token_estimate", None):
        values |= {f"token_estimate.{name}": count for name, count in tokens if count is not None}
    if not (_FRONT_MATTER.isdisjoint(values) and EMPTY.isdisjoint(values.values())):
        raise ValueError
    if "created_at" in values:
        moment = datetime.fromisoformat(values["created_at"])
        if not moment.tzinfo or moment.year not in _YEARS:
            raise ValueError
        values["created_at"] = nanoseconds(moment)
    return values


def identify(line: bytes) -> tuple[str, float | None] | None:
    """The task id of a line that fits exactly, and its time in seconds."""
    try:
        values = _values(line)
    except ValueError:
        return None
    return values["task_id"], values["created_at"] / 1e9 if "created_at" in values else None


def parents(lines: bytes) -> set[str | None]:
    """The parent tasks that such lines name."""
    return {(row.parent_task_id or "").strip() for row in _decode_parents(lines)}


def records(lines: bytes) -> list[Record]:
    """The records on lines that `identify` accepted. Raises ValueError for any other."""
    rows = map(_values, filter(bytes.strip, lines.split(b"\n")))
    return [Record("subagent", values.get("created_at"), values) for values in rows]
