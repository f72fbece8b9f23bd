"""The tasks in all swarm ledgers together, or those that changed since a checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import lru_cache

from msgspec import DecodeError, msgpack

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.ids import trace_id
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Link, Task
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.sources.swarm.checkpoint import Checkpoint, Counts, hashed
from otel_bridge.sources.swarm.episodes import Episode, neighbours, root_key, split
from otel_bridge.sources.swarm.ledgers import Ledgers
from otel_bridge.sources.swarm.records import distinct
from otel_bridge.sources.swarm.tree import build


def _episodes(ledgers: Ledgers, task: int, diagnostics: Diagnostics) -> list[Episode]:
    found = distinct(ledgers.records(task), diagnostics)
    return split(found[0].values["task_id"], found, diagnostics) if found else []


def _tasks(ledgers: Ledgers, saved: Checkpoint, context: Context) -> Iterator[Task]:
    @lru_cache(maxsize=4096)
    def parents(task_id: str) -> dict[str | None, list[Episode]]:
        """A task id's episodes by trace_id, and all of them under None, without their records."""
        found: dict[str | None, list[Episode]] = {None: []}
        for whole in _episodes(ledgers, hashed(task_id), Diagnostics()):
            episode = Episode(whole.key, whole.trace, whole.project, whole.period, whole.position)
            for heading in None, episode.trace:
                found.setdefault(heading, []).append(episode)
        return found

    def parent_key(task_id: str, child: Episode) -> str:
        found = parents(task_id)
        best = min(
            neighbours(found.get(child.trace, found[None]), child.period),
            key=lambda episode: (episode.gap(child.period), episode.project != child.project),
            default=None,
        )
        # A parent that is not in this input most likely shares the episode, and may follow.
        return best.key if best else root_key(task_id, child.trace, child.project)

    changed = ledgers.changed()
    # A subtask's link names an episode of its parent, so it may change with the parent.
    linked = {subtask for parent in changed for subtask in saved.task(parent).subtasks}
    for number in changed + sorted(linked.difference(changed)):
        diagnostics, trace_ids = Diagnostics(), []
        for episode in _episodes(ledgers, number, diagnostics):
            task = build(episode, diagnostics)
            attributes = task.root.attributes
            parent = attributes.get("agentic.task.parent_id")
            if isinstance(parent, str) and parent != attributes["agentic.task.id"]:
                key = parent_key(parent, episode)
                task.root.links.append(Link(key, key, "subtask_of"))
                saved.task(hashed(parent)).subtasks.add(number)
            trace_ids.append(trace_id(episode.key))
            yield task
        state = saved.task(number)
        context.withdrawn += set(state.trace_ids).difference(trace_ids)
        state.trace_ids = trace_ids
        saved.counts.pop(number, None)
        if diagnostics.skipped or diagnostics.remarks:
            saved.counts[number] = Counts.of(diagnostics)


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    try:
        saved = msgpack.decode(context.resume, type=Checkpoint) if context.resume else Checkpoint()
    except DecodeError:
        raise StaleCheckpointError from None
    try:
        with closing(Ledgers(saved)) as ledgers:
            ledgers.update(files, context.diagnostics)
            yield from _tasks(ledgers, saved, context)
    except StaleCheckpointError:
        if context.resume:
            raise
        context.diagnostics.bad(files[0].name, 0, "a ledger was rewritten while it was being read")
        return
    for counts in saved.counts.values():
        context.diagnostics.merge(counts.diagnostics())
    context.checkpoint = msgpack.encode(saved)
