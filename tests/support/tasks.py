"""Tasks as a replay or a report meets them, without a history in between."""

from otel_bridge.analysis.prepare import prepare
from otel_bridge.analysis.prices import PriceList
from otel_bridge.history.redaction import privacy_at, redact
from otel_bridge.model.ids import identify


def prepared(task, content="audit"):
    """The keys stay, so that a test can find its nodes by them."""
    nodes = identify(task)
    keys = [(thing, thing.key) for node in nodes for thing in (node, *node.events)]
    redact(task, nodes, privacy_at(content))
    for thing, key in keys:
        thing.key = key
    prepare(task, PriceList(write_cache=False))
    return task
