"""Where the money of each task and dispatch went: by kind of token, and by what filled the context.

Each model call pays again for all that came before it. So the opening prompt and each tool result
have a cost that grows with the number of calls after them.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple

from otel_bridge.analysis.figures import text
from otel_bridge.analysis.prices import PriceList, parts
from otel_bridge.analysis.runs import Run
from otel_bridge.model import Node
from otel_bridge.model.actions import label

TOTAL: Final = "agentic.cost.total_usd"
PARTS: Final = tuple(
    f"agentic.cost.{part}_usd" for part in ("input", "cache_write", "cache_read", "output", "fees")
)
OPENING: Final = "agentic.cost.opening_usd"
CARRIED: Final = "agentic.cost.carried_usd"
# A prompt that shrank by more is another conversation: one that was compacted or rewound.
SAME_CONVERSATION: Final = 0.9
_BANDS = ((10, "over_10"), (1, "1_to_10"), (0.1, "0.1_to_1"))
# Dense text has a token for about every two characters. More growth has some other cause.
_TOKENS_PER_CHAR, _FRAME_TOKENS = 0.5, 50
_LEAST, _MOST_NAMED = 0.001, 3


class _Step(NamedTuple):
    call: Node
    size: int
    read: int
    output: int
    # Dollars for a token that is read from the cache, and for any other.
    read_rate: float
    fresh_rate: float

    def cost_of_first(self, tokens: int) -> float:
        _, size, read, _, read_rate, fresh_rate = self
        if tokens <= read:
            return tokens * read_rate
        return read * read_rate + ((tokens if tokens < size else size) - read) * fresh_rate


def _priced(run: Run, prices: PriceList) -> tuple[list[tuple[float, ...]], list[_Step]]:
    """The parts of each of a run's own calls, and those that are steps of its conversation."""
    amounts: list[tuple[float, ...]] = []
    steps: list[_Step] = []
    for call in run.models:
        if not ((usage := call.usage) and call.cost):
            continue
        provider = text(call.attributes, "gen_ai.provider.name")
        if not (rates := prices.rates(call.name, usage, call.end, provider)):
            continue
        amounts.append(own := parts(usage, rates))
        aside = steps and call.start == steps[-1].call.start and call.end == steps[-1].call.end
        read, fresh = usage.cache_read, usage.uncached + usage.cache_write
        if read + fresh and not (usage.whole_run or aside):
            rate = (own[0] + own[1]) / (fresh or 1) / 1e6
            steps.append(_Step(call, read + fresh, read, usage.output, rates[1] / 1e6, rate))
    return amounts, steps


def _opening(steps: list[_Step]) -> float:
    tokens, dollars = steps[0].size, 0.0
    for step in steps:
        tokens = min(tokens, step.size)
        dollars += step.cost_of_first(tokens)
    return dollars


def _carry(tools: list[Node], steps: list[_Step]) -> list[tuple[float, Node]]:
    """Share out what the context grew by between two calls among the results that came then."""
    waiting = sorted(tools, key=lambda call: call.end)
    carried, later = [], 0.0
    for before, step in zip(steps[-2::-1], steps[:0:-1], strict=True):
        results = []
        while waiting and waiting[-1].end > before.call.start:
            call = waiting.pop()
            chars = call.attributes.get("agentic.tool.result_chars")
            if call.end <= step.call.end and isinstance(chars, int) and chars > 0:
                results.append((chars * _TOKENS_PER_CHAR + _FRAME_TOKENS, call))
        if step.size < before.size * SAME_CONVERSATION:
            later = 0.0
            continue
        if results and (grown := step.size - before.size - before.output) > 0:
            first = (step.cost_of_first(step.size) - step.cost_of_first(step.size - grown)) / grown
            rate = (first + later) * min(grown / sum([most for most, _ in results]), 1)
            carried += [(most * rate, call) for most, call in results if most * rate >= _LEAST]
        later += step.cost_of_first(before.size) / before.size
    return carried


def _note_parts(node: Node, sums: list[float], total: float) -> None:
    rounded = [round(amount / 1e6, 8) for amount in sums]
    # What rounding has left over goes to the largest, so that they add up.
    largest = rounded.index(max(rounded))
    rounded[largest] = round(rounded[largest] + total - sum(rounded), 8)
    node.attributes.update(zip(PARTS, rounded, strict=True))
    if node.role == "task":
        band = next((name for least, name in _BANDS if total >= least), "under_0.1")
        node.attributes["agentic.task.cost_band"] = band


def _note_context(run: Run, steps: list[_Step]) -> None:
    attributes = run.node.attributes
    attributes["agentic.context.opening_tokens"] = steps[0].size
    attributes["agentic.context.peak_tokens"] = max([step.size for step in steps])
    attributes[OPENING] = round(_opening(steps), 8)
    by_label: dict[str, list[float]] = {}
    for dollars, call in _carry(run.tools, steps):
        call.attributes[CARRIED] = round(dollars, 6)
        by_label.setdefault(label(call), []).append(dollars)
    ranked = sorted(((sum(own), len(own), name) for name, own in by_label.items()), reverse=True)
    named = [f"{name} x{count}: ${sum_:.2f}" for sum_, count, name in ranked if sum_ >= 0.01]
    if named:
        attributes["agentic.cost.costliest_results"] = named[:_MOST_NAMED]


def split_cost(runs: Sequence[Run], prices: PriceList) -> None:
    """The runs are given callers first, priced and rolled up."""
    below: dict[Run, list[float]] = {}
    for run in reversed(runs):
        total = run.node.attributes.get(TOTAL)
        if not isinstance(total, float):
            continue
        amounts, steps = _priced(run, prices)
        theirs = [below[child] for child in run.runs if child in below]
        below[run] = [*map(sum, zip((0.0,) * len(PARTS), *amounts, *theirs, strict=True))]
        _note_parts(run.node, below[run], total)
        if steps:
            _note_context(run, steps)
