"""How a caller follows and steers a run."""

import threading
from collections.abc import Callable
from time import time_ns

from msgspec import Struct, field


def _ignore(*_: object) -> None:
    """Nobody is listening."""


class Controls(Struct, frozen=True):
    # Given the bytes read so far, and the bytes to read in all.
    progress: Callable[[int, int], None] = _ignore
    # Called over and over while another run has a ledger or the history.
    waiting: Callable[[], None] = _ignore
    stop: threading.Event = field(default_factory=threading.Event)
    clock: Callable[[], int] = time_ns
