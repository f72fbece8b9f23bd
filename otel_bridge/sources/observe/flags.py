"""`_flags.md`: a line for each issue with a skill, and for each amendment being monitored."""

import re
from collections.abc import Iterable, Iterator

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.markdown import Line
from otel_bridge.inputs.prose import bullet, unmarked, visible
from otel_bridge.model import Event, Node
from otel_bridge.readers.judgements import Repeats, given, label
from otel_bridge.sources.observe.runs import logged_time

ISSUE = re.compile(r"\[ ?([^\]]{0,12}\d[^\]]{4,36})\] ?`?(\w[\w ./-]{0,60}?)`? ?: ?(.*)")
AMENDMENT = re.compile(
    r"\[EVAL\] `?([\w./-]{1,60})`? v(\d[\d.]{0,9}) applied:? (\S{6,40})(.*)", re.I
)


def entries(lines: Iterable[Line]) -> Iterator[Line]:
    """The list items that open with a bracket."""
    for number, text in visible(lines):
        if (item := unmarked(bullet(text) or "")).startswith("["):
            yield number, item


def flags(lines: list[Line], file: str, diagnostics: Diagnostics) -> Iterator[Node]:
    """Yield a node that carries each flag, as a span that was sent takes no more events."""
    repeats = Repeats()
    listed = sum(bullet(text) is not None for _, text in visible(lines))
    for line, entry in entries(lines):
        listed -= 1
        if match := AMENDMENT.fullmatch(entry):
            kind, (skill, version, date, text) = "amendment", match.groups()
            date, text = date.rstrip(",;."), text.strip(" \u2013\u2014-")
        elif match := ISSUE.fullmatch(entry):
            kind, version, (date, skill, text) = "issue", None, match.groups()
        else:
            diagnostics.bad(file, line, "the flag is not of the form '- [date] skill: text'")
            continue
        time, skill = logged_time(date, file, line, diagnostics), label(skill, "skill")
        attributes = {
            "agentic.skill.name": skill,
            "agentic.skill.version": version,
            "agentic.flag.kind": kind,
            "agentic.flag.text": text,
        }
        key = repeats.key("observe:flag", skill, time, version, text)
        event = Event("agentic.flag", time, given(attributes))
        yield Node("check", key, "flag", time, time, "unknown", events=[event], estimated=True)
    diagnostics.skip("list items in a flags file that are not flags", listed)
