"""Stage spans from an agent's plan mode and its own to-do list."""

from bisect import bisect_right
from typing import NamedTuple

from otel_bridge.model import Node


class _Mark(NamedTuple):
    key: str
    time: int
    name: str | None
    title: str | None


class Stages:
    """Collects the moments at which one agent moved from one stage to another."""

    def __init__(self) -> None:
        self._marks: list[_Mark] = []
        self._planning = False
        self._item: tuple[int, str | None] | None = None

    def plan_mode(self, active: bool, key: str, time: int) -> None:
        """Note plan mode going on or off. `key` is the identity of the record that says so."""
        self._planning = active
        self._mark(key, time)

    def todo(self, number: int | None, title: str | None, key: str, time: int) -> None:
        """Note which to-do item is in progress, by its place in the list; None for no item."""
        self._item = None if number is None else (number, title)
        self._mark(key, time)

    def _mark(self, key: str, time: int) -> None:
        name: str | None = None
        title = None
        if self._planning:
            name = "plan"
        elif self._item:
            # An item's title is content, so its number stands for it.
            name, title = f"todo-{self._item[0]}", self._item[1]
        last = self._marks[-1] if self._marks else _Mark("", 0, None, None)
        if (name, title) != (last.name, last.title):
            self._marks.append(_Mark(key, max(time, last.time), name, title))

    def apply(self, parent: Node) -> None:
        """Move the parent's children into the stage in which each began."""
        if not self._marks:
            return
        times = [mark.time for mark in self._marks]
        stages: dict[int, Node] = {}
        children, parent.children = parent.children, []
        for child in children:
            index = bisect_right(times, child.start) - 1
            mark = self._marks[index]
            if index < 0 or mark.name is None:
                parent.children.append(child)
                continue
            stage = stages.get(index)
            if stage is None:
                stage = Node("stage", f"stage:{mark.key}", mark.name, child.start, child.end)
                if mark.title:
                    stage.attributes["agentic.stage.title"] = mark.title
                stages[index] = stage
                parent.children.append(stage)
            stage.children.append(child)
            stage.start, stage.end = min(stage.start, child.start), max(stage.end, child.end)
