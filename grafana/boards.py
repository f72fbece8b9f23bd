"""The four dashboards."""

import json

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardLinkType,
    Threshold,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from grafana.panels import PROMETHEUS, amounts, clicked, logs, number, ranking, traces, trend
from grafana.queries import RANGE, STEP, duration_quantile, ratio, share, top, total

# The same limits as in collector-config/backends/alerts.yaml.
DISPATCH_SLO = 0.98
FALLBACK_LIMIT = 0.30

_TAG = "otel-bridge"
_USD = "currencyUSD"
_SHARE = "percentunit"
_FAILED = 'outcome="failed"'
_ENDED = 'outcome=~"success|failed"'
_ESTIMATE = "An estimate from list prices. Models without a price are left out."

_TASK = 'span.agentic.span.role="task"'
_DISPATCH = 'span.agentic.span.role="dispatch"'
_NAMED_AGENT = (
    f"(span.gen_ai.agent.name={clicked('agent')} || span.gen_ai.workflow.name={clicked('agent')}"
    f" || span.agentic.stage.agent={clicked('agent')})"
)
_FAILED_TASKS = traces("Failed tasks", f"{_TASK} && status=error")
_SLOW_TASKS = traces("Tasks over 10 min", f"{_TASK} && duration>10m")
_COSTLY_TASKS = traces("Tasks over $1", f"{_TASK} && span.agentic.cost.total_usd>1.0")
_FAILED_DISPATCHES = traces("Failed dispatches", f"{_DISPATCH} && status=error")
_OF_AGENT = traces("This agent's traces", _NAMED_AGENT)
_OF_PROJECT = traces("This project's traces", f"span.agentic.project={clicked('project')}")
_OF_MODEL = traces("This model's calls", f"span.gen_ai.request.model={clicked('model')}")
_OF_TOOL = f"span.gen_ai.tool.name={clicked('tool')}"


def _overview() -> list:
    return [
        number("Tasks", total("tasks"), link=traces("Tasks", _TASK)),
        number("Failed tasks", share("tasks", _FAILED), _SHARE, link=_FAILED_TASKS),
        number("Tokens", total("tokens")),
        number("Cost", total("cost_usd"), _USD, about=_ESTIMATE, link=_COSTLY_TASKS),
        number("Model calls", total("model_calls")),
        number("Tool calls", total("tool_calls")),
        amounts("Tasks by outcome", total("tasks", by="outcome", over=STEP), "outcome"),
        amounts("Tokens by source", total("tokens", by="source", over=STEP), "source"),
        ranking("Tasks by project", top(total("tasks", by="project")), "project", link=_OF_PROJECT),
        ranking(
            "Time by agent",
            top(total("duration_seconds", 'role=~"task|dispatch"', by="agent")),
            "agent",
            "s",
            about="A caller's time includes that of the agents it waited for.",
            link=_OF_AGENT,
        ),
        ranking(
            "Calls by tool",
            top(total("tool_calls", by="tool")),
            "tool",
            link=traces("This tool's calls", _OF_TOOL),
        ),
        trend(
            "Task duration",
            {
                "median": duration_quantile(0.5, "task", over=STEP),
                "95th percentile": duration_quantile(0.95, "task", over=STEP),
            },
            "s",
            about="Estimated from buckets, the last of which ends at four hours.",
            link=_SLOW_TASKS,
        ),
        amounts("Stages", total("stages", by="stage", over=STEP), "stage"),
    ]


