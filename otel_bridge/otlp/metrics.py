"""What each node of a task adds to the metrics. deltas.py and gauges.py make the points."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Final, NamedTuple

from otel_bridge.analysis import figures
from otel_bridge.analysis.fanout import dispatched_by, most_at_once
from otel_bridge.analysis.figures import or_zero
from otel_bridge.analysis.findings import DOLLARS, FINDING, KIND
from otel_bridge.analysis.findings import DURATION as AT_STAKE
from otel_bridge.analysis.joining import COUNTED
from otel_bridge.analysis.time_split import PARTS
from otel_bridge.model import SECOND, Node, Task
from otel_bridge.model.failures import class_of
from otel_bridge.model.sessions import task_roots
from otel_bridge.otlp.points import Metric

COMMON_LABELS: Final = ("source", "project", "repo", "agent")

# Units in braces, and names that end in their unit, get no further suffix from Prometheus.
TOKENS = Metric("agentic.tokens", "{token}", "Tokens", ("model", "outcome", "type"))
COST = Metric("agentic.cost.usd", "{USD}", "Estimated cost", ("model", "outcome"))
MODEL_CALLS = Metric("agentic.model_calls", "{call}", "Model calls", ("model", "outcome", "priced"))
TOOL_CALLS = Metric("agentic.tool_calls", "{call}", "Tool calls", ("tool", "outcome"))
TASKS = Metric("agentic.tasks", "{task}", "Tasks", ("type", "outcome"))
STAGES = Metric("agentic.stages", "{stage}", "Stages", ("stage", "outcome"))
DISPATCHES = Metric("agentic.dispatches", "{attempt}", "Dispatch attempts", ("level", "outcome"))
CHECKS = Metric("agentic.checks", "{check}", "Checks and gates", ("outcome",))
RETRIES = Metric("agentic.retries", "{retry}", "Retries", ("kind",))
ERRORS = Metric("agentic.errors", "{error}", "Failed spans", ("role", "error_type"))
DURATION = Metric("agentic.duration.seconds", "s", "Time taken", ("role", "outcome"))
BUCKETS = Metric("agentic.duration.bucket", "{run}", "Runs no longer than le", ("role", "le"))
FANOUTS = Metric("agentic.fanouts", "{caller}", "Callers by their most agents at once", ("width",))
FALLBACKS = Metric("agentic.fallbacks", "{fallback}", "Work given to a stand-in agent")
BLOCKERS = Metric("agentic.serial_blockers", "{attempt}", "Dispatches held serial", ("reason",))
DELEGATIONS = Metric("agentic.delegations", "{turn}", "Coordinator turns", ("floor",))
VIOLATIONS = Metric("agentic.violations", "{violation}", "Delegation floor violations")
TIME = Metric("agentic.time.seconds", "s", "Where the time of tasks went", ("part",))
FAILURES = Metric("agentic.failures", "{failure}", "Failed spans by class", ("role", "class"))
FINDINGS = Metric("agentic.findings", "{finding}", "Findings", ("kind",))
WASTED_USD = Metric("agentic.findings.usd", "{USD}", "Dollars at stake in findings", ("kind",))
WASTED_TIME = Metric("agentic.findings.seconds", "s", "Time at stake in findings", ("kind",))

METRICS: Final = (
    *(TOKENS, COST, MODEL_CALLS, TOOL_CALLS, TASKS, STAGES, DISPATCHES, CHECKS, RETRIES, ERRORS),
    *(DURATION, BUCKETS, FANOUTS, FALLBACKS, BLOCKERS, DELEGATIONS, VIOLATIONS),
    *(TIME, FAILURES, FINDINGS, WASTED_USD, WASTED_TIME),
)

_UNKNOWN = "unknown"
_BOUNDS = (1, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 14400)
_WIDTHS = ((1, "1"), (2, "2"), (5, "3-5"), (9, "6-9"))
_LEVELS = ("L1", "L2", "L3", "L4")
_MAX_LABEL_CHARS = 80
# An instance's number, a to-do item's number, or a generated id: each would be a new series.
_SERIAL_PART = re.compile(r"#\d+$|(?<=^todo)-\d+$|[-_]?\b[0-9a-f]{8}(?:-?[0-9a-f]{4}){2}[0-9a-f-]*")
# A blocker is free text, so it is sorted into a fixed set. The span keeps the words.
_BLOCKER_CLASSES = (
    ("conflict", re.compile(r"conflict|overlap|same.file|shared|\block", re.I)),
    ("approval", re.compile(r"approv|review|\bgate|sign.?off|human|\buser", re.I)),
    ("capacity", re.compile(r"(\b|_)cap(acity)?(\b|_)|limit|quota|budget", re.I)),
    ("dependency", re.compile(r"depend|\bneeds?\b|require|wait|after|order|sequen", re.I)),
)

# A metric, how much to add, and the values of its own labels.
_Amount = tuple[Metric, float, tuple[str, ...]]


class _Owner(NamedTuple):
    """The task or dispatch that a node's work is put down to."""

    project: str
    repo: str
    agent: str
    outcome: str


