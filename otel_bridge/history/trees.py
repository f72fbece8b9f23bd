"""A task as it is stored: its tree in a few bytes, and what is asked of it without unpacking."""

import sys
from typing import NamedTuple

import msgspec

from otel_bridge.errors import DamagedHistoryError
from otel_bridge.model import Node, Task, ids

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# The task with its root, the other nodes in order, and how many children each node has. It is
# flat because trees outgrow the call stack.
_decode = msgspec.msgpack.Decoder(tuple[Task, list[Node], list[int]]).decode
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


def pack(task: Task, nodes: list[Node]) -> Packed:
    """Pack a redacted task, given all its nodes, parents first."""
    counts = [len(node.children) for node in nodes]
    parents = [(node, node.children) for node in nodes if node.children]
    for node, _ in parents:
        node.children = []
    data = _encode((task, nodes[1:], counts))
    for node, children in parents:
        node.children = children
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
        _COMPRESSOR.compress(data, zstd.ZstdCompressor.FLUSH_FRAME),
    )


def unpack(tree: bytes) -> Task:
    try:
        task, below, counts = _decode(zstd.decompress(tree))
    except (zstd.ZstdError, msgspec.DecodeError, TypeError) as error:
        raise DamagedHistoryError(f"a task in it cannot be read: {error}") from error
    # From the last node back, each finds its finished children on top of the stack.
    stack: list[Node] = []
    for node, count in zip(reversed([task.root, *below]), reversed(counts), strict=True):
        if count:
            node.children = stack[: -count - 1 : -1]
            del stack[-count:]
        stack.append(node)
    return task
