"""How a caller follows and steers a run."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from time import time_ns


def _ignore(*_: object) -> None:
    """Nobody is listening."""


@dataclass(frozen=True, slots=True)
class Controls:
    # Given the bytes read so far, and the bytes to read in all.
    progress: Callable[[int, int], None] = _ignore
    # Called over and over while another run has a ledger or the history.
    waiting: Callable[[], None] = _ignore
    stop: threading.Event = field(default_factory=threading.Event)
    clock: Callable[[], int] = time_ns
