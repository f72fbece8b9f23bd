"""Finds traces by their tokens, as release 0.2 did not note which session each was from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

Counts = tuple[int, ...]


def _total(calls: Sequence[Counts]) -> Counts:
    return tuple(map(sum, zip(*calls, strict=False)))[:4]


class Unmarked:
    """Each trace is the tokens of its calls: three kinds of input, then the output."""

    def __init__(self, traces: Iterable[list[Counts]]) -> None:
        self._traces: defaultdict[Counts, list[list[Counts]]] = defaultdict(list)
        for calls in filter(None, traces):
            # An export that began late or ended early has one end of the trace.
            for key in {_total(calls), min(calls, key=sum)[:3], max(calls, key=sum)[:3]}:
                self._traces[key].append(calls)

    def like(self, calls: Sequence[Counts]) -> list[list[Counts]]:
        """Those that have the same total as these calls, or one of them, or the input of two."""
        inputs = {call[:3] for call in calls if any(call[:3])}
        totals = {_total(calls), *(call[:4] for call in calls)}
        near = {id(one): one for key in (*inputs, *totals) for one in self._traces.get(key, ())}
        return [
            trace
            for trace in near.values()
            if _total(trace) in totals or len(inputs & {call[:3] for call in trace}) > 1
        ]
