"""Puts a subagent under its call, where their files were added to the history separately.

A reader does that for files which it reads together. Here it goes by the subagent's id, where the
parent's log has that, and else by their times.
"""

from collections.abc import Callable
from functools import cache

from otel_bridge.history.exports import Resolved
from otel_bridge.history.trees import pack, unpack
from otel_bridge.model import SECOND, Node, Task, actions
from otel_bridge.privacy.exclusion import take_in
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system.database import Database

_AGENT, _STARTED = "gen_ai.agent.id", "agentic.tool.subagent_id"
_OF_TASKS = ("agentic.task.", "agentic.project", "agentic.session.", "vcs.", "otel_bridge.source")
# How long a subagent may take to begin, after a call that did not wait for it.
_START_UP = 10 * SECOND
_ADDED = """
SELECT trace_id, log, trace_id IN (SELECT trace_id FROM tasks) FROM versions
WHERE session = ? AND source = ? AND places = '[]' AND coalesce(run, '') NOT GLOB 'export:*'
"""


def _lone_subagent(task: Task) -> Node | None:
    """Read without its parent, a subagent is the root of a task, or all that the root holds."""
    root = task.root
    if root.attributes.get("agentic.task.type") != "background":
        return None
    if _AGENT in root.attributes:
        return root
    return root.children[0] if [node.role for node in root.children] == ["dispatch"] else None


def _misfit(node: Node, run: Node) -> int | None:
    """How badly a node fits as the call that started a run, or as the part of it that was seen."""
    agent = run.attributes.get(_AGENT, "")
    if node.role == "dispatch" and node.attributes.get(_AGENT) == agent:
        return -2 if node.start <= run.end and run.start <= node.end else None
    if node.role != "tool_call" or node.children or node.start > run.start:
        return None
    if _STARTED in node.attributes:
        return -1 if node.attributes[_STARTED] == agent else None
    if run.name in ("warmup", "compaction") or run.start > node.end + _START_UP:
        return None
    if node.outcome == "failed" or actions.of_call(node) != "delegate":
        return None
    # Calls that are made together and do not wait are told apart only by their order.
    return min(abs(node.end - run.end), abs(node.end - run.start) // SECOND * SECOND)


def _attach(run: Node, node: Node) -> None:
    if node.role == "dispatch":
        node.children = sorted(node.children + run.children, key=lambda child: child.start)
        node.end = max(node.end, run.end)
        return
    run.role, node.children = "dispatch", [run]
    run.name = str(node.attributes.get("agentic.tool.subagent_type", run.name))
    run.attributes = {k: v for k, v in run.attributes.items() if not k.startswith(_OF_TASKS)}
    if not node.attributes.pop(_STARTED, None):
        run.attributes["otel_bridge.children.inferred"] = True


class Subagents:
    """`resolve` gives what the versions of a trace come to by themselves."""

    def __init__(self, db: Database, resolve: Callable[[bytes], Resolved | None]) -> None:
        self._db, self._resolve = db, resolve
        self.attached = cache(self._attached)

    def traces(self, source: str, session: str | None) -> set[bytes]:
        """The traces of a session, if it is or was added in parts."""
        rows = [] if source == OTLP else self._db.query(_ADDED, session, source)
        in_parts = any(log != rows[0][1] or not is_task for _, log, is_task in rows)
        return {trace for trace, _, _ in rows} if in_parts else set()

    def _attached(self, source: str, session: str | None) -> dict[bytes, Resolved | None]:
        """What each trace that gains a subagent then holds, and None for the subagent's own."""
        rows = [*filter(None, map(self._resolve, sorted(self.traces(source, session))))]
        tasks = {unpack(row.packed.tree): row for row in rows}
        fits = [
            (misfit, node, run, host, guest)
            for guest in tasks
            if (run := _lone_subagent(guest))
            for host in tasks
            if host.root.start < guest.root.start and tasks[host].imported == tasks[guest].imported
            for node in host.root.walk()
            if (misfit := _misfit(node, run)) is not None
        ]
        hosts: dict[Task, Task] = {}
        for _, node, run, host, guest in sorted(fits, key=lambda f: (f[0], f[1].start, f[2].start)):
            if guest not in hosts and (node.role == "dispatch" or not node.children):
                hosts[guest] = host
                _attach(run, node)
        # For `exclude`. A host began before its guest, so the innermost come first.
        for guest in sorted(hosts, key=lambda task: -task.root.start):
            take_in(hosts[guest], guest)
        changed: dict[bytes, Resolved | None] = dict.fromkeys(guest.trace_id for guest in hosts)
        for host in {*hosts.values()} - {*hosts}:
            changed[host.trace_id] = tasks[host]._replace(
                packed=pack(host), content=max(row.content for row in rows), own_tree=True
            )
        return changed
