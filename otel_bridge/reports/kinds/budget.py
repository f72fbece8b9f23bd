"""One calendar month's spending against the config's [budget] table."""

from calendar import monthrange
from collections import Counter
from collections.abc import Iterator

from otel_bridge.analysis.budget import EACH, Budget, parse
from otel_bridge.history.derived import COST_UNITS
from otel_bridge.model import DAY
from otel_bridge.reports import totals
from otel_bridge.reports.amounts import ratio
from otel_bridge.reports.calendar import Window
from otel_bridge.reports.document import Column, Figures, Report, Row, Section, Table
from otel_bridge.reports.filters import LABEL, OF_PLACE
from otel_bridge.reports.kinds import Built, Context
from otel_bridge.reports.words import shown
from otel_bridge.reports.work import Work

_SPENT = Column("estimated_cost_usd", "Spent", "usd")
_PROJECTED = Column("projected_usd", "Projected", "usd")
_LIMIT = Column("monthly_usd", "Limit", "usd", absent="not set")
_STATUS = Column("status", "Status", "status", absent="no limit")
_COLUMNS = (
    *(Column("scope", "Budget", "name"), Column("name", "For", "name", absent="everyone")),
    *(_SPENT, _LIMIT, Column("used", "Used", "rate", absent=""), _PROJECTED, _STATUS),
)
_ORDER = ("over", "near", "ok", None)


def _standing(units: int, limit: float | None, pace: float, near: float) -> Row:
    spent, status = units / COST_UNITS, None
    if limit is not None:
        close = spent > 0 and (spent >= near * limit or spent * pace > limit)
        status = "over" if spent > limit else "near" if close else "ok"
    return {
        "estimated_cost_usd": round(spent, 6),
        "monthly_usd": limit,
        "used": ratio(spent, limit),
        "projected_usd": round(spent * pace, 6),
        "status": status,
    }


def _spent_by(work: Work, scope: str) -> Counter[str | None]:
    groups = work.sums(scope if scope in ("user", *OF_PLACE) else LABEL + scope)
    return Counter({sums["group"][0]: round(sums["cost"] or 0) for sums in groups})


def _rows(budget: Budget, spent: dict[str, Counter[str | None]], pace: float) -> Iterator[Row]:
    for scope, limits in budget.limits.items():
        for name in sorted(filter(None, {*limits, *spent[scope]} - {EACH})):
            if (limit := budget.limit(scope, name)) is not None:
                standing = _standing(spent[scope][name], limit, pace, budget.near)
                yield {"scope": scope, "name": name, **standing}


def build(work: Work, context: Context) -> Built:
    """The month is the present one, or that of --until."""
    budget, calendar = parse(context.budget), work.calendar
    moment = min(context.as_of or context.now, context.now)
    first = calendar.local(moment).date().replace(day=1)
    month = calendar.window(first, monthrange(first.year, first.month)[1])
    so_far = work.within(Window(month.since, min(month.until, work.window.until)))
    spent = {scope: _spent_by(so_far, scope) for scope in budget.limits}
    # The first hours of a month say too little about the rest.
    pace = (month.until - month.since) / max(moment + 1 - month.since, DAY)
    overall = _standing(so_far.total["cost"] or 0, budget.overall, pace, budget.near)
    rows = [{"scope": "overall", "name": None, **overall}] if budget.overall is not None else []
    rows += _rows(budget, spent, pace)
    rows.sort(key=lambda row: (_ORDER.index(row["status"]), -(row["used"] or 0)))

    remarks = totals.remarks(so_far)
    if not so_far.total["tasks"]:
        remarks.append("No task began in this month. --until DATE gives an earlier month.")
    if not budget:
        remarks.append("Set limits in the [budget] table of otel-bridge.toml.")
    if work.window.since:
        remarks.append("A budget is for a whole month, so --since has no effect.")
    for scope in budget.limits:
        if nobodys := spent[scope][None]:
            amount = shown(nobodys / COST_UNITS, "usd")
            remarks.append(f"{amount} was spent by work with no {scope}, and is in no such budget.")
    values = {"month": calendar.dates(moment).month, **totals.figures(so_far.total), **overall}
    of_all = _LIMIT._replace(title="Overall limit"), _STATUS._replace(title="Overall status")
    columns = Column("month", "Month", "name"), _SPENT, _PROJECTED, *of_all
    note = "The projection supposes that the month goes on as it has so far."
    near = f"Near: {budget.near:.0%} of the limit is spent, or the projection is over it."
    sections: list[Section] = [
        Figures("summary", "Summary", columns, values, note),
        Table("budgets", "Budgets", _COLUMNS, rows, near if rows else ""),
    ]
    days = first.isoformat(), calendar.dates(moment).day
    report = Report("budget", "Budget report", *days, sections, remarks, calendar.zone)
    return Built(report, so_far, span=(month.since, month.until - 1))
