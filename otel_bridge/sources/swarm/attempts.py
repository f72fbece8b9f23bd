"""Audit rows, folded into one node for each attempt of a dispatch."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from json.encoder import encode_basestring_ascii as quoted

from otel_bridge.audit.attributes import attributes_of, error_class
from otel_bridge.audit.schema import FRONT_MATTER, Values
from otel_bridge.audit.sessions import session_attributes
from otel_bridge.model import MILLISECOND, Attributes, Event, Link, Node
from otel_bridge.sources.swarm.records import Record, encode

# The start of a node, or the time of an event, that is yet to be placed.
UNPLACED = 0
_OPENING = ("dispatch", "started", "retry", "timeout_or_retry")
_CLOSING = ("completed", "failed", "timeout")
# How rows of the same instant follow each other; the others come between.
_ORDER = {"retry": 0, "dispatch": 1, "started": 2, "timeout": 4, "failed": 5, "completed": 6}
_EVENTS = {
    "heartbeat": "agentic.heartbeat",
    "retry": "agentic.retry",
    "timeout_or_retry": "agentic.retry",
    "fallback": "agentic.fallback",
    "protocol_malformed": "agentic.protocol",
    "protocol_secret_redaction": "agentic.protocol",
    "protocol_malformed_or_secret_redaction": "agentic.protocol",
}
# Fields that describe the attempt, whichever of its rows they stand on.
_SHARED = frozenset(
    (
        *("trace_id", "task_id", "parent_task_id", "pipeline", "stage_id", "workspace_root"),
        *("dispatch_id", "parent_dispatch_id", "attempt", "agent_run_id", "dispatch_level"),
        *("parent_agent", "target_agent", "parallelism_decision", "instance_id"),
        *(field.name for field in FRONT_MATTER),
    )
)
_USUAL = _SHARED | {"event_type", "event_outcome", "created_at"}
_DIGITS = re.compile(r"\d{1,20}")


@dataclass(eq=False, slots=True)
class Attempt:
    """A dispatch node, with what is needed to find its place. Until then it may be UNPLACED."""

    node: Node
    dispatch: str
    values: Values
    dated: bool
    stage: str | None
    previous: "Attempt | None" = None
    retried: bool = False


@lru_cache(maxsize=1024)
def natural(text: str) -> str:
    """A sort key by which d2 comes before d10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), text)


def length(milliseconds: float | None) -> int | None:
    return None if milliseconds is None else round(milliseconds * MILLISECOND)


def set_times(node: Node, start: int | None, end: int | None, duration: int | None) -> bool:
    """Time a node from any two of the three, guessing if it has fewer. False if it has no date."""
    if start is not None and end is not None and (end > start or (end == start and not duration)):
        node.start, node.end = start, end
        return True
    # Two times that are equal or reversed were written afterwards, so the duration counts.
    node.estimated = duration is None or (start is None) == (end is None)
    if start is None:
        start = UNPLACED if end is None else max(end - (duration or 0), 1)
    node.start, node.end = start, start + (duration or 0)
    return start != UNPLACED


def _event_type(row: Record) -> str:
    return row.values.get("event_type", "")  # type: ignore[no-any-return]


def _row_order(row: Record) -> tuple[bool, int, int]:
    order = _ORDER.get(row.values.get("event_type", ""), 3)
    if row.time is None:
        return order > 2, 0, order
    return False, row.time, order


def _stopping_row(rows: list[Record], number: int) -> Record | None:
    """The last row, if it ends an attempt that has no closing row."""
    last = rows[-1]
    kind = _event_type(last)
    # Alone, or first among the rows of a later attempt, these announce the attempt.
    announces = len(rows) == 1 and number > 1 and kind in ("retry", "timeout_or_retry")
    stopped = last.values.get("event_outcome") in ("failed", "blocked")
    return last if (stopped or kind == "timeout_or_retry") and not announces else None


def _time(node: Node, rows: list[Record], closing: Record | None) -> bool:
    first = last = opened = None
    for row in rows:
        if row.time and row is not closing:
            first, last = first or row.time, row.time
            if not opened and row.values.get("event_type") in _OPENING:
                opened = row.time
    end = closing.time if closing else None
    duration = length(closing.values.get("duration_ms")) if closing else None
    dated = set_times(node, opened, end, duration)
    if first and last:
        if not dated:
            node.start, node.end = first, first + (duration or 0)
        if first < node.start:
            node.start = first
        if end is None:
            node.end = max(node.end, last)
    return dated or bool(first)


def _conclude(node: Node, closing: Record | None) -> None:
    if closing is None:
        node.outcome, node.incomplete = "unknown", True
        return
    kind, outcome = _event_type(closing), closing.values.get("event_outcome")
    if kind != "completed" or outcome in ("failed", "blocked"):
        node.outcome = "failed"
        code = error_class(closing.values.get("error_code", ""))
        if code:
            node.error_type = code
        elif kind.startswith("timeout"):
            node.error_type = "timeout"
        else:
            node.error_type = "blocked" if outcome == "blocked" else "failed"


def _own(row: Record) -> Values:
    return {name: value for name, value in row.values.items() if name not in _SHARED}


