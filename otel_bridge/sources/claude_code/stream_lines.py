"""The lines of a headless stream, when each was written, and what each run used."""

from contextlib import suppress
from itertools import pairwise
from operator import sub
from typing import Any, TypeAlias

from msgspec import Raw, Struct, field
from msgspec.structs import astuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.jsonl import Object
from otel_bridge.inputs.times import YEARS, to_datetime
from otel_bridge.model import MILLISECOND
from otel_bridge.readers.decoding import (
    ABSENT,
    Count,
    Decoder,
    Timestamp,
    nanoseconds,
    part,
    refuse_usage,
)
from otel_bridge.readers.lenient import conform
from otel_bridge.sources.claude_format.records import Message, Tokens
from otel_bridge.sources.claude_format.responses import usage_of

_TYPES = ("system", "user", "assistant", "result", "stream_event", "rate_limit_event")
_BASE58 = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"
# The fields of ModelUsage, in their order.
Counts: TypeAlias = tuple[int, ...]
_ZERO = (0, 0, 0, 0, 0)
_LONGEST_RUN_MS = 30 * 86_400_000


class ModelUsage(Struct, rename="camel"):
    input_tokens: Count = 0
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0
    output_tokens: Count = 0
    web_search_requests: Count = 0


class ApiEvent(Struct):
    usage: Tokens | None = None
    delta: Message | None = None


class Line(Struct):
    type: str
    subtype: str | None = None
    uuid: str | None = None
    session_id: str | None = None
    timestamp: Timestamp | None = None
    audit_timestamp: Timestamp | None = field(default=None, name="_audit_timestamp")
    parent_tool_use_id: str | None = None
    subagent_type: str | None = None
    request_id: str | None = None
    # Some notices have plain text here.
    said: Message | str | None = field(default=None, name="message")
    tool_use_result: Raw = ABSENT
    event: ApiEvent | None = None
    cwd: str | None = None
    model: str | None = None
    claude_code_version: str | None = None
    tool_use_id: str | None = None
    status: str | None = None
    error: Any = None
    error_status: Any = None
    attempt: Any = None
    retry_delay_ms: Any = None
    compact_metadata: Any = None
    permission_mode: str | None = field(default=None, name="permissionMode")
    rate_limit_info: Any = None
    is_error: bool | None = None
    terminal_reason: str | None = None
    result: str | None = None
    duration_ms: Count | None = None
    total_cost_usd: Any = None
    usage: Raw = ABSENT
    model_usage: dict[str, ModelUsage] | None = field(default=None, name="modelUsage")

    @property
    def message(self) -> Message | None:
        return None if isinstance(self.said, str) else self.said

    @property
    def time(self) -> int | None:
        return nanoseconds(self.timestamp or self.audit_timestamp)


def _lenient(found: Object, diagnostics: Diagnostics) -> Line:
    kind = found.get("type")
    if isinstance(kind, str) and kind not in _TYPES:
        refuse_usage(kind, found)
        return Line(kind)
    return conform(Line, found, diagnostics)


STREAM = Decoder(
    Line, are_plain=lambda lines: all(line.type in _TYPES for line in lines), lenient=_lenient
)


def _requested(line: Line) -> int | None:
    """When the API took a request. Its id is a UUIDv7 in base 58, and so opens with the time."""
    text, number = line.request_id or "", 0
    if len(text) == 28 and text.startswith("req_01"):
        with suppress(ValueError):
            for digit in text[6:]:
                number = number * 58 + _BASE58.index(digit)
            time = (number >> 80) * MILLISECOND
            if (number >> 76) & 15 == 7 and to_datetime(time).year in YEARS:
                return time
    return None


def times_of(lines: list[Line], end: int | None = None) -> list[int]:
    """A time for each line of one run, or none if nothing dates it and no `end` is given.

    The run takes as long as its result says, and lines with no time are spread evenly.
    """
    known = {index: time for index, line in enumerate(lines) if (time := line.time)}
    last = len(lines) - 1
    duration = min(lines[last].duration_ms or last, _LONGEST_RUN_MS) * MILLISECOND
    if begun := next(filter(None, map(_requested, lines)), None):
        known.setdefault(0, min([begun, *known.values()]))
    if end:
        known[last] = end
    if not known:
        return []
    latest = max(known.values())
    known.setdefault(0, min(latest - duration, *known.values()))
    known.setdefault(last, max(known[0] + duration, latest))
    times = []
    for (start, first), (stop, second) in pairwise(sorted(known.items())):
        times += [first + (second - first) * n // (stop - start) for n in range(stop - start)]
    return [*times, known[last]]


class Totals:
    """Follows `modelUsage`, which runs on through the turns of one process and then restarts."""

    def __init__(self) -> None:
        self._session: str | None = None
        self._before: dict[str, Counts] = {}
        self._cost = 0.0
        # What the latest turn cost, as Claude Code gives it.
        self.dollars: float | None = None

    def rise(self, result: Line, replies: list[Message], main_model: str) -> dict[str, Counts]:
        """What each model used in the turn that this result ends."""
        cost = result.total_cost_usd
        self.dollars = float(cost) if isinstance(cost, int | float) and 0 <= cost < 1e9 else None
        if not result.model_usage:
            # Old versions give only the main agent's usage, for this turn alone.
            own = usage_of(part(result.usage, Tokens) or Tokens(0))
            return {main_model: (*astuple(own)[:4], own.web_searches)}
        now = {name: astuple(counts) for name, counts in result.model_usage.items()}
        rise = {
            name: tuple(map(sub, now.get(name, _ZERO), self._before.get(name, _ZERO)))
            for name in (*now, *self._before)
        }
        shown = {message.id: usage_of(message.usage).input for message in replies if message.usage}
        runs_on = (
            result.session_id == self._session
            and all(min(counts) >= 0 for counts in rise.values())
            and sum(sum(counts[:3]) for counts in rise.values()) >= sum(shown.values())
        )
        self._session, self._before = result.session_id, now
        earlier, self._cost = self._cost * runs_on, self.dollars or 0
        self.dollars = self.dollars and round(max(self.dollars - earlier, 0.0), 10)
        return rise if runs_on else now
