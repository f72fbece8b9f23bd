"""Places the calls that an export adds to a trace which was sent without them."""

from collections.abc import Container

from otel_bridge.model import Node, ids
from otel_bridge.sources.native.names import PURPOSE


def fit_late_calls(root: Node, sent: Container[int]) -> None:
    """A title may be written after its task has ended, and a span that was sent cannot be widened.

    So such a call is moved into the time that its parent is known to cover, and is marked.
    """
    for run in root.walk():
        ends = [child.end for child in run.children if ids.number(child.id) in sent]
        if not ends or ids.number(run.id) not in sent:
            continue
        last = max(min(max(ends), run.end), run.start)
        for call in run.children:
            outside = call.start < run.start or call.end > last
            if outside and PURPOSE in call.attributes and ids.number(call.id) not in sent:
                duration = min(call.duration, last - run.start)
                call.start = max(min(call.start, last - duration), run.start)
                call.end, call.estimated = call.start + duration, True
