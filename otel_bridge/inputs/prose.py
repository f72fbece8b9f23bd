"""Headings, lists and labelled lines in Markdown that a model or a person wrote."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from otel_bridge.inputs.markdown import Line

_HEADING = re.compile(r" {0,3}(#{1,6})(?!#)\s*(\S.*)")
_UNDERLINE = re.compile(r"={3,}|-{3,}")
_BULLET = re.compile(r"(\s*)(?:[-*+\u2022\u2013]|\d{1,3}[.)])\s+(.*)")
_NUMBERING = re.compile(r"^[\W\d_]+")
_ASIDE = re.compile(r"\([^()]*\)")
_LABELLED = re.compile(r"([^:\uff1a|]{1,60})[:\uff1a](.*)")
_UNSEEN = re.compile(r"\x1b\[[0-9;]*m|[\x00\ufeff]")
_FENCE = re.compile(r"\s*(```|~~~)")


@dataclass(slots=True)
class Section:
    """A heading and the lines up to the next. The lines above the first heading have level 0."""

    line: int
    level: int
    title: str
    lines: list[Line] = field(default_factory=list)


def unmarked(text: str) -> str:
    """Text without its bold marks, and with single spaces."""
    return " ".join(text.replace("**", "").split())


def topic(title: str) -> str:
    """One spelling for "2. Out-of-Scope (v1):" and "Out of scope"."""
    words = _NUMBERING.sub("", _ASIDE.sub("", title[:200])).lower()
    return " ".join(re.findall(r"[^\W_]+", words))


def visible(lines: Iterable[Line]) -> Iterator[Line]:
    """The lines without HTML comments, which is where templates keep their examples."""
    hidden = False
    for number, text in lines:
        # Text goes into keys, so what looks the same must be the same.
        text = unicodedata.normalize("NFC", _UNSEEN.sub("", text))
        kept, position = [], 0
        while (found := text.find("-->" if hidden else "<!--", position)) >= 0:
            kept.append("" if hidden else text[position:found])
            position, hidden = found + (3 if hidden else 4), not hidden
        yield number, "".join(kept) + ("" if hidden else text[position:])


def sections(lines: Iterable[Line]) -> list[Section]:
    found = [Section(1, 0, "")]
    fenced = False
    for number, text in visible(lines):
        body = found[-1].lines
        if _FENCE.match(text):
            fenced = not fenced
        elif fenced:
            # Indented, so that a line of code is never taken for a field.
            body.append((number, f"    {text}"))
        elif heading := _HEADING.match(text):
            found.append(Section(number, len(heading[1]), unmarked(heading[2].rstrip("# \t"))))
        elif not _UNDERLINE.fullmatch(text.strip()):
            body.append((number, text))
        elif _is_lone_line(body) and number == body[-1][0] + 1:
            above, title = body.pop()
            found.append(Section(above, 1 if "=" in text else 2, unmarked(title)))
    return found


def _is_lone_line(body: list[Line]) -> bool:
    if not body or (len(body) > 1 and body[-2][1].strip()):
        return False
    return body[-1][1][:1].isalpha()


def bullet(text: str) -> str | None:
    """The text of a list item."""
    match = _BULLET.match(text)
    return match[2] if match else None


def items(lines: Iterable[Line]) -> list[Line]:
    """The items of the lists among some lines, or with no list each line of text."""
    listed: list[tuple[int, list[str]]] = []
    loose: list[Line] = []
    running = False
    for number, text in lines:
        if (item := bullet(text)) is not None:
            listed.append((number, [item]))
            running = True
        elif not text.strip() or text.lstrip().startswith("|"):
            running = False
        elif running:
            listed[-1][1].append(text)
        else:
            loose.append((number, text))
    joined = [(number, " ".join(parts)) for number, parts in listed] or loose
    return [(number, text) for number, raw in joined if (text := unmarked(raw))]


def labelled(text: str) -> tuple[str, str] | None:
    """The topic and value of a line such as "- **Date:** 2026-04-02"."""
    match = _LABELLED.match(unmarked(bullet(text) or text))
    return (topic(match[1]), match[2].strip()) if match else None
