"""Counts each call once, however many logs hold a copy of it.

A destination's ledger knows which trace has each id. What another trace has is taken out of the
task; what the task's own trace has was sent before.
"""

from collections.abc import Mapping
from copy import copy
from struct import unpack
from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.ids import span_id
from otel_bridge.model import Event, Node, Task
from otel_bridge.otlp.batch import ledger_id

COPIES = "calls and events that another task already has"


def key_id(key: str) -> int:
    return ledger_id(span_id(key))


def event_ids(node: Node) -> list[int]:
    """An id for each event, by which a copied or late one is noticed."""
    seen: dict[str, int] = {}
    ids = []
    for event in node.events:
        if not event.key:
            seen[event.name] = seen.get(event.name, 0) + 1
        ids.append(key_id(event.key or f"{node.key}#{event.name}#{seen[event.name]}"))
    return ids


class Claims(NamedTuple):
    """Nodes, with the ids under which a ledger knows them and their events."""

    nodes: list[Node]
    own: list[int]
    events: list[int]

    @classmethod
    def of(cls, nodes: list[Node]) -> "Claims":
        own = unpack(f">{len(nodes)}q", b"".join([node.id for node in nodes]))
        return cls(nodes, list(own), [key for n in nodes if n.events for key in event_ids(n)])

    @property
    def ids(self) -> list[int]:
        return self.own + self.events


def cloned(task: Task) -> Task:
    """A copy that can be narrowed and prepared apart from the original."""
    task = copy(task)
    task.root = copy(task.root)
    for node in task.root.walk():
        node.attributes = dict(node.attributes)
        node.children = [copy(child) for child in node.children]
        node.events = [Event(e.name, e.time, dict(e.attributes), e.key) for e in node.events]
    return task


def _is_bare(node: Node) -> bool:
    return not node.children and not any(event.key for event in node.events)


def narrow(task: Task, owners: Mapping[int, bytes], diagnostics: Diagnostics) -> list[Node]:
    """Remove what is not this task's to send, and return the nodes that stay, parents first."""
    # A task that went out under another --trace-per stays in the trace it is in.
    trace = task.trace_id = owners.get(ledger_id(task.root.id), task.trace_id)
    seen = {task.root.id}
    removed = 0
    nodes, emptied = [], set()
    for node in task.root.walk():
        nodes.append(node)
        before = removed
        own = [e for e in node.events if not e.key or owners.get(key_id(e.key), trace) == trace]
        removed += len(node.events) - len(own)
        node.events = own
        candidates, node.children = node.children[::-1], []
        while candidates:
            child = candidates.pop()
            if child.id in seen or owners.get(ledger_id(child.id), trace) != trace:
                removed += 1
                candidates += reversed(child.children)
            else:
                seen.add(child.id)
                node.children.append(child)
        if removed > before:
            emptied.add(node)
    diagnostics.skip(COPIES, removed)
    # What was nothing but a copy leaves no empty task behind.
    root = task.root
    if root.role == "session":
        hollow = {node for node in root.children if node in emptied and _is_bare(node)}
        root.children = [node for node in root.children if node not in hollow]
        nodes = [node for node in nodes if node not in hollow]
    return [] if removed and _is_bare(root) else nodes
