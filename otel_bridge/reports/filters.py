"""The words that work is filtered and grouped by, and the one place where they become SQL."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import TypeAlias

from otel_bridge.analysis.prepare import INFERRED_STAGE
from otel_bridge.history.views import IN_COLUMNS, SPANS
from otel_bridge.reports.pull_requests import shares
from otel_bridge.system.database import Database, decoded

# By dimension. A task must match one value of each, and with no values it must just have one.
Filters: TypeAlias = Mapping[str, Sequence[str]]

DATES = ("day", "week", "month")
OF_PLACE = ("project", "repo", "branch", "session", "source")
OF_TASK = {"outcome": "t.outcome", "pipeline": "pipeline", "type": "type"}
OF_CALL = {"model": "model", "tool": IN_COLUMNS["gen_ai.tool.name"], "agent": "agent"}
# Short names for attributes.
OF_SPAN = {
    "stage": ("agentic.stage.id",),
    "skill": ("agentic.skill.name", "agentic.skills.loaded"),
    "mcp_server": ("agentic.mcp.server",),
    "provider": ("gen_ai.provider.name",),
    "agent_version": ("gen_ai.agent.version",),
    "command": ("agentic.tool.command",),
    "action": ("agentic.tool.action",),
    "slash_command": ("agentic.command.name",),
    "error_class": ("agentic.error.class",),
}
DIMENSIONS = (*DATES, "user", *OF_PLACE, *OF_CALL, *OF_TASK, *OF_SPAN)
_SPELLINGS = {"mcp": "mcp_server", "version": "agent_version", "error": "error_class"}
# An audit ledger's own fields can be named without these.
_PREFIXES = ("", "agentic.", "agentic.extra.", "agentic.extra_content.")
# Before a name, this says that it is a label's, whatever else it could be.
LABEL = "resource."
_OF_RUNS = "task_rows t CROSS JOIN runs x ON x.id BETWEEN t.id AND t.last"
# Where the other filters look: the rows, and the values in each.
_LOOKS = {
    "outcome": [("task_rows t", "t.outcome"), ("task_rows t", "ending")],
    "pipeline": [("task_rows t", "pipeline")],
    "type": [("task_rows t", "type")],
    "commit": [("task_rows t", "commits")],
    "model": [(_OF_RUNS, "model")],
    "tool": [(SPANS, OF_CALL["tool"])],
    "agent": [(_OF_RUNS, "agent")],
    "pattern": [(_OF_RUNS.replace("runs", "failures"), "pattern")],
}


def dimension(word: str) -> str:
    """The key of a label or an attribute keeps its case."""
    name = word.strip().lower().replace("-", "_").replace(" ", "_")
    name = _SPELLINGS.get(name, name)
    return name if name in (*DIMENSIONS, "pattern") else word.strip()


def matcher(name: str, values: Sequence[str]) -> Callable[[object], bool]:
    """Capitals do not matter, and the start of an id will do."""
    wanted = tuple(value.casefold() for value in values)

    @cache
    def matches(value: object) -> bool:
        word = str(value).casefold()
        if name == "stage" and word.removesuffix(" (inferred)") in wanted:
            return True
        if value is None or not wanted:
            return value is not None
        if name == "commit":
            # A log often has only the start of a commit's hash, and the user all of it.
            return any(c.startswith(w) or w.startswith(c) for c in word.split() for w in wanted)
        return word.startswith(wanted) if name in ("session", "trace") else word in wanted

    return matches


def _words(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item) for item in items]


class Dimensions:
    """Each `where` is a condition on tasks, which spares a look at the others."""

    def __init__(self, db: Database, own: Mapping[str, str], trace: str) -> None:
        """`own` is the resource of the user's own work, and `trace` gives a task's trace id."""
        self._db, self._own, self.trace = db, own, trace

    @cached_property
    def labels(self) -> set[str]:
        """The resource attributes that any task has."""
        theirs = self._db.query("SELECT DISTINCT resource FROM places WHERE resource NOT NULL")
        return {*self._own, *(key for (held,) in theirs for key in decoded(held))}

    def of_place(self, name: str) -> str | None:
        """The SQL for a dimension that a span's place decides."""
        if name in OF_PLACE:
            return name
        key = "user.name" if name == "user" else name.removeprefix(LABEL)
        if key == name != "service.name" and (name in DIMENSIONS or name not in self.labels):
            return None
        label = cache(lambda held: (self._own if held is None else decoded(held)).get(key))
        sql = f"{self._db.function(label)}(resource)"
        return f"coalesce({sql}, service)" if key == "service.name" else sql

    def is_attribute(self, name: str) -> bool:
        own = (*DIMENSIONS, *_LOOKS, "trace", "pr", "grep")
        return name not in own and not self.of_place(name)

    def _carriers(self, name: str, where: str) -> Iterator[tuple[int, int, int, list[str]]]:
        """Each span that has an attribute, or has an event with it: its task, range and values."""
        keys = OF_SPAN.get(name) or [prefix + name for prefix in _PREFIXES]
        column = next((IN_COLUMNS[key] for key in keys if key in IN_COLUMNS), "NULL")
        rest = "agentic.skill" if name == "skill" else json.dumps(keys[0], ensure_ascii=False)[1:]
        events = f"{SPANS} CROSS JOIN events e ON e.id = s.id"
        for task, first, last, value, held in self._db.rows(
            f"""SELECT t.id, s.id, s.last, {column}, attributes FROM {SPANS}
            WHERE {where} AND ({column} NOT NULL OR instr(attributes, ?1)) UNION ALL
            SELECT t.id, s.id, s.last, NULL, e.attributes FROM {events}
            WHERE {where} AND instr(e.attributes, ?1) ORDER BY 2""",
            rest.encode(errors="replace").decode(),
        ):
            given = decoded(held)
            value = value or next((given[key] for key in keys if key in given), None)
            if name == "stage" and INFERRED_STAGE in given:
                # Kept apart from a logged stage of the same name.
                value = f"{value} (inferred)"
            if value is not None and (words := _words(value)):
                yield task, first, last, words

    def inherited(self, names: Sequence[str], where: str) -> tuple[dict[str, str], str]:
        """A span has the value of an attribute that it has, or else the nearest span above it.

        Returns the SQL for each value, and for whether a span is a run: one at which a value
        begins, or the root of a task that has none.
        """
        runs, tasks = set[int](), set[int]()
        values = {name: self._inherited(name, where, runs, tasks) for name in names}
        is_run = self._db.function(
            lambda span, task: span in runs or (span == task and task not in tasks)
        )
        return values, f"{is_run}(s.id, t.id)"

    def has(self, attribute: str, where: str) -> bool:
        return bool([*self._carriers(attribute, where)])

    def _inherited(self, name: str, where: str, runs: set[int], tasks: set[int]) -> str:
        starts, values = [0], list[str | None]([None])
        stack: list[tuple[int, str]] = []
        previous = -1
        for task, first, last, words in (*self._carriers(name, where), (0, 2**63, 0, [])):
            while stack and stack[-1][0] < first:
                starts.append(stack.pop()[0] + 1)
                values.append(stack[-1][1] if stack else None)
            if words and first != previous and (value := ", ".join(words)) != values[-1]:
                stack.append((last, value))
                starts.append(first)
                values.append(value)
                runs.add(first)
                tasks.add(task)
            previous = first
        function = self._db.function(lambda span: values[bisect_right(starts, span) - 1])
        return f"{function}(s.id)"

    def place_condition(self, filters: Filters) -> tuple[str, Filters]:
        """The SQL for the filters that ask about places, and the other filters."""
        conditions, others = ["1"], {}
        for name, values in filters.items():
            if sql := self.of_place(name):
                conditions.append(f"{self._db.function(matcher(name, values))}({sql})")
            else:
                others[name] = values
        return " AND ".join(conditions), others

    def _mentions(self, words: Sequence[str], where: str) -> Iterator[int]:
        for task, name, held in self._db.rows(
            f"""SELECT t.id, s.name, attributes FROM {SPANS} WHERE {where} UNION ALL
            SELECT t.id, '', attributes FROM {_OF_RUNS.replace("runs", "events")} WHERE {where}"""
        ):
            told = [name, *(v for v in decoded(held).values() if isinstance(v, str | list))]
            if any(word.casefold() in str(text).casefold() for text in told for word in words):
                yield task

    def chosen(self, name: str, values: Sequence[str], where: str) -> set[int]:
        """The tasks that pass one filter, which is not about places."""
        db, matches = self._db, matcher(name, values)
        if name == "grep":
            return set(self._mentions(values, where))
        if name == "pr":
            return {share["id"] for share in shares(db, "1") if matches(share["number"])}
        looks = [("task_rows t", self.trace)] if name == "trace" else _LOOKS.get(name)
        if not looks:
            return {t for t, _, _, words in self._carriers(name, where) if any(map(matches, words))}
        found = self.chosen("agentic.stage.agent", values, where) if name == "agent" else set()
        for rows, value in looks:
            sql = f"SELECT t.id FROM {rows} WHERE {where} AND {db.function(matches)}({value})"
            found.update(task for (task,) in db.rows(sql))
        return found
