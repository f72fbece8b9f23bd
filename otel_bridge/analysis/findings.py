"""Time and money that a run lost, and risks that it took, each as an event with its evidence.

A finding stays on the same span as its task grows, so that its metric points count once.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Final, TypeAlias

from msgspec.structs import replace

from otel_bridge.analysis import hooks
from otel_bridge.analysis.costs import SAME_CONVERSATION
from otel_bridge.analysis.figures import or_zero, text, total_of, waited
from otel_bridge.analysis.listed import listing
from otel_bridge.analysis.prices import PriceList
from otel_bridge.analysis.runs import Run
from otel_bridge.analysis.time_split import INFERRED, own_tool_time, retries
from otel_bridge.model import MILLISECOND, SECOND, Attributes, Event, Node, Usage, Value
from otel_bridge.model.actions import ACTION, COMMAND, NEVER_ASKING, PERMISSION_MODE, TIMED, label
from otel_bridge.model.failures import CLASS, of_text

FINDING: Final = "agentic.finding"
KIND: Final = "agentic.finding.kind"
DOLLARS: Final = "agentic.finding.cost_usd"
DURATION: Final = "agentic.finding.duration_ms"

WASTE: Final = (
    *("loop", "cache_miss", "context_limit", "api_retries", "discarded_work"),
    *("slow_command", "slow_hook", "permission_wait", "slow_or_waiting"),
)
# Each with the attribute in which the reader left what it saw.
RISKS: Final = {
    "secret_seen": "agentic.secret.kinds",
    "sensitive_file": "agentic.tool.sensitive_file",
    "risky_command": "agentic.tool.risky_command",
}
_MARKS = frozenset(RISKS.values())

Finding: TypeAlias = tuple[Node, Event]

_LOOP = 3
_SLOW = 60 * SECOND
_SLOW_HOOKS_MS = 10_000
# A smaller miss is the usual drift of a cache's end, and costs about a cent.
_MISSED_TOKENS, _MISSED_SHARE = 5000, 0.25
_NEAR = 0.8
# Below this no model is near its limit, so the price list need not be asked.
_SMALL_CONTEXT = 25_000
# In characters. A smaller result is not what filled a context.
_LARGE_RESULT = 8000
_LINES = "agentic.tool.lines_added"
_LIMIT = "agentic.context.limit_tokens"


def _finding(
    node: Node, kind: str, dollars: float | None = None, time: int | None = None, **evidence: Value
) -> Finding:
    attributes: Attributes = {KIND: kind}
    if dollars is not None:
        attributes[DOLLARS] = round(max(dollars, 0.0), 8)
    if time is not None:
        attributes[DURATION] = time / MILLISECOND
    for name, value in evidence.items():
        if value:
            attributes[f"{FINDING}.{name}"] = value
    return node, Event(FINDING, node.end, attributes)


def _asked_by(run: Run, call: Node) -> Node | None:
    """The response that asked for a tool call."""
    return next((model for model in reversed(run.models) if model.start < call.start), None)


def loops(run: Run) -> Iterator[Finding]:
    """At stake are the repeats, and the responses that asked for them."""
    repeats: dict[str, list[Node]] = {}
    for call in run.tools:
        if call.outcome == "failed" and (first := call.attributes.get("agentic.tool.repeat_of")):
            repeats.setdefault(str(first), []).append(call)
    for first, calls in repeats.items():
        if len(calls) + 1 >= _LOOP:
            asking = list(filter(None, dict.fromkeys(_asked_by(run, call) for call in calls)))
            yield _finding(
                calls[_LOOP - 2],
                "loop",
                total_of(call.cost for call in asking),
                sum(node.duration for node in (*asking, *calls)),
                count=len(calls) + 1,
                cause=calls[0].attributes[CLASS],
                tool=calls[0].name,
                span_id=first,
            )


def _extra(call: Node, cheaper: Usage, prices: PriceList) -> float | None:
    cost = prices.cost(call.name, cheaper, call.end, text(call.attributes, "gen_ai.provider.name"))
    return None if cost is None or call.cost is None else call.cost - cost


def _pause(run: Run, start: int, end: int) -> str:
    """What filled the pause between two of a run's model calls."""
    calls = (call for call in run.tools if call.end > start and call.start < end)
    longest = max(calls, key=lambda call: call.duration, default=None)
    if longest is None or longest.duration * 2 < end - start:
        return "idle"
    return "person_wait" if waited(longest) * 2 > longest.duration else "slow_tool"