class Added(NamedTuple):
    """What one node adds, by metric and the values of that metric's own labels."""

    node: Node
    common: tuple[str, ...]
    amounts: Mapping[tuple[Metric, tuple[str, ...]], float]


def amounts(task: Task, nodes: Sequence[Node]) -> Iterator[Added]:
    """For every node of a prepared task, parents first. Only those in `nodes` add anything."""
    wanted = set(nodes)
    shared: defaultdict[Node, list[_Amount]] = defaultdict(list)
    for root in task_roots(task.root):
        for node, own in _of_task(list(root.walk())):
            shared[node].append(own)
    for node, owner in _owned(task.root):
        added: defaultdict[tuple[Metric, tuple[str, ...]], float] = defaultdict(int)
        if node in wanted:
            of_node = *_of_node(node, owner), *_of_events(node), *shared.get(node, ())
            for metric, amount, values in of_node:
                added[metric, values] += amount
        yield Added(node, (task.source, owner.project, owner.repo, owner.agent), added)


def label(value: object) -> str:
    # Never empty, as Prometheus takes an empty label for an absent one.
    return _SERIAL_PART.sub("", str(value or ""))[:_MAX_LABEL_CHARS] or _UNKNOWN


def _owned(root: Node) -> Iterator[tuple[Node, _Owner]]:
    stack = [(root, _Owner(_UNKNOWN, _UNKNOWN, label(root.name), root.outcome))]
    while stack:
        node, owner = stack.pop()
        if project := node.attributes.get("agentic.project"):
            owner = owner._replace(project=label(project))
        if repo := node.attributes.get("vcs.repository.name"):
            owner = owner._replace(repo=label(repo))
        if node.role in ("task", "dispatch"):
            owner = _Owner(owner.project, owner.repo, label(node.name), node.outcome)
        elif agent := node.attributes.get("agentic.stage.agent"):
            owner = owner._replace(agent=label(agent))
        yield node, owner
        stack.extend((child, owner) for child in reversed(node.children))


def _of_task(nodes: Sequence[Node]) -> Iterator[tuple[Node, _Amount]]:
    """What a log may tell in two ways, so that only the whole task says how many there were."""
    for node, kind, count in figures.retries(nodes):
        if count and (kind == "api" or not _is_counted_elsewhere(node)):
            yield node, (RETRIES, count, (kind,))
    fallbacks = set(map(id, figures.fallbacks([event for node in nodes for event in node.events])))
    for node in nodes if fallbacks else ():
        yield from ((node, (FALLBACKS, 1, ())) for event in node.events if id(event) in fallbacks)


def _is_counted_elsewhere(node: Node) -> bool:
    """A run that a ledger's dispatch stands for is counted there."""
    return any(link.relation == "run_of" for link in node.links)


