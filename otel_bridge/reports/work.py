"""The work that a report is about.

A task counts where it began, and a call at its own time. So the calls of a task that crosses the
edge of the window are divided, and the totals of two windows that meet add up.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from typing import Self

from otel_bridge.history.facts import Fact, Headline, Place
from otel_bridge.model import Task
from otel_bridge.reports.calendar import ALWAYS, Calendar, Window
from otel_bridge.reports.facts import facts_of, headline_of, place_of, placed_facts
from otel_bridge.reports.view import View, tasks_in


class Work:
    """Answers from the tasks themselves. A subclass may know quicker ways to the same answers."""

    def __init__(
        self,
        tasks: Iterable[Task],
        window: Window = ALWAYS,
        calendar: Calendar | None = None,
        resource: Mapping[str, str] | None = None,
    ) -> None:
        """The tasks are prepared. `resource` describes the user, for the tasks that are theirs."""
        self._tasks, self.window, self.calendar = tasks, window, calendar or Calendar()
        self._resources: dict[str | None, Mapping[str, str]] = {None: resource or {}}

    def within(self, window: Window) -> Self:
        other = copy(self)
        other.window = window
        return other

    def tasks(self) -> Iterable[Task]:
        return self._tasks

    def touching(self) -> Iterator[View]:
        """The tasks that have any part in the window."""
        since, until = self.window
        parts = (part for task in self.tasks() for part in tasks_in(task))
        return (View(p) for p in parts if p.root.end >= since and p.root.start < until)

    def views(self) -> Iterator[View]:
        """The tasks that began in the window."""
        return (view for view in self.touching() if self.window.holds(view.root.start))

    def facts_in(self, view: View) -> list[Fact]:
        since, until = self.window
        return [fact for fact in facts_of(view) if since <= fact.time < until]

    def placed(self, views: Iterable[View]) -> Iterator[tuple[Place, list[Fact]]]:
        """The facts of some tasks that are in the window."""
        for view in views:
            for place, facts in placed_facts(view).items():
                yield place, [fact for fact in facts if self.window.holds(fact.time)]

    def facts(
        self, detailed: bool = True, by: Collection[str] = ()
    ) -> Iterator[tuple[Place, list[Fact]]]:
        """The facts in the window. Those of one place and one day may come already summed.

        Without `detailed` only what a summary needs is sure to be there. If there is no window
        either, a sum may span a month, unless `by` names the day or the week. A place is sure to
        be right only in its resource, and in the fields that `by` names.
        """
        return self.placed(self.touching())

    def headlines(self) -> Iterator[tuple[Place, Headline]]:
        """Of the tasks that began in the window: at least those that count to a pull request."""
        return ((place_of(view), headline_of(view)) for view in self.views())

    def notable(self, most: int) -> Iterator[View]:
        """At least so many of the slowest tasks, of the costliest, and of those that went worst."""
        return self.views()

    def resource(self, stored: str | None) -> Mapping[str, str]:
        """Whose work it is, given a place's `resource`."""
        if stored not in self._resources:
            self._resources[stored] = json.loads(stored or "")
        return self._resources[stored]

    def labels(self) -> set[str]:
        """The resource attributes that any task has."""
        found = {place_of(view).resource for view in self.within(ALWAYS).touching()}
        return {key for stored in (None, *found) for key in self.resource(stored)}
