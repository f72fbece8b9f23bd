"""The types of audit records' fields: the form that we write, and others that agents type."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike, fspath
from typing import Annotated, Any, TypeAlias, get_args

from pydantic import AfterValidator, Field, GetCoreSchemaHandler, StringConstraints, WithJsonSchema
from pydantic_core import core_schema

from otel_bridge.inputs.fields import MAX_NUMBER, fold, to_boolean, to_number
from otel_bridge.inputs.limits import shortened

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


@dataclass(frozen=True)
class Forgiving:
    """Repairs a Python value before it is validated. JSON must fit as it is, which is quicker."""

    kind: str
    repair: Callable[[Any], Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        exact = handler(source)
        repaired = core_schema.no_info_before_validator_function(self.repair, exact)
        return core_schema.json_or_python_schema(exact, repaired)


def _number(value: object) -> float:
    number = to_number(_UNIT.sub("", value) if isinstance(value, str) else value)
    if number < 0:
        raise ValueError("is negative")
    return number


def _whole(number: float) -> float:
    return int(number) if number == int(number) else number


def _sentence(value: object) -> str:
    """YAML reads the list item `- split: by file` as an object, where text was meant."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_sentence(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_sentence, value))
    return str(value).strip()


def listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _sentences(value: object) -> list[str]:
    return [text for item in listed(value) if item is not None and (text := _sentence(item))]


def _text(value: object) -> object:
    return fspath(value) if isinstance(value, PathLike) else value


def _chooser(choices: tuple[str, ...]) -> Callable[[object], object]:
    known = {word: one for same in _SYNONYMS for one in choices if one in same for word in same}
    known |= {choice.removeprefix("L"): choice for choice in choices}
    known |= {fold(choice): choice for choice in choices}

    def choose(value: object) -> object:
        if type(value) is str and value in choices:
            return value
        text = str(value).strip() if isinstance(value, str | int) else ""
        if found := known.get(fold(text[:40]).removesuffix(".")):
            return found
        raise ValueError(
            f"{shortened(text)!r} is not one of {', '.join(choices)}".removeprefix("'' ")
        )

    return choose


class Word:
    """Marks a Literal, whose words may be typed in any letter case, or as a synonym."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        forgiving = Forgiving("word", _chooser(get_args(source)))
        return forgiving.__get_pydantic_core_schema__(source, handler)


Text: TypeAlias = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    Field(coerce_numbers_to_str=True),
    Forgiving("text", _text),
]
_AMOUNT = Field(ge=0, le=MAX_NUMBER)
Number: TypeAlias = Annotated[float, _AMOUNT, Forgiving("number", _number), AfterValidator(_whole)]
# Token estimates are word counts times 1.3, so fractions do occur.
Count: TypeAlias = Annotated[int, _AMOUNT, Forgiving("int", lambda value: round(_number(value)))]
Boolean: TypeAlias = Annotated[bool, Forgiving("boolean", to_boolean)]
Texts: TypeAlias = Annotated[list[str], Forgiving("list", _sentences)]
# Reading a time may need a remark on its zone, so `validation` does that.
Time: TypeAlias = Annotated[
    str, WithJsonSchema({"type": "string", "format": "date-time"}), Forgiving("time", str)
]
