"""Tells which agent run did which dispatch, from what the two logs say of them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from otel_bridge.model import SECOND, Node, Task, ids

# Two logs date the same moment differently, and a ledger often only to the second.
_SLACK = 2 * SECOND
_HOUR = 3600 * SECOND
_MOST_HOURS = 72
# Unlike r1 or run-002, such an id does not come up twice by chance.
_RANDOM = re.compile(r"(?=\d*[a-f])[0-9a-f]{7}|(?=[a-z]*\d+[a-z])[0-9a-z]{12}", re.IGNORECASE)
_INSTANCE = re.compile(r"#\d+$")


class Match(NamedTuple):
    """The span ids and trace ids of a dispatch and its run. `by` is id, session or guess."""

    dispatch: bytes
    dispatch_trace: bytes
    run: bytes
    run_trace: bytes
    by: str


class Party(NamedTuple):
    """A dispatch or a run. Names are fingerprints, and 0 is "not logged"."""

    span: bytes
    trace: bytes
    is_dispatch: bool
    # Both are 0 for undated work.
    start: int
    end: int
    run_ids: tuple[int, ...]
    # A run's session. For a dispatch, the session or subagent that wrote its record.
    sessions: tuple[int, ...]
    # Those of both that are too random to be shared by chance.
    unique: tuple[int, ...]
    project: int
    agent: int
    user: int
    # A run that is a session's own turn, and no subagent.
    is_turn: bool
    # The longest that a run waited for one tool or subagent.
    longest_wait: int


@lru_cache(maxsize=1024)
def _hashed_text(name: str) -> int:
    # A subagent's id is often copied from the name of its file.
    return ids.fingerprint(name.casefold().removeprefix("agent-"))


def _hashed(name: object) -> int:
    return _hashed_text(str(name)) if name else 0


def _party(task: Task, node: Node, is_dispatch: bool) -> Party:
    given = node.attributes.get
    run_ids = given("gen_ai.agent.id"), given("agentic.dispatch.run_id")
    writers = given("agentic.dispatch.session_id"), given("agentic.dispatch.transcript_id")
    sessions = writers if is_dispatch else (task.session,)
    below = () if is_dispatch else node.walk()
    waits = [n.duration for n in below if n is not node and n.role in ("tool_call", "dispatch")]
    return Party(
        node.id,
        task.trace_id,
        is_dispatch,
        *((0, 0) if task.undated else (node.start, node.end)),
        tuple(_hashed(name) for name in run_ids if name),
        tuple(_hashed(name) for name in sessions if name),
        tuple(_hashed(n) for n in (*run_ids, *sessions) if n and _RANDOM.search(str(n))),
        _hashed(task.root.attributes.get("agentic.project")),
        # A dispatch that has its calls already needs no guess at them.
        _hashed(_INSTANCE.sub("", node.name)) * (not is_dispatch or not _has_calls(node)),
        _hashed((task.resource or {}).get("user.name")),
        node.role == "task" and not any(run_ids),
        max(waits, default=0),
    )


def _has_calls(node: Node) -> bool:
    return any(child.role in ("model_call", "tool_call") for child in node.children)


def parties_of(task: Task, orchestrated: bool) -> Iterator[Party]:
    """The dispatches of an orchestrator's task, or else the runs of an agent's."""
    for node in task.root.walk():
        if node.role == "dispatch" or (node.role == "task" and node.children and not orchestrated):
            yield _party(task, node, orchestrated)


def keys_of(party: Party) -> set[int]:
    """A dispatch and a run can match only if they share one of these."""
    first = (party.start - _SLACK) // _HOUR
    hours = range(first, (party.end + _SLACK) // _HOUR + 1)[: _MOST_HOURS if party.start else 0]
    names = (*party.run_ids, *party.sessions)
    timeless = party.unique if party.is_dispatch and party.start else names
    dated = {name ^ hour for name in (*names, party.agent) if name for hour in hours}
    return dated.union(timeless)


def _overlap(one: Party, other: Party) -> int:
    """Negative for work that lies apart."""
    return min(one.end, other.end) - max(one.start, other.start) + _SLACK


def _fits(dispatch: Party, run: Party, length: Callable[[int, int], int] = min) -> bool:
    """Whether the two share half of the shorter one's time, or with `max` of the longer one's."""
    needed = length(dispatch.end - dispatch.start, run.end - run.start)
    return bool(dispatch.start and run.start) and 2 * _overlap(dispatch, run) >= needed


def _began_first(dispatch: Party, run: Party) -> bool:
    return run.start < dispatch.start - _SLACK


def _is_caller(dispatch: Party, run: Party) -> bool:
    """Whether a run that wrote a dispatch's record handed the work on, and did not do it."""
    waited = 2 * run.longest_wait >= dispatch.end - dispatch.start
    return _began_first(dispatch, run) and (waited or not _fits(dispatch, run, max))


