"""Which agent each span of a task is put down to, what it used, and what became of its failures."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from otel_bridge.analysis import figures
from otel_bridge.analysis.fanout import dispatched_by
from otel_bridge.analysis.figures import text, texts, total_of, whole
from otel_bridge.analysis.joining import BY
from otel_bridge.analysis.prepare import INFERRED_STAGE
from otel_bridge.model import Node
from otel_bridge.model.actions import COMMAND, OTHER
from otel_bridge.model.failures import CLASS

_INSTANCE = re.compile(r"(?<=.)#\d+$")
_ESTIMATES = ("agentic.token_estimate.input", "agentic.token_estimate.output")
_SKILL = "agentic.skill.name"


def role_name(name: str) -> str:
    """dev#1 and dev#2 are two runs of one agent."""
    return _INSTANCE.sub("", name) if "#" in name else name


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


def estimates(nodes: list[Node]) -> dict[Node, int]:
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


class Turn(Struct, eq=False):
    """One run of one agent, with the model calls that it made itself."""

    agent: str
    node: Node
    calls: list[Node] = []


class Failure(NamedTuple):
    """Its fields are columns of the history's rows, in their order."""

    pattern: str
    role: str
    name: str
    command: str | None
    error_class: str | None
    error_type: str
    agent: str
    # It only passes on the failure of its child.
    echo: bool
    recovered: bool | None
    escalated: bool | None
    summary: str | None


class Attribution:
    def __init__(self, nodes: list[Node]) -> None:
        """Given the nodes of one prepared task, parents first."""
        self.nodes, self.root = nodes, nodes[0]
        self.events = [event for node in nodes if node.events for event in node.events]
        # By the node that stands for each, and then by each node the turn that called it.
        self.turns = {self.root: Turn(role_name(self.root.name), self.root)}
        self.callers = callers = dict(self.turns)
        for node in nodes:
            turn = callers[node]
            if node.role == "model_call":
                turn.calls.append(node)
            elif agent := _agent(node):
                turn = self.turns[node] = Turn(role_name(agent), node, [])
            if node.children:
                callers.update(dict.fromkeys(node.children, turn))

    def turn_of(self, node: Node) -> Turn:
        return self.turns.get(node) or self.callers[node]

    def main_model(self, turn: Turn) -> str | None:
        """The one that it called most. A pipeline goes by all the calls below it."""
        below = (n for n in self.nodes if n.role == "model_call") if turn.node is self.root else ()
        models = Counter([call.name for call in turn.calls or below])
        return max(sorted(models), key=models.__getitem__, default=None)

    def uses(self) -> Iterator[tuple[str, str | None, Node]]:
        """Each use of a skill, an MCP server, a subagent or a slash command, by kind and name."""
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
        for node, turn in self.turns.items():
            if node.role in ("dispatch", "tool_call"):
                yield "subagents", turn.agent, node
        given = self.root.attributes
        # A slash command may go on to call its own skill, which is still one use.
        if text(given, _SKILL) not in called and given.get("agentic.task.type") != "skill_flag":
            yield "skills", text(given, _SKILL), self.root
        yield "commands", text(given, "agentic.command.name"), self.root

    def _identities(self, node: Node) -> list[object]:
        """What a later node shares with this one if it is another try at the same thing."""
        if node.role != "dispatch":
            caller = self.turn_of(node) if node.role in ("tool_call", "model_call") else None
            return [(node.role, node.name, node.attributes.get(COMMAND), caller)]
        dispatch = text(node.attributes, "agentic.dispatch.id")
        return [("agent", role_name(node.name)), *([("id", dispatch)] if dispatch else [])]

    def failures(self, audited: bool) -> Iterator[tuple[Node, Failure]]:
        """Only an audit ledger tells of escalation."""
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
            command, kind = text(given, COMMAND), text(given, CLASS)
            # A ledger's own code says more than a class that stands for any failure.
            vague = kind in (None, "other", "agent_failed", "check_failed") and error != "_OTHER"
            pattern = f"{name} {command}" if command and command != OTHER else name
            hands_on = node.role in ("stage", "tool_call")
            echo = any(
                child.error_type == node.error_type or (hands_on and child.role == "dispatch")
                for child in _logged_children(node)
                if child.outcome == "failed"
            )
            recovered = any(succeeded.get(one, 0) >= node.end for one in self._identities(node))
            given_up = self.root.error_type == "dead_letter" or escalated >= node.start
            pattern, agent = f"{pattern}: {error if vague else kind}", self.turn_of(node).agent
            failure = Failure(
                *(pattern, node.role, name, command, kind, error, agent, echo),
                None if node is self.root else recovered,
                given_up and not recovered if audited else None,
                text(given, "agentic.error.summary"),
            )
            yield node, failure
