"""Takes a prepared task apart into rows. Each is a tuple in the order of its table's columns."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from math import nan
from typing import Any, TypeAlias

import msgspec

from otel_bridge.analysis import figures, hooks
from otel_bridge.analysis.attribution import Attribution, estimates
from otel_bridge.analysis.figures import LARGEST, Spending, text, total_of, whole
from otel_bridge.analysis.joining import SESSION, SOURCE
from otel_bridge.analysis.prepare import INFERRED_STAGE
from otel_bridge.history.derived import COST_UNITS, SHIFT
from otel_bridge.model import Node, Task, ids
from otel_bridge.model.failures import CLASS
from otel_bridge.model.sessions import tasks_in
from otel_bridge.sources import installed
from otel_bridge.system.database import Database

# By table.
Rows: TypeAlias = defaultdict[str, list[tuple[Any, ...]]]

_PLACE = ("agentic.project", "vcs.repository.name", "vcs.ref.head.name")
_LINES = "agentic.tool.lines_added"
# SQLite stores this as NULL, and Python hands it over many times faster than None.
_NULL: Any = nan
_json = msgspec.json.encode


def _units(cost: float | None) -> float | None:
    return cost and float(round(cost * COST_UNITS))


def _spending(call: Node) -> Spending:
    spent = figures.spending(call)
    if call.usage and call.usage.total > LARGEST:
        return Spending._make(amount and min(amount, LARGEST) for amount in spent)
    return spent


class _Task(Attribution):
    def __init__(self, task: Task, first: int) -> None:
        super().__init__(nodes := list(task.root.walk()))
        self.task, self.first, self.untimed = task, first, figures.untimed(task.root)
        self.ids = dict(zip(nodes, range(first, first + len(nodes)), strict=True))
        self.spent = {node: _spending(node) for node in nodes if node.role == "model_call"}
        self.estimates, self.retries = estimates(nodes), list(figures.retries(nodes))
        # The history outlives plug-ins. Without its source, only what a task shows is known.
        source = installed(task.source)
        self.records = source.records if source else ()
        if "api_retries" in self.records:
            self.retries.append(figures.Retries(task.root, "api", 0))
        is_agent = not task.workflow and (source is None or source.agent)
        self.runs = [t for n, t in self.turns.items() if n is not task.root or t.calls or is_agent]

    def _timing(self, node: Node, as_agent: bool = False) -> tuple[int | None, int]:
        """A call that only started an agent in the background did not last as long as it."""
        took = None if self.untimed else figures.duration(node)
        if took is None or (as_agent and "agentic.tool.background" in node.attributes):
            return None, 0
        return (took + 500) // 1000, int(node.estimated)

    def spans(self) -> Iterator[tuple[Any, ...]]:
        nodes, keys, task = self.nodes, self.ids, self.first
        retries: Counter[Node] = Counter()
        for node, _, number in self.retries:
            retries[node] += number
        last: dict[Node, int] = {}
        for node in reversed([node for node in nodes if node.children]):
            last[node] = last.get(node.children[-1]) or keys[node.children[-1]]
        asked = {
            t: sorted([(call.start, call.name) for call in t.calls]) for t in self.turns.values()
        }
        # For each node, its parent's span id and its place.
        above = {self.root: (ids.number(self.task.parent_id) or _NULL, task)}
        tools: set[str] = set()
        for node, own in zip(nodes, ids.numbers(b"".join([n.id for n in nodes])), strict=True):
            key, (parent, place), turn = keys[node], above[node], self.callers[node]
            role, name, given, time, first = node.role, node.name, node.attributes, node.start, 0
            model = lines = error = kind = calls = lower = _NULL
            uncached = written = read = output = cost = _NULL
            if role == "model_call":
                # The end of the response is the time that logs give, and that prices go by.
                time, model = node.end, name
                calls, lower, uncached, written, read, output, cost = self.spent[node]
                cost = _units(cost)
            elif role == "tool_call":
                # The next call may begin at the very instant of a tool call that took no time.
                if before := asked[turn]:
                    model = before[(bisect_left(before, (time,)) or 1) - 1][1]
                first = 0 if name in tools else 1
                tools.add(name)
                if _LINES in given and (lines := whole(given, _LINES)):
                    lines *= node.outcome not in ("failed", "cancelled")
            elif node in self.turns:
                model = self.main_model(turn := self.turns[node])
            if node.outcome == "failed":
                error, kind = node.error_type or "_OTHER", given.get(CLASS)
            if node.children:
                joined = node in self.turns and text(given, SOURCE)
                above.update(dict.fromkeys(node.children, (own, key if joined else place)))
            took, estimated = self._timing(node)
            yield (
                key, last.get(node, key), task, place, own, parent, role, name, node.start,
                node.end, time, node.outcome, error, kind, took, estimated, turn.agent, model,
                first, retries.get(node, _NULL), self.estimates.get(node, _NULL), lines, calls,
                lower, uncached, written, read, output, cost, _json(given).decode(),
            )  # fmt: skip

    def event_rows(self) -> Iterator[tuple[Any, ...]]:
        for node in self.nodes if self.events else ():
            for number, event in enumerate(hooks.folded(node)[0] if node.events else ()):
                time = min(max(event.time, 0), 2**63 - 1)
                yield self.ids[node], number, event.name, time, _json(event.attributes).decode()

    def places(self) -> Iterator[tuple[Any, ...]]:
        task, own = self.task, [text(self.root.attributes, key) for key in _PLACE]
        whose = None if task.resource is None else _json(task.resource, order="sorted").decode()
        sessions = set()
        for node in self.turns:
            if node is not self.root and (source := text(node.attributes, SOURCE)):
                where = [text(node.attributes, k) or v for k, v in zip(_PLACE, own, strict=True)]
                sessions.add(session := text(node.attributes, SESSION))
                yield self.ids[node], source, source, *where, whose, session
        # A ledger's task has no session of its own, but all its runs may be from one.
        sessions.discard(None)
        session = task.session or (sessions.pop() if len(sessions) == 1 else None)
        yield self.first, task.source, task.service, *own, whose, session

    def run_rows(self) -> Iterator[tuple[Any, ...]]:
        api: Counter[Node] = Counter()
        others = {}
        for node, kind, number in self.retries:
            if kind == "api":
                api[self.turn_of(node).node] += number
            else:
                others[node] = number
        for run in self.runs:
            node, by_model = run.node, defaultdict(list)
            for call in run.calls:
                by_model[call.name].append(self.spent[call])
            named = text(node.attributes, "gen_ai.request.model") or ""
            parts = {name: figures.summed(own) for name, own in (by_model or {named: []}).items()}
            again = api[node] if api else None
            retries = total_of((others.get(node), again)), again
            about = run.agent, node.role, node.outcome, *self._timing(node, True), *retries
            key, estimate = self.ids[node], self.estimates.get(node)
            every = figures.summed([*parts.values()])
            yield key, 1, "", *about, estimate, every.tokens, every.output, _units(every.cost)
            for model, part in parts.items():
                yield key, 0, model, *about, estimate, part.tokens, part.output, _units(part.cost)
                # It is of the whole run, so only the first model gets it.
                estimate = None

    def use_rows(self) -> Iterator[tuple[Any, ...]]:
        for kind, name, node in dict.fromkeys(self.uses()):
            if name:
                timing = self._timing(node, kind == "subagents")
                yield self.ids[node], kind, name, node.outcome, *timing

    def hook_rows(self) -> Iterator[tuple[Any, ...]]:
        fired = defaultdict(list)
        for given in [event.attributes for event in self.events if event.name == hooks.HOOK]:
            on = text(given, "agentic.hook.event") or ""
            name = text(given, "agentic.hook.name") or on
            fired[name, on].append(given.get("agentic.hook.decision"))
        for hook, decisions in fired.items():
            blocked = decisions.count("block") if any(decisions) else None
            yield self.first, *hook, len(decisions), blocked

    def _made(self, key: str) -> str | None:
        found = [node.attributes[key] for node in self.nodes if key in node.attributes]
        made = {str(one) for value in found for one in (value if type(value) is list else [value])}
        return " ".join(sorted(made)) or None

    def row(self) -> tuple[Any, ...]:
        task, root, given = self.task, self.root, self.root.attributes
        # Inferred stages only arrange a trace, and enter no figure of its task.
        nodes = [node for node in self.nodes if INFERRED_STAGE not in node.attributes]
        roles, outcomes = [node.role for node in nodes], [node.outcome for node in nodes]
        spent, guessed = figures.summed([*self.spent.values()]), root.estimated or root.incomplete
        return (
            self.first,
            self.first + len(self.nodes) - 1,
            root.start,
            root.end,
            task.trace_id,
            task.session,
            root.name,
            root.name if task.workflow else None,
            text(given, "agentic.task.type"),
            text(given, "agentic.task.id"),
            root.outcome,
            text(given, "agentic.task.final_outcome"),
            root.error_type if root.outcome == "failed" else None,
            None
            if self.untimed or (guessed and not root.duration)
            else round(root.duration / 1e6, 3),
            guessed,
            bool(spent.calls) and all(node.estimated for node in nodes),
            "audit" in self.records,
            "tools" in self.records or "tool_call" in roles,
            _json(sorted({run.agent for run in self.runs})).decode(),
            self._made("vcs.ref.head.revision"),
            self._made("vcs.change.id"),
            outcomes.count("failed") if outcomes.count("unknown") < len(nodes) else None,
            total_of(r.number for r in self.retries),
            spent.calls,
            roles.count("tool_call"),
            spent.tokens,
            total_of(self.estimates.values()),
            _units(spent.cost),
        )


def rows_of(tasks: Iterable[tuple[int, Task]]) -> Rows:
    """Given prepared tasks, each with the id that it is stored under."""
    rows: Rows = defaultdict(list)
    for key, stored in tasks:
        first = key << SHIFT
        for task in tasks_in(stored):
            one = _Task(task, first)
            first += len(one.nodes)
            rows["task_rows"].append(one.row())
            rows["places"] += one.places()
            rows["spans"] += one.spans()
            rows["events"] += one.event_rows()
            rows["runs"] += one.run_rows()
            rows["uses"] += one.use_rows()
            rows["hooks"] += one.hook_rows()
            failed = one.failures("audit" in one.records)
            rows["failures"] += ((one.ids[node], *how) for node, how in failed)
    return rows


def insert(db: Database, rows: Rows) -> None:
    for table, own in rows.items():
        if own:
            db.write(f"INSERT INTO {table} VALUES ({', '.join('?' * len(own[0]))})", own)
