"""What was used and what it cost."""

from otel_bridge.reports import pull_requests, totals
from otel_bridge.reports.document import Column, Figures, Section
from otel_bridge.reports.groups import groups
from otel_bridge.reports.kinds import Built, Context, report
from otel_bridge.reports.topics import adoption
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
    days = groups(work, ["day"], "days")
    days.rows = sorted(days.rows or (), key=lambda row: row["day"] or "", reverse=True)
    sections: tuple[Section, ...] = (
        Figures("summary", "Summary", _COLUMNS, totals.figures(work.total), _NOTE),
        *(totals.by_model(work), groups(work, ["project"], "projects"), days),
        *(pull_requests.table(work.db, work.begun), *adoption.tables(work)),
    )
    return report("usage", work, sections, totals.remarks(work))
