"""The findings, ranked by the dollars and the time at stake, with what to do about each."""

from collections import defaultdict
from collections.abc import Iterator

from otel_bridge.analysis.findings import DOLLARS, DURATION, FINDING, KIND
from otel_bridge.analysis.time_split import PARTS, number
from otel_bridge.reports import totals
from otel_bridge.reports.amounts import stamp
from otel_bridge.reports.document import Column, Figures, Report, Row, Table
from otel_bridge.reports.kinds import Built, Context
from otel_bridge.reports.why import in_words, is_known
from otel_bridge.reports.work import Work

_STAKES = (
    Column("estimated_cost_usd", "Dollars at stake", "usd", absent="-"),
    Column("duration_ms", "Time at stake", "ms", absent="-"),
)
_KIND, _COUNT = Column("kind", "Kind", "name"), Column("findings", "Findings")
_BY_CAUSE = (
    *(_KIND, Column("cause", "Cause", "name", absent="-"), _COUNT, *_STAKES),
    Column("advice", "What to do", "prose"),
)
_EACH = (
    *(Column("trace_id", "Trace", "trace"), Column("repo", "Repository", "name", optional=True)),
    *(_KIND, *_STAKES, Column("evidence", "What happened", "prose")),
    Column("advice", "What to do", "prose"),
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


def _rows(work: Work) -> Iterator[Row]:
    spans = (
        "(SELECT * FROM spans JOIN (SELECT id AS place, project, repo FROM places) USING (place))"
    )
    events = [event for event in work.events(FINDING) if is_known(event["attributes"])]
    found = work.db.function({event["id"] for event in events}.__contains__)
    about = "x.id, printf('%016x', span_id) AS span_id, x.start, project, repo"
    on = {span["id"]: span for span in work.select(about, spans, f"{found}(x.id)")}
    for event in events:
        finding, span = event["attributes"], on[event["id"]]
        evidence, advice = in_words(finding)
        yield {
            "trace_id": event["trace_id"],
            "span_id": span["span_id"],
            "started": stamp(span["start"]),
            "project": span["project"],
            "repo": span["repo"],
            "kind": finding[KIND],
            "cause": finding.get(f"{FINDING}.cause"),
            "estimated_cost_usd": finding.get(DOLLARS),
            "duration_ms": finding.get(DURATION),
            "evidence": f"{evidence}.",
            "advice": advice,
        }


def _summed(rows: list[Row]) -> Row:
    sums: Row = {"findings": len(rows)}
    for column in _STAKES:
        known = [row[column.key] for row in rows if row[column.key] is not None]
        sums[column.key] = round(sum(known), 8) if known or not rows else None
    return sums


def _ranked(rows: list[Row], *keys: str) -> list[Row]:
    return sorted(rows, key=lambda row: [-(row[key] or 0) for key in keys])


def build(work: Work, context: Context) -> Built:
    rows = list(_rows(work))
    time = dict.fromkeys((column.key for column in _TIME), 0.0)
    for root in work.spans("x.id = t.id"):
        time["inferred_ms"] += number(root["attributes"], "agentic.wait.inferred_ms")
        for part in PARTS:
            time[f"{part}_ms"] += number(root["attributes"], f"agentic.time.{part}_ms")
    stakes = [column.key for column in _STAKES]
    rows = _ranked(sorted(rows, key=lambda row: (row["trace_id"], row["span_id"])), *stakes)
    groups: defaultdict[tuple[str, str | None], list[Row]] = defaultdict(list)
    for row in rows:
        groups[row["kind"], row["cause"]].append(row)
    causes = [
        {"kind": kind, "cause": cause, **_summed(own), "advice": own[0]["advice"]}
        for (kind, cause), own in groups.items()
    ]
    spent = totals.figures(work.total)
    summary = _summed(rows) | {"tasks": spent["tasks"], "total_usd": spent["estimated_cost_usd"]}
    headline = (Column("tasks", "Tasks"), Column("total_usd", "Estimated cost", "usd"), _COUNT)
    slow = _ranked([row for row in rows if row["duration_ms"]], "duration_ms")
    sections: list[Figures | Table] = [
        Figures("summary", "Summary", (*headline, *_STAKES), summary, _ESTIMATES),
        Table("causes", "Findings by cause", _BY_CAUSE, _ranked(causes, *stakes)),
        Table("findings", "Findings by dollars", _EACH, rows),
        Table("findings_by_time", "Findings by time", _EACH, slow),
        Figures("time", "Where the time went", _TIME, {k: round(v, 3) for k, v in time.items()}),
    ]
    days = work.days()
    return Built(Report("waste", "Waste report", *days, sections, zone=work.calendar.zone))
