"""Stage nodes, from a task's metric and from the stage ids on its audit rows."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii as quoted

from otel_bridge.audit.attributes import attributes_of
from otel_bridge.audit.schema import Values
from otel_bridge.model import Node
from otel_bridge.sources.swarm.attempts import UNPLACED, Attempt, length, set_times


@dataclass(eq=False, slots=True)
class Stage:
    """A stage node and the attempts that name it, wherever those are nested."""

    node: Node
    dated: bool = False
    logged_outcome: bool = False
    attempts: list[Attempt] = field(default_factory=list)


def _start(stage: Stage) -> int:
    return stage.node.start


def merged_stages(versions: list[Values]) -> list[Values]:
    """The stages in all versions of a metric, later ones winning. A stage may run many times."""
    found: dict[tuple[str, int], Values] = {}
    for version in versions:
        seen: Counter[str] = Counter()
        distinct = {repr(item): item for item in version.get("stages_executed", ())}
        for item in distinct.values():
            name = item.get("stage_id", "unknown")
            seen[name] += 1
            found[name, seen[name]] = found.get((name, seen[name]), {}) | item
    return list(found.values())


def _stage(root_key: str, name: str, number: int, values: Values) -> Stage:
    key = f'{root_key} ["stage", {quoted(name)}, {number}]'
    node = Node("stage", key, name, UNPLACED, UNPLACED, attributes=attributes_of("stage", values))
    duration = length(values.get("duration_ms"))
    dated = set_times(node, values.get("started_at"), values.get("completed_at"), duration)
    outcome = values.get("outcome")
    if outcome in ("failed", "timeout"):
        node.outcome, node.error_type = "failed", outcome
    else:
        node.outcome = outcome or "unknown"
        node.incomplete = outcome is None and "completed_at" not in values
    return Stage(node, dated, outcome is not None)


def _infer(stage: Stage, callers: dict[Attempt, Attempt]) -> None:
    """Fill in from a stage's dispatches what the metric does not say."""
    node = stage.node
    dated = [attempt.node for attempt in stage.attempts if attempt.dated]
    if dated and (node.estimated or not stage.dated):
        first, last = min([n.start for n in dated]), max([n.end for n in dated])
        if not stage.dated:
            stage.dated, node.start, node.end = True, first, first + node.duration
        if node.estimated:
            node.start, node.end = min(node.start, first), max(node.end, last)
    own = [
        attempt.node
        for attempt in stage.attempts
        if not attempt.retried and (attempt not in callers or callers[attempt].stage != node.name)
    ]
    if own and not stage.logged_outcome and not any(n.incomplete for n in own):
        # A failure stands unless other work was begun after it, as when a fallback takes over.
        last_start = max([n.start for n in own])
        failed = next((n for n in own if n.outcome == "failed" and n.end >= last_start), None)
        node.outcome, node.incomplete = "failed" if failed else "success", False
        node.error_type = failed.error_type if failed else None


def stages(
    root_key: str, items: list[Values], attempts: list[Attempt], callers: dict[Attempt, Attempt]
) -> list[Stage]:
    """The stages in the metric's order, then those that only audit rows name."""
    found = []
    by_name: dict[str, list[Stage]] = {}
    for item in items:
        name = item.get("stage_id", "unknown")
        runs = by_name.setdefault(name, [])
        runs.append(_stage(root_key, name, len(runs) + 1, item))
        found.append(runs[-1])
    for runs in by_name.values():
        runs.sort(key=_start)
    for attempt in attempts:
        if attempt.stage is None:
            continue
        if attempt.stage not in by_name:
            found.append(_stage(root_key, attempt.stage, 1, {}))
            by_name[attempt.stage] = [found[-1]]
        runs = by_name[attempt.stage]
        place = bisect_right(runs, attempt.node.start, 1, key=_start)
        runs[place - 1].attempts.append(attempt)
    for stage in found:
        _infer(stage, callers)
    return found
