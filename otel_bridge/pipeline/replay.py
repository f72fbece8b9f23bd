"""One pass over the logs: drain the fallback, then read what changed and deliver what is new."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice
from pathlib import Path

from otel_bridge.errors import SettingsError
from otel_bridge.export.outlets import EndpointOutlet, Outlet
from otel_bridge.ingest.discovery import Group, Labelled, grouped, label
from otel_bridge.ingest.reading import companions
from otel_bridge.ingest.walk import Found, usual_places, walk
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import SECOND
from otel_bridge.pipeline import memory
from otel_bridge.pipeline.outlets import Controls, opened
from otel_bridge.pipeline.packing import CLOSING_TIME, Lane, Order, Packer, Packing, Parcel
from otel_bridge.pipeline.summary import Summary, Tally
from otel_bridge.settings import Settings
from otel_bridge.workers import Workers

# Below this, starting workers costs more than it saves.
_WORTH_WORKERS = 8 * 2**20
_JOB_BYTES = 2 * 2**20
_JOB_FILES = 100
# A larger group is streamed in this process, where its records need not be held all at once.
_LARGEST_FOR_A_WORKER = 48 * 2**20

Packed = tuple[Packing, list[Parcel]]
_packers: list[tuple[Order, Packer]] = []


def _pack_job(order: Order, groups: Sequence[Group]) -> list[Packed | None]:
    """In a worker: pack groups as if all of them were new."""
    if not _packers or _packers[0][0] != order:
        _packers[:] = [(order, Packer(order))]
    results: list[Packed | None] = []
    for group in groups:
        packing = Packing()
        small = group.size <= _LARGEST_FOR_A_WORKER
        results.append((packing, list(_packers[0][1].parcels(group, packing))) if small else None)
    return results


def _label_job(files: Sequence[LogFile]) -> list[Labelled | str]:
    return [label(file) for file in files]


def _jobs(groups: Iterable[Group]) -> Iterator[list[Group]]:
    job: list[Group] = []
    size = 0
    for group in groups:
        job.append(group)
        size += group.size
        if size >= _JOB_BYTES or len(job) >= _JOB_FILES:
            yield job
            job, size = [], 0
    if job:
        yield job


def default_roots(settings: Settings) -> list[LogFile]:
    places = usual_places(settings.selection.sources)
    return [LogFile(str(place.resolve()), str(place)) for place in places if place.exists()]


def own_folders(settings: Settings) -> list[Path]:
    return [path for path in (settings.out, settings.state_dir, settings.fallback_dir) if path]


class Pass:
    """`due` is when a task that was held back will next be ready."""

    def __init__(self, settings: Settings, controls: Controls, linger: bool) -> None:
        self._settings, self._controls, self._linger = settings, controls, linger
        self._tally = Tally()
        self._outlets: list[Outlet] = []
        self._workers = Workers(settings.jobs)
        self._done: list[tuple[Group, bool, bool]] = []
        self._readable = self._crashed = False
        self.due: int | None = None

    def run(self, roots: Sequence[LogFile]) -> Summary:
        settings, tally = self._settings, self._tally
        for signal in settings.signals:
            if not settings.out and signal not in settings.endpoints:
                raise SettingsError(f"--signals has {signal}, but no endpoint is set for them")
        tally.summary.dry_run = settings.dry_run
        tally.diagnostics.remarks.update(settings.remarks)
        with opened(settings, self._controls) as self._outlets, closing(self._workers):
            blank = memory.is_blank(self._outlets[0].ledger)
            groups = self._discover(roots, blank)
            self._note_resend(under_way=True)
            changed = self._changed(groups, blank)
            if sum(group.size for group in changed) >= _WORTH_WORKERS and len(changed) > 1:
                self._workers.start()
            if self._drain():
                # The drain may have found kept data gone, which are then owed again.
                changed = self._changed(groups, blank)
            self._read(changed, companions(groups))
            for outlet in self._outlets:
                outlet.flush()
                self._remember(outlet)
            self._note_resend(under_way=self._controls.stop.is_set())
        deliveries = [outlet.delivery for outlet in self._outlets]
        readable = self._readable or tally.summary.unchanged_files
        idle = not readable and not any(d.drained or d.unreachable for d in deliveries)
        if idle:
            tally.diagnostics.remark(
                "No readable logs were found. otel-bridge doctor shows where it looks."
            )
        return tally.finish(deliveries, settings.strict, idle or self._crashed)

    def _discover(self, roots: Sequence[LogFile], blank: bool) -> list[Group]:
        found = walk(roots, self._tally.diagnostics, own_folders(self._settings))
        groups = grouped(
            self._labelled(found, blank), self._settings.selection.sources, self._tally.diagnostics
        )
        self._tally.summary.files = sum(len(group.files) for group in groups)
        return groups

    def _labelled(
        self, files: Iterator[Found], blank: bool
    ) -> Iterator[tuple[Found, Labelled | str]]:
        ledger = self._outlets[0].ledger
        parts: deque[tuple[list[tuple[Found, Labelled]], list[Found]]] = deque()

        def jobs() -> Iterator[list[LogFile]]:
            size = 0
            while part := list(islice(files, _JOB_FILES)):
                kinds = [(f, None if blank else memory.known_label(ledger, f)) for f in part]
                unknown = [found for found, kind in kinds if not kind]
                parts.append(([(found, kind) for found, kind in kinds if kind], unknown))
                size += sum(found.size for found in unknown)
                if size >= _WORTH_WORKERS and len(unknown) > 1:
                    self._workers.start()
                yield [found.file for found in unknown]

        for kinds in self._workers.map(_label_job, jobs()):
            known, unknown = parts.popleft()
            new = list(zip(unknown, kinds, strict=True))
            memory.remember_labels(ledger, new)
            yield from chain(known, new)

    def _is_done(self, group: Group) -> bool:
        settings = self._settings
        return not settings.resend and all(
            memory.is_done(outlet.ledger, group, settings.selection, settings.strict)
            for outlet in self._outlets
        )

    def _changed(self, groups: list[Group], blank: bool) -> list[Group]:
        changed = [group for group in groups if blank or not self._is_done(group)]
        summary = self._tally.summary
        summary.unchanged_files = summary.files - sum(len(group.files) for group in changed)
        return changed

    def _note_resend(self, under_way: bool) -> None:
        """The ledger cannot tell what a --resend that was cut short still owes, so say so."""
        for outlet in self._outlets:
            if self._settings.resend:
                outlet.ledger.put("resending", "yes" if under_way else "")
            elif outlet.ledger.get("resending"):
                self._tally.diagnostics.remark(
                    "A --resend was cut short. Run it again to finish it."
                )

    def _drain(self) -> bool:
        """Send each endpoint's backlog, and say whether there was any to look for."""
        senders = [outlet for outlet in self._outlets if isinstance(outlet, EndpointOutlet)]
        owed = [sender for sender in senders if sender.ledger.kept_in or sender.waiting()]
        for sender in owed:
            from otel_bridge.export.stored import drain

            drain(sender, self._tally.diagnostics)
        return bool(owed)

    def _order(self, beside: tuple[Group, ...]) -> Order:
        settings = self._settings
        lanes = tuple(Lane(outlet.signal, outlet.encoding) for outlet in self._outlets)
        now, settle = self._controls.clock(), int(settings.settle * SECOND)
        return Order(settings.selection, lanes, settings.resource, beside, now, settle)

    def _read(self, groups: list[Group], beside: tuple[Group, ...]) -> None:
        order = self._order(beside)
        packer = Packer(order)
        results: Iterator[Packed | None] = iter(())
        if self._workers.started:
            jobs = self._workers.map(partial(_pack_job, order), _jobs(groups))
            results = (packed for job in jobs for packed in job)
        read, total = 0, sum(group.size for group in groups)
        for group in groups:
            if self._controls.stop.is_set():
                return
            packed = next(results, None)
            packing = (
                packed[0] if packed and self._accept(packed[1]) else self._stream(packer, group)
            )
            if self._linger and packing.due and packing.due - order.now <= CLOSING_TIME:
                # Run from a Stop hook, the task just ended is the very one that is wanted.
                self._controls.stop.wait(max(packing.due - self._controls.clock(), 0) / SECOND)
                counted = self._tally.summary.already_sent
                packing = self._stream(Packer(self._order(beside)), group)
                self._tally.summary.already_sent = counted
            self._note(group, packing)
            read += group.size
            self._controls.progress(read, total)

    def _accept(self, parcels: list[Parcel]) -> bool:
        """Deliver what a worker packed, unless the ledgers show that part of a task is not new."""
        fresh = [[True] * len(self._outlets) for _ in parcels]
        for lane, outlet in enumerate(self._outlets):
            claims = [list(chain(*(item.ids for item in p.lanes[lane]))) for p in parcels]
            ids = list(chain(*claims))
            if len(set(ids)) < len(ids):
                return False
            taken = outlet.ledger.owners(ids)
            for index, own in enumerate(claims if taken else ()):
                owners = {taken.get(key) for key in own}
                fresh[index][lane] = owners <= {None}
                if not fresh[index][lane] and owners != {parcels[index].lanes[lane][0].owner}:
                    return False
        for parcel, lanes in zip(parcels, fresh, strict=True):
            items = [items if new else [] for items, new in zip(parcel.lanes, lanes, strict=True)]
            self._deliver(Parcel(parcel.figures if any(lanes) else None, items))
        return True

    def _stream(self, packer: Packer, group: Group) -> Packing:
        packing = Packing()
        for parcel in packer.parcels(group, packing, [o.ledger.owners for o in self._outlets]):
            self._deliver(parcel)
        return packing

    def _deliver(self, parcel: Parcel) -> None:
        self._tally.add(parcel.figures)
        for outlet, items in zip(self._outlets, parcel.lanes, strict=True):
            outlet.add(items)

    def _note(self, group: Group, packing: Packing) -> None:
        self._tally.diagnostics.merge(packing.diagnostics)
        self._tally.summary.held_back += packing.held
        self._crashed |= packing.crashed
        clean = not packing.diagnostics.unreadable
        readable = bool(packing.tasks) or clean
        self._readable |= readable
        for outlet in self._outlets:
            outlet.ledger.take(packing.reserved)
        if packing.due:
            self.due = min(packing.due, self.due or packing.due)
        elif readable and not packing.crashed:
            self._done.append((group, packing.narrowed, clean))

    def _remember(self, outlet: Outlet) -> None:
        selection, ledger = self._settings.selection, outlet.ledger
        if outlet.complete:
            memory.remember_done(ledger, self._done, selection)
        for flag, value in (("content", selection.content), ("trace-per", selection.trace_per)):
            before = ledger.get(flag)
            if before not in (None, value) and (
                not self._settings.resend or outlet.delivery.drained
            ):
                self._tally.diagnostics.remark(
                    f"Earlier runs used --{flag} {before}. {value} applies only to what has not "
                    "been sent or kept in the fallback; --resend sends everything again."
                )
            if before != value and self._tally.summary.traces:
                ledger.put(flag, value)