def _cache_miss(
    run: Run, call: Node, usage: Usage, missed: int, model: str, gap: int, prices: PriceList
) -> Finding:
    since, first = call.start - gap, "agentic.previous_call.model" in call.attributes
    if model != call.name:
        cause = "model_change"
    elif gap > (3600 if usage.cache_write_1h else 300) * SECOND:
        cause = "idle" if first else _pause(run, since, call.start)
    elif any(
        e.name == "agentic.compaction" and since <= e.time <= call.end for e in run.node.events
    ):
        cause = "compaction"
    elif first:
        cause = "new_prompt"
    else:
        loaded = any(t.name == "ToolSearch" and since <= t.end <= call.start for t in run.tools)
        cause = "tools_loaded" if loaded else "unknown"
    written = max(usage.cache_write - missed, 0)
    warm = replace(
        usage,
        uncached=usage.input - usage.cache_read - missed - written,
        cache_read=usage.cache_read + missed,
        cache_write=written,
        cache_write_1h=min(usage.cache_write_1h, written),
    )
    extra = _extra(call, warm, prices)
    return _finding(
        call, "cache_miss", extra, cause=cause, tokens=missed, gap_ms=gap // MILLISECOND
    )


def cache_misses(run: Run, prices: PriceList) -> Iterator[Finding]:
    """At stake is what the call cost beyond reading those tokens from the cache."""
    before, cached = None, 0
    for call in run.models:
        usage = call.usage
        if not usage or usage.whole_run or not (size := usage.input):
            continue
        if before is None:
            cached = int(or_zero(call.attributes, "agentic.previous_call.cached_tokens"))
        elif call.start == before.start and call.end == before.end:
            continue  # Billed along with that response, and no step of the conversation.
        if cached - usage.cache_read >= _MISSED_TOKENS and size >= cached * SAME_CONVERSATION:
            missed = min(cached, size) - usage.cache_read
            if missed >= max(_MISSED_TOKENS, cached * _MISSED_SHARE):
                if before:
                    model, gap = before.name, max(call.start - before.end, 0)
                else:
                    model = str(call.attributes.get("agentic.previous_call.model"))
                    gap = (
                        int(or_zero(call.attributes, "agentic.previous_call.gap_ms")) * MILLISECOND
                    )
                yield _cache_miss(run, call, usage, missed, model, gap, prices)
        before, cached = call, usage.cache_read + usage.cache_write


@lru_cache(maxsize=256)
def _listed_limit(model: str) -> int:
    window = int((listing(model, None) or {}).get("context_window") or 0)
    # Models with this window keep 128,000 tokens of it for their output.
    return 272_000 if window == 400_000 else window


def _near_limit(run: Run) -> list[tuple[Node, Usage, int]]:
    """The calls that were near the limit, each with that limit."""
    near, large = [], []
    for call in run.models:
        usage = call.usage
        if usage and (size := usage.input) > _SMALL_CONTEXT and not usage.whole_run:
            large.append((call, usage))
            logged = _LIMIT in call.attributes and int(or_zero(call.attributes, _LIMIT))
            if (limit := logged or _listed_limit(call.name)) * _NEAR <= size <= limit * 1.05:
                near.append((call, usage, limit))
    # An agent may run a model with less than its listed window, and compacts when that is full.
    for event in run.node.events if large else ():
        if not near and event.attributes.get("agentic.compaction.trigger") == "auto":
            earlier = [pair for pair in large if pair[0].end <= event.time]
            limit = max((usage.input for _, usage in earlier), default=0)
            near = [(call, usage, limit) for call, usage in earlier if usage.input >= limit * _NEAR]
    return near


def full_context(run: Run, prices: PriceList) -> Iterator[Finding]:
    """At stake is what the calls near the limit paid for the context above half of it."""
    if not (near := _near_limit(run)):
        return
    extras = []
    for call, usage, limit in near:
        over = usage.input - limit // 2
        read = min(over, usage.cache_read)
        lean = replace(usage, cache_read=usage.cache_read - read)
        lean.uncached = max(usage.uncached - (over - read), 0)
        extras.append(_extra(call, lean, prices))
    fullest, usage, limit = max(near, key=lambda entry: entry[1].input)
    results = ((or_zero(call.attributes, "agentic.tool.result_chars"), call) for call in run.tools)
    earlier = (pair for pair in results if pair[0] >= _LARGE_RESULT and pair[1].end <= fullest.end)
    chars, largest = max(earlier, key=lambda pair: pair[0], default=(0, None))
    dollars = None if None in extras else sum(filter(None, extras))
    node, event = _finding(near[0][0], "context_limit", dollars, tokens=usage.input)
    if usage.input == limit:
        event.attributes[f"{FINDING}.cause"] = "compaction"
    else:
        event.attributes[_LIMIT] = limit
    if largest:
        event.attributes[f"{FINDING}.tool"] = largest.name
        event.attributes[f"{FINDING}.span_id"] = largest.id.hex()
        event.attributes["agentic.tool.result_chars"] = int(chars)
    yield node, event


def api_retries(run: Run) -> Iterator[Finding]:
    if events := [event for event in run.node.events if event.name == "agentic.api_retry"]:
        last = events[-1].attributes
        kind = str(last.get("error.type", "")).replace("_", " ")
        cause = of_text(kind, last.get("http.response.status_code")) or "api_error"
        time = sum(end - start for start, end, _ in retries(run))
        yield _finding(run.node, "api_retries", None, time, count=len(events), cause=cause)


