"""Each finding in words: what happened, and what to do about it."""

from otel_bridge.analysis.figures import or_zero
from otel_bridge.analysis.findings import DURATION, FINDING, KIND
from otel_bridge.model import Attributes
from otel_bridge.reports.words import compact, duration

_ALLOW = "Allow safe tools in advance, or have the agent notify you when it asks."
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
        _ALLOW,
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
    ("cache_miss", "tools_loaded"): (
        "{tokens} cached tokens were paid for again after the agent loaded more tools",
        "Have the tools that the agent always needs loaded from the start.",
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
    ("discarded_work", "failed_check"): (
        "An agent's work failed a check, and was done again",
        "Put the check into the agent's brief, and have it run the check before it hands over.",
    ),
    ("discarded_work", ""): (
        "A subagent failed or was stopped before it answered",
        "Give subagents smaller jobs, so that less is lost with one.",
    ),
    ("slow_command", ""): (
        "{tool} ran for {time}",
        "Speed the command up, narrow it, or run it in the background.",
    ),
    ("slow_command", "with_hooks"): (
        "{tool} took {time}, with hooks whose own time the log does not give",
        "Time the command and the agent's hooks on it, and speed up whichever is slow.",
    ),
    ("slow_or_waiting", ""): (
        "{tool} took {time}, running or at a permission prompt that the log does not show",
        "Time the command yourself. If it is quick, allow it in advance.",
    ),
    ("slow_hook", ""): (
        "The hook {tool} took {time} in {count} firing{s}",
        "Make the hook quicker, run it in the background, or have it fire on fewer tools.",
    ),
    ("permission_wait", ""): ("{tool} waited {time} for permission", _ALLOW),
    ("permission_wait", "guess"): ("{tool} most likely waited {time} for permission", _ALLOW),
    ("secret_seen", ""): (
        "A secret ({cause}) passed through {tool}",
        "Replace the secret. The model's provider has had it, and it is in the agent's log.",
    ),
    ("sensitive_file", ""): (
        "{tool} opened a sensitive file ({cause})",
        "Deny the agent such files in its settings, or keep secrets outside the working folder.",
    ),
    ("risky_command", ""): (
        "{tool} was asked to do something risky ({cause})",
        "Check what it changed. Have the agent ask first, or block the command with a hook.",
    ),
}


def is_known(finding: Attributes) -> bool:
    """A plug-in may log anything under the event's name."""
    return (str(finding.get(KIND)), "") in _WORDS


def in_words(finding: Attributes) -> tuple[str, str]:
    """What happened, and what to do about it."""
    kind, cause = str(finding[KIND]), str(finding.get(f"{FINDING}.cause", ""))
    what, advice = _WORDS.get((kind, cause)) or _WORDS[kind, ""]
    tool, count = finding.get(f"{FINDING}.tool"), finding.get(f"{FINDING}.count")
    chars = compact(or_zero(finding, "agentic.tool.result_chars"))
    return what.format(
        tool=tool or "a prompt",
        time=duration(or_zero(finding, DURATION)),
        count=count,
        s="" if count == 1 else "s",
        cause=cause,
        tokens=compact(or_zero(finding, f"{FINDING}.tokens")),
        gap=duration(or_zero(finding, f"{FINDING}.gap_ms")),
        limit=compact(or_zero(finding, "agentic.context.limit_tokens")),
        largest=f"; a {tool} result of {chars} characters added most" if tool else "",
    ), advice
