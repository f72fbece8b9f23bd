"""Reads one rollout file into threads."""

import re
from collections.abc import Callable, Iterator

from otel_bridge.inputs.fields import fold
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.times import parse_time
from otel_bridge.model import MILLISECOND, UNDATED
from otel_bridge.readers.source import Context
from otel_bridge.sources.codex import pairing
from otel_bridge.sources.codex.header import Header, header_of, time_or_none, unnamed
from otel_bridge.sources.codex.records import Payload, Record, records
from otel_bridge.sources.codex.thread import Thread

NO_TIMES = "The oldest Codex format logs no tokens, and no times but its start: order is kept."

# No model answers this fast, and copying a record is never this slow.
_BURST_GAP = 200 * MILLISECOND
_TYPE_NAME = re.compile(r"\w{1,60}", re.A)

_HANDLERS: dict[str, Callable[[Thread, Payload], None]] = {
    "turncontext": Thread.settings,
    "compacted": Thread.compacted,
    "tokenusagerecord": Thread.usage_record,
    "event/threadsettingsapplied": Thread.tier,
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
    "event/execcommandend": pairing.report,
    "event/patchapplyend": pairing.report,
    "event/mcptoolcallend": pairing.report,
    "event/collabagentspawnend": pairing.report,
    "event/collabagentinteractionend": pairing.report,
    "item/message": Thread.message,
    "item/agentmessage": Thread.agent_mail,
    "item/reasoning": Thread.reasoning,
    "item/functioncall": pairing.call,
    "item/customtoolcall": pairing.call,
    "item/localshellcall": pairing.call,
    "item/toolsearchcall": pairing.call,
    "item/websearchcall": pairing.call,
    "item/imagegenerationcall": pairing.call,
    "item/functioncalloutput": pairing.output,
    "item/customtoolcalloutput": pairing.output,
    "item/toolsearchoutput": pairing.output,
    # Paginated rollouts wrap these in an item_completed event.
    "done/usermessage": Thread.prompt,
    "done/agentmessage": Thread.reply,
    "done/reasoning": Thread.reasoning,
    "done/commandexecution": pairing.report,
    "done/filechange": pairing.report,
    "done/mcptoolcall": pairing.report,
    "done/collabagenttoolcall": pairing.report,
    "done/subagentactivity": pairing.report,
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
        "event/websearchend",
        "event/agentreasoningrawcontent",
        "item/ghostsnapshot",
        "done/contextcompaction",
        "done/websearch",
    }
)


def is_read(kind: str) -> bool:
    return kind in _HANDLERS or kind in ("sessionmeta", "event/itemcompleted")


def _is_copied(header: Header, time: int, thread: Thread, leading: bool) -> bool:
    """Tell the header of copied history from that of another file joined to this one."""
    if leading:
        return header.born <= thread.header.born
    known = header.id == thread.header.parent or header.id in thread.ancestors
    return known and time >= thread.header.born


def _time(record: Record, thread: Thread | None, context: Context) -> int:
    if record.timestamp is not None:
        return parse_time(record.timestamp, context.diagnostics)
    if record.bare:
        context.diagnostics.remark(NO_TIMES)
        return thread.time + MILLISECOND if thread else UNDATED
    raise ValueError("is missing")


def threads(file: LogFile, context: Context) -> Iterator[Thread]:
    """Yield the file's thread, or several if files were joined, as they are on standard input."""
    diagnostics = context.diagnostics
    thread: Thread | None = None
    leading, opened = False, 0
    for line, record in records(file, diagnostics, is_read):
        kind, payload = record.kind, record.payload
        if kind == "event/itemcompleted" and payload.item:
            payload = payload.item
            kind = f"done/{fold(payload.type or '')}"
        handler = _HANDLERS.get(kind)
        if kind in _PASSED_OVER:
            diagnostics.skip(pairing.NO_WORK)
            continue
        if handler is None and kind != "sessionmeta":
            name = payload.type if "/" in kind else record.type
            known = name and _TYPE_NAME.fullmatch(name)
            diagnostics.skip(f"Codex records of type {name if known else 'unknown'}")
            continue
        try:
            time = _time(record, thread, context)
        except ValueError as error:
            # Its tokens and its place in the order are still good.
            diagnostics.bad(file.name, line, f"timestamp: {error}")
            time = (
                thread.time if thread else time_or_none(payload.timestamp, diagnostics) or UNDATED
            )
        if handler is None:
            header = header_of(record, time, diagnostics)
            if thread and header.id == thread.header.id and (leading or time != opened):
                diagnostics.skip("repeated Codex records")
            elif thread and _is_copied(header, time, thread, leading):
                thread.ancestors.setdefault(header.id, header)
            else:
                if thread:
                    yield thread
                thread, leading, opened = Thread(header, context), True, time
                thread.time = thread.copied_until = time
            continue
        if thread is None:
            thread = Thread(unnamed(time), context)
        if thread.time <= thread.copied_until < time < thread.copied_until + _BURST_GAP:
            thread.copied_until = time
        thread.time, thread.record, leading = time, record, False
        handler(thread, payload)
    if thread:
        thread.torn = file.name in diagnostics.torn
        yield thread
