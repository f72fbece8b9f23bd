"""Reads a family of files: rollouts into threads, and streams into runs."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from otel_bridge.diagnostics import NO_CLOCK, Diagnostics
from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import MILLISECOND, UNDATED, Task
from otel_bridge.readers.builder import SessionBuilder
from otel_bridge.readers.checkpoints import Checkpoints
from otel_bridge.readers.decoding import nanoseconds
from otel_bridge.readers.source import Context
from otel_bridge.readers.waits import FILE_TOOL, Waits
from otel_bridge.sources.codex import copies, family, resume, stream, tools
from otel_bridge.sources.codex.header import Header, header_of, time_or_none
from otel_bridge.sources.codex.labels import unnamed
from otel_bridge.sources.codex.records import Payload, Record, decoder
from otel_bridge.sources.codex.thread import Thread

_WAITS = Waits(
    asking=("request_user_input", "request_permissions"),
    limits=dict.fromkeys(("apply_patch",), FILE_TOOL),
)
NO_TIMES = f"The oldest Codex format logs no tokens, and no times but its start. {NO_CLOCK}"

# No model answers this fast, and copying a record is never this slow.
_BURST_GAP = 200 * MILLISECOND
_TYPE_NAME = re.compile(r"[\w.]{1,60}", re.A)

_HANDLERS: dict[str, Callable[[Thread, Payload], None]] = {
    "turncontext": Thread.settings,
    "compacted": Thread.compacted,
    "tokenusagerecord": Thread.usage_record,
    "event/threadsettingsapplied": Thread.applied,
    "event/tokencount": Thread.count,
    "event/taskstarted": Thread.started,
    "event/turnstarted": Thread.started,
    "event/taskcomplete": Thread.completed,
    "event/turncomplete": Thread.completed,
    "event/turnaborted": Thread.aborted,
    "event/error": Thread.failed,
    "event/streamerror": Thread.retried,
    "event/usermessage": Thread.prompt,
    "event/agentmessage": Thread.reply,
    "event/agentreasoning": Thread.reasoning,
    "event/execcommandend": tools.report,
    "event/patchapplyend": tools.report,
    "event/mcptoolcallend": tools.report,
    "event/websearchend": tools.report,
    "event/collabagentspawnend": tools.report,
    "event/collabagentinteractionend": tools.report,
    "item/message": Thread.message,
    "item/agentmessage": Thread.agent_mail,
    "item/reasoning": Thread.reasoning,
    "item/functioncall": tools.call,
    "item/customtoolcall": tools.call,
    "item/localshellcall": tools.call,
    "item/toolsearchcall": tools.call,
    "item/websearchcall": tools.call,
    "item/imagegenerationcall": tools.call,
    "item/functioncalloutput": tools.output,
    "item/customtoolcalloutput": tools.output,
    "item/toolsearchoutput": tools.output,
    # Paginated rollouts wrap these in an item_completed event.
    "done/usermessage": Thread.prompt,
    "done/agentmessage": Thread.reply,
    "done/reasoning": Thread.reasoning,
    "done/commandexecution": tools.report,
    "done/filechange": tools.report,
    "done/mcptoolcall": tools.report,
    "done/collabagenttoolcall": tools.report,
    "done/subagentactivity": tools.report,
    "done/extension": tools.report,
}
# Known kinds that hold no work, or repeat another record.
_PASSED_OVER = frozenset(
    {
        "state",
        "worldstate",
        "interagentcommunicationmetadata",
        "event/contextcompacted",
        "event/collabwaitingend",
        "event/collabcloseend",
        "event/agentreasoningrawcontent",
        "item/ghostsnapshot",
        "done/contextcompaction",
        "done/websearch",
    }
)
_READ = {*_HANDLERS, *stream.KINDS, "sessionmeta", "event/itemcompleted"}
_READ |= {f"done/{item}" for item in ("collabtoolcall", "websearch", "todolist", "error")}
_DECODER = decoder(_READ.__contains__)


def _is_copied(header: Header, time: int, thread: Thread, leading: bool) -> bool:
    """Tell the header of copied history from that of another file joined to this one."""
    if leading:
        return header.born <= thread.header.born
    known = header.id == thread.header.parent or header.id in thread.ancestors
    return known and time >= thread.header.born


def _threads(
    records: Iterable[Record],
    builder: SessionBuilder,
    streams: stream.Streams,
    points: Checkpoints,
    diagnostics: Diagnostics,
) -> Iterator[Thread]:
    """Yield a file's thread, or several if files were joined, as they are on standard input."""
    streams.begin(None)
    thread: Thread | None = None
    leading, opened = False, 0
    for record in records:
        kind, payload = record.kind, record.payload
        if kind == "event/itemcompleted" and payload.item:
            payload = payload.item
            kind = f"done/{fold(payload.type or '')}"
        handler = _HANDLERS.get(kind)
        if handler is None and kind != "sessionmeta":
            if kind in stream.KINDS:
                streams.add(payload)
            elif kind in _PASSED_OVER:
                diagnostics.skip(tools.NO_WORK)
            else:
                name = _TYPE_NAME.fullmatch((payload.type or "") if "/" in kind else record.type)
                diagnostics.skip(f"Codex records of type {name[0] if name else 'unknown'}")
            continue
        # A record whose time is lost still has its tokens, and its place in the order.
        time = nanoseconds(record.timestamp) or (
            thread.time if thread else time_or_none(payload.timestamp, diagnostics) or UNDATED
        )
        if record.bare and not record.timestamp:
            diagnostics.remark(NO_TIMES)
            time += MILLISECOND if thread else 0
        if handler is None:
            header = header_of(payload, time, diagnostics)
            if thread and header.id == thread.header.id and (leading or time != opened):
                diagnostics.skip("repeated Codex records")
            elif thread and _is_copied(header, time, thread, leading):
                thread.ancestors.setdefault(header.id, header)
            else:
                if thread:
                    yield thread
                thread, leading, opened = Thread(header, builder, diagnostics), True, time
                thread.time = thread.copied_until = time
                resume.restore(thread, points)
            continue
        if thread is None:
            thread = Thread(Header(unnamed(time), time), builder, diagnostics)
        if thread.time <= thread.copied_until < time < thread.copied_until + _BURST_GAP:
            thread.copied_until = time
        thread.time, thread.record, leading = time, record, False
        if points.active:
            resume.note(thread, kind, payload, points)
        handler(thread, payload)
    if thread:
        yield thread


