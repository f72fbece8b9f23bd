"""The opening of a file, by which its format is recognised."""

import re
from contextlib import suppress
from functools import cached_property
from itertools import islice, takewhile

from otel_bridge.diagnostics import Diagnostics, Problem
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import LogFile, decode, lines, open_utf8
from otel_bridge.inputs.jsonl import Lines, parse_records
from otel_bridge.inputs.limits import MAX_VALUES

_HEAD_BYTES = 2**14
_HEAD_RECORDS = 50
_HELD_BYTES = 2**26
_VALUE_BYTES = 50
_JSON_OBJECT = re.compile(rb'\{\s*"')


class Head:
    """Shared by all sources, so that a file's opening is parsed once. May raise READ_ERRORS."""

    def __init__(self, file: LogFile) -> None:
        self.file = file
        self.data = b""
        # Why `records` found none, once it has been asked.
        self.faults: list[Problem] = []
        # What comes before the cut in a compressed file is still of use, and reading reports it.
        with open_utf8(file.path) as stream, suppress(EOFError):
            while more := stream.read1(_HEAD_BYTES - len(self.data)):
                self.data += more

    @cached_property
    def text(self) -> str:
        """The first 16 KiB, with line feeds for line endings."""
        return decode(self.data).replace("\r\n", "\n").replace("\r", "\n")

    @property
    def has_json(self) -> bool:
        return _JSON_OBJECT.search(self.data) is not None

    def opening_lines(self, diagnostics: Diagnostics) -> Lines:
        """The file's lines, until it is plain that they are not JSON."""
        opening = islice(lines(self.file, diagnostics), 2 * MAX_VALUES)
        return takewhile(lambda _: diagnostics.unreadable < _HEAD_RECORDS, opening)

    @cached_property
    def records(self) -> list[Fields]:
        """The first JSON objects. Faults in them are reported when the file is read, not here."""
        if not self.has_json:
            return []
        diagnostics, name, found, size = Diagnostics(), self.file.name, [], 0

        def weighed() -> Lines:
            nonlocal size
            for number, line in self.opening_lines(diagnostics):
                size += len(line) + _VALUE_BYTES * line.count(b",") * (len(line) > _HEAD_BYTES)
                yield number, line

        for line, record in islice(parse_records(name, weighed(), diagnostics), _HEAD_RECORDS):
            found.append(Fields(record, name, line, diagnostics))
            # They are all held at once, so a few huge ones are enough.
            if size > _HELD_BYTES:
                break
        self.faults = diagnostics.problems[: 0 if found else 1]
        return found
