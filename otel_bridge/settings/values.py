"""Reads the value of one setting, or raises a ValueError that says what would do."""

import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, timedelta, tzinfo
from glob import glob
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from otel_bridge.backends.table import BACKENDS, Backend
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.limits import quoted
from otel_bridge.inputs.times import NO_ZONE, nanoseconds, parse_time, to_datetime
from otel_bridge.model import SECOND
from otel_bridge.sources import names

Word = TypeVar("Word", bound=str)

_DURATION = r"(\d{1,9}(?:\.\d+)?)\s*(ms|s|m|h|d|w|)"
_UNITS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_SIZE = r"(\d{1,18}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?"
_TRACEPARENT = r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}(-.*)?"
_LOCAL_ADDRESS = r"(?:http://)?(?:(localhost|127(?:\.\d{1,3}){3}|\[::1\])?:)?(\d{1,5})/?"
_HEADER_NAME = r"[a-z0-9_.-]+"
_LABEL_KEY = r"[A-Za-z][A-Za-z0-9_.-]{0,62}"
# The labels of our own metrics, and those that Prometheus adds.
_TAKEN_LABELS = (
    r"user|user_name|source|project|repo|agent|slot|model|tool|outcome|type|priced|stage|level"
    r"|kind|role|error_type|class|part|width|reason|floor|version|le|job|instance|service_name"
    r"|(gen_ai|agentic|otel)_.*"
)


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
    match = re.fullmatch(_DURATION, str(given).strip().lower())
    if not match:
        raise ValueError(f"{given!r} is not a length of time such as 30, 90s, 15m or 2h")
    return float(match[1]) * _UNITS[match[2]]


def retention(given: object) -> int:
    """In nanoseconds. A slip would delete work for good, so only days and weeks are taken."""
    if not str(given).strip().lower().endswith(("d", "w")) or seconds(given) < _UNITS["d"]:
        raise ValueError(f"{given!r} is not a number of days or weeks, such as 365d or 26w")
    return int(seconds(given)) * SECOND


def count(given: object) -> int:
    if not str(given).isdecimal() or not 1 <= int(str(given)) <= 256:
        raise ValueError(f"{given!r} is not a number from 1 to 256")
    return int(str(given))


