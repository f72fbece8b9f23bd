"""The geometry of the page's stacked bar charts, in a box 100 high with a bar every 10."""

import math
import re
from typing import NamedTuple

from otel_bridge.reports.document import Report, Table, Unit
from otel_bridge.reports.timeline import Period
from otel_bridge.reports.words import NONE, plain, shown


class Series(NamedTuple):
    key: str
    title: str
    colour: str


class Block(NamedTuple):
    colour: str
    y: float
    height: float


class Bar(NamedTuple):
    tip: str
    blocks: list[Block]


class Chart(NamedTuple):
    title: str
    series: list[Series]
    bars: list[Bar]
    ticks: list[str]
    ends: tuple[str, str]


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
_ZERO_DECIMALS = re.compile(r"\.0+(?!\d)")
_RANKED = {"projects": "project", "models": "model"}
_MOST_RANKED = 7
_OTHERWISE = ("tasks", "cost", "tokens", "dispatches", "tools")


def _ceiling(peak: float, unit: Unit) -> float:
    """A round number above the peak, whose half is round too."""
    peak = max(peak, 0.02 if unit == "usd" else 2)
    power = 10.0 ** math.floor(math.log10(peak))
    steps = (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10) if peak >= 10 else (1, 2, 4, 6, 8, 10)
    return next(step * power for step in steps if step * power >= peak)


def _amount(amount: float, unit: Unit) -> str:
    return shown(round(amount) if unit == "count" else amount, unit)


def _chart(name: str, per: str, periods: list[Period]) -> Chart | None:
    title, unit, possible = _CHARTS[name]
    series = [s for s in possible if any(period.amounts.get(s.key) for period in periods)]
    if not series:
        return None
    top = _ceiling(max(sum(p.amounts.get(s.key, 0) for s in series) for p in periods), unit)
    bars = []
    for period in periods:
        blocks, parts, y = [], [], 100.0
        for one in series:
            if amount := period.amounts.get(one.key, 0):
                # A single failure among thousands must still be visible.
                height = max(amount / top * 100, 1.5 if one.colour == "bad" or y == 100 else 0)
                y -= height
                blocks.append(Block(one.colour, round(y, 2), round(height, 2)))
                parts.append(f"{_amount(amount, unit)} {one.title}")
        bars.append(Bar(f"{period.label}: {', '.join(parts)}", blocks))
    ticks = [_ZERO_DECIMALS.sub("", _amount(tick, unit)) for tick in (top, top / 2)]
    return Chart(f"{title} by {per}", series, bars, ticks, (periods[0].label, periods[-1].label))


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
