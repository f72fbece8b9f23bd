"""Makes a task from any source sound: ids, nested times, cost, roll-ups and privacy.

Spans, metrics, logs and reports all start from prepared tasks, which is why they agree.
"""

from operator import attrgetter

from otel_bridge import ids
from otel_bridge.analysis.cost import cost
from otel_bridge.model import MILLISECOND, SECOND, Node, Task
from otel_bridge.privacy import Privacy, project_name

_TIME = attrgetter("time")
_ROLLED_UP = ("session", "task", "stage", "dispatch")
# A damaged duration can point far outside what OTLP's unsigned times hold.
_LATEST = 9_000_000_000 * SECOND


def identify(task: Task) -> list[Node]:
    """Give the task and its nodes their ids, and return the nodes, parents first."""
    task.trace_id = ids.trace_id(task.root.key)
    nodes = list(task.root.walk())
    span_id = ids.span_id
    for node in nodes:
        node.id = span_id(node.key)
    return nodes


def _fit(node: Node) -> None:
    """Widen a node to hold its children, which are fitted already."""
    start, end = node.start, node.end
    for child in node.children:
        if child.start < start:
            start = child.start
        if child.end > end:
            end = child.end
    if start != node.start or end != node.end:
        node.attributes["agentic.logged_duration_ms"] = node.duration / MILLISECOND
        node.start, node.end = start, end


def _roll_up(node: Node, below: dict[Node, tuple[int, int, float | None]]) -> None:
    tokens_in = tokens_out = 0
    dollars = None
    counted = False
    for child in node.children:
        if child.usage:
            totals = child.usage.input, child.usage.output, child.cost
        elif child in below:
            totals = below[child]
        else:
            continue
        counted = True
        tokens_in += totals[0]
        tokens_out += totals[1]
        if totals[2] is not None:
            dollars = (dollars or 0.0) + totals[2]
    if counted:
        below[node] = tokens_in, tokens_out, dollars
        if node.role in _ROLLED_UP:
            node.attributes["agentic.tokens.input"] = tokens_in
            node.attributes["agentic.tokens.output"] = tokens_out
            if dollars is not None:
                node.attributes["agentic.cost.total_usd"] = round(dollars, 8)


def _describe(task: Task, node: Node) -> None:
    attributes = node.attributes
    attributes["otel_bridge.source"] = task.source
    if task.folder:
        attributes.setdefault("agentic.project", project_name(task.folder))
        attributes["agentic.project.path"] = task.folder
    if task.undated:
        node.estimated = attributes["otel_bridge.time.unknown"] = True


def prepare(task: Task, nodes: list[Node], privacy: Privacy) -> None:
    """Finish a task in place. `nodes` is what `identify` returned."""
    below: dict[Node, tuple[int, int, float | None]] = {}
    for node in reversed(nodes):
        if not 0 < node.start <= node.end < _LATEST:
            node.start = min(max(node.start, 1), _LATEST)
            node.end = min(max(node.end, node.start), _LATEST)
        if node.children:
            _fit(node)
            _roll_up(node, below)
        if node.usage:
            node.cost = cost(node.name, node.usage, node.end)
        if node.role == "task" or node is task.root:
            _describe(task, node)
        node.name = privacy.name(node.name)
        node.attributes = privacy.attributes(node.attributes)
        if node.outcome == "failed":
            node.error_type = privacy.name(node.error_type or "_OTHER")
        if node.events:
            node.events.sort(key=_TIME)
            for event in node.events:
                if not 0 < event.time < _LATEST:
                    event.time = min(max(event.time, 1), _LATEST)
                event.attributes = privacy.attributes(event.attributes)
    task.service = privacy.name(task.service)
    task.session = task.session and privacy.name(task.session)
    task.folder = None
