"""Places: the folders and files in which a command looks for logs, each known by a hash.

The history notes the places that each version was read from. That keeps a sender from sending what
only a question has read, and tells a log that is gone from one that is merely not looked at.
"""

from collections.abc import Collection

from otel_bridge.system.database import Database, listed

# The place of all that release 0.2 stored.
UNKNOWN = 0


def within(column: str) -> str:
    """SQL for whether a column's places are all among those that one parameter lists."""
    return (
        f"NOT EXISTS (SELECT 1 FROM json_each({column}) "
        "WHERE value NOT IN (SELECT value FROM json_each(?)))"
    )


def ever_read(db: Database, places: Collection[int]) -> set[int]:
    sql = "SELECT value FROM json_each(?) WHERE value IN read_places"
    return {place for (place,) in db.query(sql, listed([*places]))}
