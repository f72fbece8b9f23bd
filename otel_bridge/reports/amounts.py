"""Sums that tell "nothing was logged" from zero."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct, field

from otel_bridge.history.facts import COST_UNITS, Fact
from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import CORRECTION, DAY, MILLISECOND, UNDATED, Attributes, Node
from otel_bridge.reports.document import Row

N = TypeVar("N", int, float)

# Beyond this a logged count is damage, and sums of such could overflow.
_LARGEST = 1e15


def number(attributes: Attributes, key: str) -> float | None:
    value = attributes.get(key)
    if type(value) is int or type(value) is float:
        return value if 0 <= value < _LARGEST else None
    return None


def whole(attributes: Attributes, key: str) -> int | None:
    value = number(attributes, key)
    return None if value is None else round(value)


def fraction(attributes: Attributes, key: str) -> float | None:
    """A rate that was logged either as a fraction or as a percentage."""
    value = number(attributes, key)
    return None if value is None or value > 100 else value / 100 if value > 1 else value


def text(attributes: Attributes, key: str) -> str | None:
    value = attributes.get(key)
    return value if isinstance(value, str) and value else None


def texts(attributes: Attributes, key: str) -> list[str]:
    value = attributes.get(key)
    return value if isinstance(value, list) else []


def flag(attributes: Attributes, key: str) -> bool | None:
    value = attributes.get(key)
    return value if isinstance(value, bool) else None


def plus(total: N | None, amount: N | None) -> N | None:
    return total if amount is None else amount if total is None else total + amount


def total_of(amounts: Iterable[N | None]) -> N | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None


def ratio(part: float | None, of: float | None) -> float | None:
    return round(part / of, 6) if part is not None and of else None


def ranked(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    """The commonest first. Ties go by name, so that the order of reading does not show."""
    return sorted(counts.items(), key=lambda item: (-item[1], item[0]))


def commonest(counts: Mapping[str, int], most: int = 3) -> list[str] | None:
    return [name for name, _ in ranked(counts)[:most]] or None


def dated(time: int) -> bool:
    return not UNDATED <= time < UNDATED + DAY


def stamp(time: int) -> str | None:
    return to_datetime(time).strftime("%Y-%m-%dT%H:%M:%SZ") if dated(time) else None


def milliseconds(node: Node) -> float | None:
    """A node's duration, unless it has none only because the log gives none."""
    unknown = not node.duration and (node.estimated or node.incomplete)
    return None if unknown else round(node.duration / MILLISECOND, 3)


class Mean(Struct):
    total: float = 0
    weight: float = 0

    def add(self, value: float | None, weight: float = 1) -> None:
        if value is not None:
            self.total += value * weight
            self.weight += weight

    @property
    def value(self) -> float | None:
        return ratio(self.total, self.weight)


class Spend(Struct):
    """The tokens and cost of some model calls."""

    calls: int = 0
    uncached: int | None = None
    cache_write: int | None = None
    cache_read: int | None = None
    output: int | None = None
    cost: float | None = None

    @classmethod
    def of(cls, calls: Fact) -> "Spend":
        tokens = calls.uncached, calls.cache_write, calls.cache_read, calls.output
        return cls(calls.number, *tokens, None if calls.cost is None else calls.cost / COST_UNITS)

    def add(self, calls: Sequence[Node]) -> None:
        self.calls += len([call for call in calls if CORRECTION not in call.attributes])
        self.cost = total_of([self.cost, *[call.cost for call in calls]])
        if usages := [call.usage for call in calls if call.usage]:
            self.output = sum([usage.output for usage in usages], self.output or 0)
        if known := [usage for usage in usages if not usage.input_unknown]:
            self.uncached = sum([usage.uncached for usage in known], self.uncached or 0)
            self.cache_write = sum([usage.cache_write for usage in known], self.cache_write or 0)
            self.cache_read = sum([usage.cache_read for usage in known], self.cache_read or 0)

    @property
    def input(self) -> int | None:
        return total_of((self.uncached, self.cache_write, self.cache_read))

    @property
    def tokens(self) -> int | None:
        return plus(self.input, self.output)

    def brief(self) -> Row:
        cost = None if self.cost is None else round(self.cost, 6)
        return {"tokens": self.tokens, "estimated_cost_usd": cost}

    def full(self) -> Row:
        return {
            "model_calls": self.calls or None,
            "input_tokens": self.input,
            "uncached_input_tokens": self.uncached,
            "cache_write_tokens": self.cache_write,
            "cache_read_tokens": self.cache_read,
            "output_tokens": self.output,
            "cache_share": ratio(self.cache_read, self.input),
            **self.brief(),
        }


class Results(Struct):
    """How some runs or calls ended, and how long they took."""

    outcomes: Counter[str] = field(default_factory=Counter)
    duration: Mean = field(default_factory=Mean)
    longest: float | None = None
    estimated: bool = False

    @classmethod
    def of(cls, fact: Fact) -> "Results":
        outcomes = Counter(
            success=fact.succeeded,
            failed=fact.failed,
            cancelled=fact.cancelled,
            skipped=fact.skipped,
        )
        outcomes["unknown"] = fact.number - outcomes.total()
        longest = fact.longest / 1000 if fact.timed else None
        return cls(outcomes, Mean(fact.duration / 1000, fact.timed), longest, bool(fact.estimated))

    def add(self, node: Node, timed: bool = True) -> None:
        self.outcomes[node.outcome] += 1
        # A run whose end is not logged would pull the mean down.
        if timed and not node.incomplete and (took := milliseconds(node)) is not None:
            self.duration.add(took)
            self.longest = max(self.longest or 0, took)
            self.estimated |= node.estimated

    @property
    def count(self) -> int:
        return self.outcomes.total()

    @property
    def judged(self) -> int:
        """Cancelled, skipped and unknown endings count neither for nor against."""
        good, bad = self.outcomes["success"], self.outcomes["failed"]
        # Some logs give an outcome only when it is bad, and every rate would be 100% failed.
        return 0 if not good and self.outcomes["unknown"] > bad else good + bad

    @property
    def failed(self) -> int | None:
        return self.outcomes["failed"] if self.count > self.outcomes["unknown"] else None

    @property
    def success_rate(self) -> float | None:
        return ratio(self.outcomes["success"], self.judged)

    def failures(self) -> Row:
        rate = ratio(self.failed, self.judged)
        return {"failed": self.failed, "unknown": self.outcomes["unknown"], "failure_rate": rate}

    def durations(self) -> Row:
        return {
            "total_duration_ms": round(self.duration.total, 3) if self.duration.weight else None,
            "mean_duration_ms": self.duration.value,
            "max_duration_ms": self.longest,
            "duration_estimated": self.estimated if self.duration.weight else None,
        }
