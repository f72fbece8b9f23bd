"""Makes a task fit to be stored or to leave: no more text than a content level allows."""

from collections.abc import Mapping
from functools import cache
from operator import attrgetter

from otel_bridge.model import SECOND, Attributes, Content, Node, Task, ids, repositories
from otel_bridge.privacy.content import MAX_NAME_CHARS, Privacy, project_name
from otel_bridge.sources import declared, event_leaves

_TIME = attrgetter("time")
# A damaged duration can point far outside what OTLP's unsigned times hold.
_LATEST = 9_000_000_000 * SECOND
_TRUNCATED = "otel_bridge.truncated"


@cache
def privacy_at(content: Content) -> Privacy:
    """One for each level, as it remembers the names that it has masked."""
    return Privacy(content, declared)


def _clamped(time: int) -> int:
    return min(max(int(time), 1), _LATEST)


def _describe(task: Task, node: Node) -> None:
    node.attributes["otel_bridge.source"] = task.source
    repositories.describe(node.attributes, task.folder)
    if task.folder:
        node.attributes.setdefault("agentic.project", project_name(task.folder))
        node.attributes["agentic.project.path"] = task.folder


def _allowed(attributes: Attributes, privacy: Privacy) -> Attributes:
    kept = privacy.attributes(attributes)
    # The text that was cut at a higher level may be gone altogether at this one.
    if _TRUNCATED in attributes and all(len(str(v)) < MAX_NAME_CHARS for v in kept.values()):
        del kept[_TRUNCATED]
    return kept


def redact(task: Task, nodes: list[Node], privacy: Privacy) -> None:
    """Change an identified task in place. Doing so again at a lower level takes more out."""
    task.folder_ids = task.folder_ids or ids.folder_ids(task.folder or "")
    for node in nodes:
        if not 0 < node.start <= node.end < _LATEST:
            node.start = _clamped(node.start)
            node.end = max(_clamped(node.end), node.start)
        if node.role == "task" or node is task.root:
            _describe(task, node)
        # Keys may quote the log, and the ids that were made from them are enough from here on.
        node.key = ""
        node.name = privacy.name(node.name)
        node.attributes = _allowed(node.attributes, privacy)
        failed = node.outcome == "failed"
        node.error_type = privacy.name(node.error_type or "_OTHER") if failed else None
        for link in node.links:
            link.task_key = link.node_key = ""
        if node.events:
            leaving = (e for e in node.events if event_leaves(e.name, privacy.content))
            node.events = sorted(leaving, key=_TIME)
            for event in node.events:
                event.time = _clamped(event.time)
                event.key = event.key and event.id.hex()
                event.attributes = _allowed(event.attributes, privacy)
    task.service = privacy.name(task.service)
    task.session = task.session and privacy.name(task.session)
    task.run = task.run and privacy.name(task.run)
    task.resource = task.resource and {
        privacy.name(key): privacy.name(value) for key, value in task.resource.items()
    }
    task.last_seen = _clamped(task.last_seen)
    task.folder = None


def _restore(attributes: Attributes, fuller: Attributes, privacy: Privacy) -> None:
    redacted = _allowed(fuller, privacy)
    attributes |= {k: v for k, v in fuller.items() if redacted.get(k) == attributes.get(k)}


def restore_text(task: Task, fuller: Mapping[bytes, Node], content: Content) -> None:
    """Put back what `redact` took out at a level, from copies of a task's nodes that have it."""
    privacy = privacy_at(content)
    for node in task.root.walk():
        if not (copy := fuller.get(node.id)):
            continue
        if privacy.name(copy.name) == node.name:
            node.name = copy.name
        _restore(node.attributes, copy.attributes, privacy)
        events = {event.id: event for event in node.events}
        for event in copy.events:
            if event.id in events:
                _restore(events[event.id].attributes, event.attributes, privacy)
            elif not event_leaves(event.name, content):
                node.events = sorted([*node.events, event], key=_TIME)
