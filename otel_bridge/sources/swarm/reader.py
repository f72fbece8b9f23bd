"""The tasks in all swarm ledgers together, or those that changed since a checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import NamedTuple

from msgspec import DecodeError, msgpack

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Link, Task
from otel_bridge.model.ids import trace_id
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.sources.swarm.checkpoint import Checkpoint, Counts, hashed
from otel_bridge.sources.swarm.episodes import Episode, neighbours, root_key, split
from otel_bridge.sources.swarm.ledgers import Ledgers, Rows
from otel_bridge.sources.swarm.records import distinct
from otel_bridge.sources.swarm.tree import build
from otel_bridge.system.workers import chunks

_JOB_BYTES = 2**19


class _Built(NamedTuple):
    """What the checkpoint keeps of building one task id."""

    task: int
    trace_ids: list[bytes]
    parents: list[int]
    counts: Counts | None


def _episodes(rows: Rows, diagnostics: Diagnostics) -> list[Episode]:
    found = distinct(rows.records(), diagnostics)
    return split(found[0].values["task_id"], found, diagnostics) if found else []


def _build(job: tuple[list[Rows], dict[int, Rows]]) -> tuple[list[Task], list[_Built]]:
    """The tasks in some rows, given the rows of their parents too. Workers may run this."""
    wanted, above = job

    @cache
    def parents(task_id: str) -> dict[str | None, list[Episode]]:
        """A task id's episodes by trace_id, and all of them under None."""
        found: dict[str | None, list[Episode]] = {None: []}
        for episode in _episodes(above[hashed(task_id)], Diagnostics()):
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

    tasks, built = [], []
    for rows in wanted:
        diagnostics, trace_ids, linked = Diagnostics(), [], []
        for episode in _episodes(rows, diagnostics):
            task = build(episode, diagnostics)
            attributes = task.root.attributes
            parent = attributes.get("agentic.task.parent_id")
            if isinstance(parent, str) and parent != attributes["agentic.task.id"]:
                key = parent_key(parent, episode)
                task.root.links.append(Link(key, key, "subtask_of"))
                linked.append(hashed(parent))
            trace_ids.append(trace_id(episode.key))
            tasks.append(task)
        counts = Counts.of(diagnostics) if diagnostics.skipped or diagnostics.remarks else None
        built.append(_Built(rows.task, trace_ids, linked, counts))
    return tasks, built


def _tasks(ledgers: Ledgers, saved: Checkpoint, context: Context) -> Iterator[Task]:
    changed = ledgers.changed()
    # A subtask's link names an episode of its parent, so it may change with the parent.
    linked = {subtask for parent in changed for subtask in saved.task(parent).subtasks or ()}
    wanted = map(ledgers.rows, changed + sorted(linked.difference(changed)))
    jobs = (
        (job, {parent: ledgers.rows(parent) for parent in {p for r in job for p in r.parents}})
        for job in chunks(wanted, lambda rows: rows.size / _JOB_BYTES)
    )
    for tasks, built in context.share(_build, jobs):
        yield from tasks
        for number, trace_ids, parents, counts in built:
            for parent in map(saved.task, parents):
                parent.subtasks = parent.subtasks or set()
                parent.subtasks.add(number)
            state = saved.task(number)
            context.withdrawn += set(state.trace_ids).difference(trace_ids)
            state.trace_ids = trace_ids
            saved.counts.pop(number, None)
            if counts:
                saved.counts[number] = counts


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    try:
        saved = msgpack.decode(context.resume, type=Checkpoint) if context.resume else Checkpoint()
    except DecodeError:
        raise StaleCheckpointError from None
    try:
        with closing(Ledgers(saved)) as ledgers:
            ledgers.update(files, context)
            yield from _tasks(ledgers, saved, context)
    except StaleCheckpointError:
        if context.resume:
            raise
        context.diagnostics.bad(files[0].name, 0, "a ledger was rewritten while it was being read")
        return
    for counts in saved.counts.values():
        context.diagnostics.merge(counts.diagnostics())
    context.checkpoint = saved.packed()
