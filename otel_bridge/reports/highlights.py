"""The few whole tasks that a page draws."""

from otel_bridge.model import Task
from otel_bridge.reports.document import Row
from otel_bridge.reports.view import View

KEPT = 5


class Top:
    """The tasks that rank highest, out of `candidates`."""

    def __init__(self) -> None:
        self.candidates = 0
        self._kept: list[tuple[tuple[float, ...], bytes, Task, Row]] = []

    def offer(self, task: Task, row: Row, *rank: float) -> None:
        self.candidates += 1
        self._kept.append((rank, task.root.id, task, row))
        self._kept.sort(key=lambda entry: entry[:2], reverse=True)
        del self._kept[KEPT:]

    def tasks(self) -> list[tuple[Task, Row]]:
        return [(task, row) for _, _, task, row in self._kept]


class Highlights:
    def __init__(self, of_all: bool = True) -> None:
        """Without `of_all`, only likely tasks are added, so the candidates are not worth naming."""
        self.of_all = of_all
        self.slowest, self.costliest, self.failed = Top(), Top(), Top()

    def add(self, view: View, row: Row) -> None:
        if row["duration_ms"]:
            self.slowest.offer(view.task, row, row["duration_ms"])
        if row["estimated_cost_usd"]:
            self.costliest.offer(view.task, row, row["estimated_cost_usd"])
        if row["errors"]:
            failed = row["outcome"] == "failed"
            self.failed.offer(view.task, row, failed, row["errors"], view.root.start)
