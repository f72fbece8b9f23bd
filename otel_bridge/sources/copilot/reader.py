"""Tells the session builder what Copilot's events say."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.files import READ_ERRORS, LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Node, Outcome, Task, Usage
from otel_bridge.model.actions import PERMISSION_MODE
from otel_bridge.readers import database
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.changes import ChangedSessions, state_of
from otel_bridge.readers.decoding import ABSENT, Decoder, lasting, nanoseconds, part
from otel_bridge.readers.session import Session
from otel_bridge.readers.source import Context, Label
from otel_bridge.readers.toolbox import Toolbox, argument
from otel_bridge.readers.usage import beyond
from otel_bridge.readers.waits import Waits
from otel_bridge.sources.copilot import recognise, requests
from otel_bridge.sources.copilot.events import (
    Data,
    Event,
    Metrics,
    ModelCall,
    Place,
    Request,
    Tokens,
)

_WAITS = Waits(asking=("ask_user", "exit_plan_mode"), hidden=False)
_EXIT = re.compile(r"<[^<>]*(?:exited|completed) with exit code (-?\d{1,10})>\s*\Z")
_SESSION = re.compile(rb'\{"type":"session.start","data":\{"sessionId":"([\w-]+)"')
_SHELLS = ("bash", "powershell", "read_bash", "write_bash", "read_powershell", "write_powershell")
_TOOLS = Toolbox(
    commands=dict.fromkeys(_SHELLS, "command"),
    edits={"create": "file_text", "edit": "new_str", "str_replace": "new_str"},
    patches=("apply_patch",),
    skills={"skill": "skill"},
    subagents={"task": "agent_type"},
)


def _requests(*metrics: Metrics) -> int:
    return sum(one.requests.count for one in metrics if one.requests)


class _Total(NamedTuple):
    """What one model used between the program's start and its end."""

    turn: Turn
    key: str
    start: int
    end: int
    model: str
    usage: Usage
    calls: list[Node]
    # It counts fewer requests than the log has responses.
    short: bool


