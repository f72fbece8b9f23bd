"""The SQL views that analysts are promised. Columns may be added, but never changed or dropped."""

from otel_bridge.history.facts import FIELDS


def _time(column: str) -> str:
    return f"strftime('%Y-%m-%dT%H:%M:%fZ', {column} / 1000000 / 1000.0, 'unixepoch')"


_FROM = """counted JOIN cells ON cells.id = counted.cell JOIN tasks ON tasks.id = counted.task"""
_FIELDS = (f"json_extract(value, '$[{at}]') AS {name}" for at, name in enumerate(FIELDS))
_FACTS = f"{_FROM} JOIN facts ON facts.id = counted.id"
_RESOURCE = "coalesce(cells.resource, (SELECT value FROM meta WHERE key = 'resource'), '{}')"
_PLACE = f"""
    lower(hex(tasks.trace_id)) AS trace_id, cells.source AS source,
    json_extract({_RESOURCE}, '$."user.name"') AS user, cells.project AS project,
    cells.repo AS repo, cells.branch AS branch, counted.session AS session,
    {_RESOURCE} AS resource
"""
_OUTCOME = """
    CASE WHEN succeeded THEN 'success' WHEN failed THEN 'failed' WHEN cancelled THEN 'cancelled'
    WHEN skipped THEN 'skipped' ELSE 'unknown' END AS outcome
"""

VIEWS = f"""
CREATE VIEW facts AS SELECT counted.id, {", ".join(_FIELDS)} FROM counted, json_each(counted.facts);

CREATE VIEW v1_tasks AS SELECT {_PLACE}, {_time("counted.start")} AS started,
    duration_ms, outcome, errors, tokens, cost AS estimated_cost_usd, commits, pull_requests
FROM {_FROM};

CREATE VIEW v1_model_calls AS SELECT {_PLACE}, {_time("time")} AS time, agent, name AS model,
    number AS model_calls, uncached + cache_write + cache_read AS input_tokens,
    uncached AS uncached_input_tokens, cache_write AS cache_write_tokens,
    cache_read AS cache_read_tokens, output AS output_tokens,
    coalesce(uncached + cache_write + cache_read, 0) + output AS tokens,
    facts.cost / 1e10 AS estimated_cost_usd
FROM {_FACTS} WHERE kind = 'model';

CREATE VIEW v1_tool_calls AS SELECT {_PLACE}, {_time("time")} AS time, agent, model, name AS tool,
    {_OUTCOME}, detail AS error_type, CASE WHEN timed THEN duration / 1000.0 END AS duration_ms
FROM {_FACTS} WHERE kind = 'tools';
"""