def size(given: object) -> int:
    match = re.fullmatch(_SIZE, str(given).strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{given!r} is not a size such as 500MB or 2GiB")
    power = " kmgt".index(match[2] or " ")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


def commands(given: str | Sequence[str]) -> tuple[str, ...]:
    entries = (entry.split() for entry in (given.split(",") if isinstance(given, str) else given))
    named = {" ".join([words[0].lower(), *words[1:]]) for words in entries if words}
    for name in named:
        if not re.fullmatch(r"[\w.+-]+(?: \w[\w.-]*){0,2}", name):
            raise ValueError(f"{name!r} is not a program's name with at most two subcommands")
    return tuple(sorted(named))


def sources(given: str | Sequence[str]) -> tuple[str, ...]:
    return some_of(names())(given)


def backends(given: str | Sequence[str]) -> tuple[Backend, ...]:
    return tuple(BACKENDS[name] for name in some_of([*BACKENDS])(given))


def entries(given: str | Sequence[str]) -> list[str]:
    return [one for one in given.split(",") if one.strip()] if isinstance(given, str) else [*given]


def age_limit(given: object) -> float:
    limit = math.inf if str(given).strip().lower() == "none" else seconds(given)
    if not limit:
        raise ValueError("0 would let nothing through; give none for no limit")
    return limit


def local_address(given: object) -> tuple[str, int]:
    match = re.fullmatch(_LOCAL_ADDRESS, str(given).strip().lower())
    if not match or int(match[2]) >= 2**16:
        raise ValueError(f"{given!r} is not a loopback address with a port, such as 127.0.0.1:4319")
    return (match[1] or "localhost").strip("[]").replace("localhost", "127.0.0.1"), int(match[2])


def zone(given: object) -> tzinfo:
    name = str(given).strip()
    if name.upper() == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        if name.lower() == "local":
            from tzlocal import get_localzone

            local: tzinfo = get_localzone()
            return local
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(f"{given!r} is not a time zone such as Europe/Paris") from None


def _period(given: object, where: tzinfo) -> tuple[date, date] | None:
    """The first day of a named day, week or month, and the day after its last."""
    word, today = str(given).strip().lower().replace(" ", "-"), to_datetime(time.time_ns())
    day = today.astimezone(where).date()
    monday, first = day - timedelta(day.weekday()), day.replace(day=1)
    months = {"this-month": first, "last-month": (first - timedelta(1)).replace(day=1)}
    if re.fullmatch(r"(?:19[7-9]|2[01]\d)\d-(?:0[1-9]|1[0-2])", word):
        months[word] = date.fromisoformat(f"{word}-01")
    if word in months:
        return months[word], (months[word] + timedelta(31)).replace(day=1)
    days = {"today": (day, 1), "yesterday": (day - timedelta(1), 1)}
    days |= {"this-week": (monday, 7), "last-week": (monday - timedelta(7), 7)}
    return (days[word][0], days[word][0] + timedelta(days[word][1])) if word in days else None


def moment(given: object, where: tzinfo = UTC, days_on: int = 0) -> int:
    """A date, a time, a period such as today, or an age such as 7d. `where` is its usual zone."""
    if period := _period(given, where):
        return moment(period[0].isoformat(), where)
    match = re.fullmatch(_DURATION, str(given).strip().lower())
    if match and match[2]:
        return max(time.time_ns() - int(seconds(given) * SECOND), 1)
    diagnostics = Diagnostics()
    try:
        found = parse_time(given, diagnostics)
    except ValueError as error:
        others = "2026-05, today, yesterday, last-month or an age such as 7d"
        raise ValueError(f"{error}, such as 2026-05-20, or give {others}") from None
    if NO_ZONE not in diagnostics.remarks:
        return found
    return nanoseconds(to_datetime(found).replace(tzinfo=where) + timedelta(days_on))


def end_moment(given: object, where: tzinfo = UTC) -> int:
    """The same, where a date or a period takes in the whole of it."""
    if period := _period(given, where):
        return moment(period[1].isoformat(), where)
    return moment(given, where, bool(re.fullmatch(r"\d{4}-\d\d-\d\d", str(given).strip())))


def traceparent(given: object) -> tuple[bytes, bytes]:
    """The trace id and span id of a W3C traceparent."""
    match = re.fullmatch(_TRACEPARENT, str(given).strip().lower())
    # Only later versions may have more fields.
    if not (match and int(match[2], 16) and int(match[3], 16)) or (match[1] == "00" and match[4]):
        raise ValueError(f"{given!r} is not a traceparent: 00-<32 hex digits>-<16 hex digits>-01")
    return bytes.fromhex(match[2]), bytes.fromhex(match[3])


def _entries(given: Mapping[str, object] | Iterable[str]) -> Iterator[tuple[str, str | None]]:
    if isinstance(given, Mapping):
        given = [f"{key}={value}" for key, value in given.items()]
    for entry in given.split(",") if isinstance(given, str) else given:
        key, equals, value = entry.partition("=")
        yield key.strip(), value.strip() if equals else None


def headers(given: Mapping[str, object] | Iterable[str]) -> dict[str, str]:
    found = {}
    for number, (name, value) in enumerate(_entries(given), 1):
        named = re.fullmatch(_HEADER_NAME, name.lower())
        if value is None or not (named and value.isascii() and value.isprintable()):
            # Saying which entry is enough, and quoting it would print the secret.
            raise ValueError(f"entry {number} is not NAME=VALUE in printable ASCII")
        found[name.lower()] = value
    return found


def _name(text: str) -> str:
    if not (text and text.isprintable() and len(text) <= 256):
        raise ValueError(f"{quoted(text)} is not one line of 1 to 256 characters")
    return text


def labels(given: Mapping[str, object] | Iterable[str]) -> dict[str, str]:
    found = {}
    for key, value in _entries(given):
        if not (value and re.fullmatch(_LABEL_KEY, key)):
            raise ValueError(f"{key!r} is not KEY=VALUE, with a key of letters, digits, _ . and -")
        # Prometheus reads a dot or a dash as an underscore.
        flat = re.sub(r"[.-]", "_", key.lower())
        if re.fullmatch(_TAKEN_LABELS, flat):
            way = "use --user" if flat in ("user", "user_name") else "choose another key"
            raise ValueError(f"{key} is a name that otel-bridge sets itself; {way}")
        found[key] = _name(value)
    return found


def user(given: object) -> str | None:
    name = str(given).strip()
    if name == "git":
        import subprocess

        try:
            # From the root folder, so that every run has one name whichever checkout it is in.
            asked = ["git", "config", "--get", "user.name"]
            answer = subprocess.run(asked, capture_output=True, cwd=Path.home().anchor, check=True)
        except (OSError, subprocess.CalledProcessError):
            raise ValueError(
                "git gave no name; set one with git config --global user.name, or give it here"
            ) from None
        name = answer.stdout.decode(errors="replace").strip()
    return _name(name) if name else None


def expanded(given: object) -> Path:
    """A path with ~ expanded. As in a shell, the ~ of an unknown user stays."""
    return Path(os.path.expanduser(str(given)))  # noqa: PTH111


def paths(given: Iterable[str]) -> list[str]:
    """Expand ~, * and ? in names that no shell has expanded, as on Windows."""
    found = []
    for name in given:
        if os.path.lexists(name):
            found.append(name)
            continue
        name = os.path.expanduser(name)  # noqa: PTH111
        # Brackets are plain characters to a Windows user.
        found += sorted(glob(name.replace("[", "[[]"), recursive=True)) or [name]  # noqa: PTH207
    return found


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
    if not re.match(r"https?://[^\s/\\]+(/\S*)?$", str(given)) or not urlsplit(str(given)).hostname:
        raise ValueError("it must start with http:// or https://")
    return str(given).rstrip("/")
