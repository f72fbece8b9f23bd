"""Recounts the Claude Code transcripts that the database embeds.

The database's own sums count a response once for each of its lines, which about doubles them.
"""

from dataclasses import dataclass, field
from io import BytesIO

from otel_bridge.model import Node
from otel_bridge.readers.builder import SessionBuilder
from otel_bridge.readers.decoding import nanoseconds
from otel_bridge.readers.source import Context
from otel_bridge.sources.claude_format.decoding import TALK, TRANSCRIPT
from otel_bridge.sources.claude_format.records import text_of
from otel_bridge.sources.claude_format.responses import Responses, id_of
from otel_bridge.sources.claude_format.tools import WAITS, Tools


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
        # It only counts the calls, which are then moved to the agents that the hook saw.
        self._builder = SessionBuilder(context, "factory", provider="anthropic", waits=WAITS)
        self._tools = Tools(context)
        self._responses = Responses(self._tools)

    def read(self, text: str, where: str, stopped: int) -> Transcript:
        """`stopped` is when the agent stopped, which stands in for a missing time."""
        diagnostics, time = self._diagnostics, stopped
        run = self._builder.subagent(None, stopped)
        found = Transcript(run.node.children)
        # The hook stored the whole file, so a cut-off last line will never be completed.
        lines = enumerate(BytesIO(text.encode() + b"\n"), 1)
        for _, record in TRANSCRIPT.parse(where, lines, diagnostics):
            time = nanoseconds(record.timestamp) or time
            found.agent_id = found.agent_id or record.agent_id
            message = record.message
            if record.type not in TALK or message is None:
                diagnostics.skip("transcript records that describe no work")
            elif record.type == "user":
                run.heard(time)
                if found.prompt is None:
                    found.prompt, found.start = text_of(message.content), time
                for block in message.content if isinstance(message.content, list) else ():
                    if block.type == "tool_result":
                        self._tools.finish(block, record.tool_use_result, time)
            elif message.model == "<synthetic>" or record.is_api_error_message:
                diagnostics.skip("messages written by the client, not a model")
            else:
                found.recounted |= message.usage is not None
                identity = id_of(record, message, time)
                known = self._responses.find(identity, record, message, time, run)
                self._responses.add(identity, record, message, time, *(known or (None, run)))
        return found
