"""Takes a prepared task apart into rows. Each is a tuple in the order of its table's columns."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from otel_bridge.analysis import figures
from otel_bridge.analysis.fanout import dispatched_by
from otel_bridge.analysis.figures import LARGEST, Spending, text, texts, total_of, whole
from otel_bridge.analysis.joining import BY, SESSION, SOURCE
from otel_bridge.analysis.prepare import INFERRED_STAGE
from otel_bridge.history.derived import COST_UNITS, ROW_TABLES, SHIFT
from otel_bridge.model import Node, Task, ids
from otel_bridge.model.failures import CLASS
from otel_bridge.sources import installed
from otel_bridge.system.database import Database

# By table.
Rows: TypeAlias = defaultdict[str, list[tuple[Any, ...]]]

# Raise this when the rows of a task change, so that stored ones are made again.
RULES = 3
_INSTANCE = re.compile(r"(?<=.)#\d+$")
_ESTIMATES = ("agentic.token_estimate.input", "agentic.token_estimate.output")
_PLACE = ("agentic.project", "vcs.repository.name", "vcs.ref.head.name")
_LINES, _SKILL = "agentic.tool.lines_added", "agentic.skill.name"
_NO_SPENDING = (None,) * len(Spending._fields)
_json = msgspec.json.encode


def role_name(name: str) -> str:
    """dev#1 and dev#2 are two runs of one agent."""
    return _INSTANCE.sub("", name) if "#" in name else name


def tasks_in(task: Task) -> list[Task]:
    """The task itself, or the tasks of a trace that holds a whole session."""
    root = task.root
    if root.role != "session":
        return [task]
    return [replace(task, root=child, parent_id=root.id) for child in root.children]


def _agent(node: Node) -> str | None:
    """The agent whose run this node is, unless a node below stands for that run."""
    if node.role == "dispatch":
        return node.name
    if node.role == "tool_call" and "agentic.tool.subagent_type" in node.attributes:
        # A run that was joined to a ledger's dispatch is counted in the ledger's task.
        own = not (dispatched_by(node) or BY in node.attributes)
        return text(node.attributes, "agentic.tool.subagent_type") if own else None
    if node.role == "stage" and node.outcome != "skipped":
        agent = text(node.attributes, "agentic.stage.agent")
        below = {role_name(run.name) for run in dispatched_by(node)} if agent else ()
        return agent if agent and role_name(agent) not in below else None
    return None


def _logged_children(node: Node) -> Iterator[Node]:
    for child in node.children:
        yield from child.children if INFERRED_STAGE in child.attributes else [child]


def _units(cost: float | None) -> float | None:
    return cost and float(round(cost * COST_UNITS))


def _spending(call: Node) -> Spending:
    spent = figures.spending(call)
    if call.usage and call.usage.total > LARGEST:
        return Spending._make(amount and min(amount, LARGEST) for amount in spent)
    return spent


def _timing(node: Node, as_agent: bool = False) -> tuple[int | None, int]:
    """A call that only started an agent in the background did not last as long as it."""
    took = figures.duration(node)
    if took is None or (as_agent and "agentic.tool.background" in node.attributes):
        return None, 0
    return (took + 500) // 1000, int(node.estimated)


def _estimates(nodes: list[Node]) -> dict[Node, int]:
    """A stage's guess of its tokens covers its dispatches, so only the remainder is its own."""
    sent, got = _ESTIMATES
    if not [node for node in nodes if sent in node.attributes or got in node.attributes]:
        return {}
    shares: dict[Node, int] = {}
    totals: dict[Node, int | None] = {}
    for node in reversed(nodes):
        own = total_of(whole(node.attributes, side) for side in _ESTIMATES)
        below = total_of(totals[child] for child in node.children)
        if own is not None and below is not None and node.role != "dispatch":
            own = own - below if own > below else None
        if own is not None:
            shares[node] = own
        totals[node] = total_of((own, below))
    return shares


class _Run(Struct, eq=False):
    """One turn of one agent, with the model calls that it made itself."""

    agent: str
    node: Node
    calls: list[Node] = []


