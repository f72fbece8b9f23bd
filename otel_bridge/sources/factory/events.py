"""Sorts the hook's `events` into turns, agents and tool calls, in the order they were written."""

import json
import re
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields, fold
from otel_bridge.inputs.jsonl import parse_records, repair
from otel_bridge.model import UNDATED, Node
from otel_bridge.readers.judgements import given
from otel_bridge.readers.source import Context
from otel_bridge.sources.claude_code.records import Block
from otel_bridge.sources.claude_code.threads import Thread
from otel_bridge.sources.claude_code.tools import AGENT_TOOLS, Tools
from otel_bridge.sources.factory.agents import AgentRun
from otel_bridge.sources.factory.runs import NAME

_RUN_ID = re.compile(r"Factory run ID:[\s*`]{0,8}(run_[0-9a-f]{8})\b", re.I)
_REVIEWS = {f"{name}.json": name for name in ("review", "test-results", "security-review")}
_TOOL_EVENTS = ("pretooluse", "posttooluse", "posttoolusefailure")


@dataclass(slots=True, eq=False)
class Turn:
    """The orchestrator's work up to a Stop."""

    node: Node
    session: str | None
    folder: str | None
    run_id: str | None = None


@dataclass(slots=True, eq=False)
class Agent:
    """One run of a subagent."""

    node: Node
    id: str | None
    turn: Turn
    order: int
    stops: list[int] = field(default_factory=list)
    rows: list[AgentRun] = field(default_factory=list)
    # Older hook payloads have no call ids, so their calls cannot be matched with a transcript's.
    nameless_calls: bool = False


@dataclass(slots=True, eq=False)
class Call:
    node: Node
    id: str | None
    turn: Turn
    owner: Agent | None
    # For a call that starts an agent: what it was told, and which agent answered.
    prompt: str | None = None
    agent_id: str | None = None
    # For a call that writes a review: which review, its verdict and its summary.
    review: tuple[str, str, str | None] | None = None


def _review(tool_input: Fields) -> tuple[str, str, str | None] | None:
    """The hook leaves the verdict column empty, but sees the reviewer write its report."""
    name = _REVIEWS.get(PureWindowsPath(str(tool_input.raw("file_path"))).name.lower())
    content = tool_input.raw("content")
    if name is None or not isinstance(content, str):
        return None
    try:
        report = json.loads(content)
    except (ValueError, RecursionError):
        return None
    parts = report.items() if isinstance(report, dict) else ()
    texts = {fold(key): repair(value) for key, value in parts if isinstance(value, str)}
    verdict = texts.get("verdict", "").strip().lower()
    return (name, verdict, texts.get("summary")) if verdict else None


