"""Keeps a destination from getting a call twice, once from a log and once from an export."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import count, takewhile

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.ledger import Ledger, Sent, State
from otel_bridge.export.unsent import counts_of, with_corrections, with_counts
from otel_bridge.history.exports import has_export, has_log
from otel_bridge.history.store import Entry, History, Scope, Stored
from otel_bridge.model import CORRECTION, MILLISECOND, SECOND, Node, Task, Usage, ids
from otel_bridge.model.copies import without
from otel_bridge.readers.totals import SINCE, SUM, running_total
from otel_bridge.readers.usage import beyond
from otel_bridge.sources.native.matching import calls_of, less
from otel_bridge.sources.native.names import ACCOUNT, BOTH, EXPORT_ID, EXPORTING, PURPOSE, run_of
from otel_bridge.sources.native.sent import fit_call, fit_late_calls, parts_of_totals, sent_calls

# Agents send their events every five seconds.
_EXPORT_LAG = 8 * SECOND


class Holds:
    """While `watch` listens, a task that is ready waits a moment for its other account."""

    def __init__(self) -> None:
        self._until: dict[bytes, int] = {}

    def due(self, entry: Entry, now: int) -> int:
        if entry.source not in EXPORTING:
            return 0
        if (until := self._until.setdefault(entry.trace_id, now + _EXPORT_LAG)) <= now:
            del self._until[entry.trace_id]
        return until


def _is_export(task: Task | Entry) -> bool:
    return task.run == run_of(task.source, task.session)


def has_no_place(task: Task) -> bool:
    """A sum of deleted requests, or an export with no log, does not say where its work went."""
    return task.run == SUM or (_is_export(task) and "agentic.project" not in task.root.attributes)


def was_bridged(history: History, entry: Entry) -> bool:
    """Whether it is an export whose archive shows that a bridge has sent the log's account."""
    if not _is_export(entry):
        return False
    return history.stored(entry).task("none").root.attributes.get(ACCOUNT) == BOTH


def _marks(task: Task | Entry, trees: Iterable[Task], export: bool) -> list[int]:
    """Codex exports each subagent as a session of its own."""
    nodes = (node for tree in trees for node in tree.root.walk()) if task.source == "codex" else ()
    agents = (node.attributes.get("gen_ai.agent.id") for node in nodes)
    sessions = filter(None, dict.fromkeys((task.session, *agents)))
    account = f"sent:{'export' if export else 'log'}:{task.source}"
    return [ids.fingerprint(f"{account}:{session}") for session in sessions]


def marks(task: Task) -> tuple[int, ...]:
    """The ids by which a ledger knows the traces that it has from this account of a session."""
    wanted = task.source in EXPORTING or task.run
    return (*_marks(task, [task], _is_export(task)),) if wanted else ()


def _is_total(call: Node) -> bool:
    return bool(call.usage and call.usage.whole_run)


