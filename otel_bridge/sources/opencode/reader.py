"""Tells the session builder what OpenCode's messages say."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from otel_bridge.model import MILLISECOND, SECOND, Node, Outcome, Task, Usage
from otel_bridge.model.repositories import NAME, repository_name
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.decoding import part as decoded
from otel_bridge.readers.session import Session
from otel_bridge.readers.source import Context
from otel_bridge.readers.toolbox import Toolbox, argument
from otel_bridge.readers.usage import beyond, plus
from otel_bridge.readers.waits import FILE_TOOL, WEB_TOOL, Waits
from otel_bridge.sources.opencode.records import (
    Export,
    Message,
    Metadata,
    Moved,
    Part,
    State,
    Tokens,
)

_WAITS = Waits(
    asking=("question", "plan_exit", "suggest"),
    limits=dict.fromkeys(("read", "write", "edit", "apply_patch", "patch"), FILE_TOOL)
    | dict.fromkeys(("webfetch", "websearch"), WEB_TOOL),
)
_TOOLS = Toolbox(
    commands=dict.fromkeys(("bash", "shell", "background_process"), "command"),
    edits={"write": "content", "edit": "newString"},
    patches=("apply_patch", "patch"),
    skills={"skill": "name"},
    subagents={"task": "subagent_type", "subagent": "agent"},
)
_UNDONE = (
    "The totals of some OpenCode sessions include calls that an undo deleted; they are left out."
)
_DECLINED = re.compile(
    r"(Error: )?(The user (rejected|dismissed|declined)|Tool execution (aborted|interr))"
    r"|(Subagent|Command|Web search) cancelled"
)
_TIMED_OUT = re.compile(r"tool terminated command after exceeding timeout")
_IDLE: dict[str, Outcome] = {"succeeded": "success", "failed": "failed", "interrupted": "cancelled"}
# The call has returned, and its subagent has not.
_RUNS_ON = "completed", "running"
_REASONING_APART_SINCE = [1, 3, 16]


class _Delegation(NamedTuple):
    call: ToolCall
    # The start of the response that made the call. The call's own may be later than its subagent's.
    asked: int
    child: str | None
    description: str | None
    background: bool


def _usage(tokens: Tokens, version: str | None) -> Usage:
    usage = Usage(tokens.input, tokens.cache.read, tokens.cache.write, tokens.output)
    if tokens.total:
        included = tokens.total <= usage.total
    else:
        numbers = [int(number) for number in re.findall(r"\d{1,9}", version or "")]
        # Preview builds are all numbered 0.0.0.
        included = [0, 0, 0] < numbers[:3] < _REASONING_APART_SINCE
    if not included or tokens.reasoning > tokens.output:
        usage.output += tokens.reasoning
    usage.reasoning = tokens.reasoning
    return usage


def _text(message: Message) -> str:
    return "\n".join(one.text for one in message.parts if one.type == "text" and not one.synthetic)


def _model(message: Message) -> str | None:
    """Kilo notes which model its router chose. The free router does not charge that one's price."""
    routed = next((p.model.routed for p in message.parts[::-1] if p.tokens and p.model), None)
    free = (message.model_id or "").endswith("/free")
    return routed if routed and (not free or routed.endswith(":free")) else message.model_id


def _is_refusal(state: State) -> bool:
    """Declining a tool stops the work, unless the person says what to do instead."""
    error = state.error if isinstance(state.error, str) else ""
    return "The user rejected" in error[:40] and "feedback" not in error


def _began(part: Part) -> int:
    return (part.state and part.state.time.start) or part.time.ran or part.time.created


def _failure(error: object) -> tuple[Outcome, str]:
    """A rule that denies a call says so, and other refusals have the person's own words."""
    about = error if isinstance(error, dict) else {"message": error}
    kind, text = about.get("type"), str(about.get("message") or "")
    refused = kind == "permission.rejected" and not text.startswith("Permission denied")
    return "cancelled" if refused or kind == "aborted" or _DECLINED.match(text) else "failed", text


