"""Encoded spans, metrics and log records, and the requests they are joined into."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby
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
    """Encoded records, and the ids that the ledger notes once they are safe.

    When `paired`, each record has its own id. Otherwise the ids stand for all records together,
    of which there may be none.
    """

    envelope: Envelope
    records: Sequence[bytes]
    ids: Sequence[int]
    owner: bytes
    paired: bool = True

    @classmethod
    def of_ids(cls, ids: Sequence[int], owner: bytes) -> "Item":
        return cls(Envelope(b"", b""), (), ids, owner, paired=False)

    @property
    def size(self) -> int:
        """At least the bytes that it adds to a request."""
        wrapping = len(self.envelope.resource) + len(self.envelope.scope) + 32
        return wrapping + sum(map(len, self.records)) + 4 * (len(self.records) + len(self.ids))

    def split(self, count: int) -> tuple["Item", "Item"]:
        ids = count if self.paired else 0
        return (
            self._replace(records=self.records[:count], ids=self.ids[:ids]),
            self._replace(records=self.records[count:], ids=self.ids[ids:]),
        )


def ledger_id(digest: bytes) -> int:
    """Eight bytes as SQLite's signed integer."""
    return int.from_bytes(digest, signed=True)


def _opened(holder: bytes, key: str) -> bytes:
    """A JSON object reopened, up to the start of a list under `key`."""
    return b'%b%b"%b":[' % (holder[:-1], b"," if len(holder) > 2 else b"", key.encode())


@lru_cache(maxsize=256)
def _protobuf_envelope(signal: Signal, envelope: Envelope) -> tuple[bytes, bytes]:
    from otel_bridge.otlp.convert import to_protobuf

    return to_protobuf(signal, 0, envelope.resource), to_protobuf(signal, 1, envelope.scope)


class Batch(NamedTuple):
    signal: Signal
    encoding: Encoding
    items: list[Item]

    @property
    def records(self) -> int:
        return sum(len(item.records) for item in self.items)

    def _groups(self) -> Iterator[tuple[Envelope, list[bytes]]]:
        filled = (item for item in self.items if item.records)
        for envelope, items in groupby(filled, key=lambda item: item.envelope):
            yield envelope, list(chain.from_iterable(item.records for item in items))

    def body(self, ending: bytes = b"") -> bytes:
        """The export request."""
        if self.encoding == "protobuf":
            return b"".join([self._protobuf_group(*group) for group in self._groups()])
        outer, middle, inner = KEYS[self.signal]
        parts = [_opened(b"{}", outer)]
        for envelope, records in self._groups():
            opening = _opened(envelope.resource, middle) + _opened(envelope.scope, inner)
            # Commas go between the records here, so that each is copied only once.
            listed = [b","] * (2 * len(records) - 1)
            listed[::2] = records
            parts += b"," if len(parts) > 1 else b"", opening, *listed, b"]}]}"
        return b"".join([*parts, b"]}", ending])

    def _protobuf_group(self, envelope: Envelope, records: list[bytes]) -> bytes:
        resource, scope = _protobuf_envelope(self.signal, envelope)
        listed = b"".join([field(2, record) for record in records])
        return field(1, resource + field(2, scope + listed))

    def halves(self) -> tuple["Batch", "Batch"]:
        """Two batches with half the records each. There must be at least two."""
        wanted, index = self.records // 2, 0
        while len(self.items[index].records) <= wanted:
            wanted -= len(self.items[index].records)
            index += 1
        before, after = self.items[index].split(wanted)
        return (
            self._replace(items=[*self.items[:index], before]),
            self._replace(items=[after, *self.items[index + 1 :]]),
        )

    def lines(self) -> Iterator[bytes]:
        """The batch as lines of an OTLP file."""
        if self.encoding == "protobuf":
            from otel_bridge.otlp.convert import to_json

            items = [
                item._replace(records=[to_json(self.signal, 2, data) for data in item.records])
                for item in self.items
            ]
            yield from Batch(self.signal, "json", items).lines()
        elif self.records:
            line = self.body(b"\n")
            if len(line) < 2**20 or self.records == 1:
                yield line
            else:
                for half in self.halves():
                    yield from half.lines()
