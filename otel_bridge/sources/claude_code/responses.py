"""Model calls. One response is logged as several lines, and again in copies of a session."""

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.model import Attributes, Node, Usage
from otel_bridge.sources.claude_code.records import Message, Record, Tokens, text_of
from otel_bridge.sources.claude_code.threads import Thread
from otel_bridge.sources.claude_code.tools import Tools

_ID = "gen_ai.response.id"
_FINAL = frozenset(("end_turn", "stop_sequence", "refusal"))


def _usage(tokens: Tokens) -> Usage:
    written, long_lived = tokens.cache_creation_input_tokens or 0, 0
    if split := tokens.cache_creation:
        long_lived = split.ephemeral_1h_input_tokens or 0
        if (parts := long_lived + (split.ephemeral_5m_input_tokens or 0)) > written:
            written = parts
    read = tokens.cache_read_input_tokens or 0
    return Usage(tokens.input_tokens or 0, read, written, tokens.output_tokens or 0, long_lived)


class Responses:
    """The model calls of one group of files, each counted once."""

    def __init__(self, tools: Tools, diagnostics: Diagnostics, full_content: bool) -> None:
        self._tools, self._diagnostics, self._full = tools, diagnostics, full_content
        self.by_id: dict[str, tuple[Node, Thread]] = {}
        self._advice: dict[str, Node] = {}
        self._lines: set[int] = set()

    def begin(self, response_id: str, record: Record, thread: Thread, time: int) -> Node:
        model = (record.message and record.message.model) or "unknown"
        attributes: Attributes = {
            "gen_ai.provider.name": "anthropic",
            _ID: response_id,
        }
        if record.request_id:
            attributes["agentic.request.id"] = record.request_id
        start = thread.cursor if thread.cursor < time else time
        key = f"claude:message:{response_id}"
        # No request's start is logged.
        node = Node("model_call", key, model, start, time, attributes=attributes, estimated=True)
        if thread.anonymous:
            thread.node.key, thread.anonymous = f"claude:prompt:{response_id}", False
        thread.node.children.append(node)
        thread.node.outcome, thread.node.error_type = "success", None
        thread.sealed = thread.stop_hooks_seen = False
        self.by_id[response_id] = node, thread
        return node

    def add_line(
        self, node: Node, record: Record, message: Message, thread: Thread, time: int
    ) -> None:
        """Take in one line of a response. Doing so twice changes nothing."""
        tokens = message.usage
        # Only a hash is kept, as a huge session has hundreds of thousands of lines.
        line = hash((record.uuid, time, tokens and tokens.output_tokens))
        if line in self._lines and record.uuid:
            self._diagnostics.skip(COPIES)
            return
        self._lines.add(line)
        if time > node.end:
            node.end = time
        if time > thread.cursor:
            thread.cursor = time
        if time > thread.node.end:
            thread.reach(time)
        attributes = node.attributes
        if stop := message.stop_reason:
            attributes["gen_ai.response.finish_reasons"] = [stop]
        if tokens:
            # Later lines count more output; a shorter copy of the file must not undo that.
            before = node.usage
            if before is None or (tokens.output_tokens or 0) >= before.output:
                if before and tokens.input_tokens is None:
                    # A stream's last event gives the output alone.
                    before.output = tokens.output_tokens or 0
                else:
                    node.usage = _usage(tokens)
            if tokens.iterations:
                self._add_advice(node, tokens.iterations, thread)
        if node.usage:
            node.usage.lower_bound = "gen_ai.response.finish_reasons" not in attributes
        if skill := record.attribution_skill:
            attributes["agentic.skill.name"] = skill
            if "agentic.command.name" in thread.node.attributes:
                thread.node.attributes.setdefault("agentic.skill.name", skill)
        content = message.content
        spoke = type(content) is str
        if type(content) is list:
            for block in content:
                if block.type == "text":
                    spoke = True
                elif block.type == "tool_use" and block.id:
                    self._tools.start(block, block.id, thread, time, str(attributes[_ID]))
        thread.answered = True
        # Every line repeats the stop reason, and the text comes last.
        thread.ended = spoke and stop in _FINAL
        if spoke and self._full:
            reply = f"{attributes.get('output.value', '')}\n{text_of(message.content)}".strip()
            attributes["output.value"] = thread.node.attributes["output.value"] = reply

    def _add_advice(self, node: Node, iterations: list[Tokens], thread: Thread) -> None:
        """An advisor's tokens are in no other count; all other iterations mirror the top level."""
        advice = (tokens for tokens in iterations if tokens.type == "advisor_message")
        for number, tokens in enumerate(advice, 1):
            key = f"{node.key}:advisor:{number}"
            if key not in self._advice:
                call = Node("model_call", key, tokens.model or "unknown", node.start, node.end)
                call.attributes["gen_ai.provider.name"] = "anthropic"
                call.estimated = True
                self._advice[key] = call
                thread.node.children.append(call)
            self._advice[key].usage = _usage(tokens)
