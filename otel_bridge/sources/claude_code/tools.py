"""Tool calls and their results, with the to-do list and plan mode that some of them drive."""

import msgspec

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.model import Attributes, Event, Node
from otel_bridge.sources.claude_code.records import Block, Input, Record, Result, part, text_of
from otel_bridge.sources.claude_code.speakers import tagged
from otel_bridge.sources.claude_code.threads import Call, Thread

AGENT_TOOLS = frozenset(("Task", "Agent"))
_EDITS = frozenset(("Edit", "MultiEdit", "Write"))
_STAGE_TOOLS = frozenset(
    ("TodoWrite", "TaskCreate", "TaskUpdate", "EnterPlanMode", "ExitPlanMode", "exit_plan_mode")
)
_INPUT_TOOLS = AGENT_TOOLS | _EDITS | _STAGE_TOOLS | {"Skill", "SendMessage"}
_LAUNCHERS = AGENT_TOOLS | {"Bash", "PowerShell", "Workflow", "Monitor", "Skill"}
_DECLINED = (
    "The user doesn't want to",
    "[Request interrupted by user",
    "Interrupted by user",
    "User rejected",
    "<tool_use_error>Sibling tool call errored",
    "<tool_use_error>Cancelled",
)


def _lines(text: str | None) -> int:
    return text.count("\n") + (not text.endswith("\n")) if text else 0


def _describe(name: str, given: Input, attributes: Attributes) -> None:
    if name in _EDITS:
        texts = [given.content, given.new_string, *(edit.new_string for edit in given.edits or ())]
        attributes["agentic.tool.lines_added"] = sum(map(_lines, texts))
    elif name == "Skill" and (skill := (given.skill or given.command or "").split()):
        attributes["agentic.skill.name"] = skill[0]
    elif name in AGENT_TOOLS:
        attributes["agentic.tool.subagent_type"] = given.subagent_type or "general-purpose"


class Tools:
    """The tool calls of one group of files, each counted once."""

    def __init__(self, diagnostics: Diagnostics, full_content: bool) -> None:
        self._diagnostics, self._full = diagnostics, full_content
        self.all: dict[str, Call] = {}
        # By the id that results and hooks give, of which a gateway may use one many times.
        self.calls: dict[str, Call] = {}
        # Background work by the id that its notification will carry.
        self._launched: dict[str, Call] = {}
        self.planning = False
        self._titles: dict[str, str | None] = {}
        self._in_progress: dict[Thread, list[str]] = {}

    def start(
        self, block: Block, call_id: str, thread: Thread, time: int, response_id: str = ""
    ) -> None:
        """Open a call, unless it is a copy."""
        # Ids such as call_0 and functions.Bash:0 are unique only within their response.
        unique = call_id.startswith("toolu_") or (len(call_id) >= 20 and ":" not in call_id)
        identity = call_id if unique or not response_id else f"{response_id}:{call_id}"
        if response_id and (known := self.all.get(identity)):
            self.calls[call_id] = known
            return
        name = block.name or "unknown"
        attributes: Attributes = {"gen_ai.tool.call.id": call_id}
        node = Node("tool_call", f"claude:tool:{identity}", name, time, time, "unknown", attributes)
        node.incomplete = True
        call = self.calls[call_id] = self.all[identity] = Call(identity, node, thread)
        thread.node.children.append(node)
        thread.open_calls += 1
        if name in _INPUT_TOOLS:
            given = part(block.input, Input) or Input()
            _describe(name, given, attributes)
            call.input = None if name in _EDITS else given
        elif name.startswith("mcp__"):
            server, _, tool = name.removeprefix("mcp__").partition("__")
            attributes["mcp.method.name"] = "tools/call"
            attributes["agentic.mcp.server"], attributes["agentic.mcp.tool"] = server, tool
        if self._full:
            arguments = msgspec.json.encode(part(block.input, object))
            attributes["gen_ai.tool.call.arguments"] = arguments.decode()

    def finish(self, block: Block, record: Record, time: int) -> Thread | None:
        """Close a call, and return its thread unless this result was seen before."""
        call = self.calls.get(block.tool_use_id or "")
        if call is None:
            self._diagnostics.skip("tool results whose call is not in the log")
            return None
        node, thread = call.node, call.thread
        if not node.incomplete:
            self._diagnostics.skip(COPIES)
            return None
        node.incomplete = False
        node.end = time if time > node.start else node.start
        thread.open_calls -= 1
        thread.wake(time)
        text = block.content if type(block.content) is str else text_of(block.content)
        node.attributes["agentic.tool.result_chars"] = len(text)
        if self._full:
            node.attributes["gen_ai.tool.call.result"] = text
        if block.is_error:
            _fail(node, text)
            return thread
        node.outcome = "success"
        if node.name in _LAUNCHERS:
            self._launch(call, part(record.tool_use_result, Result) or Result())
        elif node.name in _STAGE_TOOLS:
            self._move_stage(call, record, time)
        return thread

    def _launch(self, call: Call, result: Result) -> None:
        call.agent_id, call.agent_type = result.agent_id or call.agent_id, result.agent_type
        call.run_id = result.run_id
        if result.status == "teammate_spawned":
            call.teammate = result.name or (call.input.name if call.input else None)
        elif not (
            result.status == "async_launched" or result.background or result.background_task_id
        ):
            return
        call.background = call.node.attributes["agentic.tool.background"] = True
        call.thread.open_background += 1
        for task_id in (result.background_task_id, result.task_id, result.agent_id):
            if task_id:
                self._launched[str(task_id)] = call

    def notified(self, text: str, time: int) -> Thread | None:
        """Close the background work that a notification names, and return its thread."""
        call = self.calls.get(tagged(text, "tool-use-id") or "")
        call = call or self._launched.get(tagged(text, "task-id") or "")
        if call is None or call.ending or not call.background:
            return None
        call.ending = (tagged(text, "status") or "completed").lower()
        about: Attributes = {"agentic.background.status": call.ending}
        about["gen_ai.tool.call.id"] = call.node.attributes["gen_ai.tool.call.id"]
        call.thread.node.events.append(Event("agentic.background_done", time, about))
        call.thread.open_background -= 1
        call.thread.reach(time)
        return call.thread

    def _move_stage(self, call: Call, record: Record, time: int) -> None:
        name, key, stages = call.node.name, call.node.key, call.thread.stages
        given, call.input = call.input or Input(), None
        if name == "TodoWrite":
            todos = enumerate(given.todos or (), 1)
            active = ((n, todo.content) for n, todo in todos if todo.status == "in_progress")
            number, title = next(active, (None, None))
            stages.todo(number, title, key, time)
        elif name == "TaskCreate":
            created = (part(record.tool_use_result, Result) or Result()).task or {}
            self._titles[str(created.get("id", len(self._titles) + 1))] = given.subject
        elif name == "TaskUpdate" and given.status:
            item = str(given.task_id)
            self._titles.setdefault(item, given.subject)
            started = self._in_progress.setdefault(call.thread, [])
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
        numeric = item.isascii() and item.isdigit() and len(item) < 10
        return int(item) if numeric else list(self._titles).index(item) + 1


def _fail(node: Node, text: str) -> None:
    # A declined or failed edit added nothing.
    node.attributes.pop("agentic.tool.lines_added", None)
    if text.startswith(_DECLINED) or "[Request interrupted by user" in text[:80]:
        node.outcome = "cancelled"
        return
    node.outcome, node.error_type = "failed", "tool_error"
    words = text[:24].split()
    if words[:2] == ["Exit", "code"] and "".join(words[2:3]).isdecimal():
        node.attributes["process.exit.code"] = int(words[2])
