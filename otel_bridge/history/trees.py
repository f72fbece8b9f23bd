"""A task as it is stored: its tree in a few bytes, and what is asked of it without unpacking."""

import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec

from otel_bridge.errors import DamagedHistoryError, NewerHistoryError
from otel_bridge.history import tree_format as stored
from otel_bridge.model import Event, Link, Node, Task, Usage, ids

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

T = TypeVar("T")
_decode = msgspec.msgpack.Decoder(stored.Tree).decode
_encode = msgspec.msgpack.Encoder().encode
_COMPRESSOR = zstd.ZstdCompressor(
    options={
        zstd.CompressionParameter.compression_level: 1,
        zstd.CompressionParameter.checksum_flag: 1,
    }
)


class Packed(NamedTuple):
    """These are columns of the history, in its order."""

    trace_id: bytes
    source: str
    session: str | None
    project: str | None
    start: int
    end: int
    last_seen: int
    finished: bool
    closing: bool
    run: str | None
    stand_in: bool
    # Of its spans and events, end to end. The root's is first.
    ids: bytes
    tree: bytes


COLUMNS = ", ".join(Packed._fields)


def _copier(*kinds: Any) -> Callable[[Any, list[Any]], tuple[Any, list[Any]]]:
    """Copies a task and the nodes below its root into other classes, field by field by name."""
    task, node, usage, event, link = kinds
    of_task, of_node, of_usage, of_event, of_link = (
        attrgetter(*kind.__struct_fields__) for kind in kinds
    )

    def copy(original: Any, below: list[Any]) -> tuple[Any, list[Any]]:
        nodes = [node(*values) for values in map(of_node, (original.root, *below))]
        for one in nodes:
            if one.children:
                one.children = []
            if one.usage:
                one.usage = usage(*of_usage(one.usage))
            if one.events:
                one.events = [event(*values) for values in map(of_event, one.events)]
            if one.links:
                one.links = [link(*values) for values in map(of_link, one.links)]
        copied = task(*of_task(original))
        copied.root = nodes[0]
        return copied, nodes[1:]

    return copy


_to_stored = _copier(stored.Task, stored.Node, stored.Usage, stored.Event, stored.Link)
_to_model: Callable[..., tuple[Task, list[Node]]] = _copier(Task, Node, Usage, Event, Link)


def compress(value: object) -> bytes:
    """With a checksum."""
    return _COMPRESSOR.compress(_encode(value), zstd.ZstdCompressor.FLUSH_FRAME)


def decompress(data: bytes, decode: Callable[[bytes], T]) -> T:
    try:
        return decode(zstd.decompress(data))
    except (zstd.ZstdError, msgspec.DecodeError, TypeError) as error:
        raise DamagedHistoryError(f"the history is damaged: {error}") from error


def pack(task: Task, nodes: list[Node] | None = None) -> Packed:
    """Pack a redacted task. `nodes` are all of its own, parents first, if those are at hand."""
    nodes = nodes or [*task.root.walk()]
    counts = [len(node.children) for node in nodes]
    project = task.root.attributes.get("agentic.project")
    return Packed(
        task.trace_id,
        task.source,
        task.session,
        None if project is None else str(project),
        task.root.start,
        max([node.end for node in nodes]),
        task.last_seen,
        task.finished,
        task.closing,
        task.run,
        task.stand_in,
        ids.held_by(nodes),
        compress([*_to_stored(task, nodes[1:]), counts, stored.VERSION]),
    )


def unpack(data: bytes) -> Task:
    tree = decompress(data, _decode)
    if tree.version > stored.VERSION:
        raise NewerHistoryError("a task in the history is from a newer otel-bridge")

    task, below = _to_model(tree.task, tree.below)
    # From the last node back, each finds its finished children on top of the stack.
    stack: list[Node] = []
    for node, count in zip(reversed([task.root, *below]), reversed(tree.counts), strict=True):
        if count:
            node.children = stack[: -count - 1 : -1]
            del stack[-count:]
        stack.append(node)
    return task
