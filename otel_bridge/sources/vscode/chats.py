"""A chat session: one document, or a log of the changes to one."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import MILLISECOND, UNDATED, Outcome, Usage
from otel_bridge.readers.decoding import (
    ABSENT,
    Billed,
    Count,
    Decoder,
    Dollars,
    Milliseconds,
    lasting,
    part,
)
from otel_bridge.readers.documents import documents
from otel_bridge.readers.usage import cache_included
from otel_bridge.sources.editors import model_named
from otel_bridge.sources.vscode.work import Step, Work

_STATES: dict[int, Outcome] = {1: "success", 2: "cancelled", 3: "failed"}
# Other agents that VS Code hosts, which keep logs of their own.
HOSTED = re.compile(r"(?i)(?:^|[./])(?:agent-host-.*|copilot-?cli|claude(?:-code)?)$")


class _Call(Struct):
    id: str = ""
    name: str = ""
    arguments: Any = None


class _Round(Struct, rename="camel"):
    response: str = ""
    tool_calls: list[_Call] = []
    timestamp: Milliseconds = 0
    model_id: str | None = None


class _Summary(Struct):
    model: str | None = None
    usage: Billed | None = None


class _Total(Struct, rename="camel"):
    model: str | None = None
    input_tokens: Count = 0
    cached_tokens: Count = 0
    output_tokens: Count = 0


class _Tokens(Struct, rename="camel", kw_only=True):
    """Those of the last round, except that a request's own output is that of all."""

    prompt_tokens: Count = 0
    completion_tokens: Count = 0
    output_tokens: Count = 0


class _Metadata(_Tokens, rename="camel", kw_only=True):
    tool_call_rounds: list[_Round] = []
    tool_call_results: dict[str, Raw] = {}
    resolved_model: str = ""
    response_id: str | None = None
    session_id: str | None = None
    summary: _Summary | None = None
    summaries: list[_Summary] = []


class _Small(Struct, rename="camel"):
    """Several small objects, each of which has one or two of these."""

    id: str = ""
    text: str | None = None
    code: str = ""
    message: str = ""
    value: int = 0
    completed_at: Milliseconds = 0
    total_elapsed: float = 0
    extension_version: str | None = None


class _Result(Struct, rename="camel"):
    timings: _Small = field(default_factory=_Small)
    metadata: _Metadata = field(default_factory=_Metadata)
    usage: _Tokens = field(default_factory=_Tokens)
    error_details: _Small | None = None
    details: str = ""


class _Part(Struct, rename="camel"):
    """A piece of the response as it is shown. That of a tool says how the call went."""

    kind: str = ""
    tool_id: str = ""
    tool_call_id: str = ""
    sub_agent_invocation_id: str | None = None
    is_confirmed: Any = None
    source: Any = None
    result_details: Raw = ABSENT
    tool_specific_data: Raw = ABSENT


class _Ending(Struct, rename="camel"):
    is_error: bool = False
    exit_code: int | None = None
    terminal_command_state: "_Ending | None" = None


class _Request(_Tokens, rename="camel", kw_only=True):
    request_id: str = ""
    timestamp: Milliseconds = 0
    message: _Small | str = ""
    agent: _Small | None = None
    model_id: str = ""
    model_state: _Small | None = None
    is_canceled: bool = False
    # Such as the notice that a command in the background has ended.
    is_system_initiated: bool = False
    response: list[_Part | str] | None = None
    result: _Result | None = None
    model_totals: list[_Total] = []
    copilot_credits: Dollars = 0


class _Chat(Struct, rename="camel"):
    requests: list[_Request]
    session_id: str | None = None
    custom_title: str | None = None
    creation_date: Milliseconds = 0
    # The requests that a later change took out, which were paid for all the same.
    undone: list[_Request] = []


class _Change(Struct):
    kind: int
    k: list[str | int] = []
    v: Raw = ABSENT
    i: int | None = None


class _Text(Struct):
    """A tool's result, which is a tree of the pieces of a prompt."""

    text: str = ""
    value: "_Text | str | None" = None
    node: "_Text | None" = None
    content: list["_Text"] = []
    children: list["_Text"] = []

    def pieces(self) -> Iterator[str]:
        yield self.text
        for one in (self.value, self.node, *self.content, *self.children):
            yield from one.pieces() if isinstance(one, _Text) else [one or ""]


