"""What reports add up. Facts can be summed, and their sum is again a fact."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

K = TypeVar("K", bound=Hashable)

# Costs are whole numbers of this part of a dollar, so that no sum depends on its order.
COST_UNITS = 10**10
_MOST_UNSUMMED = 128


class Fact(Struct, array_like=True, gc=False):
    """A task, a call or a use of something, or several of them. None is "not recorded".

    The SQL views read stored facts by position, so a new order of fields needs new views.
    """

    time: int
    # task, model, tools, subagents, skills, mcp_servers, commands or hooks.
    kind: str
    # Of the model, the tool and so on. A task has its source's.
    name: str
    agent: str | None = None
    model: str | None = None
    # The class of a failure, or what a hook fired on.
    detail: str | None = None
    # From here to `cost`, fields are summed.
    number: int = 1
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    skipped: int = 0
    # How many have a duration, its total in microseconds, and how many of those are guesses.
    timed: int = 0
    duration: int = 0
    estimated: int = 0
    # How many are the first use of this name in their task.
    tasks: int = 0
    # How many are from a log that would have told of tool calls.
    tools_logged: int = 0
    metered: int = 0
    lower_bound: int = 0
    output_only: int = 0
    # Tasks whose times are all made up, as their log has no clock. They are in no median.
    clockless: int = 0
    retries: int | None = None
    estimated_tokens: int | None = None
    lines_added: int | None = None
    blocked: int | None = None
    uncached: int | None = None
    cache_write: int | None = None
    cache_read: int | None = None
    output: int | None = None
    cost: int | None = None
    # Only a sum has the rest: its last time, its longest duration, and each task's duration.
    latest: int = 0
    longest: int = 0
    durations: Sequence[int] = ()


class Place(NamedTuple):
    """Where a task was done, and by whom."""

    source: str
    service: str
    project: str | None
    repo: str | None
    branch: str | None
    # As JSON. None for the user's own work.
    resource: str | None
    session: str | None = None


class Headline(NamedTuple):
    """What tasks are ranked by, and tied to pull requests by."""

    span_id: bytes
    start: int
    end: int
    duration_ms: float | None
    outcome: str
    errors: int | None
    tokens: int | None
    cost: float | None
    # With spaces between.
    commits: str | None
    pull_requests: str | None


FIELDS = Fact.__struct_fields__
_SUMMED, _OPTIONAL, _OF_SUMS = map(FIELDS.index, ("number", "retries", "latest"))
NOTHING = Fact(0, "", "", number=0)


def _total(column: Sequence[int | None]) -> int | None:
    return sum(filter(None, column)) if column.count(None) < len(column) else None


def summed(facts: Sequence[Fact]) -> Fact:
    """The sum, under the names of the first fact."""
    if not facts:
        return NOTHING
    columns: list[Any] = list(zip(*map(astuple, facts), strict=True))
    durations: list[int] = []
    latest = max([fact.latest or fact.time for fact in facts])
    longest = max([fact.longest or fact.duration for fact in facts])
    for fact in facts:
        if fact.latest:
            durations += fact.durations
        elif fact.kind == "task" and fact.timed and not fact.clockless:
            durations.append(fact.duration)
    values: list[Any] = [
        min(columns[0]),
        *astuple(facts[0])[1:_SUMMED],
        *map(sum, columns[_SUMMED:_OPTIONAL]),
        *map(_total, columns[_OPTIONAL:_OF_SUMS]),
        *(latest, longest, durations),
    ]
    return Fact(*values)


class Sums(Generic[K]):
    """A running sum for each key."""

    def __init__(self) -> None:
        self._facts: defaultdict[K, list[Fact]] = defaultdict(list)

    def add(self, key: K, fact: Fact) -> None:
        facts = self._facts[key]
        facts.append(fact)
        # Summing many at once is far quicker than one by one.
        if len(facts) > _MOST_UNSUMMED:
            facts[:] = [summed(facts)]

    def items(self) -> Iterator[tuple[K, Fact]]:
        for key, facts in self._facts.items():
            if len(facts) > 1 or not facts[0].latest:
                facts[:] = [summed(facts)]
            yield key, facts[0]

    def values(self) -> list[Fact]:
        return [fact for _, fact in self.items()]
