"""Encoded spans, metrics and log records, and the requests they are joined into."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby
from typing import NamedTuple

import msgspec

from otel_bridge.otlp.signals import KEYS, SCOPE, Encoding, Envelope, Signal
from otel_bridge.otlp.values import key_values

# Stands in delta points until they are given a writer, whose name is just as long.
NO_WRITER = "~no writer~~"
# In a metric's metadata, the first of the ids by which a ledger knows the work that it measures.
FIRST_SPAN = "otel_bridge.first_span_id"
_json = msgspec.json.encode


@lru_cache(maxsize=256)
def envelope_for(resource: tuple[tuple[str, str], ...]) -> Envelope:
    # Nothing of this run, machine or version: backends merge only identical spans.
    attributes = {"attributes": key_values(dict(resource))}
    return Envelope(_json({"resource": attributes}), _json({"scope": {"name": SCOPE}}))


def json_records(
    signal: Signal, encoding: Encoding, records: list[dict[str, object]]
) -> list[bytes]:
    if encoding == "json" or not records:
        return [_json(record) for record in records]
    from otel_bridge.otlp.protobuf import from_json

    return [from_json(signal, record) for record in msgspec.to_builtins(records)]


class Period(NamedTuple):
    """The first and last second of an item's delta points, and the project that they are of."""

    project: str
    first: int
    last: int


class Work(NamedTuple):
    """When an item's work was done, and where, as hashes that `exclude` is compared with."""

    # 0 for what `verify` is not to look for.
    start: int
    end: int
    places: frozenset[str] | None = None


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
    # The tokens that its model calls carry, as the ledger keeps them.
    usage: bytes = b""
    # Where an item that is not paired was split, its last part has the ids, and the others this.
    part_of: Sequence[int] = ()
    period: Period | None = None
    work: Work | None = None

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
        part_of = () if self.paired else self.ids or self.part_of
        return (
            self._replace(records=self.records[:count], ids=self.ids[:ids], part_of=part_of),
            self._replace(records=self.records[count:], ids=self.ids[ids:]),
        )


class _Points(msgspec.Struct):
    points: list[msgspec.Raw] | None = msgspec.field(default=None, name="dataPoints")


_decode_metric = msgspec.json.Decoder(
    dict[str, _Points | str | float | bool | list[object] | None]
).decode


def _opened(holder: bytes, key: str) -> bytes:
    """A JSON object reopened, up to the start of a list under `key`."""
    return b'%b%b"%b":[' % (holder[:-1], b"," if len(holder) > 2 else b"", key.encode())


class Batch(NamedTuple):
    signal: Signal
    encoding: Encoding
    items: list[Item]

    @property
    def records(self) -> int:
        return sum(len(item.records) for item in self.items)

    @property
    def units(self) -> int:
        """Its size as a server counts what it rejects, which for metrics is in points."""
        if self.signal != "metrics":
            return self.records
        records = chain.from_iterable(item.records for item in self.items)
        if self.encoding == "protobuf":
            from otel_bridge.otlp.protobuf import count_points

            return sum(map(count_points, records))
        kinds = (kind for record in records for kind in _decode_metric(record).values())
        return sum(len(kind.points or ()) for kind in kinds if isinstance(kind, _Points))

    def _groups(self) -> Iterator[tuple[Envelope, list[bytes]]]:
        filled = (item for item in self.items if item.records)
        for envelope, items in groupby(filled, key=lambda item: item.envelope):
            yield envelope, list(chain.from_iterable(item.records for item in items))

    def body(self, ending: bytes = b"") -> bytes:
        """The export request."""
        if self.encoding == "protobuf":
            from otel_bridge.otlp import protobuf

            return protobuf.request(self.signal, self._groups())
        outer, middle, inner = KEYS[self.signal]
        parts = [_opened(b"{}", outer)]
        for envelope, records in self._groups():
            opening = _opened(envelope.resource, middle) + _opened(envelope.scope, inner)
            # Commas go between the records here, so that each is copied only once.
            listed = [b","] * (2 * len(records) - 1)
            listed[::2] = records
            parts += b"," if len(parts) > 1 else b"", opening, *listed, b"]}]}"
        return b"".join([*parts, b"]}", ending])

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
            from otel_bridge.otlp.protobuf import to_json

            items = [
                item._replace(records=[to_json(self.signal, data) for data in item.records])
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