def _mark_guesses(task: Task) -> Task:
    """Where a turn's own times are a guess, so are those of all its work."""
    if task.root.estimated:
        for node in task.root.walk():
            node.estimated = True
    return task


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    points, diagnostics = Checkpoints(files, context), context.diagnostics
    if len(files) > 1:
        points.refuse()
        points.active = False
    builder = SessionBuilder(
        context, "codex", provider="openai", local_keys=True, checkpoints=points, waits=_WAITS
    )
    streams = stream.Streams(context)
    threads: list[Thread] = []
    for file in files:
        if points.active:
            records = resume.records(file, _DECODER, points)
        else:
            records = _DECODER.records(file, diagnostics)
        if found := list(_threads(records, builder, streams, points, diagnostics)):
            found[-1].torn = file.name in diagnostics.torn
        threads += found
    if streams.runs or len(threads) != 1 or not resume.stands_alone(threads[0]):
        points.refuse()
    kept = copies.true_turns(threads, diagnostics)
    for turn in (turn for thread in threads for turn in thread.turns):
        if turn.left_out:
            points.enter(turn.work.part)
            diagnostics.skip(turn.left_out)
            builder.discard(turn.work)
    family.join(kept, builder)
    with_rollout = {thread.header.id for thread in threads}
    return chain(map(_mark_guesses, builder.tasks()), streams.tasks(with_rollout))
