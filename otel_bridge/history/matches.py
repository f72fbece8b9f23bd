"""Knows which agent run did which dispatch. Nothing else does.

Matches are worked out from the tasks that are stored now, so the order in which logs arrived does
not matter. The tables hold only ids and hashes, and are made once there are tasks of both kinds.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

import msgspec

from otel_bridge import sources
from otel_bridge.analysis.joining import cut_out, graft
from otel_bridge.analysis.matching import (
    Match,
    Party,
    evidence,
    keys_of,
    match,
    parties_of,
    why_unmatched,
)
from otel_bridge.errors import DamagedHistoryError
from otel_bridge.history.store import Entry, History, Scope, Stored
from otel_bridge.history.trees import COLUMNS, pack, unpack
from otel_bridge.model import ids
from otel_bridge.system.database import listed

_TABLES = (
    "TABLE parties (span INTEGER PRIMARY KEY, trace BLOB NOT NULL, party BLOB NOT NULL)",
    "INDEX parties_by_trace ON parties (trace)",
    "TABLE party_keys (key INTEGER, is_dispatch INTEGER, span INTEGER, "
    "PRIMARY KEY (key, is_dispatch, span)) WITHOUT ROWID",
    "TABLE matches (dispatch, dispatch_trace, run PRIMARY KEY, run_trace, found_by) WITHOUT ROWID",
    "INDEX matches_by_dispatch ON matches (dispatch_trace, dispatch)",
    "INDEX matches_by_run ON matches (run_trace)",
    "TABLE removed_tasks (trace BLOB)",
    "TRIGGER party_removed AFTER DELETE ON tasks BEGIN "
    "INSERT INTO removed_tasks VALUES (old.trace_id); END",
)
# In meta: the last seq that was looked at, and which kinds of task there have been up to it.
_SEQ, _KINDS = "matched seq", "matched kinds"
_AGENTS, _ORCHESTRATORS, _BOTH = 1, 2, 3
_SHARING = """
SELECT value, party FROM json_each(?) CROSS JOIN party_keys ON party_keys.key = value
AND is_dispatch = ? CROSS JOIN parties USING (span)
"""
_KEPT = f"version, content, imported, {COLUMNS}"
_TOUCH = f"REPLACE INTO tasks (seq, {_KEPT}) SELECT ?, {_KEPT} FROM tasks WHERE trace_id = ?"
_decoder = msgspec.msgpack.Decoder(Party)


def _party(data: bytes) -> Party:
    try:
        return _decoder.decode(data)
    except (msgspec.DecodeError, TypeError) as error:
        raise DamagedHistoryError(f"a match in it cannot be read: {error}") from error


def _key_rows(parties: Iterable[Party]) -> list[tuple[int, bool, int]]:
    return [(key, p.is_dispatch, ids.number(p.span)) for p in parties for key in keys_of(p)]


@cache
def orchestrates(source: str) -> bool:
    """Whether a source tells of dispatches from outside, and not of an agent's own calls."""
    installed = sources.installed(source)
    return source == "recorder" or bool(installed and "audit" in installed.records)


