"""The findings of some work, each as a row with its words."""

from collections.abc import Container, Iterator

from otel_bridge.analysis.findings import DOLLARS, DURATION, FINDING, KIND
from otel_bridge.reports.advice import in_words, is_known
from otel_bridge.reports.amounts import stamp
from otel_bridge.reports.document import Row
from otel_bridge.reports.work import Work

_SPANS = "(SELECT * FROM spans JOIN (SELECT id AS place, project, repo FROM places) USING (place))"


def attribute(name: str) -> str:
    """The SQL for an attribute of a span."""
    return f"""json_extract(attributes, '$."{name}"')"""


def finding_rows(work: Work, kinds: Container[str]) -> Iterator[Row]:
    known = (event for event in work.events(FINDING) if is_known(event["attributes"]))
    events = [event for event in known if event["attributes"][KIND] in kinds]
    found = work.db.function({event["id"] for event in events}.__contains__)
    about = "x.id, printf('%016x', span_id) AS span_id, x.start, x.outcome, project, repo"
    on = {span["id"]: span for span in work.select(about, _SPANS, f"{found}(x.id)")}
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
            "tool": finding.get(f"{FINDING}.tool"),
            "outcome": span["outcome"],
            "estimated_cost_usd": finding.get(DOLLARS),
            "duration_ms": finding.get(DURATION),
            "evidence": f"{evidence}.",
            "advice": advice,
        }
