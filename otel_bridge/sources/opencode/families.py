"""Reads each session with those of its subagents, a few at a time, and only if it has changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Task
from otel_bridge.readers.changes import ChangedSessions
from otel_bridge.readers.source import Context, StaleCheckpointError
from otel_bridge.sources.opencode.reader import tasks_of
from otel_bridge.sources.opencode.records import Export, Message, Tokens
from otel_bridge.sources.opencode.store import Outline, Store
from otel_bridge.system.workers import chunks

_LOAD_BYTES = 2**22
# Each load may have to copy the database, so a large one is loaded in larger pieces.
_MOST_LOADS = 64


def _imported(messages: list[Message]) -> int:
    """How many Kilo took from another agent's log. Their responses took no time and no tokens."""
    count = 0
    for number, one in enumerate(messages, 1):
        if one.role == "assistant":
            instant = one.time.created == one.time.completed and one.finish == "stop"
            if not instant or one.tokens != Tokens() or any(part.tokens for part in one.parts):
                break
            count = number
    return count


class _Forks:
    """A fork's copies of messages have new ids, but are older than the session that holds them."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        # Some message could be judged only by those of all earlier sessions.
        self.looked_back = False

    def without_copies(self, export: Export, diagnostics: Diagnostics) -> Export:
        session, own = export.info, []
        forked = "(fork #" in (session.title or "")
        imported = _imported(export.messages)
        diagnostics.skip("messages that Kilo copied from another agent", imported)
        for message in export.messages[imported:]:
            if message.id.startswith("msg_migrated_"):
                # They have no tokens, and are read from that extension's own folder.
                diagnostics.skip("messages that Kilo copied from its older extension")
                continue
            mark = message.role, message.time.created
            older = message.time.created < session.time.created
            self.looked_back |= older and not forked
            if older and (forked or mark in self._seen):
                diagnostics.skip("messages that a fork copied from its original")
            else:
                self._seen.add(mark)
                own.append(message)
        return Export(session, own)


def _families(outlines: dict[str, Outline]) -> dict[str, list[Outline]]:
    """Oldest first."""
    families = defaultdict(list)
    for outline in sorted(outlines.values(), key=lambda o: (o.session.time.created, o.session.id)):
        top, below = outline.session.id, set()
        while (parent := outlines[top].session.parent) in outlines and top not in below:
            below.add(top)
            top = parent
        families[top].append(outline)
    return families


def read(files: Sequence[LogFile], context: Context, source: str = "opencode") -> Iterator[Task]:
    """Kilo has the same keys, as its sessions were once read as OpenCode's."""
    store, forks = Store(files, context.diagnostics), _Forks()
    families = _families(store.outlines)
    sessions = ChangedSessions(context, {id: [o.digest for o in f] for id, f in families.items()})
    most = max(_LOAD_BYTES, sum(o.size for o in store.outlines.values()) / _MOST_LOADS)
    for ids in chunks(sessions.changed, lambda id: sum(o.size for o in families[id]) / most):
        own = {id: sessions.context() for id in ids}
        exports = store.load(
            {o.session.id: own[id].diagnostics for id in ids for o in families[id]}
        )
        for id, one in own.items():
            family = [exports.pop(o.session.id) for o in families[id]]
            kept = [forks.without_copies(export, one.diagnostics) for export in family]
            yield from sessions.keep(id, one, tasks_of(kept, one, source))
    sessions.save()
    if forks.looked_back:
        if context.resume:
            raise StaleCheckpointError
        context.checkpoint = None
