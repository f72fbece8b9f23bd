"""Copilot CLI's export: GenAI spans, of which an agent's repeats the usage of its calls."""

from contextlib import suppress
from typing import Any

import msgspec

from otel_bridge.model import Node, Usage
from otel_bridge.readers.builder import ToolCall, Turn
from otel_bridge.readers.usage import cache_included
from otel_bridge.sources.native.names import VENDOR_COST
from otel_bridge.sources.native.records import Export, Record, Text
from otel_bridge.sources.native.session import FIRST_TOKEN, Session, put

_COUNTS = {
    "input": ("input_tokens",),
    "read": ("cache_read.input_tokens", "cache_read_input_tokens"),
    "written": (
        *("cache_creation.input_tokens", "cache_creation_input_tokens"),
        "cache_write.input_tokens",
    ),
    "output": ("output_tokens",),
    "reasoning": ("reasoning.output_tokens", "reasoning_output_tokens"),
}
# A billion of them are one AI credit, which is a cent.
_CHARGE, _UNITS_A_DOLLAR = "github.copilot.nano_aiu", 10**11
_ABORT, _COMPACTED = "github.copilot.session.abort/", "github.copilot.session.compaction_complete/"
_SUCCESS, _SIZE = f"{_COMPACTED}github.copilot.success", f"{_COMPACTED}github.copilot.pre_tokens"
_STATUS = "exception/github.copilot.error_status_code"


def _usage(fields: dict[str, Any]) -> Usage | None:
    given, read, written, output, reasoning = (
        max(fields.get(f"gen_ai.usage.{name}", 0) for name in names) for names in _COUNTS.values()
    )
    usage = cache_included(given, read, written, output, reasoning)
    return usage if usage.total else None


def _text(messages: str | None) -> str | None:
    """The words of the last message in the conventions' JSON."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        parts = msgspec.json.decode(messages or "")[-1]["parts"]
        return "".join(part["content"] for part in parts if part["type"] == "text") or None
    return None


class _Reader:
    def __init__(self, session: Session, records: list[Record]) -> None:
        self._session, self._spans = session, {record.span: record for record in records}
        self._agents: dict[str, Turn] = {}
        self._tools: dict[str, ToolCall] = {}
        # The latest model call of each agent.
        self._asking: dict[Turn, Node] = {}
        self._stopped: dict[Turn, int] = {}

    def depth(self, span: Record) -> int:
        seen = {span.span}
        while span.parent in self._spans and span.parent not in seen:
            span = self._spans[span.parent]
            seen.add(span.span)
        return len(seen)

    def _agent(self, id: str, child: Record) -> Turn:
        """The agent with a span of this id. That span comes only when the agent has ended."""
        if id in self._agents:
            return self._agents[id]
        if call := self._tools.get(id):
            return call.turn
        span = self._spans.get(id)
        fields, start = (span.fields, span.start) if span else ({}, child.start)
        prompt = fields.get("prompt")
        above = span and (self._tools.get(span.parent) or self._agents.get(span.parent))
        if above:
            turn = self._session.subagent(id, start, fields.get("gen_ai.agent.name"), above)
            put(turn.node, {"input.value": prompt})
        else:
            turn = self._session.turn(id or child.trace, start, prompt)
        # An agent that still runs may be a subagent, so no later one shows that it is over.
        turn.finished = span is not None
        self._agents[id] = turn
        return turn

    def _take_events(self, span: Record, turn: Turn) -> None:
        get = span.fields.get
        if _COMPACTED in span.fields and get(_SUCCESS, True):
            turn.compaction(span.start + get(_COMPACTED, 0), tokens_before=get(_SIZE))
        if _ABORT in span.fields:
            self._stopped[turn] = span.start + get(_ABORT, 0)

    def take(self, span: Record) -> None:
        get, session = span.fields.get, self._session
        if span.name == "invoke_agent":
            self._take_events(span, self._agent(span.span, span))
            return
        above = self._spans.get(span.parent)
        turn = self._agent(above.parent if above and above.name == "chat" else span.parent, span)
        self._take_events(span, turn)
        if span.name == "execute_tool":
            name, arguments = get("gen_ai.tool.name"), get("gen_ai.tool.call.arguments")
            call = session.tool(turn, get("gen_ai.tool.call.id"), span.start, name, arguments)
            failed = span.failed or get("error.type")
            result = get("gen_ai.tool.call.result")
            call.finish(span.end, "failed" if failed else "success", result=result)
            self._tools[span.span] = call
            # The span of a model call lasts through the tools that it asked for.
            if (asking := self._asking.pop(turn, None)) and asking.end > span.start:
                asking.end = span.start
            return
        model = get("gen_ai.response.model") or get("gen_ai.request.model")
        times, usage = (span.start, span.end), _usage(span.fields)
        stopped = _ABORT in span.fields
        if (span.failed or get("error.type")) and not (usage or stopped):
            node = session.failure(turn, span.span, times, model, (get(_STATUS), None))
        else:
            node = self._asking[turn] = session.response(turn, span.span, times, model, usage)
            node.outcome = "cancelled" if stopped and not usage else node.outcome
        put(node, {name: get(name) for name in ("gen_ai.response.id", FIRST_TOKEN)})
        put(node, {VENDOR_COST: get(_CHARGE, 0) / _UNITS_A_DOLLAR or None})
        put(node, {"output.value": get("reply")})

    def end(self) -> None:
        for id, turn in self._agents.items():
            if span := self._spans.get(id):
                reply = span.fields.get("reply")
                outcome = "failed" if span.failed else turn.node.outcome
                turn.end(span.end, outcome, error_type="agent_error", reply=reply)
            if turn in self._stopped:
                turn.interrupt(self._stopped[turn])


def _build(session: Session, records: list[Record]) -> None:
    reader = _Reader(session, records)
    # A subagent may begin in the same millisecond as its tool call, and may outlive it.
    for span in sorted(records, key=lambda span: (span.start, reader.depth(span), span.end)):
        reader.take(span)
    reader.end()


def _refine(record: Record) -> bool:
    """Each call repeats the whole conversation, of which only the last words are wanted."""
    fields = record.fields
    if record.name == "invoke_agent" and (prompt := _text(fields.get("gen_ai.input.messages"))):
        fields["prompt"] = prompt
    if reply := _text(fields.get("gen_ai.output.messages")):
        fields["reply"] = reply
    return True


EXPORT = Export(
    "copilot",
    None,
    service="github-copilot",
    prefix="",
    names=frozenset(("execute_tool", "invoke_agent", "chat")),
    sessions=("gen_ai.conversation.id",),
    fields={
        **{f"gen_ai.usage.{name}": int for names in _COUNTS.values() for name in names},
        _ABORT: int,
        _COMPACTED: int,
        _SUCCESS: bool,
        _SIZE: int,
        _STATUS: str,
        **dict.fromkeys((FIRST_TOKEN, _CHARGE), float),
        **dict.fromkeys(("gen_ai.request.model", "gen_ai.response.model", "error.type"), str),
        **dict.fromkeys(("gen_ai.response.id", "gen_ai.agent.name"), str),
        **dict.fromkeys(("gen_ai.tool.name", "gen_ai.tool.call.id"), str),
        **dict.fromkeys(("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"), Text),
        **dict.fromkeys(("prompt", "reply"), Text),
    },
    build=_build,
    refine=_refine,
    signals=("traces",),
)
