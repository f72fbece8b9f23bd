"""Front matter and tables in Markdown. Takes the numbered lines that `text_lines` yields."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.limits import MAX_DOCUMENT_CHARS, MAX_DOCUMENT_LINES

Line: TypeAlias = tuple[int, str]

_KEY = re.compile(r"""["']?([A-Za-z_][\w -]{0,60})["']?:(?:\s|$)""")
_BAR = re.compile(r"(?<!\\)\|")
_RULE = re.compile(r":?[-=\u2013\u2014]+:?")
_MARKED = re.compile(r"(\*\*|__|`|\*)([^*`]+)\1")


class Document(NamedTuple):
    """Front matter, whose scalars are text or None, and the lines below it."""

    line: int
    fields: dict[str, Any]
    body: list[Line]


class Table(NamedTuple):
    """A table's header, and its rows with their line numbers."""

    line: int
    header: list[str]
    rows: list[tuple[int, list[str]]]


def _is_too_much(chars: int, lines: int, name: str, number: int, diagnostics: Diagnostics) -> bool:
    if chars <= MAX_DOCUMENT_CHARS and lines <= MAX_DOCUMENT_LINES:
        return False
    size = f"{MAX_DOCUMENT_CHARS:,} characters or {MAX_DOCUMENT_LINES:,} lines"
    diagnostics.bad(name, number, f"the document has over {size}; the rest was not read")
    return True


def whole(lines: Iterable[Line], name: str, diagnostics: Diagnostics) -> list[Line]:
    """The lines of a file that is parsed as one document, as far as the limits allow."""
    kept: list[Line] = []
    chars = 0
    for number, text in lines:
        chars += len(text)
        if _is_too_much(chars, len(kept) + 1, name, number, diagnostics):
            break
        kept.append((number, text))
    return kept


def _key(text: str) -> str | None:
    match = _KEY.match(text)
    return fold(match[1]) if match else None


def _parsed(block: list[Line], name: str, diagnostics: Diagnostics) -> Document:
    from otel_bridge.inputs.safe_yaml import load

    before, line = diagnostics.unreadable, block[0][0]
    fields = load([text for _, text in block], name, line, diagnostics)
    if not isinstance(fields, dict) and diagnostics.unreadable == before:
        diagnostics.bad(name, line, "the front matter is not a list of fields")
    return Document(line, fields if isinstance(fields, dict) else {}, [])


def documents(lines: Iterable[Line], name: str, diagnostics: Diagnostics) -> Iterator[Document]:
    """Yield each block of front matter in a file. A title above the first is passed over.

    `fields` is empty where a block could not be read, which is reported.
    """
    document: Document | None = None
    block: list[Line] = []
    keys: set[str | None] = set()
    after_fence = False
    chars = count = 0
    for number, text in lines:
        chars, count = chars + len(text), count + 1
        if _is_too_much(chars, count, name, number, diagnostics):
            block = []
            break
        bare = text.strip().lstrip("\ufeff")
        fence = text.rstrip().lstrip("\ufeff") == "---"
        if block:
            if not (fence or text.rstrip() == "..."):
                block.append((number, text))
                continue
            document = _parsed(block, name, diagnostics)
            keys = {fold(key) for key in document.fields}
            block, after_fence = [], fence
        elif after_fence and (key := _key(text)) and (not keys or key in keys):
            # Only a familiar key tells a further record from a rule above "Note: ...".
            if document:
                while document.body and document.body[-1][1].strip() in ("", "---"):
                    document.body.pop()
                yield document
            document, block = None, [(number, text)]
            chars, count = len(text), 1
        else:
            after_fence = fence or (after_fence and (not bare or (not keys and bare[0] == "#")))
            if document:
                document.body.append((number, text))
    if block:
        diagnostics.bad(name, block[0][0], "the front matter has no closing ---")
        document = _parsed(block, name, diagnostics)
    if document:
        yield document


def plain(cell: str) -> str:
    """A cell without the bold, italic or code marks around it."""
    cell = cell.strip()
    match = _MARKED.fullmatch(cell)
    return match[2].strip() if match else cell


def cells(text: str, delimiter: str = "|") -> list[str]:
    """Split a row of a Markdown table, or one that a spreadsheet saved."""
    if delimiter == "|":
        text = text.strip().removeprefix("|")
        text = text if text.endswith("\\|") else text.removesuffix("|")
        return [plain(cell.replace("\\|", "|")) for cell in _BAR.split(text)]
    try:
        parts = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        parts = text.split(delimiter)
    return [plain(cell) for cell in parts]


def is_rule(row: list[str]) -> bool:
    """Whether a row is the dashes below a header."""
    return any(row) and all(_RULE.fullmatch(cell) for cell in row if cell)


def tables(lines: Iterable[Line]) -> Iterator[Table]:
    """Yield each table that is drawn with bars. Blank lines within one do not end it."""
    table: Table | None = None
    above: tuple[int, list[str]] | None = None
    for number, text in lines:
        if not text.strip():
            continue
        row = cells(text) if _BAR.search(text) else None
        if row and above and is_rule(row) and "--" in text:
            if table:
                table.rows.pop()
                yield table
            table, above = Table(*above, []), None
        elif row:
            above = number, row
            if table:
                table.rows.append(above)
        else:
            if table:
                yield table
            table = above = None
    if table:
        yield table