def _differ(one: int, other: int) -> bool:
    return bool(one and other and one != other)


def evidence(dispatch: Party, run: Party) -> str | None:
    """The best reason to think that a run did a dispatch, if there is one."""
    names = set(run.sessions if run.is_turn else run.run_ids)
    if names.intersection(dispatch.run_ids, dispatch.unique):
        return "unique id"
    if _differ(dispatch.user, run.user):
        return None
    undated = not (dispatch.start and run.start)
    fits, named = _fits(dispatch, run), dispatch.agent == run.agent
    if wrote := names.intersection(dispatch.sessions):
        surely = wrote.intersection(dispatch.unique)
        if surely and named and not run.is_turn:
            return "own log"
        if not undated and _overlap(dispatch, run) >= 0 and _is_caller(dispatch, run):
            return "caller"
        if fits:
            return "own session" if run.is_turn else "own log"
        if surely and undated:
            return "likeness"
    inside = not set(run.sessions).isdisjoint(dispatch.sessions)
    if _differ(dispatch.project, run.project) and not inside:
        return None
    same_project = bool(run.project) and dispatch.project == run.project
    if names.intersection(dispatch.run_ids) and (fits or (undated and named and same_project)):
        return "common id"
    if inside and not run.is_turn and dispatch.agent:
        if named and (fits or undated):
            return "caller's session"
        return "likeness" if _fits(dispatch, run, max) else None
    # A subagent works in its caller's session, so one from another session is not meant.
    if named and (run.is_turn or not dispatch.sessions):
        return "likeness" if _fits(dispatch, run, min if same_project else max) else None
    return None


Pair = tuple[Party, Party]


def _nearest(pairs: list[Pair]) -> list[Pair]:
    """Pair by time what shares an id, as an agent that is resumed has several runs under one."""
    taken: dict[Party, Party] = {}
    served = set()
    for dispatch, run in sorted(pairs, key=lambda pair: (-_overlap(*pair), pair)):
        further = _fits(dispatch, run) or not (dispatch.start and run.start)
        if run not in taken and (further or dispatch not in served):
            taken[run] = dispatch
            served.add(dispatch)
    return [(dispatch, run) for run, dispatch in taken.items()]


def _uncontested(pairs: list[Pair]) -> list[Pair]:
    """Each run that only one dispatch wants. A dispatch may take several turns of a session."""
    rivals = Counter(run for _, run in pairs)
    return [(d, run) for d, run in pairs if rivals[run] == 1]


def _unambiguous(pairs: list[Pair]) -> list[Pair]:
    rivals = Counter(party for pair in pairs for party in pair)
    return [(d, run) for d, run in pairs if rivals[d] == rivals[run] == 1]


# Surest first: the evidence, how rivals are told apart, and what the match is said to be by.
_STEPS = (
    ("unique id", _nearest, "id"),
    ("common id", _unambiguous, "id"),
    ("own log", _nearest, "id"),
    ("caller's session", _unambiguous, "session"),
    ("own session", _uncontested, "session"),
    ("likeness", _unambiguous, "guess"),
)


def match(candidates: Iterable[tuple[Party, Party, str]]) -> Iterator[Match]:
    """Choose among pairs of a dispatch and a run, each with its evidence, in any order."""
    found: dict[str, list[Pair]] = {}
    for dispatch, run, reason in candidates:
        found.setdefault(reason, []).append((dispatch, run))
    # What else a caller's session did while it waited is not the dispatched work.
    called = {dispatch for dispatch, run in found.get("caller", ()) if run.is_turn}
    found["own session"] = [p for p in found.get("own session", ()) if p[0] not in called]
    matched: set[Party] = set()
    for reason, choose, by in _STEPS:
        for dispatch, run in choose([p for p in found.get(reason, ()) if matched.isdisjoint(p)]):
            matched.update((dispatch, run))
            affected = reason == "own session" and _began_first(dispatch, run)
            yield Match(
                dispatch.span, dispatch.trace, run.span, run.trace, "guess" if affected else by
            )


def why_unmatched(dispatch: Party, reasons: set[str]) -> str:
    """Given the evidence of each pair that it could make."""
    if reasons - {"caller"}:
        return "the logs fit in more than one way, which an agent_run_id would settle"
    if dispatch.run_ids:
        return "no log that was read has the run that agent_run_id names"
    if reasons:
        return "only the caller's log was found"
    if not dispatch.start:
        return "the ledger gives neither a time nor an agent_run_id"
    return "no log shows that agent at that time in that project"
