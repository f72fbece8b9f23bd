"""Joins the versions that several logs give of a task."""

from collections import Counter
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import astuple, replace

from otel_bridge.model import CORRECTION, MILLISECOND, Node, Task, ids
from otel_bridge.privacy.exclusion import take_in
from otel_bridge.readers.usage import plus
from otel_bridge.sources.otlp.names import OTLP

# Success is often assumed, while any other known outcome takes a record that says so.
_EVIDENCE = {"unknown": 0, "success": 1}


def _progress(node: Node) -> tuple[int, bool, int, int, int]:
    """A copy that was cut short has counted fewer tokens, or does not know how it ended."""
    usage = node.usage.total if node.usage else -1
    # A span that was widened to hold its children has got no further for that.
    logged = node.attributes.get("agentic.logged_duration_ms")
    end = node.start + int(logged * MILLISECOND) if isinstance(logged, float | int) else node.end
    return usage, not node.incomplete, end, len(node.children), _EVIDENCE.get(node.outcome, 2)


def _ending(node: Node) -> tuple[bool, int]:
    return not node.incomplete, _EVIDENCE.get(node.outcome, 2)


def _nodes(task: Task) -> dict[bytes, Node]:
    return {node.id: node for node in task.root.walk()}


def is_richer(task: Task, other: Task, editable: bool = False) -> bool:
    """Whether a version says more than another about the calls that it has."""
    own, others = _nodes(task), _nodes(other)
    tokens = [sum(n.usage.total for n in nodes.values() if n.usage) for nodes in (own, others)]
    longer = task.root.start < other.root.start or task.last_seen > other.last_seen
    if tokens[0] > tokens[1] or (longer and not editable):
        return True
    # Work that has gone on may well be unfinished again.
    return others.keys() <= own.keys() and any(
        node.incomplete > own[key].incomplete
        or (not editable and _EVIDENCE.get(own[key].outcome, 2) > _EVIDENCE.get(node.outcome, 2))
        for key, node in others.items()
    )


def adds_to(task: Task, other: Task) -> bool:
    """Whether a version has any span, event, token or outcome that another lacks."""
    own, others = ({*ids.numbers(ids.held_by([*one.root.walk()]))} for one in (task, other))
    before, nodes = _nodes(other), _nodes(task)
    # A task that was cut short may look finished.
    whole = own == others and task.last_seen >= other.last_seen
    ended = [node for node in nodes.values() if whole or not node.children]
    return (
        not own <= others
        or any(_progress(node)[0] > _progress(before[key])[0] for key, node in nodes.items())
        or any(_ending(node) > _ending(before[node.id]) for node in ended)
    )


def catch_up(node: Node, copy: Node) -> None:
    """Give a node what a copy of it knows, if that copy has got further."""
    if copy.role == node.role and _progress(copy) > _progress(node):
        # Where it began is the original's to say: a copy may have lost what came before.
        kept = {
            "start": min(node.start, copy.end),
            "children": node.children,
            "events": node.events,
        }
        for name, value in zip(Node.__struct_fields__, astuple(copy), strict=True):
            setattr(node, name, kept.get(name, value))


def _add_events(node: Node, copy: Node) -> None:
    """OTLP gives an event no id, so one that has no key is known by its name and time too."""
    held, copied = {event.id for event in node.events}, {event.id for event in copy.events}
    alike = Counter((e.name, e.time) for e in node.events if e.id not in copied)
    for event in copy.events:
        if event.id not in held:
            alike[event.name, event.time] -= 1
            if event.key or alike[event.name, event.time] < 0:
                node.events.append(event)


def _absorb(tops: list[Node], known: dict[bytes, Node], trusted: bool) -> list[Node]:
    """Add the nodes of some trees to those that are known. Returns the tops that were new."""
    new: list[Node] = []
    stack = [(top, new) for top in reversed(tops)]
    while stack:
        copy, siblings = stack.pop()
        children = copy.children
        node = known.setdefault(copy.id, copy)
        if node is copy:
            node.children = []
            siblings.append(node)
        elif trusted:
            catch_up(node, copy)
            if copy.events:
                _add_events(node, copy)
        stack += [(child, node.children) for child in reversed(children)]
    return new


def _tokens_before(correction: Node) -> float:
    before = correction.attributes.get("otel_bridge.usage.tokens_before")
    return before if isinstance(before, int) else float("inf")


def _fold_corrections(call: Node) -> None:
    """A call that was sent again, or read from its log, has the further tokens already."""
    corrections = [node for node in call.children if CORRECTION in node.attributes]
    call.children = [node for node in call.children if CORRECTION not in node.attributes]
    for correction in sorted(corrections, key=_tokens_before):
        had, more = call.usage, correction.usage
        if more and had and had.total <= _tokens_before(correction):
            call.usage = plus(more, [had])
        elif not had:
            call.usage = more


def _rootless(fragments: Sequence[Task]) -> Task:
    """A task for spans whose root has not come."""
    start, end = min(p.root.start for p in fragments), max(p.root.end for p in fragments)
    own = ids.span_id(f"rootless:{fragments[0].trace_id.hex()}")
    root = replace(fragments[0].root, start=start, end=end, children=[], id=own)
    root.estimated = root.incomplete = True
    return replace(fragments[0], root=root, last_seen=end)


def merged(versions: Sequence[Task]) -> Task:
    """The first version, with all that the others add to it."""
    task = _rootless(versions) if versions[0].source == OTLP else versions[0]
    known = {node.id: node for node in task.root.walk()}
    loose: list[tuple[bytes, list[Node]]] = []
    for other in versions:
        if other.resource and task.resource is not None:
            task.resource = other.resource | task.resource
        if other.source == OTLP:
            loose.append((other.root.id, _absorb(other.root.children, known, trusted=True)))
        elif other is not task:
            take_in(task, other)
            same_reader = other.source == task.source
            if same_reader and (other.last_seen, other.finished) > (task.last_seen, task.finished):
                task.last_seen = other.last_seen
                task.finished, task.closing = other.finished, other.closing
            new = _absorb([other.root], known, same_reader)
            task.root.children += new
    for parent, children in loose:
        known.get(parent, task.root).children += children
    for node in {known.get(parent, task.root) for parent, children in loose if children}:
        node.children.sort(key=attrgetter("start"))
        if node.role == "model_call":
            _fold_corrections(node)
    return task
