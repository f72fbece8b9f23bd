"""Why a task was slow, costly or failed, in plain words."""

from collections import Counter
from collections.abc import Iterator

from otel_bridge.analysis.causes import Cause, causes
from otel_bridge.analysis.costs import TOTAL
from otel_bridge.analysis.figures import or_zero
from otel_bridge.analysis.findings import DOLLARS, DURATION, FINDING, KIND, RISKS, at_stake
from otel_bridge.model import MILLISECOND, Attributes, Node
from otel_bridge.model.failures import CLASS
from otel_bridge.model.sessions import task_roots
from otel_bridge.reports.advice import in_words, is_known
from otel_bridge.reports.words import compact, counted, duration, plain, shown

_MOST = 3
# A finding with less of the task's cost and time at stake than this is a trifle.
_SHARE = 0.03


def _listed(found: list[Cause], measure: str) -> str:
    told = []
    for cause in (cause for cause in found if cause.measure == measure):
        amount = shown(cause.amount, "ms" if measure == "time" else "usd")
        told.append(f"{amount} {cause.words}" + f" ({cause.calls:,} calls)" * (cause.calls > 1))
    return ", ".join(told)


def _causes(root: Node, tasks: list[Node], took: float) -> Iterator[str]:
    found = causes(root)
    if times := _listed(found, "time"):
        guessed = sum(or_zero(task.attributes, "agentic.wait.inferred_ms") for task in tasks)
        guess = f" Of the waiting, {duration(guessed)} is a guess." * (guessed >= took * _SHARE)
        verb = "has run for" if root.outcome == "running" else "took"
        yield f"It {verb} {duration(took)}: {times}.{guess}"
    if parts := _listed(found, "cost"):
        yield f"It cost {shown(or_zero(root.attributes, TOTAL), 'usd')}: {parts}."
    carried = _listed(found, "context")
    if carried and or_zero(root.attributes, "agentic.model_calls") > 1:
        peak = max(or_zero(node.attributes, "agentic.context.peak_tokens") for node in root.walk())
        yield f"Each call pays again for its context, of up to {compact(peak)} tokens: {carried}."


def _failures(root: Node, nodes: list[Node]) -> Iterator[str]:
    if root.outcome == "failed":
        yield f"The task failed: {root.attributes.get(CLASS)}."
    failed = [node for node in nodes[1:] if node.outcome == "failed" and node.role != "stage"]
    if classes := Counter(str(node.attributes.get(CLASS)) for node in failed):
        listed = ", ".join(f"{kind} ({count:,})" for kind, count in classes.most_common())
        yield f"{counted(len(failed), 'steps')} failed: {listed}."


def _findings(nodes: list[Node], cost: float, took: float) -> Iterator[str]:
    """Those with the same advice are told together, by their largest. No risk is left out."""

    def share(*findings: Attributes) -> float:
        dollars, time = at_stake(findings)
        return max(dollars / (cost or 1), time / (took or 1))

    groups: dict[str, list[Attributes]] = {}
    for about in (e.attributes for node in nodes for e in node.events if e.name == FINDING):
        if is_known(about):
            groups.setdefault(in_words(about)[1], []).append(about)
    ranked = sorted(groups.items(), key=lambda pair: -share(*pair[1]))
    for at, (advice, own) in enumerate(ranked):
        largest = max(own, key=share)
        dollars, time = at_stake(own)
        unmeasured = not any(DOLLARS in finding or DURATION in finding for finding in own)
        if largest[KIND] in RISKS or (at < _MOST and (unmeasured or share(*own) >= _SHARE)):
            lost = [shown(dollars, "usd")] * bool(dollars) + [duration(time)] * bool(time)
            stake = f" At stake: {' and '.join(lost)}." if lost else ""
            more = f", and {len(own) - 1:,} more like it" * (len(own) > 1)
            yield f"{largest[KIND]}: {in_words(largest)[0]}{more}.{stake} {advice}"


def why(root: Node) -> list[str]:
    """A few sentences on a prepared task, or on all tasks of a session."""
    nodes = list(root.walk())
    tasks = task_roots(root)
    took, cost = sum(task.duration for task in tasks) / MILLISECOND, or_zero(root.attributes, TOTAL)
    lines = (*_causes(root, tasks, took), *_failures(root, nodes), *_findings(nodes, cost, took))
    return [plain(line) for line in lines]
