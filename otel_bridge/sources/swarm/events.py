"""Puts decisions, memory events and coordinators' rows on the nearest span."""

from bisect import bisect_right
from collections.abc import Iterator

from otel_bridge.audit.attributes import attributes_of
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import Event, Node
from otel_bridge.sources.swarm.attempts import UNPLACED, Attempt
from otel_bridge.sources.swarm.nesting import Index
from otel_bridge.sources.swarm.records import Record
from otel_bridge.sources.swarm.stages import Stage

NAMES = {
    "decision": "agentic.decision",
    "brain": "agentic.memory",
    "delegation": "agentic.delegation",
    "violation": "agentic.violation",
    "orchestration": "agentic.orchestration",
}


def without_copies(records: list[Record], diagnostics: Diagnostics) -> list[Record]:
    """Keep the fullest copy of each decision. One that was promoted has another namespace."""
    kept: dict[object, Record] = {}
    for number, record in enumerate(records):
        name = record.values.get("decision_id")
        identity = (name, record.time, record.values.get("decision")) if name else number
        if identity not in kept or len(record.values) > len(kept[identity].values):
            kept[identity] = record
    diagnostics.skip("repeated audit records", len(records) - len(kept))
    return list(kept.values())


def _dispatches(record: Record, index: Index) -> Iterator[Attempt]:
    values, time = record.values, record.time
    found = index.with_id(values.get("dispatch_id"), time)
    if record.kind == "orchestration":
        # The line is written just before the dispatch, so its time need not lie inside.
        for attempt in index.of_agent(values.get("target_agent", ""), time):
            if all(
                values[name].casefold() == attempt.values[name].casefold()
                for name in ("parent_agent", "dispatch_level")
                if name in values and name in attempt.values
            ):
                yield attempt if not attempt.previous or time else attempt.previous
    elif time is not None and (agent := values.get("agent") or values.get("coordinator_agent")):
        found = found + index.of_agent(agent, time)
    for attempt in found:
        if time is None or not attempt.dated or attempt.node.start <= time <= attempt.node.end:
            yield attempt


def place_events(root: Node, stages: list[Stage], index: Index, records: list[Record]) -> None:
    """Each goes on its dispatch if that was running, else on the stage that was, else the root."""
    dated = sorted((stage.node for stage in stages if stage.dated), key=lambda node: node.start)
    by_name = {stage.node.name: stage.node for stage in stages}
    for record in records:
        values, time = record.values, record.time
        place = bisect_right(dated, time or UNPLACED, key=lambda node: node.start)
        running = dated[place - 1] if time and place and time <= dated[place - 1].end else None
        named = by_name.get(values.get("stage_id", ""))
        stage = running if running and (not named or named.name == running.name) else named
        attempt = next(_dispatches(record, index), None)
        node = attempt.node if attempt else stage or root
        event = Event(NAMES[record.kind], time or UNPLACED, attributes_of(record.kind, values))
        node.events.append(event)