class _Session:
    def __init__(self, builder: SessionBuilder, context: Context) -> None:
        self._builder, self._diagnostics = builder, context.diagnostics
        self._session = Session(builder)
        self._interaction: str | None = None
        self._autopilot = False
        self._mode: str | None = None
        # By agent id, which is None for the main agent.
        self._turns: dict[str | None, Turn] = {}
        self._models: dict[str | None, str] = {}
        self._steps: dict[str | None, int] = {}
        self._responses: dict[Turn, Node] = {}
        self._calls: dict[str, ToolCall] = {}
        self._asked: dict[str | None, int] = {}
        self._declined: set[str] = set()
        # The last message to each subagent, and the subagents that one has set to work again.
        self._written: dict[str | None, ToolCall] = {}
        self._resumed: set[str | None] = set()
        # The model calls since the program last started, and the totals that it last gave.
        self._run: list[Node] = []
        self._compactions: list[Node] = []
        self._totals: dict[str, Metrics] = {}
        self._run_start = 0
        self._closed: list[_Total] = []
        self._requests: list[requests.Request] = []
        self._side_requests: list[requests.Request] = []
        # Each agent's turns, and when one of its steps last ended.
        self._history: dict[str | None, list[Turn]] = {None: self._session.turns}
        self._stepped: dict[str | None, int] = {}
        # The event that is being read.
        self._id, self._time = "", 0
        self._agent: str | None = None

    def take(self, event: Event, data: Data) -> None:
        self._id, self._time = event.id, nanoseconds(event.timestamp) or 0
        self._agent = event.agent_id or data.parent_tool_call_id
        if model := data.selected_model or data.new_model or data.chosen_model:
            self._models[self._agent] = "" if model == "auto" else model
        self._session.title = data.title or self._session.title
        if data.total_nano_aiu > 0 and (turn := self._turns.get(None)):
            # A credit is a thousand million of these, and costs a cent.
            turn.node.attributes["agentic.session.vendor_cost_usd"] = data.total_nano_aiu / 1e11
        if event.type == "session.context_changed":
            self._move(part(event.data, Place))
        elif handle := self.HANDLERS[event.type]:
            handle(self, data)

    def _move(self, place: Place | None) -> None:
        if place:
            session, host = self._session, place.repository_host or "github.com"
            session.move(place.cwd)
            session.branch = place.branch
            session.repository = place.repository and f"https://{host}/{place.repository}"

    def _begin(self, kind: str, prompt: str | None = None) -> Turn:
        key = f"copilot:turn:{self._id}"
        turn = self._turns[None] = self._session.begin(key, self._time, kind, prompt, self._id)
        if self._mode:
            turn.node.attributes[PERMISSION_MODE] = self._mode
        return turn

    def _running(self) -> Turn | None:
        turn = self._turns.get(self._agent)
        return turn if turn and (self._agent or not turn.sealed) else None

    def _working(self) -> Turn:
        """The turn that runs, or a new one for work that no prompt began."""
        if turn := self._running():
            return turn
        return self._subagent(Data()) if self._agent else self._begin("background")

    def _start(self, data: Data) -> None:
        self._move(data.context)
        self._run, self._run_start = [], self._time
        if data.session_id:
            self._session.id, self._session.version = data.session_id, data.copilot_version
        self._stop()

    def _stop(self) -> None:
        """The program has ended, so nothing that it left open will be heard of again."""
        for agent, turn in self._turns.items():
            turn.sealed = turn.finished = True
            self._stepped[agent] = self._time

    def _prompt(self, data: Data) -> None:
        turn, text = self._running(), data.content or ""
        automatic = data.source not in (None, "", "user") or data.is_autopilot_continuation
        automatic |= text.startswith("<system_notification>")
        same = data.interaction_id and data.interaction_id == self._interaction
        if self._agent:
            if turn and turn.sealed:
                self._resumed.add(self._agent)
                self._run_of(self._agent, turn.node.name, self._written.pop(self._agent, None))
            turn = self._working()
            turn.node.attributes.setdefault("input.value", text)
        elif turn and not automatic and (same or data.delivery == "steering"):
            turn.steer(self._time, text)
        elif not (turn and automatic):
            self._autopilot, self._interaction = data.agent_mode == "autopilot", data.interaction_id
            turn = self._begin("background" if automatic else "prompt", text)
        turn.heard(self._time)

    def _step_start(self, data: Data) -> None:
        # It begins no task, as a prompt that was waiting is logged just after it.
        if turn := self._running():
            turn.heard(self._time)
        self._steps[self._agent] = self._time

    def _step_end(self, data: Data) -> None:
        turn, self._stepped[self._agent] = self._running(), self._time
        if not (turn and turn.answered) or turn.open_calls:
            return
        if self._agent in self._resumed:
            # Only a subagent's first run has an event for its end.
            self._subagent_end(data)
        # On autopilot the agent is prompted again until it says that the task is complete.
        elif not (self._autopilot or self._agent):
            turn.end(self._time)

    def _response(self, data: Data) -> None:
        turn = self._working()
        start = self._steps.pop(self._agent, None)
        if start and not turn.node.children:
            turn.node.start = min(turn.node.start, start)
        # One response is logged in pieces where the model stopped to think.
        earlier = self._responses.get(turn) if data.chunk_index else None
        counted = data.output_tokens is not None
        node = self._responses[turn] = turn.model_call(
            earlier.key if earlier else f"copilot:response:{self._id}",
            self._time,
            data.model or self._models.get(self._agent),
            Usage(output=data.output_tokens or 0, input_unknown=True) if counted else None,
            start=start,
            id=data.api_call_id,
            text=data.content,
        )
        self._run += [] if earlier else [node]
        for request in data.tool_requests:
            self._call(turn, request, request.name)

    def _call(self, turn: Turn, request: Request, name: str | None) -> None:
        id = request.tool_call_id
        key = f"copilot:tool:{self._id}:{id}"
        call = self._calls[id] = _TOOLS.call(
            turn, key, self._time, name or "", request.arguments, id
        )
        if name == "write_agent":
            self._written[argument(request.arguments, "agent_id")] = call
        if request.mcp_server_name:
            call.mcp(request.mcp_server_name, request.mcp_tool_name)

    def _tool_start(self, data: Data) -> None:
        # Earlier versions log a subagent's tools without the responses that asked for them.
        if data.tool_call_id not in self._calls:
            self._call(self._working(), data, data.tool_name)
        elif data.mcp_server_name:
            self._calls[data.tool_call_id].mcp(data.mcp_server_name, data.mcp_tool_name)

    def _permissions_changed(self, data: Data) -> None:
        self._mode = "allow-all" if data.allow_all_permissions else "default"
        turn = self._running()
        if data.allow_all_permissions and turn and not turn.answered:
            turn.node.attributes[PERMISSION_MODE] = self._mode

    def _permission_asked(self, data: Data) -> None:
        self._asked[data.request_id] = self._time

    def _permission(self, data: Data) -> None:
        if (asked := self._asked.pop(data.request_id, 0)) and data.tool_call_id in self._calls:
            self._calls[data.tool_call_id].waited(self._time - asked)
        if data.result and data.result.kind in ("denied-interactively-by-user", "cancelled"):
            self._declined.add(data.tool_call_id)

    def _tool_end(self, data: Data) -> None:
        call = self._calls.get(data.tool_call_id)
        if data.is_user_requested or not call:
            user = "commands that the user ran" if data.is_user_requested else None
            self._diagnostics.skip(user or "tool results whose call is not in the log")
            return
        # In some versions only this event names the model.
        if data.model and (node := self._responses.get(call.turn)) and node.name == "unknown":
            node.name = self._models[self._agent] = data.model
        error = data.error if isinstance(data.error, dict) else {"message": data.error}
        text = (data.result and data.result.content) or str(error.get("message") or "")
        code = data.shell_execution.exit_code if data.shell_execution else None
        if call.node.name in _SHELLS and (printed := _EXIT.search(text[-200:])):
            code = int(printed[1])
        outcome: Outcome = "success" if data.success else "failed"
        if data.tool_call_id in self._declined or error.get("code") == "rejected":
            outcome = "cancelled"
        call.finish(self._time, outcome, result=text, exit_code=code)

    def _subagent(self, data: Data) -> Turn:
        agent = self._agent or data.tool_call_id
        self._models[agent] = data.model or ""
        self._history[agent] = self._history[data.tool_call_id or agent] = []
        call = self._calls.get(data.tool_call_id or agent)
        return self._run_of(agent, data.agent_name or "subagent", call)

    def _run_of(self, agent: str, name: str, call: ToolCall | None) -> Turn:
        inner = self._session.subagent(name, agent)
        run = self._turns[agent] = inner.begin(f"copilot:agent:{self._id}", self._time)
        self._history[agent].append(run)
        # One that runs in the background outlives its call, and keeps the task open.
        run.finished = False
        if parent := call or self._turns.get(None):
            run.attach(parent)
        return run

    def _subagent_end(self, data: Data) -> None:
        if run := self._turns.get(self._agent or data.tool_call_id):
            outcome: Outcome = "failed" if data.error else "success"
            run.end(
                self._time, "cancelled" if data.cancelled else outcome, error_type="agent_error"
            )
            run.finished = True
            self._stepped[self._agent or data.tool_call_id] = self._time
            if isinstance(run.parent, ToolCall) and not run.parent.open:
                run.node.attributes["agentic.dispatch.background"] = True

    def _complete(self, data: Data) -> None:
        if turn := self._running():
            self._autopilot, turn.answered = False, True

    def _abort(self, data: Data) -> None:
        self._stepped[self._agent] = self._time
        if turn := self._running():
            for call in turn.tools:
                if call.open:
                    call.finish(self._time, "cancelled")
                    for run in self._turns.values():
                        run.finished = True if run.parent is call else run.finished
            turn.interrupt(self._time)

    def _error(self, data: Data) -> None:
        if turn := self._running():
            kind = data.error_type or "api_error"
            turn.fail(self._time, data.message or "", data.status_code, error_type=kind)
        else:
            self._diagnostics.skip("errors outside any task")

    def _compaction(self, data: Data) -> None:
        """A request of its own, which the closing totals of earlier versions leave out."""
        running, used, end = self._running(), data.compaction_tokens_used, self._time
        if not (used or data.success):
            self._diagnostics.skip("compactions that failed")
            return
        start = end - lasting(used.duration if used else 0)
        self._time = start
        turn = running or self._begin("command" if data.trigger == "manual" else "background")
        turn.compaction(end, data.trigger, data.pre_compaction_tokens)
        model = (used and used.model) or self._models.get(self._agent)
        node = turn.side_call(
            f"copilot:response:{self._id}", start, end, model, used.usage() if used else None
        )
        node.estimated = start == end
        self._compactions.append(node)
        if not running:
            turn.end(end)

    def _usage(self, data: Data) -> None:
        if used := data.usage:
            agents = self._agent, used.parent_tool_call_id
            self._requests.append(requests.Request(self._time, agents, used))

    def _side_usage(self, data: Data) -> None:
        """Some versions log in full the requests that they make for themselves, as for a title."""
        if billed := data.response_usage:
            call = data.model_call or ModelCall()
            used = Tokens(billed.prompt_tokens, billed.cached, 0, billed.completion_tokens)
            used.model, used.api_call_id = call.model, call.api_id
            used.duration = data.model_call_duration_ms
            self._side_requests.append(requests.Request(self._time, (self._agent, None), used))

    def _shutdown(self, data: Data) -> None:
        """Totals for each model, which in earlier versions are the only record of input."""
        totals, calls = data.model_metrics, self._run
        # After a resume, newer versions go on from their last totals and older ones start anew.
        now, before = _requests(*totals.values()), _requests(*self._totals.values())
        goes_on = not now or abs(now - before - len(calls)) <= abs(now - len(calls))
        for model, metrics in totals.items():
            if not metrics.usage:
                continue
            earlier = self._totals.get(model, Metrics()) if goes_on else Metrics()
            total = beyond(metrics.usage.usage(), [earlier.usage.usage()] if earlier.usage else [])
            own = [node for node in calls if node.name == model]
            if not own and (unnamed := [node for node in calls if node.name == "unknown"]):
                own = unnamed if len(totals) == 1 else unnamed[-1:]
                own[-1].name = model
            if total.total:
                turn = self._turns.get(None) or self._begin("background")
                key = f"copilot:usage:{self._id}:{model}"
                short = 0 < _requests(metrics) < _requests(earlier) + len(own)
                self._closed.append(
                    _Total(turn, key, self._run_start, self._time, model, total, own, short)
                )
        self._totals, self._run = totals or self._totals, []
        self._stop()

    def _notice(self, data: Data) -> None:
        self._diagnostics.skip("records that describe no work")
        if data.info_type == "fork" and (data.message or "").startswith("Forked from"):
            # The store has those calls under the original's id, and the totals would add to them.
            self._diagnostics.skip("totals that a fork copied from its original", len(self._closed))
            self._closed = []

    def count(self, stores: Sequence[list[requests.Request]]) -> None:
        """When all events are read: give the calls their tokens, and then what the totals add."""
        calls = [node for node, _ in self._builder.calls.models.values()]
        given, left = requests.give(
            requests.once(self._requests, [*stores, self._side_requests]), calls
        )
        alike = Counter[str]()
        others = [node for request in left if (node := self._other_call(request, alike))]
        others += [node for node in self._compactions if node in given]
        for turn, key, start, end, model, total, own, short in self._closed:
            # The last of the responses carries the rest, whatever else is known of the run.
            more = [node for node in others if node.name == model and start <= node.end <= end]
            turn.run_usage(key, end, model, total, more + own)
            for usage in (node.usage for node in own if node.usage and node.usage.whole_run):
                usage.input_unknown, usage.lower_bound = False, short and not given.issuperset(own)

    def _other_call(self, request: requests.Request, alike: Counter[str]) -> Node | None:
        """A request that left no message, such as one for a title."""
        agent = next((one for one in request.agents if one and one in self._history), None)
        turns, usage = self._history[agent], request.used.usage()
        over = max(self._stepped.get(one, 0) for one in {agent, *filter(None, request.agents)})
        if not turns or (request.is_answered and request.end > over):
            self._diagnostics.skip("requests whose response is not in the log yet")
            return None
        turn = next((one for one in turns[::-1] if one.node.start <= request.end), turns[0])
        key = f"{turn.node.key}:request:{usage.input}:{usage.output}"
        alike[key] += 1
        model = request.used.model
        node = turn.side_call(f"{key}:{alike[key]}", request.start, request.end, model, usage)
        node.estimated = node.start == node.end
        return node

    HANDLERS: ClassVar[dict[str, Callable[["_Session", Data], object] | None]] = {
        "session.start": _start,
        "session.resume": _start,
        "session.context_changed": None,
        "session.model_change": None,
        "session.auto_mode_resolved": None,
        "session.title_changed": None,
        "session.usage_checkpoint": None,
        "session.info": _notice,
        "user.message": _prompt,
        "assistant.turn_start": _step_start,
        "assistant.message": _response,
        "assistant.turn_end": _step_end,
        "tool.execution_start": _tool_start,
        "session.permissions_changed": _permissions_changed,
        "permission.requested": _permission_asked,
        "permission.completed": _permission,
        "tool.execution_complete": _tool_end,
        "subagent.started": _subagent,
        "subagent.completed": _subagent_end,
        "subagent.failed": _subagent_end,
        "session.task_complete": _complete,
        "abort": _abort,
        "session.error": _error,
        "session.compaction_complete": _compaction,
        "session.usage_record": _usage,
        "model.model_call_success": _side_usage,
        "session.shutdown": _shutdown,
    }


