"""How work fanned out, measured the same way for metrics and reports."""

from otel_bridge.model import Node


def dispatched_by(caller: Node) -> list[Node]:
    """The nearest dispatches below a node, through its stages and tool calls."""
    found, stack = [], list(caller.children)
    while stack:
        node = stack.pop()
        if node.role == "dispatch":
            found.append(node)
        else:
            stack += node.children
    return found


def most_at_once(runs: list[Node]) -> int:
    # At one instant an end sorts before a start, so runs that only touch do not overlap.
    edges = sorted([(run.start, 1) for run in runs] + [(run.end, -1) for run in runs])
    running, peak = 0, 1
    for _, change in edges:
        running += change
        peak = max(peak, running)
    return peak
