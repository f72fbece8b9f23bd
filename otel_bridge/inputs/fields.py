"""Typed values from a record whose keys and values may be spelled many ways."""

import math
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.limits import quoted
from otel_bridge.inputs.times import parse_time

T = TypeVar("T")

_GROUPED = re.compile(r"[+-]?\d{1,3}([,_ \u00a0\u202f']\d{3})+(\.\d+)?")
_TRUTH = {"true": True, "yes": True, "y": True, "1": True}
_TRUTH |= {"false": False, "no": False, "n": False, "0": False}
# Far above any real count, and low enough that sums still fit OTLP's 64 bits.
MAX_NUMBER = 10**15


@lru_cache(maxsize=4096)
def fold(key: str) -> str:
    """One spelling for task_id, Task ID, taskId and TASK-ID."""
    for separator in "_- \t\ufeff":
        key = key.replace(separator, "")
    return key.lower()


def to_number(value: object) -> float:
    """Read a number, also from text such as "1,200". Raises ValueError."""
    if isinstance(value, str):
        text = value.strip()
        try:
            value = float(re.sub(r"[^\d.+-]", "", text) if _GROUPED.fullmatch(text) else text)
        except ValueError:
            raise ValueError(f"{quoted(text)} is not a number") from None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError("is not a number")
    if abs(value) > MAX_NUMBER or math.isnan(value):
        raise ValueError("is out of range")
    return value


def to_integer(value: object) -> int:
    return round(to_number(value))


def to_boolean(value: object) -> bool:
    """Read true and false, also as yes, no, 1 and 0. Raises ValueError."""
    truth = _TRUTH.get(str(value).strip().lower()) if isinstance(value, str | int) else None
    if truth is None:
        raise ValueError("is not true or false")
    return truth


def _to_text(value: object) -> str:
    if isinstance(value, dict | list):
        raise ValueError("is not text")
    return str(value).strip()


class Fields:
    """One record. A getter gives None for a missing or empty field, and reports a wrong one."""

    __slots__ = ("_diagnostics", "_file", "_values", "line")

    def __init__(
        self, record: Mapping[Any, Any], file: str, line: int, diagnostics: Diagnostics
    ) -> None:
        self._values = {fold(str(key)): value for key, value in record.items()}
        self._file, self.line, self._diagnostics = file, line, diagnostics

    def __contains__(self, key: str) -> bool:
        return fold(key) in self._values

    def raw(self, key: str) -> Any:
        return self._values.get(fold(key))

    def bad(self, cause: str) -> None:
        self._diagnostics.bad(self._file, self.line, cause)

    def _get(self, key: str, convert: Callable[[Any], T]) -> T | None:
        value = self._values.get(fold(key))
        if value is None or value == "":
            return None
        try:
            return convert(value)
        except ValueError as error:
            self.bad(f"{key}: {error}")
            return None

    def text(self, key: str) -> str | None:
        return self._get(key, _to_text) or None

    def word(self, key: str) -> str | None:
        """A value from a fixed vocabulary, in lower case."""
        text = self.text(key)
        return text and text.lower()

    def integer(self, key: str) -> int | None:
        return self._get(key, to_integer)

    def number(self, key: str) -> float | None:
        return self._get(key, lambda value: float(to_number(value)))

    def boolean(self, key: str) -> bool | None:
        return self._get(key, to_boolean)

    def time(self, key: str) -> int | None:
        return self._get(key, lambda value: parse_time(value, self._diagnostics))

    def nested(self, key: str) -> "Fields":
        """The object under a key, or an empty one."""
        value = self.raw(key)
        return Fields(
            value if isinstance(value, dict) else {}, self._file, self.line, self._diagnostics
        )
