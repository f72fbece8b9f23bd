"""Makes one account of a session from its log and its export.

The log keeps its tree and its ids. It gains what the export measured, and the calls that it lacks.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from otel_bridge.model import Node, Task, Usage
from otel_bridge.model.actions import PERMISSION_MODE
from otel_bridge.privacy.exclusion import take_in
from otel_bridge.sources.native.matching import (
    COUNTS,
    NEAR,
    REQUEST_ID,
    Pairs,
    calls_of,
    gap,
    less,
    same_model,
)
from otel_bridge.sources.native.names import ACCOUNT, BOTH, EXPORT_ID, METRICS_COST, PURPOSE

_WAIT, _GUESSED_WAIT = "agentic.wait.duration_ms", "otel_bridge.wait.inferred"
_PLACE = (
    *("agentic.project", "agentic.project.path"),
    *("vcs.repository.name", "vcs.repository.url.full", "vcs.ref.head.name"),
)


def _plus(usage: Usage, more: Usage) -> Usage:
    return replace(usage, **{name: getattr(usage, name) + getattr(more, name) for name in COUNTS})


def _runs(task: Task) -> Iterator[tuple[Node, Node]]:
    """Each node below the root, with the agent's run that it is part of."""
    stack = [(child, task.root) for child in task.root.children]
    while stack:
        node, run = stack.pop()
        yield node, run
        stack += [(child, node if node.role == "dispatch" else run) for child in node.children]


def _tokens(task: Task) -> int:
    return sum(node.usage.total for node in task.root.walk() if node.usage)


