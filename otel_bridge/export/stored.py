"""Reads OTLP JSON Lines files back, ours or another program's, and sends them on."""

import shutil
from collections.abc import Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.files import private_folder
from otel_bridge.export.outlets import EndpointOutlet
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.jsonl import records
from otel_bridge.otlp.batch import KEYS, SCOPE, SIGNALS, Envelope, Item, Signal, ledger_id
from otel_bridge.otlp.convert import to_protobuf

_json = msgspec.json.encode
_FILES_A_FLUSH = 16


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
            to_protobuf(signal, 0, envelope.resource)
            to_protobuf(signal, 1, envelope.scope)
            ours = scope.get("scope") == {"name": SCOPE}
            for record in _objects(scope, inner):
                number += 1
                text = _json(record)
                try:
                    # Converting also keeps one malformed record from spoiling a request.
                    data = to_protobuf(signal, 2, text)
                    owner, own = _span_ids(record) if signal == "traces" else (whole, b"")
                except ValueError as error:
                    faults.append(str(error)[:120])
                    continue
                # Only our own span ids are known to be unique. Equal log records are legitimate.
                if not (own and ours):
                    content = envelope.resource + data if own else b"%b%d" % (whole, number)
                    own = blake2b(content, digest_size=8).digest()
                yield Item(envelope, (text if as_json else data,), (ledger_id(own),), owner)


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


def forward(
    outlet: EndpointOutlet, request: dict[str, Any], name: str, line: int, diagnostics: Diagnostics
) -> None:
    """Add the records of one request that the endpoint has not acknowledged."""
    faults: list[str] = []
    items: list[Item] = []
    try:
        items.extend(_items(outlet.signal, request, outlet.encoding == "json", faults))
    except ValueError as error:
        faults.append(str(error)[:120])
    for fault in faults:
        diagnostics.bad(name, line, fault)
    known = outlet.ledger.owners([item.ids[0] for item in items], acked_only=True)
    new = {item.ids[0]: item for item in items if item.ids[0] not in known}
    diagnostics.skip("stored records that the endpoint already has", len(items) - len(new))
    outlet.add(list(new.values()))


def _set_aside(outlet: EndpointOutlet, path: Path) -> None:
    private_folder(outlet.fallback.refused)
    shutil.move(path, outlet.fallback.refused / path.name)
    outlet.delivery.failed = True
    outlet.delivery.say(f"Files that could not be sent are set aside in {outlet.fallback.refused}")


def drain(outlet: EndpointOutlet, diagnostics: Diagnostics) -> None:
    """Send the outlet's backlog. A file goes only once all of it is delivered or set aside."""
    outlet.fallback.tidy()
    waiting, before = outlet.waiting(), outlet.delivery.delivered
    gone = [folder for folder in outlet.ledger.kept_in if not any(folder.glob("*.jsonl"))]
    if gone:
        outlet.ledger.close_backlog(delivered=False)
        for folder in {path.parent for path in waiting}:
            outlet.ledger.note_kept_in(folder)
        diagnostics.remark(
            f"What was kept in {gone[0]} is gone. A replay reads it from the logs again."
        )
    outlet.keeps = False
    while waiting and not outlet.courier.halted and not outlet.stop.is_set():
        # One file finds out whether the endpoint is back, before more are parsed.
        count = _FILES_A_FLUSH if outlet.courier.proven else 1
        paths, damaged = waiting[:count], set()
        for path in paths:
            faults = diagnostics.unreadable
            for line, signal, request in requests(LogFile(str(path), str(path)), diagnostics):
                if signal == outlet.signal:
                    forward(outlet, request, str(path), line, diagnostics)
                else:
                    diagnostics.bad(str(path), line, f"{signal} in a folder of {outlet.signal}")
            if diagnostics.unreadable > faults:
                damaged.add(path)
        outlet.flush()
        if outlet.courier.halted or outlet.delivery.lost:
            break
        for path in paths:
            if path in damaged:
                _set_aside(outlet, path)
            else:
                path.unlink(missing_ok=True)
        del waiting[:count]
    if outlet.unsupported:
        for path in waiting:
            _set_aside(outlet, path)
        outlet.ledger.close_backlog(delivered=False)
    elif waiting:
        outlet.delivery.unreachable |= outlet.courier.halted is not None
        outlet.delivery.say(f"Earlier data still wait in {waiting[0].parent}")
    elif outlet.ledger.kept_in:
        outlet.ledger.close_backlog(delivered=True)
    outlet.keeps = True
    outlet.delivery.drained += outlet.delivery.delivered - before
