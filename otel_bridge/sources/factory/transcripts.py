"""Recounts the Claude Code transcripts that the database embeds.

The database's own sums count a response once for each of its lines, which about doubles them.
"""

from dataclasses import dataclass, field
from functools import partial
from io import BytesIO

from otel_bridge.inputs.jsonl import parse_typed
from otel_bridge.model import Node
from otel_bridge.readers.source import Context
from otel_bridge.sources.claude_code.decoding import conform, decode
from otel_bridge.sources.claude_code.records import nanoseconds, text_of
from otel_bridge.sources.claude_code.responses import Responses
from otel_bridge.sources.claude_code.threads import Thread
from otel_bridge.sources.claude_code.tools import Tools


@dataclass(slots=True)
class Transcript:
    """The calls of one agent's run that no earlier transcript has."""

    calls: list[Node] = field(default_factory=list)
    # It has token counts, though a resumed agent's may all belong to an earlier run.
    recounted: bool = False
    agent_id: str | None = None
    prompt: str | None = None
    start: int | None = None


class Transcripts:
    """The transcripts of one database, with each call counted once."""

    def __init__(self, context: Context) -> None:
        self._diagnostics = context.diagnostics
        self._tools = Tools(context.diagnostics, context.full_content)
        self._responses = Responses(self._tools, context.diagnostics, context.full_content)

    def read(self, text: str, where: str, stopped: int) -> Transcript:
        """`stopped` is when the agent stopped, which stands in for a missing time."""
        diagnostics, found = self._diagnostics, Transcript()
        thread = Thread(Node("dispatch", "", "", stopped, stopped), None, None, stopped, stopped)
        # The hook stored the whole file, so a cut-off last line will never be completed.
        lines = enumerate(BytesIO(text.encode() + b"\n"), 1)
        time = stopped
        for line, record in parse_typed(
            where, lines, diagnostics, decode, partial(conform, diagnostics=diagnostics)
        ):
            time = nanoseconds(record) or time
            found.agent_id = found.agent_id or record.agent_id
            message = record.message
            if record.type not in ("user", "assistant"):
                diagnostics.skip("transcript records that describe no work")
            elif message is None:
                diagnostics.bad(where, line, f"the {record.type} record has no message")
            elif record.type == "user":
                thread.cursor = time
                if found.prompt is None:
                    found.prompt, found.start = text_of(message.content), time
                for block in message.content if isinstance(message.content, list) else ():
                    if block.type == "tool_result":
                        self._tools.finish(block, record, time)
            elif message.model == "<synthetic>" or record.is_api_error_message:
                diagnostics.skip("messages written by the client, not a model")
            else:
                found.recounted |= message.usage is not None
                response_id = message.id or record.request_id or record.uuid
                response_id = response_id or f"{record.session_id}:{time}"
                node, owner = self._responses.by_id.get(response_id, (None, thread))
                node = node or self._responses.begin(response_id, record, thread, time)
                self._responses.add_line(node, record, message, owner, time)
        found.calls = thread.node.children
        return found
