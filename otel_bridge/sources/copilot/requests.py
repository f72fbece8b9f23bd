"""The tokens of each request, which are logged apart from its response.

Newer versions write them as events and as rows of `session-store.db`, and some only as rows.
"""

import sqlite3
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import SECOND, Node
from otel_bridge.readers import database
from otel_bridge.readers.decoding import lasting
from otel_bridge.sources.copilot.events import Tokens

TABLE = "assistant_usage_events"
_COLUMNS = ("input", "cache_read", "cache_write", "output", "reasoning")
# The kinds of request that an event tells of too, a moment later.
_ANSWERED = ("", "agent", "user", "subagent", "compaction")
# How far from its response a request is logged, as some rows have only whole seconds.
_REACH = 5 * SECOND
_NEAREST = 20


class Request(NamedTuple):
    end: int
    # The subagent's id and that of the call which started it.
    agents: tuple[str | None, str | None]
    used: Tokens

    @property
    def start(self) -> int:
        return self.end - lasting(self.used.duration)

    @property
    def counts(self) -> tuple[int, int]:
        return self.used.input_tokens, self.used.output_tokens

    @property
    def is_answered(self) -> bool:
        return self.used.interaction_type.removeprefix("conversation-") in _ANSWERED


def outline(connection: sqlite3.Connection) -> dict[str, tuple[int, int]]:
    """How many rows each session has, and the last of them. Rows are only ever added."""
    sql = f"SELECT session_id, count(*), max(rowid) FROM {TABLE} GROUP BY 1"
    return {str(id): (count, last) for id, count, last in connection.execute(sql)}


def stored(store: LogFile, session: str, diagnostics: Diagnostics) -> list[Request]:
    def load(connection: sqlite3.Connection, notes: Diagnostics) -> list[Request]:
        found = []
        for row in database.rows(
            connection, TABLE, store.name, notes, ("session_id = ?", [session])
        ):
            counts = (max(row.integer(f"{name}_tokens") or 0, 0) for name in _COLUMNS)
            used = Tokens(*counts)  # type: ignore[arg-type]
            used.model, used.duration = row.text("model"), row.number("duration_ms") or 0
            if end := row.time("created_at"):
                agents = row.text("agent_id"), row.text("parent_tool_call_id")
                found.append(Request(end, agents, used))
            elif not row.raw("created_at"):
                row.bad("created_at: is missing")
        return found

    return database.load(store, diagnostics, load) or []


def once(logged: list[Request], stores: Sequence[list[Request]]) -> list[Request]:
    """The events, and the rows that neither they nor another copy of the store have."""
    found = list(logged)
    for rows in stores:
        held = Counter(request.counts for request in found)
        for row in rows:
            held[row.counts] -= 1
            if held[row.counts] < 0:
                found.append(row)
    return sorted(found, key=lambda request: request.end)


def _fits(request: Request, call: Node) -> bool:
    if request.used.api_call_id and "gen_ai.response.id" in call.attributes:
        return False
    if call.usage and call.usage.output:
        near = call.start - _REACH <= request.end <= call.end + 12 * _REACH
        return near and call.usage.output == request.used.output_tokens
    same = request.used.model in (None, call.name) or call.name == "unknown"
    return same and request.is_answered and abs(request.end - call.end) <= _REACH


def give(requests: list[Request], calls: list[Node]) -> tuple[set[Node], list[Request]]:
    """Give each request's tokens to its call. Return those calls, and the other requests."""
    by_id = {str(call.attributes.get("gen_ai.response.id")): call for call in calls}
    calls = sorted(calls, key=lambda call: call.end)
    ends, given, left = [call.end for call in calls], set[Node](), []
    for request in requests:
        call = by_id.get(request.used.api_call_id or "")
        if not call or call in given:
            at = bisect_left(ends, request.end)
            near = calls[max(at - _NEAREST, 0) : at + _NEAREST]
            fitting = (one for one in near if one not in given and _fits(request, one))
            call = min(fitting, key=lambda one: abs(one.end - request.end), default=None)
        if call:
            given.add(call)
            usage = request.used.usage()
            call.usage = usage if usage.total else call.usage
            if request.used.model and call.name == "unknown":
                call.name = request.used.model
        else:
            left.append(request)
    return given, left
