"""What the page's bar charts show. Its style sheet scales the bars."""

from typing import NamedTuple

from otel_bridge.reports.document import Report, Table, Unit
from otel_bridge.reports.timeline import Period
from otel_bridge.reports.words import NONE, plain, shown


class Series(NamedTuple):
    key: str
    title: str
    colour: str


class Bar(NamedTuple):
    hour: int
    tip: str
    # One for each series.
    amounts: list[float]


class Chart(NamedTuple):
    title: str
    unit: Unit
    series: list[Series]
    bars: list[Bar]
    ends: tuple[str, str]

    @property
    def top(self) -> float:
        top = max(sum(bar.amounts) for bar in self.bars)
        return round(top) if self.unit == "count" else top


class Ranking(NamedTuple):
    """Bars that lie on their side: each a name, an amount, and a length up to 100."""

    title: str
    bars: list[tuple[str, str, float]]


def _outcomes(things: str, good: str = "succeeded", bad: str = "failed") -> tuple[Series, ...]:
    return (
        Series(f"{things}.success", good, "main"),
        Series(f"{things}.other", "other", "quiet"),
        Series(f"{things}.failed", bad, "bad"),
    )


_TOKENS = (
    Series("tokens.cached", "cache read", "pale"),
    Series("tokens.fresh", "other input", "model"),
    Series("tokens.output", "output", "agent"),
)
_CHARTS: dict[str, tuple[str, Unit, tuple[Series, ...]]] = {
    "tasks": ("Tasks", "count", _outcomes("tasks")),
    "cost": ("Estimated cost", "usd", (Series("cost", "at list prices", "tool"),)),
    "tokens": ("Tokens", "tokens", _TOKENS),
    "tools": ("Tool calls", "count", _outcomes("tools")),
    "dispatches": ("Dispatch attempts", "count", _outcomes("dispatches")),
    "turns": ("Coordinator turns", "count", _outcomes("turns", "floor met", "below floor")),
    "skills": ("Skill runs", "count", _outcomes("skills")),
}
_PREFERRED = {
    "usage": ("cost", "tokens", "tools", "tasks"),
    "budget": ("cost", "tasks"),
    "agents": ("tasks", "dispatches", "tokens", "tools"),
    "delegation": ("turns", "dispatches", "tasks"),
    "skills": ("skills", "tasks"),
}
_RANKED = {"projects": "project", "models": "model"}
_MOST_RANKED = 7
_OTHERWISE = ("tasks", "cost", "tokens", "dispatches", "tools")


def _amount(amount: float, unit: Unit) -> str:
    return shown(round(amount) if unit == "count" else amount, unit)


def _chart(name: str, per: str, periods: list[Period]) -> Chart | None:
    title, unit, possible = _CHARTS[name]
    series = [s for s in possible if any(period.amounts.get(s.key) for period in periods)]
    if not series:
        return None
    bars = []
    for period in periods:
        amounts = [round(period.amounts.get(one.key, 0), 6) for one in series]
        parts = (
            f"{_amount(n, unit)} {one.title}" for one, n in zip(series, amounts, strict=True) if n
        )
        bars.append(Bar(period.hour, f"{period.label}: {', '.join(parts)}", amounts))
    return Chart(f"{title} by {per}", unit, series, bars, (periods[0].label, periods[-1].label))


def charts(kind: str, per: str, periods: list[Period]) -> list[Chart]:
    """The three that suit a kind of report best, out of those that the logs have data for."""
    drawn = (_chart(name, per, periods) for name in _PREFERRED.get(kind, _OTHERWISE))
    return [chart for chart in drawn if chart][:3]


def _ranking(table: Table, name: str) -> Ranking:
    rows = (row for row in table.rows or () if row["estimated_cost_usd"])
    costs = [(plain(row[name] or NONE, 80), row["estimated_cost_usd"]) for row in rows]
    if len(costs) > _MOST_RANKED:
        rest = costs[_MOST_RANKED - 1 :]
        costs[_MOST_RANKED - 1 :] = [(f"{len(rest):,} others", sum(cost for _, cost in rest))]
    top = max((cost for _, cost in costs), default=0)
    bars = [(label, shown(cost, "usd"), round(cost / top * 100, 2)) for label, cost in costs]
    return Ranking(f"Estimated cost by {name}", bars)


def rankings(report: Report) -> list[Ranking]:
    tables = {s.key: s for s in report.sections if isinstance(s, Table) and report.kind == "usage"}
    drawn = (_ranking(tables[key], name) for key, name in _RANKED.items() if key in tables)
    return [ranking for ranking in drawn if ranking.bars]
