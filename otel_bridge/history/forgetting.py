"""Takes work out of a history for good."""

from dataclasses import dataclass, field

from otel_bridge import ids
from otel_bridge.history.ownership import Ownership
from otel_bridge.history.store import History
from otel_bridge.history.tombstones import Rule, Tombstones, name_key

_NEVER = 2**63 - 1


@dataclass(frozen=True, slots=True)
class Unwanted:
    """The tasks that fit all that is given."""

    since: int | None = None
    until: int | None = None
    project: str | None = None
    session: str | None = None


@dataclass(slots=True)
class Forgotten:
    tasks: int = 0
    sessions: set[tuple[str, str]] = field(default_factory=set)
    projects: set[str] = field(default_factory=set)
    # When the first and the last of the tasks began.
    first: int = _NEVER
    last: int = 0


def _matching(history: History, rule: Rule) -> tuple[list[int], Forgotten]:
    keys, found = [], Forgotten()
    sql = "SELECT id, source, start, project, session FROM tasks WHERE start >= ? AND start < ?"
    for key, source, start, project, session in history.db.rows(sql, rule.since, rule.until):
        if rule.holds(start, project, session):
            keys.append(key)
            found.tasks += 1
            found.sessions.update([(source, session)] if session else [])
            found.projects.update([project] if project else [])
            found.first, found.last = min(found.first, start), max(found.last, start)
    return keys, found


def forget(history: History, unwanted: Unwanted, now: int) -> Forgotten:
    """Remove the tasks and every copy of their calls. `scrub` then clears the file of them."""
    db, names = history.db, map(name_key, (unwanted.project, unwanted.session))
    asked = Rule(unwanted.since or 0, min(unwanted.until or _NEVER, _NEVER), *names)
    with db.transaction():
        tasks, found = _matching(history, asked)
        if not tasks:
            return found
        # A session stays forgotten as it goes on. Other work that has not begun yet is not meant.
        until = asked.until if unwanted.session else min(asked.until, max(now, found.last + 1))
        rule = asked._replace(until=until)
        tombstones = Tombstones(db)
        tombstones.add(rule)
        # A resumed session's log also tells of tasks that belong to the session before it.
        told = db.rows("SELECT id, start, project, session FROM versions")
        versions = {version for version, *about in told if rule.holds(*about)}
        for task in tasks:
            ((trace, held),) = db.query(
                "SELECT t.trace_id, coalesce(t.ids, v.ids) FROM tasks AS t "
                "LEFT JOIN versions AS v ON v.id = version WHERE t.id = ?",
                task,
            )
            versions |= tombstones.bury(ids.numbers(held), trace)
        # A reader's own state cannot be looked into, so it goes, and the log is next read whole.
        db.write(
            "UPDATE logs SET checkpoint = NULL WHERE id = (SELECT log FROM versions WHERE id = ?)",
            [(version,) for version in versions],
        )
        ownership = Ownership(db, history.next_seq())
        ownership.sift(versions)
        ownership.settle()
    return found


def scrub(history: History) -> bool:
    """Rewrite the file, as deleted rows stay in its free space and in its write-ahead log.

    Returns False if another command is still reading the old state.
    """
    history.db.query("VACUUM")
    return not history.db.value("PRAGMA wal_checkpoint(TRUNCATE)")
