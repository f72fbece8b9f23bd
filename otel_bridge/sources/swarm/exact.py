"""Subagent rows that fit the schema exactly, as the writer's do, and so need no repair.

These are nearly all of a large ledger. Whatever is refused here goes through the schema's own
validation, which gives the same values for whatever is accepted.
"""

from datetime import datetime
from operator import attrgetter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from otel_bridge.audit.schema import FRONT_MATTER, KINDS, Field, Values
from otel_bridge.audit.validation import EMPTY
from otel_bridge.inputs.fields import MAX_NUMBER
from otel_bridge.inputs.times import YEARS, nanoseconds
from otel_bridge.sources.swarm.records import Record

_FIELDS = [field for field in KINDS["subagent"] if field not in FRONT_MATTER]
# In any zone, these are within the years that validation accepts.
_YEARS = YEARS[1:-1]
_COUNT = Annotated[int, Meta(ge=0, le=MAX_NUMBER)]
_FILLED = Annotated[str, Meta(pattern=rf"^(?!(?:{'|'.join(EMPTY)})\Z)\S(?:.*\S)?\Z")]


def _declared(field: Field) -> Any:
    name = field.name.rpartition(".")[2]
    # A pattern is slow, so the texts that every row has are checked together, after decoding.
    text = str if field.required or field.type == "time" else _FILLED
    kind: Any = _COUNT if field.type in ("int", "number") else text
    kind = Literal[field.choices] if field.choices else kind
    return (name, kind) if field.required else (name, kind | None, None)


def _struct(fields: list[Any]) -> Any:
    return msgspec.defstruct(
        "Row", fields, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, gc=False
    )


_TOKENS = _struct([_declared(field) for field in _FIELDS if "." in field.name])
_ROW = _struct(
    [_declared(field) for field in _FIELDS if "." not in field.name]
    + [("token_estimate", _TOKENS | None, None)]
)
_decoder = msgspec.json.Decoder(_ROW)
_texts = attrgetter(*(field.name for field in _FIELDS if field.required and field.type == "text"))


class _Parent(msgspec.Struct, gc=False):
    parent_task_id: str | None = None


_decode_parents = msgspec.json.Decoder(_Parent).decode_lines


def identify(line: bytes) -> tuple[str, float | None] | None:
    """The task id of a line that fits exactly, and its time in seconds."""
    try:
        row = _decoder.decode(line)
        texts = _texts(row)
        if not EMPTY.isdisjoint(texts) or texts != tuple(map(str.strip, texts)):
            return None
        if row.created_at is None:
            return row.task_id, None
        moment = datetime.fromisoformat(row.created_at)
        return (
            (row.task_id, moment.timestamp()) if moment.tzinfo and moment.year in _YEARS else None
        )
    except (ValueError, RecursionError):
        return None


def parents(lines: bytes) -> set[str | None]:
    """The parent tasks that such lines name."""
    return {row.parent_task_id for row in _decode_parents(lines)}


def records(lines: bytes) -> list[Record]:
    """The records on lines that `identify` accepted. Raises ValueError for most others."""
    rows: list[Values] = msgspec.to_builtins(_decoder.decode_lines(lines))
    for values in rows:
        if "created_at" in values:
            values["created_at"] = nanoseconds(datetime.fromisoformat(values["created_at"]))
        if "token_estimate" in values:
            for name, count in values.pop("token_estimate").items():
                values[f"token_estimate.{name}"] = count
    return [Record("subagent", values.get("created_at"), values) for values in rows]
