"""Makes a task of each stretch of hook firings."""

from collections.abc import Callable, Iterator, Sequence

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import SECOND, Node, Task
from otel_bridge.readers.judgements import given
from otel_bridge.readers.source import Context, Label
from otel_bridge.sources.project_init.firings import Firing, by_project, one_spelling
from otel_bridge.sources.project_init.joining import Annotator

NAME = "project-init"
_PAUSE = 30 * 60 * SECOND
_MOST_FIRINGS = 2000


def recognise(head: Head) -> Label | None:
    for record in head.records:
        if all(key in record for key in ("ts", "hook", "event", "project")):
            return Label((one_spelling(record.text("project") or ""),))
    return None


def annotator(files: Sequence[LogFile], context: Context) -> Callable[[Task], None]:
    """Make a function that adds to a Claude Code task the firings that belong to it."""
    # `read` is given the same files, and reports their faults.
    return Annotator(by_project(files, Diagnostics()))


def _sittings(firings: list[Firing]) -> Iterator[list[Firing]]:
    """Part a project's firings where a session starts or work pauses. Later lines move no cut."""
    sitting: list[Firing] = []
    for firing in firings:
        if sitting and (
            firing.time - sitting[-1].time > _PAUSE
            or (firing.trigger == "SessionStart" and sitting[-1].trigger != "SessionStart")
            or len(sitting) == _MOST_FIRINGS
        ):
            yield sitting
            sitting = []
        sitting.append(firing)
    yield sitting


def _node(firing: Firing) -> Node:
    """A span that was sent takes no more events, so each firing brings a span of its own.

    It shares the event's key, and so goes with the event when a transcript has taken that.
    """
    node = Node("check", firing.key, firing.hook, firing.time, firing.time, "unknown")
    node.events, node.estimated = [firing.event(firing.time)], True
    # A guard that blocks a command has done its job.
    node.outcome = "success" if firing.decision else "unknown"
    node.attributes = given({"session.id": firing.session})
    return node


def _task(sitting: list[Firing]) -> Task:
    first, last = sitting[0], sitting[-1]
    root = Node("task", f"{first.key}:sitting", NAME, first.time, last.time, "unknown")
    root.attributes = {
        "agentic.task.id": f"hooks-{first.time // SECOND}",
        "agentic.task.type": "hooks",
    }
    root.children, root.estimated = list(map(_node, sitting)), True
    sessions = {firing.session for firing in sitting if firing.session}
    session = sessions.pop() if len(sessions) == 1 else None
    return Task(
        root, NAME, "claude-code", last.time, workflow=True, folder=first.project, session=session
    )


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    projects = by_project(files, context.diagnostics).values()
    sittings = [sitting for firings in projects for sitting in _sittings(firings)]
    return map(_task, sorted(sittings, key=lambda sitting: (sitting[0].time, sitting[0].key)))
