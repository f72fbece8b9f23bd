"""Joins the records of one tool call: the call, a report of its end, and its output."""

from otel_bridge.inputs.fields import fold
from otel_bridge.model import SECOND
from otel_bridge.sources.codex import tools
from otel_bridge.sources.codex.header import time_or_none
from otel_bridge.sources.codex.records import Payload, pick_text, pick_word
from otel_bridge.sources.codex.thread import Thread
from otel_bridge.sources.codex.tools import Tool
from otel_bridge.sources.codex.turn import Turn

NO_WORK = "Codex records that repeat others or hold no work"

# Calls that carry no name. The provider runs the hosted ones, so no output follows them.
_HOSTED = {"websearchcall": "web_search", "imagegenerationcall": "image_generation"}
_UNNAMED = {"localshellcall": "local_shell", "toolsearchcall": "tool_search", **_HOSTED}
_REPORTED = {
    "execcommandend": "exec_command",
    "commandexecution": "exec_command",
    "patchapplyend": "apply_patch",
    "filechange": "apply_patch",
}


def _begin(thread: Thread, turn: Turn, call_id: str | None, name: str, payload: Payload) -> Tool:
    key = turn.new_key(f"tool:{call_id or name}")
    tool = tools.begin(key, call_id, name, payload, thread.time, thread.full)
    turn.tools.append(tool)
    if call_id:
        turn.by_call_id[call_id] = tool
        thread.call_ids.add(call_id)
    return tool


def _find(thread: Thread, call_id: str | None) -> tuple[Turn, Tool] | None:
    turn = thread.turns[-1] if thread.turns else None
    tool = turn.by_call_id.get(call_id or "") if turn else None
    # A turn that has ended may have been sent, unless it still waits for this very call.
    return (turn, tool) if turn and tool and (tool.open or not turn.ended) else None


def call(thread: Thread, payload: Payload) -> None:
    kind, call_id = fold(payload.type or ""), payload.call_id or payload.id
    turn = thread.working()
    known = turn.by_call_id.get(call_id or "")
    if known and (known.open or known.node.start == thread.time):
        thread.diagnostics.skip("repeated Codex records")
        return
    turn.produced(thread.time)
    turn.answered = False
    tool = _begin(thread, turn, call_id, payload.name or _UNNAMED.get(kind, "unknown"), payload)
    turn.children.append(tool.node)
    if kind in _HOSTED:
        tool.open, tool.node.estimated = False, True
        tools.report(tool, payload)
        turn.searches += pick_word(payload.action, "type") == "search"
    elif tool.node.name in tools.SCRIPTS:
        turn.script = tool


def output(thread: Thread, payload: Payload) -> None:
    found = _find(thread, payload.call_id)
    if found is None or not found[1].open:
        thread.diagnostics.skip("Codex tool results with no open call")
        return
    turn, tool = found
    seconds = tools.finish(tool, payload.output, thread.time, thread.full)
    if thread.record.bare:
        thread.time = tool.node.end = tool.node.end + round(seconds * SECOND)
    turn.touch(thread.time)
    turn.heard(thread.time)


def report(thread: Thread, payload: Payload) -> None:
    call_id = payload.call_id or payload.id
    if found := _find(thread, call_id):
        turn, tool = found
        if tool.open:
            tool.node.end = max(tool.node.start, thread.time)
        tools.report(tool, payload)
        turn.touch(thread.time)
        return
    server = payload.server or pick_text(payload.invocation, "server")
    short = payload.tool or pick_text(payload.invocation, "tool")
    name = f"mcp__{server}__{short}" if server else _REPORTED.get(fold(payload.type or ""))
    running = thread.current
    if pick_word(payload.source) == "usershell":
        thread.diagnostics.skip("commands that the person ran in Codex")
    elif name is None:
        thread.diagnostics.skip(NO_WORK)
    elif running is None or call_id in thread.call_ids:
        thread.diagnostics.skip("Codex tool results with no open call")
    else:
        _reported_only(thread, running, _begin(thread, running, call_id, name, payload), payload)


def _reported_only(thread: Thread, turn: Turn, tool: Tool, payload: Payload) -> None:
    """Add a call that a script made, of which the log has only the end."""
    tool.open, turn.worked = False, True
    tools.report(tool, payload)
    start = time_or_none(thread.record.payload.started_at_ms, thread.diagnostics)
    if start and turn.start <= start <= thread.time:
        tool.node.start = start
    else:
        tool.node.estimated = True
    siblings = turn.script.node.children if turn.script and turn.script.open else turn.children
    siblings.append(tool.node)
    turn.touch(thread.time)
