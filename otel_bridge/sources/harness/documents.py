"""What contracts and rubrics have in common: a title, labelled lines and ways to write a score."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.markdown import Table
from otel_bridge.inputs.prose import Section, labelled, topic, unmarked
from otel_bridge.inputs.times import parse_time

_TITLE = re.compile(
    r"\W{0,4}(?:(?P<contract>sprint(?: [\w.-]{0,12}\d\w{0,3})?[ _-]contract)"
    r"|(?:evaluator|evaluation|scoring)[ _-]rubric|quality[ _-]document)\b(?P<name>.*)",
    re.I,
)
_NOT_A_RECORD = re.compile(
    r"\s(templates?|guide|skill|format|generator)\W*$|\W{0,4}[{<\[].*[}>\]]$", re.I
)
_NUMBER = r"(\d{1,4}(?:[.,]\d{1,4})?)"
_SCORE = re.compile(rf"{_NUMBER}(?: ?(%)| ?(?:/|out of|of) ?{_NUMBER})?(?=$|[\s(;]|[.,](?!\d))")
_GRADE = re.compile(r"([A-F][+\u2212-]?)(?=$| ?[(\u2013\u2014]| - )", re.I)
_FRACTION = re.compile(rf"(?<![\d/.]){_NUMBER} ?/ ?{_NUMBER}(?![\d/])")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?!\w)")
_BLANK = re.compile(r"[\W_]*|n/?a|tbd|todo|y+-m+-d+|[{<\[].*|_+ ?/ ?\d+", re.I)


class Mark(NamedTuple):
    """A score: a number, perhaps with the top of its scale, or a grade."""

    value: float | None = None
    top: float | None = None
    grade: str | None = None


@dataclass(slots=True)
class Document:
    kind: Literal["contract", "rubric"]
    name: str
    line: int
    sections: list[Section]
    file: str
    diagnostics: Diagnostics

    def field(self, *names: str) -> tuple[int, str] | None:
        """The first line or heading with one of these labels and a value."""
        for section in self.sections:
            for line, text in ((section.line, section.title), *section.lines):
                found = None if text.startswith("    ") else labelled(text)
                if found and found[0] in names and not is_blank(found[1]):
                    return line, found[1]
        return None

    def text(self, *names: str) -> str | None:
        found = self.field(*names)
        return found[1] if found else None

    def date(self) -> int | None:
        found = self.field("date", "evaluation date", "start date")
        if found is None:
            return None
        line, text = found
        bare = _DATE.match(text) if ":" not in text else None
        try:
            return parse_time(
                bare[0] if bare else text, self.diagnostics if ":" in text else Diagnostics()
            )
        except ValueError as error:
            self.diagnostics.bad(self.file, line, f"date: {error}")
            return None


def is_blank(text: str) -> bool:
    """Whether a cell or a field was left as the template had it."""
    return _BLANK.fullmatch(text) is not None


def is_form(title: str) -> bool:
    """Whether a title is that of a guide or a blank form, such as "Sprint Contract: {name}"."""
    match = _TITLE.match(title)
    return bool(match and _NOT_A_RECORD.match(match["name"]))


def split(sections: list[Section], file: str, diagnostics: Diagnostics) -> list[Document]:
    """The contracts and rubrics in a file, which must open with the title of one."""
    documents: list[Document] = []
    level = 0
    for index, section in enumerate(sections):
        match = _TITLE.match(section.title)
        if match and not is_form(section.title):
            kind: Literal["contract", "rubric"] = "contract" if match["contract"] else "rubric"
            opens = index == 1 or (index == 2 and section.level == 1)
            if opens or (documents and (kind != documents[-1].kind or section.level <= level)):
                name = match["name"].strip(" :\uff1a\u2013\u2014-")
                numbered = re.search(r"\S*\d\S*", match["contract"] or "")
                name = f"{numbered[0]} {name}".strip() if numbered else name
                # Front matter, and whatever else stands above the title, may hold the date.
                above = [] if documents else sections[:index]
                documents.append(Document(kind, name, section.line, above, file, diagnostics))
                level = section.level
        if documents:
            documents[-1].sections.append(section)
    return documents


def _number(text: str) -> float:
    return float(text.replace(",", "."))


def mark(text: str) -> Mark | None:
    """Read 4, 4.3 / 5, 80% or B+ from the start of a cell or a field."""
    text = unmarked(text).strip("`*_")
    if match := _SCORE.match(text):
        top = "100" if match[2] else match[3]
        return Mark(_number(match[1]), _number(top) if top else None)
    grade = _GRADE.match(text)
    return Mark(grade=grade[1].upper()) if grade else None


def mark_in(text: str) -> Mark | None:
    """Find "Score 3.0/5" in a sentence. Without that word, 3/5 may as well count tests."""
    word = re.search(r"\bscored?\b:? ?", text, re.I)
    if word is None:
        return None
    fraction = _FRACTION.search(text, word.end(), word.end() + 40)
    if fraction:
        return Mark(_number(fraction[1]), _number(fraction[2]))
    found = mark(text[word.end() :])
    return found if found and found.value is not None else None


def column(table: Table, *names: str) -> int | None:
    """The first column whose header has one of these words."""
    headers = [topic(header).split() for header in table.header]
    found = (index for name in names for index, words in enumerate(headers) if name in words)
    return next(found, None)


def cell(row: list[str], index: int | None) -> str:
    return unmarked(row[index]) if index is not None and index < len(row) else ""
