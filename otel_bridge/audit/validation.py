"""Checks records against their schema, for the reader and the writer alike."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from otel_bridge.audit.schema import EXTRA, KINDS, ORCHESTRATION_DECISIONS, Values
from otel_bridge.audit.types import listed
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.times import parse_time

MISSING = "is missing"
# What stands for "no value", in every mix of upper and lower case.
EMPTY = frozenset(
    "".join(letters)
    for word in ("", "-", "\u2013", "\u2014", "null", "none", "n/a")
    for letters in product(*zip(word, word.upper(), strict=True))
)


class Fault(NamedTuple):
    """What is wrong with one field."""

    field: str
    cause: str

    def __str__(self) -> str:
        return f"{self.field} {self.cause}"


_validator = cache(lambda annotation: TypeAdapter(annotation).validator.validate_python)


def _records(value: object) -> list[Any]:
    if not all(isinstance(item, Mapping) for item in listed(value)):
        raise ValueError("is not a list of objects")
    return listed(value)


def _cause(error: ValueError) -> str:
    """Every type but text is refused by its own repair, whose words are fit to show."""
    if isinstance(error, ValidationError):
        return str(error.errors()[0].get("ctx", {}).get("error", "is not text"))
    return str(error)


def _filled(raw: Mapping[Any, Any]) -> Values:
    return {
        key: value
        for key, value in raw.items()
        if (value.strip() not in EMPTY if type(value) is str else value is not None)
    }


@lru_cache(maxsize=4096)
def _spelling(key: str) -> str:
    return fold(key).replace(".", "")


class Schema:
    """The validator for one kind of record."""

    def __init__(self, kind: str) -> None:
        fields = KINDS[kind]
        self._kind = kind
        self._fields = [
            (f.name, f, _records if f.type == "records" else _validator(f.annotation))
            for f in fields
        ]
        self._names = {_spelling(field.name): field.name for field in fields}
        for field in fields:
            for alias in field.aliases:
                self._names.setdefault(_spelling(alias), field.name)
        self._groups = {
            _spelling(name[: dot.start()])
            for field in fields
            for name in (field.name, *field.aliases)
            for dot in re.finditer(r"\.", name)
        }
        self._spellings = self._groups.union(self._names)
        self._own = frozenset(f.name for f in fields if _spelling(f.name) not in self._groups)

    def _gather(self, filled: Values, prefix: str, given: Values, extra: Values) -> None:
        """Sort fields into known and unknown, under the schema's own spelling."""
        for key, value in filled.items():
            path = f"{prefix}{key}"
            spelling = _spelling(path)
            name = self._names.get(spelling)
            if spelling in self._groups and isinstance(value, Mapping) and path.count(".") < 3:
                self._gather(_filled(value), f"{path}.", given, extra)
            elif name is None:
                extra[path] = value
            elif name not in given:
                given[name] = path, value
            else:
                # Of two spellings of one field, the schema's first choice wins.
                both = sorted((given[name], (path, value)), key=lambda item: self._rank(item[0]))
                given[name] = both[0]
                extra[both[1][0]] = both[1][1]

    def _rank(self, path: str) -> int:
        return list(self._names).index(_spelling(path))

    def _known_and_extra(self, raw: Mapping[Any, Any]) -> tuple[Values, Values]:
        filled = _filled(raw)
        # Most rows use the schema's own spelling, with at most some fields that it does not have.
        unknown = filled.keys() - self._own
        if self._spellings.isdisjoint(_spelling(str(key)) for key in unknown):
            return filled, {str(key): filled[key] for key in filled if key in unknown}
        spelled: Values = {}
        extra: Values = {}
        self._gather(filled, "", spelled, extra)
        return {name: value for name, (_, value) in spelled.items()}, extra

    def parse(self, raw: Mapping[Any, Any], diagnostics: Diagnostics) -> tuple[Values, list[Fault]]:
        """Return all that is valid, and the faults. An invalid value is kept as an extra."""
        given, extra = self._known_and_extra(raw)
        values: Values = {}
        faults = []
        read_time = partial(parse_time, diagnostics=diagnostics)
        for name, field, convert in self._fields:
            if name not in given:
                if field.required:
                    faults.append(Fault(name, MISSING))
                continue
            try:
                values[name] = (read_time if field.type == "time" else convert)(given[name])
            except ValueError as error:
                extra[name] = given[name]
                faults.append(Fault(name, _cause(error)))
                continue
            if field.type == "records":
                for index, item in enumerate(values[name]):
                    values[name][index], inner = schema(field.choices[0]).parse(item, diagnostics)
                    faults += [Fault(f"{name}[{index}].{part}", cause) for part, cause in inner]
        if self._kind == "decision" and values.get("decision_type") in ORCHESTRATION_DECISIONS:
            faults += [
                Fault(name, f"is needed for a decision of type {values['decision_type']}")
                for name in ("rationale", "alternatives_considered")
                if not values.get(name)
            ]
        if extra:
            values[EXTRA] = extra
        return values, faults


@cache
def schema(kind: str) -> Schema:
    return Schema(kind)
