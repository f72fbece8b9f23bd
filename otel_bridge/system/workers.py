"""Worker processes. Results come back in the order asked, so their number changes nothing."""

import gc
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from otel_bridge.errors import BridgeError

if TYPE_CHECKING:
    from concurrent.futures import Future, ProcessPoolExecutor

T = TypeVar("T")
R = TypeVar("R")


def _end_with_parent() -> None:
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _begin() -> None:
    # The parent hears Ctrl-C and ends us; after kill -9 nobody would.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # Reading makes millions of small objects and few cycles, so collect less often.
    gc.freeze()
    gc.set_threshold(50_000, 5, 5)


def can_fork() -> bool:
    """Forking saves each worker its imports, but is safe only on Linux and before any thread."""
    # Threads that libraries such as gRPC start in C count too, and only the system sees those.
    return sys.platform == "linux" and len(list(Path("/proc/self/task").glob("*"))) == 1


def chunks(things: Iterable[T], weight: Callable[[T], float]) -> Iterator[list[T]]:
    """Gather things into jobs that each weigh about 1."""
    job: list[T] = []
    total = 0.0
    for thing in things:
        job.append(thing)
        total += weight(thing)
        if total >= 1:
            yield job
            job, total = [], 0.0
    if job:
        yield job


class Workers:
    """Runs jobs in this process until `start` is called."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs
        self._pool: ProcessPoolExecutor | None = None

    def start(self) -> None:
        if self._pool or self._jobs < 2:
            return
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        context = multiprocessing.get_context("fork" if can_fork() else "spawn")
        try:
            self._pool = ProcessPoolExecutor(self._jobs, context, _begin)
            # The first job is what forks, and it must come before the senders' threads.
            self._pool.submit(int)
        except (OSError, NotImplementedError):
            # Some sandboxes have no semaphores, or no processes to spare.
            self._pool, self._jobs = None, 1

    def ahead(self, work: Callable[[], object]) -> None:
        """Have one worker, if there is any, do now what each would otherwise do later."""
        if self._pool:
            from concurrent.futures import BrokenExecutor

            # The next `map` reports that.
            with suppress(BrokenExecutor):
                self._pool.submit(work)

    def map(self, work: Callable[[T], R], jobs: Iterable[T]) -> Iterator[R]:
        """Like `map`, with few enough results waiting that memory stays flat."""
        if self._pool is None:
            return map(work, jobs)
        return self._shared(self._pool, work, jobs)

    def _shared(
        self, pool: "ProcessPoolExecutor", work: Callable[[T], R], jobs: Iterable[T]
    ) -> Iterator[R]:
        from concurrent.futures import BrokenExecutor

        waiting: deque[Future[R]] = deque()
        try:
            for job in jobs:
                waiting.append(pool.submit(work, job))
                if len(waiting) > 2 * self._jobs:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        except BrokenExecutor as error:
            raise BridgeError("a worker process died. Run again, or use --jobs 1.") from error

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None
