"""Where the time of a task or dispatch went. Each instant counts once, so the parts add up."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import Final, TypeAlias

from otel_bridge.analysis.figures import WAIT, or_zero, waited
from otel_bridge.analysis.runs import Run
from otel_bridge.model import MILLISECOND, Node

PARTS: Final = ("model", "tools", "person", "retry", "other")
INFERRED: Final = "otel_bridge.wait.inferred"

# A start, an end and one of these kinds.
Stretch: TypeAlias = tuple[int, int, int]
_MODEL, _TOOLS, _RETRY, _PERSON, _GUESS = range(5)
# Within one agent the more exact account wins: a model call's estimated times take in retries,
# and tools that began while it was still answering.
_ALONE = (_PERSON, _GUESS, _TOOLS, _RETRY, _MODEL)
# Among agents, it is a wait only while none of them works.
_TOGETHER = (_MODEL, _TOOLS, _RETRY, _PERSON, _GUESS)
# From this depth of subagents on, only totals go up. Else the work would grow as depth squared.
_EXACT_DEPTH = 16


def _disjoint(stretches: list[Stretch], order: tuple[int, ...], end: int) -> list[Stretch]:
    """Give each instant to the first kind in `order` that covers it."""
    stretches.sort()
    stretches.append((end, end, 0))
    found, until, at, reach = [], [0] * len(order), 0, 0
    for start, stop, own in stretches:
        if at < reach and at < start:
            for kind in order:
                if (covered := until[kind]) > at:
                    found.append((at, at := covered if covered < start else start, kind))
                    if at == start:
                        break
        at = start
        if stop > until[own]:
            until[own] = stop
            if stop > reach:
                reach = stop
    return found


def retries(run: Run) -> list[Stretch]:
    """For each API retry, the attempt that failed, where its start is known, and the wait."""
    found: list[Stretch] = []
    node, models, ended = run.node, None, 0
    for event in node.events:
        if event.name == "agentic.api_retry":
            models = sorted(run.models, key=lambda call: call.end) if models is None else models
            time, known = event.time, ended
            while ended < len(models) and models[ended].end <= time:
                ended += 1
            if ended > known:
                start = models[ended - 1].start if models[ended - 1].outcome == "failed" else time
            else:
                start = found[-1][1] if found else time
            end = time + int(or_zero(event.attributes, "agentic.retry.delay_ms") * MILLISECOND)
            end = max(min(end, node.end), node.start)
            found.append((min(max(start, node.start), end), end, _RETRY))
    return found


def _is_an_agent(call: Node) -> bool:
    """The time of a call that started an agent is that agent's."""
    return any(child.role == "dispatch" for child in call.children)


def _begins_work(call: Node) -> int:
    return call.start + waited(call)


def _own(run: Run) -> list[Stretch]:
    stretches = [(call.start, call.end, _MODEL) for call in run.models]
    for call in run.tools:
        if not (call.children and _is_an_agent(call)):
            stretches.append((call.start, call.end, _TOOLS))
            if WAIT in call.attributes:
                kind = _GUESS if INFERRED in call.attributes else _PERSON
                stretches.append((call.start, _begins_work(call), kind))
    if run.node.events:
        stretches += retries(run)
    return stretches and _disjoint(stretches, _ALONE, run.node.end)


def _note(node: Node, totals: list[int]) -> None:
    attributes = node.attributes
    attributes["agentic.time.model_ms"] = totals[_MODEL] / MILLISECOND
    attributes["agentic.time.tools_ms"] = totals[_TOOLS] / MILLISECOND
    attributes["agentic.time.person_ms"] = (totals[_PERSON] + totals[_GUESS]) / MILLISECOND
    attributes["agentic.time.retry_ms"] = totals[_RETRY] / MILLISECOND
    attributes["agentic.time.other_ms"] = (node.end - node.start - sum(totals)) / MILLISECOND
    if totals[_GUESS]:
        attributes["agentic.wait.inferred_ms"] = totals[_GUESS] / MILLISECOND
        attributes[INFERRED] = True


def _shared_out(stretches: list[Stretch], calls: list[Node]) -> dict[Node, int]:
    """Give each instant of tool time to the call that had been running longest."""
    working = [(start, end) for start, end, kind in stretches if kind == _TOOLS]
    starts, before = [start for start, _ in working], [0, *accumulate(e - s for s, e in working)]

    def until(time: int) -> int:
        begun = bisect_right(starts, time)
        return before[begun] - max(working[begun - 1][1] - time, 0) if begun else 0

    shares, reach = {}, 0
    for call in sorted(calls, key=lambda call: (_begins_work(call), -call.end)):
        if call.end > reach and not _is_an_agent(call):
            shares[call] = until(call.end) - until(max(_begins_work(call), reach))
            reach = call.end
    return shares


def own_tool_time(run: Run) -> dict[Node, int]:
    """The time that each of a run's own calls was at work, while nothing waited for a person."""
    return _shared_out(_own(run), run.tools)


def tool_time(runs: Sequence[Run]) -> dict[Node, int]:
    """The same for a whole tree, so that the times add up to the tool time of its top."""
    replaced = {span for run in runs for span in run.replaced}
    calls = [call for run in runs if run.node.id not in replaced for call in run.tools]
    return _shared_out(split_time(runs), calls)


def split_time(runs: Sequence[Run]) -> list[Stretch]:
    """Set the five parts on each run, given callers first. Returns the first one's stretches."""
    below: dict[Run, tuple[list[Stretch], int]] = {}
    for run in reversed(runs):
        node, stretches, depth = run.node, _own(run), 0
        if run.runs:
            replaced = run.replaced
            for child in run.runs:
                theirs, under = below.pop(child)
                depth = max(depth, under + 1)
                again = child.node.id in replaced
                stretches += [(child.node.start, child.node.end, _RETRY)] if again else theirs
            stretches = _disjoint(stretches, _TOGETHER, node.end)
        totals = [0] * len(_ALONE)
        for start, end, kind in stretches:
            totals[kind] += end - start
        if node.role != "session":
            _note(node, totals)
        if depth >= _EXACT_DEPTH:
            at = node.start
            stretches = [(at, at := at + total, kind) for kind, total in enumerate(totals)]
        below[run] = stretches, depth
    return below[runs[0]][0]


def critical_path(root: Node) -> dict[Node, int]:
    """The spans that the end waited for, each with the time that it alone accounts for."""
    path: dict[Node, int] = {}
    stack = [(root, root.end)]
    while stack:
        node, end = stack.pop()
        own, cursor = end - node.start, end
        for child in sorted(node.children, key=lambda n: (n.end, -n.start), reverse=True):
            # A response can still be streaming when the first tool that it asked for starts.
            awaited = child.end <= cursor or child.role == "model_call" or cursor == end
            if awaited and child.duration and child.start < cursor:
                stack.append((child, min(child.end, cursor)))
                own -= min(child.end, cursor) - child.start
                cursor = child.start
        path[node] = own
    return path