class _Reader:
    """Reads one session. Each prompt to a subagent's session is a run of its own."""

    def __init__(self, builder: SessionBuilder, export: Export, context: Context) -> None:
        self._diagnostics, self.session = context.diagnostics, (info := export.info)
        self._session = Session(builder, info.parent or info.id, info.directory, info.title)
        self._session.version, self._session.agent_id = info.version, info.id
        # A move overwrites the session's folder, so the first move says where it began.
        for move in (one for one in export.messages[::-1] if one.role == "location-switched"):
            before = decoded(move.previous, Moved) or Moved()
            self._session.folder = before.location.directory or self._session.folder
        self._last: Message | None = None
        self._idle = True
        self.turns = self._session.turns
        self.delegations: list[_Delegation] = []
        for message in export.messages:
            time = message.time.created * MILLISECOND
            if message.role == "user":
                self._user(message, time)
            elif message.role == "assistant":
                self._response(message, time)
            elif message.role == "compaction":
                self._compaction(message, time)
            elif message.role == "idle":
                self._idle = True
                if turn := self._session.running:
                    turn.end(time, _IDLE.get(message.outcome, "unknown"), error_type="api_error")
            elif message.role == "location-switched" and message.location:
                self._session.move(message.location.directory)
            else:
                self._diagnostics.skip("records that describe no work")
        # A session from version 1 brings that version's totals along.
        if info.totals and all(message.type for message in export.messages):
            self._add_totals(_usage(info.totals, None), export.messages)

    def _add_totals(self, total: Usage, messages: list[Message]) -> None:
        """They include the request for a title, and compactions whose message has no tokens."""
        own = [turn for turn in self.turns if not turn.stand_in]
        calls = [node for turn in own for node in turn.node.children if node.usage]
        rest = beyond(total, (node.usage for node in calls))
        if not (rest.total and calls) or (self.session.version or "").startswith("1."):
            return
        compacted = any(one.role == "compaction" and not one.tokens for one in messages)
        if not compacted and rest.input >= min(node.usage.input for node in calls if node.usage):
            # That is too much for a title, and the history may have those calls already.
            self._diagnostics.remark(_UNDONE)
            return
        # Always the same call, so that it grows and is never sent a second time.
        first, rest.whole_run = own[0], True
        start, key = first.node.start, f"opencode:usage:{self.session.id}"
        provider = str(calls[0].attributes.get("gen_ai.provider.name", ""))
        first.side_call(key, start, start, calls[0].name, rest, provider)

    def _begin(self, message: Message, time: int, kind: str = "background") -> Turn:
        session, info, self._idle = self._session, self.session, False
        session.agent = (message.agent or "subagent") if info.parent else None
        prompt = _text(message) if kind == "prompt" else None
        turn = session.begin(f"opencode:turn:{message.id}", time, kind, prompt, message.id)
        # A worktree's folder says nothing of its repository.
        unmoved = session.folder == info.directory and not info.parent
        if unmoved and (name := repository_name(info.checkout, None)):
            turn.node.attributes[NAME] = name
        # A fork's copy of a turn has new ids. It counts only where its original is not known.
        turn.run = f"opencode:{message.time.created}"
        turn.stand_in = message.time.created < info.time.created
        return turn

    def _is_steering(self, message: Message, time: int) -> bool:
        turn, last = self._session.latest, self._last
        if turn and message.type and not self._idle:
            # Version 2 dates a message to its delivery, which follows the step before it at once.
            # Its first releases log no idle rows, and neither does a program that is killed.
            return time - turn.last_seen <= (SECOND if turn.sealed else 30 * SECOND)
        return bool(self._session.running and last and message.time.created < last.time.completed)

    def _user(self, message: Message, time: int) -> None:
        turn, last = self._session.running, self._last
        if compaction := next((one for one in message.parts if one.type == "compaction"), None):
            self._note_compaction(message, time, compaction.auto)
        elif message.parts and all(one.synthetic for one in message.parts):
            (turn or self._begin(message, time)).heard(time)
        elif self._is_steering(message, time):
            self.turns[-1].steer(time, _text(message))
            self.turns[-1].sealed = self.turns[-1].ended = False
        else:
            self._begin(message, time, "prompt")
            if turn and last and not last.time.completed:
                # The prompt waits for a response that is still running, or one that was killed.
                turn.finished = False
            self._last = None

    def _note_compaction(self, message: Message, time: int, auto: bool) -> Turn:
        kind = "background" if auto else "command"
        turn = self._session.running or self._begin(message, time, kind)
        turn.compaction(time, "auto" if auto else "manual")
        return turn

    def _compaction(self, message: Message, time: int) -> None:
        running = self._session.running
        turn = self._note_compaction(message, time, message.reason == "auto")
        if message.tokens:
            key, usage = f"opencode:response:{message.id}", _usage(message.tokens, None)
            turn.side_call(key, time, time, message.model_id, usage, message.provider)
            if not running:
                turn.end(time)

    def _response(self, message: Message, time: int) -> None:
        last, self._last = self._last, message
        # Version 2 goes on by itself after a response that broke off, unless it has gone idle.
        goes_on = last and last.type and not self._idle and (last.error or last.finish == "length")
        turn = self.turns[-1] if goes_on else self._session.running or self._begin(message, time)
        tools = [part for part in message.parts if part.state]
        node = self._model_call(turn, message, tools)
        for part in message.parts:
            if part.state:
                self._tool(turn, message, part, part.state)
            elif part.type == "retry":
                at = part.time.created * MILLISECOND or time
                turn.event("agentic.api_retry", at, {"agentic.retry.attempt": part.attempt})
        if retry := message.retry:
            at = retry.at * MILLISECOND or time
            turn.event("agentic.api_retry", at, {"agentic.retry.attempt": retry.attempt})
        end = message.time.completed * MILLISECOND
        if not node or not end:
            turn.heard(time)
        elif message.error:
            self._error(turn, node, message.error, end, bool(message.retry))
        elif any(part.state and _is_refusal(part.state) for part in tools):
            turn.end(end, "cancelled")
        elif (
            bytes(message.summary) == b"true"
            and turn.node.attributes.get("agentic.task.type") != "command"
        ):
            turn.reach(end)
        # Some providers say "stop" though they asked for tools, and the work then goes on.
        elif not message.finish or not (tools or message.finish in ("tool-calls", "unknown")):
            turn.end(end)

    def _model_call(self, turn: Turn, message: Message, tools: list[Part]) -> Node | None:
        # A message of several steps keeps only the last one's tokens.
        steps = [part.tokens for part in message.parts if part.tokens]
        given = steps if len(steps) > 1 else [message.tokens or Tokens()]
        usage = plus(Usage(), (_usage(tokens, self.session.version) for tokens in given))
        time = message.time
        if not time.completed and not usage.total:
            self._diagnostics.skip("responses that have not ended")
            return None
        # A message is completed only when its tools are, so its last tool's start is nearer.
        end = time.streamed or max(map(_began, tools), default=0) or time.completed
        node = turn.model_call(
            f"opencode:response:{message.id}",
            max(end, time.created) * MILLISECOND,
            _model(message),
            usage if usage.total else None,
            start=time.created * MILLISECOND,
            stop=message.finish,
            text=_text(message),
            provider=message.provider,
        )
        node.estimated = bool(tools) and not time.streamed
        return node

    def _error(
        self, turn: Turn, node: Node, error: dict[str, object], time: int, retried: bool
    ) -> None:
        name = str(error.get("name") or error.get("type"))
        if "abort" in name.lower():
            turn.interrupt(time, node)
            return
        details = data if isinstance(data := error.get("data"), dict) else error
        cause, status = str(details.get("message") or name), details.get("statusCode")
        # After an overflow it compacts the context and goes on.
        goes_on = retried or name == "ContextOverflowError"
        turn.fail(time, cause, status or details.get("status"), call=node, may_go_on=goes_on)

    def _tool(self, turn: Turn, message: Message, part: Part, state: State) -> None:
        name, id = part.tool or part.name, part.call_id or part.id
        about, shell = decoded(state.metadata, Metadata) or Metadata(), name in _TOOLS.commands
        key = f"opencode:tool:{message.id}:{part.id or id}"
        start = (_began(part) or message.time.created) * MILLISECOND
        call = _TOOLS.call(turn, key, start, name, state.input, id)
        if name == "skill" and (skill := argument(state.input, "id")):
            call.node.attributes["agentic.skill.name"] = skill
        if name in _TOOLS.subagents:
            asked, child = message.time.created * MILLISECOND, about.session or about.session_2
            description = argument(state.input, "description")
            background = about.background or (state.status, about.status) == _RUNS_ON
            self.delegations.append(_Delegation(call, asked, child, description, background))
        end = (state.time.end or part.time.completed) * MILLISECOND or call.node.start
        if state.status == "error":
            outcome, text = _failure(state.error)
            call.finish(end, outcome, result=text)
        elif state.status == "completed":
            text = state.output or "\n".join(one.text for one in state.content)
            tail = text[-400:] if shell and not about.exit else ""
            if name == "invalid" or (name == "execute" and about.error):
                # A call that could not be run, such as one of an unknown tool, or a failed script.
                call.finish(end, "failed", result=text)
            elif about.timeout is True or (about.exit is None and _TIMED_OUT.search(tail)):
                call.finish(end, "failed", result=text, error_type="timeout")
            elif about.exit is None and "User aborted the command" in tail:
                call.finish(end, "cancelled", result=text)
            else:
                call.finish(end, result=text, exit_code=about.exit if shell else None)


def _place(run: Turn, child: str, delegations: list[_Delegation]) -> None:
    """Put a run under the last call that named its session. A call that broke off names none."""
    earlier = [one for one in delegations if one.asked <= run.node.start]
    named = [one for one in earlier if one.child == child]
    found = named or [one for one in earlier if not one.child and not one.call.node.children]
    if found and run.attach(found[-1].call):
        if found[-1].description:
            run.node.attributes["agentic.dispatch.description"] = found[-1].description
        if found[-1].background:
            run.node.attributes["agentic.dispatch.background"] = True
            run.finished = run.sealed


def tasks_of(exports: Iterable[Export], context: Context, source: str) -> Iterator[Task]:
    """The tasks of a session and its subagents' sessions."""
    builder = SessionBuilder(context, source, waits=_WAITS)
    readers = {export.info.id: _Reader(builder, export, context) for export in exports}
    for id, reader in readers.items():
        if parent := readers.get(reader.session.parent or ""):
            for run in reader.turns:
                _place(run, id, parent.delegations)
    return builder.tasks()
