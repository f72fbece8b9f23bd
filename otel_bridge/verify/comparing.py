"""Compares a ledger's receipts with what the backend has."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

from otel_bridge.backends.table import BACKENDS, Backend
from otel_bridge.errors import QueryError
from otel_bridge.export.endpoint import Endpoint
from otel_bridge.export.ledger import Counts, Ledger, Receipt
from otel_bridge.export.writers import metric_form
from otel_bridge.model import SECOND
from otel_bridge.verify import prometheus
from otel_bridge.verify.client import Client, OtherServerError
from otel_bridge.verify.replays import user_of
from otel_bridge.verify.traces import READERS

# A path that only this API serves, and words in its answer. Jaeger answers any path with its page.
_SIGNS = {
    "jaeger": ("/api/v3/services", b"{"),
    "tempo": ("/api/echo", b"echo"),
    "prometheus": ("/api/v1/label/__name__/values?limit=1", b'{"status"'),
    "phoenix": ("/v1/projects?limit=1", b'{"data"'),
}
# How far a point may lie from its span's start.
_SPREADS = {"gauge": 301 * SECOND, "delta": SECOND}
_AT_ONCE = 4


class Result(NamedTuple):
    """What was sent and found of one trace, or of the metrics of tasks whose times overlap."""

    receipts: Sequence[Receipt]
    spans: int
    tokens: int
    found_tokens: int
    # Whether the backend has anything of it.
    present: bool
    missing_spans: Sequence[int] = ()
    # Spans that are there with other tokens than they were sent with.
    changed_spans: int = 0

    @property
    def lacking(self) -> bool:
        fewer = self.found_tokens < self.tokens and not self.changed_spans
        return not self.present or bool(self.missing_spans) or fewer

    @property
    def sound(self) -> bool:
        return not (self.lacking or self.changed_spans)


def _answers_as(client: Client, api: str) -> bool:
    path, opening = _SIGNS[api]
    with suppress(OtherServerError):
        return (client.get(path) or b"").lstrip().startswith(opening)
    return False


def identify(address: Endpoint, named: str) -> Backend:
    """The backend at a query address. Raises QueryError.

    A Collector may feed several backends, so the one that is named need not be at this address.
    """
    with closing(Client(address)) as client:
        apis = sorted(_SIGNS, key=lambda api: api != named)
        if api := next((api for api in apis if _answers_as(client, api)), named):
            return BACKENDS[api]
    raise QueryError(
        f"{address.url} does not answer as Jaeger, Tempo, Phoenix or Prometheus. Give the address "
        "of the backend's own query API, such as http://localhost:16686 for Jaeger."
    )


def _total(counts: Counts | None) -> int:
    # The counts after the first four are parts of those.
    return sum(counts[:4]) if counts else 0


def _of_trace(client: Client, api: str, ledger: Ledger, receipt: Receipt) -> Result:
    sent, found = ledger.contents(receipt.trace), dict(READERS[api](client, receipt.trace.hex()))
    calls = {key: _total(counts) for key, counts in sent.items() if counts}
    return Result(
        [receipt],
        len(sent),
        sum(calls.values()),
        sum(found.get(key, 0) for key in calls),
        bool(found),
        [key for key in sent if key not in found],
        sum(found.get(key, tokens) != tokens for key, tokens in calls.items()),
    )


def _spread(ledger: Ledger) -> int:
    return _SPREADS[metric_form(ledger)]


def overlapping(receipts: Sequence[Receipt], ledger: Ledger) -> Iterator[list[Receipt]]:
    """Metrics have no ids, so tasks whose points may mix are compared together."""
    group: list[Receipt] = []
    end, spread = 0, _spread(ledger)
    for receipt in receipts:
        if group and (receipt.start or 0) - spread > end:
            yield group
            group = []
        group.append(receipt)
        end = max(end, (receipt.end or time.time_ns()) + spread)
    yield from [group] * bool(group)


def _of_metrics(totals: prometheus.Totals, ledger: Ledger, group: Sequence[Receipt]) -> Result:
    start = max((group[0].start or 0) - _spread(ledger), 0)
    end = max(receipt.end or time.time_ns() for receipt in group) + _spread(ledger)
    sent = sum(_total(counts) for one in group for counts in ledger.contents(one.trace).values())
    found = totals.tokens(start, end)
    return Result(group, 0, sent, found, bool(found) if sent else totals.has_any(start, end))


def compare(
    address: Endpoint,
    api: str,
    ledger: Ledger,
    groups: Sequence[Sequence[Receipt]],
    wait: float,
) -> list[Result]:
    """What is not there is asked for again for `wait` seconds, and while more keeps turning up."""
    with closing(Client(address)) as client, ThreadPoolExecutor(_AT_ONCE) as threads:
        totals = prometheus.Totals(client, user_of(ledger))

        def check(group: Sequence[Receipt]) -> Result:
            if api == "prometheus":
                return _of_metrics(totals, ledger, group)
            return _of_trace(client, api, ledger, group[0])

        deadline, pause = time.monotonic() + wait, 0.25
        results = list(threads.map(check, groups))
        while (left := deadline - time.monotonic()) > 0 and not all(one.sound for one in results):
            time.sleep(min(pause, left))
            before, pause = results, min(pause * 2, 5)
            results = list(
                threads.map(lambda one: one if one.sound else check(one.receipts), before)
            )
            if results != before:
                deadline = time.monotonic() + wait
        if api == "prometheus" and not all(one.sound for one in results):
            totals.refuse_counters()
        # A wrong address also has none of them.
        if results and not any(one.present for one in results) and not _answers_as(client, api):
            raise QueryError(f"{address.url} does not answer as {BACKENDS[api].title}.")
    return results
