"""Puts on a task what it shipped, where its time and money went, and what went wrong."""

from typing import Final

from otel_bridge.analysis import costs, findings
from otel_bridge.analysis.figures import texts
from otel_bridge.analysis.prices import PriceList
from otel_bridge.analysis.runs import Run, runs_in
from otel_bridge.analysis.time_split import PARTS, split_time
from otel_bridge.model import Attributes, Node, failures
from otel_bridge.model.actions import COMMAND, MOST_CALLED, most_called
from otel_bridge.model.repositories import NAME, URL

_SHIPPED = ("vcs.ref.head.revision", "vcs.change.id")
_FOUND = "agentic.task.finding"
_STAKES = "agentic.findings_at_stake"
# Worked out whenever a task is read, so what an OTLP file says of them may be out of date.
DERIVED: Final = frozenset(
    (
        *("agentic.tokens.input", "agentic.tokens.output", "agentic.model_calls"),
        *("agentic.cost.usd", costs.TOTAL, *costs.PARTS, costs.OPENING, costs.CARRIED),
        *("agentic.cost.costliest_results", "agentic.task.cost_band", "agentic.task.outcome"),
        *("agentic.context.opening_tokens", "agentic.context.peak_tokens", MOST_CALLED),
        *(f"agentic.time.{part}_ms" for part in PARTS),
        *("agentic.wait.inferred_ms", "otel_bridge.time.unknown", "agentic.findings"),
        *(f"{_FOUND}.{kind}" for kind in (*findings.WASTE, *findings.RISKS)),
        *("agentic.error.tool", "agentic.error.command", _STAKES),
        *("gen_ai.input.messages", "gen_ai.output.messages"),
    )
)
_VAGUE = ("agent_failed", "api_error")


def _classify(failed: list[Node]) -> None:
    """Given parents first. What failed for no stated reason failed as its last step did."""
    for node in reversed(failed):
        kind = failures.class_of(node)
        if kind in (*_VAGUE, "other") and node.children:
            last = max(reversed(node.children), key=lambda child: child.end)
            if last.outcome == "failed" and last.role != "tool_call":
                kind = str(last.attributes[failures.CLASS])
        node.attributes[failures.CLASS] = kind
        if node.role == "tool_call":
            # One tag says both what it was and that it failed, as two might match different spans.
            node.attributes["agentic.error.tool"] = node.name
            if command := node.attributes.get(COMMAND):
                node.attributes["agentic.error.command"] = command


def _note_shipped(made: list[tuple[Node, Node]]) -> None:
    """Give each task the last commit and pull request of its calls."""
    for call, task in sorted(made, key=lambda pair: pair[0].end):
        own, theirs = task.attributes, call.attributes
        own |= {name: theirs[name] for name in _SHIPPED if name in theirs}
        # A command may have pushed some other repository.
        name = str(theirs.get(URL, "")).rpartition("/")[2].lower()
        if name and NAME in own and ("vcs.change.id" in theirs or name == str(own[NAME]).lower()):
            own.setdefault(URL, theirs[URL])


def _find(run: Run, prices: PriceList, troubled: bool) -> list[findings.Finding]:
    found: list[findings.Finding] = []
    if run.models:
        found += [*findings.cache_misses(run, prices), *findings.full_context(run, prices)]
    if run.node.events:
        found += findings.api_retries(run)
    if troubled and (run.tools or run.runs):
        found += [*findings.loops(run), *findings.discarded(run)]
    if run.tools:
        found += findings.slow_calls(run)
    found += [*findings.slow_hooks(run), *findings.risks(run)]
    return found


def _at_stake(kind: str, found: list[Attributes]) -> str:
    """Such as "cache_miss x6: $0.98", as the findings themselves lie deep in a trace."""
    dollars, time = findings.at_stake(found)
    seconds = round(time / 1000)
    lost = [f"${dollars:.2f}"] * (dollars >= 0.01) + [f"{seconds}s"] * bool(seconds)
    return f"{kind} x{len(found)}: {', '.join(lost)}" if lost else ""


def note_calls(node: Node) -> None:
    """Say on a folded row what was done in it. A subagent's calls are on its own row."""
    calls = [call for c in node.children for call in (c.children if c.role == "stage" else (c,))]
    if called := most_called(calls):
        node.attributes[MOST_CALLED] = called


def explain(nodes: list[Node], prices: PriceList) -> None:
    """Change a task in place, given its nodes, parents first, fitted and priced."""
    troubled = [node for node in nodes if node.outcome != "success"]
    if troubled:
        _classify([node for node in troubled if node.outcome == "failed"])
    runs = runs_in(nodes[0])
    if [run for run in runs if "agentic.findings" in run.node.attributes]:
        # It was explained before, alone or with other prices.
        for node in nodes:
            for kind in texts(node.attributes, "agentic.findings"):
                node.attributes.pop(f"{_FOUND}.{kind}", None)
            node.attributes.pop("agentic.findings", None)
            node.attributes.pop(_STAKES, None)
            node.events = [event for event in node.events if event.name != findings.FINDING]
    split_time(runs)
    costs.split_cost(runs, prices)
    kinds: dict[Node, dict[str, list[Attributes]]] = {}
    made = []
    for run in runs:
        for node, event in _find(run, prices, bool(troubled)):
            node.events.append(event)
            kind = str(event.attributes[findings.KIND])
            kinds.setdefault(run.task, {}).setdefault(kind, []).append(event.attributes)
        if run.node.role == "task":
            run.node.attributes["agentic.task.outcome"] = run.node.outcome
        for call in run.tools:
            if URL in call.attributes or "vcs.ref.head.revision" in call.attributes:
                made.append((call, run.task))
    for node in nodes:
        if node.children and node.role in ("task", "dispatch", "stage"):
            note_calls(node)
    for task, found in kinds.items():
        task.attributes["agentic.findings"] = sorted(found)
        if stakes := [told for kind in sorted(found) if (told := _at_stake(kind, found[kind]))]:
            task.attributes[_STAKES] = stakes
        # Jaeger cannot search within a list.
        task.attributes |= {f"{_FOUND}.{kind}": True for kind in sorted(found)}
    if made:
        _note_shipped(made)
