"""Takes work out of a history for good.

The tombstones are also kept in a file beside the history, so either can be lost, ruined or put back
from a backup. Whichever of the two knows more tells the other.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import msgspec

from otel_bridge.analysis.joining import SESSION, SOURCE, joined_runs
from otel_bridge.errors import BridgeError, DamagedHistoryError, HistoryError
from otel_bridge.history.matches import orchestrates
from otel_bridge.history.store import History
from otel_bridge.history.tombstones import (
    INCOMPLETE,
    Rule,
    Tombstones,
    keys_of,
    label_keys,
    name_key,
)
from otel_bridge.history.trees import COLUMNS, Packed, compress, decompress, pack, unpack
from otel_bridge.model import DAY, UNDATED, Node, ids
from otel_bridge.model.repositories import NAME as REPOSITORY
from otel_bridge.system.files import write_private

NAME = "forgotten.bin"
NEVER = 2**63 - 1
# A key in meta: the size and time of the file when the two last agreed.
AGREED = "tombstones agreed"
# A key in meta, which is set while the file may hold the bytes of forgotten work.
UNSCRUBBED = "unscrubbed"
# No label's key begins with a slash.
_NAMES = {"project": "/project", "session": "/session", "repo": REPOSITORY, "user": "user.name"}
# A task that is just its one version has no ids and tree of its own.
_TASKS = "SELECT {} FROM tasks AS t JOIN versions AS v ON v.id = version".format(
    ", ".join(f"coalesce(t.{name}, v.{name})" for name in Packed._fields)
)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    """The stored form. An older release must not pass over what it does not understand."""

    rules: list[Rule]
    # Eight bytes each.
    keys: bytes
    incomplete: bool


@dataclass(frozen=True, slots=True)
class Unwanted:
    """The tasks that fit all that is given, and any one of the values given for a name."""

    since: int | None = None
    until: int | None = None
    filters: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # Such work is known to exist, so it is kept out even if the history has none now.
    certain: bool = False

    @property
    def names(self) -> dict[str, Sequence[str]]:
        """The filters that a rule can hold, by the names that it knows them under."""
        keys = {key: _NAMES.get(key) or key.partition("resource.")[2] for key in self.filters}
        return {keys[key]: values for key, values in self.filters.items() if keys[key] and values}


@dataclass(slots=True)
class Forgotten:
    tasks: int = 0
    sessions: set[tuple[str, str]] = field(default_factory=set)
    projects: set[str] = field(default_factory=set)
    # When the first and the last of the tasks began.
    first: int = NEVER
    last: int = 0

    def add(self, task: Packed) -> None:
        self.tasks += 1
        self.sessions.update([(task.source, task.session)] if task.session else [])
        self.projects.update([task.project] if task.project else [])
        self.first, self.last = min(self.first, task.start), max(self.last, task.start)


def _stamp(file: Path) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return f"{(status := file.stat()).st_size} {status.st_mtime_ns}"
    return None


def save(history: History) -> None:
    """Call it before the commit, so that a run which fails between the two has forgotten more."""
    if history.path:
        db, file, keys = history.db, history.path.with_name(NAME), bytearray()
        for (key,) in db.rows("SELECT id FROM forgotten_ids"):
            keys += key.to_bytes(8, signed=True)
        try:
            stored = _File([*Tombstones(db).rules], bytes(keys), bool(db.get(INCOMPLETE)))
            write_private(file, compress(stored))
        except OSError as error:
            raise HistoryError(f"cannot write {file}: {error.strerror}") from error
        db.put(AGREED, _stamp(file))


def _remove(history: History, versions: set[int], test: Callable[[Packed], bool]) -> None:
    """Take forgotten work out of some versions, and out of those that pass a test."""
    db = history.db
    every = db.rows(f"SELECT id, {COLUMNS} FROM versions")
    if versions := versions | {version for version, *row in every if test(Packed(*row))}:
        db.put(UNSCRUBBED, True)
        history.logs.clear_notes(versions)
        history.sift(versions)


def recall(history: History, file: Path, waiting: Callable[[], None]) -> None:
    """Make a history and the file of tombstones agree."""
    db = history.db
    try:
        if (stamp := _stamp(file)) and stamp == db.get(AGREED):
            return
        with history.writing(waiting), db.transaction():
            try:
                stored = decompress(file.read_bytes(), msgspec.msgpack.Decoder(_File).decode)
            except (FileNotFoundError, NotADirectoryError, DamagedHistoryError):
                # A history that was just made knows nothing of what the file held.
                lost = db.get(INCOMPLETE) or (stamp and not history.seq and not db.get(AGREED))
                stored = _File([], b"", bool(lost))
            tombstones = Tombstones(db)
            rules = {*stored.rules} - tombstones.rules
            keys = tombstones.add(rules, ids.numbers(stored.keys))
            if rules or keys:
                _remove(history, set(), lambda v: _fits(rules, v) or bool(keys & {*keys_of(v)}))
            db.put(INCOMPLETE, stored.incomplete)
            save(history)
    except OSError as error:
        raise HistoryError(f"cannot read {file}: {error.strerror}") from error


def _fits(rules: Collection[Rule], packed: Packed, own: Mapping[str, str] | None = None) -> bool:
    return any(rule.holds(packed, own) for rule in rules)


def _tasks(history: History, where: str, *values: object) -> Iterator[Packed]:
    return map(Packed._make, history.db.rows(f"{_TASKS} WHERE {where}", *values))


def _joined_runs(history: History) -> Iterator[Packed]:
    """Each agent's run that came in OTLP files as part of an audit ledger's task."""
    every = history.db.query("SELECT DISTINCT source FROM tasks")
    for source in [source for (source,) in every if orchestrates(source)]:
        for packed in _tasks(history, "t.source = ?", source):
            task = unpack(packed.tree)
            below: dict[Node, list[Node]] = {}
            for node, dispatch in joined_runs(task.root).items():
                below.setdefault(dispatch, []).append(node)
            for dispatch, nodes in below.items():
                get = {key: str(value) for key, value in dispatch.attributes.items()}.get
                run = msgspec.structs.replace(
                    task, root=dispatch, source=get(SOURCE, source), session=get(SESSION)
                )
                yield pack(run, [dispatch])._replace(start=packed.start, ids=ids.held_by(nodes))


def _whole_id(known: set[str], session: str) -> str:
    """Tables show only the start of a session's id, which will do where it is random."""
    found = sorted(one for one in known if one.startswith(session.lower()))
    if not re.fullmatch(r"(?i)[0-9a-f]{8}[0-9a-f-]*", session) or session.lower() in found:
        return session
    if len(found) > 1:
        raise BridgeError(f"{session} fits {len(found):,} sessions, such as {found[0]}; name one")
    return found[0] if found else session


