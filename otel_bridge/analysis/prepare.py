"""What is worked out from a task each time that it is read: nested times, cost, totals and why.

Spans, metrics, logs and reports all start from prepared tasks, which is why they agree.
"""

from otel_bridge.analysis.prices import PriceList
from otel_bridge.analysis.providers import provider_name
from otel_bridge.model import MILLISECOND, Node, Task

_ROLLED_UP = ("session", "task", "stage", "dispatch")
_PROVIDER = "gen_ai.provider.name"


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
            if tokens_in or not all(n.usage.input_unknown for n in node.walk() if n.usage):
                node.attributes["agentic.tokens.input"] = tokens_in
            node.attributes["agentic.tokens.output"] = tokens_out
            if dollars is not None:
                node.attributes["agentic.cost.total_usd"] = round(dollars, 8)


def _price(call: Node, prices: PriceList) -> None:
    logged = call.attributes.get(_PROVIDER)
    provider = provider_name(call.name, logged if isinstance(logged, str) else None)
    if provider and logged:
        call.attributes[_PROVIDER] = provider
    if call.usage:
        call.cost = prices.cost(call.name, call.usage, call.end, provider)


def prepare(task: Task, prices: PriceList, explained: bool = True) -> list[Node]:
    """Finish a task in place, and return its nodes, parents first. Totals need no explaining."""
    nodes = list(task.root.walk())
    below: dict[Node, tuple[int, int, float | None]] = {}
    for node in reversed(nodes):
        if node.children:
            _fit(node)
            _roll_up(node, below)
        if node.role == "model_call":
            _price(node, prices)
    if explained:
        from otel_bridge.analysis.explain import explain

        explain(nodes, prices)
    if task.undated:
        for node in nodes:
            if node.role == "task" or node is task.root:
                node.estimated = node.attributes["otel_bridge.time.unknown"] = True
    return nodes
