"""Reads each session with those of its subagents, a few at a time, and only if it has changed."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import DecodeError, Struct, msgpack

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Task
from otel_bridge.model.ids import fingerprint, trace_id
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.sources.opencode.reader import tasks_of
from otel_bridge.sources.opencode.records import Export
from otel_bridge.sources.opencode.store import Outline, Store
from otel_bridge.system.workers import chunks

_LOAD_BYTES = 2**22
# Each load may have to copy the database, so a large one is loaded in larger pieces.
_MOST_LOADS = 64


class _Saved(Struct, array_like=True):
    """What a checkpoint keeps of a family, under the hash of its first session's id."""

    digest: int
    traces: list[bytes] = []
    skipped: dict[str, int] = {}
    remarks: list[str] = []


class _Forks:
    """A fork's copies of messages have new ids, but are older than the session that holds them."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        # Some message could be judged only by those of all earlier sessions.
        self.looked_back = False

    def without_copies(self, export: Export, diagnostics: Diagnostics) -> Export:
        session, own = export.info, []
        forked = "(fork #" in (session.title or "")
        for message in export.messages:
            mark = message.role, message.time.created
            older = message.time.created < session.time.created
            self.looked_back |= older and not forked
            if older and (forked or mark in self._seen):
                diagnostics.skip("messages that a fork copied from its original")
            else:
                self._seen.add(mark)
                own.append(message)
        return Export(session, own)


def _families(outlines: dict[str, Outline]) -> dict[int, list[Outline]]:
    """Oldest first."""
    families = defaultdict(list)
    for outline in sorted(outlines.values(), key=lambda o: (o.session.time.created, o.session.id)):
        top, below = outline.session.id, set()
        while (parent := outlines[top].session.parent) in outlines and top not in below:
            below.add(top)
            top = parent
        families[fingerprint(top)].append(outline)
    return families


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    try:
        saved = msgpack.decode(context.resume, type=dict[int, _Saved]) if context.resume else {}
    except DecodeError:
        raise StaleCheckpointError from None
    total, forks = context.diagnostics, _Forks()
    store = Store(files, total)
    families = _families(store.outlines)
    if saved.keys() - families.keys():
        raise StaleCheckpointError
    digests = {key: fingerprint(f"{[o.digest for o in own]}") for key, own in families.items()}
    changed = [key for key in families if key not in saved or saved[key].digest != digests[key]]
    most = max(_LOAD_BYTES, sum(o.size for o in store.outlines.values()) / _MOST_LOADS)
    for keys in chunks(changed, lambda key: sum(o.size for o in families[key]) / most):
        notes = {key: Diagnostics(torn=total.torn) for key in keys}
        exports = store.load({o.session.id: notes[key] for key in keys for o in families[key]})
        for key, own in notes.items():
            family = [forks.without_copies(exports.pop(o.session.id), own) for o in families[key]]
            tasks = list(tasks_of(family, Context(own, context.full_content)))
            traces = [trace_id(task.root.key) for task in tasks]
            context.withdrawn += set(saved[key].traces if key in saved else ()).difference(traces)
            saved[key] = _Saved(digests[key], traces, dict(own.skipped), sorted(own.remarks))
            total.merge(Diagnostics(own.unreadable, own.problems))
            yield from tasks
    for one in saved.values():
        total.merge(Diagnostics(0, [], Counter(one.skipped), set(one.remarks)))
    # A checkpoint holds no messages about faults, so a log that has any is read whole.
    if not (total.unreadable or total.torn or forks.looked_back):
        context.checkpoint = msgpack.encode(saved)
    elif context.resume:
        raise StaleCheckpointError
