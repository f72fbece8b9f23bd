"""Tells the session builder what pi's entries say, on every branch of their tree."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.jsonl import Object
from otel_bridge.inputs.times import to_datetime
from otel_bridge.model import MILLISECOND, SECOND, UNDATED, Task, Usage
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.decoding import Decoder, holds_usage, nanoseconds, part
from otel_bridge.readers.lenient import conform
from otel_bridge.readers.session import Session
from otel_bridge.readers.source import Context
from otel_bridge.readers.toolbox import Toolbox
from otel_bridge.readers.usage import beyond, plus
from otel_bridge.readers.waits import Waits
from otel_bridge.sources.pi import parent_folder, session_of
from otel_bridge.sources.pi.entries import Details, Entry, Message, Run, Runs, text_of, usage_of

_EXIT = re.compile(r"Command exited with code (-?\d{1,10})\s*\Z")
_TIMED_OUT = re.compile(r"Command timed out after \S+ seconds\s*\Z")
_STOPPED = ("Command aborted", "Operation aborted", "Skipped due to queued user message.")
_DECLINED = "Tool call denied by user"
# After such an error pi tries again by itself, if need be with a compacted context.
_PASSING = re.compile(
    r"overloaded|rate.?limit|too (many|long)|\b(429|5\d\d)\b|unavailable|(server|internal).?error"
    r"|network|connect|socket|fetch failed|time.?out|timed out|terminated|context|retry",
    re.I,
)
_READ = ("message", "session", "session_info", "model_change", "compaction", "custom")
_SETTINGS = frozenset(
    """thinking_level_change label custom custom_message context_edit leaf branch_summary title
    title_change service_tier_change mode_change reset_boundary ttsr_injection credential_pin
    session_init""".split()  # noqa: SIM905
)
_TOOLS = Toolbox(
    commands=dict.fromkeys(("bash", "powershell"), "command"),
    edits={"write": "content", "edit": "newText"},
    subagents={"Agent": "subagent_type", "subagent": "agent", "task": "agent"},
)
_EXTENSIONS = "Some pi extensions keep token counts in entries of their own, which are not added."
# A subagent in the background may wait this long for its turn.
_QUEUED = 3600 * SECOND


class _Session:
    def __init__(self, builder: SessionBuilder, context: Context, header: Entry) -> None:
        self._diagnostics, self.header = context.diagnostics, header
        self._model, self._provider = header.model_id, header.provider
        self.session = Session(builder, header.id, header.cwd, header.title)
        self._calls: dict[str, ToolCall] = {}
        self.delegations: list[ToolCall] = []
        # A skill that the person has called for, and when, until a response follows.
        self._skill: tuple[int, str | None] | None = None
        # What tools say that they asked of a model, with the keys for it.
        self._reported: list[tuple[ToolCall, str, Usage]] = []

    def take(self, entry: Entry, key: str, time: int) -> None:
        message = entry.message
        kind = message.role if message else entry.type
        if message and kind == "user":
            self._prompt(message, key, time)
        elif message and kind == "assistant":
            self._response(message, key, time)
        elif message and kind == "toolResult":
            self._result(message, key, time)
        elif (entry.custom_type, entry.attribution) == ("skill-prompt", "user"):
            self._skill = time, (part(entry.details, Details) or Details()).prompt
        elif kind == "model_change":
            self._model, self._provider = entry.model_id, entry.provider
        elif kind == "session_info":
            self.session.title = entry.name
        elif kind == "compaction" or entry.usage:
            self._upkeep(entry, key, time)
        elif kind == "bashExecution":
            self._diagnostics.skip("commands that the user ran")
        elif message or kind in _SETTINGS:
            if self.session.agent and entry.agent:
                self.session.agent = entry.agent
            if holds_usage(bytes(entry.data)):
                self._diagnostics.remark(_EXTENSIONS)
            self._diagnostics.skip("records that describe no work")
        else:
            self._diagnostics.skip("records of unknown types")

    def _prompt(self, message: Message, key: str, time: int) -> None:
        turn, self._skill = self.session.latest, None
        if turn and not turn.answered and 0 < message.timestamp * MILLISECOND < turn.cursor:
            turn.steer(time, text_of(message))
            turn.heard(time)
        else:
            self.session.begin(f"pi:turn:{key}", time, "prompt", text_of(message))

    def _working(self, key: str, time: int) -> Turn:
        turn = self.session.latest
        return turn if turn and turn.parent else self.session.working(f"pi:turn:{key}", time)

    def _response(self, message: Message, key: str, time: int) -> None:
        start = int(message.timestamp * MILLISECOND) if 0 < message.timestamp < time else None
        if self._skill and not self.session.running:
            self.session.begin(f"pi:turn:{key}", self._skill[0], "prompt", self._skill[1])
        self._skill = None
        turn, stop = self._working(key, min(start or time, time)), message.stop_reason
        self._model, self._provider = message.response_model or message.model, message.provider
        turn.note_retry(start or time)
        node = turn.model_call(
            f"pi:response:{key}",
            time,
            self._model,
            usage_of(message.usage),
            start=start,
            id=message.response_id,
            stop=stop,
            text=text_of(message),
            provider=message.provider,
        )
        blocks = [] if isinstance(message.content, str) else message.content
        calls = []
        for index, block in enumerate(block for block in blocks if block.type == "toolCall"):
            call = self._calls[block.id] = _TOOLS.call(
                turn, f"pi:tool:{key}:{index}", time, block.name, block.arguments, block.id
            )
            calls.append(call)
            self.delegations += [call] if block.name in _TOOLS.subagents else []
        if stop not in ("aborted", "error"):
            if not calls:
                turn.end(time)
            return
        for call in calls:
            # The tools of a response that broke off are never run.
            call.finish(time, "cancelled" if stop == "aborted" else "skipped")
        if stop == "aborted":
            turn.interrupt(time, node)
        else:
            cause = message.error_message or ""
            turn.fail(time, cause, call=node, may_go_on=bool(_PASSING.search(cause)))

    def _result(self, message: Message, key: str, time: int) -> None:
        call, text = self._calls.pop(message.tool_call_id, None), text_of(message)
        if not call:
            self._diagnostics.skip("tool results whose call is not in the log")
            return
        # The earliest versions report a command's failure only in its text.
        printed = _EXIT.search(text[-60:]) if call.command else None
        about = part(message.details, Details) or Details()
        code = int(printed[1]) if printed else about.exit_code if call.command else None
        if about.mcp_tool_name:
            call.mcp(about.server_name, about.mcp_tool_name)
        if message.is_error and (text.endswith(_STOPPED) or text.startswith(_DECLINED)):
            call.finish(time, "cancelled", result=text)
        else:
            call.finish(
                time,
                "failed" if message.is_error else "success",
                result=text,
                exit_code=code,
                error_type="timeout" if about.timed_out or _TIMED_OUT.search(text[-60:]) else None,
            )
        if call.node.name == "yield" and not message.is_error:
            # With this tool a subagent of Oh My Pi hands in its result.
            call.turn.answered = call.turn.ended = True
        details = part(message.details, Runs) if message.tool_name == "subagent" else None
        runs = details.results if details else []
        for index, run in enumerate(runs):
            if run.messages and not run.session_file:
                self._subagent(run, f"{key}:{index}", call)
        used = message.usage or (about.usage if call.node.name == "task" else None)
        if not runs and (usage := usage_of(used)):
            self._reported.append((call, f"pi:response:{key}", usage))

    def add_reported(self, children: list[Turn]) -> None:
        """Add what tools asked of a model, less what the sessions of their subagents have."""
        logged = [node for run in children for node in run.node.walk() if node.usage]
        total, added = Usage(), Usage()
        for call, key, usage in self._reported:
            node = call.node
            if call in self.delegations or "agent" in node.name.lower():
                # A subagent in the background is reported by whichever such tool returns next.
                total = plus(total, [usage])
                usage = beyond(total, [added, *(n.usage for n in logged if n.end <= node.end)])
                added = plus(added, [usage])
            if usage.total:
                usage.whole_run = True
                call.turn.side_call(key, node.start, node.end, "unknown", usage)
            else:
                self._diagnostics.skip(COPIES)

    def _subagent(self, run: Run, key: str, call: ToolCall) -> None:
        first, last = call.node.start, call.node.end
        times = [min(max(int(one.timestamp * MILLISECOND), first), last) for one in run.messages]
        inner = _Session(self.session.builder, call.turn.context, self.header)
        inner.session.agent = run.agent
        turn = inner.session.begin(f"pi:agent:{key}", times[0], prompt=run.task)
        turn.attach(call)
        # A response's end is not kept here, so the next message's time stands for it.
        steps = zip(run.messages, times, [*times[1:], last], strict=True)
        for index, (message, time, following) in enumerate(steps):
            if message.role == "assistant":
                inner._response(message, f"{key}:{index}", following)
            elif message.role == "toolResult":
                inner._result(message, f"{key}:{index}", time)
        inner.add_reported([])
        for node in turn.node.walk():
            node.estimated = True

    def _upkeep(self, entry: Entry, key: str, time: int) -> None:
        """A compaction, or another request that is no step of the conversation."""
        if entry.type == "compaction":
            self.session.compacted(time, entry.tokens_before)
        if usage := usage_of(entry.usage):
            before = self.session.latest
            turn = self._working(key, time)
            model, provider = entry.model or self._model, entry.provider or self._provider
            turn.side_call(f"pi:response:{key}", time, time, model, usage, provider)
            if turn is not before:
                turn.end(time)


def _started_by(parent: _Session, time: int, certain: bool) -> ToolCall | None:
    """A session names its parent if it is a subagent's, but also if it is a fork or a sequel."""
    working = _working_at(parent, time) if certain else None
    for call in reversed(parent.delegations):
        node = call.node
        at_once = call.open or node.duration < 2 * SECOND
        if node.start <= time and (call.turn is working or time <= node.end + _QUEUED * at_once):
            return call
    return None


