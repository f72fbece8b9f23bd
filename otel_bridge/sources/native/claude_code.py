"""Claude Code's export. A call may be told by events, by spans or by both, which share its id."""

from bisect import bisect_right
from contextlib import suppress
from typing import Any

import msgspec

from otel_bridge.model import SECOND, Outcome, Usage
from otel_bridge.readers.builder import ToolCall, Turn
from otel_bridge.sources.native.names import VENDOR_COST
from otel_bridge.sources.native.records import Export, Record, Text
from otel_bridge.sources.native.session import FIRST_TOKEN, Session, put, seconds

_REQUESTS = ("api_request", "api_error", "llm_request")
_TOOLS = ("tool_decision", "tool_result", "tool", "tool.execution", "tool.blocked_on_user")
_COUNTS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
_MAIN = ("repl_main_thread", "sdk", "main")
_PARAMETERS = ("skill_name", "subagent_type", "mcp_server_name", "mcp_tool_name", "full_command")
_AGENT_NAMES = ("agent_type", "subagent_type", "agent.name")
_BUILT_IN_AGENTS = ("general-purpose", "Explore", "Plan")
_DELEGATING = ("Agent", "Task")
# How far apart the event and the span of one prompt may be dated.
_NEAR = 2 * SECOND
_decode_parameters = msgspec.json.Decoder(dict[str, Any]).decode


class _Call:
    """All records of one model call or tool call, by their names."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.records: dict[str, Record] = {}
        self.fields: dict[str, Any] = {}

    def add(self, record: Record) -> None:
        self.records[record.name] = record
        # An event is the surer of the two: a span says "unknown" where nobody was asked.
        spanned = record.signal == "traces"
        self.fields = record.fields | self.fields if spanned else self.fields | record.fields

    @property
    def span(self) -> Record | None:
        return self.records.get("llm_request") or self.records.get("tool")

    @property
    def times(self) -> tuple[int, int]:
        if span := self.span:
            return span.start, span.end
        records = self.records.values()
        starts = (r.before() if r.signal == "logs" else r.start for r in records)
        return min(starts), max(record.end for record in records)


def _request_id(record: Record) -> str:
    """Some providers give no id, and then the event and the span agree only in their figures."""
    get = record.fields.get
    figures = ":".join(str(int(get(name, 0))) for name in _COUNTS)
    own = get("request_id") or get("client_request_id")
    return str(own or (figures if get("output_tokens") else record.end))


def _tool_ids(records: list[Record]) -> dict[str, str]:
    """The id of the call that each span is part of. Older versions give it on few of them."""
    parents = {r.span: r.parent for r in records if r.name.startswith("tool.")}
    known = {
        parents.get(r.span, r.span): r.fields["tool_use_id"]
        for r in records
        if "tool_use_id" in r.fields and (r.signal == "traces" or r.span in parents)
    }
    spans = (r.span for r in records if r.name in _TOOLS and r.signal == "traces")
    return {span: known.get(top := parents.get(span, span), top) for span in spans}


def _refine(record: Record) -> bool:
    """Among a tool's parameters are names, which are no content."""
    with suppress(ValueError, TypeError, RecursionError):
        given = _decode_parameters(record.fields.get("tool_parameters", "{}"))
        record.fields |= {name: str(given[name]) for name in _PARAMETERS if given.get(name)}
    return True


