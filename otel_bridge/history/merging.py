"""Joins the versions that several logs give of a task, and takes out what another task owns."""

from collections.abc import Container, Sequence

from msgspec.structs import astuple

from otel_bridge.model import Node, Task

COPIES = "calls and events that another task already has"


def _progress(node: Node) -> tuple[int, bool, int, int]:
    """A copy that was cut short has counted fewer tokens, or does not know how it ended."""
    usage = node.usage.total if node.usage else -1
    return usage, not node.incomplete, node.end, len(node.children)


def catch_up(node: Node, copy: Node) -> None:
    """Give a node what a copy of it knows, if that copy has got further."""
    if _progress(copy) > _progress(node):
        # Where it began is the original's to say: a copy may have lost what came before.
        kept = {
            "start": min(node.start, copy.end),
            "children": node.children,
            "events": node.events,
        }
        for name, value in zip(Node.__struct_fields__, astuple(copy), strict=True):
            setattr(node, name, kept.get(name, value))


def merged(versions: Sequence[Task]) -> Task:
    """The first version, with all that the others add to it."""
    task = versions[0]
    known = {node.id: node for node in task.root.walk()}
    for other in versions[1:]:
        same_reader = other.source == task.source
        if same_reader and (other.last_seen, other.finished) > (task.last_seen, task.finished):
            task.last_seen = other.last_seen
            task.finished, task.closing = other.finished, other.closing
        stack = [(other.root, task.root)]
        while stack:
            copy, parent = stack.pop()
            children = copy.children
            node = known.setdefault(copy.id, copy)
            if node is copy:
                node.children = []
                parent.children.append(node)
            elif same_reader:
                catch_up(node, copy)
                held = {event.id for event in node.events}
                node.events += [event for event in copy.events if event.id not in held]
            stack += [(child, node) for child in reversed(children)]
    return task


def _is_bare(node: Node) -> bool:
    return not node.children and not any(event.key for event in node.events)


def without(task: Task, foreign: Container[bytes]) -> tuple[list[Node], int]:
    """Take out the nodes and keyed events with these ids, and any that the task has twice.

    Returns the nodes that stay, parents first, and how many things went. What was nothing but a
    copy leaves no empty task behind.
    """
    root = task.root
    seen = {root.id}
    removed = 0
    nodes, emptied = [], set()
    for node in root.walk():
        nodes.append(node)
        before = removed
        own = [event for event in node.events if not (event.key and event.id in foreign)]
        removed += len(node.events) - len(own)
        node.events = own
        candidates, node.children = node.children[::-1], []
        while candidates:
            child = candidates.pop()
            if child.id in seen or child.id in foreign:
                removed += 1
                candidates += reversed(child.children)
            else:
                seen.add(child.id)
                node.children.append(child)
        if removed > before:
            emptied.add(node)
    if root.role == "session":
        hollow = {node for node in root.children if node in emptied and _is_bare(node)}
        root.children = [node for node in root.children if node not in hollow]
        nodes = [node for node in nodes if node not in hollow]
    return [] if removed and _is_bare(root) else nodes, removed
