"""One episode as a task: root, stages, dispatches and events."""

from operator import attrgetter

from otel_bridge.audit.attributes import attributes_of, folder_name
from otel_bridge.audit.schema import STRATEGIES, Values
from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import UNDATED, Event, Node, Task
from otel_bridge.sources.swarm.attempts import UNPLACED, Attempt, attempts, length
from otel_bridge.sources.swarm.episodes import Episode, period_of
from otel_bridge.sources.swarm.events import NAMES, place_events, without_copies
from otel_bridge.sources.swarm.nesting import Index, callers
from otel_bridge.sources.swarm.records import Record
from otel_bridge.sources.swarm.stages import Stage, merged_stages, stages


def _first(records: list[Record], *names: str) -> str | None:
    for name in names:
        for record in records:
            if name in record.values:
                return str(record.values[name])
    return None


def _metric(records: list[Record]) -> Values:
    """One metric from all its versions. A final one wins, and then the newer."""
    versions = sorted(
        (record.values for record in records if record.kind == "metric"),
        key=lambda values: (
            "final_outcome" in values,
            values.get("updated_at", 0),
            len(values.get("stages_executed", ())),
        ),
    )
    merged = {name: value for version in versions for name, value in version.items()}
    return merged | {"stages_executed": merged_stages(versions)}


def _root(episode: Episode, metric: Values) -> tuple[Node, bool]:
    """The root, and whether it is named after a pipeline."""
    records = episode.records
    values = {
        name: value
        for name in ("task_id", "trace_id", "parent_task_id", "pipeline")
        if (value := _first(records, name))
    } | metric
    agent = None
    if "pipeline" not in values:
        by_level = sorted(records, key=lambda record: record.values.get("dispatch_level", "L9"))
        agent = _first(by_level, "coordinator_agent", "parent_agent", "agent")
    name = values.get("pipeline") or agent or "unknown"
    root = Node("task", episode.key, name, UNPLACED, UNPLACED)
    root.attributes = attributes_of("metric", values)
    outcome = metric.get("final_outcome")
    if outcome in ("failed", "dead_letter"):
        root.outcome, root.error_type = "failed", outcome
    else:
        root.outcome, root.incomplete = outcome or "unknown", outcome is None
    paths = {record.values.get("workspace_root", "") for record in records}
    if folders := {folder_name(path).casefold() for path in paths} - {""}:
        root.attributes["agentic.task.folder_count"] = len(folders)
    return root, agent is None


def _time_root(root: Node, metric: Values, times: list[int], work: list[Node]) -> None:
    """`times` are those that records give, and `work` is the dated stages and dispatches."""
    total = length(metric.get("total_duration_ms"))
    created, updated = metric.get("created_at"), metric.get("updated_at")
    starts = [node.start for node in work] + times
    root.start = min(starts, default=UNDATED)
    last = max([node.end for node in work] + times, default=UNDATED)
    root.estimated = root.incomplete or created is None or (total is None and updated is None)
    if total is None or root.incomplete:
        root.end = last
    elif not work and updated is not None and root.start + total > last:
        # The metric was created when the work was already over.
        root.start, root.end, root.estimated = max(last - total, 1), last, True
    else:
        root.end = root.start + total
        if created is not None and updated is not None:
            # The total may count from when the metric was created, after the first audit rows.
            root.end = max(root.end, min(created + total, updated))


def _move(node: Node, start: int) -> None:
    node.start, node.end, node.estimated = start, start + node.duration, True


def _place_undated(root: Node, all_stages: list[Stage], found: list[Attempt]) -> None:
    """Start undated work with its parent, a retry after the last try, a stage after the last."""
    by_node = {attempt.node: attempt for attempt in found}

    def place_below(top: Node) -> int:
        end = top.end
        for parent in top.walk():
            for child in parent.children:
                attempt = by_node.get(child)
                if attempt and not attempt.dated:
                    after = attempt.previous.node if attempt.previous else None
                    _move(child, after.end if after and after.start else parent.start)
                end = max(end, child.end)
        return end

    clock = root.start
    for stage in all_stages:
        if not stage.dated:
            _move(stage.node, clock)
        clock = place_below(stage.node)
        if not stage.dated:
            stage.node.end = clock
    unstaged = [child for child in root.children if child in by_node]
    place_below(Node("task", "", "", root.start, root.start, children=unstaged))


def _finish(root: Node) -> None:
    """Stretch guessed times over what lies below, so that no guess passes for a logged duration."""
    for node in reversed(list(root.walk())):
        if node.children:
            node.children.sort(key=attrgetter("start"))
            if node.estimated:
                node.start = min(node.start, node.children[0].start)
                node.end = max(node.end, *[child.end for child in node.children])
        for event in node.events:
            if event.time == UNPLACED:
                event.time = node.start
                event.attributes["otel_bridge.time.estimated"] = True


def build(episode: Episode, diagnostics: Diagnostics) -> Task:
    records = episode.records
    metric = _metric(records)
    root, workflow = _root(episode, metric)
    found = attempts(root.key, [record for record in records if record.kind == "subagent"])
    index = Index(found)
    made_by = callers(found, index)
    all_stages = stages(root.key, metric["stages_executed"], found, made_by)

    stage_of = {attempt: stage.node for stage in all_stages for attempt in stage.attempts}
    for stage in all_stages:
        stage.node.attributes["agentic.task.id"] = root.attributes["agentic.task.id"]
        root.children.append(stage.node)
    for attempt in found:
        parent = made_by[attempt].node if attempt in made_by else stage_of.get(attempt, root)
        parent.children.append(attempt.node)
    if events := [record for record in records if record.kind in NAMES]:
        place_events(root, all_stages, index, without_copies(events, diagnostics))

    times = list(period_of(records) or ())
    work = [stage.node for stage in all_stages if stage.dated]
    work += [attempt.node for attempt in found if attempt.dated]
    _time_root(root, metric, times, work)
    if len(work) < len(all_stages) + len(found):
        _place_undated(root, all_stages, found)
    _finish(root)
    for strategy in metric.get(STRATEGIES, ()):
        root.events.append(Event("agentic.strategy", root.end, attributes_of("strategy", strategy)))

    folder = _first(records, "workspace_root", "target_repo", "slug", "folder_root")
    return Task(
        root,
        source="swarm",
        service="swarm",
        last_seen=max(times, default=UNDATED),
        finished=not root.incomplete,
        workflow=workflow,
        folder=None if folder == "org-global" else folder,
    )