_CHANGE, _CHAT = Decoder(_Change), Decoder(_Chat)
_open = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | None).decode


def _changed(state: dict[str, Any], change: _Change) -> None:
    """Only what lies on the way is decoded. Raises an error for a path that is not there."""
    holder: Any = state
    for depth, key in enumerate(change.k, 1):
        if depth == len(change.k) and change.kind != 2:
            holder[key] = change.v.copy() if change.kind == 1 else ABSENT
            return
        below = holder.get(key) if isinstance(holder, dict) else holder[key]
        below = _open(below) if isinstance(below, Raw) else below
        holder[key] = below = ([] if depth == len(change.k) else {}) if below is None else below
        holder = below
    start = len(holder) if change.i is None else change.i
    if change.k == ["requests"]:
        state["undone"] = [*state.get("undone", ()), *holder[start:]]
    holder[start:] = _open(change.v) or []


def _replayed(file: LogFile, diagnostics: Diagnostics) -> Iterator[_Chat]:
    states: list[dict[str, Any]] = [{"requests": []}]
    for line, change in _CHANGE.numbered(file, diagnostics):
        try:
            if change.kind == 0:
                states.append({"requests": [], **_open(change.v)})
            elif change.kind in (1, 2, 3) and change.k[:1] in (["requests"], ["customTitle"]):
                _changed(states[-1], change)
            else:
                # Such as the state of the input box.
                diagnostics.skip("records that describe no work")
        except (LookupError, TypeError, ValueError, RecursionError):
            diagnostics.bad(file.name, line, "the change does not fit the session so far")
    for state in states:
        data = msgspec.json.encode(state)
        if chat := part(Raw(data), _Chat) or _CHAT.one(data, file.name, 1, diagnostics):
            yield chat


def _model(request: _Request, result: _Result, round: _Round) -> str | None:
    chosen = request.model_id.partition("/")[2] or request.model_id
    names = chosen, round.model_id, result.metadata.resolved_model
    # "auto" is a router, and a name that opens with "capi-" is one of GitHub's own deployments.
    real = (name for name in names if name and name != "auto" and not name.startswith("capi-"))
    return next(real, model_named(result.details) if result.details else chosen or None)


def _judge(tool: Step, shown: _Part) -> None:
    terminal = (part(shown.tool_specific_data, _Ending) or _Ending()).terminal_command_state
    tool.exit_code = terminal.exit_code if terminal else None
    confirmed = shown.is_confirmed
    if confirmed is False or (isinstance(confirmed, dict) and confirmed.get("type") in (0, 5)):
        tool.outcome = "cancelled"
    elif (part(shown.result_details, _Ending) or _Ending()).is_error:
        tool.outcome = "failed"
    if isinstance(shown.source, dict) and shown.source.get("type") == "mcp":
        tool.server = str(shown.source.get("label") or "")


def _add_rounds(work: Work, request: _Request, result: _Result) -> None:
    about, key = result.metadata, work.keys[0]
    rounds = about.tool_call_rounds or [_Round()]
    # Only the request is timed, so rounds that are not share its time equally.
    share = (work.end - work.start) // len(rounds)
    for number, one in enumerate(rounds):
        start = work.rounds[-1].end if work.rounds else work.start
        end = one.timestamp * MILLISECOND or work.start + share * (number + 1)
        end = work.end if one is rounds[-1] else min(max(end, start), work.end)
        step = Step(keys=[f"{key}:{number}"], start=start, end=end, timed=False, text=one.response)
        step.name, step.id = _model(request, result, one), about.response_id
        work.rounds.append(step)
        for place, call in enumerate(one.tool_calls):
            tool = Step(keys=[f"{key}:{number}:{place}"], start=end, end=end, timed=False)
            tool.name, tool.arguments = call.name, call.arguments
            tool.id = call.id.partition("__vscode-")[0]
            text = part(about.tool_call_results.get(call.id, ABSENT), _Text)
            tool.text = "".join(text.pieces()) if text else None
            tool.outcome = "success" if text or one is not rounds[-1] else None
            work.tools.append(tool)
    parts = (one for one in request.response or () if isinstance(one, _Part) and one.tool_id)
    shown = [p for p in parts if not (p.sub_agent_invocation_id or p.tool_id.endswith("_internal"))]
    by_id = {one.tool_call_id.partition("__vscode-")[0]: one for one in shown}
    for place, tool in enumerate(work.tools):
        # Older versions show a call under another id.
        in_order = shown[place] if len(shown) == len(work.tools) else None
        if found := by_id.get(tool.id or "") or in_order:
            _judge(tool, found)


