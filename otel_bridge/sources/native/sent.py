"""What becomes of one account's calls at a destination that has got the other account."""

from collections.abc import Container, Sequence

from otel_bridge.model import Node, Task, Usage, ids
from otel_bridge.readers.usage import plus
from otel_bridge.sources.native.matching import less
from otel_bridge.sources.native.names import PURPOSE

# A call's three kinds of input, and its output, as a ledger has them.
Counts = tuple[int, ...]


def _is_same(usage: Usage, counts: Counts, loosely: bool) -> bool:
    """A log may count the output too low, and Copilot CLI's may not know a call's input."""
    return usage.input == sum(counts[:3]) > 0 or (loosely and usage.output == counts[3] > 0)


def sent_calls(task: Task, calls: list[Node], traces: Sequence[list[Counts]]) -> set[Node]:
    total = sum(call.usage.total for call in calls if call.usage)
    # One account may have a single total where the other has the calls.
    if any(sum(sum(counts[:4]) for counts in trace) == total for trace in traces):
        return set(calls)
    return set(_pairs(calls, traces, task.source == "copilot"))


def _pairs(calls: list[Node], traces: Sequence[list[Counts]], loose: bool) -> dict[Node, Counts]:
    left, found = [counts for trace in traces for counts in trace], {}
    for loosely in (False, loose):
        for call in calls:
            if call.usage and call not in found:
                same = next((c for c in left if _is_same(call.usage, c, loosely)), None)
                if same:
                    left.remove(same)
                    found[call] = same
    return found


def parts_of_totals(
    calls: list[Node], traces: Sequence[list[Counts]]
) -> dict[bytes, tuple[Usage, bool]]:
    """For `Sent.in_totals`. `calls` are those of a session that have not gone from its log."""
    parts: dict[bytes, tuple[Usage, bool]] = {}
    for call, counts in _pairs(calls, traces, loose=True).items():
        uncached, read, written, output, _, reasoning, *_ = counts
        exported = Usage(uncached, read, written, output, reasoning=reasoning)
        usage = call.usage or Usage()
        if carrier := call.id if usage.whole_run else usage.covered_by and usage.covered_by[0]:
            part, itself = parts.get(carrier, (Usage(), False))
            gain = exported if usage.whole_run else less(exported, usage)
            parts[carrier] = plus(part, [gain]), itself or usage.whole_run
    return parts


def fit_call(call: Node, start: int, end: int) -> None:
    """A title may be written after its task has ended, and a span that was sent cannot be widened.

    So such a call is moved into the time that its parent is known to cover, and is marked.
    """
    if PURPOSE in call.attributes and (call.start < start or call.end > end):
        duration = min(call.duration, end - start)
        call.start = max(min(call.start, end - duration), start)
        call.end, call.estimated = call.start + duration, True


def fit_late_calls(root: Node, sent: Container[int]) -> None:
    for run in root.walk():
        ends = [child.end for child in run.children if ids.number(child.id) in sent]
        if not ends or ids.number(run.id) not in sent:
            continue
        last = max(min(max(ends), run.end), run.start)
        for call in run.children:
            if ids.number(call.id) not in sent:
                fit_call(call, run.start, last)
