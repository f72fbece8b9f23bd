"""Sends on the requests in OTLP JSON Lines files, ours or another program's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from otel_bridge.analysis.shifting import KEY as SHIFTED
from otel_bridge.backends.table import UNKNOWN, Backend
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.exporter import Exporter
from otel_bridge.export.ledger import Ledger, State
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Attributes, ids
from otel_bridge.otlp import protobuf
from otel_bridge.otlp.batch import FIRST_SPAN, Item, Work
from otel_bridge.otlp.files import Described, Fields, batches, requests
from otel_bridge.otlp.signals import SCOPE, Envelope, Signal
from otel_bridge.otlp.values import key_values
from otel_bridge.privacy.exclusion import Places, described_places

_json, _decode = msgspec.json.encode, msgspec.json.Decoder(dict[str, Any]).decode
_MOST_UNRECORDED = 100_000


class _Record(NamedTuple):
    item: Item
    fields: dict[str, Any]
    # The span by which a replay knows this record's work, if the record is ours.
    span: int | None
    # What is sent or held back together: a trace, or the metrics of a task.
    group: bytes | int
    # Its oldest time, or 0.
    time: int


def _compact(fields: Fields) -> bytes:
    """The same bytes however the file was spaced, as the ledger knows records by their hash."""
    return _json(_decode(_json(fields)))


def _values(pairs: object) -> Attributes:
    return msgspec.convert({"attributes": pairs or []}, Described, strict=False).values()


def _id(text: object, size: int) -> bytes:
    with suppress(TypeError, ValueError):
        if len(own := bytes.fromhex(text)) == size:  # type: ignore[arg-type]
            return own
    return b""


def _parts(signal: Signal, fields: dict[str, Any]) -> list[dict[str, Any]]:
    """What has a time and attributes: a metric's points, or any other record itself."""
    if signal != "metrics":
        return [fields]
    kinds = (kind for kind in fields.values() if isinstance(kind, dict))
    return [point for kind in kinds for point in kind.get("dataPoints") or ()]


def _is_delta(metric: dict[str, Any], kind: str) -> bool:
    return isinstance(data := metric.get(kind), dict) and data.get("aggregationTemporality") == 1


def _add_names(span: dict[str, Any], backend: Backend, user: object) -> None:
    own = _values(span.get("attributes"))
    names = backend.names(own.get("agentic.cost.usd"), user)
    added = key_values({name: value for name, value in names.items() if name not in own})
    span["attributes"] = [*(span.get("attributes") or ()), *msgspec.to_builtins(added)]


def _records(
    signal: Signal, request: Fields, as_json: bool, backend: Backend, faults: list[str]
) -> Iterator[_Record]:
    whole = b"" if signal == "traces" else blake2b(_compact(request), digest_size=16).digest()
    clock, number = "timeUnixNano" if whole else "startTimeUnixNano", 0
    for batch in batches(signal, request):
        envelope = Envelope(_compact(batch.resource), _compact(batch.scope))
        protobuf.resource_of(signal, envelope)
        ours = _decode(envelope.scope).get("scope") == {"name": SCOPE}
        user = batch.labels.get("user.name") if ours and backend.user else None
        for raw in batch.records:
            number += 1
            try:
                fields = _decode(raw)
                if ours and not whole and (backend.cost or user):
                    _add_names(fields, backend, user)
                if ours and backend.metrics == "gauge" and _is_delta(fields, "sum"):
                    # Each point has a series and a time of its own, so Prometheus can add them up.
                    fields["gauge"] = {"dataPoints": fields.pop("sum").get("dataPoints")}
                # Converting also keeps one malformed record from spoiling a request.
                data = protobuf.from_json(signal, fields)
                time = min((int(one.get(clock) or 0) for one in _parts(signal, fields)), default=0)
                named = fields.get("spanId") or _values(fields.get("metadata")).get(FIRST_SPAN)
                trace, span = _id(fields.get("traceId"), 16), _id(named, 8)
                if not (whole or (trace and span)):
                    raise ValueError("a span's traceId or spanId is missing, or is not in hex")
            except (ValueError, RecursionError) as error:
                faults.append(str(error)[:120])
                continue
            # Only our own span ids are known to be unique. Equal log records are legitimate.
            if whole:
                own = blake2b(b"%b%d" % (whole, number), digest_size=8).digest()
            elif ours:
                own = span
            else:
                content = envelope.resource + protobuf.bare(signal, data)
                own = blake2b(content, digest_size=8).digest()
            record = _json(fields) if as_json else data
            item = Item(envelope, (record,), (ids.number(own),), whole or trace)
            if ours and not whole and SHIFTED.encode() not in data:
                item = item._replace(work=Work(time, time))
            known = ids.number(span) if ours and span else None
            yield _Record(item, fields, known, trace or known or item.ids[0], time)


