"""Encoded spans, metrics and log records, and the requests they are joined into."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Final, Literal, NamedTuple, TypeAlias

from otel_bridge.wire import field

Signal: TypeAlias = Literal["traces", "metrics", "logs"]
Encoding: TypeAlias = Literal["json", "protobuf"]

SIGNALS: Final[tuple[Signal, ...]] = ("traces", "metrics", "logs")
# The three levels of a request in OTLP JSON.
KEYS: Final = {
    "traces": ("resourceSpans", "scopeSpans", "spans"),
    "metrics": ("resourceMetrics", "scopeMetrics", "metrics"),
    "logs": ("resourceLogs", "scopeLogs", "logRecords"),
}
UNITS: Final = {"traces": "spans", "metrics": "metrics", "logs": "log records"}
SCOPE = "otel-bridge"
# Below the 1 MiB line of the Collector's file receiver, and so below every server's default limit.
MAX_BYTES = 1_000_000


class Envelope(NamedTuple):
    """The JSON objects around a record, less their lists: its resource and its scope."""

    resource: bytes
    scope: bytes


class Item(NamedTuple):
    """One encoded record, and the ids that the ledger notes once it is safe.

    An empty record only carries ids.
    """

    envelope: Envelope
    record: bytes
    ids: Sequence[int]
    owner: bytes


def ledger_id(digest: bytes) -> int:
    """Eight bytes as SQLite's signed integer."""
    return int.from_bytes(digest, signed=True)


def _with_list(holder: bytes, key: str, items: Iterable[bytes]) -> bytes:
    comma = b"," if len(holder) > 2 else b""
    return b'%b%b"%b":[%b]}' % (holder[:-1], comma, key.encode(), b",".join(items))


@lru_cache(maxsize=256)
def _protobuf_envelope(signal: Signal, envelope: Envelope) -> tuple[bytes, bytes]:
    from otel_bridge.delivery.convert import to_protobuf

    return to_protobuf(signal, 0, envelope.resource), to_protobuf(signal, 1, envelope.scope)


class Batch(NamedTuple):
    signal: Signal
    encoding: Encoding
    items: list[Item]

    @property
    def records(self) -> int:
        return sum(1 for item in self.items if item.record)

    def body(self) -> bytes:
        """The export request."""
        groups = [
            (envelope, records)
            for envelope, items in groupby(self.items, key=lambda item: item.envelope)
            if (records := [item.record for item in items if item.record])
        ]
        if self.encoding == "protobuf":
            return b"".join(self._protobuf_group(*group) for group in groups)
        outer, middle, inner = KEYS[self.signal]
        resources = (
            _with_list(envelope.resource, middle, [_with_list(envelope.scope, inner, records)])
            for envelope, records in groups
        )
        return _with_list(b"{}", outer, resources)

    def _protobuf_group(self, envelope: Envelope, records: list[bytes]) -> bytes:
        resource, scope = _protobuf_envelope(self.signal, envelope)
        listed = b"".join([field(2, record) for record in records])
        return field(1, resource + field(2, scope + listed))

    def halves(self) -> tuple["Batch", "Batch"]:
        middle = len(self.items) // 2
        return self._replace(items=self.items[:middle]), self._replace(items=self.items[middle:])

    def lines(self) -> Iterator[bytes]:
        """The batch as lines of an OTLP file."""
        if self.encoding == "protobuf":
            from otel_bridge.delivery.convert import to_json

            items = [
                item._replace(record=to_json(self.signal, 2, item.record))
                for item in self.items
                if item.record
            ]
            yield from Batch(self.signal, "json", items).lines()
        elif self.records:
            body = self.body()
            if len(body) < 2**20 - 1 or len(self.items) == 1:
                yield body + b"\n"
            else:
                for half in self.halves():
                    yield from half.lines()
