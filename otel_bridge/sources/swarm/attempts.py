"""Audit rows, folded into one node for each attempt of a dispatch."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from otel_bridge.audit.attributes import attributes_of, error_class
from otel_bridge.audit.schema import FRONT_MATTER, Values
from otel_bridge.model import MILLISECOND, Attributes, Event, Link, Node
from otel_bridge.sources.swarm.records import Record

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
_DIGITS = re.compile(r"\d{1,20}")


@dataclass(eq=False, slots=True)
class Attempt:
    """A dispatch node, with what is needed to find its place. Until then it may be UNPLACED."""

    node: Node
    dispatch: str
    values: Values
    dated: bool
    previous: "Attempt | None" = None
    retried: bool = False

    @property
    def stage(self) -> str | None:
        return self.values.get("stage_id")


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
    return str(row.values.get("event_type", ""))


def _row_order(row: Record) -> tuple[bool, int, int]:
    order = _ORDER.get(_event_type(row), 3)
    if row.time is None:
        return order > 2, 0, order
    return False, row.time, order


def _closing_row(rows: list[Record], number: int) -> Record | None:
    for row in reversed(rows):
        if _event_type(row) in _CLOSING:
            return row
    last = rows[-1]
    kind = _event_type(last)
    # Alone, or first among the rows of a later attempt, these announce the attempt.
    announces = len(rows) == 1 and number > 1 and kind in ("retry", "timeout_or_retry")
    stopped = last.values.get("event_outcome") in ("failed", "blocked")
    return last if (stopped or kind == "timeout_or_retry") and not announces else None


def _time(node: Node, rows: list[Record], closing: Record | None) -> bool:
    times = [row.time for row in rows if row is not closing and row.time is not None]
    opened = [
        row.time
        for row in rows
        if row is not closing and row.time is not None and _event_type(row) in _OPENING
    ]
    end = closing.time if closing else None
    duration = length(closing.values.get("duration_ms")) if closing else None
    dated = set_times(node, min(opened, default=None), end, duration)
    if times:
        if not dated:
            node.start, node.end = min(times), min(times) + (duration or 0)
        node.start = min(node.start, *times)
        if end is None:
            node.end = max(node.end, *times)
    return dated or bool(times)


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


def _attempt(key: str, dispatch: str, number: int, rows: list[Record]) -> Attempt:
    rows.sort(key=_row_order)
    closing = _closing_row(rows, number)
    opening = next((row for row in rows if _event_type(row) == "dispatch"), None)
    node = Node("dispatch", key, "unknown", UNPLACED, UNPLACED)
    values: Values = {}
    described: Attributes = {}
    told = set()
    for row in rows:
        own = {name: value for name, value in row.values.items() if name not in _SHARED}
        values = {name: value for name, value in row.values.items() if name in _SHARED} | values
        kind = _event_type(row)
        if row is opening or row is closing or kind == "started":
            described |= attributes_of("subagent", own)
        # One row can be there twice: in the log, and as front matter.
        told_as = kind, row.time, repr(own)
        if row is closing or row is opening:
            told.add(told_as)
        if told_as not in told or (row is closing and kind in _EVENTS and kind not in _OPENING):
            told.add(told_as)
            name = _EVENTS.get(kind, "agentic.lifecycle")
            node.events.append(Event(name, row.time or UNPLACED, attributes_of("subagent", own)))
    last = (closing or rows[-1]).values
    state = {name: last[name] for name in ("event_type", "event_outcome") if name in last}
    node.attributes = described | attributes_of("subagent", values | state | {"attempt": number})
    node.name = values.get("target_agent", node.name)
    _conclude(node, closing)
    return Attempt(node, dispatch, values, _time(node, rows, closing))


def _runs(rows: list[Record]) -> dict[str | None, list[Record]]:
    """Part the agents that share one dispatch id and attempt, as in a fan-out."""
    by_run: dict[str | None, list[Record]] = defaultdict(list)
    for row in rows:
        by_run[row.values.get("agent_run_id")].append(row)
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
    known = {
        values["agent_run_id"]: values
        for values in (row.values for row in reversed(rows))
        if "agent_run_id" in values and "dispatch_id" in values and "attempt" in values
    }
    groups: dict[tuple[str, int], list[Record]] = defaultdict(list)
    for row in rows:
        values = row.values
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
            identity = ["dispatch", dispatch, number] + [run] * (run is not None)
            found.append(_attempt(f"{root_key} {json.dumps(identity)}", dispatch, number, own))
            if run is None:
                firsts.append(found[-1])
    for before, after in pairwise(firsts):
        if before.dispatch == after.dispatch:
            after.previous, before.retried = before, True
            after.node.links.append(Link(root_key, before.node.key, "retry_of"))
            if before.node.incomplete and before.dated and after.dated:
                before.node.end = max(before.node.end, after.node.start)
    return found
