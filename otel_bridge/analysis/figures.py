"""What a span counts for. Rows, metrics and a run's summary all ask here, so they agree.

None means that the log does not give a figure, which is not the same as zero.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from otel_bridge.analysis.fanout import dispatched_by
from otel_bridge.model import CORRECTION, MILLISECOND, Attributes, Event, Node

N = TypeVar("N", int, float)

# Beyond this a logged amount is damage, and a sum of such could overflow.
LARGEST = 10**12
WAIT = "agentic.wait.duration_ms"


def number(attributes: Attributes, key: str) -> float | None:
    value = attributes.get(key)
    if type(value) is int or type(value) is float:
        return value if 0 <= value < LARGEST else None
    return None


def whole(attributes: Attributes, key: str) -> int | None:
    value = number(attributes, key)
    return None if value is None else round(value)


def text(attributes: Attributes, key: str) -> str | None:
    value = attributes.get(key)
    return value if isinstance(value, str) and value else None


def texts(attributes: Attributes, key: str) -> list[str]:
    value = attributes.get(key)
    return value if isinstance(value, list) else []


def total_of(amounts: Iterable[N | None]) -> N | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


class Spending(NamedTuple):
    """Of one model call or of several. The four counts of tokens do not overlap."""

    calls: int = 0
    # How many of the calls may have had more output than their log says.
    lower_bounds: int = 0
    uncached: int | None = None
    cache_write: int | None = None
    cache_read: int | None = None
    output: int | None = None
    cost: float | None = None

    @property
    def input(self) -> int | None:
        if self.uncached is None:
            return None
        return self.uncached + (self.cache_write or 0) + (self.cache_read or 0)

    @property
    def tokens(self) -> int | None:
        return None if self.output is None else (self.input or 0) + self.output


def spending(call: Node) -> Spending:
    """Of a priced model call. A correction adds tokens to a call, and is none itself."""
    calls, usage = 0 if CORRECTION in call.attributes else 1, call.usage
    if not usage:
        return Spending(calls)
    lower = calls * usage.lower_bound
    if usage.input_unknown:
        return Spending(calls, lower, None, None, None, usage.output, call.cost)
    return Spending(
        calls, lower, usage.uncached, usage.cache_write, usage.cache_read, usage.output, call.cost
    )


def summed(parts: Sequence[Spending]) -> Spending:
    if len(parts) < 2:
        return parts[0] if parts else Spending()
    return Spending._make([total_of(c) if None in c else sum(c) for c in zip(*parts, strict=True)])


def or_zero(attributes: Attributes, key: str) -> float:
    return number(attributes, key) or 0


def waited(call: Node) -> int:
    """How much of a tool call's span, from its start, was a wait for a person."""
    if WAIT not in call.attributes:
        return 0
    return min(round(or_zero(call.attributes, WAIT) * MILLISECOND), call.end - call.start)


def duration(node: Node) -> int | None:
    """A tool's is without its wait for a person.

    None for work whose end or length is not logged, as it would pull a mean down.
    """
    took = node.end - node.start
    return None if node.incomplete or (node.estimated and not took) else took - waited(node)


def untimed(root: Node) -> bool:
    """Whether a task's length is only the milliseconds that keep a clockless log's lines apart.

    A span has a few lines at most, and no agent takes a real step in ten milliseconds.
    """
    return root.estimated and root.duration <= 10 * MILLISECOND * sum(1 for _ in root.walk())


def attempt(dispatch: Node) -> int | None:
    """Which try a dispatch was, where the log counts them. Some number only their retries."""
    logged = whole(dispatch.attributes, "agentic.dispatch.attempt")
    return 1 if logged is None and "agentic.factory.phase" in dispatch.attributes else logged


class Retries(NamedTuple):
    node: Node
    kind: Literal["dispatch", "stage", "task", "api"]
    # Zero where the log says that there were none.
    number: int


def retries(nodes: Sequence[Node]) -> Iterator[Retries]:
    """Given all nodes of one task, its root first. A retry that is told twice counts once."""
    told = False
    for node in nodes:
        if node.role == "dispatch":
            if (tried := attempt(node)) is not None:
                told = True
                yield Retries(node, "dispatch", int(tried > 1))
        elif node.role == "stage":
            logged = whole(node.attributes, "agentic.stage.retry_count")
            if logged is not None and not dispatched_by(node):
                told = True
                yield Retries(node, "stage", logged)
        if node.events and (api := [e.name for e in node.events].count("agentic.api_retry")):
            yield Retries(node, "api", api)
    logged = whole(nodes[0].attributes, "agentic.task.total_retries")
    if logged is not None and not told:
        yield Retries(nodes[0], "task", logged)


def decisions(events: Iterable[Event], *kinds: str) -> list[Event]:
    made = (event for event in events if event.name == "agentic.decision")
    return [event for event in made if event.attributes.get("agentic.decision.type") in kinds]


def fallbacks(events: Sequence[Event]) -> list[Event]:
    """Given all events of one task. A fallback may be logged as a row and as a decision too."""
    rows = [event for event in events if event.name == "agentic.fallback"]
    return rows or decisions(events, "fallback")
