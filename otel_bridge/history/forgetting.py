"""Takes work out of a history for good."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_bridge.analysis.joining import SESSION, SOURCE, joined_runs
from otel_bridge.errors import BridgeError
from otel_bridge.history.matches import orchestrates
from otel_bridge.history.ownership import Ownership
from otel_bridge.history.store import History, Scope
from otel_bridge.history.tombstones import Rule, Tombstones, name_key
from otel_bridge.history.trees import unpack
from otel_bridge.model import Node, ids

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

    def add(self, source: str, start: int, project: str | None, session: str | None) -> None:
        self.tasks += 1
        self.sessions.update([(source, session)] if session else [])
        self.projects.update([project] if project else [])
        self.first, self.last = min(self.first, start), max(self.last, start)


class _Run(NamedTuple):
    """An agent's run that came in OTLP files as part of a ledger's task."""

    task: int
    source: str
    # Its task's start, its project and its session.
    about: tuple[int, str | None, str | None]
    ids: bytes


def _whole_id(history: History, runs: list[_Run], session: str | None) -> str | None:
    """Tables show only the start of a session's id, which will do where it is random."""
    if not (session and re.fullmatch(r"[0-9a-fA-F]{8}[0-9a-fA-F-]*", session)):
        return session
    known = [one for (one,) in history.db.query("SELECT DISTINCT session FROM tasks")]
    known += [run.about[2] for run in runs]
    found = sorted(
        {one.lower() for one in known if one and one.lower().startswith(session.lower())}
    )
    if not found or session.lower() in found:
        return session
    if len(found) > 1:
        raise BridgeError(f"{session} fits {len(found):,} sessions, such as {found[0]}; name one")
    return str(found[0])


def _matching(history: History, rule: Rule) -> tuple[list[int], Forgotten]:
    keys, found = [], Forgotten()
    sql = "SELECT id, source, start, project, session FROM tasks WHERE start >= ? AND start < ?"
    for key, source, start, project, session in history.db.rows(sql, rule.since, rule.until):
        if rule.holds(start, project, session):
            keys.append(key)
            found.add(source, start, project, session)
    return keys, found


def _joined(history: History) -> Iterator[_Run]:
    every = history.db.query("SELECT DISTINCT source FROM tasks")
    for source in [source for (source,) in every if orchestrates(source)]:
        for entry in history.entries(Scope(), "source = ?", source):
            below: dict[Node, list[Node]] = {}
            for node, dispatch in joined_runs(unpack(history.stored(entry).tree).root).items():
                below.setdefault(dispatch, []).append(node)
            for dispatch, nodes in below.items():
                get = {key: str(value) for key, value in dispatch.attributes.items()}.get
                about = entry.start, get("agentic.project"), get(SESSION)
                yield _Run(entry.id, get(SOURCE, source), about, ids.held_by(nodes))


def forget(history: History, unwanted: Unwanted, now: int) -> Forgotten:
    """Remove the tasks and every copy of their calls. `scrub` then clears the file of them."""
    db, runs = history.db, list(_joined(history))
    names = map(name_key, (unwanted.project, _whole_id(history, runs, unwanted.session)))
    asked = Rule(unwanted.since or 0, min(unwanted.until or _NEVER, _NEVER), *names)
    with db.transaction():
        tasks, found = _matching(history, asked)
        going, counted = set(tasks), set(found.sessions)
        runs = [run for run in runs if run.task not in going and asked.holds(*run.about)]
        for run in runs:
            # The run's own log may be stored too.
            if (run.source, run.about[2]) not in counted:
                found.add(run.source, *run.about)
        if not found.tasks:
            return found
        # A session stays forgotten as it goes on. Other work that has not begun yet is not meant.
        until = asked.until if unwanted.session else min(asked.until, max(now, found.last + 1))
        rule = asked._replace(until=until)
        tombstones = Tombstones(db)
        tombstones.add(rule)
        # A resumed session's log also tells of tasks that belong to the session before it.
        told = db.rows("SELECT id, start, project, session FROM versions")
        versions = {version for version, *about in told if rule.holds(*about)}
        versions |= tombstones.bury(ids.numbers(b"".join(run.ids for run in runs)), None)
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
