"""Gathers spans into tasks, and into pieces of tasks whose other spans are elsewhere."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from msgspec.structs import astuple

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.model import CORRECTION, Node, Task, ids
from otel_bridge.otlp.files import identifier
from otel_bridge.sources.native.names import ACCOUNT, EXPORT, run_of
from otel_bridge.sources.otlp.names import OTLP, RUN, STAND_IN
from otel_bridge.sources.otlp.spans import Placed

# How many spans are held at once. A trace that lies across this limit is just in two pieces.
_WINDOW = 10_000
_SOURCE, _OWN_TRACE = "otel_bridge.source", "otel_bridge.task.trace_id"


def _own_trace(top: Placed) -> bytes:
    """Under a session or a caller's span a task shares its trace, so it needs an id of its own."""
    with suppress(ValueError):
        return identifier(str(top.node.attributes.pop(_OWN_TRACE, "")), 16)
    return ids.trace_id(f"task:{top.node.id.hex()}") if top.parent_id else top.trace_id


def _task(root: Node, source: str, trace_id: bytes, first: Placed) -> Task:
    task = Task(root, source, first.service, root.end, finished=True, workflow=first.workflow)
    task.session, task.trace_id, task.resource = first.session, trace_id, first.resource
    task.run = str(root.attributes.pop(RUN, "")) or None
    task.stand_in = bool(root.attributes.pop(STAND_IN, False) and task.run)
    if root.attributes.get(ACCOUNT) == EXPORT:
        task.run = run_of(source, task.session)
    return task


def _tasks(trace: dict[bytes, Placed]) -> Iterator[Task]:
    """The tasks in some spans of one trace, then a piece for each parent that is not among them."""
    tops, orphans = [], defaultdict(list)
    for span in trace.values():
        attributes = span.node.attributes
        if _SOURCE in attributes or not span.parent_id:
            tops.append(span)
        # Only the history can tell whether a correction's call has those tokens already.
        elif span.parent_id in trace and CORRECTION not in attributes:
            trace[span.parent_id].node.children.append(span.node)
        else:
            orphans[span.parent_id].append(span)
    for top in tops:
        source = str(top.node.attributes.get(_SOURCE, "recorder"))
        yield _task(top.node, source, _own_trace(top), top)
    for parent, below in orphans.items():
        nodes = [span.node for span in below]
        start, end = min(node.start for node in nodes), max(node.end for node in nodes)
        root = Node("task", "", "unknown", start, end, "unknown", children=nodes, id=parent)
        yield _task(root, OTLP, below[0].trace_id, below[0])


def _traces(spans: Iterable[Placed], diagnostics: Diagnostics) -> list[dict[bytes, Placed]]:
    """Spans by trace. Copies that differ are kept apart, for the history to choose between."""
    traces: defaultdict[bytes, list[dict[bytes, Placed]]] = defaultdict(list)
    for span in spans:
        # A session and its stages only hold tasks together, and are made again when asked for.
        role = span.node.role
        if role == "session" or (role == "stage" and _SOURCE in span.node.attributes):
            continue
        for held in traces[span.trace_id]:
            known = held.setdefault(span.node.id, span)
            if known is span:
                break
            if astuple(known.node) == astuple(span.node):
                diagnostics.skip(COPIES)
                break
        else:
            traces[span.trace_id].append({span.node.id: span})
    return [held for copies in traces.values() for held in copies]


def pieces(spans: Iterator[Placed], name: str, diagnostics: Diagnostics) -> Iterator[Task]:
    while window := list(islice(spans, _WINDOW)):
        for trace in _traces(window, diagnostics):
            tasks = list(_tasks(trace))
            reached = {node for task in tasks for node in task.root.walk()}
            for span in trace.values():
                if span.node not in reached:
                    diagnostics.bad(name, span.line, "a span's parents form a circle")
            yield from tasks
