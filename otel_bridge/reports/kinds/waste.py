"""What to change, ranked by the share of the dollars and the time that is at stake."""

import json
from collections import Counter, defaultdict

from otel_bridge.analysis.findings import WASTE
from otel_bridge.analysis.time_split import PARTS
from otel_bridge.reports import totals
from otel_bridge.reports.document import Column, Figures, Row, Table
from otel_bridge.reports.findings import attribute, finding_rows
from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.words import compact, counted
from otel_bridge.reports.work import Work

_DOLLARS = Column("estimated_cost_usd", "Dollars at stake", "usd", absent="-")
_STAKES = _DOLLARS, Column("duration_ms", "Time at stake", "ms", absent="-")
_KIND, _COUNT = Column("kind", "Kind", "name"), Column("findings", "Findings")
_ADVICE = Column("advice", "What to do", "prose")
_TO_CHANGE = (
    *(_KIND, Column("cause", "Cause", "name", absent="-"), _COUNT, *_STAKES),
    Column("trace_id", "Largest in", "trace", absent="-"),
    *(Column("evidence", "Largest", "prose"), _ADVICE),
)
_EACH = (
    *(Column("trace_id", "Trace", "trace"), Column("repo", "Repository", "name", optional=True)),
    *(_KIND, *_STAKES, Column("evidence", "What happened", "prose"), _ADVICE),
)
_UNUSED = (
    *(Column("name", "Name", "name"), _KIND, Column("sessions", "Sessions")),
    *(Column("tokens", "Tokens a call", "estimate"), _DOLLARS),
)
_TIME = (
    Column("model_ms", "Models", "ms"),
    Column("tools_ms", "Tools", "ms"),
    Column("person_ms", "Waiting for a person", "ms"),
    Column("inferred_ms", "Of that, a guess", "ms"),
    Column("retry_ms", "Retries", "ms"),
    Column("other_ms", "Other", "ms"),
)
_ESTIMATES = "What is at stake is an estimate, and two findings may count the same call."
_OFFERED = {"skill": "agentic.skills.offered", "mcp_server": "agentic.mcp.offered"}
_MOST_ADVICE, _MOST_UNUSED = 8, 5


def _unused(work: Work) -> list[Row]:
    """At stake is reading each from the cache in every call of the sessions that had it."""
    lists = ", ".join(f"{attribute(key)} AS {kind}" for kind, key in _OFFERED.items())
    price = f"{attribute('agentic.cost.cache_read_usd')} / {attribute('agentic.tokens.input')}"
    columns = f"own_session, t.model_calls * {price} AS price, {lists}"
    prices, offered = defaultdict[str, float](float), defaultdict[tuple[str, str], Row](dict)
    for task in work.select(columns, "spans", "x.id = t.id", "ORDER BY t.start, t.trace_id"):
        prices[task["own_session"]] += task["price"] or 0
        for kind in (kind for kind in _OFFERED if str(task[kind]).startswith("[")):
            for size, _, name in (entry.partition(" ") for entry in json.loads(task[kind])):
                offered[kind, name][task["own_session"]] = int(size) if size.isdecimal() else 0
    used = {row["name"].removeprefix("/") for row in work.select("DISTINCT x.name", "uses")}
    # A plug-in's skill can be called without the plug-in's name.
    rows = [
        {
            "name": name,
            "kind": kind,
            "sessions": len(sizes),
            "tokens": max(sizes.values()),
            "estimated_cost_usd": round(sum(prices[s] * n for s, n in sizes.items()), 8),
        }
        for (kind, name), sizes in sorted(offered.items())
        if used.isdisjoint((name, name.rpartition(":")[2]))
    ]
    return _ranked(rows, "estimated_cost_usd")


def _summed(rows: list[Row]) -> Row:
    sums: Row = {"findings": len(rows)}
    for column in _STAKES:
        known = [row[column.key] for row in rows if row.get(column.key) is not None]
        sums[column.key] = round(sum(known), 8) if known or not rows else None
    return sums


def _ranked(rows: list[Row], *keys: str) -> list[Row]:
    return sorted(rows, key=lambda row: [-(row[key] or 0) for key in keys])


def _to_change(rows: list[Row], unused: list[Row], dollars: float, time: float) -> list[Row]:
    def share(row: Row) -> float:
        return float((row["estimated_cost_usd"] or 0) / dollars + (row["duration_ms"] or 0) / time)

    groups: defaultdict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["advice"]].append(row)
    kept = ("kind", "cause", "trace_id", "evidence", "advice")
    found = [{k: max(own, key=share)[k] for k in kept} | _summed(own) for own in groups.values()]
    if unused:
        top, kinds = unused[0], Counter(row["kind"] for row in unused)
        evidence = (
            f"Of {counted(kinds['skill'], 'skills')} and "
            f"{counted(kinds['mcp_server'], 'MCP servers')} that were loaded and never used, "
            f"{top['name']} added about {compact(top['tokens'])} tokens to each call."
        )
        advice = "Turn off the skills and MCP servers that you do not need in this project."
        words = dict(zip(kept, ("never_used", None, None, evidence, advice), strict=True))
        found.append(words | _summed(unused))
    return sorted(found, key=lambda row: -share(row))


def build(work: Work, context: Context) -> Built:
    stakes = [column.key for column in _STAKES]
    rows = sorted(finding_rows(work, WASTE), key=lambda row: (row["trace_id"], row["span_id"]))
    rows, unused = _ranked(rows, *stakes), _unused(work)
    named = {f"{part}_ms": f"agentic.time.{part}_ms" for part in PARTS}
    named["inferred_ms"] = "agentic.wait.inferred_ms"
    sums = ", ".join(f"round(total({attribute(name)}), 3) AS {key}" for key, name in named.items())
    (time,) = work.select(sums, "spans", "x.id = t.id")
    spent = totals.figures(work.total)
    summary = _summed(rows) | {"tasks": spent["tasks"], "total_usd": spent["estimated_cost_usd"]}
    took = sum(time[f"{part}_ms"] for part in PARTS)
    changes = _to_change(rows, unused, summary["total_usd"] or 1, took or 1)
    headline = (Column("tasks", "Tasks"), Column("total_usd", "Estimated cost", "usd"), _COUNT)
    slow = _ranked([row for row in rows if row["duration_ms"]], "duration_ms")
    sections: list[Figures | Table] = [
        Figures("summary", "Summary", (*headline, *_STAKES), summary, _ESTIMATES),
        Table("causes", "What to change", _TO_CHANGE, changes, most=_MOST_ADVICE),
        Table("never_used", "Loaded and never used", _UNUSED, unused, most=_MOST_UNUSED),
        Table("findings", "Findings by dollars", _EACH, rows, most=0),
        Table("findings_by_time", "Findings by time", _EACH, slow, most=0),
        Figures("time", "Where the time went", _TIME, time),
    ]
    return report("waste", work, sections)
