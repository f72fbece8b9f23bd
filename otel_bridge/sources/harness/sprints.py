"""Joins the contracts, rubrics and runtime logs of one folder, which is all that relates them."""

from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import DAY, SECOND, UNDATED, Node, Task
from otel_bridge.readers.judgements import judge, label
from otel_bridge.sources.harness.contracts import Contract
from otel_bridge.sources.harness.rubrics import Rubric
from otel_bridge.sources.harness.runtime import Run

NAME = "harness"
# The documents give an order and no clock. A microsecond keeps the order and rounds to nothing.
_STEP = 1000


def _date(node: Node, time: int) -> None:
    node.start = node.end = time
    node.estimated = True
    for event in node.events:
        event.time = time


def _holder(run: Run, node: Node) -> Node:
    node.start, node.end = min(n.start for n in run.nodes), max(n.end for n in run.nodes)
    node.children, node.estimated = run.nodes, True
    return node


def _task_id(kind: str, time: int) -> str:
    return kind if time == UNDATED else f"{kind}-{to_datetime(time).date()}"


def _runtime_task(run: Run) -> Task:
    root = _holder(run, Node("task", f"{run.nodes[0].key}:task", "runtime", 0, 0, "unknown"))
    task_id = label(run.request or "", "") or f"runtime-{run.nodes[0].end // SECOND}"
    root.attributes = {"agentic.task.id": task_id, "agentic.task.type": "runtime_log"}
    return Task(root, NAME, NAME, root.end, workflow=True)


def _evaluation_task(rubric: Rubric) -> Task:
    check, time = rubric.node, rubric.date or UNDATED
    root = Node("task", f"{check.key}:task", "evaluation", time, time, check.outcome)
    _date(check, time)
    root.children, root.estimated, root.error_type = [check], True, check.error_type
    root.attributes = {
        "agentic.task.id": _task_id("evaluation", time),
        "agentic.task.type": "evaluation",
    }
    if rubric.name:
        root.attributes["agentic.contract.title"] = rubric.name
    return Task(root, NAME, NAME, time, finished=True, workflow=True)


def _sprint_task(contract: Contract, rubrics: list[Rubric], runs: list[Run]) -> Task:
    root = contract.root
    rubrics.sort(key=lambda rubric: rubric.date or 0)
    dates = [contract.date, *(rubric.date for rubric in rubrics)]
    start = next(filter(None, dates), None)
    holders = [
        _holder(run, Node("stage", f"{run.nodes[0].key}:stage", "runtime", 0, 0, "unknown"))
        for run in runs
    ]
    # A bare date means midnight, and the log knows better when that day's work began.
    began = min((holder.start for holder in holders), default=None)
    if start is None or (began and start % DAY == 0 and abs(began - start) < DAY):
        start = began or UNDATED
    stages = [node for node in root.children if node.role == "stage"]
    for position, node in enumerate(root.children):
        _date(node, start + position * _STEP)
    for rubric in rubrics:
        later = rubric.date and rubric.date > start
        _date(rubric.node, rubric.date or 0 if later else start + len(root.children) * _STEP)
        root.children.append(rubric.node)
    # The last word counts: a review that failed may have been followed by a revision.
    judged = [*stages[-1:], *(rubric.node for rubric in rubrics[-1:])]
    verdicts = [
        n.attributes["agentic.verdict"] for n in judged if "agentic.verdict" in n.attributes
    ]
    if verdicts and verdicts[-1] != "skipped":
        judge(root, str(verdicts[-1]))
    root.children += holders
    root.start = min((node.start for node in root.children), default=start)
    root.end = max((node.end for node in root.children), default=start)
    root.estimated, root.incomplete = True, not (verdicts or rubrics)
    root.attributes.setdefault("agentic.task.id", _task_id("sprint", start))
    return Task(root, NAME, NAME, root.end, finished=root.outcome == "success", workflow=True)


def _owner(rubric: Rubric, contracts: list[Contract]) -> Contract | None:
    named = [c for c in contracts if c.name and c.name.lower() in rubric.name.lower()]
    named = [c for c in named if c.name.lower() == rubric.name.lower()] or named
    candidates = named or contracts
    return candidates[0] if len(candidates) == 1 else None


def tasks(contracts: list[Contract], rubrics: list[Rubric], runs: list[Run]) -> list[Task]:
    found = []
    owned: dict[str, list[Rubric]] = {contract.root.key: [] for contract in contracts}
    for rubric in rubrics:
        if owner := _owner(rubric, contracts):
            owned[owner.root.key].append(rubric)
        else:
            found.append(_evaluation_task(rubric))
    # A log can outlive its sprint, so only what ran on the sprint's days belongs to it.
    days: list[int] = []
    if len(contracts) == 1 and runs:
        days = list(filter(None, [contracts[0].date, *(rubric.date for rubric in rubrics)]))
        days = days or [min(run.nodes[0].end for run in runs)]
    first, last = min(days, default=0) // DAY, max(days, default=-1) // DAY
    during = []
    for run in runs:
        if first <= run.nodes[0].end // DAY <= last:
            during.append(run)
        else:
            found.append(_runtime_task(run))
    found += [_sprint_task(contract, owned[contract.root.key], during) for contract in contracts]
    return sorted(found, key=lambda task: (task.root.start, task.root.key))