class Matches:
    def __init__(self, history: History) -> None:
        self._history, self._db = history, history.db
        self._kinds = int(self._db.get(_KINDS) or 0)

    def _parties(self, sql: str, *values: object) -> list[Party]:
        return [_party(data) for (data,) in self._db.query(sql, *values)]

    def any(self) -> bool:
        return self._kinds == _BOTH and bool(self._db.value("SELECT 1 FROM matches LIMIT 1"))

    def of(self, trace: bytes) -> list[Match]:
        """The matches that a task is part of."""
        if self._kinds != _BOTH:
            return []
        sql = "SELECT * FROM matches WHERE dispatch_trace = ?1 OR run_trace = ?1 ORDER BY run"
        return [Match(*row) for row in self._db.query(sql, trace)]

    def unmatched(self, trace: bytes) -> list[Match]:
        """A task's dispatches that need a run and have none. Each has its reason in `by`."""
        if self._kinds != _BOTH:
            return []
        served = {one.dispatch for one in self.of(trace)}
        own = self._parties("SELECT party FROM parties WHERE trace = ?", trace)
        reasons: dict[Party, set[str]] = {
            one: set() for one in own if one.is_dispatch and one.agent and one.span not in served
        }
        for dispatch, _, reason in self._candidates(*reasons):
            reasons[dispatch].add(reason)
        return [Match(d.span, trace, b"", b"", why_unmatched(d, r)) for d, r in reasons.items()]

    def entry(self, trace: bytes, scope: Scope) -> Entry | None:
        return next(self._history.entries(scope, "trace_id = ?", trace), None)

    def joined(self, task: int, scope: Scope | None = None) -> Stored | None:
        """A task with the runs of its dispatches, or without its runs that are joined elsewhere.

        None if nothing is left of it. Work outside the scope's sources is not joined.
        """
        history, scope = self._history, scope or Scope()
        trace = self._db.value("SELECT trace_id FROM tasks WHERE id = ?", task)
        stored = history.stored(task)
        if not (found := self._within(trace, scope)):
            return stored
        own, content = unpack(stored.tree), stored.content
        if found[0].run_trace == trace:
            if own.root.id in cut_out(own, found):
                return None
        else:
            entries = filter(None, (self.entry(t, scope) for t in {m.run_trace for m in found}))
            others = {entry.trace_id: history.stored(entry) for entry in entries}
            every = [one for other in others for one in self._within(other, scope)]
            graft(own, every, {key: unpack(other.tree) for key, other in others.items()})
            content = max([content, *(other.content for other in others.values())])
        return Stored(content, *pack(own)[-2:])

    def _within(self, trace: bytes, scope: Scope) -> list[Match]:
        found = self.of(trace)
        traces = {other for one in found for other in (one.dispatch_trace, one.run_trace)}
        present = {other for other in traces if self.entry(other, scope)}
        return [one for one in found if {one.dispatch_trace, one.run_trace} <= present]

    def update(self) -> None:
        """Catch up with the tasks. A task whose joined form changes is given a new seq."""
        db = self._db
        if db.get(_SEQ) == self._history.seq:
            return
        with db.transaction():
            after, before = int(db.get(_SEQ) or 0), int(db.get(_KINDS) or 0)
            self._kinds = before
            for (source,) in db.query("SELECT DISTINCT source FROM tasks WHERE seq > ?", after):
                self._kinds |= _ORCHESTRATORS if orchestrates(source) else _AGENTS
            if self._kinds == _BOTH:
                if before != _BOTH:
                    after = 0
                    for table in _TABLES:
                        db.query(f"CREATE {table}")
                self._follow(after)
            db.put(_KINDS, self._kinds)
            db.put(_SEQ, self._history.seq)

    def _follow(self, after: int) -> None:
        db, changed = self._db, set()
        gone: set[Party] = set()
        affected: set[Party] = set()
        for trace, parties in self._changes(after):
            old, new = self._index(trace, parties)
            gone |= old
            # Each pair is reached from the party that came last, so the others need not be held.
            affected |= new & {party for pair in self._candidates(*new) for party in pair[:2]}
            # The calls of a run that grew are part of its dispatch's task.
            changed |= {one.dispatch_trace for one in self.of(trace)} - {trace}
        affected |= {
            s for party in gone for pair in self._candidates(party) for s in pair[:2]
        } - gone
        before = {one for party in gone for one in self._matches_of(party)}
        now: set[Match] = set()
        for group, candidates in self._neighbourhoods(affected):
            before.update(one for party in group for one in self._matches_of(party))
            now.update(match(candidates))
        db.write("DELETE FROM matches WHERE run = ?", [(one.run,) for one in before - now])
        db.write("REPLACE INTO matches VALUES (?, ?, ?, ?, ?)", now - before)
        changed |= {one.dispatch_trace for one in before ^ now}
        for trace in {one.run_trace for one in before ^ now}:
            # A run may lie within one that is joined to another task.
            changed |= {trace, *(other.dispatch_trace for other in self.of(trace))}
        if changed:
            seq = self._history.next_seq()
            db.write(_TOUCH, [(seq, trace) for trace in sorted(changed)])

    def _changes(self, after: int) -> Iterator[tuple[bytes, Iterable[Party]]]:
        """Each task that went or changed, with its parties."""
        removed = self._db.query("SELECT trace FROM removed_tasks")
        self._db.query("DELETE FROM removed_tasks")
        for (trace,) in removed:
            if not self.entry(trace, Scope()):
                yield trace, ()
        for entry in self._history.changed(Scope(), after):
            task = unpack(self._history.stored(entry).tree)
            yield entry.trace_id, parties_of(task, orchestrates(entry.source))

    def _matches_of(self, party: Party) -> list[Match]:
        where = "dispatch_trace = ? AND dispatch" if party.is_dispatch else "run_trace = ? AND run"
        rows = self._db.query(f"SELECT * FROM matches WHERE {where} = ?", party.trace, party.span)
        return [Match(*row) for row in rows]

    def _index(self, trace: bytes, parties: Iterable[Party]) -> tuple[set[Party], set[Party]]:
        """Put these in place of a task's earlier parties. Returns those that went, and came."""
        db, new = self._db, set(parties)
        old = {*self._parties("SELECT party FROM parties WHERE trace = ?", trace)}
        # A run can move from one task to another, which may not have been looked at yet.
        sql = "SELECT party FROM json_each(?) CROSS JOIN parties ON span = value"
        old.update(self._parties(sql, listed([ids.number(party.span) for party in new - old])))
        gone, came = old - new, new - old
        if gone:
            db.write("DELETE FROM parties WHERE span = ?", [(ids.number(p.span),) for p in gone])
            sql = "DELETE FROM party_keys WHERE key = ? AND is_dispatch = ? AND span = ?"
            db.write(sql, _key_rows(gone))
        rows = [(ids.number(party.span), trace, msgspec.msgpack.encode(party)) for party in came]
        db.write("INSERT INTO parties VALUES (?, ?, ?)", rows)
        db.write("INSERT INTO party_keys VALUES (?, ?, ?)", _key_rows(came))
        return gone, came

    def _candidates(self, *parties: Party) -> Iterator[tuple[Party, Party, str]]:
        """The pairs that some dispatches, or else some runs, could make, with their evidence."""
        by_key = defaultdict(list)
        for party in parties:
            for key in keys_of(party):
                by_key[key].append(party)
        if not by_key:
            return
        rows = self._db.query(_SHARING, listed([*by_key]), not parties[0].is_dispatch)
        for party, data in {(party, data) for key, data in rows for party in by_key[key]}:
            dispatch, run = (party, _party(data)) if party.is_dispatch else (_party(data), party)
            if reason := evidence(dispatch, run):
                yield dispatch, run, reason

    def _neighbourhoods(
        self, changed: set[Party]
    ) -> Iterator[tuple[set[Party], set[tuple[Party, Party, str]]]]:
        """Each group of parties whose matches depend on each other, and the pairs it could make."""
        seen: set[Party] = set()
        for first in changed:
            if first in seen:
                continue
            group, waiting, candidates = {first}, [first], set()
            while waiting:
                for candidate in self._candidates(waiting.pop()):
                    candidates.add(candidate)
                    waiting += set(candidate[:2]) - group
                    group.update(candidate[:2])
            seen |= group
            yield group, candidates