def discarded(run: Run) -> Iterator[Finding]:
    """Work of which the log shows that nothing was kept. An interrupted turn may have been."""
    paid = set()
    for call in run.tools:
        if call.outcome == "cancelled" and "agentic.tool.lines_discarded" in call.attributes:
            asking = _asked_by(run, call)
            if asking and asking not in paid:
                paid.add(asking)
                yield _finding(
                    call, "discarded_work", asking.cost, asking.duration, cause="cancelled_edit"
                )
    replaced = run.replaced if run.runs else ()
    for node in (child.node for child in run.runs if child.node.role == "dispatch"):
        dollars = or_zero(node.attributes, "agentic.cost.total_usd") or None
        broke = node.outcome == "failed" and node.attributes[CLASS] != "check_failed"
        stopped = broke or node.outcome == "cancelled"
        if node.id in replaced:
            if stopped or node.outcome == "failed" or _was_refused(run, node):
                cause = "failed_attempt" if stopped else "failed_check"
                yield _finding(node, "discarded_work", dollars, node.duration, cause=cause)
        elif stopped and dollars and not any(_LINES in n.attributes for n in node.walk()):
            yield _finding(node, "discarded_work", dollars, node.duration, cause="stopped_agent")


def _was_refused(run: Run, attempt: Node) -> bool:
    """Whether a check or a reviewer said no between an attempt's start and that of its retry."""
    others = [child.node for child in run.runs]
    retry = min(n.start for n in others if any(link.span_id == attempt.id for link in n.links))
    judges = (n for n in (*run.tools, *others, *attempt.children) if n.outcome == "failed")
    return any(
        attempt.start <= n.start <= retry
        and (n.role == "check" or n.attributes[CLASS] == "check_failed")
        for n in judges
    )


def slow_calls(run: Run) -> Iterator[Finding]:
    """Commands that ran long, and calls that waited long for permission."""
    slow = [call for call in run.tools if call.end - call.start >= _SLOW and not call.estimated]
    runs_any = any(call.attributes.get(ACTION) == "command" for call in slow)
    worked, reach = own_tool_time(run) if runs_any else {}, 0
    never_asks = run.task.attributes.get(PERMISSION_MODE) in NEVER_ASKING
    for call in slow:
        about, action = call.attributes, call.attributes.get(ACTION)
        # Calls that wait side by side cost the time once.
        until = call.start + waited(call)
        wait, reach = until - max(call.start, reach), max(until, reach)
        if wait >= _SLOW and action != "ask":
            cause = "guess" if INFERRED in about else "logged"
            yield _finding(call, "permission_wait", None, wait, cause=cause, tool=label(call))
        elif action == "command" and worked.get(call, 0) >= _SLOW and about.get(COMMAND) != "sleep":
            # Most logs do not show a permission prompt, which then looks like a slow command.
            timed = TIMED in about or about.get(CLASS) == "timeout"
            kind = "slow_command" if never_asks or timed else "slow_or_waiting"
            untimed = (
                e
                for e in call.events
                if e.name == hooks.HOOK and hooks.DURATION not in e.attributes
            )
            cause = "with_hooks" * (kind == "slow_command" and not timed and any(untimed))
            yield _finding(call, kind, None, worked[call], cause=cause, tool=label(call))


def slow_hooks(run: Run) -> Iterator[Finding]:
    """At stake is the time of all firings of one hook. Hooks on one event run side by side."""
    firings: dict[str, dict[tuple[Node, int], float]] = {}
    for node in (run.node, *run.tools):
        for event in node.events:
            if event.name == hooks.HOOK and (took := or_zero(event.attributes, hooks.DURATION)):
                times = firings.setdefault(str(event.attributes.get("agentic.hook.name")), {})
                when = node, 0 if node is not run.node else (event.time - node.start) // _SLOW
                times[when] = max(took, times.get(when, 0))
    for name, times in firings.items():
        total = sum(times.values())
        if max(total, 2 * max(times.values())) >= _SLOW_HOOKS_MS:
            time = int(total * MILLISECOND)
            yield _finding(run.node, "slow_hook", None, time, count=len(times), tool=name)


def at_stake(found: Sequence[Attributes]) -> tuple[float, float]:
    """The dollars and milliseconds of some findings."""
    return sum([or_zero(f, DOLLARS) for f in found]), sum([or_zero(f, DURATION) for f in found])


def risks(run: Run) -> Iterator[Finding]:
    for node in (run.node, *run.tools):
        if _MARKS.isdisjoint(node.attributes):
            continue
        tool = "" if node is run.node else label(node)
        for kind, mark in RISKS.items():
            # A file that could not be opened was not seen. A command that was tried is a risk.
            if kind == "sensitive_file" and node.outcome in ("failed", "cancelled"):
                continue
            seen = node.attributes.get(mark, [])
            for cause in seen if isinstance(seen, list) else [seen]:
                yield _finding(node, kind, cause=cause, tool=tool)
