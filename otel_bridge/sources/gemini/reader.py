"""Tells the session builder what Gemini CLI's messages say."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Outcome, Task, Usage
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.decoding import nanoseconds
from otel_bridge.readers.session import Session
from otel_bridge.readers.source import Context
from otel_bridge.readers.tool_call import as_text
from otel_bridge.readers.toolbox import Toolbox
from otel_bridge.readers.waits import FILE_TOOL, WEB_TOOL, Waits
from otel_bridge.sources.gemini.chats import Chat, Record, Tokens, Tool, read_chats, text_of

_WAITS = Waits(
    asking=("ask_user", "exit_plan_mode"),
    limits=dict.fromkeys(("read_file", "write_file", "replace"), FILE_TOOL)
    | dict.fromkeys(("web_fetch", "google_web_search"), WEB_TOOL),
)
_TOOLS = Toolbox(
    commands={"run_shell_command": "command"},
    edits={"write_file": "content", "replace": "new_string"},
    skills={"activate_skill": "name"},
    subagents=dict.fromkeys(("invoke_agent", "delegate_to_agent"), "agent_name"),
)
_OUTCOMES: dict[str, Outcome] = {"success": "success", "error": "failed", "cancelled": "cancelled"}
_NOT_PROMPTS = ("I ran the following shell command:", "<state_snapshot>", "<scratchpad>")
_GOING_ON = ("System: ", "[Function Response")
_COMPACTED = "Got it. Thanks for the additional context!"
_CANCELLED = ("Request cancelled", "User cancelled")
# Only at the result's end, as a command may print the same words.
_EXIT = re.compile(
    r"^Exit Code: (-?\d{1,10})(?:\n(?:Signal|Background PIDs|Process Group PGID): .*)*"
    r"\s*(?:</untrusted_context>\s*)?\Z",
    re.M,
)
_MCP = re.compile(r"(.+) \((.+) MCP Server\)")
_SUBAGENT = re.compile(r"Subagent '([\w-]+)' finished\.\nTermination Reason: (\w+)")
_STATUS = re.compile(r'(?:"code\\?": ?|status:? )([45]\d\d)\b')
# About one token each: a word, a digit, a run of punctuation, a run of line ends.
_PIECE = re.compile(r"[^\W\d_]+|\d|[^\w\s]+|\n+")
_FEWER_TOKENS_THAN_A_TOOL_CALL = 5


class _Delegation(NamedTuple):
    call: ToolCall
    agent_id: str | None
    name: str


def _usage(tokens: Tokens) -> Usage:
    return Usage(
        uncached=max(tokens.input - tokens.cached, 0) + tokens.tool,
        cache_read=tokens.cached,
        output=tokens.output + tokens.thoughts,
        reasoning=tokens.thoughts,
    )


def _is_only_text(text: str, tokens: Tokens) -> bool:
    """Whether the text accounts for all of the output, so that no tool was asked for.

    Nothing else tells a last reply from "I will run the tests", as a tool is logged at its end.
    """
    return tokens.output <= len(_PIECE.findall(text)) + _FEWER_TOKENS_THAN_A_TOOL_CALL


def _responses(content: object) -> list[dict[str, object]]:
    parts = content if isinstance(content, list) else [content]
    found = (one.get("functionResponse") for one in parts if isinstance(one, dict))
    return [one for one in found if isinstance(one, dict)]


def _result(tool: Tool) -> str:
    for one in _responses(tool.result):
        if one.get("id", tool.id) == tool.id and isinstance(response := one.get("response"), dict):
            return as_text(response.get("output", response.get("error", response)))
    return text_of(tool.result)


class _Reader:
    """Reads one chat: a session, or one run of a subagent."""

    def __init__(self, builder: SessionBuilder, chat: Chat, context: Context) -> None:
        self._diagnostics, self.header = context.diagnostics, chat.header
        id = chat.header.session_id or None
        self._session = Session(builder, id, chat.folder, chat.header.summary, agent_id=id)
        self.is_subagent = chat.header.kind == "subagent"
        self._session.agent = "subagent" if self.is_subagent else None
        self.turns = self._session.turns
        self.delegations: list[_Delegation] = []
        for message in chat.messages.values():
            time, text = nanoseconds(message.timestamp) or 0, text_of(message.content)
            if message.type == "user":
                self._user(message, time, text)
            elif message.type == "gemini":
                self._response(message, time, text)
            else:
                self._notice(message, time, text)

    def _begin(self, message: Record, time: int, prompt: str | None) -> Turn:
        return self._session.begin(f"gemini:turn:{message.id}", time, "prompt", prompt, message.id)

    def _user(self, message: Record, time: int, text: str) -> None:
        if text.startswith(_NOT_PROMPTS):
            self._diagnostics.skip("messages that are not prompts")
        elif _responses(message.content) or text.startswith(_GOING_ON):
            if self.turns:
                self.turns[-1].heard(time)
        elif self.is_subagent and self.turns:
            self.turns[-1].heard(time)
        else:
            self._begin(message, time, text_of(message.display_content) or text)

    def _response(self, message: Record, time: int, text: str) -> None:
        tokens = message.tokens
        if not tokens and not message.tool_calls:
            if text == _COMPACTED:
                self._session.compacted(time)
            self._diagnostics.skip("replies with no token counts, such as compaction writes")
            if message.model and text and self.turns:
                self.turns[-1].answered = True
                self.turns[-1].reach(time)
            return
        turn = self.turns[-1] if self.turns else self._begin(message, time, None)
        self._session.note_compactions(turn)
        if tokens:
            final = bool(text) and not message.tool_calls and _is_only_text(text, tokens)
            key = f"gemini:response:{message.id}"
            turn.model_call(key, time, message.model, _usage(tokens), text=text, final=final)
            turn.answered = bool(text)
        for tool in message.tool_calls:
            self._tool(turn, f"gemini:tool:{message.id}:{tool.id}", tool, time)

    def _tool(self, turn: Turn, key: str, tool: Tool, time: int) -> None:
        call = _TOOLS.call(turn, key, time, tool.name, tool.args, tool.id)
        shell, result = tool.name in _TOOLS.commands, _result(tool)
        if mcp := _MCP.fullmatch(tool.display_name):
            call.mcp(mcp[2], mcp[1])
        outcome, code = _OUTCOMES.get(tool.status), _EXIT.search(result) if shell else None
        ended = _SUBAGENT.match(result)
        if ended and ended[2] != "GOAL":
            outcome = "cancelled" if ended[2] == "ABORTED" else "failed"
        if ended or tool.agent_id or tool.name in _TOOLS.subagents:
            asked = call.node.attributes.get("agentic.tool.subagent_type", tool.name)
            name = call.node.attributes["agentic.tool.subagent_type"] = (
                ended[1] if ended else str(asked)
            )
            self.delegations.append(_Delegation(call, tool.agent_id, name))
        timed_out = shell and result.startswith("Command was automatically cancelled")
        if outcome:
            call.finish(
                nanoseconds(tool.timestamp) or time,
                "failed" if timed_out else outcome,
                result=result,
                exit_code=int(code[1]) if code else None,
                error_type="timeout" if timed_out else None,
            )

    def _notice(self, message: Record, time: int, text: str) -> None:
        turn = self.turns[-1] if self.turns and not self.turns[-1].ended else None
        if turn and message.type == "info" and text.startswith(_CANCELLED):
            turn.interrupt(time)
        elif turn and message.type == "error" and "API Error" in text:
            status = _STATUS.search(text)
            turn.fail(time, text, status and int(status[1]))
        else:
            self._diagnostics.skip("notices shown to the user")


def _place(child: _Reader, readers: list[_Reader]) -> None:
    """Put a subagent under the call that names it, or else under what ran when it began."""
    run = child.turns[0]
    start = run.node.start
    free = [one for other in readers for one in other.delegations if not one.call.node.children]
    named = (one for one in free if one.agent_id == child.header.session_id)
    around = (
        one
        for one in free
        if not one.agent_id and one.call.node.start <= start <= one.call.node.end
    )
    if found := next(named, None) or next(around, None):
        run.node.name = found.name
        run.attach(found.call)
        return
    # Its call is not logged until it returns, and never if the program is killed first.
    turns = (turn for other in readers if not other.is_subagent for turn in other.turns)
    if earlier := [turn for turn in turns if turn.node.start <= start]:
        run.attach(max(earlier, key=lambda turn: turn.node.start))
        run.passed = run.top.sealed


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    builder = SessionBuilder(context, "gemini", provider="gcp.gemini", waits=_WAITS)
    readers = [_Reader(builder, chat, context) for chat in read_chats(files, context.diagnostics)]
    children = [reader for reader in readers if reader.is_subagent and reader.turns]
    for child in sorted(children, key=lambda child: child.turns[0].node.start):
        _place(child, readers)
    return builder.tasks()