def _events(rows: list[Record], opening: Record | None, closing: Record | None) -> list[Event]:
    """The rows that tell of more than the attempt's start and end."""
    events, told = [], set()
    for row in rows:
        kind, own = _event_type(row), _own(row)
        # One row can be there twice: in the log, and as front matter.
        told_as = encode(own)
        if row is closing or row is opening:
            told.add(told_as)
        if told_as not in told or (row is closing and kind in _EVENTS and kind not in _OPENING):
            told.add(told_as)
            name = _EVENTS.get(kind, "agentic.lifecycle")
            events.append(Event(name, row.time or UNPLACED, attributes_of("subagent", own)))
    return events


def _details(rows: list[Record], opening: Record | None, closing: Record | None) -> Attributes:
    """What the rows that start and end an attempt say beyond its shared fields, and its session."""
    found: Attributes = {}
    for row in rows:
        if row is opening or row is closing or _event_type(row) == "started":
            found |= attributes_of("subagent", _own(row))
    # The dispatched agent writes these rows itself, and its caller writes the others.
    for row in sorted(rows, key=lambda row: _event_type(row) not in ("started", "heartbeat")):
        if session := session_attributes(row.values):
            return found | session
    return found


def _attempt(key: str, dispatch: str, number: int, rows: list[Record]) -> Attempt:
    rows.sort(key=_row_order)
    opening = closing = None
    values: Values = {}
    for row in reversed(rows):
        values |= row.values
        kind = row.values.get("event_type")
        if kind == "dispatch":
            opening = row
        elif closing is None and kind in _CLOSING:
            closing = row
    only_ends = len(rows) == (opening is not None) + (closing is not None)
    closing = closing or _stopping_row(rows, number)
    node = Node("dispatch", key, values.get("target_agent", "unknown"), UNPLACED, UNPLACED)
    if not only_ends:
        node.events = _events(rows, opening, closing)
    last = (closing or rows[-1]).values
    if _USUAL.issuperset(values) and "event_type" in last and "event_outcome" in last:
        values["event_type"], values["event_outcome"] = last["event_type"], last["event_outcome"]
    else:
        node.attributes = _details(rows, opening, closing)
        values = {name: value for name, value in values.items() if name in _SHARED}
        values |= {name: last[name] for name in ("event_type", "event_outcome") if name in last}
    values["attempt"] = number
    node.attributes |= attributes_of("subagent", values)
    _conclude(node, closing)
    return Attempt(node, dispatch, values, _time(node, rows, closing), values.get("stage_id"))


def _runs(rows: list[Record]) -> dict[str | None, list[Record]]:
    """Part the agents that share one dispatch id and attempt, as in a fan-out."""
    by_run: dict[str | None, list[Record]] = {}
    for row in rows:
        by_run.setdefault(row.values.get("agent_run_id"), []).append(row)
    if len(by_run) == 1:
        return {None: rows}
    runs: dict[str | None, list[Record]] = {None: []}
    steps: set[str] = set()
    for run, own in by_run.items():
        kinds = {"closed" if _event_type(row) in _CLOSING else _event_type(row) for row in own}
        kinds &= {"dispatch", "started", "closed"}
        # Run ids also differ where an agent makes up a new one for each row.
        if run is None or steps.isdisjoint(kinds):
            runs[None] += own
            steps |= kinds
        else:
            runs[run] = own
    return runs


def _grouped(rows: list[Record]) -> dict[tuple[str, int], list[Record]]:
    """Group rows by dispatch and attempt, filling in a missing one from the same agent run."""
    known: dict[str | None, Values] = {}
    groups: dict[tuple[str, int], list[Record]] = defaultdict(list)
    for row in rows:
        values = row.values
        if "dispatch_id" in values and "attempt" in values:
            groups[values["dispatch_id"], values["attempt"]].append(row)
            continue
        known = known or {None: {}} | {
            other["agent_run_id"]: other
            for other in (row.values for row in reversed(rows))
            if other.keys() >= {"agent_run_id", "dispatch_id", "attempt"}
        }
        twin = known.get(values.get("agent_run_id"), {})
        dispatch = (
            values.get("dispatch_id")
            or twin.get("dispatch_id")
            or values.get("agent_run_id")
            or f"{values.get('stage_id')} {values.get('target_agent')}"
        )
        number: int = (twin | values).get("attempt", 1)
        groups[dispatch, number].append(row)
    return groups


def attempts(root_key: str, rows: list[Record]) -> list[Attempt]:
    """The attempts in an episode's rows, by dispatch id and number, each linked to the last."""
    groups = _grouped(rows)
    found, firsts = [], []
    for dispatch, number in sorted(groups, key=lambda group: (natural(group[0]), group)):
        for run, own in _runs(groups[dispatch, number]).items():
            # The key ends in a JSON list.
            last = "" if run is None else f", {quoted(run)}"
            key = f'{root_key} ["dispatch", {quoted(dispatch)}, {number}{last}]'
            found.append(_attempt(key, dispatch, number, own))
            if run is None:
                firsts.append(found[-1])
    for before, after in pairwise(firsts):
        if before.dispatch == after.dispatch:
            after.previous, before.retried = before, True
            after.node.links.append(Link(root_key, before.node.key, "retry_of"))
            if before.node.incomplete and before.dated and after.dated:
                before.node.end = max(before.node.end, after.node.start)
    return found
