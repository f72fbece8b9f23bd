"""Which tools, skills, subagents, MCP servers, commands and hooks are used."""

from collections import Counter, defaultdict

from otel_bridge.history.facts import Sums
from otel_bridge.reports.amounts import Results, ranked
from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.totals import UNKNOWN, Totals
from otel_bridge.sources import installed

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


def _table(totals: Totals, key: str) -> Table:
    title, thing, more = _TABLES[key]
    columns = (Column("name", thing, "name"), Column("uses", "Uses"), Column("tasks", "Tasks"))
    errors: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for fact in totals.each(key):
        if fact.detail:
            errors[fact.name][fact.detail] += fact.number
    rows: list[Row] = [
        {
            "name": fact.name,
            "uses": fact.number,
            "tasks": fact.tasks,
            **Results.of(fact).failures(),
            **Results.of(fact).durations(),
            "error_types": [kind for kind, _ in ranked(errors[fact.name])],
        }
        for fact in totals.by_name(key)
    ]
    rows.sort(key=lambda row: -row["uses"])
    # Where a source would have logged a use, none on record means that there was none.
    sources = (installed(fact.name) for fact in totals.each("task"))
    logged = rows or any(source and key in source.records for source in sources)
    return Table(key, title, (*columns, *more), rows if logged else None)


def _hooks(totals: Totals) -> Table:
    columns = (
        Column("name", "Hook", "name"),
        Column("event", "Fires on", "name"),
        Column("firings", "Firings"),
        Column("blocked", "Blocked"),
    )
    sums: Sums[tuple[str, str | None]] = Sums()
    for fact in totals.each("hooks"):
        sums.add((fact.name, fact.detail), fact)
    rows = [
        {"name": name or None, "event": on or None, "firings": fact.number, "blocked": fact.blocked}
        for (name, on), fact in sorted(sums.items(), key=lambda hook: (-hook[1].number, hook[0]))
    ]
    note = "Transcripts show only some firings, so these are lower bounds."
    return Table("hooks", "Hooks", columns, rows or None, note)


def tables(totals: Totals) -> list[Table]:
    return [*(_table(totals, key) for key in _TABLES), _hooks(totals)]
