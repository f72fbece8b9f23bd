"""Which form of metrics a destination gets, and the writer that each delta point names.

A series of deltas must move forward in time: the Collector drops a point that is no later than
the last, and Datadog keeps one value a second. But tasks overlap, and a backfill comes late. So
each task's points go to the first writer that is done before they begin, or to a new one.
"""

import platform
from collections.abc import Iterator
from hashlib import blake2b

import msgspec

from otel_bridge.backends.table import UNKNOWN, Backend, MetricForm
from otel_bridge.export.ledger import Ledger
from otel_bridge.otlp.batch import NO_WRITER, Item, Period

_FORM = "metric form"
_WRITERS = "writers of "
_FORMS = {"delta": "delta sums", "gauge": "gauges"}


def metric_form(ledger: Ledger) -> MetricForm:
    """Releases 0.1 and 0.2 sent only gauges, and did not note it."""
    return ledger.get(_FORM) or "gauge"


def note_gauges(ledger: Ledger) -> None:
    ledger.put(_FORM, "gauge")


def choose_form(ledger: Ledger, backend: Backend, resend: bool, where: object) -> Iterator[str]:
    """Note the form in the ledger, and yield warnings. Work in both forms would count twice."""
    before = metric_form(ledger)
    differs = backend is not UNKNOWN and backend.metrics != before
    if ledger.is_new or (differs and resend):
        ledger.put(_FORM, backend.metrics)
    elif differs:
        yield (
            f"{where} has had metrics as {_FORMS[before]}, and keeps that form. {backend.title} "
            f"is best given {_FORMS[backend.metrics]}: delete the metrics there, then --resend."
        )
    elif resend and before == "delta":
        yield (
            f"{where} gets metrics as delta sums. If it still has them, they may count twice; "
            "--signals traces sends only the spans again."
        )


def _name(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=len(NO_WRITER) // 2).hexdigest()


def _writer(ledger: Ledger, state_dir: str, item: Item, period: Period) -> str:
    # Points that are sent again, after a crash or with --resend, are the same as before.
    own = _name(item.envelope, period, *item.ids)
    if known := ledger.get(f"writer of {own}"):
        return str(known)
    key = _WRITERS + _name(item.envelope, period.project)
    # The last second of each writer, by the points that it began with.
    ends: dict[str, int] = msgspec.json.decode(ledger.get(key) or "{}")
    free = next((first for first, end in ends.items() if end < period.first), own)
    ends[free] = period.last
    # A ledger may have been copied to another machine, and machines may share a name.
    writer = _name(platform.node(), state_dir, free)
    ledger.put(key, msgspec.json.encode(ends))
    ledger.put(f"writer of {own}", writer)
    return writer


def retire_writers(ledger: Ledger) -> None:
    """Points that did not arrive may still do so, and no later point may get ahead of them."""
    ledger.drop(_WRITERS)


def with_writer(item: Item, ledger: Ledger, state_dir: str) -> Item:
    """The ledger has each choice before the points leave, so no crash can lead to a clash."""
    if not (item.period and item.records):
        return item
    names = NO_WRITER.encode(), _writer(ledger, state_dir, item, item.period).encode()
    # Workers have encoded the points. With the length unchanged, protobuf stays valid.
    return item._replace(records=[record.replace(*names) for record in item.records])
