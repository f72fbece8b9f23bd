"""Sends what waits in the fallback, and finds out what has been lost from it."""

import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import takewhile
from pathlib import Path

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.export.ledger import Spooled, State
from otel_bridge.export.sending import MAX_TRIES, Destination, EndpointExporter, tries_after
from otel_bridge.inputs.files import LogFile
from otel_bridge.system.files import private_folder

_FIRST_WAIT = 5.0


def kept_files(destination: Destination) -> list[Path]:
    """The files kept for an endpoint, also by runs with another --fallback-dir."""
    own = destination.spool.folder.resolve()
    others = {folder.resolve() for folder in destination.ledger.kept_in} - {own}
    return sorted(path for f in others for path in f.glob("*.jsonl")) + destination.spool.waiting()


class _Drain:
    def __init__(
        self,
        exporter: EndpointExporter,
        paths: Sequence[Path],
        known: Mapping[str, Spooled],
        diagnostics: Diagnostics,
    ) -> None:
        # It loads protobuf, which a run with nothing waiting can do without.
        from otel_bridge.export import sifting, stored
        from otel_bridge.otlp import files

        kept = (LogFile(str(path), str(path)) for path in paths)
        noted = exporter.ledger.rows(sifting.PLACES)
        sieve = sifting.Sieve(exporter.destination.exclude, kept, noted, vetted=True)
        self._requests = files.requests
        self._forwarder = stored.Forwarder(exporter, diagnostics, sieve)
        self._exporter, self._known, self._diagnostics = exporter, known, diagnostics
        self._destination = exporter.destination

    def _forward(self, path: Path) -> bool:
        """Returns whether the file is as it was written."""
        diagnostics, wanted = self._diagnostics, self._exporter.signal
        faults, file = diagnostics.unreadable, LogFile(str(path), str(path))
        for line, signal, request in self._requests(file, diagnostics):
            if signal == wanted:
                self._forwarder.forward(request, file, line)
            else:
                diagnostics.bad(str(path), line, f"{signal} in a folder of {wanted}")
        diagnostics.count_torn_lines()
        known = self._known.get(path.name)
        if known and diagnostics.unreadable == faults and path.stat().st_size != known.size:
            diagnostics.bad(str(path), 0, "it is not as long as when it was written")
        return diagnostics.unreadable == faults

    def _set_aside(self, path: Path, tries: int) -> None:
        refused, known = self._destination.spool.refused, self._known.get(path.name)
        size = known.size if known else path.stat().st_size
        self._destination.ledger.note_tried(Spooled(path.name, size, tries, time.time()))
        private_folder(refused)
        shutil.move(path, refused / path.name)
        self._destination.delivery.failed = True

    def send(self, path: Path) -> bool:
        """A file goes once all of it is delivered or set aside. Returns whether it was whole."""
        client, delivery = self._destination.client, self._destination.delivery
        self._exporter.refusal, self._forwarder.withheld = None, {}
        whole = not client.halted and self._forward(path)
        self._exporter.flush()
        if client.halted and not delivery.unsupported:
            return True
        if not whole or delivery.unsupported:
            self._destination.ledger.release(path.name, State.OWED)
            self._set_aside(path, MAX_TRIES)
            return False
        withheld = self._forwarder.withheld
        for state in set(withheld.values()):
            spans = [span for span, own in withheld.items() if span and own is state]
            self._destination.ledger.withhold(spans, state)
        if refusal := self._exporter.refusal:
            tries = self._known[path.name].tries if path.name in self._known else 0
            self._set_aside(path, tries_after(refusal, tries))
        elif withheld and (None in withheld or path.name not in self._known):
            # No log can bring back what a program's own exporter kept, or what was piped in.
            self._set_aside(path, MAX_TRIES)
        else:
            self._destination.ledger.release(path.name, State.DELIVERED)
            path.unlink(missing_ok=True)
        return True


def _is_due(file: Spooled | None, patient: bool) -> bool:
    if file is None:
        return True
    rested = not patient or time.time() >= file.tried + _FIRST_WAIT * 4 ** (file.tries - 1)
    return file.tries < MAX_TRIES and rested


def drain(destination: Destination, diagnostics: Diagnostics, patient: bool = False) -> None:
    """A caller that comes back every few seconds is `patient` with what was refused."""
    ledger, delivery = destination.ledger, destination.delivery
    destination.spool.tidy()
    known, before = ledger.spooled(), delivery.delivered
    waiting, refused = kept_files(destination), destination.spool.set_aside()
    owed, sound = False, bool(waiting)
    for name in known.keys() - {path.name for path in waiting + refused}:
        # To take away what the server will never accept is to give it up, unless `send` gets it.
        given_up = known[name].tries >= MAX_TRIES
        owed |= ledger.release(name, State.SET_ASIDE if given_up else State.OWED)
    if paths := waiting + [path for path in refused if _is_due(known.get(path.name), patient)]:
        with closing(EndpointExporter(destination, stores=False)) as exporter:
            send = _Drain(exporter, paths, known, diagnostics).send
            for path in takewhile(lambda _: not destination.client.stop.is_set(), paths):
                sound &= send(path)
    if waiting := [path for path in waiting if path.exists()]:
        delivery.unreachable |= destination.client.halted is not None
        delivery.say(f"Earlier data still wait in {waiting[0].parent}")
    elif ledger.kept_in:
        # Spans were recorded one by one as they went, so any that were not are gone.
        gone = ledger.close_backlog(delivered=sound and delivery.signal != "traces")
        owed |= gone and not sound
    if owed:
        diagnostics.remark(
            f"Some of what was kept in {destination.spool.folder} is gone. "
            "A replay sends it again from the history or the logs."
        )
    delivery.drained += delivery.delivered - before


def name_refused(destination: Destination) -> None:
    """Say what is still set aside, and what will become of it."""
    paths, delivery = destination.spool.set_aside(), destination.delivery
    delivery.refused_files = len(paths)
    if not paths:
        return
    known = destination.ledger.spooled()
    again = sum(_is_due(known.get(path.name), patient=False) for path in paths)
    if again == len(paths):
        outlook = "Later runs try again."
    elif again:
        outlook = f"Later runs try {again:,} of them again."
    else:
        outlook = "Name that folder to otel-bridge send to try once more, and then delete it."
    delivery.messages.append(
        f"{len(paths):,} refused or damaged file{'s are' if len(paths) > 1 else ' is'} set aside "
        f"in {destination.spool.refused}. {outlook}"
    )
