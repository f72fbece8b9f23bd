"""Codex's export. Its events have no id for a turn or a request, so their order tells."""

from otel_bridge.model import Attributes, Event, Outcome, Usage
from otel_bridge.readers.builder import ToolCall
from otel_bridge.sources.native.records import Export, Record, Text
from otel_bridge.sources.native.session import FIRST_TOKEN, Session, put, seconds

_REQUESTS = ("api_request", "websocket_request")
_STREAMS = ("sse_event", "websocket_event")
_COUNTS = ("input", "cached", "cache_write", "output", "reasoning")
_DECIDERS = {"user": "person", "config": "config", "automatedreviewer": "reviewer"}


def _usage(record: Record) -> Usage:
    given, read, written, output, reasoning = (
        record.fields.get(f"{name}_token_count", 0) for name in _COUNTS
    )
    read = min(read, given)
    written = min(written, given - read)
    return Usage(given - read - written, read, written, output, reasoning=min(reasoning, output))


class _Reader:
    def __init__(self, session: Session) -> None:
        self._session = session
        # When the request that is under way began.
        self._asked: int | None = None
        self._decisions: dict[str, Record] = {}
        self._warmups: list[Event] = []

    def take(self, record: Record) -> None:
        get = record.fields.get
        if record.name == "conversation_starts":
            self._session.mode = get("approval_policy")
        elif record.name == "user_prompt":
            self._close_decisions()
            self._session.turn(record.end, record.end, get("prompt"))
        elif record.name in _REQUESTS and get("endpoint", "/responses").endswith(
            ("/responses", "/completions")
        ):
            self._asked = record.before()
            status = get("http.response.status_code", "200")
            if not status.startswith("2") or get("success") is False or get("failed"):
                self._fail(record)
        elif record.name in _STREAMS and "input_token_count" in record.fields:
            self._respond(record)
        elif record.name in _STREAMS and get("failed") and self._asked:
            self._fail(record)
        elif record.name == "tool_decision":
            self._decisions[get("call_id", "")] = record
        elif record.name == "tool_result":
            outcome: Outcome = "success" if get("success", True) else "failed"
            call, refused = self._tool(record, self._decisions.pop(get("call_id", ""), None))
            call.finish(record.end, "cancelled" if refused else outcome, result=get("output"))
        if self._warmups and (turn := self._session.current):
            turn.node.events += self._warmups
            self._warmups = []

    def _fail(self, record: Record) -> None:
        get, times = record.fields.get, (self._asked or record.end, record.end)
        cause = get("http.response.status_code"), get("error.message")
        self._session.failure(None, f"{record.end}:failed", times, get("model"), cause)
        self._asked = None

    def _respond(self, record: Record) -> None:
        get, usage, session = record.fields.get, _usage(record), self._session
        asked, self._asked = self._asked, None
        if not usage.output:
            if usage.input:
                about: Attributes = {"agentic.warmup.input_tokens": usage.input}
                self._warmups.append(Event("agentic.warmup", record.end, about))
            return
        turn = session.working(asked or record.end)
        times = asked or min(turn.cursor, record.end), record.end
        node = session.response(turn, f"{record.end}:{usage.total}", times, get("model"), usage)
        node.estimated = not asked
        put(node, {FIRST_TOKEN: seconds(get("ttft_ms"))})
        put(node, {"agentic.reasoning_effort": get("model_reasoning_effort")})

    def _tool(self, record: Record, decision: Record | None) -> tuple[ToolCall, bool]:
        """Also returns whether the call was refused. Its duration takes in the wait."""
        get, session = record.fields.get, self._session
        start = min(record.before(), decision.end if decision else record.end)
        turn = session.working(start)
        call = session.tool(turn, get("call_id"), start, get("tool_name"), get("arguments"))
        if get("mcp_server"):
            call.mcp(get("mcp_server"), None)
        if decision is None:
            return call, False
        allowed = decision.fields.get("decision", "").lower().startswith("approved")
        by = _DECIDERS.get(decision.fields.get("source", "").lower().replace("_", ""))
        session.decided(call, allowed, by, decision.end - start)
        return call, not allowed

    def _close_decisions(self) -> None:
        """A call that was refused, or is still running, has only its decision."""
        for decision in self._decisions.values():
            call, refused = self._tool(decision, decision)
            call.node.estimated = True
            if refused:
                call.finish(decision.end, "cancelled")
        self._decisions = {}

    def end(self) -> None:
        self._close_decisions()
        self._session.context.diagnostics.skip("warm-ups outside any task", len(self._warmups))


def _build(session: Session, records: list[Record]) -> None:
    reader = _Reader(session)
    for record in records:
        reader.take(record)
    reader.end()


def _refine(record: Record) -> bool:
    """An error shows only in its text, and most events of a stream tell of a few more words."""
    if record.fields.get("error.message"):
        record.fields["failed"] = True
    return record.name not in _STREAMS or not record.fields.keys().isdisjoint(
        ("failed", "input_token_count")
    )


EXPORT = Export(
    "codex",
    "openai",
    service="codex",
    prefix="codex.",
    names=frozenset(
        (
            *_REQUESTS,
            *_STREAMS,
            "conversation_starts",
            "user_prompt",
            "tool_decision",
            "tool_result",
        )
    ),
    sessions=("conversation.id",),
    fields={
        **dict.fromkeys((f"{name}_token_count" for name in _COUNTS), int),
        **dict.fromkeys(("duration_ms", "ttft_ms"), float),
        **dict.fromkeys(("success", "failed"), bool),
        **dict.fromkeys(("model", "model_reasoning_effort", "endpoint"), str),
        **dict.fromkeys(("http.response.status_code", "call_id", "tool_name", "mcp_server"), str),
        **dict.fromkeys(("decision", "source", "approval_policy"), str),
        **dict.fromkeys(("prompt", "arguments", "output", "error.message"), Text),
    },
    build=_build,
    refine=_refine,
)
