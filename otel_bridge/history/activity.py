"""Follows what the agents of one machine are doing now, looking only at tasks that changed."""

from otel_bridge.analysis.running import is_running, plan_use
from otel_bridge.history.store import History, Scope
from otel_bridge.model import DAY, Task
from otel_bridge.privacy.exclusion import Exclusion, places_of

# The longest window that a plan has.
_PLAN_LASTS = 7 * DAY


class Activity:
    def __init__(self, exclude: Exclusion) -> None:
        self._exclude = exclude
        self._seq, self._token = 0, b""
        self.running: list[Task] = []
        # By source, the last task that tells of a plan's limits.
        self.plans: dict[str, Task] = {}

    def update(self, history: History, scope: Scope, now: int, settle: int) -> None:
        after = self._seq if self._token == history.token(self._seq) else 0
        self._seq = history.seq
        self._token = history.token(self._seq)
        changed = history.changed(scope, after, [task.trace_id for task in self.running])
        recent = [entry for entry in changed if entry.last_seen > now - max(_PLAN_LASTS, settle)]
        recent.sort(key=lambda entry: entry.last_seen)
        at_work = [one for one in recent if not one.finished and now < one.last_seen + settle]
        # A task that has only just begun has not heard of the plan yet, so two are looked at.
        by_source = ([one for one in recent if one.source == s] for s in {e.source for e in recent})
        self.running = []
        for entry in {*at_work, *(entry for own in by_source for entry in own[-2:])}:
            task = history.stored(entry).task("full")
            if self._exclude.reason(places_of(task), {}):
                continue
            if is_running(task, now, settle):
                self.running.append(task)
            known = self.plans.get(task.source, task)
            if plan_use(task.root) and task.last_seen >= known.last_seen:
                self.plans[task.source] = task
