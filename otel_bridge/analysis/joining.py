"""Links a dispatch and its run, or makes them one span with the run's calls below it."""

from collections.abc import Iterable, Mapping
from operator import attrgetter

from otel_bridge.analysis.matching import Match
from otel_bridge.model import Link, Node, Task

BY = "otel_bridge.join.by"
COUNTED = "otel_bridge.join.counted_as_run"
SOURCE, SESSION = "otel_bridge.join.source", "otel_bridge.join.session_id"
# These describe a run as a task of its own, which it no longer is.
_OF_A_TASK = ("otel_bridge.source", "otel_bridge.task.", "agentic.task.")
# Costs are told apart by these, and a ledger may not know them.
_PLACE = ("agentic.project", "vcs.repository.name", "vcs.ref.head.name")


def link(node: Node, match: Match, to: Link) -> None:
    """A span that was read from an OTLP file may have this link already."""
    node.attributes[BY] = match.by
    node.links = [*(other for other in node.links if other.span_id != to.span_id), to]


def joined_runs(root: Node) -> dict[Node, Node]:
    """Each node that came from an agent's own log, with the dispatch that it was joined to."""
    dispatches = (n for n in root.walk() if n.role == "dispatch" and SOURCE in n.attributes)
    return {node: dispatch for dispatch in dispatches for node in dispatch.walk()}


def cut_out(task: Task, matches: Iterable[Match]) -> dict[bytes, Node]:
    """Take these runs out of a task, and return them by id. The root may be one of them."""
    wanted = {match.run: match for match in matches}
    nodes = list(task.root.walk())
    for node in nodes:
        leaving = [wanted[child.id] for child in node.children if child.id in wanted]
        for match in leaving:
            node.children = [child for child in node.children if child.id != match.run]
            # A span that is itself joined keeps its own mark.
            if node.id not in wanted:
                link(node, match, Link("", "", "dispatched", match.dispatch_trace, match.dispatch))
    return {node.id: node for node in nodes if node.id in wanted}


def _take_over(dispatch: Node, run: Node, origin: Task, by: str, first: bool) -> None:
    given = {k: v for k, v in run.attributes.items() if not k.startswith(_OF_A_TASK)}
    dispatch.attributes = given | dispatch.attributes
    dispatch.attributes |= {BY: by, SOURCE: origin.source}
    if origin.session:
        dispatch.attributes[SESSION] = origin.session
        session = dict.fromkeys(("session.id", "gen_ai.conversation.id"), origin.session)
        for node in (dispatch, *run.walk()):
            node.attributes |= session
    if origin.undated:
        _shift(run, dispatch.start - run.start)
    elif first and (run.end < dispatch.start or dispatch.end < run.start):
        # An agent wrote the ledger's times, and a clock wrote the transcript's.
        dispatch.start, dispatch.end, dispatch.estimated = run.start, run.end, run.estimated
    if dispatch.outcome == "unknown":
        dispatch.outcome, dispatch.error_type = run.outcome, run.error_type
    dispatch.children = sorted(dispatch.children + run.children, key=attrgetter("start"))
    dispatch.events = sorted(dispatch.events + run.events, key=attrgetter("time"))
    dispatch.links = [other for other in dispatch.links if other.span_id != run.id]


def _shift(top: Node, by: int) -> None:
    for node in top.walk():
        node.start, node.end, node.estimated = node.start + by, node.end + by, True
        for event in node.events:
            event.time += by


def graft(task: Task, matches: Iterable[Match], origins: Mapping[bytes, Task]) -> dict[Node, Task]:
    """Move runs under their dispatches in a task. Returns the task that each node came from.

    `matches` are all that are joined of the `origins`, also those to other tasks' dispatches.
    """
    dispatches = {node.id: node for node in task.root.walk()}
    by_origin: dict[bytes, list[Match]] = {}
    for match in matches:
        by_origin.setdefault(match.run_trace, []).append(match)
    moving = []
    for trace, own in by_origin.items():
        runs = cut_out(origins[trace], own)
        present = (m for m in own if m.dispatch in dispatches and m.run in runs)
        moving += [(runs[m.run], origins[trace], m) for m in present]
    moving.sort(key=lambda one: (one[0].start, one[0].id))
    dated = [run.start for run, origin, _ in moving if not origin.undated]
    if task.undated and dated:
        _shift(task.root, dated[0] - task.root.start)
    came_from: dict[Node, Task] = {}
    served = set()
    for run, origin, match in moving:
        came_from |= dict.fromkeys(run.walk(), origin)
        _take_over(dispatches[match.dispatch], run, origin, match.by, match.dispatch not in served)
        served.add(match.dispatch)
        place = {k: v for k, v in origin.root.attributes.items() if k in _PLACE}
        task.root.attributes = place | task.root.attributes
    return came_from