def _working_at(parent: _Session, time: int) -> Turn | None:
    return next((turn for turn in parent.session.turns[::-1] if turn.node.start <= time), None)


def _skips(entry: Entry) -> str | None:
    # A custom message is shown to the model, and may repeat a subagent's totals.
    return None if entry.usage or entry.type in (*_READ, "custom_message") else entry.type


def _lenient(found: Object, diagnostics: Diagnostics) -> Entry:
    # Oh My Pi opens a file with its title, which has no time.
    undated = (
        {"timestamp": to_datetime(UNDATED).isoformat()} if found.get("type") == "title" else {}
    )
    return conform(Entry, found | undated, diagnostics)


_DECODER = Decoder(Entry, lenient=_lenient, skips=_skips)


def read(files: Sequence[LogFile], context: Context, source: str = "pi") -> Iterator[Task]:
    """Oh My Pi has the same keys, as its sessions were once read as pi's."""
    builder = SessionBuilder(context, source, waits=Waits(asking=("ask",), hidden=False))
    logs = [(list(_DECODER.records(file, context.diagnostics)), file) for file in files]
    headed = [(_header(entries, file), entries, file) for entries, file in logs if entries]
    # Oldest first, so that an original comes before its forks.
    headed.sort(key=lambda log: (log[0].timestamp, bool(log[0].parent_session)))
    sessions: dict[str | None, _Session] = {}
    # A subagent's own subagents lie in a folder that is named like its file.
    owners: dict[Path, _Session] = {}
    seen: dict[str, str | None] = {}
    children: dict[_Session, list[tuple[_Session, ToolCall | None]]] = {}
    for header, entries, file in headed:
        original = header.parent_session or header.branched_from
        if not (session := sessions.get(header.id)):
            above = parent_folder(file.path) if source == "omp" else None
            parent = sessions.get(above or session_of(original or ""))
            path = Path(file.path)
            parent = owners.get(path.parent, parent) if above else parent
            session = sessions[header.id] = _Session(builder, context, header)
            owners[path.with_name(path.name.partition(".jsonl")[0])] = session
            born = nanoseconds(header.timestamp) or 0
            advises = path.name.startswith("__advisor.")
            call = _started_by(parent, born, bool(above)) if parent and not advises else None
            if parent and (call or above):
                asked = call.node.attributes.get("agentic.tool.subagent_type") if call else None
                name = asked or ("advisor" if advises else "subagent")
                session.session.agent, session.session.agent_id = str(name), header.id
                session.session.id = parent.session.id
                children.setdefault(parent, []).append((session, call))
        for entry in entries:
            if entry.type in ("session", "title", "title_change"):
                session.session.title = entry.title or session.session.title
                continue
            time, message = nanoseconds(entry.timestamp) or 0, entry.message
            # Not the entry's id: version 1 has none, and is given new ones when it is opened.
            what = f"{message.role}:{message.timestamp:.0f}" if message else entry.type
            mark = f"{time}:{what}:{message.tool_call_id if message else ''}"
            if entry.type == "model_usage" and seen.get(mark, entry.id) != entry.id:
                # Such requests run side by side, and can end in the same millisecond.
                mark += f"{entry.id}"
            inherited = original if entry.timestamp < header.timestamp else None
            if mark in seen and (inherited or not seen[mark] or seen[mark] == entry.id):
                context.diagnostics.skip(COPIES)
                continue
            seen[mark] = entry.id
            session.take(entry, f"{session_of(inherited) if inherited else header.id}:{mark}", time)
    # The youngest first, so that a subagent has its own subagents' tokens when it is counted.
    for session in reversed(sessions.values()):
        runs = [(run, call) for one, call in children.get(session, ()) for run in one.session.turns]
        for run, call in runs:
            if caller := call or _working_at(session, run.node.start):
                run.attach(caller)
            # One that outlives its call keeps the task open.
            if not (call and run.node.end <= call.node.end > call.node.start + 2 * SECOND):
                run.finished = run.ended
        session.add_reported([run for run, call in runs if call])
    return builder.tasks()


def _header(entries: list[Entry], file: LogFile) -> Entry:
    stand_in = Entry("session", max(e.timestamp for e in entries[:2]), session_of(file.path))
    return next((entry for entry in entries if entry.type == "session"), stand_in)
