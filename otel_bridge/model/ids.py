"""Trace and span ids. They are stored data, so these recipes never change."""

import posixpath
from functools import lru_cache
from hashlib import blake2b
from itertools import accumulate
from struct import unpack

from otel_bridge.model import Node, Task

_SPAN_HASH = blake2b(digest_size=8)


def trace_id(root_key: str) -> bytes:
    return blake2b(root_key.encode(errors="replace"), digest_size=16, person=b"trace").digest()


def span_id(key: str) -> bytes:
    # Copying a prepared hash is twice as quick as making one.
    digest = _SPAN_HASH.copy()
    digest.update(key.encode("utf-8", "replace"))
    return digest.digest()


def number(own: bytes) -> int:
    """An id as SQLite's signed integer."""
    return int.from_bytes(own, signed=True)


def numbers(joined: bytes) -> tuple[int, ...]:
    """The same for ids that stand end to end."""
    return unpack(f">{len(joined) // 8}q", joined)


def fingerprint(text: str) -> int:
    """A hash by which a store knows a path or a key without holding it."""
    return number(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest())


@lru_cache(maxsize=256)
def folder_ids(folder: str) -> bytes:
    """A hash for each folder on the way down to this one, end to end.

    Letter case and the kind of slash are ignored, as they are on Windows and macOS. A path that
    does not start at the top could be anywhere, and gets none.
    """
    path = folder[:4096].replace("\\", "/").casefold()
    if not path.startswith("/") and path[1:3] not in (":", ":/"):
        return b""
    parts = posixpath.normpath(path).strip("/").split("/")
    return b"".join(map(span_id, accumulate(parts, "{}/{}".format)))


def identify(task: Task) -> list[Node]:
    """Give ids to all in a task that has none yet, and return its nodes, parents first."""
    task.trace_id = task.trace_id or trace_id(task.root.key)
    nodes = list(task.root.walk())
    for node in nodes:
        node.id = node.id or span_id(node.key)
        if node.events:
            _identify_events(node)
        for link in node.links:
            link.trace_id = link.trace_id or trace_id(link.task_key)
            link.span_id = link.span_id or span_id(link.node_key)
    return nodes


def _identify_events(node: Node) -> None:
    seen: dict[str, int] = {}
    for event in node.events:
        seen[event.name] = seen.get(event.name, 0) + (not event.key)
        place = f"{node.key or node.id.hex()}#{event.name}#{seen[event.name]}"
        event.id = event.id or span_id(event.key or place)


def held_by(nodes: list[Node]) -> bytes:
    """The ids of some nodes and then of their events, end to end."""
    events = [event.id for node in nodes if node.events for event in node.events]
    return b"".join([node.id for node in nodes] + events)
