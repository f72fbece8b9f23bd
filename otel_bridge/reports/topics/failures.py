"""Failures, grouped by what failed and how."""

from collections import Counter

from otel_bridge.analysis.figures import total_of
from otel_bridge.reports.amounts import grouped, ranked
from otel_bridge.reports.document import Column, Row, Table
from otel_bridge.reports.filters import matcher
from otel_bridge.reports.work import Work

PATTERN, ROLE = Column("pattern", "Failure", "name"), Column("role", "In", "name")
TRACES = Column("trace_ids", "Traces", "traces")
_COLUMNS = (
    *(PATTERN, ROLE, Column("count", "Count"), Column("evidence", "Evidence", "status")),
    *(Column("recovered", "Recovered"), Column("escalated", "Escalated", optional=True)),
    *(Column("agents", "Agents", "names"), TRACES),
    Column("summary", "Often", "prose", optional=True),
)
_NOTE = (
    "Once is noise, twice is suspicious, three times is a pattern. Recovered: the same tool, "
    'agent or dispatch succeeded later in the task. query --pattern "FAILURE" lists its tasks.'
)
# A filter on one of these also passes over the other failures of the tasks that it keeps.
_NARROWED_BY = {"tool": "x.name"} | {k: k for k in ("agent", "pattern", "command", "error_class")}


def _row(found: list[Row], with_text: bool) -> Row:
    def commonest(key: str) -> list[str]:
        return [value for value, _ in ranked(Counter(one[key] for one in found if one[key]))]

    summary = next(iter(commonest("summary")), None) if with_text else None
    repeated = [one["summary"] for one in found].count(summary) > 1
    return {
        **{key: found[0][key] for key in ("pattern", "role", "name")},
        **{k: next(iter(commonest(k)), None) for k in ("error_type", "error_class", "command")},
        "count": len(found),
        "evidence": ("noise", "suspicious", "pattern")[min(len(found), 3) - 1],
        **{key: total_of(one[key] for one in found) for key in ("recovered", "escalated")},
        "agents": commonest("agent"),
        "trace_ids": [trace for trace, _ in ranked({one["trace"]: one["start"] for one in found})],
        "summary": summary if repeated else None,
    }


def analysis(work: Work) -> Table:
    where = ["NOT echo"] + [
        f"{work.db.function(matcher(name, work.filters[name]))}({column})"
        for name, column in _NARROWED_BY.items()
        if name in work.filters
    ]
    columns = f"x.*, {work.dimensions.trace} AS trace, start"
    found = grouped(work.select(columns, "failures", " AND ".join(where)), "role", "pattern")
    rows = [_row(found[key], work.content != "none") for key in sorted(found)]
    rows.sort(key=lambda row: -row["count"])
    judged = rows or work.select("1", where="errors NOT NULL", rest="LIMIT 1")
    return Table("failures", "Failure analysis", _COLUMNS, rows if judged else None, _NOTE)
