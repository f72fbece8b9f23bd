"""What agents did, as trees of work. Knows no vendor and no OTLP.

Times are nanoseconds since the Unix epoch. Attribute names are those of the attribute table.

A new field is also added to history/tree_format.py, which has the form in which tasks are stored.
"""

from collections.abc import Iterator
from typing import Final, Literal, TypeAlias

from msgspec import Struct

Role: TypeAlias = Literal[
    "session", "task", "stage", "dispatch", "model_call", "tool_call", "check"
]
# No log says "running": only a question that is asked while a task is at work finds it so.
Outcome: TypeAlias = Literal["success", "failed", "cancelled", "skipped", "unknown", "running"]
Content: TypeAlias = Literal["none", "audit", "full"]
Value: TypeAlias = str | bool | int | float | list[str]
Attributes: TypeAlias = dict[str, Value]

MILLISECOND: Final = 1_000_000
SECOND: Final = 1_000_000_000
DAY: Final = 86_400 * SECOND
# Where work goes when its log has no date at all: 2000-01-01, which nobody takes for real.
UNDATED: Final = 946_684_800 * SECOND
# Marks a node that is no call of its own, but holds further tokens of the call above it.
CORRECTION: Final = "otel_bridge.usage.correction"


class Usage(Struct, gc=False, array_like=True):
    """The tokens of one model call. The first four counts do not overlap."""

    uncached: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    cache_write_1h: int = 0  # part of cache_write
    reasoning: int = 0  # part of output
    lower_bound: bool = False
    # The log gives these counts for a whole run, and not for this call alone.
    whole_run: bool = False
    # What changes the price: a service tier such as "fast" or "priority", a region such as "us",
    # and searches that the provider ran and charges for.
    tier: str = ""
    region: str = ""
    web_searches: int = 0
    # The log gives only the output of this call.
    input_unknown: bool = False
    # For a call that a run's total covers: the span ids of the call which carries what the others
    # do not account for, and that call's tokens. A destination that got more for it has these too.
    covered_by: tuple[bytes, int] | None = None

    @property
    def input(self) -> int:
        return self.uncached + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.input + self.output


class Event(Struct, array_like=True):
    """An instant on a node. With a `key`, it is exported once however many tasks hold it."""

    name: str
    time: int
    attributes: Attributes = {}
    key: str | None = None
    # Set by `identify`.
    id: bytes = b""


class Link(Struct, array_like=True):
    """Points at a node by the key of its task's root and its own key."""

    task_key: str
    node_key: str
    relation: Literal["retry_of", "subtask_of", "done_by", "run_of", "dispatched"]
    # Set by `identify`.
    trace_id: bytes = b""
    span_id: bytes = b""


class Node(Struct, eq=False, array_like=True):
    """One piece of work, which becomes one span."""

    role: Role
    # The records' own identity, unique among all logs. The span id is its hash, so it is stored
    # data: a released recipe never changes.
    key: str
    # The agent, pipeline, stage id, model, tool or check.
    name: str
    start: int
    end: int
    outcome: Outcome = "success"
    attributes: Attributes = {}
    children: list["Node"] = []
    events: list[Event] = []
    links: list[Link] = []
    usage: Usage | None = None
    # A short class of failure such as "timeout", never free text.
    error_type: str | None = None
    estimated: bool = False
    incomplete: bool = False
    # Set by `identify`.
    id: bytes = b""
    # Worked out whenever the task is read, so that a corrected price corrects the past.
    cost: float | None = None

    @property
    def duration(self) -> int:
        return self.end - self.start

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, parents first. Trees outgrow the call stack."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            if node.children:
                stack.extend(reversed(node.children))


class Task(Struct, eq=False, array_like=True):
    """A tree of work, which becomes one trace."""

    root: Node
    source: str
    # The program that did the work: the resource's service.name.
    service: str
    # The time of the task's newest record, which --settle is measured from. A log with no clock
    # gives 0, and the time at which its file last changed is taken.
    last_seen: int
    # The log itself says that the task is over.
    finished: bool = False
    # Finished, but closing records may still follow within moments.
    closing: bool = False
    # The root names a pipeline of agents, not one agent.
    workflow: bool = False
    # The working folder, as logged. Only its last part leaves below --content full.
    folder: str | None = None
    session: str | None = None
    # Tasks with the same `run` tell of the same work, from logs that share no ids. A stand-in is
    # the poorer account, such as a stream beside a transcript, and gives way to the other.
    run: str | None = None
    stand_in: bool = False
    # Set by `identify`.
    trace_id: bytes = b""
    # The span that the root hangs under, where that is not part of this task.
    parent_id: bytes = b""
    # Whose work it is, for a task that was read from another machine's OTLP.
    resource: dict[str, str] | None = None
    # Hashes of `folder` and of each folder above it, which are stored where the path is not.
    folder_ids: bytes = b""

    @property
    def undated(self) -> bool:
        return UNDATED <= self.root.start < UNDATED + DAY
