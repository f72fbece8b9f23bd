"""What was used and what it cost. Made from facts alone, so it is quick on any history."""

from otel_bridge.reports.document import Column, Figures, Report, Section
from otel_bridge.reports.groups import Groups
from otel_bridge.reports.highlights import KEPT, Highlights
from otel_bridge.reports.kinds import Built, Context
from otel_bridge.reports.timeline import Timeline
from otel_bridge.reports.topics import adoption, pull_requests
from otel_bridge.reports.totals import Totals
from otel_bridge.reports.work import Work

_COLUMNS = (
    Column("model_calls", "Model calls"),
    Column("tool_calls", "Tool calls"),
    Column("tool_failure_rate", "Tool error rate", "rate"),
    Column("input_tokens", "Input tokens"),
    Column("output_tokens", "Output tokens"),
    Column("cache_share", "Cache share", "rate"),
    Column("estimated_cost_usd", "Estimated cost", "usd"),
    Column("estimated_lines_added", "Lines added", "estimate"),
)
_NOTE = "Lines added is an estimate: the size of what edits and writes put in, not a diff."


def build(work: Work, context: Context) -> Built:
    totals, projects, days = Totals(), Groups(["project"], work), Groups(["day"], work)
    timeline, highlights = Timeline(work.calendar, by_hour=False), Highlights(of_all=False)
    for place, facts in work.facts(by=["project"]):
        totals.add(facts)
        projects.add(place, facts)
        days.add(place, facts)
        if context.drawn:
            timeline.add_facts(facts)
    for view in work.notable(KEPT) if context.drawn else ():
        highlights.add(view, view.row())
    by_day = days.table("days")
    by_day.rows = sorted(by_day.rows or (), key=lambda row: row["day"] or "", reverse=True)
    sections: list[Section] = [
        Figures("summary", "Summary", _COLUMNS, totals.values(), _NOTE),
        totals.by_model(),
        projects.table("projects"),
        by_day,
        pull_requests.table(work.headlines()),
        *adoption.tables(totals),
    ]
    period, zone = totals.days(work.calendar), work.calendar.zone
    report = Report("usage", "Usage report", *period, sections, totals.remarks(), zone)
    return Built(report, timeline, highlights)
