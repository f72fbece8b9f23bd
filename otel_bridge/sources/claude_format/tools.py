"""Tool calls and their results, with the to-do list and plan mode that some of them drive."""

from msgspec import Raw, Struct

from otel_bridge.model import Outcome
from otel_bridge.readers.builder import ToolCall, Turn
from otel_bridge.readers.checkpoints import Checkpoints
from otel_bridge.readers.decoding import part
from otel_bridge.readers.source import Context
from otel_bridge.readers.tool_call import count_lines
from otel_bridge.readers.waits import FILE_TOOL, WEB_TOOL, Waits
from otel_bridge.sources.claude_format.diffs import diff_of
from otel_bridge.sources.claude_format.records import Block, Input, Result, Shell, Stopped, text_of

AGENT_TOOLS = frozenset(("Task", "Agent"))
_SHELLS = frozenset(("Bash", "PowerShell"))
_EDITS = frozenset(("Edit", "MultiEdit", "Write"))
_STAGE_TOOLS = frozenset(
    ("TodoWrite", "TaskCreate", "TaskUpdate", "EnterPlanMode", "ExitPlanMode", "exit_plan_mode")
)
_INPUT_TOOLS = AGENT_TOOLS | _EDITS | {"Skill", "SendMessage"}
_LAUNCHERS = AGENT_TOOLS | _SHELLS | {"Workflow", "Monitor", "Skill"}
WAITS = Waits(
    asking=frozenset(("AskUserQuestion", "ExitPlanMode", "exit_plan_mode")),
    limits={
        **dict.fromkeys((*_EDITS, "NotebookEdit", "Read", "LS", "EnterPlanMode"), FILE_TOOL),
        **dict.fromkeys(("WebFetch", "WebSearch", "Glob", "Grep"), WEB_TOOL),
        # Claude Code stops a command after ten minutes, unless it is set up otherwise.
        **dict.fromkeys(_SHELLS, 610),
    },
)
_DECLINED = (
    "The user doesn't want to",
    "[Request interrupted by user",
    "Interrupted by user",
    "User rejected",
    "<tool_use_error>Sibling tool call errored",
    "<tool_use_error>Cancelled",
)


class Launch(Struct, eq=False):
    """What a call that may set an agent to work says about it."""

    call: ToolCall
    input: Input
    agent_id: str | None = None
    agent_type: str | None = None
    teammate: str | None = None
    run_id: str | None = None
    has_agent: bool = False


def start_call(
    turn: Turn, key: str, time: int, name: str | None, call_id: str | None, arguments: Raw
) -> tuple[ToolCall, Input | None]:
    """Start a call, with what its input says. That input is returned if it may name an agent."""
    call = turn.tool_call(key, time, name, id=call_id, arguments=arguments)
    if name in _SHELLS:
        call.command = (part(arguments, Shell) or Shell()).command
    elif name in _INPUT_TOOLS:
        given = part(arguments, Input) or Input()
        if name in _EDITS:
            texts = [given.content, given.new_string, *(e.new_string for e in given.edits or ())]
            call.lines_added = sum(map(count_lines, texts))
            return call, None
        if name == "Skill" and (skill := (given.skill or given.command or "").split()):
            call.node.attributes["agentic.skill.name"] = skill[0]
        elif name in AGENT_TOOLS:
            kind = given.subagent_type or "general-purpose"
            call.node.attributes["agentic.tool.subagent_type"] = kind
        return call, given
    return call, None


def _failure(text: str) -> tuple[Outcome, int | None]:
    if text.startswith(_DECLINED) or "[Request interrupted by user" in text[:80]:
        return "cancelled", None
    words = text[:24].split()
    exited = words[:2] == ["Exit", "code"] and "".join(words[2:3]).isdecimal()
    return "failed", int(words[2]) if exited else None