class Events:
    """Takes the rows of `events` one by one."""

    def __init__(self, file: str, context: Context) -> None:
        self._file, self._diagnostics, self._full = (
            f"{file}[events]",
            context.diagnostics,
            context.full_content,
        )
        self._tools = Tools(context.diagnostics, context.full_content)
        self.turns: list[Turn] = []
        self.agents: list[Agent] = []
        self.calls: list[Call] = []
        self._open_turns: dict[str | None, Turn] = {}
        self._latest_runs: dict[tuple[str | None, str], Agent] = {}
        self._by_id: dict[str, Call] = {}
        self._waiting: dict[tuple[object, ...], list[Call]] = {}
        self._time = UNDATED

    def take(self, row: Fields) -> None:
        kind = row.text("event_type") or ""
        folded = fold(kind)
        if folded not in (*_TOOL_EVENTS, "subagentstart", "subagentstop", "stop"):
            self._diagnostics.skip(f"hook events of unknown type {kind[:40]}")
            return
        time = row.time("timestamp")
        if time is None:
            self._diagnostics.remark("Factory events with no time took that of the row before.")
        self._time = time or self._time
        data = self._payload(row)
        if folded in _TOOL_EVENTS:
            if data is not None:
                self._tool(folded, row, data).node.estimated |= time is None
            return
        # The columns alone place these, so a damaged payload costs only their details.
        data = data or Fields({}, self._file, row.line, self._diagnostics)
        if folded == "stop":
            self._stop(row, data)
        else:
            self._subagent(folded == "subagentstart", row, data).node.estimated |= time is None

    def _payload(self, row: Fields) -> Fields | None:
        text = row.text("data") or ""
        line = iter([(row.line, text.encode().replace(b"\n", b" ") + b"\n")])
        faults = Diagnostics()
        found = next(parse_records(self._file, line, faults), None)
        if found is None or faults.problems:
            row.bad(f"data: {faults.problems[0].cause if faults.problems else 'is empty'}")
        return Fields(found[1], self._file, row.line, self._diagnostics) if found else None

    def _turn(self, row: Fields, data: Fields, run_id: str | None = None) -> Turn:
        session, time = row.text("session_id") or data.text("session_id"), self._time
        turn = self._open_turns.get(session)
        # An interrupted turn has no Stop, but the next run's id shows that it is over.
        if turn is None or (run_id and turn.run_id and run_id != turn.run_id):
            node = Node("task", f"factory:turn:{session}:{row.line}:{time}", NAME, time, time)
            # The hook does not see the prompt that began the turn.
            node.outcome, node.incomplete, node.estimated = "unknown", True, True
            node.attributes["agentic.task.id"] = f"{session or 'event'}-{row.line}"
            turn = self._open_turns[session] = Turn(node, session, None)
            self.turns.append(turn)
        turn.folder, turn.run_id = turn.folder or data.text("cwd"), turn.run_id or run_id
        if not _agent_id(row, data) and (name := _agent_type(row, data)):
            turn.node.attributes.setdefault("gen_ai.agent.name", name)
        return turn

    def _stop(self, row: Fields, data: Fields) -> None:
        turn = self._turn(row, data)
        del self._open_turns[turn.session]
        node = turn.node
        node.end, node.outcome, node.incomplete = max(self._time, node.start), "success", False
        if self._full:
            node.attributes |= given({"output.value": data.text("last_assistant_message")})

    def _agent(self, row: Fields, data: Fields, starts: bool = False) -> Agent:
        session, agent_id = row.text("session_id") or data.text("session_id"), _agent_id(row, data)
        name = _agent_type(row, data) or "unknown"
        agent = self._latest_runs.get((session, agent_id or name))
        # An agent that is resumed keeps its id, and starts again.
        if agent is None or (agent.stops and (starts or not agent_id)) or (starts and not agent_id):
            key = f"factory:agent:{session}:{agent_id}:{row.line}:{self._time}"
            node = Node("dispatch", key, name, self._time, self._time, "unknown")
            node.incomplete, node.estimated = True, not starts
            node.attributes |= given({"gen_ai.agent.id": agent_id})
            agent = Agent(node, agent_id, self._turn(row, data), len(self.agents))
            self._latest_runs[session, agent_id or name] = agent
            self.agents.append(agent)
        elif starts:
            self._diagnostics.skip("repeated rows")
        agent.node.end = max(agent.node.end, self._time)
        return agent

    def _subagent(self, starts: bool, row: Fields, data: Fields) -> Agent:
        agent = self._agent(row, data, starts)
        if not starts:
            agent.stops.append(self._time)
            agent.node.outcome, agent.node.incomplete = "success", False
            if self._full:
                reply = data.text("last_assistant_message")
                agent.node.attributes |= given({"output.value": reply})
        return agent

    def _tool(self, kind: str, row: Fields, data: Fields) -> Call:
        call_id = data.text("tool_use_id")
        call = self._by_id.get(call_id or "")
        waiting: list[Call] = []
        if not call_id:
            likeness = row.text("session_id"), _agent_id(row, data), data.text("tool_name")
            waiting = self._waiting.setdefault((*likeness, hash(str(data.raw("tool_input")))), [])
            call = waiting.pop(0) if waiting and kind != "pretooluse" else None
        if call and (kind == "pretooluse" or not call.node.incomplete):
            self._diagnostics.skip("repeated rows")
        elif kind == "pretooluse":
            call = self._start(call_id, row, data)
            waiting.append(call)
        else:
            if call is None:
                call = self._start(call_id, row, data)
                call.node.estimated = True
            self._finish(call, kind == "posttooluse", data)
        assert call
        return call

    def _start(self, call_id: str | None, row: Fields, data: Fields) -> Call:
        name, tool_input = data.text("tool_name") or "unknown", data.nested("tool_input")
        prompt = tool_input.text("prompt") if name in AGENT_TOOLS else None
        run_id = _RUN_ID.search(prompt or "")
        owner = self._agent(row, data) if _agent_id(row, data) else None
        turn = owner.turn if owner else self._turn(row, data, run_id[1] if run_id else None)
        # The transcript's reader names the attributes, so that a call looks the same from both.
        holder = Thread(Node("dispatch", "", "", 0, 0), None, None, 0, 0)
        arguments = msgspec.Raw(msgspec.json.encode(data.raw("tool_input")))
        self._tools.start(Block(name=name, input=arguments), call_id or "", holder, self._time)
        call = Call(holder.node.children[0], call_id, turn, owner, prompt)
        if call_id:
            self._by_id[call_id] = call
        else:
            call.node.key = f"factory:tool:{turn.session}:{row.line}:{self._time}"
            del call.node.attributes["gen_ai.tool.call.id"]
            if owner:
                owner.nameless_calls = True
        call.review = _review(tool_input) if name == "Write" else None
        (owner.node if owner else turn.node).children.append(call.node)
        self.calls.append(call)
        return call

    def _finish(self, call: Call, worked: bool, data: Fields) -> None:
        node = call.node
        node.end, node.incomplete = max(self._time, node.start), False
        if call.owner:
            call.owner.node.end = max(call.owner.node.end, node.end)
        if worked:
            node.outcome = "success"
        elif data.boolean("is_interrupt"):
            node.outcome = "cancelled"
        else:
            node.outcome, node.error_type = "failed", "tool_error"
        if node.name in AGENT_TOOLS:
            response = data.nested("tool_response")
            call.agent_id = response.text("agentId")
            if response.word("status") == "async_launched":
                node.attributes["agentic.tool.background"] = True
        if self._full and (result := data.raw("tool_response") or data.raw("error")):
            text = result if isinstance(result, str) else msgspec.json.encode(result).decode()
            node.attributes["gen_ai.tool.call.result"] = text


def _agent_id(row: Fields, data: Fields) -> str | None:
    return row.text("agent_id") or data.text("agent_id")


def _agent_type(row: Fields, data: Fields) -> str | None:
    return row.text("agent_type") or data.text("agent_type")
