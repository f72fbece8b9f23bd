"""Places: the folders and files in which a command looks for logs, each known by a hash.

The history notes the places that each version was read from. That keeps a sender from sending what
only a question has read, and tells a log that is gone from one that is merely not looked at.
"""

from collections.abc import Collection

from otel_bridge.system.database import LISTED, Database, listed

# The place of all that release 0.2 stored.
UNKNOWN = 0

# Agents delete their oldest logs first, so one that is missing among older ones is somewhere else.
_ELSEWHERE = f"""
SELECT 1 FROM (
    SELECT source, places = '[{UNKNOWN}]' AS unknown, max(last_seen) AS last FROM versions
    WHERE places != '[]' GROUP BY log, 1, 2
) GROUP BY source HAVING max(iif(unknown, last, NULL)) > min(iif(unknown, NULL, last))
"""


def within(column: str) -> str:
    """SQL for whether a column's places are all among those that one parameter lists."""
    return f"NOT EXISTS (SELECT 1 FROM json_each({column}) WHERE value NOT IN {LISTED})"


def ever_read(db: Database, places: Collection[int]) -> set[int]:
    sql = "SELECT value FROM json_each(?) WHERE value IN read_places"
    return {place for (place,) in db.query(sql, listed([*places]))}


def unknown_may_be_elsewhere(db: Database) -> bool:
    """After an ingest, whether release 0.2 seems to have read a place that has not been since."""
    return bool(db.value(_ELSEWHERE))
