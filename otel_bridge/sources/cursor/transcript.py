"""One of Cursor's agent transcripts, as prompts and the responses to them."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.times import parse_time
from otel_bridge.sources.cursor.labels import Place

# Such as "Monday, Aug 24, 2026, 3:01 PM (UTC-5)".
_STAMP = re.compile(r"<timestamp>([^<(]{1,60}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)</timestamp>")


def digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def objects(items: object) -> list[Fields]:
    """The objects in a list. They hold what a model wrote, so an odd field is no damage."""
    found = items if isinstance(items, list) else []
    return [Fields(item, "", 0, Diagnostics()) for item in found if isinstance(item, dict)]


def query_of(text: str) -> str:
    """The person's words, without the tags that Cursor puts around them."""
    _, wrapped, rest = text.partition("<user_query>")
    return (
        (rest.rpartition("</user_query>")[0] or rest) if wrapped else _STAMP.sub("", text)
    ).strip()


class Response(NamedTuple):
    text: str
    # Its tool_use blocks.
    tools: list[Fields]

    @property
    def tool_names(self) -> list[object]:
        return [tool.raw("name") for tool in self.tools]

    @property
    def digest(self) -> str:
        return digest(self.text, self.tool_names)


@dataclass(slots=True, eq=False)
class Exchange:
    # As logged, with its tags. Empty if the work has no prompt.
    prompt: str = ""
    time: int | None = None
    responses: list[Response] = field(default_factory=list)
    # The turn_ended record.
    end: Fields | None = None


class Transcript:
    def __init__(self, place: Place, diagnostics: Diagnostics) -> None:
        self.place, self._diagnostics = place, diagnostics
        self.exchanges: list[Exchange] = []
        self.size = 0

    @property
    def opening(self) -> str:
        """Tells which conversation a file is that has lost its name. It is a hash of text."""
        first = self.exchanges[0]
        return digest(first.prompt, [response.digest for response in first.responses[:1]])

    @property
    def outline(self) -> str:
        """Stands in for that file's id, and gives away none of its text."""
        first = self.exchanges[0]
        replies = [(len(response.text), response.tool_names) for response in first.responses[:1]]
        return digest(first.time, len(first.prompt), replies)

    def add(self, record: Fields, kind: str) -> bool:
        """Take in a record, or give False if transcripts have none of its kind."""
        if kind == "turnended":
            self._running().end = record
        elif kind not in ("user", "assistant"):
            return False
        elif message := self._message(record):
            if kind == "user":
                self.exchanges.append(Exchange(message.text, self._time(message.text)))
            else:
                self._running().responses.append(message)
        self.size += 1
        return True

    def _running(self) -> Exchange:
        if not self.exchanges or self.exchanges[-1].end:
            self.exchanges.append(Exchange())
        return self.exchanges[-1]

    def _message(self, record: Fields) -> Response | None:
        content = record.nested("message").raw("content")
        if isinstance(content, str):
            return Response(content, [])
        if not isinstance(content, list):
            record.bad("the message has no content")
            return None
        blocks = objects(content)
        text = "\n".join(filter(None, (block.text("text") for block in blocks)))
        return Response(text, [block for block in blocks if block.word("type") == "tool_use"])

    def _time(self, prompt: str) -> int | None:
        if stamp := _STAMP.search(prompt.partition("<user_query>")[0]):
            zone = f"{stamp[2] or '+'}{int(stamp[3] or 0):02}:{stamp[4] or '00'}"
            with suppress(ValueError):
                return parse_time(f"{stamp[1]} {zone}", self._diagnostics)
        return None
