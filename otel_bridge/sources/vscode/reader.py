"""Gathers what the stores say of each session, and tells the session builder."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers import database
from otel_bridge.readers.builder import SessionBuilder, Turn
from otel_bridge.readers.changes import ChangedSessions, state_of
from otel_bridge.readers.documents import beside, heads
from otel_bridge.readers.session import Session
from otel_bridge.readers.source import Context, Label
from otel_bridge.readers.toolbox import Toolbox, argument
from otel_bridge.readers.waits import Waits
from otel_bridge.sources.editors import folder_at
from otel_bridge.sources.vscode import Form, chats, events, form_of, spans
from otel_bridge.sources.vscode.work import Step, Work, joined

_WAITS = Waits(asking=("ask_questions", "vscode_askQuestions"))
_TOOLS = Toolbox(
    commands={"run_in_terminal": "command"},
    edits={"create_file": "content", "insert_edit_into_file": "code"}
    | dict.fromkeys(("replace_string_in_file", "multi_replace_string_in_file"), "newString"),
    subagents={"runSubagent": "agentName"},
    patches=("apply_patch",),
)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_CHATS = ("document", "changes")


class _Workspace(Struct):
    folder: str | None = None
    workspace: str | None = None


def _session_of(head: Head, form: Form) -> str:
    """A document names its session only at its end, so its file's name has to do."""
    path = Path(head.file.path)
    if form == "debug":
        return path.parent.name
    named = form != "document" and re.search(r'"sessionId":\s*"([^"]+)"', head.text[:4000])
    found = named or re.match(f"({_UUID})", path.name)
    return found[1] if found else path.name.partition(".")[0]


def label(head: Head, form: Form) -> Label | None:
    if form != "spans":
        return Label((_session_of(head, form),), confidence="certain")
    ours = database.has_table(head, "spans", *spans.MARKS)
    return Label(("store", *spans.by_session(head.file, Diagnostics()))) if ours else None


def _folder(files: Sequence[LogFile]) -> str | None:
    """The folder that holds a workspace's stores says which workspace that is."""
    for above in (above for file in files for above in Path(file.path).parents[1:4]):
        found = beside(str(above / "workspace.json"), _Workspace)
        if found and (uri := found.folder or found.workspace):
            return folder_at(uri).removesuffix(".code-workspace")
    return None


def _tell(work: Work, session: Session) -> Turn:
    session.title, session.version = work.title or session.title, work.version
    session.branch, session.repository = work.branch, work.repository
    turn = session.begin(work.keys[0], work.start, work.kind, work.prompt)
    turn.run, turn.stand_in = work.run, work.copied
    if work.cost:
        turn.node.attributes["agentic.cost.vendor_usd"] = work.cost
    last, tools, rounds = None, set(work.tools), set(work.rounds)
    for step in sorted(work.rounds + work.tools + work.asides, key=lambda step: step.start):
        key = step.keys[0]
        if step in tools:
            _tool(turn, step, key, session)
            continue
        if step in rounds:
            node = last = turn.model_call(
                key,
                step.end,
                step.name,
                step.usage,
                start=step.start,
                id=step.id,
                text=step.text,
            )
        else:
            node = turn.side_call(key, step.start, step.end, step.name, step.usage)
        node.estimated, node.outcome = not step.timed, step.outcome or "success"
        node.error_type = "api_error" if step.outcome == "failed" else None
    for time, hook in work.hooks:
        turn.event("agentic.hook", time, {**hook})
    if work.outcome == "failed":
        turn.fail(work.end, work.error, call=last if last and last.error_type else None)
    elif work.outcome == "cancelled":
        turn.interrupt(work.end)
    elif work.outcome:
        turn.end(work.end)
    turn.finished = work.over or bool(session.agent)
    return turn


def _tool(turn: Turn, step: Step, key: str, session: Session) -> None:
    call = _TOOLS.call(turn, key, step.start, step.name or "", step.arguments, step.id)
    call.node.estimated = not step.timed
    if step.server is not None or call.node.name.startswith("mcp_"):
        call.mcp(step.server or [*call.node.name.split("_"), None][1], step.name)
    if step.subagent:
        name = step.subagent.agent or argument(step.arguments, "agentName") or "subagent"
        _tell(step.subagent, session.subagent(name)).attach(call)
    if step.outcome:
        call.finish(step.end, step.outcome, result=step.text, exit_code=step.exit_code)


def _fullest(works: list[Work], diagnostics: Diagnostics) -> list[Work]:
    """Of the copies of a request, the one that has got furthest."""
    found: dict[str, Work] = {}
    for work in works:
        known = found.setdefault(work.keys[0], work)
        diagnostics.skip(COPIES, known is not work)
        found[work.keys[0]] = max(known, work, key=lambda w: (w.over, len(w.rounds), w.end))
    return sorted(found.values(), key=lambda work: work.start)


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    logs: dict[str, list[tuple[Form, LogFile]]] = defaultdict(list)
    stored: dict[str, list[tuple[LogFile, list[spans.Span]]]] = defaultdict(list)
    for head in heads(files, context.diagnostics):
        file, form = head.file, form_of(head)
        if form == "spans":
            for id, held in spans.by_session(file, context.diagnostics).items():
                stored[id].append((file, held))
        elif form:
            logs[_session_of(head, form)].append((form, file))
    states = {
        id: ([state_of(f) for _, f in logs[id]], [[s[:3] for s in own] for _, own in stored[id]])
        for id in sorted({*logs, *stored})
    }
    sessions, tasks = ChangedSessions(context, states), list[Task]()
    for id in sessions.changed:
        one = sessions.context()
        notes, own = one.diagnostics, logs[id]
        accounts = (
            (chats.works(f, form == "document", notes) for form, f in own if form in _CHATS),
            (events.transcript(f, notes) for form, f in own if form == "transcript"),
            [events.debug_log([f for form, f in own if form == "debug"], id, notes)],
            (spans.works(store, held, notes) for store, held in stored[id]),
        )
        builder = SessionBuilder(one, "vscode", unfinished_calls="instant", waits=_WAITS)
        session = Session(builder, folder=_folder([file for _, file in own]))
        for work in joined([_fullest([w for f in each for w in f], notes) for each in accounts]):
            session.id = work.session or id or None
            _tell(work, session)
            context.other_keys |= work.other_keys()
        tasks += sessions.keep(id, one, builder.tasks())
    sessions.save()
    return iter(tasks)
