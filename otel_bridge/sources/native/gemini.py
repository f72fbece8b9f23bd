"""The exports of Gemini CLI and of Qwen Code, which began as a copy of it.

Only the agents' own events are read, as their spans and gen_ai events repeat the same usage.
"""

import re

from otel_bridge.model import Outcome, Usage
from otel_bridge.readers.builder import Turn
from otel_bridge.sources.native.records import Export, Record, Text
from otel_bridge.sources.native.session import FIRST_TOKEN, Session, put, seconds

_COUNTS = ("input", "cached_content", "output", "thoughts", "tool", "total")
# The id of a subagent, and the number of its request. A prompt's number has eight signs before it.
_SUBAGENT = re.compile(r"(.*[^#])#\d+")
# Words, and not a UUID that happens to begin with letters.
_WORD = re.compile(r"compress|(?![a-f]{8}-)[a-z_:-]{8,40}[a-z]")
_ABORTED = re.compile(r"(?i)(request|operation) was aborted(?! due)|user aborted")


def _usage(record: Record, google: bool) -> Usage | None:
    given, cached, output, thoughts, tool, total = (
        record.fields.get(f"{name}_token_count", 0) for name in _COUNTS
    )
    # Google's API counts thoughts beside the output, and the others within it.
    apart = google or total >= given + output + thoughts or thoughts > output
    uncached = max(given - cached, 0) + tool * google
    usage = Usage(uncached, cached, 0, output + thoughts * apart, reasoning=thoughts)
    return usage if usage.total else None


class _Reader:
    def __init__(self, session: Session, google: bool) -> None:
        self._session, self._google = session, google
        self._turns: dict[str, Turn] = {}
        self._names: dict[str, str | None] = {}

    def take(self, record: Record) -> None:
        get, session = record.fields.get, self._session
        if record.name == "config":
            session.mode = get("approval_mode")
        elif record.name == "user_prompt":
            # A resumed session numbers its prompts from 0 again, so the time is the key.
            self._turns[get("prompt_id", "")] = session.turn(record.end, record.end, get("prompt"))
        elif record.name == "agent.start":
            self._names[get("agent_id", "")] = get("agent_name")
        elif record.name == "chat_compression":
            about = {"agentic.compaction.pre_tokens": get("tokens_before", 0)}
            session.working(record.end).event("agentic.compaction", record.end, about)
        elif record.name == "tool_call":
            self._tool(record)
        else:
            self._request(record)

    def _maker(self, record: Record) -> Turn:
        prompt, start = record.fields.get("prompt_id", ""), record.before()
        if turn := self._turns.get(prompt):
            return turn
        turn = self._session.working(start)
        if agent := _SUBAGENT.fullmatch(prompt):
            # An id ends in random letters. Qwen Code puts the subagent's name before them.
            named = agent[1].rpartition("#")[2].rpartition("-")[0]
            name = record.fields.get("subagent_name") or self._names.get(agent[1]) or named
            return self._session.subagent(agent[1], start, name, turn)
        return turn

    def _purpose(self, record: Record) -> str | None:
        role, prompt = record.fields.get("role", ""), record.fields.get("prompt_id", "#")
        if role:
            return str(role.removeprefix("utility_")) if role.startswith("utility") else None
        # Qwen Code names such a call where the id of the prompt would be.
        named = "#" not in prompt and prompt not in self._turns and _WORD.match(prompt)
        return named[0] if named else None

    def _request(self, record: Record) -> None:
        get, session, purpose = record.fields.get, self._session, self._purpose(record)
        turn = session.current if purpose else self._maker(record)
        times, usage = (record.before(), record.end), _usage(record, self._google)
        name = f"{record.end}:{usage.total if usage else ''}"
        if get("aborted"):
            node = session.response(turn, name, times, get("model"), None, purpose)
            node.outcome = "cancelled"
            if turn and not purpose:
                turn.interrupt(record.end)
        elif record.name == "api_error":
            cause = get("status_code"), get("error_message") or get("error.message") or get("error")
            node = session.failure(turn, name, times, get("model"), cause, purpose)
        else:
            node = session.response(turn, name, times, get("model"), usage, purpose)
        put(node, {"gen_ai.response.id": get("response_id"), FIRST_TOKEN: seconds(get("ttft_ms"))})
        put(node, {"output.value": get("response_text") if not self._google else None})

    def _tool(self, record: Record) -> None:
        get, session = record.fields.get, self._session
        turn, name = self._maker(record), get("function_name")
        call = session.tool(turn, get("call_id"), record.before(), name, get("function_args"))
        if get("mcp_server_name"):
            call.mcp(get("mcp_server_name"), None)
        if decision := get("decision"):
            asks = session.mode != "yolo"
            by: str | None = "config" if decision == "auto_accept" or not asks else "person"
            # Gemini CLI says "accept" also where a rule allowed the call.
            by = None if self._google and decision == "accept" and asks else by
            session.decided(call, decision != "reject", by)
        outcome: Outcome = "success" if get("success", True) else "failed"
        stopped = decision == "reject" or get("status") == "cancelled"
        call.finish(record.end, "cancelled" if stopped else outcome)
        if stopped:
            # Declining ends the work, unless a response follows.
            turn.end(record.end, "cancelled", may_go_on=True)


def _refine(record: Record) -> bool:
    """Only its message tells that the person stopped a request, and that text may not be kept."""
    if record.name == "api_error":
        names = ("error_message", "error.message", "error")
        cause = str(next(filter(None, map(record.fields.get, names)), ""))
        record.fields["aborted"] = record.fields.get("aborted") or bool(_ABORTED.search(cause))
    return True


def _export(source: str, service: str, prefix: str, google: bool) -> Export:
    def build(session: Session, records: list[Record]) -> None:
        reader = _Reader(session, google)
        for record in records:
            reader.take(record)

    return Export(
        source,
        "gcp.gemini" if google else None,
        service,
        prefix,
        names=frozenset(("user_prompt", "api_response", "api_error", "tool_call"))
        | {"config", "chat_compression", "agent.start"},
        sessions=("session.id",),
        fields={
            **dict.fromkeys((*(f"{name}_token_count" for name in _COUNTS), "tokens_before"), int),
            **dict.fromkeys(("duration_ms", "ttft_ms"), float),
            **dict.fromkeys(("success", "aborted"), bool),
            **dict.fromkeys(("prompt_id", "response_id", "call_id", "model", "role"), str),
            **dict.fromkeys(("subagent_name", "agent_id", "agent_name"), str),
            **dict.fromkeys(("function_name", "mcp_server_name"), str),
            **dict.fromkeys(("status", "status_code", "decision", "approval_mode"), str),
            **dict.fromkeys(("prompt", "function_args", "response_text"), Text),
            **dict.fromkeys(("error", "error_message", "error.message"), Text),
        },
        build=build,
        refine=_refine,
    )


GEMINI = _export("gemini", "gemini-cli", "gemini_cli.", google=True)
QWEN = _export("qwen", "qwen-code", "qwen-code.", google=False)
