"""Tells the session builder what pi's entries say, on every branch of their tree."""

import re
from collections.abc import Iterator, Sequence

from otel_bridge.diagnostics import COPIES
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import MILLISECOND, Attributes, Task
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.decoding import Decoder, nanoseconds, part
from otel_bridge.readers.source import Context
from otel_bridge.readers.tool_call import count_lines
from otel_bridge.sources.pi import session_of
from otel_bridge.sources.pi.entries import Block, Edit, Entry, Message, Run, Runs, text_of, usage_of

_EXIT = re.compile(r"Command exited with code (-?\d{1,10})\s*\Z")
_TIMED_OUT = re.compile(r"Command timed out after \S+ seconds\s*\Z")
_STOPPED = ("Command aborted", "Operation aborted", "Skipped due to queued user message.")
# After such an error pi tries again by itself, if need be with a compacted context.
_PASSING = re.compile(
    r"overloaded|rate.?limit|too (many|long)|\b(429|5\d\d)\b|unavailable|(server|internal).?error"
    r"|network|connect|socket|fetch failed|time.?out|timed out|terminated|context|retry",
    re.I,
)
_SETTINGS = frozenset(
    ("thinking_level_change", "label", "custom", "custom_message", "context_edit", "leaf")
)


class _Session:
    def __init__(self, builder: SessionBuilder, context: Context, header: Entry) -> None:
        self._builder, self._diagnostics, self.header = builder, context.diagnostics, header
        self._model, self._provider = header.model_id, header.provider
        self._title: str | None = None
        self._turn: Turn | None = None
        self._calls: dict[str, ToolCall] = {}
        # Failed requests since the last response that worked.
        self._failures = 0
        self._compactions: list[tuple[int, Attributes]] = []

    def take(self, entry: Entry, key: str, time: int) -> None:
        message = entry.message
        kind = message.role if message else entry.type
        if message and kind == "user":
            self._prompt(message, key, time)
        elif message and kind == "assistant":
            self._response(message, key, time)
        elif message and kind == "toolResult":
            self._result(message, key, time)
        elif kind == "model_change":
            self._model, self._provider = entry.model_id, entry.provider
        elif kind == "session_info":
            self._title = entry.name
        elif kind == "compaction" or entry.usage:
            self._upkeep(entry, key, time)
        elif kind == "bashExecution":
            self._diagnostics.skip("commands that the user ran")
        elif message or kind in _SETTINGS or kind == "branch_summary":
            self._diagnostics.skip("records that describe no work")
        else:
            self._diagnostics.skip("records of unknown types")

    def _begin(self, key: str, time: int, kind: str, prompt: str | None = None) -> Turn:
        self._failures = 0
        self._turn = self._builder.turn(
            f"pi:turn:{key}",
            time,
            after=self._turn,
            kind=kind,
            prompt=prompt,
            session=self.header.id,
            folder=self.header.cwd,
            title=self._title,
        )
        return self._turn

    def _working(self, key: str, time: int) -> Turn:
        """The turn that runs, or a new one for work that an extension or pi itself began."""
        if self._turn and (self._turn.parent or not self._turn.sealed):
            return self._turn
        return self._begin(key, time, "background")

    def _prompt(self, message: Message, key: str, time: int) -> None:
        turn = self._turn
        if turn and not turn.answered and 0 < message.timestamp * MILLISECOND < turn.cursor:
            turn.event("agentic.user_message", time, {"input.value": text_of(message)})
            turn.heard(time)
        else:
            self._begin(key, time, "prompt", text_of(message))

    def _response(self, message: Message, key: str, time: int) -> None:
        start = int(message.timestamp * MILLISECOND) if 0 < message.timestamp < time else None
        turn, stop = self._working(key, min(start or time, time)), message.stop_reason
        self._model, self._provider = message.model, message.provider
        self._note_compactions(turn)
        if self._failures:
            turn.event(
                "agentic.api_retry", start or time, {"agentic.retry.attempt": self._failures}
            )
        node = turn.model_call(
            f"pi:response:{key}",
            time,
            message.model,
            usage_of(message.usage),
            start=start,
            id=message.response_id,
            stop=stop,
            text=text_of(message),
            provider=message.provider,
        )
        blocks = [] if isinstance(message.content, str) else message.content
        calls = [
            self._call(turn, block, f"pi:tool:{key}:{index}", time)
            for index, block in enumerate(block for block in blocks if block.type == "toolCall")
        ]
        self._failures = self._failures + 1 if stop == "error" else 0
        if stop not in ("aborted", "error"):
            if not calls:
                turn.end(time)
            return
        for call in calls:
            # The tools of a response that broke off are never run.
            call.finish(time, "cancelled" if stop == "aborted" else "skipped")
        if stop == "aborted":
            node.outcome = "cancelled"
            turn.interrupt(time)
            return
        node.outcome, node.error_type = "failed", "api_error"
        node.attributes["agentic.error.message"] = cause = message.error_message or ""
        turn.end(time, "failed", error_type="api_error")
        if _PASSING.search(cause):
            turn.ended = turn.sealed = False

    def _call(self, turn: Turn, block: Block, key: str, time: int) -> ToolCall:
        known = block.name in ("bash", "powershell", "edit", "write")
        given = (part(block.arguments, Edit) if known else None) or Edit()
        texts = [text for edit in (given, *given.edits) if (text := edit.content or edit.new_text)]
        call = self._calls[block.id] = turn.tool_call(
            key,
            time,
            block.name,
            id=block.id,
            arguments=block.arguments,
            command=given.command,
            lines_added=sum(map(count_lines, texts)) if texts else None,
        )
        return call

    def _result(self, message: Message, key: str, time: int) -> None:
        call, text = self._calls.pop(message.tool_call_id, None), text_of(message)
        if not call:
            self._diagnostics.skip("tool results whose call is not in the log")
            return
        # The earliest versions report a command's failure only in its text.
        code = _EXIT.search(text[-60:]) if call.command else None
        if message.is_error and text.endswith(_STOPPED):
            call.finish(time, "cancelled", result=text)
        else:
            call.finish(
                time,
                "failed" if message.is_error else "success",
                result=text,
                exit_code=int(code[1]) if code else None,
                error_type="timeout" if _TIMED_OUT.search(text[-60:]) else None,
            )
        details = part(message.details, Runs) if message.tool_name == "subagent" else None
        runs = details.results if details else []
        for index, run in enumerate(runs):
            if run.messages and not run.session_file:
                self._subagent(run, f"{key}:{index}", call)
        if not runs and (usage := usage_of(message.usage)):
            # What the tool itself asked of a model, in any number of requests.
            usage.whole_run = True
            call.turn.side_call(f"pi:response:{key}", call.node.start, time, "unknown", usage)

    def _subagent(self, run: Run, key: str, call: ToolCall) -> None:
        first, last = call.node.start, call.node.end
        times = [min(max(int(one.timestamp * MILLISECOND), first), last) for one in run.messages]
        inner = _Session(self._builder, call.turn.context, self.header)
        inner._turn = self._builder.subagent(
            f"pi:agent:{key}", times[0], run.agent, prompt=run.task
        )
        inner._turn.attach(call)
        # A response's end is not kept here, so the next message's time stands for it.
        steps = zip(run.messages, times, [*times[1:], last], strict=True)
        for index, (message, time, following) in enumerate(steps):
            if message.role == "assistant":
                inner._response(message, f"{key}:{index}", following)
            elif message.role == "toolResult":
                inner._result(message, f"{key}:{index}", time)
        for node in inner._turn.node.walk():
            node.estimated = True

    def _upkeep(self, entry: Entry, key: str, time: int) -> None:
        """A compaction, or another request that is no step of the conversation."""
        if entry.type == "compaction":
            self._compactions.append((time, {"agentic.compaction.pre_tokens": entry.tokens_before}))
        if usage := usage_of(entry.usage):
            before = self._turn
            turn = self._working(key, time)
            model = entry.model or self._model or "unknown"
            node = turn.side_call(f"pi:response:{key}", time, time, model, usage)
            if provider := entry.provider or self._provider:
                node.attributes["gen_ai.provider.name"] = provider
            self._note_compactions(turn)
            if turn is not before:
                turn.end(time)

    def _note_compactions(self, turn: Turn) -> None:
        """They count to the work that follows, as the task before may have been sent."""
        while self._compactions:
            turn.event("agentic.compaction", *self._compactions.pop(0))


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    builder, decoder = SessionBuilder(context, "pi"), Decoder(Entry)
    logs = [(list(decoder.records(file, context.diagnostics)), file) for file in files]
    headed = [(_header(entries, file), entries) for entries, file in logs if entries]
    # Oldest first, so that an original comes before its forks.
    headed.sort(key=lambda log: (log[0].timestamp, bool(log[0].parent_session)))
    sessions: dict[str | None, _Session] = {}
    seen: dict[str, str | None] = {}
    for header, entries in headed:
        session = sessions.setdefault(header.id, _Session(builder, context, header))
        original = header.parent_session or header.branched_from
        for entry in entries:
            if entry.type == "session":
                continue
            time, message = nanoseconds(entry.timestamp) or 0, entry.message
            # Not the entry's id: version 1 has none, and is given new ones when it is opened.
            what = f"{message.role}:{message.timestamp:.0f}" if message else entry.type
            mark = f"{time}:{what}:{message.tool_call_id if message else ''}"
            inherited = original if entry.timestamp < header.timestamp else None
            if mark in seen and (inherited or not seen[mark] or seen[mark] == entry.id):
                context.diagnostics.skip(COPIES)
                continue
            seen[mark] = entry.id
            session.take(entry, f"{session_of(inherited) if inherited else header.id}:{mark}", time)
    return builder.tasks()


def _header(entries: list[Entry], file: LogFile) -> Entry:
    stand_in = Entry("session", entries[0].timestamp, session_of(file.path))
    return next((entry for entry in entries if entry.type == "session"), stand_in)
