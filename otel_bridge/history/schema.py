"""The history's tables. It may be the only copy left, so a change needs a new, migrated format."""

from otel_bridge.history.facts import Headline, Place
from otel_bridge.history.views import VIEWS

FORMAT = 1

_TASK_COLUMNS = """
    trace_id BLOB NOT NULL, source TEXT NOT NULL, session TEXT, project TEXT,
    start INTEGER NOT NULL, end INTEGER NOT NULL, last_seen INTEGER NOT NULL,
    finished INTEGER NOT NULL, closing INTEGER NOT NULL, run TEXT, stand_in INTEGER NOT NULL,
    ids BLOB, tree BLOB
"""

SCHEMA = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- seq counts the changes, so that whoever reads the history can ask for what is new to them.
INSERT INTO meta VALUES ('id', randomblob(8)), ('seq', 0);

-- Each file that was seen, known by a hash of its path. It is unread while done is not its stamp.
CREATE TABLE files (
    id INTEGER PRIMARY KEY, stamp INTEGER NOT NULL, source TEXT NOT NULL, keys BLOB NOT NULL,
    start INTEGER NOT NULL, done INTEGER, clean INTEGER, log INTEGER, extent BLOB
);
CREATE INDEX files_by_log ON files (log);
CREATE TABLE file_keys (key INTEGER, file INTEGER, PRIMARY KEY (key, file)) WITHOUT ROWID;

-- Files that were read together. recheck is when to read them again even if they are unchanged.
CREATE TABLE logs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, seq INTEGER NOT NULL, signature INTEGER NOT NULL,
    content INTEGER NOT NULL, recheck INTEGER, tasks INTEGER NOT NULL, diagnostics BLOB NOT NULL,
    checkpoint BLOB
);

-- What one log says of one task. It is outlived once the log no longer says all of that. Of
-- versions that hold the same call, the one with the lowest rank owns it.
CREATE TABLE versions (
    id INTEGER PRIMARY KEY, log INTEGER NOT NULL, rank BLOB NOT NULL, digest BLOB NOT NULL,
    content INTEGER NOT NULL, imported INTEGER NOT NULL, outlived INTEGER NOT NULL, {_TASK_COLUMNS}
);
CREATE INDEX versions_by_log ON versions (log, trace_id);
CREATE INDEX versions_by_trace ON versions (trace_id);
CREATE INDEX versions_by_run ON versions (run) WHERE run NOT NULL;
CREATE TABLE holders (span INTEGER, version INTEGER, PRIMARY KEY (span, version)) WITHOUT ROWID;

-- The versions of a task joined, less what other tasks own. Nearly always that is just its one
-- version, and then ids and tree are NULL here.
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY, seq INTEGER NOT NULL, version INTEGER NOT NULL,
    content INTEGER NOT NULL, imported INTEGER NOT NULL, {_TASK_COLUMNS}, UNIQUE (trace_id)
);
CREATE INDEX tasks_by_seq ON tasks (seq);
CREATE INDEX tasks_by_session ON tasks (session);

-- What was forgotten, as hashes only: the ids of its spans, events and traces, and what was asked.
CREATE TABLE forgotten_ids (id INTEGER PRIMARY KEY);
CREATE TABLE forgotten (
    since INTEGER NOT NULL, until INTEGER NOT NULL, project INTEGER, session INTEGER
);

-- The rest is worked out from the tasks: see rollups.py. A cell is tasks that began in one week
-- in one place, and `rules` tells which program and prices counted them.
CREATE TABLE uncounted (task INTEGER PRIMARY KEY);
CREATE TABLE cells (
    id INTEGER PRIMARY KEY, rules TEXT NOT NULL, size INTEGER NOT NULL,
    {", ".join(Place._fields[:-1])}
);
CREATE INDEX cells_by_rules ON cells (rules);
CREATE TABLE counted (
    id INTEGER PRIMARY KEY, task INTEGER NOT NULL, cell INTEGER NOT NULL, session TEXT,
    {", ".join(Headline._fields)}, facts TEXT NOT NULL
);
CREATE INDEX counted_by_task ON counted (task);
CREATE INDEX counted_by_cell ON counted (cell);
CREATE INDEX counted_with_pull_requests ON counted (cell) WHERE pull_requests NOT NULL;
CREATE TABLE sums (
    zone TEXT, detailed INTEGER, cell INTEGER, first INTEGER, last INTEGER, facts TEXT,
    PRIMARY KEY (zone, detailed, last, cell)
) WITHOUT ROWID;
CREATE INDEX sums_by_cell ON sums (cell, zone);

-- REPLACE fires no trigger for the row that it deletes.
CREATE TRIGGER task_replaced BEFORE INSERT ON tasks BEGIN
    DELETE FROM counted WHERE task = (SELECT id FROM tasks WHERE trace_id = new.trace_id);
    DELETE FROM uncounted WHERE task = (SELECT id FROM tasks WHERE trace_id = new.trace_id);
END;
CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN
    INSERT OR IGNORE INTO uncounted VALUES (new.id);
END;
CREATE TRIGGER task_removed AFTER DELETE ON tasks BEGIN
    DELETE FROM counted WHERE task = old.id;
    DELETE FROM uncounted WHERE task = old.id;
END;
CREATE TRIGGER count_added AFTER INSERT ON counted BEGIN
    UPDATE cells SET size = size + length(new.facts) WHERE id = new.cell;
    DELETE FROM sums WHERE cell = new.cell;
END;
CREATE TRIGGER count_removed AFTER DELETE ON counted BEGIN
    UPDATE cells SET size = size - length(old.facts) WHERE id = old.cell;
    DELETE FROM sums WHERE cell = old.cell;
    DELETE FROM cells WHERE id = old.cell
        AND NOT EXISTS (SELECT 1 FROM counted WHERE cell = old.cell);
    INSERT OR IGNORE INTO uncounted VALUES (old.task);
END;
{VIEWS}
PRAGMA user_version = {FORMAT}
"""
