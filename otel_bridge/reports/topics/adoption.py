"""Which tools, skills, subagents, MCP servers, commands and hooks are used."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from otel_bridge.model import Node
from otel_bridge.reports.amounts import Results, plus, ranked, text, texts, whole
from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.topics.overview import UNKNOWN
from otel_bridge.reports.view import View

_FAILURES = (Column("failed", "Errors"), UNKNOWN, Column("failure_rate", "Error rate", "rate"))
_TIMES = (Column("mean_duration_ms", "Mean time", "ms"),)
_KINDS = Column("error_types", "Kinds of error", "names", optional=True)
# Each table's title, what a row is, and any further columns.
_TABLES = {
    "tools": ("Tools", "Tool", (*_FAILURES, *_TIMES, _KINDS)),
    "subagents": ("Subagents", "Subagent", (*_FAILURES, *_TIMES)),
    "skills": ("Skills", "Skill", _FAILURES),
    "mcp_servers": ("MCP servers", "Server", (*_FAILURES, *_TIMES)),
    "commands": ("Slash commands", "Command", _FAILURES),
}


def skill_uses(view: View) -> Iterator[tuple[str, Node]]:
    """Each use of a skill, with the node whose outcome is that use's."""
    called = set()
    for node in view.nodes["tool_call"]:
        if skill := text(node.attributes, "agentic.skill.name"):
            called.add(skill)
            yield skill, node
    # A slash command may go on to call its own skill, which is still one use.
    skill = text(view.attributes, "agentic.skill.name")
    if skill and skill not in called and view.type != "skill_flag":
        yield skill, view.root
    for node in view.nodes["dispatch"]:
        for skill in dict.fromkeys(texts(node.attributes, "agentic.skills.loaded")):
            yield skill, node


def _uses(view: View) -> Iterator[tuple[str, str, Node]]:
    for node in view.nodes["tool_call"]:
        yield "tools", node.name, node
        if server := text(node.attributes, "agentic.mcp.server"):
            yield "mcp_servers", server, node
        elif "mcp.method.name" in node.attributes:
            yield "mcp_servers", "(not named)", node
    for run in view.runs:
        if run.node.role in ("dispatch", "tool_call"):
            yield "subagents", run.agent, run.node
    for skill, node in skill_uses(view):
        yield "skills", skill, node
    if command := text(view.attributes, "agentic.command.name"):
        yield "commands", command, view.root


@dataclass(slots=True)
class _Used:
    results: Results = field(default_factory=Results)
    errors: Counter[str] = field(default_factory=Counter)
    tasks: int = 0


class Adoption:
    def __init__(self) -> None:
        self._used: dict[str, defaultdict[str, _Used]] = {k: defaultdict(_Used) for k in _TABLES}
        self._logged: set[str] = set()
        self._hooks: Counter[tuple[str, str]] = Counter()
        self._blocks: dict[tuple[str, str], int | None] = {}
        self.tools = Results()
        self.lines_added: int | None = None

    def add(self, view: View) -> None:
        # Where a source would have logged a use, none on record means that there was none.
        self._logged.update(view.records)
        seen = set()
        for key, name, node in _uses(view):
            used = self._used[key][name]
            started_only = key == "subagents" and node.attributes.get("agentic.tool.background")
            used.results.add(node, not started_only)
            used.tasks += (key, name) not in seen
            seen.add((key, name))
            if node.outcome == "failed":
                used.errors[node.error_type or "_OTHER"] += 1
        for node in view.nodes["tool_call"]:
            self.tools.add(node)
            lines = whole(node.attributes, "agentic.tool.lines_added")
            # An edit that failed or was declined put nothing in.
            if lines is not None:
                applied = node.outcome not in ("failed", "cancelled")
                self.lines_added = plus(self.lines_added, lines if applied else 0)
        for event, _ in view.events["agentic.hook"]:
            on = text(event.attributes, "agentic.hook.event") or ""
            hook = text(event.attributes, "agentic.hook.name") or on, on
            self._hooks[hook] += 1
            decision = text(event.attributes, "agentic.hook.decision")
            blocked = None if decision is None else int(decision == "block")
            self._blocks[hook] = plus(self._blocks.get(hook), blocked)

    def table(self, key: str) -> Table:
        title, thing, more = _TABLES[key]
        columns = (Column("name", thing, "name"), Column("uses", "Uses"), Column("tasks", "Tasks"))
        rows: list[Row] = [
            {
                "name": name,
                "uses": used.results.count,
                "tasks": used.tasks,
                **used.results.failures(),
                **used.results.durations(),
                "error_types": [kind for kind, _ in ranked(used.errors)],
            }
            for name, used in sorted(self._used[key].items())
        ]
        rows.sort(key=lambda row: -row["uses"])
        return Table(key, title, (*columns, *more), rows if rows or key in self._logged else None)

    def tables(self) -> list[Table]:
        columns = (
            Column("name", "Hook", "name"),
            Column("event", "Fires on", "name"),
            Column("firings", "Firings"),
            Column("blocked", "Blocked"),
        )
        rows = [
            {
                "name": name or None,
                "event": on or None,
                "firings": firings,
                "blocked": self._blocks[name, on],
            }
            for (name, on), firings in sorted(self._hooks.items(), key=lambda h: (-h[1], h[0]))
        ]
        note = "Transcripts show only some firings, so these are lower bounds."
        return [*map(self.table, _TABLES), Table("hooks", "Hooks", columns, rows or None, note)]
