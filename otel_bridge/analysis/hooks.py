"""Routine hook firings leave as counts on their span. One that mattered stays an event."""

from typing import Final

from otel_bridge.analysis.figures import or_zero, texts
from otel_bridge.model import Attributes, Event, Node

HOOK: Final = "agentic.hook"
DURATION: Final = "agentic.hook.duration_ms"
FIRED: Final = "agentic.hooks.fired"
SLOW_MS: Final = 2000
_COUNT, _TOTAL = "agentic.hooks.count", "agentic.hooks.duration_ms"
_KNOWN_BY = _ON, _DECISION, _NAME = (
    "agentic.hook.event",
    "agentic.hook.decision",
    "agentic.hook.name",
)
_MOST_UNFOLDED = 10_000


def _is_routine(event: Event) -> bool:
    about = event.attributes
    return (
        event.name == HOOK
        and about.get("agentic.hook.outcome", "success") == "success"
        and about.get(_DECISION, "allow") == "allow"
        and or_zero(about, DURATION) < SLOW_MS
    )


def folded(node: Node) -> tuple[list[Event], Attributes]:
    """The events that a node's span has, and the attributes that stand for the others."""
    kept: list[Event] = []
    routine: list[Attributes] = []
    for event in node.events:
        # A firing that belongs to no task is a check of its own, and all there is to that span.
        if node.role != "check" and _is_routine(event):
            routine.append(event.attributes)
        else:
            kept.append(event)
    if not routine:
        return kept, {}
    fired: dict[str, int] = {}
    for about in routine:
        hook = f"{about.get(_ON, '')},{about.get(_DECISION, '')},{about.get(_NAME, '')}"
        fired[hook] = fired.get(hook, 0) + 1
    counts: Attributes = {_COUNT: len(routine)}
    counts[FIRED] = [f"{times},{hook}" for hook, times in fired.items()]
    if took := sum([or_zero(about, DURATION) for about in routine]):
        counts[_TOTAL] = round(took)
    return kept, counts


def unfold(node: Node) -> None:
    """Give a span that was read from OTLP its firings back, unless its log has told of them too."""
    fired, took = texts(node.attributes, FIRED), or_zero(node.attributes, _TOTAL)
    for key in (FIRED, _COUNT, _TOTAL):
        node.attributes.pop(key, None)
    if any(map(_is_routine, node.events)):
        return
    events = []
    for count, *values in (entry.split(",", 3) for entry in fired):
        about: Attributes = {k: v for k, v in zip(_KNOWN_BY, values, strict=False) if v}
        times = min(int(count[:9]), _MOST_UNFOLDED) if count.isdecimal() else 0
        events += [Event(HOOK, node.start, dict(about)) for _ in range(times)]
    for at, event in enumerate(events if took else ()):
        event.attributes[DURATION] = min((int(took) + at) // len(events), SLOW_MS - 1)
    node.events = events + node.events
