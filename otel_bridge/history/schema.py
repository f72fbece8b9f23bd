"""The tables that hold what cannot be worked out again. For the others, see derived.py.

A change to a released format needs a new FORMAT. An older history's rows are copied into these
tables by column name, so a new column needs a default, or a statement in `migration.STEPS`.
"""

FORMAT = 2

_TASK_COLUMNS = """
    trace_id BLOB NOT NULL, source TEXT NOT NULL, session TEXT, project TEXT,
    start INTEGER NOT NULL, end INTEGER NOT NULL, last_seen INTEGER NOT NULL,
    finished INTEGER NOT NULL, closing INTEGER NOT NULL, run TEXT, stand_in INTEGER NOT NULL,
    ids BLOB, tree BLOB
"""

TABLES = f"""
CREATE TABLE meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID;
-- seq counts the changes, so that whoever reads the history can ask for what is new to them.
INSERT INTO meta VALUES ('id', randomblob(8)), ('seq', 0);
-- A random number for each, as a history that was put back from a backup counts them again.
CREATE TABLE changes (seq INTEGER PRIMARY KEY, token BLOB NOT NULL);

-- Each file that was seen, known by a hash of its path. It is unread while done is not its stamp.
CREATE TABLE files (
    id INTEGER PRIMARY KEY, stamp INTEGER NOT NULL, source TEXT NOT NULL, keys BLOB NOT NULL,
    start INTEGER NOT NULL, done INTEGER, clean INTEGER, log INTEGER, extent BLOB
);
CREATE INDEX files_by_log ON files (log);
CREATE TABLE file_keys (key INTEGER, file INTEGER, PRIMARY KEY (key, file)) WITHOUT ROWID;

-- Each place that logs were read from: see places.py. The columns of that name are JSON lists.
CREATE TABLE read_places (id INTEGER PRIMARY KEY);

-- Files that were read together. recheck is when to read them again even if they are unchanged.
CREATE TABLE logs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, seq INTEGER, signature INTEGER, content INTEGER,
    places TEXT NOT NULL DEFAULT '[0]', recheck INTEGER, tasks INTEGER, diagnostics BLOB,
    checkpoint BLOB
);

-- What one log says of one task. It is retained once the log no longer says all of that. Of
-- versions that hold the same call, the one with the lowest rank owns it.
CREATE TABLE versions (
    id INTEGER PRIMARY KEY, log INTEGER NOT NULL, rank BLOB NOT NULL, content INTEGER NOT NULL,
    imported INTEGER NOT NULL, places TEXT NOT NULL DEFAULT '[0]', digest BLOB NOT NULL,
    retained INTEGER NOT NULL DEFAULT 0, {_TASK_COLUMNS}
);
CREATE INDEX versions_by_log ON versions (log, trace_id);
CREATE INDEX versions_by_trace ON versions (trace_id);
CREATE INDEX versions_by_run ON versions (run) WHERE run NOT NULL;
CREATE INDEX versions_by_time ON versions (source, start, end);
CREATE INDEX added_versions ON versions (session) WHERE places = '[]';
CREATE TABLE holders (span INTEGER, version INTEGER, PRIMARY KEY (span, version)) WITHOUT ROWID;

-- See former_ids.py.
CREATE TABLE former_ids (former INTEGER PRIMARY KEY, id BLOB NOT NULL, trace_id BLOB NOT NULL);
CREATE INDEX former_ids_by_trace ON former_ids (trace_id);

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
    since INTEGER NOT NULL, until INTEGER NOT NULL, project INTEGER, session INTEGER,
    labels BLOB NOT NULL DEFAULT x''
);

-- What is known of each task that damage has cost. A row with no trace stands for any number.
CREATE TABLE damaged (trace_id BLOB, start INTEGER, ids BLOB, tree BLOB);
"""
