"""Takes out of a task what another task owns."""

from collections.abc import Container

from otel_bridge.model import Node, Task

COPIES = "calls and events that another task already has"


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
    # A run that goes on from another shares that one's total of tokens, and is no copy for that.
    resumed = task.stand_in and root.id not in foreign
    return [] if removed and _is_bare(root) and not resumed else nodes, removed
