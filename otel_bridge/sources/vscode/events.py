"""The two logs that the extension appends to: a session's transcript, and its debug log."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from msgspec import Struct, field

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import MILLISECOND
from otel_bridge.readers.decoding import (
    Count,
    Decoder,
    Milliseconds,
    Timestamp,
    lasting,
    nanoseconds,
)
from otel_bridge.readers.usage import cache_included
from otel_bridge.sources.vscode.work import ASIDE, Step, Work

_NO_WORK = "records that describe no work"
_DELEGATING = ("runSubagent", "search_subagent", "execution_subagent")


class _Request(Struct, rename="camel", kw_only=True):
    tool_call_id: str = ""
    name: str | None = None
    arguments: Any = None


class _Data(_Request, rename="camel", kw_only=True):
    copilot_version: str | None = None
    content: str | None = None
    tool_requests: list[_Request] = []
    tool_name: str | None = None
    success: bool = True


class _Event(Struct):
    type: str
    id: str
    timestamp: Timestamp
    data: _Data = field(default_factory=_Data)


class _Details(Struct, rename="camel"):
    content: str | None = None
    model: str | None = None
    debug_name: str = ""
    response_id: str | None = None
    input_tokens: Count = 0
    cached_tokens: Count = 0
    output_tokens: Count = 0
    args: str = ""
    result: str | None = None


class _Entry(Struct, rename="camel"):
    ts: Milliseconds
    type: str
    span_id: str = ""
    dur: float = 0
    name: str = ""
    status: str = ""
    attrs: _Details = field(default_factory=_Details)


_READ = ("user.message", "assistant.message", "tool.execution_start", "tool.execution_complete")
_EVENT = Decoder(_Event, skips=lambda one: None if one.type in _READ else one.type)
_ENTRY = Decoder(
    _Entry,
    skips=lambda one: None if one.type in ("llm_request", "tool_call", "subagent") else one.type,
)


def transcript(file: LogFile, diagnostics: Diagnostics) -> list[Work]:
    """Its keys are Copilot CLI's, as it has the same events and was once read as that."""
    found: list[Work] = []
    tools: dict[str, Step] = {}
    seen: set[str] = set()
    # The calls whose subagents are at work, which log their messages here too.
    delegating: list[Step] = []
    version, asked = None, 0
    for event in _EVENT.records(file, diagnostics):
        time, data, kind = nanoseconds(event.timestamp) or 0, event.data, event.type
        version, id = data.copilot_version or version, data.tool_call_id.partition("__vscode-")[0]
        if event.id in seen or kind not in _READ:
            asked = time if kind == "assistant.turn_start" else asked
            diagnostics.skip(COPIES if event.id in seen else _NO_WORK)
            continue
        seen.add(event.id)
        if kind == "user.message" or not found:
            new = Work(keys=[f"copilot:turn:{event.id}"], start=time, end=time, version=version)
            new.prompt = data.content if kind == "user.message" else None
            if unbriefed := next((one for one in delegating if not one.subagent), None):
                unbriefed.subagent = new
            else:
                found, delegating = [*found, new], []
        work = next((one.subagent for one in delegating[::-1] if one.subagent), found[-1])
        work.end = time
        if kind == "assistant.message":
            start = min(max(asked, work.start, *(tool.end for tool in work.tools[-20:])), time)
            keys = [f"copilot:response:{event.id}"]
            work.rounds.append(Step(keys=keys, start=start, end=time, text=data.content))
            work.outcome = None if data.tool_requests else "success"
        unasked = kind == "tool.execution_start" and id not in tools
        for request in [data] if unasked else data.tool_requests:
            keys = [f"copilot:tool:{event.id}:{request.tool_call_id}"]
            tool = Step(keys=keys, start=time, end=time, outcome=None, arguments=request.arguments)
            tool.name, tool.id = (
                request.name or data.tool_name,
                request.tool_call_id.partition("__vscode-")[0],
            )
            tools[tool.id] = tool
            work.tools.append(tool)
        if kind == "tool.execution_start":
            tools[id].start = tools[id].end = time
            delegating += [tools[id]] if tools[id].name in _DELEGATING else []
        elif kind == "tool.execution_complete" and id in tools:
            tools[id].end, tools[id].outcome = time, "success" if data.success else "failed"
            delegating = [one for one in delegating if one is not tools[id]]
        elif kind == "tool.execution_complete":
            diagnostics.skip("tool results whose call is not in the log")
    return found


def _entries(files: list[LogFile], diagnostics: Diagnostics) -> Iterator[tuple[_Entry, str]]:
    """Each entry once, in order of its start, with the name of its file unless that is the main."""
    found = {}
    for file in files:
        name = PurePath(file.path).name.partition(".")[0].removeprefix("main")
        for entry in _ENTRY.records(file, diagnostics):
            mark = entry.ts, entry.type != "user_message", entry.type, entry.span_id
            diagnostics.skip(COPIES, mark in found)
            found[mark] = entry, name
    return (found[mark] for mark in sorted(found))


def debug_log(files: list[LogFile], session: str, diagnostics: Diagnostics) -> list[Work]:
    """Titles and subagents have files of their own, whose requests go to the prompt that ran."""
    found: list[Work] = []
    for entry, child in _entries(files, diagnostics):
        start, about = entry.ts * MILLISECOND, entry.attrs
        end = start + lasting(entry.dur)
        keys = [f"vscode:{session}:{entry.ts}:{entry.type}:{entry.span_id}"]
        step = Step(keys=keys, start=start, end=end)
        step.outcome = "failed" if entry.status == "error" else "success"
        if entry.type == "user_message" and not child:
            early = found.pop().asides if found and found[-1].kind == "background" else []
            found.append(Work(keys=keys, start=start, end=end, prompt=about.content, asides=early))
        elif entry.type == "llm_request":
            found = found or [
                Work(keys=[f"{keys[0]}:turn"], start=start, end=end, kind="background")
            ]
            work, step.name, step.id = found[-1], about.model, about.response_id
            usage = cache_included(about.input_tokens, about.cached_tokens, 0, about.output_tokens)
            step.usage = usage if usage.total else None
            if child or ASIDE.search(about.debug_name) or work.kind == "background":
                work.asides.append(step)
            else:
                work.rounds.append(step)
                work.end, work.outcome = max(work.end, end), step.outcome
        # The extension reads the to-do list by itself before each request.
        elif (
            entry.type == "tool_call" and found and not child and "chatSessionRes" not in about.args
        ):
            step.name, step.arguments = entry.name.removeprefix("tool:"), about.args
            step.text, found[-1].outcome = about.result, None
            found[-1].tools.append(step)
        else:
            diagnostics.skip(_NO_WORK)
    return found