def _skips(event: Event) -> str | None:
    # What hooks and tools say of tokens is not the agent's usage, and the other events of a
    # request repeat it.
    known = event.type in _Session.HANDLERS or event.type.startswith(("hook.", "tool.", "model."))
    return None if known else event.type


_EVENT, _DATA = Decoder(Event, skips=_skips), Decoder(Data)


def _read_session(
    files: Sequence[LogFile], stores: Sequence[list[requests.Request]], context: Context
) -> Iterator[Task]:
    builder, diagnostics = SessionBuilder(context, "copilot", waits=_WAITS), context.diagnostics
    session, seen = _Session(builder, context), set()
    for file in files:
        for line, event in _EVENT.numbered(file, diagnostics):
            if event.id in seen:
                diagnostics.skip(COPIES)
            elif event.type not in session.HANDLERS:
                diagnostics.skip("records that describe no work")
            else:
                seen.add(event.id)
                given = b"{}" if event.data is ABSENT else bytes(event.data)
                if data := _DATA.one(given, file.name, line, diagnostics):
                    session.take(event, data)
    session.count(stores)
    return builder.tasks()


def _outline(store: LogFile, diagnostics: Diagnostics) -> dict[str, tuple[int, int]]:
    return database.load(store, diagnostics, lambda db, _: requests.outline(db)) or {}


