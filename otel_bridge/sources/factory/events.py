"""Sorts the hook's `events` into turns, agents and tool calls, in the order they were written."""

import json
import re
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields, fold
from otel_bridge.inputs.jsonl import parse_records, repair
from otel_bridge.inputs.limits import check_json, shortened
from otel_bridge.model import UNDATED, Node
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.decoding import holds_usage, uncounted
from otel_bridge.readers.source import Context
from otel_bridge.readers.tool_call import as_text
from otel_bridge.sources.claude_format.tools import AGENT_TOOLS, WAITS, start_call
from otel_bridge.sources.factory.agents import AgentRun
from otel_bridge.sources.factory.runs import NAME, SERVICE

RUN_ID = "agentic.factory.run_id"
_RUN_ID = re.compile(r"Factory run ID:[\s*`]{0,8}(run_[0-9a-f]{8})\b", re.I)
_REVIEWS = {f"{name}.json": name for name in ("review", "test-results", "security-review")}
_TOOL_EVENTS = ("pretooluse", "posttooluse", "posttoolusefailure")


@dataclass(slots=True, eq=False)
class Agent:
    """One run of a subagent."""

    run: Turn
    id: str | None
    turn: Turn
    order: int
    stops: list[int] = field(default_factory=list)
    rows: list[AgentRun] = field(default_factory=list)
    # Older hook payloads have no call ids, so their calls cannot be matched with a transcript's.
    nameless_calls: bool = False

    @property
    def node(self) -> Node:
        return self.run.node


@dataclass(slots=True, eq=False)
class Call:
    tool: ToolCall
    id: str | None
    turn: Turn
    owner: Agent | None
    # For a call that starts an agent: what it was told, and which agent answered.
    prompt: str | None = None
    agent_id: str | None = None
    # For a call that writes a review: which review, its verdict and its summary.
    review: tuple[str, str, str | None] | None = None

    @property
    def node(self) -> Node:
        return self.tool.node


def _review(tool_input: Fields) -> tuple[str, str, str | None] | None:
    """The hook leaves the verdict column empty, but sees the reviewer write its report."""
    name = _REVIEWS.get(PureWindowsPath(str(tool_input.raw("file_path"))).name.lower())
    content = tool_input.raw("content")
    if name is None or not isinstance(content, str):
        return None
    try:
        check_json(content)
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
        self._file, self._diagnostics = f"{file}[events]", context.diagnostics
        self.builder = SessionBuilder(
            context, NAME, service=SERVICE, unfinished_calls="instant", waits=WAITS
        )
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
            self._diagnostics.skip(f"hook events of unknown type {shortened(kind)}")
            if holds_usage(str(row.raw("data")).encode()):
                row.bad(uncounted(kind))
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
        """The orchestrator's work up to a Stop."""
        session, time = row.text("session_id") or data.text("session_id"), self._time
        turn = self._open_turns.get(session)
        # An interrupted turn has no Stop, but the next run's id shows that it is over.
        if turn is None or (run_id and run_id != turn.node.attributes.get(RUN_ID, run_id)):
            turn = self._open_turns[session] = self.builder.turn(
                f"factory:turn:{session}:{row.line}:{time}",
                time,
                id=f"{session or 'event'}-{row.line}",
                kind="factory_run",
                session=session,
            )
            # The hook does not see the prompt that began the turn.
            turn.node.outcome, turn.node.incomplete, turn.node.estimated = "unknown", True, True
            self.turns.append(turn)
        turn.folder = turn.folder or data.text("cwd")
        turn.move(data.text("cwd"))
        if run_id:
            turn.node.attributes["agentic.task.id"] = turn.node.attributes[RUN_ID] = run_id
        if not _agent_id(row, data) and (name := _agent_type(row, data)):
            turn.node.attributes.setdefault("gen_ai.agent.name", name)
        return turn

    def _stop(self, row: Fields, data: Fields) -> None:
        turn = self._turn(row, data)
        del self._open_turns[turn.session]
        self._end(turn, data)

    def _end(self, turn: Turn, data: Fields) -> None:
        turn.end(self._time, reply=data.text("last_assistant_message"))
        turn.node.incomplete = False

    def _agent(self, row: Fields, data: Fields, starts: bool = False) -> Agent:
        session, agent_id = row.text("session_id") or data.text("session_id"), _agent_id(row, data)
        name = _agent_type(row, data) or "unknown"
        agent = self._latest_runs.get((session, agent_id or name))
        # An agent that is resumed keeps its id, and starts again.
        if agent is None or (agent.stops and (starts or not agent_id)) or (starts and not agent_id):
            key = f"factory:agent:{session}:{agent_id}:{row.line}:{self._time}"
            run = self.builder.subagent(key, self._time, name, id=agent_id)
            run.node.outcome, run.node.incomplete, run.node.estimated = "unknown", True, not starts
            run.judged = True
            agent = Agent(run, agent_id, self._turn(row, data), len(self.agents))
            self._latest_runs[session, agent_id or name] = agent
            self.agents.append(agent)
        elif starts:
            self._diagnostics.skip("repeated rows")
        agent.run.reach(self._time)
        return agent

    def _subagent(self, starts: bool, row: Fields, data: Fields) -> Agent:
        agent = self._agent(row, data, starts)
        if not starts:
            agent.stops.append(self._time)
            self._end(agent.run, data)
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
        key = f"factory:tool:{turn.session}:{row.line}:{self._time}"
        arguments = msgspec.Raw(msgspec.json.encode(data.raw("tool_input")))
        # With a transcript's key and attributes, a call looks the same from both.
        key = f"claude:tool:{call_id}" if call_id else key
        tool, _ = start_call(
            owner.run if owner else turn, key, self._time, name, call_id, arguments
        )
        call = Call(tool, call_id, turn, owner, prompt)
        if call_id:
            self._by_id[call_id] = call
        elif owner:
            owner.nameless_calls = True
        call.review = _review(tool_input) if name == "Write" else None
        self.calls.append(call)
        return call

    def _finish(self, call: Call, worked: bool, data: Fields) -> None:
        background = False
        if call.node.name in AGENT_TOOLS:
            response = data.nested("tool_response")
            call.agent_id = response.text("agentId")
            background = response.word("status") == "async_launched"
        result = data.raw("tool_response") or data.raw("error")
        call.tool.finish(
            self._time,
            "success" if worked else "cancelled" if data.boolean("is_interrupt") else "failed",
            result=as_text(result) if result else None,
            background=background,
        )
        # The hook has the result as data, whose size is not that of the text the model saw.
        call.node.attributes.pop("agentic.tool.result_chars", None)


def _agent_id(row: Fields, data: Fields) -> str | None:
    return row.text("agent_id") or data.text("agent_id")


def _agent_type(row: Fields, data: Fields) -> str | None:
    return row.text("agent_type") or data.text("agent_type")
