"""Loopback ports that stay free until a test starts its server on them, or for ever.

The system hands out its own ports, from 32768 up, to whoever asks next, such as a test in another
process. So each process takes a block below those, and keeps it by holding the block's first port.
"""

import socket
from collections.abc import Iterator
from itertools import cycle, islice

_BLOCK = 200


def _binds(probe: socket.socket, port: int) -> bool:
    try:
        probe.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True


def _own_ports() -> Iterator[int]:
    with socket.socket() as claim:
        first = next(port for port in range(20000, 32600, _BLOCK) if _binds(claim, port))
        for port in cycle(range(first + 1, first + _BLOCK)):
            with socket.socket() as probe:
                free = _binds(probe, port)
            if free:
                yield port


_PORTS = _own_ports()


def free_ports(count: int) -> list[int]:
    return list(islice(_PORTS, count))


def free_port() -> int:
    return next(_PORTS)
