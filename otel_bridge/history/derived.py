"""What is worked out from the tasks. It is never migrated, but dropped and made again.

That happens whenever this script changes, and after damage. So it must leave the tasks that are
there already waiting to be counted.
"""

from otel_bridge.history.facts import Headline, Place
from otel_bridge.history.views import VIEWS

DERIVED = f"""
-- See rollups.py. A cell is tasks that began in one week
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
INSERT INTO uncounted SELECT id FROM tasks;
"""