class _Merger:
    def __init__(self, logs: Sequence[Task], exports: Sequence[Task]) -> None:
        self._logs, self._pairs = logs, Pairs(logs)
        self._run = {node: run for task in logs for node, run in _runs(task)}
        self._task = {node: task for task in logs for node in task.root.walk()}
        # The totals of whole runs, less what has proved to belong to calls of their own.
        self._totals = {n: n.usage for n in calls_of(logs) if n.usage and n.usage.whole_run}
        self._counted: dict[Node, Usage] = {}
        self._export_ids: dict[Node, bytes] = {}
        self._gains: list[tuple[Node, Usage]] = []
        # An export that is known by another session's id comes second.
        sessions = {task.session for task in logs}
        self._pairs.by_id([task for task in exports if task.session in sessions])
        self._pairs.by_id(exports)
        self._pairs.by_likeness([t for t in exports if self._is_related(t, sessions)])

    def _is_related(self, export: Task, sessions: set[str | None]) -> bool:
        return export.session in sessions or any(self._agents(export))

    def _agents(self, export: Task) -> Iterator[Node]:
        """Codex exports a subagent as a session, which is a dispatch in the log."""
        runs = dict.fromkeys(self._run.values())
        return (run for run in runs if run.attributes.get("gen_ai.agent.id") == export.session)

    def _counterpart(self, run: Node) -> Node | None:
        """The log's run that holds most of the calls of an export's run."""
        logged = filter(None, map(self._pairs.logged.get, run.children))
        votes = Counter(self._run[call] for call in logged)
        return max(votes, key=votes.__getitem__, default=None)

    def host(self, export: Task) -> Node | None:
        root = export.root
        if run := self._counterpart(root):
            return run
        if logged := next(filter(None, map(self._pairs.logged.get, root.walk())), None):
            return self._task[logged].root
        own = [task for task in self._logs if task.session == export.session]
        # A stream with no times is known only by its total.
        undated = (t for t in own if t.root.estimated and ACCOUNT not in t.root.attributes)
        if found := next((task for task in undated if _tokens(task) == _tokens(export)), None):
            return found.root
        runs = [*(task.root for task in own), *self._agents(export)]
        near = (r for r in runs if r.start - NEAR <= root.start <= r.end and root.end >= r.start)
        return min(near, key=lambda run: abs(run.start - root.start), default=None)

    def _pair_rest(self, export: Task, host: Task) -> None:
        """A run's total becomes its last call, and tools with no times are paired in order."""
        pairs = self._pairs
        exported = [call for call in calls_of([export]) if call not in pairs.logged]
        logged = [call for call in calls_of([host]) if call not in pairs.taken]
        for total in (call for call in logged if call in self._totals):
            own = [
                c for c in exported if c.usage and same_model(c, total) and c not in pairs.logged
            ]
            if own:
                pairs.add(own[-1], total)
        if host.root.estimated:
            tools = ([c for c in calls if c.role == "tool_call"] for calls in (exported, logged))
            for call, other in zip(*tools, strict=False):
                pairs.add(call, other)

    def _take_usage(self, logged: Node, usage: Usage) -> None:
        had = logged.usage or Usage()
        exact = replace(had, **{name: getattr(usage, name) for name in COUNTS})
        exact.lower_bound = exact.input_unknown = exact.whole_run = False
        exact.tier, exact.reasoning = had.tier or usage.tier, usage.reasoning or had.reasoning
        if logged in self._totals:
            self._totals[logged], self._counted[logged] = less(had, usage), exact
        elif usage.total >= had.total:
            logged.usage = exact
            self._gains.append((logged, less(usage, had)))

    def _take_call(self, logged: Node, call: Node) -> None:
        if "agentic.permission.decided_by" in call.attributes and (
            _GUESSED_WAIT in logged.attributes
            and (_WAIT in call.attributes or "person" not in call.attributes.values())
        ):
            del logged.attributes[_WAIT], logged.attributes[_GUESSED_WAIT]
        # A wait is counted from the start of its call, so the two come from the same account.
        waits = _WAIT in call.attributes, _WAIT in logged.attributes
        if waits == (True, False) or not (call.incomplete or call.estimated or waits[1]):
            logged.start, logged.estimated = call.start, call.estimated
            logged.end = max(logged.end, call.end) if call.incomplete else call.end
        if logged.incomplete and not call.incomplete:
            logged.incomplete, logged.outcome = False, call.outcome
            logged.error_type = call.error_type
        if logged.outcome != "failed":
            call.attributes.pop("agentic.error.class", None)
        if REQUEST_ID in logged.attributes:
            # What a transcript has is part of the conversation.
            call.attributes.pop(PURPOSE, None)
        logged.attributes = call.attributes | logged.attributes
        logged.name = call.name if logged.name == "unknown" else logged.name
        if call.usage:
            self._take_usage(logged, call.usage)

    def _take_events(self, run: Node, exported: Node) -> None:
        told = {
            e.name for e in run.events if exported.start - NEAR <= e.time <= exported.end + NEAR
        }
        for event in (event for event in exported.events if event.name not in told):
            event.time = min(max(event.time, run.start), run.end)
            run.events.append(event)
        run.events.sort(key=lambda event: event.time)

    def absorb(self, export: Task, host: Node) -> set[Task]:
        """Returns the log's tasks that now hold any of it."""
        self._pair_rest(export, self._task[host])
        logged, changed = self._pairs.logged, set()
        # Each node with what it is in the log, and the log's node that takes it if that is none.
        stack: list[tuple[Node, Node | None, Node]] = [(export.root, host, host)]
        while stack:
            node, twin, above = stack.pop()
            children, node.children = node.children, []
            if twin is None:
                above.children.append(node)
                above.children.sort(key=lambda child: child.start)
                self._task[node] = self._task[above]
                self._gains += [(node, node.usage)] if node.usage else []
            else:
                if node in logged:
                    self._take_call(twin, node)
                else:
                    self._take_events(twin, node)
                if mode := node.attributes.get(PERMISSION_MODE):
                    self._task[twin].root.attributes.setdefault(PERMISSION_MODE, mode)
                twin.attributes[ACCOUNT] = BOTH
                twin.attributes.setdefault(EXPORT_ID, node.id.hex())
                self._export_ids.setdefault(twin, node.id)
            changed.add(self._task[twin or node])
            found = [logged[child] for child in children if child in logged]
            for child in reversed(children):
                # A call that only the export has stands beside the nearest one that both have.
                beside = (
                    None
                    if child in logged
                    else min(found, key=lambda c: gap(c, child), default=None)
                )
                own = logged.get(child)
                if child.role == "dispatch":
                    started = (n for n in (twin.children if twin else ()) if n.role == "dispatch")
                    own = self._counterpart(child) or (
                        next(started, None) if node in logged else None
                    )
                stack.append((child, own, self._run[beside] if beside else twin or node))
        return changed

    def settle_totals(self, alone: Sequence[Task]) -> None:
        """Take the tokens that calls have gained out of the totals that held them."""
        for node in self._pairs.taken:
            node.attributes[ACCOUNT] = BOTH
        if not self._totals:
            return
        # Copilot CLI gives one total for all tasks since it started.
        across = self._logs[0].source == "copilot"
        gains = self._gains + [(n, n.usage) for n in calls_of(alone) if n.usage and across]
        covered = []
        for node, gain in gains:
            holders = (
                total
                for total in self._totals
                if same_model(total, node)
                if self._task.get(node) is self._task[total] or (across and total.end > node.end)
            )
            if gain.total and (total := next(holders, None)):
                self._totals[total] = less(self._totals[total], gain)
                covered.append((node.usage, total))
        for total, rest in self._totals.items():
            total.usage = _plus(self._counted[total], rest) if total in self._counted else rest
            total.usage.whole_run = bool(rest.total)
            total.usage.cache_write_1h = min(rest.cache_write_1h, total.usage.cache_write)
        for usage, total in covered:
            if usage and total.usage:
                # A destination may have got the total under the id that its call has in the export.
                known = total.id + self._export_ids.get(total, b"")
                usage.covered_by = known, total.usage.total


def merge(
    logs: Sequence[Task], exports: Sequence[Task]
) -> tuple[dict[Task, list[Task]], list[Task]]:
    """Change the log's tasks in place.

    Returns the export's tasks that went into each of them, and those that stay on their own.
    """
    totals = [task for task in exports if task.stand_in]
    exports = [task for task in exports if not task.stand_in]
    merger = _Merger(logs, exports)
    parts: dict[Task, list[Task]] = {}
    alone = []
    for export in exports:
        if host := merger.host(export):
            for task in merger.absorb(export, host):
                parts.setdefault(task, []).append(export)
        else:
            alone.append(export)
    merger.settle_totals(alone)
    for export in (*alone, *totals):
        own = [task for task in logs if task.session == export.session]
        if near := min(own, key=lambda task: gap(task.root, export.root), default=None):
            given, attributes = near.root.attributes, export.root.attributes
            if export.stand_in:
                given.setdefault(METRICS_COST, attributes[METRICS_COST])
            attributes |= {name: given[name] for name in _PLACE if name in given}
            before = replace(export)
            export.resource, export.folder_ids = near.resource, near.folder_ids
            take_in(export, before)
    return parts, alone
