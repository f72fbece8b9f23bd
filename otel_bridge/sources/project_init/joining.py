"""Puts hook firings on the transcript's task that they fired in."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from operator import attrgetter

from otel_bridge.model import SECOND, Node, Task
from otel_bridge.sources.project_init.firings import Firing, one_spelling

_time = attrgetter("time")
_start = attrgetter("start")
# A firing's time is up to a second early, and a prompt's hooks run before it is logged.
_SLACK = 2 * SECOND
# How long a person may take over the first prompt of a session.
_FIRST_PROMPT = 30 * 60 * SECOND
# More calls than an agent and its subagents have running at once.
_RUNNING_CALLS = 32
_OF_A_PERSON = ("SessionStart", "UserPromptSubmit")


def _between(firings: list[Firing], start: int, end: int) -> list[Firing]:
    return firings[bisect_left(firings, start, key=_time) : bisect_right(firings, end, key=_time)]


def _nearest_call(firing: Firing, calls: list[Node]) -> Node | None:
    """The call that began, or ended, closest to the firing. `calls` is in order of start."""
    if firing.trigger not in ("PreToolUse", "PostToolUse"):
        return None
    upto = bisect_right(calls, firing.time + _SLACK, key=_start)
    recent = calls[max(upto - _RUNNING_CALLS, 0) : upto]
    running = (call for call in recent if call.incomplete or firing.time <= call.end + _SLACK)

    def distance(call: Node) -> tuple[bool, bool, int]:
        edge = call.start if firing.trigger == "PreToolUse" else call.end
        runs_no_command = bool(firing.command) and call.name not in ("Bash", "PowerShell")
        outside = not call.start - SECOND < firing.time <= call.end
        return runs_no_command, outside, abs(edge - firing.time - SECOND // 2)

    return min(running, key=distance, default=None)


class Annotator:
    """Finds a task's firings by bisection, so a long log costs each task next to nothing."""

    def __init__(self, projects: dict[str, list[Firing]]) -> None:
        self._by_folder: dict[str, list[Firing]] = {}
        self._by_session: dict[str, list[Firing]] = defaultdict(list)
        self._openings: dict[str, list[Firing]] = {}
        for folder, firings in projects.items():
            self._by_folder[folder] = [firing for firing in firings if not firing.session]
            self._openings[folder] = [f for f in firings if f.trigger == "SessionStart"]
            for firing in firings:
                if firing.session:
                    self._by_session[firing.session].append(firing)
        for firings in self._by_session.values():
            firings.sort(key=_time)

    def _project(self, task: Task) -> str | None:
        """The agent may have moved into a folder below the project's."""
        folder = one_spelling(task.folder or "")
        while folder and folder not in self._by_folder:
            folder = folder.rpartition("/")[0]
        return folder or None

    def _firings(self, task: Task, start: int, end: int) -> list[Firing]:
        found = _between(self._by_session.get(task.session or "", []), start - _SLACK, end)
        project = self._project(task)
        if project is not None:
            found += _between(self._by_folder[project], start - _SLACK, end)
        # What a person began just as this task ended belongs to the next.
        prompted = task.root.attributes.get("agentic.task.type") != "background"
        until = max(start, end - _SLACK) if prompted else 0
        found = [f for f in found if f.trigger not in _OF_A_PERSON or f.time <= until]
        if project is None or not prompted:
            return found
        # Every task of the half hour is offered the session's start, and the first one keeps it.
        before = _between(self._openings[project], start - _FIRST_PROMPT, start - _SLACK - 1)
        before = [firing for firing in before if firing.session in (None, task.session)]
        return [firing for firing in before if firing.time == before[-1].time] + found

    def __call__(self, task: Task) -> None:
        nodes = list(task.root.walk())
        start, end = min(node.start for node in nodes), max(node.end for node in nodes)
        firings = self._firings(task, start, end)
        calls = sorted((n for n in nodes if n.role == "tool_call"), key=_start) if firings else []
        for firing in firings:
            node = _nearest_call(firing, calls) or task.root
            event = firing.event(min(max(firing.time, node.start), max(node.end, node.start)))
            if abs(event.time - firing.time) > SECOND:
                event.attributes["otel_bridge.time.estimated"] = True
            node.events.append(event)
