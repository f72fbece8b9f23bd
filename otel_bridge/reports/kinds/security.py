"""Secrets that agents saw, sensitive files and risky commands, and how freely the agents acted."""

from collections import Counter

from otel_bridge.analysis.findings import RISKS
from otel_bridge.model.actions import PERMISSION_MODE
from otel_bridge.reports.document import TRACE, Column, Figures, Row, Table
from otel_bridge.reports.findings import attribute, finding_rows
from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.work import Work

_TASKS, _MODE = Column("tasks", "Tasks"), Column("permission_mode", "Permission mode", "name")
_HEADLINE = (
    *(_TASKS, Column("secret_seen", "Secrets seen"), Column("sensitive_file", "Sensitive files")),
    Column("risky_command", "Risky commands"),
)
_KIND, _COUNT = Column("kind", "Kind", "name"), Column("findings", "Findings")
_PROSE = Column("causes", "Which", "prose"), Column("advice", "What to do", "prose")
_BY_KIND = (_KIND, _COUNT, _TASKS, *_PROSE)
_EACH = (
    *(Column("started", "When", "time"), TRACE),
    Column("repo", "Repository", "name", optional=True),
    *(_KIND, Column("cause", "Which", "name"), Column("tool", "Tool", "name", absent="(prompt)")),
    Column("outcome", "Outcome", "status"),
)
_NOTE = "Only known shapes, file names and commands are looked for, so none found is no guarantee."


def _of_kind(kind: str, rows: list[Row]) -> Row:
    return {
        "kind": kind,
        "findings": len(rows),
        "tasks": len({row["trace_id"] for row in rows}),
        "causes": dict(Counter(row["cause"] for row in rows).most_common()),
        "advice": rows[0]["advice"],
    }


def build(work: Work, context: Context) -> Built:
    rows = sorted(finding_rows(work, RISKS), key=lambda row: row["started"] or "", reverse=True)
    by_kind = {kind: [row for row in rows if row["kind"] == kind] for kind in RISKS}
    mode = f"{attribute(PERMISSION_MODE)} AS permission_mode"
    order = "GROUP BY 1 ORDER BY 2 DESC, 1"
    modes = work.select(f"{mode}, count(*) AS tasks", "spans", "x.id = t.id", order)
    summary = {"tasks": sum(row["tasks"] for row in modes)}
    summary |= {kind: len(own) for kind, own in by_kind.items()}
    sections: list[Figures | Table] = [
        Figures("summary", "Summary", _HEADLINE, summary, _NOTE),
        Table("kinds", "What to do", _BY_KIND, [_of_kind(*k) for k in by_kind.items() if k[1]]),
        Table("findings", "Findings, newest first", _EACH, rows),
        Table("permission_modes", "Permission modes", (_MODE, _TASKS), modes),
    ]
    return report("security", work, sections)
