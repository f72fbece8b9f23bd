"""The kinds of panel that the dashboards use, and their links to traces and logs."""

import json
import re
from urllib.parse import quote

from grafana_foundation_sdk.builders import bargauge, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models.dashboard import (
    DashboardLinkType,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
)

PROMETHEUS = common.DataSourceRef(type_val="prometheus", uid="${prometheus}")
# The value of a filter that is set to All.
ALL = ".*"
NEUTRAL = (Threshold(color="blue"),)
AGENT_ATTRIBUTES = (
    "span.gen_ai.agent.name",
    "span.gen_ai.workflow.name",
    "span.agentic.stage.agent",
)
# Where a task's span has what the filters choose.
_TASK_ATTRIBUTES = {
    "team": "resource.team",
    "user": "resource.user.name",
    "source": "span.otel_bridge.source",
    "repo": "span.vcs.repository.name",
    "project": "span.agentic.project",
}


def _explore(title: str, source: str, query: dict[str, str]) -> dashboard.DashboardLink:
    uid = f"${{{source}:percentencode}}"
    pane = {
        "datasource": uid,
        "queries": [{"refId": "A", "datasource": {"type": source, "uid": uid}, **query}],
        "range": {"from": "${__from}", "to": "${__to}"},
    }
    # Grafana fills in ${...} first, so those parts must stay readable to it.
    parts = re.split(r"(\$\{[^}]+\})", json.dumps({"a": pane}, separators=(",", ":")))
    panes = "".join(part if part.startswith("${") else quote(part, safe="") for part in parts)
    link = dashboard.DashboardLink(title).type(DashboardLinkType.LINK)
    return link.url(f"/explore?schemaVersion=1&panes={panes}")


def pattern(name: str) -> dashboard.ConstantVariable:
    """A filter's choices for a link, which can then be percent-encoded as one text.

    Between \\Q and \\E a name such as c++ is no pattern. Grafana's regex format would add single
    backslashes, but the query's string and the JSON around it each need them doubled.
    """
    begin, end = "\\" * 4 + "Q", "\\" * 4 + "E"
    value = f"{begin}${{{name}:join:{end}|{begin}}}{end}"
    return dashboard.ConstantVariable(f"{name}_pattern").value(value)


def _chosen(name: str) -> str:
    return f'"${{{name}_pattern:percentencode}}"'


def traces(title: str, *alternatives: str) -> dashboard.DashboardLink:
    """A link to the traces that pass the dashboard's filters and have a span as described."""

    def passes(name: str, *attributes: str) -> str:
        # In TraceQL no pattern matches a missing attribute, so "unknown" and All let anything by.
        subjects = *attributes, '"unknown"', f'"{ALL}"'
        return "(" + " || ".join(f"{subject}=~{_chosen(name)}" for subject in subjects) + ")"

    task = " && ".join(passes(*each) for each in _TASK_ATTRIBUTES.items())
    agent = f"span.agentic.span.role!=nil && {passes('agent', *AGENT_ATTRIBUTES)}"
    wanted = " || ".join(f"{{ {condition} }}" for condition in alternatives)
    query = f"({wanted}) && {{ {task} }} && {{ {agent} }}"
    return _explore(title, "tempo", {"queryType": "traceql", "query": query})


def logs(title: str, event: str) -> dashboard.DashboardLink:
    """A link to log records. They name no agent, so that filter is left out."""
    fields = {n: a.partition(".")[2].replace(".", "_") for n, a in _TASK_ATTRIBUTES.items()}
    filters = "".join(f" | {f}=~{_chosen(n)} or every=~{_chosen(n)}" for n, f in fields.items())
    # LogQL compares only labels, so the value of All is made one.
    query = f'{{service_name=~".+"}} | event_name="{event}" | label_format every="{ALL}"{filters}'
    return _explore(title, "loki", {"expr": query})


def clicked(label: str) -> str:
    """In a link, the value that a label has on the bar that was clicked."""
    return f'"${{__field.labels.{label}:percentencode}}"'


def tasks_of(label: str) -> dashboard.DashboardLink:
    """A link to the tasks behind the bar that was clicked. Those behind "unknown" lack the name."""
    attribute = _TASK_ATTRIBUTES[label]
    unnamed = f'span.agentic.span.role="task" && {attribute}=nil && {clicked(label)}="unknown"'
    return traces(f"This {label}'s traces", f"{attribute}={clicked(label)}", unnamed)


def _panel(panel, title, unit, about, link):
    panel.title(title).datasource(PROMETHEUS).unit(unit)
    if about:
        panel.description(about)
    return panel.data_links([link]) if link else panel


def _last_value() -> options.ReduceDataOptions:
    return options.ReduceDataOptions().calcs(["lastNotNull"])


def _steps(steps) -> dashboard.ThresholdsConfig:
    return dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(list(steps))


def number(title, query, unit="short", *, about="", link=None, colors=NEUTRAL) -> stat.Panel:
    """One figure for the whole range."""
    return (
        _panel(stat.Panel(), title, unit, about, link)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
        .reduce_options(_last_value())
        .graph_mode(common.BigValueGraphMode.NONE)
        .thresholds(_steps(colors))
        .span(4)
        .height(4)
    )


def ranking(title, query, label, unit="short", *, about="", link=None) -> bargauge.Panel:
    """A bar for each value of a label, over the whole range."""
    return (
        _panel(bargauge.Panel(), title, unit, about, link)
        .with_target(prometheus.Dataquery().ref_id("A").expr(query).instant())
        # A legend would be hidden when there is only one bar.
        .display_name(f"${{__field.labels.{label}}}")
        .reduce_options(_last_value())
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .thresholds(_steps(NEUTRAL))
        .min(0)
        .span(8)
        .height(9)
    )


def _chart(title, queries, unit, about, link) -> timeseries.Panel:
    panel = _panel(timeseries.Panel(), title, unit, about, link)
    for ref, (legend, query) in zip("ABCD", queries.items(), strict=False):
        target = prometheus.Dataquery().ref_id(ref).expr(query).legend_format(legend).range()
        panel.with_target(target)
    return (
        panel.legend(
            options.VizLegendOptions()
            .show_legend(True)
            .display_mode(common.LegendDisplayMode.LIST)
            .placement(common.LegendPlacement.BOTTOM)
        )
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        # A quarter comes out as a bar a day.
        .max_data_points(100)
        .interval("1m")
        .min(0)
        .span(12)
        .height(8)
    )


def amounts(title, query, label, unit="short", *, about="", link=None) -> timeseries.Panel:
    """Stacked bars, each the amount of the step that starts at its time."""
    return (
        _chart(title, {f"{{{{{label}}}}}": query}, unit, about, link)
        .draw_style(common.GraphDrawStyle.BARS)
        .bar_alignment(common.BarAlignment.AFTER)
        .fill_opacity(80)
        .stacking(options.StackingConfig().mode(common.StackingMode.NORMAL))
    )


def trend(title, queries, unit, *, about="", link=None) -> timeseries.Panel:
    """Lines by legend, for figures that do not add up. Points show the days that stand alone."""
    return _chart(title, queries, unit, about, link).show_points(common.VisibilityMode.ALWAYS)
