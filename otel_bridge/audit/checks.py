"""What the audit writer accepts: the reader's schema, with nothing forgiven."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from otel_bridge.attributes import TABLE
from otel_bridge.audit.kinds import kind_of
from otel_bridge.audit.records import MODELS
from otel_bridge.audit.schema import EXTRA, KINDS, ORCHESTRATION_DECISIONS, Values
from otel_bridge.audit.validation import MISSING, Fault, schema
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import BridgeError
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.times import to_datetime
from otel_bridge.privacy.masking import mask

MAX_RECORD_CHARS = 2**18
_MAX_NESTING = 20
_YEAR_MS = 366 * 86_400_000
_TOO_DEEP = Fault("the record", f"is nested more than {_MAX_NESTING} deep")
_PARALLELISM = re.compile(r"parallel|serial\+blocker:\s*\S.*", re.DOTALL)
_STAGE_FIELDS = {fold(field.name.partition(".")[0]) for field in KINDS["stage"]}


class InvalidRecordError(BridgeError, ValueError):
    """Raised when an audit record breaks its schema. Nothing was written."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "; ".join(self.problems)


def refusal(*faults: Fault) -> InvalidRecordError:
    return InvalidRecordError(list(map(str, faults)))


def _plain(value: object, depth: int = 0) -> Any:
    """A value as JSON can hold it, with known secrets masked: ledgers often end up in git."""
    if depth > _MAX_NESTING:
        raise refusal(_TOO_DEEP)
    if isinstance(value, Mapping):
        return {_plain(str(key)): _plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    if value is None or (isinstance(value, int | float) and abs(value) < 2**63):
        return value
    return mask(str(value).encode(errors="replace").decode())


def _slips(kind: str, values: Values, faulty: set[str], prefix: str = "") -> list[Fault]:
    """Find misspelled fields and impossible times. Other unknown fields are kept."""
    faults = []
    for name in values.get(EXTRA, {}).keys() - faulty:
        from difflib import get_close_matches

        unused = [field.name for field in KINDS[kind] if field.name not in values]
        for meant in get_close_matches(name.lower(), unused, 1, 0.85):
            faults.append(Fault(prefix + name, f"is not a field; did you mean {meant}?"))
    for stage in values.get("stages_executed", ()):
        faults += _slips("stage", stage, {f.rpartition(".")[2] for f in faulty}, "stage.")
        if stage.get("started_at", 0) > stage.get("completed_at", 2**63):
            faults.append(Fault("stage.completed_at", "is before started_at"))
        if stage.get("duration_ms", 0) > _YEAR_MS:
            faults.append(Fault("stage.duration_ms", "is over a year; give it in milliseconds"))
    return sorted(faults)


def _with_choices(kind: str, fault: Fault) -> Fault:
    choices = next((field.choices for field in KINDS[kind] if field.name == fault.field), ())
    if fault.cause == MISSING and choices:
        return Fault(fault.field, f"{MISSING}: give one of {', '.join(choices)}")
    return fault


def checked(kind: str, fields: Mapping[str, object]) -> Values:
    """Validate a record, or raise InvalidRecordError with every fault at once."""
    given = _plain(fields)
    if len(json.dumps(given)) > MAX_RECORD_CHARS:
        raise refusal(Fault("the record", f"is longer than {MAX_RECORD_CHARS} characters"))
    if kind == "metric":
        own = [key for key in given if fold(key.partition(".")[0]) in _STAGE_FIELDS]
        if stage := {key: value for key in own if (value := given.pop(key)) is not None}:
            if given.keys() & {"stage", "stages_executed"}:
                raise refusal(Fault(", ".join(stage), "must be inside the stage"))
            given["stage"] = stage
    values, faults = schema(kind).parse(given, Diagnostics())
    faults = [_with_choices(kind, fault) for fault in faults]
    faults += _slips(kind, values, {fault.field for fault in faults})
    if not _PARALLELISM.fullmatch(values.get("parallelism_decision", "parallel")):
        faults.append(Fault("parallelism_decision", "must be parallel or serial+blocker:REASON"))
    if values.get("attempt") == 0:
        faults.append(Fault("attempt", "counts from 1"))
    read_as = kind_of({fold(key): value for key, value in given.items()}.get)
    if not faults and "category" in map(fold, given) and read_as != kind:
        faults.append(Fault("category", f"is not that of a {kind} record"))
    if faults:
        raise refusal(*faults)
    return values


def iso(time: int) -> str:
    return to_datetime(time).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def written(kind: str, values: Values) -> dict[str, Any]:
    """A record in the form and order of its schema, with unknown fields last."""
    record: dict[str, Any] = {}
    for field in KINDS[kind]:
        if field.name in values:
            value = values[field.name]
            if field.type == "records":
                value = [written(field.choices[0], item) for item in value]
            *groups, name = field.name.split(".")
            holder = record
            for group in groups:
                holder = holder.setdefault(group, {})
            holder[name] = iso(value) if field.type == "time" else value
    return record | {
        name: item for name, item in values.get(EXTRA, {}).items() if name not in record
    }


class _Inline(GenerateJsonSchema):
    """Agents read these schemas, so each field stands in its place, as what to write there."""

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        while schema["type"] in ("default", "nullable"):
            schema = schema["schema"]
        found = super().generate_inner({key: item for key, item in schema.items() if key != "ref"})
        return {key: item for key, item in found.items() if key != "title"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(kind: str) -> dict[str, Any]:
    whole = MODELS[kind].model_json_schema(schema_generator=_Inline)
    whole |= {"$schema": _Inline.schema_dialect, "title": kind}
    for field in KINDS[kind]:
        if field.attribute and field.name in whole["properties"]:
            whole["properties"][field.name]["description"] = TABLE[field.attribute].brief
    if kind == "subagent":
        whole["properties"]["attempt"]["minimum"] = 1
        whole["properties"]["parallelism_decision"]["pattern"] = f"^({_PARALLELISM.pattern})$"
    if kind == "decision":
        whole["if"] = {"properties": {"decision_type": {"enum": list(ORCHESTRATION_DECISIONS)}}}
        whole["then"] = {
            "required": ["rationale", "alternatives_considered"],
            "properties": {"alternatives_considered": {"minItems": 1}},
        }
    return whole
