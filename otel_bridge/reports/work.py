"""The work that a question is about: the rows of the tasks that pass its filters.

A task counts where it began, and a call at its own time. So the calls of a task that crosses the
edge of the window are divided, and the totals of two windows that meet add up.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Self

from otel_bridge.history.derived import NO_AUTOMATIC_INDEX, ROWS, SHIFT
from otel_bridge.history.redaction import privacy_at
from otel_bridge.history.views import SPANS, dated, tasks_with
from otel_bridge.model import Content, Task, ids
from otel_bridge.model.sessions import session_key, tasks_in
from otel_bridge.reports import sums
from otel_bridge.reports.calendar import ALWAYS, Calendar, Window, of_time
from otel_bridge.reports.document import Row
from otel_bridge.reports.filters import DATES, OF_CALL, OF_TASK, Dimensions, Filters
from otel_bridge.reports.sums import TASKS, TOOLS, Subject, aliased
from otel_bridge.system.database import Database, connect, decoded

# A stage's row has no model, so its run counts to the one that it called most, as a task's does.
_MODEL_OF_RUN = """iif(role = 'stage', (SELECT c.model FROM spans c WHERE c.id BETWEEN s.id AND
    s.last AND c.role = 'model_call' GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1), model)"""


def _session_trace(source: str, session: str | None) -> str | None:
    return session and ids.trace_id(session_key(source, session)).hex()


@dataclass(eq=False, repr=False)
class Work:
    db: Database
    # Gives stored tasks by their ids, prepared, and with as much text as a level allows.
    stored: Callable[[Sequence[int], Content], Iterable[tuple[int, Task]]]
    window: Window = ALWAYS
    filters: Filters = field(default_factory=dict)
    calendar: Calendar = field(default_factory=Calendar)
    content: Content = "full"
    # Describes the user, for the tasks that are theirs.
    resource: Mapping[str, str] = field(default_factory=dict)
    trace_per: str = "task"
    # Whether the daily rollup is of these rows and this calendar.
    rolled_up: bool = False
    _summed: list[list[Row]] = field(default_factory=list, init=False)

    @classmethod
    def of(cls, tasks: Iterable[Task], calendar: Calendar | None = None) -> Self:
        """The work of some prepared tasks that are in no history."""
        from otel_bridge.history.rows import insert, rows_of

        connection, held = connect(""), dict(enumerate(tasks))
        connection.executescript(f"{ROWS} {NO_AUTOMATIC_INDEX}")
        db = Database(connection, lambda error: error)
        with db.transaction():
            insert(db, rows_of(held.items()))
        return cls(
            db, lambda keys, _: [(key, held[key]) for key in keys], calendar=calendar or Calendar()
        )

    def within(self, window: Window) -> Self:
        return replace(self, window=window)

    @cached_property
    def dimensions(self) -> Dimensions:
        trace = "lower(hex(t.trace_id))"
        if self.trace_per == "session":
            source = "(SELECT source FROM places WHERE id = t.id)"
            trace = f"coalesce({self.db.function(_session_trace)}({source}, own_session), {trace})"
        return Dimensions(self.db, self.resource, trace)

    @cached_property
    def _conditions(self) -> tuple[str, str | None]:
        """On places, and on tasks if any filter asks about more than places."""
        placed, others = self.dimensions.place_condition(self.filters)
        near = sums.touching(self.window)
        chosen = [self.dimensions.chosen(name, values, near) for name, values in others.items()]
        if not chosen:
            return placed, None
        return placed, f"{self.db.function(set.intersection(*chosen).__contains__)}(t.id)"

    @cached_property
    def touching(self) -> str:
        """The SQL for the chosen tasks that have any part in the window."""
        placed, chosen = self._conditions
        places = f"EXISTS (SELECT 1 FROM places WHERE id BETWEEN t.id AND t.last AND {placed})"
        return f"{sums.touching(self.window)} AND {chosen or 1} AND {placed == '1' or places}"

    @cached_property
    def begun(self) -> str:
        """The same for those that began in it."""
        return f"{self.touching} AND t.start >= {self.window.since}"

    @cached_property
    def counted(self) -> str:
        """The SQL for the rows of SPANS that count towards totals."""
        placed, chosen = self._conditions
        return f"{sums.in_window(self.window)} AND {chosen or 1} AND {placed}"

    def select(self, columns: str, table: str = "", where: str = "1", rest: str = "") -> list[Row]:
        """From the tasks that began in the window, t, and their rows of a table, x."""
        rows = tasks_with(table) if table else "task_rows t"
        sql = f"SELECT {columns} FROM {rows} WHERE {self.begun} AND {where} {rest}"
        return self.db.records(sql)

    def _described(self, columns: str, table: str, where: str, order: str) -> list[Row]:
        about = f"x.id, t.id AS task, {self.dimensions.trace} AS trace_id, task_id, x.name, time"
        rows = self.select(f"{about}, {columns}", table, where, f"ORDER BY t.start, 3, {order}")
        for row in rows:
            row["attributes"] = given = decoded(row["attributes"])
            if self.content == "none":
                row["attributes"] = privacy_at("none").attributes(given)
        return rows

    def events(self, name: str) -> list[Row]:
        """Task by task, in order of time. `id` is that of the span."""
        columns = "t.name AS subject, attributes"
        return self._described(columns, "events", f"x.name = '{name}'", "time, x.id, number")

    def spans(self, where: str) -> list[Row]:
        """Task by task, parents first. The spans below one have the ids up to its `last`."""
        columns = "x.last, role, x.start, x.end, x.outcome, audited, attributes"
        return self._described(columns, "spans", where, "x.id")

    def trees(self, rows: Iterable[int], text: Content | None = None) -> Iterator[tuple[int, Task]]:
        """Whole tasks, given the ids of their rows, and in that order."""
        by_task: dict[int, dict[int, int]] = {}
        for key in rows:
            root = self.db.value("SELECT span_id FROM spans WHERE id = ?", key)
            by_task.setdefault(key >> SHIFT, {})[root] = key
        for stored, whole in self.stored([*by_task], text or self.content):
            parts = {ids.number(task.root.id): task for task in tasks_in(whole)}
            yield from (
                (key, parts[root]) for root, key in by_task[stored].items() if root in parts
            )

    def _whole_days(self) -> Window:
        (since, until), calendar = self.window, self.calendar
        if since:
            since = calendar.midnight(calendar.local(since - 1).date() + timedelta(1))
        if until < ALWAYS.until:
            until = calendar.midnight(calendar.local(until).date())
        return Window(since, until)

    def _from_rollup(self, by: Sequence[str], subject: Subject) -> str | None:
        """The rollup's rows for the window, if they can answer. A cut day's are made from spans."""
        days, (since, until) = self._whole_days(), self.window
        if not self.rolled_up or self._conditions[1] or days.since >= days.until:
            return None
        finer = {"session", "agent", "provider", *OF_TASK, *["tool"] * (subject != TOOLS)}
        if "session" in self.filters or not finer.isdisjoint(by):
            return None
        kept = f"(tool IS NULL) = {subject != TOOLS} AND time >= {days[0]} AND time < {days[1]}"
        edges = [w for w in (Window(since, days.since), Window(days.until, until)) if w[0] < w[1]]
        parts = [sums.by_day(self.db, self.calendar, edge, subject) for edge in edges]
        return f"({' UNION ALL '.join([f'SELECT * FROM days WHERE {kept}', *parts])})"

    def _named(self, name: str, model: str) -> str:
        """The SQL for a span's group. It is empty for an attribute."""
        if name in DATES:
            return of_time(self.db, lambda time: getattr(self.calendar.dates(time), name))
        if name in ("model", "provider"):
            return model if name == "model" else self.dimensions.provider(model, self.touching)
        return (OF_CALL | OF_TASK).get(name) or self.dimensions.of_place(name) or ""

    def sums(self, *by: str, subject: Subject = TASKS) -> list[Row]:
        """The measures of each group, whose names are under `group`. With no `by`, of all."""
        model = _MODEL_OF_RUN if "stage" in by else "model"
        names = {name: self._named(name, model) for name in by}
        rows, where, columns = SPANS, self.counted, sums.measures(subject)
        if attributes := [name for name, sql in names.items() if not sql]:
            values, runs = self.dimensions.inherited(attributes, self.touching)
            names |= values
            # Dimensions of calls split a run, and each part still belongs to its task.
            in_it = runs if {*OF_CALL, "provider"}.isdisjoint(by) else "1"
            columns = sums.measures(Subject(runs, f"count(DISTINCT iif({in_it}, t.id, NULL))"))
            columns |= {"task_cost": "sum(s.cost)", "costed": "count(DISTINCT t.id)"}
        elif rollup := self._from_rollup(by, subject):
            rows, where, columns = rollup, self._conditions[0], sums.OF_ROLLUP
            names |= {"tool": "tool"}
        elif subject == TOOLS:
            where += f" AND {TOOLS.spans}"
        if "session" in by:
            columns["first_project"] = "min(project)"
        keys = {f"by {at}": names[name] for at, name in enumerate(by)}
        groups = f"GROUP BY {', '.join(str(at + 1) for at in range(len(by)))}" if by else ""
        found = self.db.records(
            f"SELECT {aliased(keys | columns)} FROM {rows} WHERE {where} {groups}"
        )
        for row in found:
            row["group"] = tuple(row.pop(key) for key in keys)
        if subject == TASKS and not attributes:
            self._summed.append(found)
        return found

    @cached_property
    def total(self) -> Row:
        """Groups that were asked for already add up to it, which saves reading all rows again."""
        return sums.combined(self._summed[0] if self._summed else self.sums())

    def last_start(self) -> int | None:
        """When the last task that has a date began."""
        last: int | None = self.select("max(start) AS start", where=dated("start"))[0]["start"]
        return last

    def days(self) -> tuple[str | None, str | None]:
        """The first and the last on which a task began or a call was made."""
        first, last = (self.total[key] for key in ("earliest", "latest"))
        return first and self.calendar.dates(first).day, last and self.calendar.dates(last).day