class _Reader:
    def __init__(self, session: Session, records: list[Record]) -> None:
        self._session = session
        self._requests: dict[str, _Call] = {}
        self._tools: dict[str, _Call] = {}
        self._tool_ids = _tool_ids(records)
        self._agent_types = {r.fields.get(name) for r in records for name in _AGENT_NAMES}
        for record in records:
            if record.name in _REQUESTS:
                id = _request_id(record)
                self._requests.setdefault(id, _Call(id)).add(record)
            elif record.name in _TOOLS:
                own = self._tool_ids[record.span] if record.signal == "traces" else record.end
                id = str(record.fields.get("tool_use_id", own))
                self._tools.setdefault(id, _Call(id)).add(record)
        self._ends = [record.end for record in records if record.signal == "logs"]
        self._by_prompt: dict[str, Turn] = {}
        self._by_span: dict[str, Turn] = {}
        self._begun: list[Turn] = []
        self._built: dict[str, ToolCall] = {}
        # Who made each request, and who made the latest one of each turn.
        self._makers: dict[str, Turn] = {}
        self._latest: dict[Turn, Turn] = {}

    def read(self, records: list[Record]) -> None:
        interactions = self._begin_turns(records)
        calls = [*self._requests.values(), *self._tools.values()]
        for call in sorted(calls, key=lambda call: call.times[0]):
            (self._tool if self._tools.get(call.id) is call else self._request)(call)
        for record in records:
            self._note(record)
        for span, turn in interactions:
            turn.reach(span.end)
            turn.ended = turn.sealed = turn.answered = True
        if points := [record for record in records if record.name == "cost.usage"]:
            self._session.total(points)

    def _begin_turns(self, records: list[Record]) -> list[tuple[Record, Turn]]:
        firsts: dict[str, Record] = {}
        for record in records:
            if (prompt := record.fields.get("prompt.id")) and record.name == "user_prompt":
                firsts[prompt] = record
            elif prompt or record.name == "user_prompt":
                firsts.setdefault(prompt or str(record.end), record)
        # Work whose prompt was not exported is a turn too.
        step = min(filter(_is_step, records), key=Record.before, default=None)
        if step and all(step.end < first.end for first in firsts.values()):
            firsts[str(step.end)] = step
        starts = {name: first.before() for name, first in firsts.items()}
        interactions = []
        for span in (record for record in records if record.name == "interaction"):
            near = min(starts, key=lambda name: abs(starts[name] - span.start), default="")
            if not near or not span.start - _NEAR <= starts[near] <= span.end:
                near = span.span
                firsts[near] = span
            starts[near] = min(starts.get(near, span.start), span.start)
            interactions.append((span, near))
        for name in sorted(starts, key=starts.__getitem__):
            get = firsts[name].fields.get
            kind = "command" if get("command_name") else "prompt"
            turn = self._session.turn(name, starts[name], get("prompt") or get("user_prompt"), kind)
            put(turn.node, {"agentic.command.name": get("command_name")})
            self._by_prompt[name] = turn
            self._begun.append(turn)
        self._by_span = {span.span: self._by_prompt[name] for span, name in interactions}
        return [(span, self._by_prompt[name]) for span, name in interactions]

    def _turn(self, fields: dict[str, Any], span: Record | None, time: int) -> Turn | None:
        if turn := self._by_prompt.get(fields.get("prompt.id", "")):
            return turn
        if span and (turn := self._by_span.get(span.parent)):
            return turn
        at = bisect_right(self._begun, time, key=lambda turn: turn.node.start)
        latest = self._begun[at - 1] if at else None
        # A turn's own span comes only at its end, and has the id that its children name.
        past = latest is None or latest in self._by_span.values()
        if span and span.parent and past and fields.get("llm_request.context") != "tool":
            if span.parent not in self._tool_ids and "agent_id" not in fields:
                return self._session.turn(span.parent, time)
            return self._session.current
        return latest

    def _under_tool(self, call: _Call) -> Turn | None:
        """The subagent that made a call, where the call's span says so."""
        above = call.span and self._built.get(self._tool_ids.get(call.span.parent, ""))
        if not above or not (above.node.name in _DELEGATING or "agent_id" in call.fields):
            return None
        name = above.node.attributes.get("agentic.tool.subagent_type") or _agent_name(call.fields)
        id = call.fields.get("agent_id")
        run = self._session.subagent(id or above.node.key, call.times[0], str(name or ""), above)
        put(run.node, {"gen_ai.agent.id": id})
        return run

    def _guessed_agent(self, call: _Call, turn: Turn) -> Turn:
        """Events name only the kind of subagent, so each call that ran one is taken in turn."""
        (start, end), name = call.times, _agent_name(call.fields)
        calls = [one.node for one in turn.tools if one.node.name in _DELEGATING]
        around = [node for node in calls if node.start <= start and end <= node.end + SECOND]
        id = f"{around[0].key if around else turn.node.key}:{name}"
        return self._session.subagent(call.fields.get("agent_id", id), start, name, turn)

    def _request(self, call: _Call) -> None:
        session, get, times = self._session, call.fields.get, call.times
        top, run = self._turn(call.fields, call.span, times[0]), self._under_tool(call)
        origin = str(get("query_source") or get("query_source_safe") or "main")
        named = origin in self._agent_types or origin in _BUILT_IN_AGENTS
        delegated = named or origin.startswith(("agent", "subagent"))
        purpose = None if delegated or origin.startswith(_MAIN) else origin
        if not run and (delegated or get("agent_id")):
            run = self._guessed_agent(call, top or session.working(times[0]))
        if origin == "main" and not run and get("llm_request.context") in ("standalone", "tool"):
            purpose = "other"
        turn = run or top or (None if purpose else session.working(times[0]))
        if "api_error" in call.records or get("success") is False:
            cause = get("status_code"), get("error")
            node = session.failure(turn, call.id, times, get("model"), cause, purpose)
        else:
            usage = Usage(*(get(name, 0) for name in (*_COUNTS, "cache_creation_1h_tokens")))
            usage.tier = "fast" if get("speed") == "fast" else ""
            node = session.response(turn, call.id, times, get("model"), usage, purpose)
        put(node, {"agentic.request.id": get("request_id"), VENDOR_COST: get("cost_usd")})
        put(node, {FIRST_TOKEN: seconds(get("ttft_ms")), "agentic.reasoning_effort": get("effort")})
        if get("stop_reason"):
            node.attributes["gen_ai.response.finish_reasons"] = [call.fields["stop_reason"]]
        if turn and not purpose:
            self._makers[call.id] = self._latest[top or turn.top] = turn
            for attempt in range(1, min(get("attempt", 1), 100)):
                session.retry(turn, times[0], attempt)

    def _tool(self, call: _Call) -> None:
        session, (start, end) = self._session, call.times
        get = call.fields.get
        top = self._turn(call.fields, call.span, start) or session.working(start)
        name = get("tool_name")
        if name == "mcp_tool" and get("mcp_server_name"):
            name = f"mcp__{get('mcp_server_name')}__{get('mcp_tool_name')}"
        # With nothing else to go by, it is that agent's which last asked the model.
        guess = top if call.span or name in _DELEGATING else self._latest.get(top, top)
        turn = self._under_tool(call) or self._makers.get(get("request_id", ""), guess)
        source = str(get("source") or get("decision_source") or "unknown")
        by = "person" if source.startswith("user") else source.replace("unknown", "")
        blocked, decided = (
            call.records.get("tool.blocked_on_user"),
            call.records.get("tool_decision"),
        )
        wait = blocked.end - start if blocked else 0
        if decided and by == "person" and not blocked:
            # An event tells when the person answered. They were asked after the event before it.
            earlier = bisect_right(self._ends, decided.end - SECOND // 10)
            start = min(start, max(self._ends[earlier - 1] if earlier else start, top.node.start))
            wait = decided.end - start
        id = get("tool_use_id")
        tool = session.tool(
            turn, id or call.id, start, name, get("tool_input"), get("full_command")
        )
        self._built[call.id] = tool
        if not id:
            tool.node.attributes.pop("gen_ai.tool.call.id", None)
        tool.node.estimated = bool(wait and not blocked)
        put(tool.node, {"agentic.skill.name": get("skill_name")})
        put(tool.node, {"agentic.tool.subagent_type": get("subagent_type")})
        refused = get("decision") in ("reject", "cancelled")
        if by or refused:
            session.decided(tool, not refused, by or None, wait)
        if refused or call.records.keys() - {"tool_decision", "tool.blocked_on_user"}:
            outcome: Outcome = "success" if get("success", True) else "failed"
            tool.finish(end, "cancelled" if refused else outcome)

    def _note(self, record: Record) -> None:
        get = record.fields.get
        if record.name not in ("compaction", "assistant_response"):
            return
        if (turn := self._turn(record.fields, None, record.end)) is None:
            return
        if record.name == "compaction" and get("success", True):
            about = {f"agentic.compaction.{name}": get(name) for name in ("trigger", "pre_tokens")}
            turn.event("agentic.compaction", record.end, {k: v for k, v in about.items() if v})
        elif self._makers.get(get("request_id", "")) is turn:
            put(turn.node, {"output.value": get("response")})


def _is_step(record: Record) -> bool:
    asked = record.name in _REQUESTS and record.fields.get("query_source", "main").startswith(_MAIN)
    return record.signal == "logs" and (asked or record.name in _TOOLS)


def _agent_name(fields: dict[str, Any]) -> str | None:
    origin = fields.get("query_source") or fields.get("query_source_safe", "").replace(".", ":")
    return str(fields.get("agent.name") or origin.rpartition(":")[2]) or None


def _build(session: Session, records: list[Record]) -> None:
    _Reader(session, records).read(records)


EXPORT = Export(
    "claude-code",
    "anthropic",
    service="claude-code",
    prefix="claude_code.",
    names=frozenset(
        (*_REQUESTS, *_TOOLS, "user_prompt", "interaction", "assistant_response", "compaction")
    )
    | {"subagent_completed", "hook_execution_complete", "cost.usage"},
    # A setting takes the session's id off every record.
    sessions=("session.id", "prompt.id"),
    fields={
        **dict.fromkeys((*_COUNTS, "cache_creation_1h_tokens", "attempt", "pre_tokens"), int),
        **dict.fromkeys(("duration_ms", "ttft_ms", "cost_usd", "value"), float),
        **dict.fromkeys(("success", "cumulative"), bool),
        **dict.fromkeys(("prompt.id", "request_id", "client_request_id", "tool_use_id"), str),
        **dict.fromkeys(("model", "speed", "effort", "stop_reason", "status_code"), str),
        **dict.fromkeys(("query_source", "query_source_safe", "llm_request.context"), str),
        **dict.fromkeys(("agent_id", "agent.name", "agent_type", "subagent_type"), str),
        **dict.fromkeys(("tool_name", "skill_name", "command_name", "trigger"), str),
        **dict.fromkeys(("decision", "source", "decision_source"), str),
        **dict.fromkeys(("prompt", "user_prompt", "response", "error"), Text),
        **dict.fromkeys(("tool_input", "full_command"), Text),
        **dict.fromkeys(("mcp_server_name", "mcp_tool_name"), str),
    },
    build=_build,
    refine=_refine,
    signals=("logs", "traces", "metrics"),
)
