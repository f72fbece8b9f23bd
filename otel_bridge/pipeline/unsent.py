"""Takes from a task what a destination already has. A span that was sent cannot be changed."""

from collections import defaultdict
from itertools import count
from operator import attrgetter

import msgspec

from otel_bridge import ids
from otel_bridge.analysis.prices import PriceList
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.ledger import Counts, Sent
from otel_bridge.history.merging import COPIES, without
from otel_bridge.model import CORRECTION, Node, Task, Usage

_COUNTED = (
    *("uncached", "cache_read", "cache_write", "output"),
    *("cache_write_1h", "reasoning", "web_searches"),
)
_counts = attrgetter(*_COUNTED)
_NO_USAGE = Usage()


def usage_of(nodes: list[Node]) -> bytes:
    """The tokens of the model calls among some nodes, for the ledger."""
    calls = [node for node in nodes if node.role == "model_call"]
    keys = ids.numbers(b"".join([call.id for call in calls]))
    counts = [_counts(call.usage or _NO_USAGE) for call in calls]
    return msgspec.msgpack.encode(dict(zip(keys, counts, strict=True))) if calls else b""


def account_id(run: str, stand_in: bool) -> int:
    """The id by which a ledger knows that it has one of the two accounts of a run."""
    return ids.fingerprint(f"{'stand-in' if stand_in else 'run'}:{run}")


def new_nodes(task: Task, sent: Sent, diagnostics: Diagnostics) -> tuple[list[Node], list[int]]:
    """Leave out what went in another trace. Returns the nodes to send, and events that are late."""
    owners = sent.owners
    if not owners:
        return list(task.root.walk()), []
    if task.run and account_id(task.run, not task.stand_in) in owners:
        diagnostics.skip("tasks of a run that was sent from another of its logs")
        return [], []
    # A task that went out under another --trace-per or --parent stays in the trace it is in.
    trace = task.trace_id = owners.get(ids.number(task.root.id), task.trace_id)
    elsewhere = {key.to_bytes(8, signed=True) for key, owner in owners.items() if owner != trace}
    nodes, copies = without(task, elsewhere)
    diagnostics.skip(COPIES, copies)
    new = [node for node in nodes if ids.number(node.id) not in owners]
    # A keyed event that is late stays free, for the log it came from to send.
    late = [
        key
        for node in nodes
        if node.events and ids.number(node.id) in owners
        for event in node.events
        if not event.key and (key := ids.number(event.id)) not in owners
    ]
    diagnostics.skip("events logged after their span was sent", len(late))
    return new, late


def _with_counts(usage: Usage, counts: Counts) -> Usage:
    return msgspec.structs.replace(usage, **dict(zip(_COUNTED, counts, strict=True)))


def _correction(call: Node, usage: Usage, sent: Sent, prices: PriceList) -> Node | None:
    before = sent.usage[ids.number(call.id)]
    for number in count(1):
        own = ids.span_id(f"correction:{call.id.hex()}:{number}")
        if ids.number(own) not in sent.owners:
            break
        before = tuple(map(sum, zip(before, sent.usage[ids.number(own)], strict=True)))
    more = tuple(max(now - was, 0) for now, was in zip(_counts(usage), before, strict=True))
    if not any(more):
        return None
    node = Node("model_call", "", call.name, call.start, call.start, estimated=True, id=own)
    node.usage, node.attributes = _with_counts(usage, more), {CORRECTION: True}
    provider = call.attributes.get("gen_ai.provider.name")
    if provider:
        node.attributes["gen_ai.provider.name"] = provider
    if call.cost is not None:
        # Priced alone, these tokens would miss the rate for a long prompt.
        paid = prices.cost(call.name, _with_counts(usage, before), call.end, str(provider or ""))
        node.cost = round(call.cost - (paid or 0), 10)
    return node


def add_corrections(nodes: list[Node], sent: Sent, prices: PriceList) -> dict[bytes, list[Node]]:
    """Give each call that was sent with too few tokens a child that has the rest.

    Returns those children by the trace that their call went in.
    """
    corrections = defaultdict(list)
    for call in nodes:
        key = ids.number(call.id)
        known = key in sent.owners and key in sent.usage
        if call.usage and known and (node := _correction(call, call.usage, sent, prices)):
            call.children.append(node)
            corrections[sent.owners[key]].append(node)
    return corrections
