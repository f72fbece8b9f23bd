"""Model calls. One response is logged as several lines, and again in copies of a session."""

import re
from collections import Counter
from collections.abc import Container

from otel_bridge.diagnostics import COPIES
from otel_bridge.model import Node, Usage
from otel_bridge.readers.builder import Turn
from otel_bridge.sources.claude_format.records import Message, Record, Tokens, text_of
from otel_bridge.sources.claude_format.tools import Tools

_STOP = "gen_ai.response.finish_reasons"
_FINAL = frozenset(("end_turn", "stop_sequence", "refusal"))
_MIXED = re.compile(r"msg_(?=.*\d).*[A-Za-z]")


def id_of(record: Record, message: Message, time: int) -> str:
    return message.id or record.request_id or record.uuid or f"{record.session_id}:{time}"


def is_unique(response_id: str, request_id: str | None = None) -> bool:
    """Whether an id can be taken to name one response. Some relays give the same one to all."""
    if request_id and response_id.startswith("msg_"):
        return True
    varied = len(response_id) >= 16 and len(set(filter(str.isdigit, response_id))) > 1
    return varied or bool(_MIXED.match(response_id))


def usage_of(tokens: Tokens) -> Usage:
    written, long_lived = tokens.cache_creation_input_tokens or 0, 0
    if split := tokens.cache_creation:
        long_lived = split.ephemeral_1h_input_tokens or 0
        if (parts := long_lived + (split.ephemeral_5m_input_tokens or 0)) > written:
            written = parts
    read = tokens.cache_read_input_tokens or 0
    usage = Usage(tokens.input_tokens or 0, read, written, tokens.output_tokens or 0, long_lived)
    if tokens.speed == "fast":
        usage.tier = "fast"
    elif tokens.service_tier in ("priority", "batch", "flex"):
        usage.tier = tokens.service_tier
    if tokens.inference_geo and tokens.inference_geo not in ("not_available", "global"):
        usage.region = tokens.inference_geo
    if tokens.output_tokens_details:
        usage.reasoning = min(tokens.output_tokens_details.thinking_tokens or 0, usage.output)
    if tokens.server_tool_use:
        usage.web_searches = tokens.server_tool_use.web_search_requests or 0
    return usage


class Responses:
    """The model calls of one log."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        # The latest response with each id, and the response that each line belongs to.
        self._latest: dict[str, tuple[Node, Turn]] = {}
        self._lines: dict[str | None, tuple[Node, Turn]] = {}

    @property
    def ids(self) -> Container[str]:
        return self._latest

    def find(
        self, response_id: str, record: Record, message: Message, time: int, current: Turn | None
    ) -> tuple[Node, Turn] | None:
        """The response that a line repeats or carries on. `current` is the turn being read."""
        known = self._latest.get(response_id)
        if known is None:
            return None
        copied = self._lines.get(record.uuid)
        if copied and copied[0].attributes["gen_ai.response.id"] == response_id:
            return copied
        if known[1] is current and current.answered:
            return known
        # A prompt or a result came in between, which happens within one response too.
        node, turn = known
        sizes = node.usage and node.usage.input, message.usage and usage_of(message.usage).input
        if all(sizes) and sizes[0] != sizes[1]:
            return None
        if is_unique(response_id, record.request_id):
            return known if turn is current or time <= node.end or record.request_id else None
        stop = message.stop_reason
        alike = all(sizes) and (not stop or node.attributes.get(_STOP, [stop]) == [stop])
        return (
            known if alike and (turn is current or (not record.uuid and time <= node.end)) else None
        )

    def add(
        self,
        response_id: str,
        record: Record,
        message: Message,
        time: int,
        node: Node | None,
        turn: Turn,
    ) -> Node:
        """Take in a line of the response `node`, or of a new one. Twice changes nothing."""
        tokens, before = message.usage, node and node.usage
        if node is None:
            key = f"claude:message:{response_id}"
            if response_id in self._latest or (
                message.id and not is_unique(response_id, record.request_id)
            ):
                key += f":{record.uuid or time}"
        elif (
            record.uuid in self._lines
            and time <= node.end
            and not (tokens and (tokens.output_tokens or 0) > (before.output if before else -1))
        ):
            turn.context.diagnostics.skip(COPIES)
            return node
        else:
            key = node.key
        turn.move(record.cwd)
        usage = usage_of(tokens) if tokens else None
        if usage and before and tokens and tokens.input_tokens is None:
            # A stream's last event gives the output alone.
            before.output, usage = max(before.output, usage.output), None
        content, stop, text = message.content, message.stop_reason, None
        uses = []
        spoke = type(content) is str
        if type(content) is list:
            for block in content:
                if block.type == "text":
                    spoke = True
                elif block.type == "tool_use" and block.id:
                    uses.append(block)
        if spoke and turn.context.full_content:
            earlier = node.attributes.get("output.value", "") if node else ""
            text = f"{earlier}\n{text_of(content)}".strip()
        # Every line repeats the stop reason, and the text comes last.
        final = spoke and stop in _FINAL
        call = turn.model_call(
            key, time, message.model, usage, id=response_id, stop=stop, text=text, final=final
        )
        if text == "":
            call.attributes["output.value"] = text
        if node is None:
            self._latest[response_id] = call, turn
            if record.request_id:
                call.attributes["agentic.request.id"] = record.request_id
        if record.uuid:
            self._lines[record.uuid] = turn.calls.models[key]
        if call.usage:
            call.usage.lower_bound = _STOP not in call.attributes
        if tokens and tokens.iterations:
            _add_iterations(call, tokens.iterations, turn)
        if skill := record.attribution_skill:
            call.attributes["agentic.skill.name"] = skill
            if "agentic.command.name" in turn.node.attributes:
                turn.node.attributes.setdefault("agentic.skill.name", skill)
        for block in uses:
            self._tools.start(block, block.id or "", turn, time, key)
        return call


def _add_iterations(node: Node, iterations: list[Tokens], turn: Turn) -> None:
    """Add the billed steps that a response's own counts leave out."""
    if len(iterations) == 1 and iterations[0].type == "message":
        return
    fell_back = any(tokens.type == "fallback_message" for tokens in iterations)
    numbers: Counter[str] = Counter()
    for tokens in iterations:
        usage, model = usage_of(tokens), tokens.model or node.name
        if tokens.type == "advisor_message":
            kind, model = "advisor", tokens.model or "unknown"
        elif tokens.type == "compaction":
            kind = "compaction"
        elif tokens.type == "message" and fell_back and usage.output:
            # An attempt that is declined before any output is not billed.
            kind = "attempt"
        else:
            continue
        if node.usage:
            usage.region = usage.region or node.usage.region
            usage.tier = usage.tier or (node.usage.tier if model == node.name else "")
        numbers[kind] += 1
        turn.side_call(f"{node.key}:{kind}:{numbers[kind]}", node.start, node.end, model, usage)
