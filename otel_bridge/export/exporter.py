"""What all exporters share: gathering items into batches, and an account of what became of them.

Each step is safe to die at. Data are sent or stored first and recorded second, so a killed run
repeats what was in flight and loses nothing.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from otel_bridge.backends.table import UNKNOWN, Backend
from otel_bridge.export.ledger import Ledger, State
from otel_bridge.export.writers import with_writer
from otel_bridge.model import SECOND
from otel_bridge.otlp.batch import Batch, Item
from otel_bridge.otlp.signals import Encoding, Signal

# Below the 1 MiB line of the Collector's file receiver, and so below every server's default limit.
MAX_BYTES = 1_000_000
_MAX_MESSAGES = 10
# The most seconds that data are given to reach a backend before they pass its limit.
_UNDER_WAY = 300


@dataclass(slots=True)
class Delivery:
    """What became of one signal's records at one destination."""

    signal: str
    destination: str
    delivered: int = 0
    # Waiting on disk for the endpoint.
    kept: int = 0
    rejected: int = 0
    # Neither sent nor stored. The ledger does not have them, so the next run tries again.
    lost: int = 0
    # Of those delivered, how many came from the fallback.
    drained: int = 0
    unreachable: bool = False
    unsupported: bool = False
    failed: bool = False
    messages: list[str] = field(default_factory=list)
    # Files of refused data, from this run or an earlier one, that are still set aside.
    refused_files: int = 0
    # Tasks that were not sent because of their age: met in this run, and in earlier ones.
    too_old: int = 0
    too_old_before: int = 0
    # The backend shows the oldest and the newest of what this run delivered.
    verified: bool = False

    def say(self, message: str) -> None:
        if message not in self.messages and len(self.messages) < _MAX_MESSAGES:
            self.messages.append(message)


class Exporter:
    """Gathers items into batches bounded by bytes. By itself it sends nothing: a dry run."""

    # Where the records end up, which decides their form, and the age past which it drops them.
    backend: Backend = UNKNOWN
    max_age: float | None = None
    # Part of what tells this sender's delta points from another's.
    state_dir = ""

    def __init__(
        self, signal: Signal, encoding: Encoding, ledger: Ledger, delivery: Delivery
    ) -> None:
        self.signal, self.encoding, self.ledger, self.delivery = signal, encoding, ledger, delivery
        self._items: list[Item] = []
        self._size = 0

    @property
    def complete(self) -> bool:
        """The ledger has all that was added."""
        return not self.delivery.lost and not self.delivery.unsupported

    @property
    def oldest(self) -> int:
        """The earliest time that the backend will still take when the data reach it."""
        now, limit = time.time_ns(), self.max_age or math.inf
        return now - int(min((limit - min(limit / 60, _UNDER_WAY)) * SECOND, now))

    def pass_over(self, item: Item, counts: bool = True) -> bool:
        """Note ids as too old. Returns whether this is the first run to find that."""
        states = self.ledger.states(item.ids)
        if all(states.get(key) == State.TOO_OLD for key in item.ids):
            return False
        # What the backend has, or the fallback holds, keeps its state.
        new = [key for key in item.ids if states.get(key, State.OWED) == State.OWED]
        self.ledger.record([Item.of_ids(new, item.owner)], State.TOO_OLD)
        self.delivery.too_old += counts
        return True

    def _ship(self, batch: Batch) -> None:
        """Send or store a batch."""

    def add(self, items: Iterable[Item]) -> None:
        for item in items:
            if item.period and self._size + item.size > MAX_BYTES:
                self._end_batch()
            self._add(with_writer(item, self.ledger, self.state_dir))

    def _add(self, item: Item) -> None:
        size = item.size
        if size > MAX_BYTES and len(item.records) > 1:
            first, second = item.split(len(item.records) // 2)
            self._add(first)
            if not item.paired:
                # The ids go with the second part, and are noted only once the first is safe.
                self.flush()
            self._add(second)
            return
        if self._size + size > MAX_BYTES:
            self._end_batch()
        self._items.append(item)
        self._size += size

    def _end_batch(self) -> None:
        if self._items:
            batch = Batch(self.signal, self.encoding, self._items)
            self._items, self._size = [], 0
            self._ship(batch)

    def flush(self) -> None:
        self._end_batch()