def _add_tokens(work: Work, request: _Request, result: _Result) -> None:
    about, last, several = result.metadata, work.rounds[-1], len(work.rounds) > 1
    others: list[tuple[str | None, Usage]] = []
    given = request.prompt_tokens or result.usage.prompt_tokens or about.prompt_tokens
    made = result.usage.completion_tokens or about.output_tokens or about.completion_tokens
    if request.model_totals:
        for one in sorted(request.model_totals, key=lambda one: -one.input_tokens):
            usage = cache_included(one.input_tokens, one.cached_tokens, 0, one.output_tokens)
            usage.whole_run = True
            others.append((one.model or last.name, usage))
        last.name, last.usage = others.pop(0)
    else:
        summaries = about.summaries or filter(None, [about.summary])
        others = [(one.model or last.name, one.usage.usage()) for one in summaries if one.usage]
        if given or made or request.completion_tokens:
            usage = last.usage = Usage(given, output=request.completion_tokens or made)
            usage.input_unknown, usage.lower_bound = not given, several
            usage.whole_run = several and bool(request.completion_tokens)
    for number, (model, usage) in enumerate(others):
        step = Step(keys=[f"{work.keys[0]}:aside:{number}"], start=last.start, end=last.start)
        step.name, step.usage, step.timed = model, usage, False
        work.asides.append(step)


def _work(request: _Request, chat: _Chat, place: int) -> Work | None:
    # The oldest exports have no time at all, so their requests are put a minute apart.
    start = request.timestamp or chat.creation_date or UNDATED // MILLISECOND + place * 60_000
    state = request.model_state
    about = request.result.metadata if request.result else _Metadata()
    # A fork gives its copies new ids, and dates them a millisecond apart from its own making.
    copied = bool(state and state.completed_at == start == chat.creation_date + place)
    # The oldest requests have no id.
    unnamed = f"{chat.session_id}:{place}" if chat.session_id else about.response_id
    if not (id := (copied and about.response_id) or request.request_id or unnamed):
        return None
    work = Work(keys=[f"vscode:{id}"], start=start * MILLISECOND, end=start * MILLISECOND)
    work.run, work.copied = about.response_id and f"vscode:{about.response_id}", copied
    work.prompt = request.message if isinstance(request.message, str) else request.message.text
    work.kind = "background" if request.is_system_initiated else "prompt"
    work.session, work.title = chat.session_id or about.session_id, chat.custom_title
    work.version = request.agent.extension_version if request.agent else None
    # A credit costs a cent.
    work.cost = request.copilot_credits / 100
    work.outcome = _STATES.get(state.value) if state else None
    result = request.result
    # Closing the editor leaves a request with the tokens that it had used, and no result.
    if (
        not result
        and request.completion_tokens
        and (work.outcome or place + 1 < len(chat.requests))
    ):
        _add_rounds(work, request, _Result())
        _add_tokens(work, request, _Result())
    elif result:
        work.end += lasting(result.timings.total_elapsed)
        _add_rounds(work, request, result)
        _add_tokens(work, request, result)
        # It may go on to ask whether to continue, but the answer is a request of its own.
        work.outcome = work.outcome or "success"
        if error := result.error_details:
            stopped = error.code == "canceled" or error.message == "Canceled"
            work.outcome = "cancelled" if stopped or work.outcome == "cancelled" else "failed"
            work.error, work.rounds[-1].outcome = error.message, work.outcome
    work.outcome = "cancelled" if request.is_canceled else work.outcome
    work.over = work.outcome is not None
    return work


def works(file: LogFile, is_document: bool, diagnostics: Diagnostics) -> Iterator[Work]:
    for chat in (
        documents(file, _Chat, diagnostics) if is_document else _replayed(file, diagnostics)
    ):
        for place, request in enumerate(chat.requests + [one for one in chat.undone if one.result]):
            if request.agent and HOSTED.search(request.agent.id):
                diagnostics.skip("requests to other agents, which have logs of their own")
            elif work := _work(request, chat, place):
                yield work
            else:
                diagnostics.bad(file.name, 1, "a request has no id")
