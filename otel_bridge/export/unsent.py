"""Takes from a task what a destination already has. A span that was sent cannot be changed."""

from collections import defaultdict
from collections.abc import Container
from operator import attrgetter

import msgspec

from otel_bridge.analysis.prices import PriceList
from otel_bridge.analysis.stages import infer_stages
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.ledger import Counts, Sent
from otel_bridge.model import CORRECTION, Attributes, Node, Task, Usage, ids
from otel_bridge.model.copies import COPIES, without

_COUNTED = (
    *("uncached", "cache_read", "cache_write", "output"),
    *("cache_write_1h", "reasoning", "web_searches"),
)
counts_of = attrgetter(*_COUNTED)
_NO_USAGE = Usage()


def usage_of(nodes: list[Node]) -> bytes:
    """The tokens of the model calls among some nodes, for the ledger."""
    calls = [node for node in nodes if node.role == "model_call"]
    keys = ids.numbers(b"".join([call.id for call in calls]))
    counts = [counts_of(call.usage or _NO_USAGE) for call in calls]
    return msgspec.msgpack.encode(dict(zip(keys, counts, strict=True))) if calls else b""


def account_id(run: str, stand_in: bool) -> int:
    """The id by which a ledger knows that it has one of the two accounts of a run."""
    return ids.fingerprint(f"{'stand-in' if stand_in else 'run'}:{run}")


def sent_from_other_log(task: Task, sent: Sent) -> bool:
    return bool(task.run and account_id(task.run, not task.stand_in) in sent.owners)


def carriers(task: Task) -> tuple[int, ...]:
    """The ids of the calls that may have been sent with the total of a run of this task."""
    covers = {node.usage.covered_by for node in task.root.walk() if node.usage}
    return tuple(key for cover in covers if cover for key in ids.numbers(cover[0]))


def _went_in_total(call: Node, sent: Sent) -> bool:
    """Whether its tokens were sent as part of a run's total, before its own were known."""
    if not (call.usage and call.usage.covered_by):
        return False
    carrier, own = call.usage.covered_by
    had = (key for key in ids.numbers(carrier) if key in sent.owners and key in sent.usage)
    amounts = (one for key in had for one in _sent_amounts(key, sent))
    return sum(sum(counts[:4]) for counts in amounts) > own


def new_nodes(task: Task, sent: Sent, diagnostics: Diagnostics) -> tuple[list[Node], list[int]]:
    """Leave out what went in another trace. Returns the nodes to send, and events that are late."""
    owners = sent.owners
    if not owners:
        return list(task.root.walk()), []
    # A task that went out under another --trace-per or --parent stays in the trace it is in.
    trace = task.trace_id = owners.get(ids.number(task.root.id), task.trace_id)
    elsewhere = {key.to_bytes(8, signed=True) for key, owner in owners.items() if owner != trace}
    elsewhere.update(
        node.id
        for node in task.root.walk()
        if _went_in_total(node, sent) and ids.number(node.id) not in owners
    )
    nodes, copies = without(task, elsewhere)
    diagnostics.skip(COPIES, copies)
    new = [node for node in nodes if ids.number(node.id) not in owners]
    # A keyed event that is late stays free, for the log it came from to send.
    late = [
        key
        for node in nodes
        if node.events and ids.number(node.id) in owners
        for event in node.events
        if not event.key and (key := ids.number(event.id)) not in owners and key not in sent.owed
    ]
    diagnostics.skip("events logged after their span was sent", len(late))
    return new, late


def with_stages(prepared: list[Node], new: list[Node], sent: Sent) -> list[Node]:
    """The nodes to send, parents first, with the inferred stages that the destination lacks."""
    stages = infer_stages(prepared, {*sent.owners, *sent.owed})
    wanted = {*new, *(stage for stage in stages if ids.number(stage.id) not in sent.owners)}
    return [node for node in (prepared[0].walk() if stages else prepared) if node in wanted]


def with_counts(usage: Usage, counts: Counts) -> Usage:
    return msgspec.structs.replace(usage, **dict(zip(_COUNTED, counts, strict=True)))


def _correction_id(call: bytes, number: int) -> bytes:
    return ids.span_id(f"correction:{call.hex()}:{number}")


def with_corrections(call: int, sent: Container[int]) -> list[int]:
    """The ids of a call and of its corrections, as far as they were sent."""
    found, key = list[int](), call
    while key in sent:
        found.append(key)
        key = ids.number(_correction_id(call.to_bytes(8, signed=True), len(found)))
    return found


def _sent_amounts(call: int, sent: Sent) -> list[Counts]:
    """A call's tokens as they were first sent, and then each correction."""
    return [sent.usage[key] for key in with_corrections(call, sent.usage)]


def _amounts(call: Node, usage: Usage, sent: Sent) -> list[Counts]:
    """The same, and then what is still owed."""
    amounts = _sent_amounts(ids.number(call.id), sent)
    owed = [max(now - sum(was), 0) for now, *was in zip(counts_of(usage), *amounts, strict=True)]
    return [*amounts, tuple(owed)] if any(owed) and not _went_in_total(call, sent) else amounts


def _split(call: Node, usage: Usage, amounts: list[Counts], prices: PriceList) -> list[Node]:
    """Leave a call its first amount, and give it a child for each of the others."""
    provider = call.attributes.get("gen_ai.provider.name")
    about: Attributes = {"gen_ai.provider.name": provider} if provider else {}
    nodes = [call] + [
        Node(
            "model_call", "", call.name, call.start, call.start, id=_correction_id(call.id, number)
        )
        for number in range(1, len(amounts))
    ]
    paid = 0.0
    for number, (node, amount) in enumerate(zip(nodes, amounts, strict=True)):
        # Priced alone, an amount would miss the rate for a long prompt.
        so_far = with_counts(usage, tuple(map(sum, zip(*amounts[: number + 1], strict=True))))
        cost = prices.cost(call.name, so_far, call.end, str(provider or ""))
        node.usage, node.cost = with_counts(usage, amount), cost and round(cost - paid, 10)
        paid = cost or 0.0
        if number:
            node.attributes, node.estimated = {**about, CORRECTION: True}, True
            node.attributes["otel_bridge.usage.tokens_before"] = so_far.total - node.usage.total
    call.children += nodes[1:]
    return nodes[1:]


def add_corrections(nodes: list[Node], sent: Sent, prices: PriceList) -> dict[bytes, list[Node]]:
    """Split each call that was sent with too few tokens into that part and corrections below it.

    Returns the corrections that are to be sent, by the trace that their call went in. On a resend
    that is all of them, so that each id comes with the tokens that it had before.
    """
    corrections = defaultdict(list)
    for call in nodes:
        key = ids.number(call.id)
        if (
            key in sent.usage
            and call.usage
            and len(amounts := _amounts(call, call.usage, sent)) > 1
        ):
            for node in _split(call, call.usage, amounts, prices):
                if ids.number(node.id) not in sent.owners:
                    corrections[sent.owners.get(key, b"")].append(node)
    return corrections
