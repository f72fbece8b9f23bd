"""The words that work is filtered and grouped by, and the one place where they become SQL."""

import json
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import TypeAlias

from otel_bridge.analysis.prepare import INFERRED_STAGE
from otel_bridge.history.derived import COST_UNITS
from otel_bridge.history.views import IN_COLUMNS, INPUT, SPANS, tasks_with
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
    "agent_version": ("gen_ai.agent.version",),
    "command": ("agentic.tool.command",),
    "action": ("agentic.tool.action",),
    "slash_command": ("agentic.command.name",),
    "error_class": ("agentic.error.class",),
}
DIMENSIONS = (*DATES, "user", *OF_PLACE, *OF_CALL, "provider", *OF_TASK, *OF_SPAN)
_SPELLINGS = {"mcp": "mcp_server", "version": "agent_version", "error": "error_class"}
# Before a name, this says that it is a label's, whatever else it could be.
LABEL = "resource."
_END = 2**63
_PROVIDER = """json_extract(attributes, '$."gen_ai.provider.name"')"""
_COLUMNS = IN_COLUMNS | {
    "gen_ai.usage.input_tokens": INPUT,
    "gen_ai.usage.output_tokens": "output",
    "gen_ai.usage.cache_read.input_tokens": "cache_read",
    "gen_ai.usage.cache_creation.input_tokens": "cache_write",
    "agentic.cost.usd": f"s.cost / {COST_UNITS}",
}
# Where the other filters look: a table, and the values in each of a task's rows there.
_LOOKS = {
    "outcome": ("task_rows", "x.outcome", "x.ending"),
    "pipeline": ("task_rows", "x.pipeline"),
    "type": ("task_rows", "x.type"),
    "commit": ("task_rows", "x.commits"),
    "model": ("runs", "model"),
    "tool": ("spans", "CASE role WHEN 'tool_call' THEN x.name END"),
    "provider": ("spans", _PROVIDER),
    "agent": ("runs", "agent"),
    "pattern": ("failures", "pattern"),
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


def _attributes_called(name: str) -> Sequence[str]:
    """An audit ledger's own field can be named as the ledger writes it."""
    from otel_bridge.audit.attributes import field_name

    field = field_name(name)
    return name, f"agentic.{name}", f"agentic.extra.{field}", f"agentic.extra_content.{field}"


def _words(value: object) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, str) else json.dumps(item) for item in items]


class _Stretches:
    """The value that each span has or inherits, kept as stretches of ids with one value."""

    def __init__(self) -> None:
        self._starts, self._values = [0], list[str | None]([None])
        # The last id below each span that we are inside, and that span's value.
        self._inside: list[tuple[int, str | None]] = [(_END, None)]
        self._previous = -1

    def leave(self, before: int) -> None:
        while self._inside[-1][0] < before:
            self._starts.append(self._inside.pop()[0] + 1)
            self._values.append(self._inside[-1][1])

    def enter(self, first: int, last: int, value: str) -> bool:
        """Given spans in order. A span's first value counts, and True says that it is a change."""
        self.leave(first)
        again, self._previous = first == self._previous, first
        if again or value == self._values[-1]:
            return False
        self._inside.append((last, value))
        self._starts.append(first)
        self._values.append(value)
        return True

    def value_at(self, span: int) -> str | None:
        return self._values[bisect_right(self._starts, span) - 1]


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
        if name == "user":
            key = "user.name"
        elif name.startswith(LABEL) or name == "service.name":
            key = name.removeprefix(LABEL)
        elif name not in DIMENSIONS and name in self.labels:
            key = name
        else:
            return None
        label = cache(lambda held: (self._own if held is None else decoded(held)).get(key))
        sql = f"{self._db.function(label)}(resource)"
        return f"coalesce({sql}, service)" if key == "service.name" else sql

    def provider(self, model: str, where: str) -> str:
        """The SQL for the provider of a span's model, or else of its task."""
        told = f"{where} AND (role = 'model_call' OR s.id = t.id)"
        sql = f"SELECT t.id, iif(s.id = t.id, NULL, model), {_PROVIDER} FROM {SPANS} WHERE {told}"
        known = {(task, name): provider for task, name, provider in self._db.rows(sql)}
        find = self._db.function(
            lambda task, name: known.get((task, name), known.get((task, None)))
        )
        return f"iif(role = 'model_call', {_PROVIDER}, {find}(t.id, {model}))"

    def is_attribute(self, name: str) -> bool:
        own = (*DIMENSIONS, *_LOOKS, "trace", "pr", "grep")
        return name not in own and not self.of_place(name)

    def _carriers(self, name: str, where: str) -> Iterator[tuple[int, int, int, list[str]]]:
        """Each span that has an attribute, or has an event with it: its task, range and values."""
        keys = OF_SPAN.get(name) or _attributes_called(name)
        column = next((_COLUMNS[key] for key in keys if key in _COLUMNS), "NULL")
        # Looking for the keys in the JSON spares the decoding of most rows.
        quoted = [json.dumps(k, ensure_ascii=False).encode(errors="replace").decode() for k in keys]
        may_have = " OR ".join(f"instr(held, ?{at + 1})" for at in range(len(keys)))
        for task, first, last, value, held in self._db.rows(
            f"""SELECT t.id, s.id, s.last, {column}, attributes AS held FROM {SPANS}
            WHERE {where} AND ({column} NOT NULL OR {may_have}) UNION ALL
            SELECT t.id, s.id, s.last, NULL, e.attributes AS held FROM {SPANS}
            CROSS JOIN events e ON e.id = s.id WHERE {where} AND ({may_have}) ORDER BY 2""",
            *quoted,
        ):
            given = decoded(held)
            if value is None:
                value = next((given[key] for key in keys if key in given), None)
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
        values, runs, tasks = {}, set[int](), set[int]()
        for name in names:
            stretches = _Stretches()
            for task, first, last, words in self._carriers(name, where):
                if stretches.enter(first, last, ", ".join(words)):
                    runs.add(first)
                    tasks.add(task)
            stretches.leave(_END)
            values[name] = f"{self._db.function(stretches.value_at)}(s.id)"
        is_run = self._db.function(
            lambda span, task: span in runs or (span == task and task not in tasks)
        )
        return values, f"{is_run}(s.id, t.id)"

    def has(self, attribute: str, where: str) -> bool:
        return bool([*self._carriers(attribute, where)])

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
            SELECT t.id, '', attributes FROM {tasks_with("events")} WHERE {where}"""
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
        looks = ("task_rows", self.trace) if name == "trace" else _LOOKS.get(name)
        if not looks:
            # A list's group is named by all its items, and that name must find it too.
            found = ((t, [*own, ", ".join(own)]) for t, _, _, own in self._carriers(name, where))
            return {task for task, words in found if any(map(matches, words))}
        table, *columns = looks
        passes = " OR ".join(f"{db.function(matches)}({column})" for column in columns)
        rows = db.rows(f"SELECT t.id FROM {tasks_with(table)} WHERE {where} AND ({passes})")
        # The agent of a stage that was skipped has no run.
        staged = self.chosen("agentic.stage.agent", values, where) if name == "agent" else ()
        return {task for (task,) in rows}.union(staged)
