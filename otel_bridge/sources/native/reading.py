"""Reads files that hold exports, sorts their records by session, and builds each session."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from pathlib import Path

from otel_bridge.diagnostics import COPIES
from otel_bridge.errors import internal_error
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.limits import quoted
from otel_bridge.model import Task, ids
from otel_bridge.otlp.files import batches, requests
from otel_bridge.otlp.signals import SCOPE
from otel_bridge.readers.source import Context
from otel_bridge.sources.native.agents import NO_WORK, Told, told
from otel_bridge.sources.native.archive import Archive
from otel_bridge.sources.native.bridged import Bridged
from otel_bridge.sources.native.names import ACCOUNT, BOTH, NO_TASKS, NOT_REPLAYED, RECEIVED
from otel_bridge.sources.native.session import Session
from otel_bridge.sources.otlp import spans
from otel_bridge.sources.otlp.pieces import pieces

_ONLY_METRICS = (
    f"{NO_TASKS} hold only an agent's metrics, which tell of no task or call. "
    "Switch on the agent's log events as well."
)
_NO_WORK = (
    f"{NO_TASKS} hold an agent's export with no calls. Those are read from the log events of "
    "Claude Code, Codex, Gemini CLI and Qwen Code, and from the spans of Claude Code and "
    "Copilot CLI."
)


class _Sessions:
    def __init__(self, archive: Archive, bridged: Bridged, context: Context) -> None:
        self._archive, self._bridged, self._context = archive, bridged, context
        self._records: defaultdict[tuple[str, str], list[Told]] = defaultdict(list)
        self._programs: set[str] = set()
        self.any_work = self._any_metrics = False
        self._file = ""

    def take(self, file: LogFile) -> Iterator[spans.Placed]:
        """Keep a file's records of exports, and yield the spans of otel-bridge among them."""
        diagnostics, text = self._context.diagnostics, self._context.full_content
        self._file = file.name
        for line, signal, request in requests(file, diagnostics):
            try:
                for batch in batches(signal, request):
                    if batch.scope_name != SCOPE and not batch.has(b'"agentic.span.role"'):
                        self._programs.add(str(batch.labels.get("service.name", "unknown_service")))
                        for one in told(signal, batch, text, (file.name, line), diagnostics):
                            if self._archive.wants(one.session):
                                self._records[one.export.source, one.session].append(one)
                    elif signal == "traces":
                        yield from spans.of_batch(batch, file.name, line, diagnostics)
                    else:
                        diagnostics.skip("batches of OTLP metrics and logs")
            except (ValueError, RecursionError) as error:
                diagnostics.bad(file.name, line, str(error))

    def _person(self, records: list[Told]) -> str:
        """A person's name is sent at any --content, so no history that lasts gets an address."""
        context = self._context
        if user := next((one.user for one in records if one.user), None):
            return user
        email = next((one.email for one in records if one.email), "")
        if not email or context.owned:
            return ""
        short = blake2b(email.lower().encode(errors="replace"), digest_size=4).hexdigest()
        return email if context.full_content and context.fleeting else f"person-{short}"

    def tasks(self, at_end: bool = False) -> Iterator[Task]:
        """Those of the sessions that no unread file adds to."""
        diagnostics = self._context.diagnostics
        for key in sorted(k for k in self._records if at_end or self._archive.is_complete(k[1])):
            found, traces = self._records.pop(key), []
            # A sender repeats a request that it got no answer to.
            once = {one.record.identity: one.record for one in found}
            diagnostics.skip(COPIES, len(found) - len(once))
            export, person = found[0].export, self._person(found)
            session = Session(export, key[1], self._context)
            try:
                export.build(session, sorted(once.values(), key=lambda record: record.end))
                tasks = session.tasks()
            except Exception as error:
                # A fault in one session must not cost a team all the others.
                diagnostics.bad(self._file, 0, f"{internal_error(error)}; a session was not read")
                continue
            diagnostics.skip(NO_WORK, 0 if tasks else len(once))
            for task in tasks:
                root, task.resource = task.root, {"user.name": person} if person else None
                self.any_work |= not task.stand_in
                self._any_metrics |= task.stand_in
                diagnostics.skip("exported sessions that have only metrics", task.stand_in)
                if self._bridged.has(task):
                    # It can still add to its log, but is not sent by itself.
                    root.attributes[ACCOUNT] = BOTH
                traces.append(ids.trace_id(root.key))
                yield task
            self._archive.gave(key[1], traces)

    def why_no_work(self, received: bool) -> str | None:
        if self._any_metrics:
            return _ONLY_METRICS
        if self._context.diagnostics.skipped[NO_WORK]:
            # The receiver has a file for each session, from its first prompt on.
            return None if received else _NO_WORK
        if not self._programs:
            return None
        return (
            f"{NO_TASKS} are from another program, {quoted(min(self._programs))}, and hold no "
            "agent's work. otel-bridge send passes them on as they are."
        )


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    archive, bridged = Archive(files, context), Bridged(files if context.sending else ())
    sessions = _Sessions(archive, bridged, context)
    for file in archive.files():
        yield from sessions.tasks()
        for task in pieces(sessions.take(file), file.name, context.diagnostics):
            sessions.any_work = True
            if context.sending:
                context.diagnostics.remark(NOT_REPLAYED)
                archive.wants(task.session or "")
                bridged.add(task)
            elif archive.wants(task.trace_id.hex()):
                yield task
    yield from sessions.tasks(at_end=True)
    received = Path(files[0].path).parent.name == RECEIVED
    if not (sessions.any_work or context.resume) and (cause := sessions.why_no_work(received)):
        context.diagnostics.remark(cause)
    archive.save()
