"""Sends on the requests in OTLP JSON Lines files, ours or another program's."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.exporter import Exporter
from otel_bridge.export.ledger import State
from otel_bridge.model import ids
from otel_bridge.otlp import protobuf
from otel_bridge.otlp.batch import Item
from otel_bridge.otlp.files import Fields, batches
from otel_bridge.otlp.signals import SCOPE, Envelope, Signal

_json, _decode = msgspec.json.encode, msgspec.json.Decoder(dict[str, Any]).decode
_MOST_UNRECORDED = 100_000


def _compact(fields: Fields) -> bytes:
    """The same bytes however the file was spaced, as the ledger knows records by their hash."""
    return _json(_decode(_json(fields)))


def _span_ids(span: dict[str, Any]) -> tuple[bytes, bytes]:
    try:
        trace, own = bytes.fromhex(span["traceId"]), bytes.fromhex(span["spanId"])
    except (KeyError, TypeError, ValueError):
        trace = own = b""
    if (len(trace), len(own)) != (16, 8):
        raise ValueError("a span's traceId or spanId is missing, or is not in hex")
    return trace, own


def _items(signal: Signal, request: Fields, as_json: bool, faults: list[str]) -> Iterator[Item]:
    whole = b"" if signal == "traces" else blake2b(_compact(request), digest_size=16).digest()
    number = 0
    for batch in batches(signal, request):
        envelope = Envelope(_compact(batch.resource), _compact(batch.scope))
        protobuf.resource_of(signal, envelope)
        ours = _decode(envelope.scope).get("scope") == {"name": SCOPE}
        for raw in batch.records:
            number += 1
            try:
                record = _decode(raw)
                # Converting also keeps one malformed record from spoiling a request.
                data = protobuf.from_json(signal, record)
                owner, own = _span_ids(record) if signal == "traces" else (whole, b"")
            except (ValueError, RecursionError) as error:
                faults.append(str(error)[:120])
                continue
            # Only our own span ids are known to be unique. Equal log records are legitimate.
            if not (own and ours):
                content = (
                    envelope.resource + protobuf.bare(signal, data)
                    if own
                    else b"%b%d" % (whole, number)
                )
                own = blake2b(content, digest_size=8).digest()
            yield Item(envelope, (_json(record) if as_json else data,), (ids.number(own),), owner)


class Forwarder:
    """Gives an exporter the records of stored requests that its endpoint has not acknowledged."""

    def __init__(self, exporter: Exporter, diagnostics: Diagnostics) -> None:
        self.exporter, self._diagnostics = exporter, diagnostics
        # What the ledger may not show yet.
        self._added: set[int] = set()
        exporter.ledger.fold()

    def forward(self, request: Fields, name: str, line: int) -> None:
        exporter = self.exporter
        faults: list[str] = []
        items: list[Item] = []
        try:
            items.extend(_items(exporter.signal, request, exporter.encoding == "json", faults))
        except (ValueError, RecursionError) as error:
            faults.append(str(error)[:120])
        for fault in faults:
            self._diagnostics.bad(name, line, fault)
        new = {item.ids[0]: item for item in items if item.ids[0] not in self._added}
        for key in exporter.ledger.owners([*new], State.DELIVERED):
            del new[key]
        self._diagnostics.skip(
            "stored records that the endpoint already has", len(items) - len(new)
        )
        self._added.update(new)
        exporter.add(new.values())
        if len(self._added) > _MOST_UNRECORDED:
            exporter.flush()
            exporter.ledger.fold()
            self._added.clear()