def _cost() -> list:
    def cache_hits(**how) -> str:
        return share("tokens", 'type="cache_read"', 'type!="output"', **how)

    def cost_by(label, link) -> object:
        query = top(total("cost_usd", by=label))
        return ranking(f"Cost by {label}", query, label, _USD, about=_ESTIMATE, link=link)

    hits = "The share of input tokens that were read from the cache."
    return [
        number("Cost", total("cost_usd"), _USD, about=_ESTIMATE, link=_COSTLY_TASKS),
        number("Cost per task", ratio(total("cost_usd"), total("tasks")), _USD, about=_ESTIMATE),
        number(
            "Spent on failed runs",
            share("cost_usd", _FAILED),
            _SHARE,
            about="The share of the cost that went to a task or dispatch which failed.",
            link=_FAILED_TASKS,
        ),
        number("Tokens", total("tokens")),
        number("Cache hit rate", cache_hits(), _SHARE, about=hits),
        number(
            "Calls without a price",
            share("model_calls", 'priced="false"'),
            _SHARE,
            about="These calls' tokens are counted, but they add nothing to the cost.",
        ),
        amounts("Cost over time", total("cost_usd", by="model", over=STEP), "model", _USD),
        amounts(
            "Tokens by type",
            total("tokens", by="type", over=STEP),
            "type",
            about="The types do not overlap: input is what the cache neither read nor wrote.",
        ),
        cost_by("project", _OF_PROJECT),
        cost_by("agent", _OF_AGENT),
        cost_by("model", _OF_MODEL),
        trend(
            "Cache hit rate by model",
            {"{{model}}": cache_hits(by="model", over=STEP)},
            _SHARE,
            about=hits,
        ),
        amounts("Tokens by model", total("tokens", by="model", over=STEP), "model", link=_OF_MODEL),
    ]


def _reliability() -> list:
    return [
        number("Failed tasks", share("tasks", _FAILED), _SHARE, link=_FAILED_TASKS),
        number("Failed dispatches", share("dispatches", _FAILED), _SHARE, link=_FAILED_DISPATCHES),
        number("Failed tool calls", share("tool_calls", _FAILED), _SHARE),
        number(
            "Tasks with no known end",
            share("tasks", 'outcome="unknown"'),
            _SHARE,
            link=traces("Incomplete tasks", f"{_TASK} && span.otel_bridge.incomplete=true"),
        ),
        number("Errors", total("errors"), link=traces("Failed spans", "status=error")),
        number("Retries", total("retries")),
        amounts("Errors by role", total("errors", by="role", over=STEP), "role"),
        amounts("Retries by kind", total("retries", by="kind", over=STEP), "kind"),
        ranking(
            "Failed runs by agent",
            top(total("errors", 'role=~"task|dispatch"', by="agent")),
            "agent",
            link=traces("This agent's failures", f"{_NAMED_AGENT} && status=error"),
        ),
        ranking(
            "Failures by tool",
            top(total("tool_calls", _FAILED, by="tool")),
            "tool",
            link=traces("This tool's failures", f"{_OF_TOOL} && status=error"),
        ),
        ranking(
            "Errors by type",
            top(total("errors", by="error_type")),
            "error_type",
            link=traces("These errors", f"span.error.type={clicked('error_type')}"),
        ),
        ranking(
            "Failure rate by tool",
            top(share("tool_calls", _FAILED, by="tool")),
            "tool",
            _SHARE,
            link=traces("This tool's failures", f"{_OF_TOOL} && status=error"),
        ),
        ranking("Retries by agent", top(total("retries", by="agent")), "agent", link=_OF_AGENT),
        ranking(
            "Dispatch duration by agent, 95th percentile",
            top(duration_quantile(0.95, "dispatch", by="agent")),
            "agent",
            "s",
            link=_OF_AGENT,
        ),
    ]