def _rules(history: History, unwanted: Unwanted, runs: Sequence[Packed]) -> list[Rule]:
    """One for each combination of the values."""
    known = [one for (one,) in history.db.query("SELECT DISTINCT session FROM tasks")]
    whole = {one.lower() for one in (*known, *(run.session for run in runs)) if one}
    names = unwanted.names
    sessions = [name_key(_whole_id(whole, session)) for session in names.pop("/session", ())]
    projects = [name_key(project) for project in names.pop("/project", ())]
    since, until = unwanted.since or 0, min(unwanted.until or NEVER, NEVER)
    pairs = [[(key, value) for value in values] for key, values in names.items()]
    return [
        Rule(since, until, project, session, label_keys(labels))
        for project, session in product(projects or [None], sessions or [None])
        for labels in product(*pairs)
    ]


def forget(
    history: History,
    unwanted: Unwanted,
    now: int,
    own: Mapping[str, str] | None = None,
    only: Collection[bytes] | None = None,
) -> Forgotten:
    """Remove the tasks and every copy of their calls. `scrub` then clears the file of them.

    Where filters ask more than a rule can hold, `only` has the traces that pass them.
    """
    db, found, versions = history.db, Forgotten(), set()
    with db.transaction():
        runs, tombstones = list(_joined_runs(history)), Tombstones(db)
        asked, traces = _rules(history, unwanted, runs), set()
        for task in _tasks(history, "t.start >= ? AND t.start < ?", *asked[0][:2]):
            if _fits(asked, task, own) and (only is None or task.trace_id in only):
                found.add(task)
                traces.add(task.trace_id)
                versions |= tombstones.bury(task, ids.numbers(task.ids), whole=True)
        counted = set(found.sessions)
        for run in runs if only is None else ():
            if run.trace_id not in traces and _fits(asked, run, own):
                versions |= tombstones.bury(run, ids.numbers(run.ids), whole=False)
                # The run's own log may be stored too.
                if (run.source, run.session) not in counted:
                    found.add(run)
        if found.tasks or unwanted.certain:
            # A session stays forgotten as it goes on. Other work that has not begun is not meant.
            latest = NEVER if "session" in unwanted.filters else max(now, found.last + 1)
            rules = [rule._replace(until=min(rule.until, latest)) for rule in asked]
            # With no rule at all, ids are not looked up.
            rules = rules if only is None else [Rule(0, 0)]
            tombstones.add(rules, ())
            # A resumed session's log also tells of tasks that belong to the session before it.
            _remove(history, versions, lambda version: _fits(rules, version))
            # What cannot be read cannot be told apart either.
            db.query("UPDATE damaged SET tree = NULL")
            save(history)
    return found


def expire(history: History, before: int, waiting: Callable[[], None]) -> None:
    """Once a day, forget the tasks that began before the day of a moment."""
    rule = Rule(UNDATED + DAY, before // DAY * DAY)
    if rule.until <= rule.since or any(
        rule._replace(until=max(rule.until, other.until)) == other
        for other in Tombstones(history.db).rules
    ):
        return
    with history.writing(waiting):
        # A task with no date is as old as the last change to its log.
        sql = "SELECT trace_id FROM tasks WHERE start < ? AND last_seen < ?"
        if undated := {trace for (trace,) in history.db.query(sql, *rule[:2])}:
            forget(history, Unwanted(), before, only=undated)
        forget(history, Unwanted(rule.since, rule.until, certain=True), before)


def scrub(history: History) -> bool:
    """Rewrite the file, as deleted rows stay in its free space and in its write-ahead log.

    Returns False if another command is still reading the old state.
    """
    history.db.query("VACUUM")
    history.db.put(UNSCRUBBED, False)
    return not history.db.value("PRAGMA wal_checkpoint(TRUNCATE)")