def label_store(head: Head) -> Label | None:
    """The store is one log with all the sessions that it has rows of."""
    ours = database.has_table(head, requests.TABLE, "session_id", "output_tokens")
    return Label(tuple(_outline(head.file, Diagnostics()))) if ours else None


def _session_of(file: LogFile) -> str:
    try:
        head = Head(file)
        named = _SESSION.match(head.data)
        return named[1].decode() if named else (recognise(head) or Label((file.path,))).keys[0]
    except READ_ERRORS:
        return file.path


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    diagnostics = context.diagnostics
    stores = {file: _outline(file, diagnostics) for file in files if database.is_database(file)}
    logs = defaultdict(list)
    for file in files:
        if file not in stores:
            logs[_session_of(file)].append(file)
    for rows in stores.values():
        # Rows alone cannot show that their work is not excluded, forgotten, or sent with a fork.
        alone = sum(count for id, (count, _) in rows.items() if id not in logs)
        diagnostics.skip("requests in Copilot's store whose session's events were not found", alone)
    sessions = ChangedSessions(
        context,
        {
            id: ([*map(state_of, own)], [rows.get(id) for rows in stores.values()])
            for id, own in logs.items()
        },
    )
    for id in sessions.changed:
        own = sessions.context()
        held = [requests.stored(s, id, own.diagnostics) for s, rows in stores.items() if id in rows]
        yield from sessions.keep(id, own, _read_session(logs[id], held, own))
    sessions.save()
