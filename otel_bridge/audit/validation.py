"""Checks records against their schema, for the reader and the writer alike."""

import re
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache, lru_cache, partial
from itertools import product
from numbers import Number
from os import PathLike
from typing import Any, NamedTuple

from otel_bridge.audit.schema import (
    BRAIN_EVENTS,
    EXTRA,
    KINDS,
    ORCHESTRATION_DECISIONS,
    Values,
)
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold, to_boolean, to_number
from otel_bridge.inputs.limits import shortened
from otel_bridge.inputs.times import parse_time

MISSING = "is missing"
# What stands for "no value", in every mix of upper and lower case.
EMPTY = frozenset(
    "".join(letters)
    for word in ("", "-", "\u2013", "\u2014", "null", "none", "n/a")
    for letters in product(*zip(word, word.upper(), strict=True))
)
_SYNONYMS = (
    ("success", "successful", "succeeded", "ok", "pass", "passed", "completed", "complete", "done"),
    ("failed", "failure", "fail", "error"),
    ("cancelled", "canceled"),
    ("dispatch", "dispatched"),
    ("started", "start"),
    ("timeout", "timedout"),
    ("skipped", "skip"),
)
_UNIT = re.compile(r"\s?(%|ms)\Z")
_BRAIN_EVENTS = frozenset(map(fold, BRAIN_EVENTS))
_DELEGATION = ("delegationcount", "delegationfloormet", "floormet", "coordinatoragent")


class Fault(NamedTuple):
    """What is wrong with one field."""

    field: str
    cause: str

    def __str__(self) -> str:
        return f"{self.field} {self.cause}"


def kind_of(get: Callable[[str], object]) -> str | None:
    """The kind of a record. `get` gives the value under a folded key, or None."""
    category = fold(str(get("category") or "")[:20])
    event = get("eventtype")
    if category in ("index", "metric", "decision"):
        return None if category == "index" else category
    # Agents add fields of one kind to rows of another, so the surest signs come first.
    if isinstance(event, str) and fold(event[:20]) in _BRAIN_EVENTS:
        return "brain"
    if event and (get("agentrunid") or get("targetagent")):
        return "subagent"
    if get("stagesexecuted") is not None or get("finaloutcome"):
        return "metric"
    if get("decisiontype"):
        return "decision"
    if get("ladderdepth"):
        return "brain"
    if any(get(key) is not None for key in _DELEGATION) or get("coordinator"):
        return "delegation"
    if event and get("dispatchid"):
        return "subagent"
    if get("targetagent"):
        return "subagent" if get("dispatchid") or get("agentrunid") else "orchestration"
    return None


def _choice(choices: tuple[str, ...]) -> Callable[[object], str]:
    known = {
        word: choice
        for words in _SYNONYMS
        for choice in choices
        if choice in words
        for word in words
    }
    known |= {choice.removeprefix("L"): choice for choice in choices}
    known |= {fold(choice): choice for choice in choices}

    def choose(value: object) -> str:
        if type(value) is str and value in choices:
            return value
        text = str(value).strip() if isinstance(value, str | int) else ""
        if found := known.get(fold(text[:40]).removesuffix(".")):
            return found
        raise ValueError(
            f"{shortened(text)!r} is not one of {', '.join(choices)}".removeprefix("'' ")
        )

    return choose


def _text(value: object) -> str:
    if type(value) is str:
        return value.strip()
    if isinstance(value, Enum):
        return _text(value.value)
    if isinstance(value, bytes):
        return value.decode().strip()
    if isinstance(value, bool) or not isinstance(value, str | Number | PathLike):
        raise ValueError("is not text")
    return str(value).strip()


def _number(value: object) -> float:
    number = to_number(_UNIT.sub("", value) if isinstance(value, str) else value)
    if number < 0:
        raise ValueError("is negative")
    return int(number) if number == int(number) else number


def _integer(value: object) -> int:
    # Token estimates are word counts times 1.3, so fractions do occur.
    return round(_number(value))


def _sentence(value: object) -> str:
    """YAML reads the list item `- split: by file` as an object, where text was meant."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_sentence(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_sentence, value))
    return str(value).strip()


def _list(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    return [text for item in items if item is not None and (text := _sentence(item))]


def _records(value: object) -> list[Mapping[Any, Any]]:
    items: Any = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, Mapping) for item in items):
        raise ValueError("is not a list of objects")
    return list(items)


_CONVERTERS: dict[str, Callable[[object], object]] = {
    "text": _text,
    "int": _integer,
    "number": _number,
    "boolean": to_boolean,
    "list": _list,
    "records": _records,
}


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
            (f.name, f, _choice(f.choices) if f.type == "word" else _CONVERTERS.get(f.type))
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
                values[name] = (convert or read_time)(given[name])
            except ValueError as error:
                extra[name] = given[name]
                faults.append(Fault(name, str(error)))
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
