"""Reads the value of one setting, or raises a ValueError that says what would do."""

import os
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.times import parse_time
from otel_bridge.model import SECOND

Word = TypeVar("Word", bound=str)

_DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(ms|s|m|h|d|w|)")
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def one_of(*choices: str) -> Callable[[object], Any]:
    def read(given: object) -> str:
        word = str(given).strip().lower()
        if word not in choices:
            raise ValueError(f"{given!r} is not one of {', '.join(choices)}")
        return word

    return read


def some_of(choices: Sequence[Word]) -> Callable[[str | Sequence[str]], tuple[Word, ...]]:
    def read(given: str | Sequence[str]) -> tuple[Word, ...]:
        words = (given if isinstance(given, str) else ",".join(given)).split(",")
        chosen = set(map(one_of(*choices), words))
        return tuple(choice for choice in choices if choice in chosen)

    return read


def switch(given: object) -> bool:
    """Anything but a plain no is yes, so that a slip of the hand cannot turn egress on."""
    return str(given).strip().lower() not in ("false", "0", "no", "off")


def seconds(given: object) -> float:
    match = _DURATION.fullmatch(str(given).strip().lower())
    if not match:
        raise ValueError(f"{given!r} is not a length of time such as 30, 90s, 15m or 2h")
    return float(match[1]) * _UNITS[match[2]]


def count(given: object) -> int:
    if not str(given).isdecimal() or not 1 <= int(str(given)) <= 256:
        raise ValueError(f"{given!r} is not a number from 1 to 256")
    return int(str(given))


def moment(given: object) -> int:
    """A date, a time, or an age such as 7d."""
    match = _DURATION.fullmatch(str(given).strip().lower())
    if match and match[2]:
        return max(time.time_ns() - int(seconds(given) * SECOND), 1)
    try:
        return parse_time(given, Diagnostics())
    except ValueError as error:
        raise ValueError(f"{error}, such as 2026-05-20, or give an age such as 7d") from None


def end_moment(given: object) -> int:
    """The same, where a date alone takes in its whole day."""
    whole_day = re.fullmatch(r"\d{4}-\d\d-\d\d", str(given).strip())
    return moment(given) + (86_400 * SECOND if whole_day else 0)


def expanded(given: object) -> Path:
    """A path with ~ expanded. As in a shell, the ~ of an unknown user stays."""
    return Path(os.path.expanduser(str(given)))  # noqa: PTH111


def folder(given: object) -> Path:
    path = expanded(given)
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is not a folder")
    return path


def file(given: object) -> str:
    path = expanded(given)
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return str(path)


def web_address(given: object) -> str:
    if not re.match(r"https?://\S+$", str(given)):
        raise ValueError("it must start with http:// or https://")
    return str(given).rstrip("/")