def with_other_account(
    sent: Sent,
    ledger: Ledger,
    history: History,
    entry: Entry,
    tasks: Sequence[Stored],
    held: Sequence[int],
) -> Sent:
    """Add what went from the other account. `held` is the ids of the tasks."""
    if ledger.is_new or entry.source not in EXPORTING or not entry.session:
        return sent
    export = _is_export(entry)
    if (has_log if export else has_export)(history.db, entry.source, entry.session):
        # The two are joined. What the backend has lost goes again under the ids that it had.
        return sent._replace(earlier=sent.earlier or ledger.owners(held, State.MISSING))
    trees = (stored.task("none") for stored in tasks)
    known = _marks(entry, trees, not export)
    found = ledger.tokens_with(known, {*held})
    traces, unmarked = [*found.values()], export and ledger.unmarked(entry.start)
    if not (traces or unmarked):
        return sent
    own = [stored.task("none") for stored in tasks]
    usages = [call.usage for call in calls_of(own) if call.usage]
    if not usages:
        # A task whose requests all failed is known only by its time.
        then = ledger.tokens_with(known, (), (own[0].root.start + own[0].root.end) // 2)
        traces = [trace for trace in then.values() if not any(map(any, trace))]
    elif unmarked and not traces:
        traces = unmarked.like([*map(counts_of, usages)])
    elif entry.source == "copilot" and any(usage.whole_run for usage in usages):
        session = history.of_session(Scope(), entry.source, entry.session)
        calls = calls_of(history.stored(one).task("none") for one in session)
        logged = ledger.owners([ids.number(call.id) for call in calls if not _is_total(call)])
        free = [call for call in calls if ids.number(call.id) not in logged]
        sent = sent._replace(in_totals=parts_of_totals(free, traces))
    first = [call for call in calls_of(own[:1]) if call.usage]
    shared = {trace: len(sent_calls(own[0], first, [one])) for trace, one in found.items()}
    if any(shared.values()):
        trace = max(shared, key=shared.__getitem__)
        sent = sent._replace(host=ledger.root(trace, entry.start, own[0].root.end))
    return sent._replace(other_account=traces)


def _told(history: History, entry: Entry, total: Node, went: Mapping[int, Usage]) -> list[Usage]:
    """Of the calls that a destination has from a total's session, those that the total takes in."""
    session = history.of_session(Scope(), entry.source, entry.session or "")
    left, until = dict(went), running_total(total)
    for call in calls_of(history.stored(one).task("none") for one in session):
        keys, own = with_corrections(ids.number(call.id), went), running_total(call)
        later = until and own and own.total > until.total
        # A later run is apart from the total if it went as no more than its own rise.
        apart = later and call.usage and call.usage.total == sum(went[key].total for key in keys)
        for key in keys if apart or not (until or call.id == total.id) else ():
            left.pop(key, None)
    return [*left.values()]


def with_sums(sent: Sent, ledger: Ledger, history: History, entries: Sequence[Entry]) -> Sent:
    """Add what each total comes to, without what has gone already under the ids of other calls."""
    totals = {}
    for entry in () if ledger.is_new else entries:
        for total in calls_of([history.stored(entry).task("none")]):
            since, running = total.attributes.get(SINCE), running_total(total)
            if not (total.usage and (running or since)):
                continue
            period = (since * MILLISECOND, total.end) if isinstance(since, int) else (0, 2**62)
            # Release 0.2 noted no session, but the ids of a thread's totals follow from its name.
            keys = (ids.fingerprint(f"codex:exec:{entry.session}:usage:{n}") for n in count(1))
            known = [*_marks(entry, (), False), *takewhile(lambda k: ledger.states([k]), keys)]
            calls = ledger.calls_with(known, *period)
            went = {key: with_counts(Usage(), counts) for key, counts in calls.items()}
            owed = beyond(running or total.usage, _told(history, entry, total, went))
            own = map(went.get, with_corrections(ids.number(total.id), went))
            gone = beyond(total.usage, [owed, *own])
            gone.web_searches = 0
            totals[total.id] = beyond(total.usage, [gone])
    return sent._replace(totals=totals)


def with_former_ids(sent: Sent, former: Sequence[tuple[int, bytes]]) -> Sent:
    pairs = [(key, now) for key, now in former if ids.number(now) not in sent.owners]
    had = {now: key.to_bytes(8, signed=True) for key, now in pairs if key in sent.owners}
    return sent._replace(former_ids=had)


def keep_sent_ids(task: Task, sent: Sent) -> None:
    """Give a span the id that it was sent with: from an export, or by an earlier release.

    A run's total keeps only the tokens that have not gone with an export's calls.
    """
    for call in calls_of([task]) if sent.in_totals or sent.totals else ():
        call.usage = sent.totals.get(call.id, call.usage)
        if call.usage and call.id in sent.in_totals:
            part, itself = sent.in_totals[call.id]
            # With nothing left, it is known as the export's call by its output.
            if (rest := less(call.usage, part)).total:
                call.usage = rest
                call.attributes |= {CORRECTION: True} if itself else {}
    known, own = sent.earlier or sent.owners, task.root.id
    for node in task.root.walk() if known else ():
        if node.id in sent.former_ids:
            node.id, node.events = sent.former_ids[node.id], []
        elif EXPORT_ID in node.attributes and ids.number(node.id) not in known:
            # Spans that were imported can hold anything under any name.
            with suppress(ValueError):
                former = bytes.fromhex(str(node.attributes[EXPORT_ID]))
                node.id = former if ids.number(former) in known else node.id
    if task.root.id != own:
        task.trace_id = sent.earlier.get(ids.number(task.root.id), task.trace_id)
    if sent.owners and ACCOUNT in task.root.attributes:
        fit_late_calls(task.root, sent.owners)


def leave_out_sent(task: Task, sent: Sent, diagnostics: Diagnostics) -> bool:
    """Take out the calls that went from an account which is not at hand, known by their tokens.

    Returns whether the task has any call left.
    """
    if task.run == SUM and not any(call.usage and call.usage.total for call in task.root.children):
        diagnostics.skip("sums of deleted requests that were sent before")
        return False
    nodes = sorted(task.root.walk(), key=lambda node: node.start) if sent.other_account else []
    calls = [node for node in nodes if node.role == "model_call" and node.usage]
    if nodes and not calls:
        diagnostics.skip("tasks that were sent from the agent's log or its export")
        return False
    whole = [call for call in calls if CORRECTION not in call.attributes]
    # Of two calls with the same tokens, one that went under its own id is not the other account's.
    unsent_first = sorted(whole, key=lambda call: ids.number(call.id) in sent.owners)
    if not whole or not (gone := sent_calls(task, unsent_first, sent.other_account)):
        return True
    diagnostics.skip("model calls that were sent from the agent's log or its export", len(gone))
    if len(gone) == len(calls):
        return False
    # What has no tokens goes the way of the conversation's last call before it.
    steps = {call: call in gone for call in whole if PURPOSE not in call.attributes}
    goes = next(iter(steps.values()), False)
    for node in nodes:
        goes = steps.get(node, goes)
        if goes and node.role in ("model_call", "tool_call") and not node.usage:
            gone.add(node)
    runs = [node for node in nodes if node.role == "dispatch"]
    gone.update(run for run in runs if all(n in gone or n in runs for n in run.walk()))
    without(task, {node.id for node in gone})
    return True


def into_host(task: Task, sent: Sent) -> Sent:
    """Put what is left of a task under the root that its other account was sent with."""
    root, host = task.root, sent.host
    if not host or root.role != "task" or task.parent_id or ids.number(root.id) in sent.owners:
        return sent
    root.id, root.events = host.span.to_bytes(8, signed=True), []
    for call in root.children:
        fit_call(call, host.start, host.end)
    return sent._replace(owners={**sent.owners, host.span: host.trace})