class Excluded:
    """The stored records that `exclude` covers.

    A ledger knows where the work in its fallback was done. In any other file only a task's root
    says so, and it may come after the other spans, so such files are read twice.
    """

    def __init__(
        self, exclude: Places, files: Iterable[LogFile], ledgers: Sequence[Ledger]
    ) -> None:
        self.spans: set[int] = set()
        self._groups: set[bytes | int] = set()
        for file in files if exclude else ():
            known = (ledger.places(Path(file.path).name) for ledger in ledgers)
            if places := next(filter(None, known), None):
                self.spans.update(*(own for where, own in places if exclude.intersection(where)))
                continue
            for _, signal, request in requests(file, Diagnostics()):
                with suppress(ValueError, RecursionError):
                    for record in _records(signal, request, True, UNKNOWN, []):
                        self._look_at(signal, record, exclude)

    def _look_at(self, signal: Signal, record: _Record, exclude: Places) -> None:
        with suppress(ValueError):
            for part in _parts(signal, record.fields):
                if exclude & described_places(_values(part.get("attributes"))):
                    self._groups.add(record.group)

    def covers(self, record: _Record) -> bool:
        return record.span in self.spans or record.group in self._groups


class Forwarder:
    """Gives an exporter the records of stored requests that its endpoint lacks and may have."""

    def __init__(self, exporter: Exporter, diagnostics: Diagnostics, excluded: Excluded) -> None:
        self.exporter, self._diagnostics, self._excluded = exporter, diagnostics, excluded
        # What the ledger may not show yet.
        self._added: set[int] = set()
        self._old: set[bytes | int] = set()
        self._counted: set[bytes | int] = set()
        # The spans of the records that were held back, and why. None for another program's.
        self.withheld: dict[int | None, State] = {}
        self._spooled = exporter.ledger.spooled()
        exporter.ledger.fold()

    def _new(self, records: list[_Record], name: str) -> list[_Record]:
        ledger = self.exporter.ledger
        new = {one.item.ids[0]: one for one in records if one.item.ids[0] not in self._added}
        for key in ledger.owners([*new], State.DELIVERED):
            del new[key]
        # A file of the fallback is the replay's own, and may hold a part of a task's records.
        if self.exporter.signal == "traces" or Path(name).name in self._spooled:
            return [*new.values()]
        replayed = ledger.owners([one.span for one in new.values() if one.span], State.KEPT)
        return [one for one in new.values() if one.span not in replayed]

    def _young(self, records: list[_Record]) -> list[_Record]:
        oldest = self.exporter.oldest
        self._old.update(one.group for one in records if 0 < one.time < oldest)
        old: dict[bytes | int, list[_Record]] = {}
        for record in (one for one in records if one.group in self._old):
            old.setdefault(record.group, []).append(record)
            self.withheld[record.span] = State.TOO_OLD
        for group, own in old.items():
            item = Item.of_ids([one.item.ids[0] for one in own], own[0].item.owner)
            if self.exporter.pass_over(item, counts=group not in self._counted):
                self._counted.add(group)
        return [one for one in records if one.group not in old]

    def forward(self, request: Fields, name: str, line: int) -> None:
        exporter, skip = self.exporter, self._diagnostics.skip
        faults: list[str] = []
        records: list[_Record] = []
        try:
            as_json = exporter.encoding == "json"
            records.extend(_records(exporter.signal, request, as_json, exporter.backend, faults))
        except (ValueError, RecursionError) as error:
            faults.append(str(error)[:120])
        for fault in faults:
            self._diagnostics.bad(name, line, fault)
        if exporter.backend.metrics == "gauge":
            kept = [one for one in records if not (one.span and _is_delta(one.fields, "histogram"))]
            skip("gen_ai histograms, as Prometheus refuses deltas", len(records) - len(kept))
            records = kept
        new = self._new(records, name)
        skip("stored records that the endpoint already has", len(records) - len(new))
        allowed = [one for one in new if not self._excluded.covers(one)]
        skip("stored records that exclude covers", len(new) - len(allowed))
        self.withheld |= {one.span: State.OWED for one in new if self._excluded.covers(one)}
        items = [one.item for one in self._young(allowed)]
        self._added.update(item.ids[0] for item in items)
        exporter.add(items)
        if len(self._added) > _MOST_UNRECORDED:
            exporter.flush()
            exporter.ledger.fold()
            self._added.clear()
