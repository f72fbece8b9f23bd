"""Why a task was slow, costly or failed, in plain words."""

from collections import Counter
from collections.abc import Iterator

from otel_bridge.analysis.findings import DOLLARS, DURATION, FINDING, KIND
from otel_bridge.analysis.time_split import INFERRED, PARTS, WAIT, number
from otel_bridge.model import MILLISECOND, Attributes, Node
from otel_bridge.model.failures import CLASS
from otel_bridge.reports.words import compact, counted, duration, plain, shown

_PARTS = {
    "model": "in the model",
    "tools": "in tools",
    "person": "waiting for a person",
    "retry": "on retries",
    "other": "not accounted for",
}
_MOST = 3
_SMALLER_CONTEXT = "Start a new session sooner. Trim large results, or leave them to a subagent."
# What happened and what to do about it, by a finding's kind and cause. "" stands for any cause.
_WORDS = {
    ("loop", ""): (
        "The same {tool} call failed {count} times ({cause})",
        "Read the first failure. Mend the tool, or give the right way in the agent's instructions.",
    ),
    ("cache_miss", ""): (
        "{tokens} cached tokens were paid for again, and the log does not say why",
        "Look for a tool list or system prompt that changes, or a gateway that moves requests.",
    ),
    ("cache_miss", "idle"): (
        "{tokens} cached tokens were paid for again after a pause of {gap}",
        "After a break, start a new session, or use a cache that lives longer.",
    ),
    ("cache_miss", "person_wait"): (
        "{tokens} cached tokens were paid for again after {gap} of waiting for a person",
        "Allow safe tools in advance, or have the agent notify you when it asks.",
    ),
    ("cache_miss", "slow_tool"): (
        "{tokens} cached tokens were paid for again after a tool ran for {gap}",
        "Run long commands in the background, or use a cache that lives longer.",
    ),
    ("cache_miss", "model_change"): (
        "{tokens} cached tokens were paid for again after a change of model",
        "Each model has its own cache, so change models between sessions.",
    ),
    ("cache_miss", "compaction"): (
        "{tokens} cached tokens were paid for again after a compaction",
        "Start a new session for new work, so that less needs compacting.",
    ),
    ("cache_miss", "new_prompt"): (
        "{tokens} cached tokens were paid for again at a new prompt, {gap} after the last call",
        "Look for something early in the prompt that changes each turn, such as a time or a mode.",
    ),
    ("context_limit", ""): (
        "The context reached {tokens} tokens, near its limit of {limit}{largest}",
        _SMALLER_CONTEXT,
    ),
    ("context_limit", "compaction"): (
        "The context reached {tokens} tokens, and the agent had to compact it{largest}",
        _SMALLER_CONTEXT,
    ),
    ("api_retries", ""): (
        "API requests were retried {count} time{s} ({cause})",
        "Check the provider's status, and the network or gateway on the way to it.",
    ),
    ("api_retries", "rate_limit"): (
        "API requests were retried {count} time{s} at a rate limit",
        "Run fewer agents at once, or have the limit raised.",
    ),
    ("discarded_work", "cancelled_edit"): (
        "An edit was written, and then declined or interrupted",
        "Agree on a plan before the agent writes.",
    ),
    ("discarded_work", "failed_attempt"): (
        "An agent's attempt failed, and the work was done again",
        "Mend what failed it, such as too short a timeout or too large a job.",
    ),
    ("discarded_work", ""): (
        "A subagent failed or was stopped before it answered",
        "Give subagents smaller jobs, so that less is lost with one.",
    ),
}


def is_known(finding: Attributes) -> bool:
    """A plug-in may log anything under the event's name."""
    return (str(finding.get(KIND)), "") in _WORDS


def findings_in(root: Node) -> list[tuple[Node, Attributes]]:
    """The findings of a prepared task, those with most at stake first."""
    found = [(n, e.attributes) for n in root.walk() for e in n.events if e.name == FINDING]
    found = [(node, about) for node, about in found if is_known(about)]
    return sorted(found, key=lambda f: (-number(f[1], DOLLARS), -number(f[1], DURATION)))


