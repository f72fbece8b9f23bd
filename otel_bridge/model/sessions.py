"""The tasks of a session as one trace."""

from collections.abc import Sequence

from msgspec.structs import replace

from otel_bridge.model import Node, Task, ids

_DESCRIBING = (
    "otel_bridge.source",
    "agentic.project",
    "agentic.project.path",
    "vcs.repository.name",
)


def session_key(source: str, session: str | None) -> str:
    return f"session:{source}:{session}"


def task_roots(root: Node) -> list[Node]:
    """A task's own root, or those under a session's, which inferred stages may stand between."""
    if root.role != "session":
        return [root]
    return [
        top for one in root.children for top in (one.children if one.role == "stage" else [one])
    ]


def tasks_in(task: Task) -> list[Task]:
    """The task itself, or the tasks of a trace that holds a whole session."""
    root = task.root
    if root.role != "session":
        return [task]
    return [replace(task, root=child, parent_id=root.id) for child in task_roots(root)]


def as_session(tasks: Sequence[Task]) -> Task:
    """Join stored tasks of one session, given oldest first."""
    first, roots = tasks[0], [task.root for task in tasks]
    key = session_key(first.source, first.session)
    start, end = min(root.start for root in roots), max(root.end for root in roots)
    root = Node(
        "session", "", "session", start, end, "unknown", children=roots, id=ids.span_id(key)
    )
    root.attributes = {k: v for k, v in first.root.attributes.items() if k in _DESCRIBING}
    return Task(
        root,
        first.source,
        first.service,
        max(task.last_seen for task in tasks),
        workflow=first.workflow,
        session=first.session,
        run=first.run,
        stand_in=first.stand_in,
        trace_id=ids.trace_id(key),
        resource=first.resource,
    )
