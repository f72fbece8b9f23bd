"""Moves a task to another time, as a copy with ids of its own, and back again."""

from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import NamedTuple

from otel_bridge.model import SECOND, Node, Task

ORIGINAL_TIME, KEY = "otel_bridge.shift.original_time", "otel_bridge.shift.key"
_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)


def swapped(own: bytes, key: bytes) -> bytes:
    """An id's stand-in under a key, or the id again for a stand-in."""
    return (int.from_bytes(own) ^ int.from_bytes(key[: len(own)])).to_bytes(len(own))


def _move(node: Node, by: int, key: bytes) -> None:
    node.id, node.start, node.end = swapped(node.id, key), node.start + by, node.end + by
    for event in node.events:
        event.id, event.time = swapped(event.id, key), event.time + by
    for link in node.links:
        link.trace_id, link.span_id = swapped(link.trace_id, key), swapped(link.span_id, key)


class Shift(NamedTuple):
    """Brings work that ended at `end` to `now`. A backend takes nothing from before `oldest`."""

    end: int
    now: int
    oldest: int

    def apply(self, task: Task) -> bool:
        """Change a prepared task in place. One that would stay too old ends now by itself.

        Returns whether it is too long even so. The spans that hold its young ones are then cut to
        begin at `oldest`, so that those have their parents.
        """
        root = task.root
        end = self.end if root.start - self.end + self.now > self.oldest else root.end
        # Whole milliseconds, so that a log's times keep their precision.
        by = (self.now - end) // (SECOND // 1000) * (SECOND // 1000)
        key = blake2b(str(self.now).encode(), digest_size=16).digest()
        first = self.oldest - by
        too_long = root.start < first
        for node in reversed([*root.walk()]) if too_long else ():
            if node.start < first and (
                node is root or any(c.start >= first for c in node.children)
            ):
                node.start, node.events = first, [e for e in node.events if e.time >= first]
                node.attributes = node.attributes | {"otel_bridge.truncated": True}
        for node in root.walk():
            real = _EPOCH + node.start // 1000 * _MICROSECOND
            node.attributes = node.attributes | {
                ORIGINAL_TIME: f"{real:%Y-%m-%dT%H:%M:%S.%fZ}",
                KEY: key.hex(),
            }
            _move(node, by, key)
        # Under --parent the trace is the caller's.
        task.trace_id = task.trace_id if task.parent_id else swapped(task.trace_id, key)
        task.run = None
        return too_long


def restore(node: Node) -> bytes:
    """Give a shifted node its real id and times. Returns the key, or nothing for any other node.

    Raises ValueError.
    """
    if KEY not in node.attributes:
        return b""
    key = bytes.fromhex(str(node.attributes.pop(KEY)))
    real = datetime.fromisoformat(str(node.attributes.pop(ORIGINAL_TIME, "")))
    if len(key) != 16 or not real.tzinfo:
        raise ValueError(f"{KEY} or {ORIGINAL_TIME} was changed")
    _move(node, ((real - _EPOCH) // _MICROSECOND - node.start // 1000) * 1000, key)
    return key
