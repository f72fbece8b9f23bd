"""The opening of a file, by which its format is recognised."""

import re
from functools import cached_property
from itertools import islice, takewhile

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import LogFile, decode, lines, open_utf8
from otel_bridge.inputs.jsonl import Lines, parse_records

_HEAD_BYTES = 2**14
_HEAD_RECORDS = 50
_JSON_OBJECT = re.compile(rb'\{\s*"')


class Head:
    """Shared by all sources, so that a file's opening is parsed once. May raise READ_ERRORS."""

    def __init__(self, file: LogFile) -> None:
        self.file = file
        with open_utf8(file.path) as stream:
            self.data = stream.read(_HEAD_BYTES)

    @cached_property
    def text(self) -> str:
        """The first 16 KiB, with line feeds for line endings."""
        return decode(self.data).replace("\r\n", "\n").replace("\r", "\n")

    @property
    def has_json(self) -> bool:
        return _JSON_OBJECT.search(self.data) is not None

    def opening_lines(self, diagnostics: Diagnostics) -> Lines:
        """The file's lines, until it is plain that they are not JSON."""
        return takewhile(
            lambda _: diagnostics.unreadable < _HEAD_RECORDS, lines(self.file, diagnostics)
        )

    @cached_property
    def records(self) -> list[Fields]:
        """The first JSON objects. Faults in them are reported when the file is read, not here."""
        if not self.has_json:
            return []
        diagnostics, name = Diagnostics(), self.file.name
        found = islice(
            parse_records(name, self.opening_lines(diagnostics), diagnostics), _HEAD_RECORDS
        )
        return [Fields(record, name, line, diagnostics) for line, record in found]
