"""Keeps the gauges in files of release 0.2 from adding to delta sums of the same work.

They name no span, so only their folder's ledger tells what they measure, and of all together.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from otel_bridge.export.ledger import Ledger, State, decode_counts
from otel_bridge.export.ledger_file import folder_ledger, look
from otel_bridge.export.records import Record
from otel_bridge.model import ids
from otel_bridge.otlp.batch import Item, Work

_IDS = "SELECT owner, json_array(id) FROM sent UNION ALL SELECT owner, ids FROM journal"


def _mark(trace: bytes) -> int:
    """The id by which a ledger knows that it has a trace's amounts from such files."""
    return ids.fingerprint(f"gauges:{trace.hex()}")


class OldGauges:
    """Those of one folder, on their way to the endpoint that has this ledger."""

    def __init__(self, folder: Path, ledger: Ledger) -> None:
        path, self._sums = folder_ledger(folder, "metrics"), Counter[str]()
        later = {one for (one,) in look(path, "SELECT owner FROM usage WHERE start NOT NULL")}
        self._ids: defaultdict[bytes, list[int]] = defaultdict(list)
        for trace, listed in look(path, _IDS):
            if len(trace) == 16 and trace not in later:
                self._ids[trace] += json.loads(listed)
        rows = look(path, "SELECT owner, counts FROM usage WHERE length(counts)")
        self._usage = [(trace, counts) for trace, counts in rows if trace in self._ids]
        self._had = {trace for trace, own in self._ids.items() if ledger.owners(own, State.KEPT)}
        as_gauges = ledger.owners([*map(_mark, self._had)])
        self.would_double = len(self._had) > len(as_gauges)
        self.lacks_some = len(self._had) < len(self._ids)

    def count(self, record: Record) -> None:
        for point in record.fields["gauge"].get("dataPoints") or ():
            self._sums[record.fields["name"]] += int(point.get("asInt") or 0)

    def work(self) -> Iterator[Item]:
        """What a replay would have noted, as far as the sums show that no file was missing."""
        calls = (call for _, counts in self._usage for call in decode_counts(counts).values())
        if self.would_double or self._sums["agentic.tokens"] != sum(sum(c[:4]) for c in calls):
            return
        rows = [row for row in self._usage if any(map(any, decode_counts(row[1]).values()))]
        if self._sums["agentic.tasks"] == len(self._ids):
            rows += [(trace, b"") for trace in self._ids.keys() - dict(rows)]
        for trace, counts in rows:
            if trace not in self._had:
                item = Item.of_ids([*self._ids[trace], _mark(trace)], trace)
                yield item._replace(usage=counts, work=Work(0, 0))
