"""Tool calls: their names, and how each ended. Outputs have no error flag, only wording."""

import re
from dataclasses import dataclass, field
from typing import Any

from otel_bridge.inputs.fields import to_integer
from otel_bridge.model import Node, Outcome
from otel_bridge.sources.codex.records import (
    Payload,
    embedded,
    pick,
    pick_text,
    pick_word,
    text_of,
)

_SHELLS = frozenset(
    {"shell", "shell_command", "local_shell", "container.exec", "exec_command", "write_stdin"}
)
# Calls that run a script, which in turn calls other tools.
SCRIPTS = frozenset({"exec", "wait", "js_repl"})
# Calls that give a subagent something to do.
_WAKERS = frozenset({"spawn_agent", "send_input", "followup_task", "assign_task"})

_PREAMBLE_CHARS = 20_000
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})\s*$", re.M | re.I)
_RUNNING = re.compile(r"^(?:Process|Script) running with (?:session|cell) ID", re.M)
_DECLINED = re.compile(
    r"(?:Wall time.*\n)?(?:aborted(?: by user|$)|user (?:cancelled|rejected) "
    r"|(?:exec command |patch )?rejected by user|\w+ failed.*rejected by user)"
)
_FAILED = re.compile(
    r"(?:apply_patch(?: verification)?|exec_command|write_stdin|Script|collab \w+|tool call)"
    r" (?:failed|error)|failed (?:to parse function arguments|in sandbox)|execution error"
    r"|unsupported (?:custom tool )?call|patch rejected|unable to locate image|err: "
)


@dataclass(slots=True, eq=False)
class Tool:
    """One call. Its node's key lacks the turn's, which is known only once copies are."""

    node: Node
    open: bool = True
    # A record of its own says how the call ended, which beats the wording of the output.
    judged: bool = False
    # The ids or paths of the subagents that it set to work.
    agents: set[str] = field(default_factory=set)
    # The item that update_plan put in progress, by number and title.
    todo: tuple[int | None, str | None] | None = None

    @property
    def woken(self) -> set[str]:
        worked = self.node.name in _WAKERS and self.node.outcome in ("success", "unknown")
        return self.agents if worked else set()

    def judge(self, outcome: Outcome, error_type: str = "tool_error") -> None:
        self.node.outcome = outcome
        self.node.error_type = error_type if outcome == "failed" else None

    def exited(self, code: int) -> None:
        self.node.attributes["process.exit.code"] = code
        # Codex ends a command that runs out of time with the code that timeout(1) uses.
        self.judge("failed" if code else "success", "timeout" if code == 124 else "nonzero_exit")


def _name_mcp(node: Node, server: str | None, tool: str | None) -> None:
    if server and tool:
        node.attributes["mcp.method.name"] = "tools/call"
        node.attributes["agentic.mcp.server"] = server
        node.attributes["agentic.mcp.tool"] = tool


def _in_progress(plan: list[Any]) -> tuple[int | None, str | None]:
    for number, step in enumerate(plan, 1):
        if pick_word(step, "status") == "inprogress":
            return number, pick_text(step, "step")
    return None, None


def begin(key: str, call_id: str | None, name: str, call: Payload, time: int, full: bool) -> Tool:
    if call.namespace and call.namespace.startswith("mcp__") and not name.startswith("mcp__"):
        name = f"{call.namespace.removesuffix('__')}__{name.removeprefix('__')}"
    node = Node("tool_call", key, name, time, time, "unknown")
    tool = Tool(node)
    given = call.arguments or call.input or call.action or call.command
    if call_id:
        node.attributes["gen_ai.tool.call.id"] = call_id
    if full and given:
        node.attributes["gen_ai.tool.call.arguments"] = text_of(given)
    if name.startswith("mcp__"):
        server, _, short = name.removeprefix("mcp__").partition("__")
        _name_mcp(node, server, short)
    elif name == "apply_patch":
        patch = pick_text(embedded(given), "input") or text_of(given)
        node.attributes["agentic.tool.lines_added"] = patch.count("\n+")
    elif name == "update_plan":
        plan = pick(embedded(given), "plan")
        tool.todo = _in_progress(plan) if isinstance(plan, list) else None
    elif name in _WAKERS:
        arguments = embedded(given)
        if target := pick_text(arguments, "target") or pick_text(arguments, "id"):
            tool.agents.add(target)
    return tool


def _exit_code(text: str, preamble: str, wrapped: Any) -> int | None:
    if wrapped is None:
        match = _EXIT.search(preamble) if text else None
        return int(match[1]) if match else None
    try:
        return to_integer(pick(wrapped, "metadata", "exit_code"))
    except ValueError:
        return None


def finish(tool: Tool, output: Any, time: int, full: bool) -> float:
    """Close a call with its output, and return the seconds that the output says it took."""
    node = tool.node
    runs = node.name in _SHELLS or node.name == "apply_patch"
    text = text_of(pick(output, "content") or output)
    wrapped = embedded(text) if runs or node.name == "spawn_agent" else None
    text = pick_text(wrapped, "output") or ("" if pick(wrapped, "metadata") else text)
    tool.open, node.end = False, max(time, node.start)
    node.attributes["agentic.tool.result_chars"] = len(text)
    if full and text:
        node.attributes["gen_ai.tool.call.result"] = text
    # What follows "Output:" is the command's own, and may quote anything.
    preamble = text[:_PREAMBLE_CHARS].partition("\nOutput:")[0]
    running = (runs or node.name in SCRIPTS) and not wrapped and _RUNNING.search(preamble)
    if running:
        node.attributes["agentic.tool.background"] = True
    if agent := pick_text(wrapped, "agent_id") or pick_text(wrapped, "task_name"):
        tool.agents.add(agent)
    code = _exit_code(text, preamble, wrapped) if runs else None
    if code is None and _DECLINED.match(preamble):
        tool.judge("cancelled")
    elif tool.judged and not (code and node.outcome == "success"):
        pass
    elif code is not None:
        tool.exited(code)
    elif pick(output, "success") is False or _FAILED.match(preamble):
        tool.judge("failed")
    elif node.name == "spawn_agent":
        tool.judge("success" if wrapped or tool.agents else "failed")
    elif running or not (node.name in _SHELLS or "agentic.mcp.tool" in node.attributes):
        tool.judge("success")
    seconds = pick(wrapped, "metadata", "duration_seconds")
    return seconds if isinstance(seconds, int | float) and 0 < seconds < 86_400 else 0


def report(tool: Tool, end: Payload) -> None:
    """Apply a record that states how a command, patch, MCP call or delegation went."""
    server = end.server or pick_text(end.invocation, "server")
    _name_mcp(tool.node, server, end.tool or pick_text(end.invocation, "tool"))
    receivers = end.receiver_thread_ids if isinstance(end.receiver_thread_ids, list) else []
    named = (end.new_thread_id, end.receiver_thread_id, end.agent_thread_id, *receivers)
    tool.agents.update(filter(None, map(pick_text, named)))
    status, result = pick_word(end.status), pick(end.result, "Ok") or end.result
    error = end.error or pick(end.result, "Err")
    if status == "declined" or _DECLINED.match(pick_text(error, "message") or text_of(error)):
        tool.judge("cancelled")
    elif end.exit_code is not None:
        tool.exited(end.exit_code)
    elif status == "failed" or end.success is False or error or pick(result, "isError") is True:
        tool.judge("failed")
    elif status == "completed" or end.success or result is not None:
        tool.judge("success")
    else:
        return
    tool.judged = True
