"""Reads and checks the config's [budget] table: dollars for each calendar month."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Final, NamedTuple

from otel_bridge.errors import SettingsError

# As a name, it stands for each one that has no limit of its own.
EACH: Final = "*"
_NEAR = 0.8
_AMOUNT = "monthly_usd"
_GROUPS = {
    **dict.fromkeys(("user", "users"), "user"),
    **dict.fromkeys(("repo", "repos", "repository", "repositories"), "repo"),
    **dict.fromkeys(("label", "labels"), "label"),
    "teams": "team",
    "projects": "project",
}


class Budget(NamedTuple):
    """False when it sets no limit."""

    overall: float | None
    # By "user", "repo" or a label's key, and then by name or EACH.
    limits: dict[str, dict[str, float]]
    # The share of a limit from which spending is near it.
    near: float = _NEAR

    def __bool__(self) -> bool:
        return self.overall is not None or bool(self.limits)

    def limit(self, key: str, name: str) -> float | None:
        """The limit for one user, repository or value of a label."""
        names = self.limits.get(key, {})
        return names.get(name, names.get(EACH))


def _wrong(path: str, problem: str) -> SettingsError:
    return SettingsError(f"[budget] {path}: {problem}")


def _dollars(path: str, value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1e15:
        raise _wrong(path, f"expected dollars as a number, 0 or more, not {value!r}")
    return float(value)


def _table(path: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise _wrong(path, f"expected a table such as {{ name = 100 }}, not {value!r}")
    return value


def _named(path: str, given: Any) -> Iterator[tuple[str, float]]:
    """Reads `name = 100` and `name = { monthly_usd = 100 }`. With no name, a limit is for each."""
    if not isinstance(given, Mapping):
        yield EACH, _dollars(path, given)
        return
    for name, value in given.items():
        if name == _AMOUNT:
            yield from _named(f"{path}.{name}", value)
        elif not isinstance(value, Mapping):
            yield name, _dollars(f"{path}.{name}", value)
        else:
            for rest, dollars in _named(f"{path}.{name}", value):
                if re.search("month|usd|limit|budget|amount", rest):
                    raise _wrong(f"{path}.{name}.{rest}", f"unknown key; use {_AMOUNT}")
                # TOML splits an unquoted name such as a.b at its dot.
                yield name if rest == EACH else f"{name}.{rest}", dollars


def _limits(word: str, given: Any) -> Iterator[tuple[str, str, float]]:
    bare = re.sub(rf"^(?:{_AMOUNT}_)?(?:per|by)_|_{_AMOUNT}$", "", word)
    group = _GROUPS.get(bare, bare)
    if group == "label":
        for label, value in _table(word, given).items():
            key, equals, name = label.partition("=")
            for each, dollars in _named(f"{word}.{key}", {name: value} if equals else value):
                yield key, each, dollars
    elif bare != word or bare in _GROUPS or isinstance(given, Mapping):
        yield from ((group, *limit) for limit in _named(word, given))
    else:
        raise _wrong(word, f"unknown key; use {_AMOUNT}, warn_at, user, repo or label")


def parse(table: Mapping[str, Any]) -> Budget:
    """Raises SettingsError, naming the key, for a table that is wrong."""
    if not isinstance(table, Mapping):
        raise SettingsError(f"budget must be a table, not {table!r}")
    overall, near = None, _NEAR
    limits: dict[str, dict[str, float]] = {}
    for word, given in table.items():
        if word == _AMOUNT:
            overall = _dollars(word, given)
        elif word == "warn_at":
            if type(given) not in (int, float) or not 0 < given <= 1:
                raise _wrong(word, f"expected a share such as 0.8, not {given!r}")
            near = given
        else:
            for key, name, dollars in _limits(word, given):
                if not key or not name:
                    raise _wrong(word, "a name is empty")
                if limits.setdefault(key, {}).setdefault(name, dollars) != dollars:
                    raise _wrong(word, f"{key} {name} has two limits")
    return Budget(overall, limits, near)
