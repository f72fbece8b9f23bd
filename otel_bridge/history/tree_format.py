"""The stored form of a task: these structs by position, in MessagePack, in a zstd frame.

They are matched with the model's by field name, so the model's order does not matter. A field that
is added to the model is added here too: last, and with a default. None is ever moved or taken out.
"""

from msgspec import Struct

from otel_bridge.model import Attributes, Outcome, Role

# Goes up when the meaning of a stored field changes, so that older trees can be told apart.
VERSION = 1


class _Stored(Struct, array_like=True, gc=False):
    pass


class Usage(_Stored):
    uncached: int
    cache_read: int
    cache_write: int
    output: int
    cache_write_1h: int
    reasoning: int
    lower_bound: bool
    whole_run: bool
    tier: str
    region: str
    web_searches: int
    input_unknown: bool
    covered_by: tuple[bytes, int] | None = None


class Event(_Stored):
    name: str
    time: int
    attributes: Attributes
    key: str | None
    id: bytes


class Link(_Stored):
    task_key: str
    node_key: str
    relation: str
    trace_id: bytes
    span_id: bytes


class Node(_Stored):
    role: Role
    key: str
    name: str
    start: int
    end: int
    outcome: Outcome
    attributes: Attributes
    # Always empty: see Tree.
    children: list[None]
    events: list[Event]
    links: list[Link]
    usage: Usage | None
    error_type: str | None
    estimated: bool
    incomplete: bool
    id: bytes
    cost: float | None


class Task(_Stored):
    root: Node
    source: str
    service: str
    last_seen: int
    finished: bool
    closing: bool
    workflow: bool
    folder: str | None
    session: str | None
    run: str | None
    stand_in: bool
    trace_id: bytes
    parent_id: bytes
    resource: dict[str, str] | None
    folder_ids: bytes = b""


class Tree(_Stored):
    """It is flat, because trees outgrow the call stack."""

    task: Task
    # The nodes below the root, parents first, and how many children each has, from the root on.
    below: list[Node]
    counts: list[int]
    version: int = 1
