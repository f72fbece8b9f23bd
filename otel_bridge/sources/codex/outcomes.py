"""How a tool call ended. Outputs have no error flag, so it is read from reports and wording."""

import re
from typing import Any

from otel_bridge.inputs.fields import fold, to_integer
from otel_bridge.readers.builder import ToolCall
from otel_bridge.sources.codex.records import (
    Payload,
    embedded,
    pick,
    pick_text,
    pick_word,
    text_of,
)

SHELLS = frozenset(
    {"shell", "shell_command", "local_shell", "container.exec", "exec_command", "write_stdin"}
)
# Calls that run a script, which in turn calls other tools.
SCRIPTS = frozenset({"exec", "wait", "js_repl"})
# Calls that give a subagent something to do.
WAKERS = frozenset({"spawn_agent", "send_input", "followup_task", "assign_task"})
_REPORTED = {
    "execcommandend": "exec_command",
    "commandexecution": "exec_command",
    "patchapplyend": "apply_patch",
    "filechange": "apply_patch",
    "websearchend": "web_search",
    "web.search": "web_search",
}

_PREAMBLE_CHARS = 20_000
_EXIT = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d{1,10})\s*$", re.M | re.I)
# What a script prints when it passes a command's result on whole.
_PASSED_ON = re.compile(r'^\{"chunk_id":"\w*",[^{\n]{0,200}?"exit_code":(-?\d{1,10})', re.M)
_RUNNING = re.compile(r"^(?:Process|Script) running with (?:session|cell) ID ?(\w*)", re.M)
_DECLINED = re.compile(
    r"(?:Wall time.*\n)?(?:aborted(?: by user|$)|user (?:cancelled|rejected) "
    r"|(?:exec command |patch )?rejected by user|\w+ failed.*rejected by user)"
)
_FAILED = re.compile(
    r"(?:apply_patch(?: verification)?|exec_command|write_stdin|Script|collab \w+|tool call)"
    r" (?:failed|error)|failed (?:to parse function arguments|in sandbox)|execution error"
    r"|unsupported (?:custom tool )?call|patch rejected|unable to locate image|err: "
)


def _exited(tool: ToolCall, code: int) -> None:
    # Codex ends a command that runs out of time with the code that timeout(1) uses.
    tool.judge(exit_code=code, error_type="timeout" if code == 124 else None)


class Result:
    """A call's output, as it was given to the model."""

    def __init__(self, name: str, output: Any) -> None:
        self._runs = name in SHELLS or name == "apply_patch"
        self._failed = pick(output, "success") is False
        text = text_of(pick(output, "content") or output)
        self._wrapped = wrapped = embedded(text) if self._runs or name == "spawn_agent" else None
        self._text = pick_text(wrapped, "output") or ("" if pick(wrapped, "metadata") else text)
        # What follows "Output:" is the command's own, and may quote anything.
        self._preamble = self._text[:_PREAMBLE_CHARS].partition("\nOutput:")[0]
        # The id under which it runs on, if it does.
        self.process = match[1] if (match := _RUNNING.search(self._preamble)) else None
        self.agent = pick_text(wrapped, "agent_id") or pick_text(wrapped, "task_name")
        seconds = pick(wrapped, "metadata", "duration_seconds")
        self.seconds = seconds if isinstance(seconds, int | float) and 0 < seconds < 86_400 else 0

    def _exit_code(self) -> int | None:
        if self._wrapped is None:
            match = _EXIT.search(self._preamble)
            return int(match[1]) if match else None
        try:
            return to_integer(pick(self._wrapped, "metadata", "exit_code"))
        except ValueError:
            return None

    def finish(self, tool: ToolCall, time: int, has_agent: bool) -> None:
        node, name, preamble = tool.node, tool.node.name, self._preamble
        code = self._exit_code() if self._runs else None
        if name in SCRIPTS and tool.command and (codes := _PASSED_ON.findall(self._text)):
            # As in a line of several commands, the last one decides.
            code = int(codes[-1])
        may_run_on = (self._runs or name in SCRIPTS) and not self._wrapped
        running = may_run_on and self.process is not None
        outcome, error_type = node.outcome, node.error_type
        reported = outcome != "unknown"
        if code is None and _DECLINED.match(preamble):
            outcome = "cancelled"
        elif reported:
            pass
        elif self._failed or _FAILED.match(preamble):
            outcome = "failed"
        elif name == "spawn_agent":
            outcome = "success" if self._wrapped or has_agent else "failed"
        elif running or not (name in SHELLS or "agentic.mcp.tool" in node.attributes):
            outcome = "success"
        tool.finish(time, outcome, result=self._text, error_type=error_type, background=running)
        if not self._text:
            node.attributes.pop("gen_ai.tool.call.result", None)
        # A report beats the output's wording, but no report makes a success of a failed command.
        if code is not None and (not reported or (code and outcome == "success")):
            _exited(tool, code)


def _mcp(end: Payload) -> tuple[str | None, str | None]:
    server = end.server or pick_text(end.invocation, "server")
    return server, end.tool or pick_text(end.invocation, "tool")


def reported_name(end: Payload) -> str | None:
    """The tool's name, for a call of which there is only a report."""
    server, short = _mcp(end)
    kind = pick_text(end.kind) or fold(end.type or "")
    return f"mcp__{server}__{short}" if server else _REPORTED.get(kind)


def receivers(end: Payload) -> list[str]:
    """The threads that a report says were spoken to."""
    named = end.receiver_thread_ids if isinstance(end.receiver_thread_ids, list) else []
    return list(filter(None, map(pick_text, named)))


def report(tool: ToolCall, end: Payload) -> None:
    """Apply a record that states how a command, patch, MCP call or delegation went."""
    if all(names := _mcp(end)):
        tool.mcp(*names)
    status, result = pick_word(end.status), pick(end.result, "Ok") or end.result
    error = end.error or pick(end.result, "Err")
    if status == "declined" or _DECLINED.match(pick_text(error, "message") or text_of(error)):
        tool.judge("cancelled")
    elif end.exit_code is not None:
        _exited(tool, end.exit_code)
    elif status == "failed" or end.success is False or error or pick(result, "isError") is True:
        tool.judge("failed")
    elif status == "completed" or end.success or result is not None or end.query is not None:
        tool.judge("success")
    else:
        return
    tool.node.incomplete = False


def finish_as_reported(tool: ToolCall, end: Payload, time: int) -> None:
    """End a call for which no output follows the report."""
    report(tool, end)
    result = text_of(end.aggregated_output or pick(end.result, "content")) or None
    tool.finish(time, tool.node.outcome, result=result, error_type=tool.node.error_type)
