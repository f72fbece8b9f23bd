"""What the history command does: describe the lasting history, add to it, and forget."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.history import exports, forgetting, salvage
from otel_bridge.history.forgetting import Forgotten, Unwanted
from otel_bridge.history.store import NAME, History
from otel_bridge.history.tombstones import INCOMPLETE, Tombstones
from otel_bridge.history.views import dated
from otel_bridge.ingest.added import added_place, as_added, note_paths
from otel_bridge.ingest.ingest import Ingest
from otel_bridge.ingest.labels import label_files
from otel_bridge.ingest.walk import walk
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import ids
from otel_bridge.otlp.erasing import Eraser
from otel_bridge.pipeline.counting import count, distrust, sum_up
from otel_bridge.pipeline.tasks import chosen
from otel_bridge.pipeline.workspace import Workspace
from otel_bridge.receiver.retention import delete_sessions
from otel_bridge.sources.native.names import NATIVE, RECEIVED
from otel_bridge.sources.otlp.names import OTLP
from otel_bridge.system import database


class Share(NamedTuple):
    """What a history holds of one source."""

    source: str
    tasks: int
    imported: int
    first: int | None
    last: int | None


@dataclass(slots=True)
class Added:
    files: int = 0
    unchanged_files: int = 0
    tasks: int = 0
    readable: bool = False
    crashed: bool = False
    diagnostics: Diagnostics = field(default_factory=Diagnostics)


class Erased(NamedTuple):
    files: int
    # Files that are not OTLP JSON, and were not looked into.
    other_files: int
    diagnostics: Diagnostics


def place(space: Workspace) -> Path:
    return space.settings.state_dir / NAME


def size(space: Workspace) -> int:
    files = (Path(f"{place(space)}{ending}") for ending in ("", "-wal"))
    return sum(path.stat().st_size for path in files if path.exists())


def shares(space: Workspace) -> list[Share]:
    when = f"CASE WHEN {dated('start')} THEN start END"
    sql = (
        f"SELECT source, count(*), sum(imported), min({when}), max({when}) FROM tasks "
        "GROUP BY 1 ORDER BY 2 DESC, 1"
    )

    def look(history: History) -> list[Share]:
        salvage.check(history)
        with history.writing(space.controls.waiting):
            distrust(history)
            count(space, history)
        space.warn(salvage.missing(history.db), lacks=True)
        return [Share(*row) for row in history.db.query(sql)]

    return space.run_lasting(look) if place(space).exists() else []


def add(space: Workspace, roots: Sequence[LogFile], own: bool, whose: dict[str, str]) -> Added:
    """`whose` gives the resource attributes that the files themselves do not."""
    settings, controls = space.settings, space.controls
    # Adding a file again with other flags reads it again.
    usual = space.options(settings.selection.content)
    signature = ids.fingerprint(f"{usual.signature} {own} {sorted(whose.items())}")
    options = usual._replace(
        signature=signature,
        places=frozenset(map(added_place, roots)),
        added=True,
        imported=not own,
        resource=None if own and not whose else whose,
    )
    names = list(dict.fromkeys([*settings.selection.sources, NATIVE, OTLP]))

    def take_in(history: History) -> Added:
        ingest = Ingest(history, options, space.workers, controls.progress, controls.stop.is_set)
        result = ingest.result
        files = as_added(walk(roots, result.diagnostics, [settings.state_dir]), signature)
        with history.writing(controls.waiting):
            seq, before = history.seq, history.count()
            history.catalog.look_at(files)
            ingest.read(ingest.label(names))
            tasks = history.count() - before
            note_paths(history, () if options.content == "none" else roots)
            sum_up(space, history)
        result.diagnostics.merge(history.logs.diagnostics(names, seq, faults_too=True))
        unchanged, readable = result.files - result.read_files, history.logs.any_readable(names)
        return Added(result.files, unchanged, tasks, readable, result.crashed, result.diagnostics)

    return space.run_lasting(take_in)


def _same_repositories(history: History, projects: Collection[str]) -> dict[str, int]:
    """How many tasks the repositories of some projects have in their other folders."""
    names = {project.casefold() for project in projects}
    sql = "SELECT repo, coalesce(project, ''), count(*) FROM v1_tasks GROUP BY 1, 2"
    rows = [row for row in history.db.query(sql) if row[0]] if names else []
    meant = {repo for repo, project, _ in rows if names & {repo.casefold(), project.casefold()}}
    left: Counter[str] = Counter()
    for repo, project, tasks in rows:
        if repo in meant and project.casefold() not in names:
            left[repo] += tasks
    return left


def _clear_fallback(space: Workspace, history: History) -> None:
    """Otherwise forgotten work that waits for its endpoint would still be sent."""
    eraser = Eraser((), has_id=Tombstones(history.db).buried)
    for path in space.settings.fallback_dir.glob("*/**/*.jsonl"):
        eraser.erase(LogFile(str(path), str(path)))
    for problem in eraser.diagnostics.problems:
        space.warn(str(problem))


def forget(
    space: Workspace, unwanted: Unwanted, read_first: bool
) -> tuple[Forgotten, dict[str, int]]:
    """Also returns how many tasks stay in each repository of which a project was named."""
    # Damage may be met after the work is gone, and the second try then finds none.
    tries: list[tuple[Forgotten, dict[str, int]]] = []

    def remove(history: History) -> None:
        # Work whose log has not been read yet would otherwise come in with the next report.
        if read_first:
            space.ingest(history)
        with history.writing(space.controls.waiting):
            sum_up(space, history)
            left = _same_repositories(history, unwanted.filters.get("project", ()))
            by_rule = len(unwanted.names) == len(unwanted.filters)
            only = None if by_rule else chosen(space, history, unwanted.filters)
            own = space.settings.resource or database.decoded(history.db.get("resource") or "{}")
            exported = exports.sessions(history.db)
            forgotten = forgetting.forget(history, unwanted, space.controls.clock(), own, only)
            tries.append((forgotten, left))
            if history.path:
                # A subagent's export may be a session of its own.
                gone = forgotten.sessions | (exported - exports.sessions(history.db))
                delete_sessions(space.settings.state_dir / RECEIVED, gone)
                _clear_fallback(space, history)
            space.scrub(history)

    space.run_lasting(remove)
    for path in salvage.kept_files(place(space)):
        space.warn(f"{path} may still hold this work. history forget --damaged deletes that file.")
    return tries[0]


def erase(space: Workspace, archive: Sequence[LogFile], people: Collection[str]) -> Erased:
    """Take some people out of OTLP files."""
    eraser, changed, others = Eraser(people, space.settings.dry_run), 0, 0
    for found in walk(archive, eraser.diagnostics):
        labelled, faults = label_files([found])
        eraser.diagnostics.merge(faults)
        if labelled and labelled[0][2].source in (OTLP, NATIVE):
            changed += eraser.erase(found.file)
        else:
            others += found.size > 0
    return Erased(changed, others, eraser.diagnostics)


def accept_loss(space: Workspace) -> tuple[int, list[Path]]:
    """Give up what was damaged. Returns how many tasks are known to be lost, and the files."""

    def clear(history: History) -> tuple[int, list[Path]]:
        db, files = history.db, salvage.kept_files(place(space))
        with history.writing(space.controls.waiting):
            with db.transaction():
                tasks = db.value("SELECT count(DISTINCT trace_id) FROM damaged")
                db.query("DELETE FROM damaged")
                db.put(INCOMPLETE, False)
                forgetting.save(history)
            for path in files if history.path else ():
                database.remove(path)
            space.warnings[:] = [one for one in space.warnings if one not in space.lacking]
            space.scrub(history)
        return tasks, files

    return space.run_lasting(clear)
