"""Joins the records of a tool call: the call, a report of its end, and its output."""

import re
import shlex
from typing import Any

from otel_bridge.inputs.fields import fold
from otel_bridge.model import SECOND
from otel_bridge.privacy.exclusion import worked_in
from otel_bridge.readers.builder import ToolCall
from otel_bridge.readers.tool_call import count_lines
from otel_bridge.sources.codex import outcomes
from otel_bridge.sources.codex.header import time_or_none
from otel_bridge.sources.codex.records import (
    Payload,
    embedded,
    pick,
    pick_text,
    pick_word,
    text_of,
)
from otel_bridge.sources.codex.thread import Thread
from otel_bridge.sources.codex.turn import RolloutTurn

NO_WORK = "Codex records that repeat others or hold no work"
_NO_CALL = "Codex tool results with no open call"

# Calls that carry no name. The provider runs the hosted ones, so no output follows them.
_HOSTED = {"websearchcall": "web_search", "imagegenerationcall": "image_generation"}
_UNNAMED = {"localshellcall": "local_shell", "toolsearchcall": "tool_search", **_HOSTED}
_GIVES_LINE = re.compile(r"(?i)(?:sh|powershell)(?:\.exe)?(?: -\w+)* -(?:l?c|command)$").search
# Strings and comments are matched too, so that a command which they only mention is passed over.
_STRING = r"""(?:"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|`(?:[^`\\]|\\.)*+`?)"""
_IN_SCRIPT = re.compile(
    rf"""(?s)[{{,]\s*+["']?(?:cmd|command)["']?\s*+:\s*+({_STRING})|{_STRING}|//[^\n]*"""
).findall
_ESCAPE = re.compile(r"(?s)\\(.)").sub


def _in_progress(plan: list[Any]) -> tuple[int | None, str | None]:
    for number, step in enumerate(plan, 1):
        if pick_word(step, "status") == "inprogress":
            return number, pick_text(step, "step")
    return None, None


def _command(given: Any) -> str | None:
    """The command line, from arguments that hold it as text or as words such as bash -lc LINE."""
    arguments = embedded(given)
    words = pick(arguments, "cmd") or pick(arguments, "command") or given
    if isinstance(words, list):
        start = " ".join(map(str, words[:-1]))
        last = start == "apply_patch" or _GIVES_LINE(start[:1000])
        words = words[-1] if last else shlex.join(map(str, words))
    return None if isinstance(arguments, dict) and words is given else pick_text(words)


def _commands_of(script: str) -> str | None:
    """The command lines that a script spells out, one to a line."""
    if "tools.exec_command(" not in script and "tools.shell_command(" not in script:
        return None
    lines = "\n".join(line[1:-1] for line in _IN_SCRIPT(script) if line)
    return _ESCAPE(lambda found: {"n": "\n", "t": "\t"}.get(found[1], found[1]), lines) or None


def _lines_added(change: Any) -> int:
    if pick_word(change, "type") == "add":
        return count_lines(pick_text(change, "content"))
    return (pick_text(change, "unified_diff") or "").partition("@@")[2].count("\n+")


def _note_agents(turn: RolloutTurn, tool: ToolCall, *named: Any) -> None:
    if names := set(filter(None, map(pick_text, named))):
        turn.agents.setdefault(tool, set()).update(names)


def _begin(
    thread: Thread, turn: RolloutTurn, name: str, payload: Payload, under: ToolCall | None = None
) -> ToolCall:
    call_id, namespace = payload.call_id or payload.id, payload.namespace or ""
    key = turn.new_key(f"tool:{call_id or name}")
    if namespace.startswith("mcp__") and not name.startswith("mcp__"):
        name = f"{namespace.removesuffix('__')}__{name.removeprefix('__')}"
    given = payload.arguments or payload.input or payload.action or payload.command
    tool = turn.work.tool_call(
        key,
        thread.time,
        name,
        id=call_id,
        arguments=text_of(given) if given else None,
        command=_command(given) if name in outcomes.SHELLS else None,
        under=under,
    )
    if payload.cwd:
        turn.work.paths.add(worked_in(payload.cwd.removeprefix("file://")))
    if name == "write_stdin":
        # Its result is the rest of that command's output, such as a commit after slow hooks.
        tool.command = turn.running.get(str(pick(embedded(given), "session_id")))
    elif name == "apply_patch" and given:
        tool.lines_added = (pick_text(embedded(given), "input") or text_of(given)).count("\n+")
    elif name == "apply_patch" and isinstance(changes := payload.changes, dict):
        tool.arguments = {"files": list(changes)}
        tool.lines_added = sum(map(_lines_added, changes.values()))
    elif name == "exec":
        tool.command = _commands_of(text_of(given))
    elif name == "update_plan" and isinstance(plan := pick(embedded(given), "plan"), list):
        turn.todos[tool] = _in_progress(plan)
    elif name in outcomes.WAKERS:
        _note_agents(turn, tool, pick(embedded(given), "target") or pick(embedded(given), "id"))
    if call_id:
        turn.by_call_id[call_id] = tool
        thread.call_ids.add(call_id)
    return tool


