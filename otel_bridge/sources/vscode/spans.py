"""The extension's own span store, which has each request's tokens and times."""

import sqlite3
from collections import defaultdict
from typing import NamedTuple

import msgspec

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import Fields
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import MILLISECOND, SECOND
from otel_bridge.readers import database
from otel_bridge.readers.usage import cache_included
from otel_bridge.sources.vscode.chats import HOSTED
from otel_bridge.sources.vscode.work import ASIDE, Step, Work

MARKS = ("span_id", "operation_name", "chat_session_id", "cached_tokens")
_WANTED = {
    "copilot_chat.user_request": "invoke_agent",
    "copilot_chat.repo.head_branch_name": "invoke_agent",
    "copilot_chat.repo.remote_url": "invoke_agent",
    "gen_ai.response.id": "chat",
    "gen_ai.usage.cache_creation.input_tokens": "chat",
    "gen_ai.tool.call.arguments": "execute_tool",
    "gen_ai.tool.call.result": "execute_tool",
    "copilot_chat.hook_type": "execute_hook",
    "copilot_chat.hook_result_kind": "execute_hook",
}
# A title is asked for just before the work begins.
_EARLY = 2 * SECOND
_DEEPEST = 20


class Span(NamedTuple):
    start: int
    end: int
    id: str
    parent: str
    kind: str
    row: Fields


def _spans(db: sqlite3.Connection, diagnostics: Diagnostics, file: str) -> list[Span]:
    found = []
    for row in database.rows(db, "spans", file, diagnostics):
        start, end = (row.number(f"{name}_time_ms") or 0 for name in ("start", "end"))
        if 0 < start <= end < 9e12 and (id := row.text("span_id")):
            times = round(start * 1000) * 1000, round(end * 1000) * 1000
            parent, kind = row.text("parent_span_id") or "", row.word("operation_name") or ""
            found.append(Span(*times, id, parent, kind, row))
        else:
            row.bad("the span has no id or no times")
    return sorted(found, key=lambda span: span[:3])


def by_session(store: LogFile, diagnostics: Diagnostics) -> dict[str, list[Span]]:
    """A span that names no session belongs to the prompt that ran then, or else to "" for none."""
    spans = database.load(store, diagnostics, lambda db, notes: _spans(db, notes, store.name)) or []
    by_id, sessions = {span.id: span for span in spans}, defaultdict(list)
    roots = [span for span in spans if span.kind == "invoke_agent" and not span.parent]
    for span in spans:
        top = span
        for _ in range(_DEEPEST):
            top = by_id.get(top.parent, top)
        session = top.row.text("chat_session_id")
        if not session and top.kind != "invoke_agent":
            around = (root for root in roots[::-1] if root.start - _EARLY <= span.start <= root.end)
            session = next(around, span).row.text("chat_session_id")
        if top.kind == "invoke_agent" and HOSTED.search(top.row.text("agent_name") or ""):
            diagnostics.skip("spans of other agents, which have logs of their own")
        else:
            sessions[session or ""].append(span)
    return sessions


def _attributes(db: sqlite3.Connection, spans: list[Span]) -> dict[tuple[str, str], str]:
    """Only those that are used, as others hold the whole prompt."""
    wanted = [(s.id, key) for s in spans for key, kind in _WANTED.items() if kind == s.kind]
    sql = (
        "SELECT span_id, a.key, a.value FROM json_each(?) AS one CROSS JOIN span_attributes AS a "
        "ON span_id = json_extract(one.value, '$[0]') AND a.key = json_extract(one.value, '$[1]')"
    )
    found = "span_attributes" in database.tables(db)
    rows = db.execute(sql, [msgspec.json.encode(wanted).decode()]) if found else ()
    return {(id, key): str(value) for id, key, value in rows if value is not None}


def _step(span: Span, about: dict[tuple[str, str], str]) -> Step:
    row, id = span.row, span.id
    step = Step(keys=[f"vscode:span:{id}"], start=span.start, end=span.end)
    if row.integer("status_code") == 2:
        stopped = "cancel" in (row.word("status_message") or "")
        step.outcome = "cancelled" if stopped else "failed"
    if span.kind == "execute_tool":
        step.name, step.id = row.text("tool_name"), row.text("tool_call_id")
        step.id = step.id and step.id.partition("__vscode-")[0]
        step.arguments = about.get((id, "gen_ai.tool.call.arguments"))
        step.text = about.get((id, "gen_ai.tool.call.result"))
    elif span.kind == "chat":
        step.name = row.text("response_model") or row.text("request_model")
        step.id = about.get((id, "gen_ai.response.id"))
        names = ("input", "cached", "output", "reasoning")
        given, read, made, thought = (max(row.integer(f"{n}_tokens") or 0, 0) for n in names)
        written = about.get((id, "gen_ai.usage.cache_creation.input_tokens"), "")
        usage = cache_included(
            given, read, int(written[:12]) if written.isdecimal() else 0, made, thought
        )
        step.usage = usage if usage.total else None
    return step


def works(store: LogFile, spans: list[Span], diagnostics: Diagnostics) -> list[Work]:
    about = database.load(store, diagnostics, lambda db, _: _attributes(db, spans)) or {}
    steps = {span.id: _step(span, about) for span in spans}
    agents: dict[str, Work] = {}
    found: list[Work] = []
    for span in (span for span in spans if span.kind == "invoke_agent"):
        work = agents[span.id] = Work(keys=steps[span.id].keys, start=span.start, end=span.end)
        work.outcome, work.error = steps[span.id].outcome, span.row.text("status_message") or ""
        work.prompt, work.branch, work.repository = (
            about.get((span.id, key)) for key in [*_WANTED][:3]
        )
        if (call := steps.get(span.parent)) and call.id and not call.subagent:
            call.subagent, work.agent = work, span.row.text("agent_name")
        else:
            found.append(work)
    roots, ids = list(found), set[str]()
    # A tool that another tool runs has no parent, and repeats that one's id.
    for span in sorted(spans, key=lambda span: span.kind == "execute_tool" and not span.parent):
        step, own = steps[span.id], agents.get(span.parent)
        is_tool = span.kind == "execute_tool" and step.id and step.id not in ids
        if not (is_tool or span.kind == "chat" or (own and span.kind == "execute_hook")):
            if span.kind != "invoke_agent":
                diagnostics.skip("spans of VS Code's own upkeep")
            continue
        around = (one for one in roots[::-1] if one.start - _EARLY <= span.start <= one.end)
        if known := own or next(around, None):
            work = known
        else:
            # An agent's span is stored only when it has ended.
            key = f"vscode:span:{span.parent}" if span.parent else f"{step.keys[0]}:turn"
            work = Work(keys=[key], start=span.start, end=span.end)
            work.kind, work.outcome = ("prompt", None) if span.parent else ("background", "success")
            found.append(work)
            own = agents[span.parent or span.id] = work
        work.end = max(work.end, span.end)
        if is_tool:
            work.tools.append(step)
            ids.add(step.id or "")
        elif span.kind == "chat":
            aside = not own or ASIDE.search(span.row.text("agent_name") or "")
            (work.asides if aside else work.rounds).append(step)
        else:
            name = about.get((span.id, "copilot_chat.hook_type"), "unknown")
            hook: dict[str, str | int] = {"agentic.hook.name": name, "agentic.hook.event": name}
            hook["agentic.hook.duration_ms"] = (span.end - span.start) // MILLISECOND
            hook["agentic.hook.outcome"] = about.get((span.id, "copilot_chat.hook_result_kind"), "")
            work.hooks.append((span.start, hook))
    return found
