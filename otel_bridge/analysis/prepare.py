"""What is worked out from a task each time that it is read: nested times, cost, totals and why.

Spans, metrics, logs and reports all start from prepared tasks, which is why they agree.
"""

from typing import Final

from msgspec.structs import replace

from otel_bridge.analysis import hooks
from otel_bridge.analysis.figures import Spending, spending, summed
from otel_bridge.analysis.prices import PriceList
from otel_bridge.analysis.providers import provider_name
from otel_bridge.model import MILLISECOND, Node, Task, actions

INFERRED_STAGE: Final = "otel_bridge.stage.inferred"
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


def _note_totals(node: Node, spent: Spending) -> None:
    if spent.output is not None and node.role in _ROLLED_UP:
        node.attributes["agentic.model_calls"] = spent.calls
        if (tokens := spent.input) is not None:
            node.attributes["agentic.tokens.input"] = tokens
        node.attributes["agentic.tokens.output"] = spent.output
        if spent.cost is not None:
            node.attributes["agentic.cost.total_usd"] = round(spent.cost, 8)


def total_up(node: Node) -> None:
    """Give its totals to a node that was put above some prepared ones."""
    _note_totals(node, summed([spending(n) for n in node.walk() if n.role == "model_call"]))


def _price(call: Node, prices: PriceList) -> None:
    logged = call.attributes.get(_PROVIDER)
    provider = provider_name(call.name, logged if isinstance(logged, str) else None)
    if provider and logged:
        call.attributes[_PROVIDER] = provider
    if call.usage:
        call.cost = prices.cost(call.name, call.usage, call.end, provider)
    theirs = call.attributes.get("agentic.cost.vendor_usd")
    # An export may not say how long its cache writes live, but the agent's own cost tells.
    if isinstance(theirs, float) and call.usage and not call.usage.cache_write_1h:
        long_lived = replace(call.usage, cache_write_1h=call.usage.cache_write)
        cost = prices.cost(call.name, long_lived, call.end, provider)
        if cost and cost != call.cost and abs(cost - theirs) < cost / 1000:
            call.usage, call.cost = long_lived, cost


def _without_inferred_stages(root: Node) -> list[Node]:
    """A task that was read from OTLP has the stages that it was sent with."""
    for node in root.walk():
        if any(INFERRED_STAGE in child.attributes for child in node.children):
            own = [c.children if INFERRED_STAGE in c.attributes else [c] for c in node.children]
            node.children = sorted((n for part in own for n in part), key=lambda n: n.start)
    return list(root.walk())


def prepare(task: Task, prices: PriceList, explained: bool = True) -> list[Node]:
    """Finish a task in place, and return its nodes, parents first. Totals need no explaining."""
    nodes = list(task.root.walk())
    if [node for node in nodes if node.role == "stage" and INFERRED_STAGE in node.attributes]:
        nodes = _without_inferred_stages(task.root)
    spent: dict[Node, Spending] = {}
    for node in reversed(nodes):
        if node.children:
            _fit(node)
            if below := [spent[child] for child in node.children if child in spent]:
                spent[node] = summed(below)
                _note_totals(node, spent[node])
        if node.role == "model_call":
            _price(node, prices)
            spent[node] = spending(node)
        elif node.role == "tool_call":
            node.attributes[actions.ACTION] = actions.of_call(node)
        if hooks.FIRED in node.attributes:
            hooks.unfold(node)
    if explained:
        from otel_bridge.analysis.explain import explain

        explain(nodes, prices)
    if task.undated:
        for node in nodes:
            if node.role == "task" or node is task.root:
                node.estimated = node.attributes["otel_bridge.time.unknown"] = True
    return nodes
