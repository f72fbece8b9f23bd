"""Runs the receiver on a thread of its own, for as long as `watch` does."""

import asyncio
import logging
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from hypercorn.asyncio import serve
from hypercorn.config import Config

from otel_bridge.errors import BridgeError
from otel_bridge.receiver.app import App
from otel_bridge.receiver.inbox import Inbox


def _config(listening: socket.socket) -> Config:
    config = Config()
    config.bind = [f"fd://{listening.detach()}"]
    config.include_server_header = False
    # At the end of a connection's quota, Hypercorn would drop the gRPC call that is under way.
    config.keep_alive_max_requests = 2**31
    config.errorlog = logging.Logger("receiver", logging.CRITICAL)
    return config


@contextmanager
def receiving(address: tuple[str, int], inbox: Inbox, note: Callable[[str], None]) -> Iterator[int]:
    """Yields the port. HTTP and gRPC share it."""
    host, port = address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listening = socket.create_server(address, family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise BridgeError(f"cannot listen on port {port} of {host}: {cause}") from error
    port, stop = listening.getsockname()[1], threading.Event()
    app, config = cast("Any", App(inbox, note)), _config(listening)

    async def stopped() -> None:
        await asyncio.to_thread(stop.wait)

    # Daemonic, so that a second Ctrl-C does not wait for it.
    running = serve(app, config, shutdown_trigger=stopped)
    thread = threading.Thread(target=asyncio.run, args=(running,), daemon=True)
    thread.start()
    try:
        yield port
    finally:
        stop.set()
        thread.join()
