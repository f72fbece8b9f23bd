"""Whether the work kept to the budgets and service levels that the config sets."""

from collections.abc import Iterator

from otel_bridge.analysis.budget import parse
from otel_bridge.reports.document import Row
from otel_bridge.reports.filters import OF_PLACE
from otel_bridge.reports.kinds import Built, Context, build
from otel_bridge.reports.words import shown
from otel_bridge.reports.work import Work


def unchecked(work: Work, context: Context) -> Iterator[str]:
    """A limit on a label that no work has can never be missed, and is most likely misspelt."""
    scopes = parse(context.budget).limits.keys() - {*OF_PLACE, "service.name"}
    labels = work.dimensions.labels if scopes else ()
    for scope in sorted(scopes - {key.replace("user.name", "user") for key in labels}):
        yield f"[budget] {scope}: no work has a {scope}, so these limits were not checked."


def missed(work: Work, context: Context, built: Built) -> Iterator[str]:
    """A sentence for each that it did not. `built` is a report that need not be built again."""

    def rows(kind: str, key: str) -> list[Row]:
        report = (built if built.report.kind == kind else build(kind, work, context)).report
        return report.to_dict()[key] or []

    for row in rows("budget", "budgets") if context.budget else ():
        if row["status"] == "over":
            whose = f"of {row['scope']} {row['name']}" if row["name"] else "for everyone"
            spent, limit = (shown(row[key], "usd") for key in ("estimated_cost_usd", "monthly_usd"))
            yield f"Missed: the budget {whose} is {limit}, and {spent} is spent."
    for row in rows("weekly", "slos") if context.targets else ():
        if row["status"] == "missed":
            actual, target = (shown(row[key], row["unit"]) for key in ("actual", "target"))
            yield f"Missed: {row['objective']} must be {row['bound']} {target}, and is {actual}."
