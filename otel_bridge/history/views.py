"""The SQL views that analysts are promised. Columns may be added, but never changed or dropped."""

from otel_bridge.model import DAY, UNDATED


def dated(column: str) -> str:
    """Whether a time is a real one, and not that of a log with no date."""
    return f"{column} NOT BETWEEN {UNDATED} AND {UNDATED + DAY - 1}"


def tasks_with(table: str) -> str:
    """Tasks, t, each beside its rows of a table, x."""
    return f"task_rows t CROSS JOIN {table} x ON x.id BETWEEN t.id AND t.last"


def iso(column: str, seconds: str = "%f") -> str:
    return f"strftime('%Y-%m-%dT%H:%M:{seconds}Z', {column} / 1000000 / 1000.0, 'unixepoch')"


# Tasks are always t, their spans s, and a span's place p.
SPANS = """task_rows t CROSS JOIN spans s ON s.id BETWEEN t.id AND t.last
    CROSS JOIN places p ON p.id = s.place"""
INPUT = "uncached + cache_write + cache_read"
_PIPELINE = "s.id = t.id AND pipeline NOT NULL"
_AGENT = f"role IN ('task', 'dispatch') AND NOT ({_PIPELINE})"
# The attributes that a span's row has as columns, and not in its JSON.
IN_COLUMNS = {
    "agentic.span.role": "role",
    "agentic.outcome": "s.outcome",
    "error.type": "s.error_type",
    "session.id": "session",
    "gen_ai.conversation.id": "session",
    "gen_ai.workflow.name": f"CASE WHEN {_PIPELINE} THEN s.name END",
    "gen_ai.agent.name": f"CASE WHEN {_AGENT} THEN s.name END",
    "gen_ai.request.model": "CASE role WHEN 'model_call' THEN s.name END",
    "gen_ai.tool.name": "CASE role WHEN 'tool_call' THEN s.name END",
    "agentic.stage.id": "CASE role WHEN 'stage' THEN s.name END",
    "agentic.check.name": "CASE role WHEN 'check' THEN s.name END",
    "gen_ai.operation.name": f"""CASE WHEN {_PIPELINE} THEN 'invoke_workflow'
        WHEN {_AGENT} THEN 'invoke_agent' WHEN role = 'model_call' THEN 'chat'
        WHEN role = 'tool_call' THEN 'execute_tool' END""",
}
_PAIRS = ", ".join(f"'{name}', {column}" for name, column in IN_COLUMNS.items())
_RESOURCE = "coalesce(resource, (SELECT value FROM meta WHERE key = 'resource'), '{}')"
_PLACE = f"""lower(hex(trace_id)) AS trace_id, source,
    json_extract({_RESOURCE}, '$."user.name"') AS user, project, repo, branch, session,
    {_RESOURCE} AS resource"""
_TOKENS = f"""{INPUT} AS input_tokens, uncached AS uncached_input_tokens,
    cache_write AS cache_write_tokens, cache_read AS cache_read_tokens, output AS output_tokens,
    coalesce({INPUT}, 0) + output AS tokens, s.cost / 1e10 AS estimated_cost_usd"""
# With the range of ids alone, SQLite may index the spans by an analyst's condition instead, and
# then go through all that meet it for each task.
_SPANS = "task_rows t JOIN spans s ON s.task = t.id AND s.id BETWEEN t.id AND t.last JOIN places p"

VIEWS = f"""
CREATE VIEW v1_tasks AS SELECT {_PLACE}, {iso("start")} AS started, duration_ms, outcome, errors,
    tokens, cost / 1e10 AS estimated_cost_usd, commits, pull_requests
FROM task_rows JOIN places USING (id);

CREATE VIEW v1_model_calls AS SELECT {_PLACE}, {iso("time")} AS time, agent, model,
    calls AS model_calls, {_TOKENS}
FROM {_SPANS} ON p.id = t.id WHERE role = 'model_call';

CREATE VIEW v1_tool_calls AS SELECT {_PLACE}, {iso("time")} AS time, agent, model, s.name AS tool,
    s.outcome AS outcome, s.error_type AS error_type, duration / 1000 AS duration_ms
FROM {_SPANS} ON p.id = t.id WHERE role = 'tool_call';

CREATE VIEW v1_spans AS SELECT {_PLACE}, printf('%016x', span_id) AS span_id,
    CASE WHEN parent_id NOT NULL THEN printf('%016x', parent_id) END AS parent_span_id, role,
    s.name AS name, {iso("s.start")} AS started, {iso("s.end")} AS ended,
    (s.end - s.start) / 1e6 AS duration_ms, s.outcome AS outcome, s.error_type AS error_type,
    error_class, agent, model, {_TOKENS},
    json_patch(json_patch('{{}}', json_object({_PAIRS})), attributes) AS attributes
FROM {_SPANS} ON p.id = s.place;
"""
