"""Reads one log into tasks that are ready to be stored. Workers run this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from otel_bridge import sources
from otel_bridge.attributes.declare import LEVELS
from otel_bridge.diagnostics import Diagnostics, Problem
from otel_bridge.errors import BridgeError, internal_error
from otel_bridge.history.catalog import Extent, Found, Member
from otel_bridge.history.former_ids import Renamed
from otel_bridge.history.ownership import Origin
from otel_bridge.history.redaction import privacy_at, redact
from otel_bridge.history.replacing import Reading
from otel_bridge.history.trees import Packed, pack, unpack
from otel_bridge.ingest.extents import Change, measure, were_moved
from otel_bridge.model import SECOND, Content, Task, ids
from otel_bridge.model.copies import COPIES, without
from otel_bridge.readers.source import Context, Share, StaleCheckpointError
from otel_bridge.system.database import listed

# How long a task that has given its final answer waits for hooks, which may add to it.
CLOSING_TIME = 5 * SECOND


class Options(NamedTuple):
    content: Content
    now: int
    settle: int
    signature: int
    # Where the command looks, whether or not there is anything.
    places: frozenset[int] = frozenset()
    # The user added these logs by name, so any sender may send them.
    added: bool = False
    imported: bool = False
    # Whose these logs are, where they are not the user's own.
    resource: dict[str, str] | None = None
    # What is read may be sent without being asked for by name.
    sending: bool = False
    commands: tuple[str, ...] = ()


class Log(NamedTuple):
    """Files that are read together."""

    members: list[Member]
    # The stored logs that it takes the place of, and their files that are not among its own.
    earlier: Sequence[int] = ()
    gone: Sequence[Extent] = ()
    checkpoint: bytes | None = None
    # By source, the files that say more about this log's tasks.
    companions: tuple[tuple[str, tuple[Found, ...]], ...] = ()
    unchanged: frozenset[str] = frozenset()
    rewritten: frozenset[str] = frozenset()

    @property
    def source(self) -> str:
        return self.members[0].label.source

    @property
    def places(self) -> str:
        return listed(sorted({member.found.place for member in self.members}))

    @property
    def size(self) -> int:
        return sum(member.found.size for member in self.members)

    @property
    def is_shared(self) -> bool:
        return sources.source(self.source).shares_work and not sources.is_plugin(self.source)


class Helpers(NamedTuple):
    """What the main process offers a reader that shares its work."""

    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
    store: Callable[[Reading, list[Packed]], None]


def due(finished: bool, closing: bool, last_seen: int, settle: int) -> int:
    """When a task may be sent, if its log stays as it is. 0 for at once."""
    wait = (min(settle, CLOSING_TIME) if closing else 0) if finished else settle
    return wait and last_seen + wait


@lru_cache(maxsize=4)
def _annotator(name: str, files: tuple[Found, ...], full: bool) -> Callable[[Task], None] | None:
    # Faults in these files are reported when they are read as logs of their own.
    make = sources.source(name).annotator
    return make and make([found.file for found in files], Context(full_content=full))


def _packed(
    tasks: Iterable[Task], log: Log, diagnostics: Diagnostics, options: Options
) -> Iterator[Packed]:
    privacy = privacy_at(options.content)
    changed = min(max(member.found.changed for member in log.members), options.now)
    annotators = [_annotator(*companion, options.content == "full") for companion in log.companions]
    for task in tasks:
        for annotate in filter(None, annotators):
            annotate(task)
        # A clock that is missing, or runs ahead, cannot say how long the log has been silent.
        if not 0 < task.last_seen <= options.now + CLOSING_TIME:
            task.last_seen, task.closing = changed, False
        if options.resource is not None:
            task.resource = options.resource | (task.resource or {})
        nodes = ids.identify(task)
        if len({node.id for node in nodes}) < len(nodes):
            nodes, repeated = without(task, ())
            diagnostics.skip(COPIES, repeated)
        if nodes:
            redact(task, nodes, privacy)
            packed = pack(task, nodes)
            if sources.is_plugin(log.source):
                # A node of the wrong shape must fail now, and not each time that it is read.
                unpack(packed.tree)
            yield packed


def _noting_former_ids(
    tasks: Iterable[Task], former: dict[str, tuple[str, ...]], renamed: list[Renamed]
) -> Iterator[Task]:
    for task in tasks:
        if keys := former.get(task.root.key):
            trace = ids.trace_id(task.root.key)
            renamed += [Renamed(ids.number(ids.trace_id(key)[-8:]), trace, trace) for key in keys]
            renamed += [
                Renamed(ids.number(ids.span_id(key)), ids.span_id(node.key), trace)
                for node in task.root.walk()
                for key in former.get(node.key, ())
            ]
        yield task


def _do_share(
    work: Callable[[Any], tuple[list[Task], Any]], log: Log, options: Options, job: Any
) -> tuple[list[Packed], Diagnostics, Any]:
    (tasks, result), diagnostics = work(job), Diagnostics()
    return list(_packed(tasks, log, diagnostics, options)), diagnostics, result


def _due(options: Options, task: Packed) -> int:
    return due(task.finished, task.closing, task.last_seen, options.settle)


def _sharing(reading: Reading, log: Log, options: Options, helpers: Helpers) -> Share:
    # It goes with every job, and may have thousands of files, of which only the newest matters.
    log = Log([max(log.members, key=lambda member: member.found.changed)])

    def share(work: Any, jobs: Iterable[Any]) -> Iterator[tuple[list[Task], Any]]:
        for tasks, diagnostics, result in helpers.map(partial(_do_share, work, log, options), jobs):
            reading.diagnostics.merge(diagnostics)
            reading.tasks += tasks
            if tasks and not reading.earlier:
                # With nothing to compare them with, they need not wait. `_conclude` needs the last.
                *rest, last = sorted(reading.tasks, key=partial(_due, options))
                helpers.store(reading, rest)
                reading.tasks = [last]
            yield [], result

    return share


def _fill(
    reading: Reading, log: Log, resume: bytes | None, options: Options, helpers: Helpers | None
) -> Reading:
    context = Context(full_content=options.content == "full", resume=resume)
    context.commands = options.commands
    context.sending, context.fleeting = options.sending, not (options.sending or options.added)
    own = options.added and not options.imported
    context.owned = options.sending or own or "user.name" in (options.resource or {})
    context.unchanged, context.rewritten = log.unchanged, log.rewritten
    reading = replace(reading, tasks=[], renamed=[], diagnostics=context.diagnostics)
    if helpers:
        context.share = _sharing(reading, log, options, helpers)
    try:
        tasks = sources.source(log.source).read([m.found.file for m in log.members], context)
        tasks = _noting_former_ids(tasks, context.other_keys, reading.renamed)
        for packed in _packed(tasks, log, context.diagnostics, options):
            reading.tasks.append(packed)
    except Exception as error:
        if helpers and isinstance(error, BridgeError):
            raise
        if resume:
            raise StaleCheckpointError from error
        # A fault in reading one log must not cost the user all the others.
        what = internal_error(error)
        if sources.is_plugin(log.source):
            what = f"the plug-in {log.source} failed with an {what}"
        name = log.members[0].found.file.name
        context.diagnostics.bad(name, 0, f"{what}; the rest of this log was not read")
        reading.crashed = True
    else:
        reading.checkpoint = context.checkpoint
        reading.withdrawn = context.withdrawn if resume else None
    return reading


def _placed(problem: Problem, members: Sequence[Member]) -> Problem:
    """Name a problem's file by its id. A reader may have added the name of a table."""
    named = (m.found for m in members if problem.file.startswith(m.found.file.name))
    found = max(named, key=lambda found: len(found.file.name), default=None)
    rest = problem.file.removeprefix(found.file.name) if found else ""
    return Problem(f"{(found or members[0].found).id} {rest}", problem.line, problem.cause)