class Tools:
    """The tool calls of one log."""

    def __init__(self, context: Context, checkpoints: Checkpoints | None = None) -> None:
        self._diagnostics = context.diagnostics
        self._checkpoints = checkpoints or Checkpoints((), Context())
        self.launches: dict[ToolCall, Launch] = {}
        # By the id that results, hooks and notifications give, which a gateway may use many times.
        self._by_id: dict[str, ToolCall] = {}
        # Background commands that were stopped. Only some versions go on to notify of that.
        self.stopped: set[ToolCall] = set()
        self.planning = False
        self._titles: dict[str, str | None] = {}
        self._in_progress: dict[Turn, list[str]] = {}

    def find(self, name: str | None) -> ToolCall | None:
        """The call with this id, or with this id for its background work."""
        if name and self._checkpoints.active:
            self._checkpoints.mention(name)
        return self._by_id.get(name) if name else None

    def launch(self, call: ToolCall) -> Launch:
        return self.launches.get(call) or self.launches.setdefault(call, Launch(call, Input()))

    def start(self, block: Block, call_id: str, turn: Turn, time: int, response_key: str) -> None:
        """Open a call, unless it is a copy."""
        if call_id.startswith("toolu_") or (len(call_id) >= 20 and ":" not in call_id):
            key = f"claude:tool:{call_id}"
            if self._checkpoints.active:
                self._checkpoints.mention(call_id)
        else:
            # Ids such as call_0 and functions.Bash:0 are unique only within their response.
            key = f"claude:tool:{response_key.removeprefix('claude:message:')}:{call_id}"
            self._checkpoints.define(call_id)
        call = turn.calls.tools.get(key)
        if call is None:
            call, given = start_call(turn, key, time, block.name, call_id, block.input)
            if given:
                self.launches[call] = Launch(call, given)
        self._by_id[call_id] = call

    def finish(self, block: Block, detail: Raw, time: int) -> bool:
        """Close a call with its result and its `toolUseResult`. False if that is nothing new."""
        call = self.find(block.tool_use_id)
        if call is None:
            self._diagnostics.skip("tool results whose call is not in the log")
            return False
        text = block.content if type(block.content) is str else text_of(block.content)
        if block.is_error or not call.open:
            outcome, code = _failure(text)
            asks = call.node.name in WAITS.asking or call.node.name in AGENT_TOOLS
            if call.open and not asks and text.startswith("The user doesn't want to proceed"):
                # Stopping a tool that runs can be logged in the same words.
                call.waited(time - call.node.start, inferred=True)
            return call.finish(time, outcome, result=text, exit_code=code, error_type="tool_error")
        name, background = call.node.name, False
        if name in _LAUNCHERS:
            background = self._launched(call, part(detail, Result) or Result())
        elif name == "TaskStop" and (ended := part(detail, Stopped)):
            shell = ended.task_type == "local_bash" and self.find(f"task:{ended.task_id}")
            if shell and shell.background_done(time, "killed"):
                self.stopped.add(shell)
        elif name in _EDITS:
            call.node.attributes |= diff_of(call.arguments, detail)
        elif name in _STAGE_TOOLS and isinstance(call.arguments, Raw):
            self._move_stage(call, part(call.arguments, Input) or Input(), detail, time)
        return call.finish(time, result=text, background=background)

    def _launched(self, call: ToolCall, result: Result) -> bool:
        """Note what a call has started, and say whether that goes on in the background."""
        teammate = result.status == "teammate_spawned"
        if result.agent_id or result.agent_type or result.run_id or teammate:
            launch = self.launch(call)
            launch.agent_id = result.agent_id or launch.agent_id
            launch.agent_type, launch.run_id = result.agent_type, result.run_id
            launch.teammate = (result.name or launch.input.name) if teammate else None
        later = result.status == "async_launched" or result.background or result.background_task_id
        if not (teammate or later):
            return False
        for task_id in filter(None, (result.background_task_id, result.task_id, result.agent_id)):
            self._by_id[f"task:{task_id}"] = call
            self._checkpoints.define(f"task:{task_id}")
        return True

    def _move_stage(self, call: ToolCall, given: Input, detail: Raw, time: int) -> None:
        name, key, stages = call.node.name, call.node.key, call.turn.stages
        if name == "TodoWrite":
            todos = enumerate(given.todos or (), 1)
            active = ((n, todo.content) for n, todo in todos if todo.status == "in_progress")
            number, title = next(active, (None, None))
            stages.todo(number, title, key, time)
        elif name == "TaskCreate":
            created = (part(detail, Result) or Result()).task or {}
            if "id" not in created:
                self._checkpoints.refuse()
            item = str(created.get("id", len(self._titles) + 1))
            self._titles[item] = given.subject
            self._checkpoints.define(f"todo:{item}")
        elif name == "TaskUpdate" and given.status:
            item = str(given.task_id)
            self._checkpoints.mention(f"todo:{item}")
            self._titles.setdefault(item, given.subject)
            started = self._in_progress.setdefault(call.turn, [])
            started[:] = [other for other in started if other != item]
            if given.status == "in_progress":
                started.append(item)
            if started:
                stages.todo(self._number(started[-1]), self._titles[started[-1]], key, time)
            else:
                stages.todo(None, None, key, time)
        elif name != "TaskUpdate":
            self.planning = name == "EnterPlanMode"
            stages.plan_mode(self.planning, key, time)

    def _number(self, item: str) -> int:
        if item.isascii() and item.isdigit() and len(item) < 10:
            return int(item)
        self._checkpoints.refuse()
        return list(self._titles).index(item) + 1