def _orchestration() -> list:
    def success(over=RANGE) -> str:
        return share("dispatches", 'outcome="success"', _ENDED, over=over)

    def fallback_rate(**how) -> str:
        # Only audit ledgers record fallbacks, so other sources' dispatches would dilute the rate.
        return ratio(total("fallbacks", **how), total("dispatches", 'source="swarm"', **how))

    slo = f"Attempts that succeeded, of those that succeeded or failed. Aim: {DISPATCH_SLO:.0%}."
    fallbacks = f"Fallbacks per dispatch in swarm audit ledgers. Limit: {FALLBACK_LIMIT:.0%}."
    width = "Tasks and dispatches that delegated, by the most agents that they ran at once."
    return [
        number("Dispatches", total("dispatches"), link=traces("Dispatches", _DISPATCH)),
        number(
            "Dispatch success",
            success(),
            _SHARE,
            about=slo,
            link=_FAILED_DISPATCHES,
            colors=(Threshold(color="red"), Threshold(DISPATCH_SLO, "green")),
        ),
        number(
            "Fallback rate",
            fallback_rate(),
            _SHARE,
            about=fallbacks,
            link=traces("Fallbacks", 'event:name="agentic.fallback"'),
            colors=(Threshold(color="green"), Threshold(FALLBACK_LIMIT, "red")),
        ),
        number("Callers that fanned out", share("fanouts", 'width!="1"'), _SHARE, about=width),
        number(
            "Delegation floor met",
            share("delegations", 'floor="met"', 'floor=~"met|missed"'),
            _SHARE,
        ),
        number(
            "Floor violations", total("violations"), link=logs("Violations", "agentic.violation")
        ),
        trend(
            "Dispatch SLO",
            {"success": success(STEP), "objective": f"vector({DISPATCH_SLO})"},
            _SHARE,
            about=slo,
            link=_FAILED_DISPATCHES,
        ),
        amounts("Dispatches by agent", total("dispatches", by="agent", over=STEP), "agent"),
        ranking("Fan-out", total("fanouts", by="width"), "width", about=width),
        ranking(
            "Serial blockers",
            top(total("serial_blockers", by="reason")),
            "reason",
            about="Classed by key words. The spans have the reasons as written.",
            link=traces("Serial dispatches", 'span.agentic.dispatch.parallelism="serial"'),
        ),
        ranking(
            "Fallback rate by project",
            top(fallback_rate(by="project")),
            "project",
            _SHARE,
            about=fallbacks,
            link=_OF_PROJECT,
        ),
        amounts("Delegation floor", total("delegations", by="floor", over=STEP), "floor"),
        amounts("Dispatches by level", total("dispatches", by="level", over=STEP), "level"),
    ]


def _variable(label: str, where: str) -> dashboard.QueryVariable:
    # Every span has a duration, so this metric has every source, project and agent.
    return (
        dashboard.QueryVariable(label)
        .label(label.title())
        .datasource(PROMETHEUS)
        .query(f"label_values(agentic_duration_seconds{{{where}}}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(VariableOption(selected=True, text="All", value="$__all"))
    )


def _board(name: str, title: str, panels: list) -> dashboard.Dashboard:
    others = dashboard.DashboardLink("Dashboards").type(DashboardLinkType.DASHBOARDS).tags([_TAG])
    board = (
        dashboard.Dashboard(f"Agents: {title}")
        .uid(f"agentic-{name}")
        .tags([_TAG])
        # Long enough for all of the last calendar quarter, whatever the day.
        .time("now-6M", "now")
        .with_variable(_variable("source", ""))
        .with_variable(_variable("project", 'source=~"$source"'))
        .with_variable(_variable("agent", 'source=~"$source", project=~"$project"'))
        .link(others.keep_time(True).include_vars(True))
    )
    for link in (_FAILED_TASKS, _SLOW_TASKS, _COSTLY_TASKS, logs("Decisions", "agentic.decision")):
        board.link(link)
    for position, panel in enumerate(panels, 1):
        board.with_panel(panel.id(position))
    return board


def _json(board: dashboard.Dashboard) -> str:
    def without_placement(fields: dict) -> dict:
        # The SDK has no way to leave this unset, and it tucks every link away in a menu.
        return {key: value for key, value in fields.items() if value != "inControlsMenu"}

    model = json.loads(JSONEncoder().encode(board.build()), object_hook=without_placement)
    return json.dumps(model, sort_keys=True, indent=1) + "\n"


def rendered() -> dict[str, str]:
    """Each dashboard's JSON, by file name."""
    boards = (
        ("overview", "overview", _overview()),
        ("cost", "cost and cache", _cost()),
        ("reliability", "reliability", _reliability()),
        ("orchestration", "orchestration", _orchestration()),
    )
    return {f"{board[0]}.json": _json(_board(*board)) for board in boards}
