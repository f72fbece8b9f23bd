"""Puts the panels into dashboards, with their filters, and writes those as JSON."""

import json

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardLinkType,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from grafana.boards import BOARDS, LINKS
from grafana.panels import ALL, PROMETHEUS, pattern
from grafana.queries import FILTERS, MACHINE_FILTERS, filtered

_TAG = "otel-bridge"
_SOURCES = ("prometheus", "tempo", "loki")
# Grafana Cloud keeps figures about itself in data sources of the same types.
_NOT_ITS_OWN = "/^(?!grafanacloud-.*(usage|ml-metrics|alert-state-history))/"


def _variable(label: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.title())
        .datasource(PROMETHEUS)
        .query(f"label_values({selector}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(ALL)
        .current(VariableOption(selected=True, text="All", value="$__all"))
    )


def _board(name: str, title: str, panels: list) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Dashboards").type(DashboardLinkType.DASHBOARDS).tags([_TAG])
    board = (
        dashboard.Dashboard(f"Agents: {title}")
        .uid(f"agentic-{name}")
        .tags([_TAG])
        # Grafana Cloud answers a query over 32 days of metrics, or 30 of logs.
        .time("now-30d", "now")
        .link(others.keep_time(True).include_vars(True))
    )
    # Every span has a duration, so that metric has every value of the filters.
    metric, filters, links = "agentic_duration_seconds", FILTERS, LINKS
    sources = _SOURCES
    if name == "fleet":
        sources = _SOURCES[:1]
        metric, filters, links = "otel_bridge_watch_heartbeat_seconds", MACHINE_FILTERS, ()
    for source in sources:
        variable = dashboard.DatasourceVariable(source).type(source).regex(_NOT_ITS_OWN)
        board.with_variable(variable.label(source.title()))
    for index, label in enumerate(filters):
        board.with_variable(_variable(label, f"{metric}{{{filtered(filters[:index])}}}"))
    for label in filters if links else ():
        board.with_variable(pattern(label))
    for link in links:
        board.link(link)
    for position, panel in enumerate(panels, 1):
        add = board.with_row if isinstance(panel, dashboard.Row) else board.with_panel
        add(panel.id(position))
    return board


def _json(board: dashboard.Dashboard) -> str:
    def without_placement(fields: dict) -> dict:
        # The SDK has no way to leave this unset, and it tucks every link away in a menu.
        return {key: value for key, value in fields.items() if value != "inControlsMenu"}

    model = json.loads(JSONEncoder().encode(board.build()), object_hook=without_placement)
    # A line for each panel keeps the files short, and a change to one panel to one line.
    panels = ",\n".join(json.dumps(panel, sort_keys=True) for panel in model.pop("panels"))
    return f'{json.dumps(model, sort_keys=True)[:-1]}, "panels": [\n{panels}\n]}}\n'


def rendered() -> dict[str, str]:
    """Each dashboard's JSON, by file name."""
    return {f"{board[0]}.json": _json(_board(*board)) for board in BOARDS}