def _conclude(reading: Reading, log: Log, change: Change, options: Options) -> Reading:
    diagnostics = reading.diagnostics
    dues = (_due(options, task) for task in reading.tasks)
    # From a checkpoint, half a line may be all that is new.
    changed = max(member.found.changed for member in log.members)
    last = max(dues, default=0 if reading.withdrawn is None else changed + options.settle)
    if sources.source(log.source).rewrites:
        last = max(last, changed + options.settle)
    if diagnostics.torn and last > options.now:
        # A cut-off line is damage only once nobody is writing any more.
        reading.recheck = last
    else:
        diagnostics.count_torn_lines()
    failed = any(not problem.line for problem in diagnostics.problems)
    if reading.crashed or (diagnostics.unreadable and not (reading.tasks or log.checkpoint)):
        reading.recheck = 0
    needed = Change.INTACT if diagnostics.unreadable else Change.COPIED
    reading.covers_earlier = change >= needed and not failed
    diagnostics.problems = [_placed(problem, log.members) for problem in diagnostics.problems]
    return reading


def read_log(log: Log, options: Options, helpers: Helpers | None = None) -> Reading:
    source = sources.source(log.source)
    editable = not source.agent or "audit" in source.records
    measured = [measure(member.found, member.extent, editable) for member in log.members]
    change = min(change for _, change in measured)
    new = [member.found for member in log.members if not member.extent]
    lost_files = not were_moved(log.gone, new)
    if log.gone:
        change = min(change, Change.REWRITTEN if lost_files else Change.COPIED)
    start = min(filter(None, (member.label.start for member in log.members)), default=0)
    rank = bytes((options.imported, sources.names().index(log.source))) + start.to_bytes(8)
    content, places = LEVELS.index(options.content), "[]" if options.added else log.places
    empty = Reading(
        files={
            member.found.id: (member.found.stamp, extent)
            for member, (extent, _) in zip(log.members, measured, strict=True)
        },
        earlier=sorted(log.earlier),
        origin=Origin(0, rank, content, options.imported, places),
        signature=options.signature,
        places=log.places,
        lost_files=lost_files,
        in_order=log.source == "cursor",
        editable=editable,
    )
    if log.checkpoint and (change is Change.INTACT or source.tracks_files):
        files = [
            (m.found.file.path, m.extent, *now)
            for m, now in zip(log.members, measured, strict=True)
        ]
        log = log._replace(
            unchanged=frozenset(path for path, before, now, _ in files if before == now),
            rewritten=frozenset(path for path, *_, own in files if own is not Change.INTACT),
        )
        with suppress(StaleCheckpointError):
            reading = _fill(empty, log, log.checkpoint, options, helpers)
            return _conclude(reading, log, change, options)
    return _conclude(_fill(empty, log, None, options, helpers), log, change, options)


def read_logs(options: Options, logs: Sequence[Log]) -> list[Reading | None]:
    """A log whose reader shares its work is left to the main process, which has the workers."""
    return [None if log.is_shared else read_log(log, options) for log in logs]
