"""All swarm ledgers together, joined per task."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import lru_cache

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Link, Task
from otel_bridge.sources.swarm.episodes import Episode, neighbours, root_key, split
from otel_bridge.sources.swarm.records import records
from otel_bridge.sources.swarm.store import Store
from otel_bridge.sources.swarm.tree import build


def _tasks(store: Store, diagnostics: Diagnostics) -> Iterator[Task]:
    @lru_cache(maxsize=4096)
    def parents(task_id: str) -> dict[str | None, list[Episode]]:
        """A task id's episodes by trace_id, and all of them under None, without their records."""
        found: dict[str | None, list[Episode]] = {None: []}
        for whole in split(task_id, store.records(task_id)[0], Diagnostics()):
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

    for task_id in store.task_ids():
        own, repeats = store.records(task_id)
        diagnostics.skip("repeated audit records", repeats)
        for episode in split(task_id, own, diagnostics):
            task = build(episode, diagnostics)
            parent = task.root.attributes.get("agentic.task.parent_id")
            if isinstance(parent, str) and parent != task_id:
                key = parent_key(parent, episode)
                task.root.links.append(Link(key, key, "subtask_of"))
            yield task


def read(files: Sequence[LogFile], diagnostics: Diagnostics) -> Iterator[Task]:
    try:
        with closing(Store()) as store:
            store.fill(record for file in files for record in records(file, diagnostics))
            yield from _tasks(store, diagnostics)
    except sqlite3.OperationalError as error:
        cause = f"the ledgers cannot be sorted in the temporary folder ({error}); set TMPDIR"
        diagnostics.bad(files[0].name, 0, cause)
