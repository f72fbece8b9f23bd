"""Takes out of a total the calls that the history has from another log, or an earlier reading."""

from collections.abc import Callable, Iterable, Iterator

from otel_bridge.history.exports import Resolved
from otel_bridge.history.trees import pack, unpack
from otel_bridge.model import MILLISECOND, Node, Task, Usage
from otel_bridge.readers.totals import SINCE, SUM, TAKES_IN_SUMS, running_total
from otel_bridge.readers.usage import beyond, plus
from otel_bridge.system.database import Database

_SESSIONS = "SELECT DISTINCT source, session FROM versions WHERE run = ?"
_SUMS = "SELECT DISTINCT trace_id FROM versions WHERE source = ? AND session = ? AND run = ?"
_OTHERS = "SELECT trace_id FROM tasks WHERE source = ? AND session = ? AND run IS NOT ?"
_STREAMS = """
SELECT trace_id FROM tasks WHERE source = ? AND session = ? AND stand_in AND run GLOB 'codex:*'
"""


def _calls(tasks: Iterable[Task]) -> dict[Node, object]:
    """Each model call, with the subagent that made it."""
    return {
        call: node.attributes.get("gen_ai.agent.id")
        for task in tasks
        for node in task.root.walk()
        for call in node.children
        if call.usage
    }


def _reduce_sums(sums: dict[Node, object], known: dict[Node, object]) -> None:
    summed: dict[Node, object] = {}
    for total in sorted(sums, key=lambda total: total.end):
        if total.usage and isinstance(since := total.attributes.get(SINCE), int):
            held = known | summed if TAKES_IN_SUMS in total.attributes else known
            own = (call for call, agent in held.items() if agent == sums[total])
            parts = [call for call in own if since * MILLISECOND < call.start <= total.end]
            total.usage = beyond(total.usage, (call.usage for call in parts))
            summed |= dict.fromkeys((total, *parts), sums[total])
            known = {call: agent for call, agent in known.items() if call not in summed}


def _reduce_rises(calls: Iterable[Node]) -> bool:
    """Logs that each had some of a session's runs may have counted the same rise."""
    totals = {call: total for call in calls if (total := running_total(call))}
    most = max(totals.values(), key=lambda total: total.total, default=Usage())
    excess = beyond(plus(Usage(), (call.usage for call in totals)), [most])
    excess.web_searches, found = 0, bool(excess.total)
    # The largest is the likeliest to have been read without the runs before it.
    for call in sorted(totals, key=lambda call: (-(call.usage or Usage()).total, call.id)):
        if call.usage:
            call.usage, excess = beyond(call.usage, [excess]), beyond(excess, [call.usage])
    return found


def remainders(
    db: Database,
    changed: set[tuple[str, str | None]],
    resolve: Callable[[bytes], Resolved | None],
) -> Iterator[tuple[bytes, Resolved | None]]:
    """What the totals' tasks in some changed sessions are to hold. None for a sum that is spent."""

    def tasks(sql: str, *values: object) -> dict[Task, Resolved]:
        rows = (resolve(trace) for (trace,) in db.query(sql, *values))
        return {unpack(row.packed.tree): row for row in rows if row}

    with_sums = {*db.query(_SESSIONS, SUM)}
    for session in sorted(changed, key=str):
        if session in with_sums:
            found = tasks(_SUMS, *session, SUM)
            _reduce_sums(_calls(found), _calls(tasks(_OTHERS, *session, SUM)))
        elif not _reduce_rises(_calls(found := tasks(_STREAMS, *session))):
            continue
        for task, row in found.items():
            spent = task.run == SUM and not any(c.usage and c.usage.total for c in _calls([task]))
            yield task.trace_id, None if spent else row._replace(packed=pack(task), own_tree=True)
