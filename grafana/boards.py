"""The panels of each dashboard."""

from grafana_foundation_sdk.builders.dashboard import Row
from grafana_foundation_sdk.models.dashboard import Threshold

from grafana.panels import (
    AGENT_ATTRIBUTES,
    amounts,
    clicked,
    logs,
    number,
    ranking,
    tasks_of,
    traces,
    trend,
)
from grafana.queries import RANGE, STEP, duration_quantile, latest, ratio, share, top, total

# The same limits as in collector-config/backends/alerts.yaml.
DISPATCH_SLO = 0.98
FALLBACK_LIMIT = 0.30
SILENT_AFTER = "3 * 86400"

_USD = "currencyUSD"
_SHARE = "percentunit"
_FAILED = 'outcome="failed"'
_ENDED = 'outcome=~"success|failed"'
_ESTIMATE = (
    "An estimate from list prices and the senders' own. Models without a price are left out."
)

_TASK = 'span.agentic.span.role="task"'
_DISPATCH = 'span.agentic.span.role="dispatch"'
_NAMED_AGENT = "(" + " || ".join(f"{name}={clicked('agent')}" for name in AGENT_ATTRIBUTES) + ")"
_FAILED_TASKS = traces("Failed tasks", f"{_TASK} && status=error")
_SLOW_TASKS = traces("Tasks over 10 min", f"{_TASK} && duration>10m")
_COSTLY_TASKS = traces("Tasks over $1", f"{_TASK} && span.agentic.cost.total_usd>1.0")
_FAILED_DISPATCHES = traces("Failed dispatches", f"{_DISPATCH} && status=error")
_OF_AGENT = traces("This agent's traces", _NAMED_AGENT)
_OF_PROJECT = tasks_of("project")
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


def _why() -> list:
    def findings(title, metric, unit) -> object:
        link = traces("These findings", f"event.agentic.finding.kind={clicked('kind')}")
        return ranking(title, top(total(metric, by="kind")), "kind", unit, link=link)

    return [
        findings("Findings", "findings", "short"),
        findings("Dollars at stake", "findings_usd", _USD),
        findings("Time at stake", "findings_seconds", "s"),
        amounts(
            "Where the time went",
            total("time_seconds", by="part", over=STEP),
            "part",
            "s",
            about="The parts add up to the duration of tasks. Some waits for a person are guesses.",
            link=_SLOW_TASKS,
        ),
        amounts(
            "Failures by class",
            total("failures", by="class", over=STEP),
            "class",
            link=traces("These failures", f"span.agentic.error.class={clicked('class')}"),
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


def _people() -> list:
    def named(query: str, label: str) -> str:
        # Work that was sent without the label gets a bar too, so that the bars add up.
        return f'label_replace({query}, "{label}", "unknown", "{label}", "")'

    def cost(label: str, over: str = RANGE) -> str:
        return named(total("cost_usd", by=label, over=over), label)

    def per_task(label: str) -> str:
        return named(ratio(total("cost_usd", by=label), total("tasks", by=label)), label)

    def bars(title: str, query: str, label: str, unit: str = _USD) -> object:
        return ranking(title, top(query), label, unit, link=tasks_of(label))

    names = {"user": "person", "team": "team", "repo": "repository"}
    people = "count(" + total("tasks", 'user!=""', by="user") + ")"
    repositories = "count(" + total("tasks", 'repo!="unknown"', by="repo") + ")"
    return [
        number("Cost", total("cost_usd"), _USD, about=_ESTIMATE, link=_COSTLY_TASKS),
        number("People", people),
        number("Cost per person", ratio(total("cost_usd", 'user!=""'), people), _USD),
        number("Repositories", repositories),
        number("Tasks", total("tasks")),
        number("Cost with no user", share("cost_usd", 'user=""'), _SHARE),
        *(bars(f"Cost by {name}", cost(label), label) for label, name in names.items()),
        amounts("Each person's cost over time", cost("user", STEP), "user", _USD),
        amounts("Each repository's cost over time", cost("repo", STEP), "repo", _USD),
        bars("Tasks by person", named(total("tasks", by="user"), "user"), "user", "short"),
        bars("Cost per task by person", per_task("user"), "user"),
        bars("Cost per task by repository", per_task("repo"), "repo"),
    ]


def _fleet() -> list:
    def worst(title: str, query: str, unit: str = "short") -> object:
        return ranking(
            title, top(f'label_join({query}, "who", " ", "machine", "user")'), "who", unit
        )

    heard = latest("heartbeat_seconds")
    counts = {
        "Unreadable records": latest("unreadable_records"),
        "Unknown record types": latest("unknown_record_types"),
        "Models without a price": latest("unpriced_models"),
    }
    newest = f"topk by (machine, user) (1, {latest('heartbeat_seconds', 'machine, user, version')})"
    return [
        number(
            "Machines", f"count({heard})", about="Those that reported in the last 30 days."
        ).span(8),
        number(
            "Silent for three days",
            f"sum(time() - {heard} > bool {SILENT_AFTER})",
            colors=(Threshold(color="green"), Threshold(1, "red")),
        ).span(8),
        number("Waiting to be sent", f"sum({latest('backlog_bytes')})", "bytes").span(8),
        worst("Time since the last report", f"time() - {heard}", "s"),
        worst("Time since the last success", f"time() - {latest('last_success_seconds')}", "s"),
        worst("Backlog", latest("backlog_bytes"), "bytes"),
        *(worst(title, query) for title, query in counts.items()),
        worst("Oldest call with no result", latest("open_call_seconds", within="5m"), "s"),
        worst("Tasks at work", latest("running_tasks", within="5m")),
        worst("Use of the nearest plan limit", latest("plan_used_percent", within="5m"), "percent"),
        ranking("Machines by version", f"count by (version) ({newest})", "version"),
    ]


LINKS = (_FAILED_TASKS, _SLOW_TASKS, _COSTLY_TASKS, logs("Decisions", "agentic.decision"))
BOARDS = (
    ("overview", "Overview", _overview()),
    ("cost", "Cost and cache", _cost()),
    ("reliability", "Reliability", [*_reliability(), Row("Why"), *_why()]),
    ("orchestration", "Orchestration", _orchestration()),
    ("people", "People and repositories", _people()),
    ("fleet", "Fleet", _fleet()),
)
