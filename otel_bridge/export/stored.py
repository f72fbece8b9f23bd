"""Reads OTLP JSON Lines files back, ours or another program's, and sends them on."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.exporter import Exporter
from otel_bridge.export.ledger import State
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.jsonl import records
from otel_bridge.model import ids
from otel_bridge.otlp import protobuf
from otel_bridge.otlp.batch import Item
from otel_bridge.otlp.signals import KEYS, SCOPE, SIGNALS, Envelope, Signal

_json = msgspec.json.encode
_MOST_UNRECORDED = 100_000


def _without(holder: dict[str, Any], key: str) -> bytes:
    return _json({name: value for name, value in holder.items() if name != key})


def _objects(holder: dict[str, Any], key: str) -> list[dict[str, Any]]:
    listed = holder.get(key) or []
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise ValueError(f"{key} is not a list of objects")
    return listed


def _span_ids(span: dict[str, Any]) -> tuple[bytes, bytes]:
    try:
        trace, own = bytes.fromhex(span["traceId"]), bytes.fromhex(span["spanId"])
    except (KeyError, TypeError, ValueError):
        trace = own = b""
    if (len(trace), len(own)) != (16, 8):
        raise ValueError("a span's traceId or spanId is missing, or is not in hex")
    return trace, own


def _items(
    signal: Signal, request: dict[str, Any], as_json: bool, faults: list[str]
) -> Iterator[Item]:
    outer, middle, inner = KEYS[signal]
    whole = b"" if signal == "traces" else blake2b(_json(request), digest_size=16).digest()
    number = 0
    for resource in _objects(request, outer):
        for scope in _objects(resource, middle):
            envelope = Envelope(_without(resource, middle), _without(scope, inner))
            protobuf.resource_of(signal, envelope)
            ours = scope.get("scope") == {"name": SCOPE}
            for record in _objects(scope, inner):
                number += 1
                try:
                    # Converting also keeps one malformed record from spoiling a request.
                    data = protobuf.from_json(signal, record)
                    owner, own = _span_ids(record) if signal == "traces" else (whole, b"")
                except ValueError as error:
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
                yield Item(
                    envelope, (_json(record) if as_json else data,), (ids.number(own),), owner
                )


def requests(
    file: LogFile, diagnostics: Diagnostics
) -> Iterator[tuple[int, Signal, dict[str, Any]]]:
    """Yield each export request in a file, with its line and its signal."""
    for line, request in records(file, diagnostics):
        signals = [signal for signal in SIGNALS if KEYS[signal][0] in request]
        if request and not signals:
            diagnostics.bad(file.name, line, "not OTLP JSON; agent logs are for otel-bridge replay")
        for signal in signals:
            yield line, signal, request
    diagnostics.count_torn_lines()


class Forwarder:
    """Gives an exporter the records of stored requests that its endpoint has not acknowledged."""

    def __init__(self, exporter: Exporter, diagnostics: Diagnostics) -> None:
        self.exporter, self._diagnostics = exporter, diagnostics
        # What the ledger may not show yet.
        self._added: set[int] = set()
        exporter.ledger.fold()

    def forward(self, request: dict[str, Any], name: str, line: int) -> None:
        exporter = self.exporter
        faults: list[str] = []
        items: list[Item] = []
        try:
            items.extend(_items(exporter.signal, request, exporter.encoding == "json", faults))
        except ValueError as error:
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
