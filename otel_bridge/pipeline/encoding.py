"""Turns stored tasks into the records that each destination has not got. Workers run this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from otel_bridge.analysis.matching import Match
from otel_bridge.analysis.prepare import INFERRED_STAGE, prepare
from otel_bridge.analysis.prices import PriceList
from otel_bridge.analysis.shifting import Shift
from otel_bridge.backends.table import Backend, MetricForm
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.ledger import Sent
from otel_bridge.export.unsent import (
    account_id,
    add_corrections,
    new_nodes,
    sent_from_other_log,
    usage_of,
    with_stages,
)
from otel_bridge.history.store import Stored
from otel_bridge.model import SECOND, Content, Node, Task, ids
from otel_bridge.model.sessions import as_session
from otel_bridge.native import accounts
from otel_bridge.otlp import spans
from otel_bridge.otlp.batch import FIRST_SPAN, Item, Period, Work, envelope_for, json_records
from otel_bridge.otlp.signals import Encoding, Signal
from otel_bridge.otlp.values import key_values
from otel_bridge.pipeline.joining import ABSORBED, Joined, Partners, join
from otel_bridge.pipeline.summary import Totals
from otel_bridge.privacy.exclusion import Places, places_of
from otel_bridge.sources.otlp.names import note_run

# Prometheus and Loki refuse a whole request over one record that is further in the future.
_FURTHEST_AHEAD = 300 * SECOND
# A gauge's point may be dated this much before its span.
_GAUGE_SPREAD = 300 * SECOND


class Trace(NamedTuple):
    """One task, or all tasks of a session, and what each destination has of it."""

    tasks: list[Stored]
    is_session: bool
    sent: list[Sent]
    partners: Partners | None = None


class Target(NamedTuple):
    """What decides the records that a destination gets."""

    signal: Signal
    encoding: Encoding
    form: MetricForm
    backend: Backend
    # The earliest time that it takes.
    oldest: int


class Encoded(NamedTuple):
    # Of the destination that gets the most. None when no destination gets anything.
    totals: Totals | None
    # For each destination.
    items: list[list[Item]]
    # The matches that its new spans are part of, and whether each is joined.
    matches: dict[Match, bool]
    # All of it belongs to another trace.
    moved: bool
    # For each destination, the ids of the spans that are too old for it.
    too_old: list[Item]


class _Part(NamedTuple):
    task: Task
    nodes: list[Node]
    # The task that each joined node came from.
    origins: Mapping[Node, Task]

    def young(self, to: Target, shift: Shift | None) -> "_Part":
        """A trace without its first spans would have no root. Metrics and logs stand alone."""
        oldest = to.oldest + _GAUGE_SPREAD * ((to.signal, to.form) == ("metrics", "gauge"))
        if shift:
            return self._replace(nodes=[node for node in self.nodes if node.start >= shift.oldest])
        if not to.oldest or (self.task.undated and to.signal != "traces"):
            return self
        nodes = [node for node in self.nodes if node.start >= oldest]
        in_part = to.signal == "traces" and len(nodes) < len(self.nodes)
        return self._replace(nodes=[] if in_part else nodes)


def _by_service(part: _Part) -> list[_Part]:
    """Joined calls are still sent in the name of the agent that made them."""
    task, nodes, origins = part
    if not origins:
        return [part]
    nodes_of: dict[str, list[Node]] = {}
    for node in nodes:
        nodes_of.setdefault(origins.get(node, task).service, []).append(node)
    return [_Part(msgspec.structs.replace(task, service=s), own, {}) for s, own in nodes_of.items()]


@dataclass(frozen=True, slots=True)
class Encoder:
    """Called with some traces, it gives what to export of each."""

    destinations: tuple[Target, ...]
    content: Content
    prices: PriceList
    resource: Mapping[str, str]
    # For each metric point.
    labels: Mapping[str, str]
    parent: tuple[bytes, bytes] | None
    length_limit: int | None
    now: int
    shift: Shift | None

    def __call__(self, traces: Sequence[Trace]) -> tuple[list[Encoded], Diagnostics]:
        diagnostics = Diagnostics()
        return [self._encode(trace, diagnostics) for trace in traces], diagnostics

    def _task(self, trace: Trace, sent: Sent) -> tuple[Task | None, Joined]:
        tasks = [stored.task(self.content) for stored in trace.tasks]
        joined = join(tasks, trace.partners, sent, self.content)
        if not (tasks := joined.tasks):
            return None, joined
        for task in tasks:
            if trace.is_session or self.parent:
                task.root.attributes["otel_bridge.task.trace_id"] = task.trace_id.hex()
            note_run(task)
        task = as_session(tasks) if trace.is_session else tasks[0]
        accounts.keep_sent_ids(task, sent)
        if self.parent:
            task.trace_id, task.parent_id = self.parent
            for link in (link for node in task.root.walk() for link in node.links):
                link.trace_id = sent.owners.get(ids.number(link.span_id), task.trace_id)
        return task, joined

    def _corrections(self, trace: Trace, sent: Sent) -> Iterator[_Part]:
        task, joined = self._task(trace, sent)
        assert task
        had = [node for node in prepare(task, self.prices) if ids.number(node.id) in sent.owners]
        for owner, nodes in add_corrections(had, sent, self.prices).items():
            yield _Part(msgspec.structs.replace(task, trace_id=owner), nodes, joined.origins)

    def _unsent(
        self, trace: Trace, sent: Sent, diagnostics: Diagnostics
    ) -> tuple[list[_Part], list[Item], Joined]:
        """Also returns ids that the ledger is to note, though no record goes with them."""
        task, joined = self._task(trace, sent)
        if task is None or not accounts.leave_out_sent(task, sent, diagnostics):
            return [], [], joined
        if sent_from_other_log(task, sent):
            diagnostics.skip("tasks of a run that was sent from another of its logs")
            return [], [], joined
        sent = accounts.into_host(task, sent)
        nodes, late = new_nodes(task, sent, diagnostics)
        if nodes or sent.owed:
            nodes = with_stages(prepare(task, self.prices), nodes, sent)
        parts = [_Part(task, nodes, joined.origins)] if nodes else []
        if sent.usage:
            nodes += add_corrections(nodes, sent, self.prices).get(b"", [])
            parts += self._corrections(trace, sent) if sent.owners else ()
        if self.shift:
            if self.shift.apply(task):
                diagnostics.remark(
                    "Of a task that lasted longer than the backend's limit, only the end is sent."
                )
            return parts, [], joined
        noted = [Item.of_ids(late, task.trace_id), Item.of_ids(joined.absorbed, ABSORBED)]
        return parts, [item for item in noted if item.ids], joined

    def _encode(self, trace: Trace, diagnostics: Diagnostics) -> Encoded:
        matches: dict[Match, bool] = {}
        totals, items, too_old, moved = [], [], [], False
        for index, to in enumerate(self.destinations):
            sent = trace.sent[index]
            if not index or sent != trace.sent[index - 1]:
                own = Diagnostics() if index else diagnostics
                parts, noted, joined = self._unsent(trace, sent, own)
                moved |= not joined.tasks
                places = places_of(*{*joined.tasks, *joined.origins.values()})
            young = [rest for part in parts if (rest := part.young(to, self.shift)).nodes]
            nodes = [node for part in young for node in part.nodes]
            old = {node for part in parts for node in part.nodes} - {*nodes} if to.oldest else ()
            owner = parts[0].task.trace_id if parts else b""
            too_old.append(Item.of_ids([ids.number(node.id) for node in old], owner))
            if young:
                totals.append(Totals.of(young[0].task, nodes))
                matches |= joined.matches
            split = [own for part in young for own in _by_service(part)]
            made = [item for part in split for item in self._items(to, part, places, diagnostics)]
            items.append(made if old and not young else noted + made)
        most = max(totals, key=lambda one: one.spans, default=None)
        return Encoded(most, items, matches, moved, too_old)

    def _items(
        self, to: Target, part: _Part, places: Places, diagnostics: Diagnostics
    ) -> list[Item]:
        task, nodes, _ = part
        resource = self.resource if task.resource is None else task.resource
        envelope = envelope_for((("service.name", task.service), *resource.items()))
        held, trace = ids.numbers(ids.held_by(nodes)), task.trace_id
        held += (account_id(task.run, task.stand_in),) if task.run else ()
        held += accounts.marks(task)
        work = Work(min([n.start for n in nodes]), max([n.end for n in nodes]), places)
        item = Item(envelope, (), held, trace, usage=usage_of(nodes), work=work)
        if self.shift:
            # The copy says nothing of the real work, and cannot be made again for a repair.
            held = held[: len(nodes)]
            item = item._replace(ids=held, usage=b"", work=work._replace(start=0))
        if to.signal != "traces":
            plain, period = self._records(to.signal, to.form, part, diagnostics)
            if to.signal == "metrics":
                first = key_values({FIRST_SPAN: nodes[0].id.hex()})
                plain = [{**record, "metadata": first} for record in plain]
            records = json_records(to.signal, to.encoding, plain)
            item = item if records else item._replace(usage=b"", work=None)
            return [item._replace(records=records, paired=False, period=period)]
        encode = spans.as_json
        if to.encoding == "protobuf":
            from otel_bridge.otlp.protobuf import as_protobuf as encode
        made = spans.spans(task, nodes, self.length_limit)
        for span in made if to.backend.cost or to.backend.user else ():
            cost = span.attributes.get("agentic.cost.usd")
            span.attributes.update(to.backend.names(cost, resource.get("user.name")))
        records = [spans.encoded(span, encode, diagnostics) for span in made]
        item = item._replace(records=records, ids=held[: len(nodes)])
        # Events are noted first: after a crash between the two, their spans bring them along.
        return [Item.of_ids(held[len(nodes) :], trace), item] if held[len(nodes) :] else [item]

    def _records(
        self, signal: Signal, form: MetricForm, part: _Part, diagnostics: Diagnostics
    ) -> tuple[list[dict[str, object]], Period | None]:
        from otel_bridge.otlp import deltas, gauges, logs

        task, nodes = part.task, [n for n in part.nodes if INFERRED_STAGE not in n.attributes]
        if task.undated or task.root.end > self.now + _FURTHEST_AHEAD:
            diagnostics.skip(f"tasks with no date or a future one, from the {signal}")
            return [], None
        if signal == "logs":
            return logs.records(task, nodes), None
        theirs = task.resource and {"user": task.resource.get("user.name", "")}
        labels = self.labels if task.resource is None else theirs or {}
        if form == "gauge":
            return gauges.measure(task, nodes, labels), None
        return deltas.measure(task, nodes, labels)
