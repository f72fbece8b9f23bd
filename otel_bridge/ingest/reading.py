"""The tasks of one group of files, as the settings select and shape them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.errors import internal_error
from otel_bridge.ingest.discovery import Group
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Node, Task
from otel_bridge.readers.source import Context
from otel_bridge.settings import Selection
from otel_bridge.sources import source

OUTSIDE_DATES = "tasks outside --since and --until"


@dataclass(slots=True)
class Reading:
    """How the reading of one group went."""

    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    tasks: int = 0
    # The dates left some tasks out.
    narrowed: bool = False
    crashed: bool = False

    def crash(self, group: Group, error: Exception) -> None:
        """A fault of ours in one group must not cost the user all the others."""
        self.crashed = True
        cause = f"{internal_error(error)}; the rest of this log was not read"
        self.diagnostics.bad(group.files[0].name, 0, cause)


def companions(groups: Iterable[Group]) -> tuple[Group, ...]:
    """The logs that say more about a transcript's tasks."""
    return tuple(group for group in groups if source(group.source).annotates)


def _by_session(tasks: Iterable[Task]) -> Iterator[Task]:
    sessions: dict[str, Task] = {}
    for task in tasks:
        if not task.session:
            yield task
            continue
        whole = sessions.get(task.session)
        if whole is None:
            key = f"session:{task.source}:{task.session}"
            root = Node("session", key, "session", task.root.start, task.root.start, "unknown")
            # No log says that a session is over for good, so only --settle finishes one.
            whole = sessions[task.session] = Task(root, task.source, task.service, 0)
            whole.folder, whole.session, whole.workflow = task.folder, task.session, task.workflow
        whole.root.children.append(task.root)
        whole.root.start = min(whole.root.start, task.root.start)
        whole.root.end = max(whole.root.end, task.root.end)
        whole.last_seen = max(whole.last_seen, task.last_seen)
    yield from sessions.values()


class Reader:
    def __init__(self, selection: Selection, companions: Sequence[Group]) -> None:
        self._selection, self._companions = selection, companions

    @cached_property
    def _annotators(self) -> list[Callable[[Task], None]]:
        # Faults in these files are reported when they are read as groups of their own.
        context = Context(full_content=self._selection.content == "full")
        files: dict[str, list[LogFile]] = {}
        for group in self._companions:
            files.setdefault(group.source, []).extend(group.files)
        return [
            make(own, context) for name, own in files.items() if (make := source(name).annotator)
        ]

    def _annotated(self, task: Task) -> Task:
        for annotate in self._annotators:
            annotate(task)
        return task

    def _all(self, group: Group, reading: Reading) -> Iterator[Task]:
        try:
            context = Context(reading.diagnostics, self._selection.content == "full")
            tasks = source(group.source).read(group.files, context)
            if self._companions and group.source == "claude-code":
                tasks = map(self._annotated, tasks)
            yield from _by_session(tasks) if self._selection.trace_per == "session" else tasks
        except Exception as error:
            reading.crash(group, error)

    def tasks(self, group: Group, reading: Reading) -> Iterator[Task]:
        selection = self._selection
        for task in self._all(group, reading):
            reading.tasks += 1
            start = task.root.start
            if start < (selection.since or start) or start >= (selection.until or start + 1):
                reading.narrowed = True
                reading.diagnostics.skip(OUTSIDE_DATES)
            else:
                yield task
