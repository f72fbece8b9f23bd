"""Tells the session builder what Antigravity's steps say."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.times import parse_time
from otel_bridge.model import Node, Outcome, Task
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.session import Session
from otel_bridge.readers.source import Context
from otel_bridge.readers.toolbox import Toolbox, argument
from otel_bridge.readers.waits import Waits
from otel_bridge.sources.antigravity.steps import (
    CHILD,
    PROMPT,
    RESPONSE,
    Step,
    conversation_of,
    steps_of,
    workspace_of,
)
from otel_bridge.sources.editors import model_named

_WAITS = Waits(asking=("ask_question", "ask_permission"))
_TOOLS = Toolbox(
    commands={"run_command": "CommandLine"},
    edits={"write_to_file": "CodeContent", "write_file": "Content", "edit_file": "Replacement"}
    | dict.fromkeys(("replace_file_content", "multi_replace_file_content"), "ReplacementContent"),
)
_OUTCOMES: dict[str, Outcome] = {"ERROR": "failed", "CANCELED": "cancelled"}
_REQUEST = re.compile(r"(?s)<USER_REQUEST>\s*(.*)\n</USER_REQUEST>")
_SELECTED = re.compile(r"`Model Selection` from .{1,80}? to (.{1,80}?)\.(?:\s|$)")
_COMPLETED = re.compile(r"Completed At: (\S+)")
_EXIT = re.compile(r"(?i)command (?:failed with exit code:|exited with code) (-?\d{1,10})")
_TASK = re.compile(r"task id: (\S+)")
_MESSAGE = re.compile(r"(?s)sender=(\S+).*?content=(.*)")
_DECLINED = re.compile(r"(?i)user (?:denied|rejected|cancell?ed)")
_MARK = "otel_bridge.usage.inferred"
_INFERRED = (
    "Antigravity does not publish the format of its stores, so the fields that hold tokens were "
    "inferred. Those calls are marked otel_bridge.usage.inferred."
)


def _key(step: Step, conversation: str | None) -> str:
    return f"antigravity:{step.origin or conversation}:{step.index}:{step.second}"


class _Conversation:
    def __init__(self, session: Session, steps: list[Step], diagnostics: Diagnostics) -> None:
        self.session, self._diagnostics = session, diagnostics
        self._model: str | None = None
        self._response: Node | None = None
        # Results have no ids, and follow their calls in order.
        self._waiting: list[ToolCall] = []
        self._index = 0
        # The calls whose work goes on, by the name under which it will report.
        self._background: dict[str, ToolCall] = {}
        self._kinds: dict[ToolCall, list[str]] = {}
        # The call that started each subagent's conversation, and the subagent's kind.
        self.children: dict[str, tuple[ToolCall, str]] = {}
        asked = (tool for step in steps for tool in step.tools)
        folders = (argument(tool.args, "Cwd") for tool in asked)
        session.folder = session.folder or next(filter(None, folders), None)
        own = session.id
        for step in steps:
            session.id = own if session.agent else step.origin or own
            self._take(step, _key(step, session.agent_id))
        session.id = own

    def _take(self, step: Step, key: str) -> None:
        turn = self.session.latest
        # A transcript has no step for some calls that failed.
        missing, self._index = step.index - self._index - 1, step.index
        if step.type == RESPONSE:
            self._give_up(len(self._waiting), step.start)
        elif step.is_result:
            self._give_up(min(missing, len(self._waiting) - 1), step.start)
        if step.type == PROMPT:
            if selected := _SELECTED.search(step.text.rpartition("</USER_REQUEST>")[2]):
                self._model = selected[1]
            request, self._waiting = _REQUEST.search(step.text), []
            kind = "background" if step.injected else "prompt"
            self.session.begin(key, step.start, kind, request[1] if request else step.text)
            return
        if step.type == RESPONSE or step.usage:
            turn = turn or self.session.working(f"{key}:turn", step.start)
            self._call(turn, step, key)
        if not turn or step.type == RESPONSE:
            self._diagnostics.skip("records that describe no work", not (step.usage or turn))
        elif step.is_result or (step.type == "ERROR_MESSAGE" and self._waiting):
            self._result(step)
        elif step.type == "ERROR_MESSAGE":
            turn.fail(step.start, step.error or step.text, may_go_on=True)
        elif step.type == "SYSTEM_MESSAGE" and (message := _MESSAGE.search(step.text[:800])):
            self._hear(step.start, *message.groups())
        elif not step.usage:
            self._diagnostics.skip("records that describe no work")

    def _give_up(self, count: int, time: int, outcome: Outcome = "unknown") -> None:
        """The first of the waiting calls had ended by now, though no result is logged."""
        for _ in range(count):
            call = self._waiting.pop(0)
            call.finish(time, outcome)
            call.node.estimated = True

    def _call(self, turn: Turn, step: Step, key: str) -> None:
        end, name = max(step.end, step.start), step.model
        if step.type == RESPONSE:
            name = name or self._model
            node = self._response = turn.model_call(
                key, end, name and model_named(name), step.usage, start=step.start, text=step.text
            )
        else:
            node = turn.side_call(key, step.start, end, name and model_named(name), step.usage)
        node.estimated = not step.end
        for number, usage in enumerate(step.attempts):
            failed = turn.side_call(
                f"{key}:attempt:{number}", step.start, step.start, node.name, usage
            )
            failed.outcome, failed.error_type = "failed", "api_error"
            failed.attributes[_MARK] = True
        if step.inferred:
            node.attributes[_MARK] = True
            self._diagnostics.remark(_INFERRED)
        if step.type != RESPONSE:
            return
        for number, tool in enumerate(step.tools):
            call = _TOOLS.call(turn, f"{key}:{number}", end, tool.name, tool.args)
            self._waiting.append(call)
            if kinds := argument(tool.args, "TypeName"):
                self._kinds[call] = kinds.split("\n")
                call.node.attributes["agentic.tool.subagent_type"] = self._kinds[call][0]
            if server := argument(tool.args, "ServerName"):
                call.mcp(server, argument(tool.args, "ToolName"))
        if step.status in _OUTCOMES:
            self._give_up(len(self._waiting), end, "cancelled")
        if step.status == "CANCELED":
            turn.interrupt(end, node)
        elif step.status == "ERROR":
            turn.fail(end, step.error, call=node, may_go_on=True)
        elif step.text and not self._waiting:
            turn.end(end)

    def _result(self, step: Step) -> None:
        if not self._waiting:
            self._diagnostics.skip("tool results whose call is not in the log")
            return
        call, opening, end = self._waiting.pop(0), step.text[:400], step.end or step.start
        if not step.end and (completed := _COMPLETED.search(opening)):
            with suppress(ValueError):
                end = parse_time(completed[1], self._diagnostics)
        if (response := self._response) and response.estimated:
            # A response is dated to its start, and has ended when its first tool begins.
            response.end, self._response = max(step.start, response.start), None
        call.node.start = max(step.start, call.node.start)
        code = _EXIT.search(opening) if call.command else None
        outcome = "failed" if step.type == "ERROR_MESSAGE" else _OUTCOMES.get(step.status)
        if outcome and _DECLINED.search(f"{step.error} {opening}"):
            outcome = "cancelled"
        children = CHILD.findall(step.text) if call in self._kinds else []
        for number, child in enumerate(children):
            self.children[child] = call, self._kinds[call][min(number, len(self._kinds[call]) - 1)]
        senders = children or (_TASK.findall(opening) if step.status == "RUNNING" else [])
        self._background |= dict.fromkeys(senders, call)
        text, exit_code = step.text or step.error, int(code[1]) if code else None
        call.finish(end, outcome, result=text, exit_code=exit_code, background=bool(senders))

    def _hear(self, time: int, sender: str, text: str) -> None:
        """A message tells the end of some work in the background, or a restart that of all."""
        if sender == "system" and "have been stopped" in text:
            for call in self._background.values():
                call.background_done(call.turn.last_seen, "stopped")
        elif sender in self._background:
            call = self._background[sender]
            code = _EXIT.search(text.partition("Output:")[0]) if call not in self._kinds else None
            failed = code and int(code[1])
            if "was canceled with result" in text.partition("\n")[0]:
                if call.background_done(time, "killed"):
                    call.judge("cancelled")
            elif call.background_done(time, "failed" if failed else "completed") and code:
                call.judge(exit_code=int(code[1]))
        else:
            self._diagnostics.skip("records that describe no work")


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    builder, diagnostics = SessionBuilder(context, "antigravity", waits=_WAITS), context.diagnostics
    grouped = defaultdict(list)
    for file in files:
        grouped[conversation_of(file)].append(file)
    found = [(steps_of(own, diagnostics), id) for id, own in grouped.items()]
    started: dict[str, tuple[Session, ToolCall, str]] = {}
    named = {child for steps, _ in found for step in steps for child in CHILD.findall(step.text)}
    told = set[str]()

    def order(conversation: tuple[list[Step], str]) -> tuple[object, ...]:
        """A subagent's conversation comes after its parent's, and a fork after its original."""
        steps, id = conversation
        return id in named, [(step.start, step.origin not in ("", id)) for step in steps[:1]]

    for held, id in sorted(found, key=order):
        steps = [step for step in held if _key(step, id) not in told]
        diagnostics.skip(COPIES, len(held) - len(steps))
        told.update(_key(step, id) for step in steps)
        session = Session(builder, id or None, workspace_of(grouped[id]), agent_id=id)
        parent, call, session.agent = started.get(id, (session, None, None))
        session.id = parent.id
        children = _Conversation(session, steps, diagnostics).children
        started |= {child: (session, *how) for child, how in children.items()}
        if call:
            for run in session.turns:
                run.attach(call)
    return builder.tasks()
