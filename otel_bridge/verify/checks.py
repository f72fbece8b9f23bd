"""The two checks: `verify`'s, of a whole ledger, and replay's own, of what it has just sent."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TypeVar

from otel_bridge.errors import BridgeError, HistoryError, QueryError, SettingsError
from otel_bridge.export.ledger import Ledger, Receipt, State
from otel_bridge.export.ledger_file import delivery_mark
from otel_bridge.export.sending import Destination
from otel_bridge.export.spool import Spool
from otel_bridge.export.writers import metric_form
from otel_bridge.history.store import NAME, History
from otel_bridge.model import DAY, UNDATED
from otel_bridge.otlp.signals import Signal
from otel_bridge.settings import Settings
from otel_bridge.verify.comparing import Result, compare, identify, overlapping
from otel_bridge.verify.report import Report

T = TypeVar("T")


def _sample(items: Sequence[T], most: int | None) -> Sequence[T]:
    """Evenly spread, with the first and the last."""
    if most is None or len(items) <= most:
        return items
    return [items[number * (len(items) - 1) // (most - 1)] for number in range(most)]


def _groups(receipts: Sequence[Receipt], api: str, ledger: Ledger) -> list[list[Receipt]]:
    return (
        list(overlapping(receipts, ledger)) if api == "prometheus" else [[one] for one in receipts]
    )


class Verification:
    """Of the signal whose backend is at the query address. Raises BridgeError."""

    def __init__(self, settings: Settings) -> None:
        if settings.zero_egress:
            raise SettingsError("zero egress is on, so no backend may be asked")
        endpoints = settings.endpoints.values()
        if not endpoints:
            raise SettingsError("verify needs --endpoint, the address that replay was given")
        address = next((one.read_back for one in endpoints if one.read_back), None)
        if not address:
            raise SettingsError("verify needs --query-url, such as http://localhost:16686")
        self._settings, self._address = settings, address
        named = (one.backend.query_api for one in endpoints)
        self._api = identify(address, next(filter(None, named), ""))
        signal: Signal = "metrics" if self._api.name == "prometheus" else "traces"
        if not (endpoint := settings.endpoints.get(signal)):
            raise SettingsError(
                f"{self._api.title} holds {signal}, and no endpoint is set for them"
            )
        self.endpoint = endpoint
        self._results: list[Result] = []

    def ledger(self, scratch: bool = True) -> closing[Ledger]:
        """A copy, so that no run has to wait while the backend is asked."""
        settings, endpoint = self._settings, self.endpoint
        spool = Spool(settings.fallback_dir, endpoint.name, settings.fallback_limit)
        return closing(Ledger.of(endpoint, settings.state_dir, spool, scratch=scratch))

    def _dated(self, receipts: list[Receipt]) -> list[Receipt]:
        """The history may have the times that a ledger of format 1 did not note."""
        path = self._settings.state_dir / NAME
        if not all(one.start for one in receipts) and path.exists():
            with suppress(HistoryError), closing(History(None, copy_of=path)) as history:
                rows = history.db.rows("SELECT trace_id, start, end FROM tasks")
                known = {row[0]: Receipt(*row) for row in rows}
                receipts = [one if one.start else known.get(one.trace, one) for one in receipts]
        if self.endpoint.signal == "metrics":
            # Work that has no date of its own has no metrics.
            receipts = [one for one in receipts if not 0 < (one.start or 0) < UNDATED + DAY]
        return sorted(receipts, key=lambda one: one.start or 0)

    def _patience(self, wait: float | None) -> float:
        """A backend has had its time, if the last delivery was long ago."""
        mark = delivery_mark(self._settings.ledger_path(self.endpoint))
        age = time.time() - mark.stat().st_mtime if mark.exists() else 0
        return max(self._api.delay - age, 0) if wait is None else wait

    def run(self, most: int | None, wait: float | None) -> Report:
        endpoint, api, chosen = self.endpoint, self._api, self._settings.selection
        with self.ledger() as ledger:
            receipts = self._dated(ledger.receipts())
            if chosen.since or chosen.until:
                first, last = chosen.since or 0, chosen.until or 2**63
                receipts = [one for one in receipts if one.start and first <= one.start < last]
            if not receipts:
                raise BridgeError(
                    f"no {endpoint.signal} are on record as delivered to {endpoint.url}"
                    f"{' in these dates' * bool(chosen.since or chosen.until)}. Give the "
                    "--endpoint, project headers and --state-dir that replay had."
                )
            groups = _sample(_groups(receipts, api.name, ledger), most)
            self._results = compare(self._address, api.name, ledger, groups, self._patience(wait))
        backend = endpoint.backend if endpoint.backend.query_api == api.name else api
        report = Report(backend.title, self._address.url, endpoint.signal, len(receipts))
        report.add(self._results, backend)
        return report

    def note_missing(self) -> bool:
        """Have what the last run missed count as not sent. Returns whether there was any."""
        with self.ledger(scratch=False) as ledger:
            # A gauge's point lands on itself, but a delta that is still there would count twice.
            repeats = self.endpoint.signal == "metrics" and metric_form(ledger) == "gauge"
            whole = [one for one in self._results if not (one.sound if repeats else one.present)]
            traces = [receipt.trace for one in whole for receipt in one.receipts]
            spans = [key for one in self._results for key in one.missing_spans]
            ledger.note_missing(traces, spans)
        return bool(traces or spans)

    def note_repaired(self) -> None:
        """A task goes again as it is now, so one that has since met its log has other spans.

        A trace is repaired once all its model calls are back, in whichever trace.
        """
        with self.ledger(scratch=False) as ledger:
            ledger.fold()
            replaced = []
            for one in (one for one in self._results if one.missing_spans):
                trace, states = one.receipts[0].trace, ledger.states(one.missing_spans)
                lost = {key for key in one.missing_spans if states[key] == State.MISSING}
                calls = {key for key, counts in ledger.contents(trace).items() if counts}
                if len(lost) < len(one.missing_spans) and lost.isdisjoint(calls):
                    replaced.append(trace)
            ledger.note_replaced(replaced)


def check_ends(destination: Destination) -> None:
    """Look for the oldest and the newest of what a run delivered, and fail it if one is missing."""
    endpoint, ledger, delivery = destination.endpoint, destination.ledger, destination.delivery
    if not (address := endpoint.read_back):
        return
    try:
        api = identify(address, endpoint.backend.query_api)
        if endpoint.signal not in api.signals:
            return
        groups = _sample(_groups(ledger.receipts(this_run=True), api.name, ledger), 2)
        results = compare(address, api.name, ledger, groups, api.delay)
    except QueryError as error:
        delivery.say(f"What was sent could not be checked, because {error}")
        return
    report = Report(api.title, address.url, endpoint.signal, len(groups))
    report.add(results, api)
    delivery.verified = bool(results) and not report.exit_code
    if report.exit_code:
        delivery.failed = True
        delivery.say(
            f"{api.title} acknowledged the {endpoint.signal}, but does not show all of those from "
            f"{report.dates}. {api.losing} otel-bridge verify checks the rest, and can repair it."
        )
