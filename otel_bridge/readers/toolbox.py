"""Where an agent's tools keep the command, the written text, the skill and the subagent."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import Raw

from otel_bridge.inputs.fields import fold
from otel_bridge.readers.decoding import part
from otel_bridge.readers.tool_call import count_lines
from otel_bridge.readers.turn import ToolCall, Turn

_DEEPEST = 3
_PATCH_NAMES = ("diff", "content", "patch", "patchText", "input")
_PATCH = re.compile(r"(?:.*\n){0,4}?(?:(@@|\*{3} (?:Begin Patch|\w+ File:))|[<-]{3,} SEARCH)")


def _texts(value: Any, name: str, depth: int = _DEEPEST) -> Iterator[str]:
    if isinstance(value, list) and depth:
        for item in value:
            yield from _texts(item, name, depth - 1)
    elif isinstance(value, dict):
        for key, item in value.items():
            if fold(key) == name:
                items = item if isinstance(item, list) else [item]
                yield from (one for one in items if isinstance(one, str))
            elif depth and isinstance(item, list):
                yield from _texts(item, name, depth - 1)


def argument(arguments: object, name: str) -> str | None:
    """The text under a name, in any letter case. That of a list's items is joined by lines."""
    if isinstance(arguments, str):
        arguments = Raw(arguments.encode(errors="replace"))
    if isinstance(arguments, Raw):
        arguments = part(arguments, dict)
    texts = list(_texts(arguments, fold(name)))
    lines = (text if text.endswith("\n") else f"{text}\n" for text in texts[:-1] if text)
    return "".join(lines) + texts[-1] if texts else None


def _lines_put_in(text: str) -> int:
    """By a diff, by blocks to search for and replace, or by a whole file's text."""
    if not (form := _PATCH.match(text)):
        return count_lines(text)
    if form[1]:
        return text.count("\n+", form.end())
    blocks = re.split(r"\n[>+]{3,} REPLACE", text)[:-1]
    return sum(re.split(r"\n={7}", block, maxsplit=1)[-1].count("\n") for block in blocks)


class Toolbox(NamedTuple):
    """Each mapping gives, for a tool's name, the name of one of its arguments."""

    commands: Mapping[str, str] = {}
    edits: Mapping[str, str] = {}
    skills: Mapping[str, str] = {}
    subagents: Mapping[str, str] = {}
    # The edits whose text may be a diff.
    patches: Collection[str] = ()

    def call(
        self, turn: Turn, key: str, time: int, name: str, arguments: object, id: str | None = None
    ) -> ToolCall:
        """Start a tool call, as `Turn.tool_call` does, with all that its arguments tell."""
        command, written, skill, subagent = (
            argument(arguments, table[name]) if name in table else None for table in self[:4]
        )
        lines = None if written is None else count_lines(written)
        if name in self.patches:
            texts = (argument(arguments, key) for key in _PATCH_NAMES)
            # A patch may also be the only argument, with no name.
            bare = part(arguments, str) if isinstance(arguments, Raw) else None
            lines = next((_lines_put_in(text) for text in (bare, *texts) if text), None)
        call = turn.tool_call(
            key, time, name, id=id, arguments=arguments, command=command, lines_added=lines
        )
        if skill:
            call.node.attributes["agentic.skill.name"] = skill
        if subagent:
            call.node.attributes["agentic.tool.subagent_type"] = subagent
        return call
