"""Accounts for work that a destination does not get: too old for its backend, or excluded.

A bookmark moves past such work, so that no later run meets it again. When a limit is lifted, the
bookmarks are dropped and the work goes.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager

from otel_bridge.backends.table import BACKENDS, UNKNOWN
from otel_bridge.export.ledger import Ledger
from otel_bridge.export.sending import Destination
from otel_bridge.privacy.exclusion import Exclusion

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60), ("s", 1))


def note_exclusions(ledger: Ledger, exclude: Exclusion) -> None:
    now = json.dumps([sorted(exclude.places), sorted(exclude.outside)]) if exclude else ""
    if now != (ledger.get("exclude") or ""):
        ledger.forget_bookmarks()
        ledger.put("exclude", now)


def age(seconds: float) -> str:
    whole = (f"{seconds / size:g}{unit}" for unit, size in _UNITS if not seconds % size)
    return next(whole, f"{seconds:g}s")


@contextmanager
def account_for_age(destination: Destination) -> Iterator[None]:
    """Around a run: fail it if it is the first to meet work that is too old."""
    ledger, delivery, endpoint = destination.ledger, destination.delivery, destination.endpoint
    limit, count = json.loads(ledger.get("too old") or "[0, 0]")
    if count and (endpoint.max_age or math.inf) > limit:
        ledger.offer_old_again()
        count = 0
    delivery.too_old_before = count
    try:
        yield
    finally:
        if delivery.too_old or count != json.loads(ledger.get("too old") or "[0, 0]")[1]:
            limit = min(limit, endpoint.max_age or limit) if count else endpoint.max_age or 0
            ledger.put("too old", json.dumps([limit, count + delivery.too_old]))
    if delivery.too_old and endpoint.max_age:
        backend, tasks = (
            endpoint.backend,
            f"{delivery.too_old:,} task{'s' * (delivery.too_old > 1)}",
        )
        delivery.failed = True
        delivery.say(
            f"The {endpoint.signal} of {tasks} were not sent, as {backend.title} takes none from "
            f"more than {age(endpoint.max_age)} ago. replay --shift now sends the traces of old "
            "work as if it had just ended, and --max-age sets another limit."
        )
        if backend is UNKNOWN and endpoint.signal == "metrics" and endpoint.read_back:
            backend = BACKENDS["prometheus"]
        if backend.refusing:
            delivery.say(f"{backend.losing} Raise both, and the next replay sends the rest.")