def _of_node(node: Node, owner: _Owner) -> Iterator[_Amount]:
    role, outcome = node.role, node.outcome
    if role == "session" or _is_counted_elsewhere(node):
        return
    if COUNTED in node.attributes:
        yield from _of_blocker(node)
        return
    if role == "model_call":
        spent = figures.spending(node)
        yield from _of_spending(spent, label(node.name), owner)
        if not spent.calls:
            return
    yield DURATION, (node.duration - figures.waited(node)) / SECOND, (role, outcome)
    if outcome == "failed":
        yield ERRORS, 1, (role, label(node.error_type))
        yield FAILURES, 1, (role, class_of(node))
    if role == "model_call":
        yield MODEL_CALLS, 1, (label(node.name), outcome, "false" if node.cost is None else "true")
    elif role == "tool_call":
        yield TOOL_CALLS, 1, (label(node.name), outcome)
    elif role == "check":
        yield CHECKS, 1, (outcome,)
    elif role == "stage":
        yield STAGES, 1, (label(node.name), outcome)
    elif role == "dispatch":
        level = str(node.attributes.get("agentic.dispatch.level"))
        yield DISPATCHES, 1, (level if level in _LEVELS else _UNKNOWN, outcome)
        yield from _of_blocker(node)
        yield from _of_run(node)
    else:
        yield TASKS, 1, (label(node.attributes.get("agentic.task.type")), outcome)
        # Zeros too, so that a task that is sent again replaces all five.
        for part in PARTS:
            yield TIME, or_zero(node.attributes, f"agentic.time.{part}_ms") / 1000, (part,)
        yield from _of_run(node)


def _of_spending(spent: figures.Spending, model: str, owner: _Owner) -> Iterator[_Amount]:
    # Spending has the outcome of the run that it was for, which shows what failures cost.
    if spent.cost is not None:
        yield COST, spent.cost, (model, owner.outcome)
    for kind, count in (
        ("input", spent.uncached),
        ("cache_read", spent.cache_read),
        ("cache_write", spent.cache_write),
        ("output", spent.output),
    ):
        if count:
            yield TOKENS, count, (model, owner.outcome, kind)


def _of_blocker(node: Node) -> Iterator[_Amount]:
    attributes = node.attributes
    if attributes.get("agentic.dispatch.parallelism") == "serial":
        text = str(attributes.get("agentic.dispatch.serial_blocker", ""))
        matches = (name for name, pattern in _BLOCKER_CLASSES if pattern.search(text))
        yield BLOCKERS, 1, (next(matches, "other" if text else _UNKNOWN),)


def _of_run(node: Node) -> Iterator[_Amount]:
    """What a task and a dispatch have in common."""
    # A run whose end is not logged has no duration to rank.
    if (took := figures.duration(node)) is not None:
        # Empty buckets are sent too, or a quantile would be spread over the gap.
        for bound in _BOUNDS:
            yield BUCKETS, int(took <= bound * SECOND), (node.role, str(bound))
        yield BUCKETS, 1, (node.role, "+Inf")
    if dispatches := dispatched_by(node):
        peak = most_at_once(dispatches)
        yield FANOUTS, 1, (next((name for top, name in _WIDTHS if peak <= top), "10+"),)


def _of_events(node: Node) -> Iterator[_Amount]:
    for event in node.events:
        name, attributes = event.name, event.attributes
        if name == FINDING:
            kind = (str(attributes.get(KIND)),)
            yield FINDINGS, 1, kind
            yield WASTED_USD, float(or_zero(attributes, DOLLARS)), kind
            yield WASTED_TIME, or_zero(attributes, AT_STAKE) / 1000, kind
        elif name == "agentic.violation":
            yield VIOLATIONS, 1, ()
        elif name == "agentic.delegation":
            met = attributes.get("agentic.delegation.floor_met")
            yield DELEGATIONS, 1, (_UNKNOWN if met is None else "met" if met else "missed",)
