"""What only the logs or only the agents' exports have, and our cost beside the agents' own."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from otel_bridge.history.derived import COST_UNITS
from otel_bridge.history.views import SPANS
from otel_bridge.reports import totals
from otel_bridge.reports.amounts import ratio
from otel_bridge.reports.calendar import ALWAYS
from otel_bridge.reports.document import Column, Figures, Row, Section, Table
from otel_bridge.reports.findings import attribute
from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.work import Work
from otel_bridge.sources.native import names

_SIDES = {"both": "Calls in both", "log_only": "Log only", "export_only": "Export only"}
_CALLS = [Column(f"{side}_calls", title) for side, title in _SIDES.items()]
_COSTS = [Column(f"{side}_usd", f"{title}, cost", "usd") for side, title in _SIDES.items()]
_SHARE = Column("exported_share", "Exported", "rate")
_GAPS = (_CALLS[0], _CALLS[1], _COSTS[1], _CALLS[2], _COSTS[2], _SHARE)
_VENDOR = (
    Column("vendor_usd", "Agent's own cost", "usd", optional=True),
    Column("compared_usd", "Our cost of that", "usd", optional=True),
    Column("difference_usd", "Difference", "usd", optional=True),
    Column("metrics_usd", "In exported metrics", "usd", optional=True),
)
_SESSION = (Column("session", "Session", "session"), Column("source", "Agent", "name"))
_USER = Column("user", "Person", "name", optional=True)
_WARMUP = Column("warmup_tokens", "Warm-up tokens, not priced", "tokens", optional=True)
_NO_EXPORT = "No calls of an agent's own export were read, so all calls are in the logs only."
_NOTE = (
    "The agent's own cost is its running total for the whole session, or else the sum of the "
    "runs or calls that it prices. A difference above 0 is cost that only the agent counts."
)


def _calls(work: Work) -> dict[tuple[str, str], Counter[str]]:
    sessions: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    theirs = attribute(names.VENDOR_COST)
    for source, session, account, calls, cost, vendor, compared in work.db.rows(
        f"SELECT source, session, {attribute(names.ACCOUNT)}, sum(s.calls), total(s.cost), "
        f"sum({theirs}), total(CASE WHEN {theirs} NOT NULL THEN s.cost END) FROM {SPANS} "
        f"WHERE {work.counted} AND role = 'model_call' GROUP BY 1, 2, 3"
    ):
        if source in names.EXPORTING:
            side = {names.BOTH: "both", names.EXPORT: "export_only"}.get(account, "log_only")
            found = {f"{side}_calls": calls or 0, f"{side}_usd": cost / COST_UNITS}
            if vendor is not None:
                found |= {"vendor_usd": vendor, "compared_usd": compared / COST_UNITS}
            sessions[source, session].update(found)
    return sessions


def _running_total(tasks: list[Row]) -> dict[str, float]:
    """The agent's last word on a session's cost, and ours for the tasks up to there."""
    found: dict[str, float] = {}
    if runs := [task for task in tasks if isinstance(task["own"], int | float)]:
        found["vendor_usd"] = sum(task["own"] for task in runs)
        found["compared_usd"] = sum(task["cost"] or 0 for task in runs) / COST_UNITS
    earlier = last = ours = 0.0
    current = False
    for task in tasks:
        ours += (task["cost"] or 0) / COST_UNITS
        if isinstance(total := task["total"], int | float):
            # A total that falls has begun again, in a resumed session.
            earlier, last, current = earlier + last * (total < last), total, True
        else:
            current &= task["account"] == names.EXPORT
        if current:
            found |= {"vendor_usd": earlier + last, "compared_usd": ours}
        if isinstance(task["metrics"], int | float):
            found["metrics_usd"] = task["metrics"]
    return found


def _tasks(work: Work) -> dict[tuple[str, str], list[Row]]:
    sessions = defaultdict(list)
    for task in work.db.records(
        f"SELECT source, session, {work.dimensions.of_place('user')} AS user, t.cost, "
        f"{attribute(names.SESSION_COST)} AS total, {attribute(names.METRICS_COST)} AS metrics, "
        f"{attribute(names.ACCOUNT)} AS account, {attribute(names.VENDOR_COST)} AS own "
        "FROM task_rows t CROSS JOIN spans s USING (id) "
        f"CROSS JOIN places USING (id) WHERE {work.within(ALWAYS).touching} ORDER BY t.start"
    ):
        sessions[task["source"], task["session"]].append(task)
    return sessions


def _figures(sessions: Iterable[Row]) -> Row:
    sums: Counter[str] = Counter()
    for session in sessions:
        sums.update(
            {c.key: session[c.key] for c in (*_CALLS, *_COSTS, *_VENDOR) if c.key in session}
        )
    row: Row = {column.key: round(sums[column.key], 6) for column in (*_CALLS, *_COSTS)}
    if "vendor_usd" in sums:
        sums["difference_usd"] = sums["vendor_usd"] - sums["compared_usd"]
    row |= {c.key: round(sums[c.key], 6) + 0.0 if c.key in sums else None for c in _VENDOR}
    calls = sum(sums[column.key] for column in _CALLS)
    return row | {_SHARE.key: ratio(calls - sums["log_only_calls"], calls)}


def _missing(row: Row) -> tuple[float, ...]:
    gaps = (row[f"log_only_{unit}"] + row[f"export_only_{unit}"] for unit in ("usd", "calls"))
    return tuple(-gap for gap in gaps)


def build(work: Work, context: Context) -> Built:
    tasks, sessions, people = _tasks(work), list[Row](), defaultdict(list)
    for (source, session), calls in _calls(work).items():
        own = tasks[source, session]
        user = next((task["user"] for task in own if task["user"]), None)
        people[user].append(found := {**calls, **_running_total(own)})
        sessions.append({"session": session, "source": source, "user": user} | _figures([found]))
    persons = [{"user": user, "sessions": len(own)} | _figures(own) for user, own in people.items()]
    summary = _figures(session for own in people.values() for session in own)
    warmups = (event["attributes"] for event in work.events("agentic.warmup"))
    summary[_WARMUP.key] = sum(warmup.get("agentic.warmup.input_tokens", 0) for warmup in warmups)
    priced = [row for row in sessions if (row["vendor_usd"], row["metrics_usd"]) != (None, None)]
    priced.sort(key=lambda row: -abs(row["difference_usd"] or 0))
    by_person = _USER._replace(optional=False), Column("sessions", "Sessions"), *_GAPS
    sections: tuple[Section, ...] = (
        Figures("summary", "Summary", (*_GAPS, *_VENDOR, _WARMUP), summary),
        Table("people", "By person", by_person, sorted(persons, key=_missing)),
        Table("sessions", "By session", (*_SESSION, _USER, *_GAPS), sorted(sessions, key=_missing)),
        Table("costs", "Beside the agents' own cost", (*_SESSION, *_VENDOR), priced or None, _NOTE),
    )
    remarks = totals.remarks(work) + [_NO_EXPORT] * (summary[_SHARE.key] == 0)
    return report("coverage", work, sections, remarks)
