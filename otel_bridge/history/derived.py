"""The rows that are worked out from the tasks. They are never migrated, but made again.

That happens whenever this script changes, and after damage. NULL means that the log does not give
a value. Amounts that may be huge are REAL, so that no sum of them overflows.
"""

from otel_bridge.history.views import VIEWS

# Raise this when the rows of a task change, so that stored ones are made again.
RULES = 6
# A span's id is its stored task's id, shifted so far, plus its position in the tree. The spans
# below it follow it up to `last`. So each table finds the rows of a task by a range of ids.
SHIFT = 32
# Costs are whole numbers of this part of a dollar, so that no sum depends on its order.
COST_UNITS = 10**10
# SQLite would prefer an index of its own making to such a range, and take a hundred times as long.
NO_AUTOMATIC_INDEX = "PRAGMA automatic_index = OFF"

ROWS = """
-- A task has the id of its root.
CREATE TABLE task_rows (
    id INTEGER PRIMARY KEY, last INTEGER, start, end, trace_id, own_session, name, pipeline, type,
    task_id, outcome, ending, error_type, duration_ms, estimated, clockless, audited, logs_tools,
    agents, commits, pull_requests, errors, retries, model_calls, tool_calls, tokens,
    estimated_tokens, cost REAL
);
CREATE INDEX task_rows_by_end ON task_rows (end);
CREATE INDEX task_rows_open ON task_rows (id) WHERE outcome IN ('unknown', 'running');
CREATE INDEX task_rows_with_pull_requests ON task_rows (id) WHERE pull_requests NOT NULL;

-- Where a task was done, or a run that was joined to one of its dispatches, and by whom. The
-- resource is JSON, and NULL for the user's own work.
CREATE TABLE places (
    id INTEGER PRIMARY KEY, source, service, project, repo, branch, resource, session
);

-- A span counts at its `time`. Its duration is in microseconds. `first` marks the first call of a
-- tool in a task.
CREATE TABLE spans (
    id INTEGER PRIMARY KEY, last, task INTEGER, place INTEGER, span_id, parent_id, role, name,
    start, end, time, outcome, error_type, error_class, duration REAL, estimated, agent, model,
    first, retries, estimate, lines_added, calls, lower_bounds, uncached, cache_write, cache_read,
    output, cost REAL, attributes
);
CREATE TABLE events (
    id INTEGER, number, name, time, attributes, PRIMARY KEY (id, number)
) WITHOUT ROWID;

-- One turn of one agent: once as a whole, and once for each model that it called itself.
CREATE TABLE runs (
    id INTEGER, whole, model, agent, role, outcome, duration REAL, estimated, retries, api_retries,
    estimate, tokens, output, cost REAL, PRIMARY KEY (id, whole, model)
) WITHOUT ROWID;
-- The spans that are a use of a skill, an MCP server, a subagent or a slash command.
CREATE TABLE uses (
    id INTEGER, kind, name, outcome, duration REAL, estimated, PRIMARY KEY (id, kind, name)
) WITHOUT ROWID;
-- How often each hook fired in a task. As in a trace, routine firings are no events.
CREATE TABLE hooks (
    id INTEGER, name, event, firings, blocked, PRIMARY KEY (id, name, event)
) WITHOUT ROWID;
-- The spans that failed: see analysis/attribution.py.
CREATE TABLE failures (
    id INTEGER PRIMARY KEY, pattern, role, name, command, error_class, error_type, agent, echo,
    recovered, escalated, summary
);
"""
ROW_TABLES = ("task_rows", "places", "spans", "events", "runs", "uses", "hooks", "failures")

DERIVED = f"""
{ROWS}
-- The tasks whose rows are out of date, and the stretches of days in UTC whose sums are.
CREATE TABLE pending (task INTEGER PRIMARY KEY);
CREATE TABLE stale_days (first, last, PRIMARY KEY (first, last)) WITHOUT ROWID;
INSERT INTO pending SELECT id FROM tasks;
DELETE FROM meta WHERE key LIKE 'rows %';

-- REPLACE fires no trigger for the row that it deletes.
CREATE TRIGGER task_replaced BEFORE INSERT ON tasks BEGIN
    INSERT OR IGNORE INTO pending SELECT id FROM tasks WHERE trace_id = new.trace_id;
END;
CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN
    INSERT OR IGNORE INTO pending VALUES (new.id);
END;
CREATE TRIGGER task_removed AFTER DELETE ON tasks BEGIN
    INSERT OR IGNORE INTO pending VALUES (old.id);
END;
{VIEWS}
"""
