"""The lines that an edit added and removed, as Claude Code's own export counts them."""

from collections import Counter

from msgspec import Raw, Struct

from otel_bridge.model import Attributes
from otel_bridge.readers.decoding import part


class _Hunk(Struct, gc=False):
    lines: list[str] = []


class _Result(Struct, gc=False, rename="camel"):
    structured_patch: list[_Hunk] = []


class _Change(Struct, gc=False):
    old_string: str = ""
    new_string: str = ""
    content: str = ""
    edits: "list[_Change]" = []


def diff_of(arguments: object, result: Raw) -> Attributes:
    """A new file has no patch, and neither have most edits of a subagent, so their input serves."""
    added = removed = 0
    if hunks := (part(result, _Result) or _Result()).structured_patch:
        signs = [line[:1] for hunk in hunks for line in hunk.lines]
        added, removed = signs.count("+"), signs.count("-")
    elif isinstance(arguments, Raw) and (given := part(arguments, _Change)):
        for change in given.edits or [given]:
            old = Counter(change.old_string.splitlines())
            new = Counter((change.new_string or change.content).splitlines())
            added, removed = added + (new - old).total(), removed + (old - new).total()
    return {"agentic.tool.diff.added": added, "agentic.tool.diff.removed": removed}
