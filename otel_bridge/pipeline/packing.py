"""Turns the tasks of a group into encoded records, for each way out."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import msgspec

from otel_bridge.analysis.prepare import identify, prepare
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.ingest.discovery import Group
from otel_bridge.ingest.reading import Reader, Reading
from otel_bridge.model import MILLISECOND, SECOND, Node, Task
from otel_bridge.otlp.batch import SCOPE, Encoding, Envelope, Item, Signal, ledger_id
from otel_bridge.otlp.encoding import key_values
from otel_bridge.otlp.json_spans import JsonEncoder
from otel_bridge.otlp.protobuf_spans import ProtobufEncoder
from otel_bridge.pipeline.claims import Claims, cloned, event_ids, key_id, narrow
from otel_bridge.pipeline.summary import Figures
from otel_bridge.privacy import Privacy
from otel_bridge.settings import Selection

# Asks one ledger which of these ids are taken, and by which trace.
Owners: TypeAlias = Callable[[Sequence[int]], Mapping[int, bytes]]

# How long a task that has given its final answer waits for Stop hooks, which may add to it.
CLOSING_TIME = 5 * SECOND
_SLOTS = 16
# Prometheus and Loki refuse a whole request over one record that is further in the future.
_FURTHEST_AHEAD = 600 * SECOND
_json = msgspec.json.encode


class Lane(NamedTuple):
    signal: Signal
    encoding: Encoding


class Order(NamedTuple):
    """All that a worker needs to know."""

    selection: Selection
    lanes: tuple[Lane, ...]
    resource: Mapping[str, str]
    companions: tuple[Group, ...]
    now: int
    settle: int


class Parcel(NamedTuple):
    """What is new of one task: its figures, and its items for each lane."""

    figures: Figures | None
    lanes: list[list[Item]]


@dataclass(slots=True)
class Packing(Reading):
    """How a group went, with the tasks that were held back."""

    held: int = 0
    # When the first of them will be ready, if its log stays as it is.
    due: int | None = None
    # The events that they will bring, which no other task may take in the meantime.
    reserved: list[Item] = field(default_factory=list)


def _nothing_taken(ids: Sequence[int]) -> Mapping[int, bytes]:
    return {}


class Packer:
    def __init__(self, order: Order) -> None:
        self._order = order
        self._reader = Reader(order.selection, order.companions)
        self._privacy = Privacy(order.selection.content)
        self._encoders = {"json": JsonEncoder(), "protobuf": ProtobufEncoder()}
        self._envelopes: dict[str, Envelope] = {}

    def parcels(
        self, group: Group, packing: Packing, ledgers: Sequence[Owners] = ()
    ) -> Iterator[Parcel]:
        """Pack each finished task. Without ledgers, all of it is taken to be new."""
        ledgers = ledgers or [_nothing_taken] * len(self._order.lanes)
        for task in self._reader.tasks(group, packing):
            if not self._held(task, packing):
                yield self._pack(task, ledgers, packing.diagnostics)
        if not packing.held:
            packing.diagnostics.count_torn_lines()

    def _held(self, task: Task, packing: Packing) -> bool:
        wait = self._order.settle
        if task.finished:
            wait = min(wait, CLOSING_TIME) if task.closing else 0
        # A clock that runs ahead must not hold back work that the log says is over.
        ahead = task.finished and task.last_seen > self._order.now + CLOSING_TIME
        due = task.last_seen + wait
        if not wait or ahead or due <= self._order.now:
            return False
        packing.held += 1
        packing.due = min(due, packing.due or due)
        keys = [key_id(e.key) for node in task.root.walk() for e in node.events if e.key]
        packing.reserved.append(Item.of_ids(keys, b"held"))
        return True

    def _pack(self, task: Task, ledgers: Sequence[Owners], diagnostics: Diagnostics) -> Parcel:
        nodes = identify(task)
        claims = Claims.of(nodes)
        ids = claims.ids
        views = [ledger(ids) for ledger in ledgers]
        lanes = range(len(views))
        if not any(views) and len(set(ids)) == len(ids):
            prepare(task, nodes, self._privacy)
            items = [self._items(lane, task, claims, ledgers[lane], diagnostics) for lane in lanes]
            return Parcel(Figures.of(task, nodes), items)
        # Destinations may have been given different parts, so each gets its own reckoning.
        parts = [
            self._remainder(lane, cloned(task) if lane < len(views) - 1 else task, views[lane],
                            ledgers[lane], diagnostics if lane == 0 else Diagnostics())
            for lane in lanes
        ]  # fmt: skip
        figures = [figures for figures, _ in parts if figures]
        return Parcel(max(figures, key=lambda f: f.spans, default=None), [p[1] for p in parts])

    def _remainder(
        self,
        lane: int,
        task: Task,
        taken: Mapping[int, bytes],
        ledger: Owners,
        diagnostics: Diagnostics,
    ) -> tuple[Figures | None, list[Item]]:
        nodes = narrow(task, taken, diagnostics)
        new = [node for node in nodes if ledger_id(node.id) not in taken]
        # A keyed event that is late stays free, for the log it came from to send.
        late = [
            key
            for node in nodes
            if node.events and ledger_id(node.id) in taken
            for key, event in zip(event_ids(node), node.events, strict=True)
            if key not in taken and not event.key
        ]
        diagnostics.skip("events logged after their span was sent", len(late))
        items = [Item.of_ids(late, task.trace_id)] if late else []
        if not new:
            return None, items
        claims = Claims.of(new)
        prepare(task, nodes, self._privacy)
        return Figures.of(task, new), items + self._items(lane, task, claims, ledger, diagnostics)

    def _envelope(self, service: str) -> Envelope:
        if service not in self._envelopes:
            # Nothing of this run, machine or version: backends merge only identical spans.
            attributes = key_values({"service.name": service, **self._order.resource})
            resource = _json({"resource": {"attributes": attributes}})
            self._envelopes[service] = Envelope(resource, _json({"scope": {"name": SCOPE}}))
        return self._envelopes[service]

    def _items(
        self, lane: int, task: Task, new: Claims, ledger: Owners, diagnostics: Diagnostics
    ) -> list[Item]:
        signal, encoding = self._order.lanes[lane]
        envelope, trace = self._envelope(task.service), task.trace_id
        if signal == "traces":
            spans = Item(
                envelope,
                self._encoders[encoding].spans(task, new.nodes, diagnostics),
                new.own,
                trace,
            )
            # Events are noted first: after a crash between the two, their spans bring them along.
            return [Item.of_ids(new.events, trace), spans] if new.events else [spans]

        from otel_bridge.otlp import logs, metrics

        nodes, ids = new.nodes, new.ids
        if task.undated or task.root.end > self._order.now + _FURTHEST_AHEAD:
            diagnostics.skip(f"tasks with no date or a future one, from the {signal}")
            found = []
        elif signal == "logs":
            found = logs.records(task, nodes)
        else:
            time, slot, tick = _free_tick(nodes, ledger)
            found = metrics.measure(task, nodes, time, slot)
            ids.append(tick)
        records = [_json(record) for record in found]
        if encoding == "protobuf" and records:
            from otel_bridge.otlp.convert import to_protobuf

            records = [to_protobuf(signal, 2, record) for record in records]
        return [Item(envelope, records, ids, trace, paired=False)]


def _free_tick(nodes: Sequence[Node], ledger: Owners) -> tuple[int, str, int]:
    """A time and slot for a task's points, and the id that reserves them.

    Prometheus keeps one value for a series and millisecond. The task's id spreads tasks that end
    together, the same way on every machine, and the ledger rules out what clashes remain.
    """
    spread, slot = divmod(abs(ledger_id(nodes[0].id)), _SLOTS)
    time = max(node.end for node in nodes) // SECOND * SECOND + spread % 1000 * MILLISECOND
    while ledger([tick := key_id(f"tick:{slot}:{time}")]):
        time += MILLISECOND
    return time, f"{slot:x}", tick
