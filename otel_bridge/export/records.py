"""Takes a request from an OTLP JSON Lines file, ours or another program's, apart into records."""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec

from otel_bridge.analysis.shifting import KEY as SHIFTED
from otel_bridge.backends.table import Backend
from otel_bridge.model import Attributes, ids
from otel_bridge.otlp import protobuf
from otel_bridge.otlp.batch import FIRST_SPAN, Item, Work
from otel_bridge.otlp.files import Described, Fields, batches
from otel_bridge.otlp.signals import SCOPE, Envelope, Signal
from otel_bridge.otlp.values import key_values

_json, _decode = msgspec.json.encode, msgspec.json.Decoder(dict[str, Any]).decode
# What is sent or held back together: a trace, or the metrics of a task.
Group = bytes | int


class Record(NamedTuple):
    item: Item
    fields: dict[str, Any]
    # The span by which a replay knows this record's work, if the record is ours.
    span: int | None
    group: Group
    # Its oldest time, or 0.
    time: int
    ours: bool

    def attributes(self, signal: Signal) -> Iterator[Attributes]:
        """Its own, or those of each of a metric's points."""
        with suppress(ValueError):
            yield from (_values(part.get("attributes")) for part in _parts(signal, self.fields))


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


def is_delta(metric: dict[str, Any], kind: str) -> bool:
    return isinstance(data := metric.get(kind), dict) and data.get("aggregationTemporality") == 1


def _add_names(span: dict[str, Any], backend: Backend, user: object) -> None:
    own = _values(span.get("attributes"))
    names = backend.names(own.get("agentic.cost.usd"), user)
    added = key_values({name: value for name, value in names.items() if name not in own})
    span["attributes"] = [*(span.get("attributes") or ()), *msgspec.to_builtins(added)]


def records(
    signal: Signal,
    request: Fields,
    as_json: bool,
    backend: Backend,
    as_gauges: bool,
    faults: list[str],
) -> Iterator[Record]:
    """The causes for which a record is left out are added to `faults`."""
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
                if ours and as_gauges and is_delta(fields, "sum"):
                    # Each point has a series and a time of its own, so Prometheus can add them up.
                    fields["gauge"] = {"dataPoints": fields.pop("sum").get("dataPoints")}
                # Converting also keeps one malformed record from spoiling a request.
                data = protobuf.from_json(signal, fields)
                time = min((int(one.get(clock) or 0) for one in _parts(signal, fields)), default=0)
                about = fields.get("metadata" if signal == "metrics" else "attributes")
                named = fields.get("spanId") or _values(about).get(FIRST_SPAN)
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
            yield Record(item, fields, known, trace or known or item.ids[0], time, ours)
