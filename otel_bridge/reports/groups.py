"""Totals by day, person, project and the like. A fact is in one group, so the groups add up."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from otel_bridge.history.facts import Fact, Place, Sums, summed
from otel_bridge.reports.calendar import Dates
from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.totals import COST, ESTIMATE, TOKENS, Totals, figures
from otel_bridge.reports.words import NONE
from otel_bridge.reports.work import Work

Names: TypeAlias = tuple[str | None, ...]

_OF_PLACE = ("project", "repo", "branch", "session", "source")
_OF_CALL = ("model", "tool", "agent")
DIMENSIONS = (*Dates._fields, "user", *_OF_PLACE, *_OF_CALL)
_KINDS = ("task", "model", "tools")
_TOOL_CALLS = Column("tool_calls", "Tool calls")
_COLUMNS = (
    *(Column("tasks", "Tasks"), Column("failed", "Failed", optional=True)),
    *(Column("total_duration_ms", "Duration", "ms"), Column("model_calls", "Model calls")),
    *(_TOOL_CALLS, TOKENS, ESTIMATE, COST),
)
_TOOL_COLUMNS = (
    *(_TOOL_CALLS, Column("tool_calls_failed", "Errors")),
    *(
        Column("tool_duration_ms", "Time in tool", "ms"),
        TOKENS._replace(optional=True),
        COST._replace(optional=True),
    ),
)
_NOTES = {
    "week": "A week is named by its Monday.",
    "model": "A task counts to the model that it called most, and a tool call to the one that "
    "asked for it.",
    "tool": "Tasks and model calls belong to no tool.",
    "agent": "A task counts to the agent that led it, and a call to the one that made it.",
}


def name_of(dimension: str, place: Place, work: Work) -> str | None:
    if dimension in _OF_PLACE:
        return getattr(place, dimension)  # type: ignore[no-any-return]
    key = "user.name" if dimension == "user" else dimension
    return work.resource(place.resource).get(key, place.service if key == "service.name" else None)


def needs_detail(by: Sequence[str]) -> bool:
    return any(dimension in _OF_CALL for dimension in by)


class Groups:
    def __init__(self, by: Sequence[str], work: Work) -> None:
        self._by, self._work = by, work
        self._of_place = [d for d in by if d not in (*Dates._fields, *_OF_CALL)]
        self._of_time = [d for d in by if d in Dates._fields]
        self._of_call = [d for d in by if d in _OF_CALL]
        self._sums: Sums[tuple[Names, str, str, bool]] = Sums()

    def add(self, place: Place, facts: Iterable[Fact]) -> None:
        where = tuple([name_of(dimension, place, self._work) for dimension in self._of_place])
        dates, before, names = self._work.calendar.dates, None, where
        for fact in facts:
            kind = fact.kind
            if kind not in _KINDS:
                continue
            if (when := dates(fact.time)) is not before:
                before, names = when, (*where, *[getattr(when, unit) for unit in self._of_time])
            group = names
            for dimension in self._of_call:
                tool = fact.name if kind == "tools" else None
                group += (tool if dimension == "tool" else getattr(fact, dimension),)
            # Models and undated work stay apart for the sake of the remarks.
            model = fact.name if kind == "model" else ""
            self._sums.add((group, kind, model, when.day is None), fact)

    def totals(self) -> Totals:
        totals = Totals()
        totals.add(self._sums.values())
        return totals

    def rows(self) -> list[Row]:
        """In order of time, and then the costliest first."""
        parts: defaultdict[Names, dict[str, list[Fact]]]
        parts = defaultdict(lambda: {kind: [] for kind in _KINDS})
        for (group, kind, _, _), fact in self._sums.items():
            parts[group][kind].append(fact)
        rows: list[Row] = []
        for group, kinds in parts.items():
            named = dict(zip((*self._of_place, *self._of_time, *self._of_call), group, strict=True))
            names = {dimension: named[dimension] for dimension in self._by}
            rows.append(names | figures(*map(summed, kinds.values())) | names)
        rows.sort(
            key=lambda row: (
                [row[dimension] or "~" for dimension in self._of_time],
                "tool" in self._by and row["tool"] is None,
                [-(row[key] or 0) for key in ("estimated_cost_usd", "tokens", "tool_calls")],
                [row[dimension] or "" for dimension in self._by],
            )
        )
        return rows

    def table(self, key: str = "groups") -> Table:
        names = [
            Column(d, d.capitalize() if d in DIMENSIONS else d, "name", absent=NONE)
            for d in self._by
        ]
        columns = (*names, *(_TOOL_COLUMNS if "tool" in self._by else _COLUMNS))
        note = " ".join(_NOTES[dimension] for dimension in self._by if dimension in _NOTES)
        return Table(key, f"By {', '.join(self._by)}", columns, self.rows(), note)