class _Task:
    def __init__(self, task: Task, first: int) -> None:
        self.task, self.root, self.first = task, task.root, first
        self.nodes = nodes = list(task.root.walk())
        self.ids = dict(zip(nodes, range(first, first + len(nodes)), strict=True))
        # The history outlives plug-ins. Without its source, only what a task shows is known.
        source = installed(task.source)
        self.records = source.records if source else ()
        top = _Run(role_name(task.root.name), task.root)
        self.runs = {task.root: top}
        # For each node: its parent's span id, the run that it is part of, and its place.
        parent = ids.number(task.parent_id) if task.parent_id else None
        self.within = within = {task.root: (parent, top, first)}
        self.spent: dict[Node, Spending] = {}
        for node in nodes:
            _, run, place = within[node]
            if node.role == "model_call":
                run.calls.append(node)
                self.spent[node] = _spending(node)
            elif agent := _agent(node):
                run = self.runs[node] = _Run(role_name(agent), node)
            if node.children:
                joined = node.role == "dispatch" and SOURCE in node.attributes
                own = ids.number(node.id), run, self.ids[node] if joined else place
                within.update(dict.fromkeys(node.children, own))
        is_agent = top.calls or (not task.workflow and (source is None or source.agent))
        self.counted_runs = [run for run in self.runs.values() if run is not top or is_agent]
        # Inferred stages only arrange a trace, and enter no figure of its task.
        self.logged = [node for node in nodes if INFERRED_STAGE not in node.attributes]
        self.events = [event for node in nodes if node.events for event in node.events]
        self.estimates = _estimates(nodes)
        self.logs_api = "api_retries" in self.records
        self.retries: Counter[Node] = Counter({task.root: 0} if self.logs_api else {})
        self.api_retries: Counter[Node] = Counter()
        self.own_retries: dict[Node, int] = {}
        for node, kind, number in figures.retries(nodes):
            self.retries[node] += number
            if kind == "api":
                self.api_retries[self.run_of(node).node] += number
            else:
                self.own_retries[node] = number

    def run_of(self, node: Node) -> _Run:
        return self.runs.get(node) or self.within[node][1]

    def spans(self) -> Iterator[tuple[Any, ...]]:
        root, spent, within = self.root, self.spent, self.within
        retries, estimates = self.retries.get, self.estimates.get
        last: dict[Node, int] = {}
        for node in reversed([node for node in self.nodes if node.children]):
            last[node] = last.get(node.children[-1]) or self.ids[node.children[-1]]
        asked = {run: sorted([(c.start, c.name) for c in run.calls]) for run in self.runs.values()}
        tools: set[str] = set()
        for node, key in self.ids.items():
            (parent, run, place), given, name = within[node], node.attributes, node.name
            role, time, model, first, lines = node.role, node.start, None, 0, None
            amounts: tuple[Any, ...] = _NO_SPENDING
            if role == "model_call":
                # The end of the response is the time that logs give, and that prices go by.
                time, model, own = node.end, name, spent[node]
                amounts = *own[:-1], _units(own.cost)
            elif role == "tool_call":
                # The next call may begin at the very instant of a tool call that took no time.
                if calls := asked[run]:
                    model = calls[(bisect_left(calls, (time,)) or 1) - 1][1]
                first = int(name not in tools)
                tools.add(name)
                if _LINES in given and (lines := whole(given, _LINES)):
                    lines *= node.outcome not in ("failed", "cancelled")
            else:
                run = self.run_of(node)
                if node is root or node is run.node:
                    models = Counter([call.name for call in run.calls or (node is root) * [*spent]])
                    model = max(sorted(models), key=models.__getitem__, default=None)
            error = (node.error_type or "_OTHER") if node.outcome == "failed" else None
            yield (
                *(
                    key,
                    last.get(node, key),
                    self.first,
                    place,
                    ids.number(node.id),
                    parent,
                    role,
                    name,
                ),
                *(node.start, node.end, time, node.outcome, error, error and given.get(CLASS)),
                *_timing(node),
                *(run.agent, model, first, retries(node), estimates(node), lines),
                *amounts,
                _json(given).decode(),
            )

    def event_rows(self) -> Iterator[tuple[Any, ...]]:
        for node in self.nodes if self.events else ():
            for number, event in enumerate(node.events):
                time = min(max(event.time, 0), 2**63 - 1)
                yield self.ids[node], number, event.name, time, _json(event.attributes).decode()

    def places(self) -> Iterator[tuple[Any, ...]]:
        task, own = self.task, [text(self.root.attributes, key) for key in _PLACE]
        whose = None if task.resource is None else _json(task.resource, order="sorted").decode()
        sessions = set()
        for node in self.runs:
            if node is not self.root and (source := text(node.attributes, SOURCE)):
                where = [text(node.attributes, k) or v for k, v in zip(_PLACE, own, strict=True)]
                sessions.add(session := text(node.attributes, SESSION))
                yield self.ids[node], source, source, *where, whose, session
        # A ledger's task has no session of its own, but all its runs may be from one.
        sessions.discard(None)
        session = task.session or (sessions.pop() if len(sessions) == 1 else None)
        yield self.first, task.source, task.service, *own, whose, session

    def run_rows(self) -> Iterator[tuple[Any, ...]]:
        for run in self.counted_runs:
            node, by_model = run.node, defaultdict(list)
            for call in run.calls:
                by_model[call.name].append(self.spent[call])
            named = text(node.attributes, "gen_ai.request.model") or ""
            parts = {name: figures.summed(own) for name, own in (by_model or {named: []}).items()}
            api = self.api_retries[node] if self.logs_api or self.api_retries else None
            about = run.agent, node.role, node.outcome, *_timing(node, as_agent=True)
            retries = total_of((self.own_retries.get(node), api)), api
            everything = "", figures.summed([*parts.values()])
            for at, (model, spent) in enumerate((everything, *parts.items())):
                amounts = self.estimates.get(node) if at < 2 else None, spent.tokens, spent.output
                yield (
                    self.ids[node],
                    int(not at),
                    model,
                    *about,
                    *retries,
                    *amounts,
                    _units(spent.cost),
                )

    def _uses(self) -> Iterator[tuple[str, str | None, Node]]:
        called = set()
        for node in self.nodes:
            given = node.attributes
            if node.role == "tool_call":
                if "mcp.method.name" in given or "agentic.mcp.server" in given:
                    yield "mcp_servers", text(given, "agentic.mcp.server") or "(not named)", node
                if _SKILL in given:
                    called.add(skill := text(given, _SKILL))
                    yield "skills", skill, node
            elif node.role == "dispatch":
                yield from (("skills", s, node) for s in texts(given, "agentic.skills.loaded"))
        for run in self.counted_runs:
            if run.node.role in ("dispatch", "tool_call"):
                yield "subagents", run.agent, run.node
        given = self.root.attributes
        # A slash command may go on to call its own skill, which is still one use.
        if text(given, _SKILL) not in called and given.get("agentic.task.type") != "skill_flag":
            yield "skills", text(given, _SKILL), self.root
        yield "commands", text(given, "agentic.command.name"), self.root

    def uses(self) -> Iterator[tuple[Any, ...]]:
        for kind, name, node in dict.fromkeys(self._uses()):
            if name:
                yield self.ids[node], kind, name, node.outcome, *_timing(node, kind == "subagents")

    def _identities(self, node: Node) -> list[object]:
        """What a later node shares with this one if it is another try at the same thing."""
        if node.role != "dispatch":
            caller = self.run_of(node) if node.role in ("tool_call", "model_call") else None
            return [(node.role, node.name, node.attributes.get("agentic.tool.command"), caller)]
        dispatch = text(node.attributes, "agentic.dispatch.id")
        return [("agent", role_name(node.name)), *([("id", dispatch)] if dispatch else [])]

    def failures(self) -> Iterator[tuple[Any, ...]]:
        if not (failed := [node for node in self.nodes if node.outcome == "failed"]):
            return
        names, succeeded = {node.name for node in failed}, dict[object, int]()
        for node in self.nodes:
            if node.outcome == "success" and (node.name in names or node.role == "dispatch"):
                for identity in self._identities(node):
                    succeeded[identity] = max(node.start, succeeded.get(identity, 0))
        escalations = figures.decisions(self.events, "escalation", "specialist_escalation")
        escalated = max((event.time for event in escalations), default=0)
        for node in failed:
            given, name, error = node.attributes, role_name(node.name), node.error_type or "_OTHER"
            command, kind = text(given, "agentic.tool.command"), text(given, CLASS)
            # A ledger's own code says more than a class that stands for any failure.
            vague = kind in (None, "other", "agent_failed", "check_failed") and error != "_OTHER"
            pattern = f"{name} {command}" if command and command != "other" else name
            hands_on = node.role in ("stage", "tool_call")
            echo = any(
                child.error_type == node.error_type or (hands_on and child.role == "dispatch")
                for child in _logged_children(node)
                if child.outcome == "failed"
            )
            recovered = any(succeeded.get(one, 0) >= node.end for one in self._identities(node))
            given_up = self.root.error_type == "dead_letter" or escalated >= node.start
            yield (
                *(self.ids[node], f"{pattern}: {error if vague else kind}", node.role, name),
                *(command, kind, error, self.run_of(node).agent, echo),
                None if node is self.root else recovered,
                given_up and not recovered if "audit" in self.records else None,
                text(given, "agentic.error.summary"),
            )

    def _made(self, key: str) -> str | None:
        found = [node.attributes[key] for node in self.nodes if key in node.attributes]
        made = {str(one) for value in found for one in (value if type(value) is list else [value])}
        return " ".join(sorted(made)) or None

    def row(self) -> tuple[Any, ...]:
        task, root, nodes, given = self.task, self.root, self.logged, self.root.attributes
        roles, outcomes = [node.role for node in nodes], [node.outcome for node in nodes]
        spent, guessed = figures.summed([*self.spent.values()]), root.estimated or root.incomplete
        return (
            *(self.first, self.first + len(self.nodes) - 1, root.start, root.end, task.trace_id),
            *(task.session, root.name, root.name if task.workflow else None),
            *(text(given, "agentic.task.type"), text(given, "agentic.task.id"), root.outcome),
            text(given, "agentic.task.final_outcome"),
            root.error_type if root.outcome == "failed" else None,
            round(root.duration / 1e6, 3) if root.duration or not guessed else None,
            *(guessed, bool(spent.calls) and all(node.estimated for node in nodes)),
            *("audit" in self.records, "tools" in self.records or "tool_call" in roles),
            _json(sorted({run.agent for run in self.counted_runs})).decode(),
            *(self._made("vcs.ref.head.revision"), self._made("vcs.change.id")),
            outcomes.count("failed") if outcomes.count("unknown") < len(nodes) else None,
            *(total_of(self.retries.values()), len(figures.fallbacks(self.events))),
            *(spent.calls, roles.count("tool_call"), spent.tokens),
            *(total_of(self.estimates.values()), _units(spent.cost)),
        )


def rows_of(tasks: Iterable[tuple[int, Task]]) -> Rows:
    """Given prepared tasks, each with the id that it is stored under."""
    rows: Rows = defaultdict(list)
    for key, stored in tasks:
        first = key << SHIFT
        for task in tasks_in(stored):
            one = _Task(task, first)
            first += len(one.nodes)
            parts = [one.row()], one.places(), one.spans(), one.event_rows(), one.run_rows()
            for table, own in zip(ROW_TABLES, (*parts, one.uses(), one.failures()), strict=True):
                rows[table] += own
    return rows


def insert(db: Database, rows: Rows) -> None:
    for table, own in rows.items():
        if own:
            db.write(f"INSERT INTO {table} VALUES ({', '.join('?' * len(own[0]))})", own)