def in_words(finding: Attributes) -> tuple[str, str]:
    """What happened, and what to do about it."""
    kind, cause = str(finding[KIND]), str(finding.get(f"{FINDING}.cause", ""))
    what, advice = _WORDS.get((kind, cause)) or _WORDS[kind, ""]
    tool, count = finding.get(f"{FINDING}.tool"), finding.get(f"{FINDING}.count")
    chars = compact(number(finding, "agentic.tool.result_chars"))
    return what.format(
        tool=tool,
        count=count,
        s="" if count == 1 else "s",
        cause=cause,
        tokens=compact(number(finding, f"{FINDING}.tokens")),
        gap=duration(number(finding, f"{FINDING}.gap_ms")),
        limit=compact(number(finding, "agentic.context.limit_tokens")),
        largest=f"; a {tool} result of {chars} characters added most" if tool else "",
    ), advice


def _time(tasks: list[Node]) -> Iterator[str]:
    parts = {p: sum(number(t.attributes, f"agentic.time.{p}_ms") for t in tasks) for p in PARTS}
    # Where the log has no clock, or no calls, there is nothing to tell.
    if (whole := sum(parts.values())) >= 100 and parts["other"] < whole:
        largest = sorted(parts, key=lambda part: -parts[part])
        told = [f"{duration(parts[p])} {_PARTS[p]}" for p in largest if parts[p] >= whole / 200]
        yield f"It took {duration(whole)}: {', '.join(told)}."


def _waits(nodes: list[Node], took: int) -> Iterator[str]:
    """The calls that took a good part of the time, and whether they were at work."""
    calls = [n for n in nodes if n.role in ("tool_call", "check") and not n.children]
    calls = [n for n in calls if n.duration >= max(took / 10, 10_000 * MILLISECOND)]
    verdicts: dict[str, list[str]] = {}
    for call in sorted(calls, key=lambda call: -call.duration)[:_MOST]:
        if number(call.attributes, WAIT) * MILLISECOND * 2 < call.duration:
            verdict = "Slowest tools: {}."
        elif INFERRED in call.attributes:
            verdict = "{} most likely sat at a permission prompt (a guess)."
        else:
            verdict = "{} waited for a person."
        verdicts.setdefault(verdict, []).append(
            f"{call.name} ({duration(call.duration / MILLISECOND)})"
        )
    yield from (verdict.format(", ".join(named)) for verdict, named in verdicts.items())
    guessed = sum(
        number(n.attributes, "agentic.wait.inferred_ms") for n in nodes if n.role == "task"
    )
    if guessed and not any("guess" in verdict for verdict in verdicts):
        yield f"Of the waiting, {duration(guessed)} is a guess."


def _failures(root: Node, nodes: list[Node]) -> Iterator[str]:
    if root.outcome == "failed":
        yield f"The task failed: {root.attributes.get(CLASS)}."
    failed = [node for node in nodes[1:] if node.outcome == "failed" and node.role != "stage"]
    if classes := Counter(str(node.attributes.get(CLASS)) for node in failed):
        listed = ", ".join(f"{kind} ({count:,})" for kind, count in classes.most_common())
        yield f"{counted(len(failed), 'steps')} failed: {listed}."


def _findings(root: Node) -> Iterator[str]:
    found = findings_in(root)
    for _, finding in found[:_MOST]:
        dollars, time = number(finding, DOLLARS), number(finding, DURATION)
        lost = [shown(dollars, "usd")] * bool(dollars) + [duration(time)] * bool(time)
        stake = f" At stake: {' and '.join(lost)}." if lost else ""
        yield f"{finding[KIND]}: {in_words(finding)[0]}.{stake}"
    if more := found[_MOST:]:
        yield f"And {counted(len(more), 'smaller findings')}."


def why(root: Node) -> list[str]:
    """A few sentences on a prepared task, or on all tasks of a session."""
    nodes = list(root.walk())
    tasks = root.children if root.role == "session" else [root]
    took = sum(task.duration for task in tasks)
    lines = (*_time(tasks), *_waits(nodes, took), *_failures(root, nodes), *_findings(root))
    return [plain(line) for line in lines]
