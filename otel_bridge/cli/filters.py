"""The filters that choose tasks, declared once for every command that has them."""

import re
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Annotated, Any

from typer import Option

from otel_bridge.cli.options import Command, with_parameters
from otel_bridge.errors import SettingsError
from otel_bridge.settings import values

_OUTCOMES = ("success", "failed", "dead_letter", "cancelled", "skipped", "unknown", "running")
# Each flag, what it takes, and which tasks it keeps.
_FILTERS = {
    "user": ("NAME", "this person's work"),
    "label": ("KEY=VALUE", "work with this label, such as team=web"),
    "project": ("NAME", "this project"),
    "repo": ("NAME", "this repository"),
    "branch": ("NAME", "this git branch"),
    "session": ("ID", "this session. The start of the id will do"),
    "trace": ("ID", "this trace. The start of the id will do"),
    "type": ("TYPE", "tasks of this type"),
    "outcome": ("OUTCOME", f"tasks that ended so: {', '.join(_OUTCOMES)}"),
    "agent": ("NAME", "tasks that this agent ran in"),
    "model": ("NAME", "tasks that called this model"),
    "tool": ("NAME", "tasks that called this tool"),
    "stage": ("NAME", "tasks that had this stage"),
    "pattern": ("FAILURE", "tasks with this failure, as query --by pattern names it"),
    "commit": ("HASH", "the task that made this commit"),
    "pr": ("NUMBER", "the work behind this pull request"),
    "grep": ("TEXT", "tasks that mention this. Prompts and replies need --content full"),
    "where": ("KEY=VALUE", "tasks with this value of any attribute, or of any word of --by"),
}
GREP_NEEDS_FULL = "--grep searches prompts and replies only at --content full."
# Free text may have commas of its own.
_WHOLE = ("pattern", "grep", "where")


def filtered(*but: str) -> Callable[[Command], Command]:
    """Add the filters to a command, which then calls `filters_of(context.params)`."""

    def parameter(name: str, metavar: str, keeps: str) -> Parameter:
        option = Option(f"--{name}", metavar=metavar, help=f"Only {keeps}.", show_default=False)
        kind = Annotated[list[str] | None, option]
        return Parameter(f"only_{name}", Parameter.KEYWORD_ONLY, default=None, annotation=kind)

    return with_parameters([parameter(k, *about) for k, about in _FILTERS.items() if k not in but])


def _value(name: str, word: str) -> str:
    if not word:
        raise SettingsError(f"--{name} needs a value, and was given an empty one")
    if name == "outcome" and word.lower() not in _OUTCOMES:
        raise SettingsError(f"--outcome: {word!r} is not one of {', '.join(_OUTCOMES)}")
    if name == "user":
        try:
            return values.user(word) or word
        except ValueError as error:
            raise SettingsError(f"--user: {error}") from None
    if name != "pr":
        return word
    # It takes 86, #86 or the address of its page.
    if not (found := re.search(r"(?:^[#!]?|/(?:pull|merge_requests)/)(\d+)(?:[/#?]|$)", word)):
        raise SettingsError(f"--pr: {word!r} is not the number of a pull request")
    return found[1]


def filters_of(flags: Mapping[str, Any]) -> dict[str, list[str]]:
    """The values by dimension, as `pipeline.tasks` takes them. Empty if no filter is given."""
    found: dict[str, list[str]] = {}
    # Only forget has --source as a filter. Elsewhere it is a setting, of which logs are read.
    for name in (*_FILTERS, "source"):
        for item in flags.get(f"only_{name}") or ():
            for word in [item] if name in _WHOLE else item.split(","):
                key, value = name, word.strip()
                if name in ("label", "where"):
                    key, value = _pair(name, word)
                found.setdefault(key, []).extend([] if value is None else [_value(key, value)])
    return found


def _pair(flag: str, word: str) -> tuple[str, Any]:
    """With no value, --where keeps the tasks that have any."""
    from otel_bridge.reports.filters import DATES, LABEL, dimension

    key, equals, value = (part.strip() for part in word.partition("="))
    if not key or (not value and (equals or flag == "label")):
        raise SettingsError(f"--{flag}: {word!r} is not KEY=VALUE")
    if (key := LABEL + key if flag == "label" else dimension(key)) in DATES:
        raise SettingsError(f"--where: choose a {key} with --since and --until")
    return key, value or None
