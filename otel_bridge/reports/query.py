"""The chosen tasks, listed or totalled."""

from collections.abc import Sequence

from msgspec.structs import replace

from otel_bridge.errors import SettingsError
from otel_bridge.reports import totals
from otel_bridge.reports.document import Table
from otel_bridge.reports.filters import DIMENSIONS
from otel_bridge.reports.groups import groups
from otel_bridge.reports.kinds import Built, report
from otel_bridge.reports.topics import agents, failures, tasks
from otel_bridge.reports.words import counted
from otel_bridge.reports.work import Work

# Short names for --sort, and the keys that they stand for: the first that the rows have.
_SORTS = {
    "cost": ("estimated_cost_usd",),
    "duration": ("duration_ms", "total_duration_ms"),
    "errors": ("errors", "failed", "count"),
    **dict.fromkeys(("time", "date", "start", "started"), ("started", "day", "week", "month")),
}


def _table(work: Work, by: Sequence[str]) -> Table:
    if not by:
        return tasks.table(work)
    if "pattern" in by:
        if len(by) > 1:
            raise SettingsError("--by: pattern cannot be combined with another dimension")
        return failures.analysis(work)
    if list(by) == ["agent"]:
        return agents.usage(work)
    for name in (n for n in by if n not in DIMENSIONS and not work.dimensions.of_place(n)):
        if work.total["tasks"] and not work.dimensions.has(name, work.touching):
            choices = ", ".join((*DIMENSIONS, "pattern", *sorted(work.dimensions.labels)))
            raise SettingsError(
                f"--by: no chosen task has the label or attribute {name!r} at --content "
                f"{work.content}; use another, or any of {choices}"
            )
    return groups(work, by)


def _sorted(table: Table, order: str, by: Sequence[str]) -> Table:
    """Amounts and times go from the largest and names from A, unless :asc or :desc follows."""
    word, _, way = order.strip().removeprefix("-").partition(":")
    way = "desc" if order.startswith("-") else way.lower()
    if not table.rows:
        return table
    keys = [k for k in table.rows[0] if not any(isinstance(r[k], list) for r in table.rows)]
    key = next((key for key in (word, *_SORTS.get(word.lower(), ())) if key in keys), None)
    if key is None or way not in ("", "asc", "desc"):
        choices = ", ".join(dict.fromkeys([*(s for s in _SORTS if {*_SORTS[s]} & {*keys}), *keys]))
        raise SettingsError(f"--sort: {order!r} is not one of {choices}, with :asc or :desc")
    known = [row for row in table.rows if row[key] is not None]
    is_name = key not in _SORTS["time"] and any(isinstance(row[key], str) for row in known)
    known.sort(key=lambda row: row[key], reverse=way == "desc" if way else not is_name)
    rows = known + [row for row in table.rows if row[key] is None]
    # All the work that is in no group of spans would otherwise outrank the groups.
    if "runs" in keys and {*by} <= {*keys}:
        rows.sort(key=lambda row: all(row[name] is None for name in by))
    return replace(table, rows=rows)


def query(work: Work, by: Sequence[str], order: str | None, limit: int | None) -> Built:
    table, remarks = _table(work, by), totals.remarks(work)
    table = _sorted(table, order, by) if order else table
    # An answer is always a list, so that scripts need no special case for no match.
    rows = table.rows or []
    table.rows = rows[:limit]
    if left := len(rows) - len(table.rows):
        remarks.append(f"--limit leaves out {counted(left, 'rows')}. The summary is of all.")
    return report("query", work, [totals.summary(work), table], remarks, "Query")