def _find(thread: Thread, call_id: str | None) -> tuple[RolloutTurn, ToolCall] | None:
    turn = thread.turns[-1] if thread.turns else None
    tool = turn.by_call_id.get(call_id or "") if turn else None
    # A turn that has ended may have been sent, unless it still waits for this very call.
    return (turn, tool) if turn and tool and (tool.open or not turn.ended) else None


def _finish_unheard(turn: RolloutTurn, tool: ToolCall, payload: Payload) -> None:
    """End a call that is logged whole in one record, and whose result is no input to the model."""
    cursor = turn.work.cursor
    outcomes.finish_as_reported(tool, payload, tool.node.end)
    turn.work.cursor = cursor


def call(thread: Thread, payload: Payload) -> None:
    kind, turn = fold(payload.type or ""), thread.working()
    known = turn.by_call_id.get(payload.call_id or payload.id or "")
    if known and (known.open or known.node.start == thread.time):
        thread.diagnostics.skip("repeated Codex records")
        return
    turn.produced(thread.time)
    turn.answered = False
    tool = _begin(thread, turn, payload.name or _UNNAMED.get(kind, "unknown"), payload)
    if kind in _HOSTED:
        _finish_unheard(turn, tool, payload)
        tool.node.estimated = True
        turn.searches += pick_word(payload.action, "type") == "search"
    elif tool.node.name in outcomes.SCRIPTS:
        turn.script = tool


def output(thread: Thread, payload: Payload) -> None:
    found = _find(thread, payload.call_id)
    if found is None or not found[1].open:
        thread.diagnostics.skip(_NO_CALL)
        return
    turn, tool = found
    if tool.node.name == "exec" and thread.header.paginated:
        tool.command = None  # Each of its commands has a record of its own, if only later.
    result = outcomes.Result(tool.node.name, payload.output)
    if thread.record.bare:
        thread.time += round(result.seconds * SECOND)
    _note_agents(turn, tool, result.agent)
    if result.process and tool.command:
        turn.running[result.process] = tool.command
    result.finish(tool, thread.time, has_agent=tool in turn.agents)


def report(thread: Thread, payload: Payload) -> None:
    call_id, running = payload.call_id or payload.id, thread.current
    script = running.script if running and running.script and running.script.open else None
    if found := _find(thread, call_id):
        turn, tool = found
        if tool.open:
            tool.node.end = max(tool.node.start, thread.time)
        named = payload.new_thread_id, payload.receiver_thread_id, payload.agent_thread_id
        _note_agents(turn, tool, *named, *outcomes.receivers(payload))
        outcomes.report(tool, payload)
        turn.work.reach(thread.time)
    elif pick_word(payload.source) == "usershell":
        thread.diagnostics.skip("commands that the person ran in Codex")
    elif not (name := outcomes.reported_name(payload)) or (name == "web_search" and not script):
        thread.diagnostics.skip(NO_WORK)
    elif not running or call_id in thread.call_ids:
        thread.diagnostics.skip(_NO_CALL)
    else:
        # A script made this call, and the log has only its end.
        if script and name == "exec_command":
            script.command = None
        tool, running.worked = _begin(thread, running, name, payload, script), True
        _finish_unheard(running, tool, payload)
        start = time_or_none(thread.record.payload.started_at_ms, thread.diagnostics)
        if start and running.node.start <= start <= thread.time:
            tool.node.start = start
        else:
            tool.node.estimated = True
