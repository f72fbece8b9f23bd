"""Tells the session builder what was sent to the model: a session, or a task's API history."""

import re

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import MILLISECOND, Usage
from otel_bridge.readers.builder import ToolCall, Turn
from otel_bridge.readers.decoding import part
from otel_bridge.readers.session import Session
from otel_bridge.readers.toolbox import argument
from otel_bridge.sources.cline.records import (
    COMPLETION,
    INCLUDING,
    RUN,
    TOOLS,
    Block,
    Message,
    Metrics,
    ModelInfo,
    Origin,
    command_line,
    environment,
    finish,
    text_of,
    usage_of,
)

_TAGGED = re.compile(r"(?s)(?:\A|\n)<(task|feedback|user_message)>\n(.*)\n</\1>")
_WRAPPED = re.compile(r"(?s)\s*<user_input[^>]*>(.*)</user_input>\s*")
_RESULT = re.compile(r"(?s)\[(\w+)\b.*?\] Result:")
_HANDED_OVER = "Warning: this is a legacy conversation"
_DELEGATING = ("spawn_agent", "team_run_task", "team_spawn_teammate")


def _usage(metrics: Metrics, provider: str | None) -> Usage | None:
    if old := metrics.tokens:
        # Its cached tokens are the sum of reads and writes.
        return usage_of(old.prompt, old.cached, 0, old.completion, provider in INCLUDING)
    cache = metrics.cache_read_tokens, metrics.cache_write_tokens
    return usage_of(metrics.input_tokens, *cache, metrics.output_tokens, included=True)


def own_messages(messages: list[Message], began_as_task: bool) -> list[Message]:
    """Without the undated copy of an older task that a session resumes, which has its totals."""
    for number, message in enumerate(messages):
        if any(block.text.startswith(_HANDED_OVER) for block in message.blocks):
            return messages[number + 1 :]
    if not began_as_task:
        return messages
    # The copy is followed by a prompt, and that by the first dated response.
    dated = next((n for n, one in enumerate(messages) if one.ts), len(messages))
    return messages[max(dated - any(one.role != "user" for one in messages[dated:][:1]), 0) :]


def _has_failed(block: Block) -> bool:
    items = block.content if isinstance(block.content, list) else [block.content]
    return block.is_error or any(
        one.get("success") is False
        if isinstance(one, dict)
        else str(one).startswith('{"query"') and '"success":false' in str(one)[-2000:]
        for one in items
    )


class Conversation:
    def __init__(self, session: Session, diagnostics: Diagnostics, task: str | None = None) -> None:
        """`task` is for an API history, whose messages have no ids."""
        self.session, self._diagnostics, self._task = session, diagnostics, task
        self._model: str | None = None
        self._open: dict[str, ToolCall] = {}
        self.delegations: list[ToolCall] = []

    def read(self, messages: list[Message], start: int) -> None:
        time = next((one.ts * MILLISECOND for one in messages if one.ts), start)
        for number, message in enumerate(messages):
            time = message.ts * MILLISECOND or time + MILLISECOND
            if not message.ts and message.role == "user" and not self._open:
                # Earlier versions date only responses, and a prompt is nearer to the next.
                time = max([time, *(one.ts * MILLISECOND for one in messages[number : number + 2])])
            own = f"{message.id}:{message.ts}" if message.id and not self._task else None
            key = f"cline:{own or f'{self._task or self.session.id}:{message.ts or number}'}"
            before = self.session.latest
            origin = message.metadata or Origin()
            if origin.display_role == "error" and before:
                before.fail(time, "\n".join(map(text_of, message.blocks)), may_go_on=True)
            elif self._is_notice(message, origin):
                self._diagnostics.skip("messages that are not prompts")
            elif message.role.lower() == "assistant":
                self._response(message, key, time)
            elif message.role.lower() == "user":
                self._user(message, f"{key}:prompt", time)
            else:
                self._diagnostics.skip("records that describe no work")
            if not message.ts and (turn := self.session.latest) and turn is not before:
                turn.node.estimated = True

    @staticmethod
    def _is_notice(message: Message, origin: Origin) -> bool:
        """Such as a hook's output, a summary of the conversation or a reminder to go on."""
        plain = not message.metrics and all(block.type == "text" for block in message.blocks)
        hook = any(block.text.startswith("<hook_context") for block in message.blocks[:1])
        return plain and bool(hook or origin.kind or origin.display_role not in ("", "user"))

    def _user(self, message: Message, key: str, time: int) -> None:
        texts, prompt = [], None
        for block in message.blocks:
            text = text_of(block)
            told = _RESULT.match(text) if self._task else None
            # Cline's API history gives a result as text, in the order of the calls.
            named = (id for id, call in self._open.items() if told and call.node.name == told[1])
            if call := self._open.pop(block.tool_use_id or next(named, ""), None):
                finish(call, time, text, _has_failed(block))
                call.node.estimated = not message.ts
            elif not told or told[1] == COMPLETION:
                prompt = prompt or _TAGGED.search(text)
                texts += [text] if block.type == "text" else []
        if self._task:
            folder, model = environment(texts[-1] if texts else "")
            self.session.folder, self._model = folder or self.session.folder, model or self._model
            if prompt:
                self.session.begin(key, time, prompt=prompt[2])
            self.session.move(folder)
        elif not any(block.type == "tool_result" for block in message.blocks):
            wrapped = _WRAPPED.fullmatch(text := "\n".join(texts))
            self.session.begin(key, time, prompt=wrapped[1] if wrapped else text)

    def _response(self, message: Message, key: str, time: int) -> None:
        turn = self.session.latest or self.session.working(f"{key}:turn", time)
        info, metrics = message.model_info or ModelInfo(), message.metrics or Metrics()
        text = "\n".join(block.text for block in message.blocks if block.type == "text")
        before = next((n for n in reversed(turn.node.children) if n.role == "model_call"), None)
        model, provider = info.id or info.model_id or self._model, info.provider or info.provider_id
        usage = _usage(metrics, provider)
        node = turn.model_call(key, time, model, usage, text=text, provider=provider)
        if metrics.cost:
            node.attributes["agentic.cost.vendor_usd"] = metrics.cost
        if node.usage and before and not before.usage and not self._task:
            # Earlier versions give a turn's tokens only on its last message.
            node.usage.whole_run = True
        asked = [block for block in message.blocks if block.type == "tool_use"]
        for number, block in enumerate(asked):
            self._tool(turn, block, f"{key}:{number}", time)
        if not asked and (not self._task or f"<{COMPLETION}>" in text):
            turn.end(time)

    def _tool(self, turn: Turn, block: Block, key: str, time: int) -> None:
        call = TOOLS.call(turn, key, time, block.name, block.input, block.id)
        if block.name == RUN and call.open:
            call.command = command_line(part(block.input, object))
        if block.name in (COMPLETION, "submit_and_exit"):
            call.finish(time)
            turn.end(
                time, reply=argument(block.input, "result") or argument(block.input, "summary")
            )
            return
        self._open[block.id or key] = call
        self.delegations += [call] if block.name in _DELEGATING else []
        server, separator, tool = block.name.partition("__")
        if separator and server != "mcp":
            call.mcp(server, tool)
        elif block.name == "use_mcp_tool":
            call.mcp(argument(block.input, "server_name"), argument(block.input, "tool_name"))
