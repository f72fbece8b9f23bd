"""Which tools, skills, subagents, MCP servers, commands and hooks are used."""

from collections import Counter

from otel_bridge.reports.amounts import commonest, grouped
from otel_bridge.reports.document import UNKNOWN, Column, Row, Table
from otel_bridge.reports.sums import TOOLS, aliased, endings
from otel_bridge.reports.totals import durations, failures
from otel_bridge.reports.work import Work
from otel_bridge.sources import installed

_FAILURES = (Column("failed", "Errors"), UNKNOWN, Column("failure_rate", "Error rate", "rate"))
_TIMED = (*_FAILURES, Column("mean_duration_ms", "Mean time", "ms"))
# Each table's title, what a row is, and any further columns.
_TABLES = {
    "tools": ("Tools", "Tool", (*_TIMED, Column("error_classes", "Kinds of error", "names", True))),
    "subagents": ("Subagents", "Subagent", _TIMED),
    "skills": ("Skills", "Skill", _FAILURES),
    "mcp_servers": ("MCP servers", "Server", _TIMED),
    "commands": ("Slash commands", "Command", _FAILURES),
}
_NO_ERRORS: Row = {"error_types": [], "error_classes": []}
_HOOKS = (
    *(Column("name", "Hook", "name"), Column("event", "Fires on", "name")),
    *(Column("firings", "Firings"), Column("blocked", "Blocked")),
)


def _errors(work: Work) -> dict[tuple[str, str], Row]:
    """By the kind and name of what failed, the commonest first."""
    how = "x.error_type AS error_types, error_class AS error_classes"
    used = "(SELECT u.*, error_type, error_class FROM failures JOIN uses u USING (id))"
    found = work.select(f"'tools' AS kind, x.name, {how}", "failures", "role = 'tool_call'")
    found += work.select(f"kind, x.name, {how}", used)
    return {
        key: {k: commonest(Counter(one[k] for one in own), len(own)) for k in _NO_ERRORS}
        for key, own in grouped(found, "kind", "name").items()
    }


def _hooks(work: Work) -> Table:
    columns = """nullif(x.name, '') AS name, nullif(event, '') AS event, sum(firings) AS firings,
        sum(blocked) AS blocked"""
    rows = work.select(columns, "hooks", rest="GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2")
    note = "Transcripts show only some firings, so these are lower bounds."
    return Table("hooks", "Hooks", _HOOKS, rows or None, note)


def tables(work: Work) -> list[Table]:
    sums = aliased({"tasks": "count(DISTINCT t.id)", **endings()})
    uses = work.select(f"kind, x.name, {sums}", "uses", rest="GROUP BY 1, 2")
    uses += [
        row | {"kind": "tools", "name": row["group"][0]} for row in work.sums("tool", subject=TOOLS)
    ]
    errors = _errors(work)
    # Where a source would have logged a use, none on record means that there was none.
    sources = [installed(sums["group"][0]) for sums in work.sums("source") if sums["tasks"]]
    by_kind, found = grouped(uses, "kind"), []
    for key, (title, thing, more) in _TABLES.items():
        rows = [
            {"name": one["name"], "uses": one["runs"], "tasks": one["tasks"]}
            | failures(one)
            | durations(one)
            | errors.get((key, one["name"]), _NO_ERRORS)
            for one in sorted(by_kind.get((key,), ()), key=lambda one: -one["runs"])
        ]
        logged = rows or any(source and key in source.records for source in sources)
        columns = Column("name", thing, "name"), Column("uses", "Uses"), Column("tasks", "Tasks")
        found.append(Table(key, title, (*columns, *more), rows if logged else None))
    return [*found, _hooks(work)]
