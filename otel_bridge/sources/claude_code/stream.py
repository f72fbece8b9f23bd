"""What `claude -p --output-format stream-json` prints, which is also Claude Desktop's audit.jsonl.

A stream is the poorer copy of a transcript: it has few times, no prompt, and only early counts of
output. Each stretch up to a `result` line is a task, and that line has the true totals.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from pathlib import Path

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Event, Node, Task, Usage
from otel_bridge.model.actions import PERMISSION_MODE, permission_mode
from otel_bridge.readers.builder import SessionBuilder, Turn
from otel_bridge.readers.plans import plan_use
from otel_bridge.readers.source import Context, Label
from otel_bridge.sources.claude_code import events
from otel_bridge.sources.claude_code.speakers import is_interrupt
from otel_bridge.sources.claude_code.stream_lines import STREAM, Counts, Line, Totals, times_of
from otel_bridge.sources.claude_format.records import Message, Record, dig, text_of
from otel_bridge.sources.claude_format.responses import Responses, id_of
from otel_bridge.sources.claude_format.tools import WAITS, Tools

_OPENING_LINES = 50
_BY_FILE = "A Claude Code stream with no times was dated by when its file was written."
_LIMITS = ("primary", "five_hour", 300), ("secondary", "seven_day", 10_080)
_OF_LIMIT = "utilization", "resetsAt"
_NO_WORK = "stream records that describe no work"


def run_of(turn: Turn, first_response: str) -> str:
    """What a turn is known by in both a stream and a transcript."""
    return f"claude:{turn.session}:{first_response}"


def recognise(head: Head) -> Label | None:
    """Other agents print the same shapes, so it must name Claude Code or show the API's usage."""
    lines = list(islice(STREAM.records(head.file, Diagnostics()), _OPENING_LINES))
    named = any(line.claude_code_version for line in lines)
    replies = (line.message for line in lines if line.type == "assistant" and line.message)
    if not named and not any(m.usage and (m.id or "").startswith("msg_") for m in replies):
        return None
    keys = {line.session_id for line in lines} | {
        line.uuid for line in lines if line.type == "user"
    }
    start = next(filter(None, (line.time for line in lines)), 0)
    return Label(tuple(sorted(filter(None, keys))), start, "certain" if named else "weak")


def _stretches(file: LogFile, diagnostics: Diagnostics) -> Iterator[list[Line]]:
    lines: list[Line] = []
    for line in STREAM.records(file, diagnostics):
        if line.type == "stream_event" and not (line.event and line.event.usage):
            diagnostics.skip(_NO_WORK)
            continue
        if line.subtype == "init" and any(other.type == "assistant" for other in lines):
            # The run before this one was killed.
            yield lines
            lines = []
        lines.append(line)
        if line.type == "result":
            yield lines
            lines = []
    yield lines


class _Stretch:
    """One task, while its lines are read."""

    def __init__(self, streams: "_Streams", turn: Turn) -> None:
        self._builder, self._tools = streams.builder, streams.tools
        self._responses, self._diagnostics = streams.responses, turn.context.diagnostics
        self.turn = turn
        self._agents: dict[str, Turn] = {}
        # The latest line of each thread's latest response.
        self._latest: dict[Turn, Record] = {}

    @property
    def calls(self) -> list[Node]:
        turns = self.turn, *self._agents.values()
        return [n for turn in turns for n in turn.node.children if n.role == "model_call"]

    def _thread(self, line: Line, time: int) -> Turn:
        call_id = line.parent_tool_use_id
        if not call_id:
            return self.turn
        if call_id not in self._agents:
            call = self._tools.find(call_id)
            asked = call and call.node.attributes.get("agentic.tool.subagent_type")
            given = call and self._tools.launch(call).input
            self._agents[call_id] = run = self._builder.subagent(
                f"{self.turn.node.key}:{call_id}",
                time,
                str(line.subagent_type or asked or "subagent"),
                prompt=given.prompt if given else None,
                description=given.description if given else None,
                session=self.turn.session,
            )
            run.attach(call or self.turn)
        return self._agents[call_id]

    def take(self, line: Line, time: int) -> None:
        message, event = line.message, line.event
        record = Record(line.type, uuid=line.uuid, request_id=line.request_id, message=message)
        if line.type == "assistant" and message:
            turn = self._thread(line, time)
            if line.error:
                record.error = line.error
                events.stop(turn, events.api_error(record, time))
            elif message.model == "<synthetic>":
                self._diagnostics.skip("messages written by the client, not a model")
            else:
                self._latest[turn] = record
                self._respond(record, message, turn, time)
        elif line.type == "user" and message:
            self._user(line, message, self._thread(line, time), time)
        elif event and event.usage:
            self._close_response(line, self._thread(line, time), time)
        elif line.subtype == "api_retry":
            record.error = {"status": line.error_status, "type": line.error}
            record.retry_attempt, record.retry_in_ms = line.attempt, line.retry_delay_ms
            self.turn.node.events.append(events.api_retry(record, time))
        elif line.subtype == "compact_boundary":
            record.compact_metadata = line.compact_metadata
            self.turn.node.events.append(events.compaction(record, time))
        elif line.subtype == "task_notification" and (call := self._tools.find(line.tool_use_id)):
            call.background_done(time, line.status or "completed")
        elif line.type != "result":
            self._diagnostics.skip(_NO_WORK)

    def _respond(self, record: Record, message: Message, turn: Turn, time: int) -> None:
        identity = id_of(record, message, time)
        known = self._responses.find(identity, record, message, time, turn)
        self._responses.add(identity, record, message, time, *(known or (None, turn)))
        self.turn.run = self.turn.run or run_of(self.turn, identity)

    def _close_response(self, line: Line, turn: Turn, time: int) -> None:
        """With --include-partial-messages, a response's last event has its final counts."""
        event, last = line.event, self._latest.get(turn)
        if event and last and last.message:
            stop = event.delta.stop_reason if event.delta else None
            message = Message(last.message.id, last.message.model, None, stop, event.usage)
            answered, ended = turn.answered, turn.ended
            self._respond(Record("assistant", uuid=last.uuid), message, turn, time)
            turn.answered, turn.ended = answered, ended

    def _user(self, line: Line, message: Message, turn: Turn, time: int) -> None:
        blocks = message.content if isinstance(message.content, list) else []
        results = [block for block in blocks if block.type == "tool_result"]
        for block in results:
            self._tools.finish(block, line.tool_use_result, time)
        if is_interrupt(text_of(message.content)):
            events.stop(turn, Event("agentic.interrupt", time))
        elif not results:
            turn.heard(time)

    def end(self, result: Line, time: int) -> None:
        turn = self.turn
        if turn.node.outcome == "cancelled" or (result.terminal_reason or "").startswith("aborted"):
            turn.end(time, "cancelled")
        elif result.is_error or (result.subtype or "").startswith("error"):
            kind = events.word(result.subtype) if result.subtype != "success" else None
            turn.end(time, "failed", error_type=kind or turn.node.error_type or "api_error")
        else:
            turn.end(time, reply=result.result)
        turn.finished = not turn.open_background or None

    def add_totals(self, totals: dict[str, Counts], time: int) -> None:
        """Totals may name a model more fully than its calls do, as in claude-opus-4-6[1m]."""
        calls = self.calls
        models = sorted({call.name for call in calls}, key=lambda name: (-len(name), name))
        strays = [model for model in models if not any(model in name for name in totals)]
        merged: dict[str, list[Counts]] = defaultdict(list)
        for name in sorted(totals, key=lambda name: -sum(totals[name])):
            model = next((model for model in models if model in name), None)
            merged[model or (strays.pop() if strays else name.partition("[")[0])] += [totals[name]]
        for model, parts in merged.items():
            uncached, read, written, output, searches = map(sum, zip(*parts, strict=True))
            total = Usage(uncached, read, written, output, web_searches=searches)
            own = [call for call in calls if call.name == model]
            self.turn.run_usage(f"{self.turn.node.key}:{model}", time, model, total, own)


class _Streams:
    def __init__(self, context: Context, transcribed: Container[str]) -> None:
        self._diagnostics, self._transcribed = context.diagnostics, transcribed
        self.builder = SessionBuilder(
            context, "claude-code", provider="anthropic", unfinished_calls="instant", waits=WAITS
        )
        self.tools = Tools(context)
        self.responses = Responses(self.tools)

    def read(self, file: LogFile) -> None:
        init, totals = Line("system"), Totals()
        for lines in _stretches(file, self._diagnostics):
            init = next((line for line in lines if line.subtype == "init"), init)
            replies = [line.message for line in lines if line.type == "assistant" and line.message]
            result = lines[-1] if lines and lines[-1].type == "result" else None
            rise = totals.rise(result, replies, init.model or "unknown") if result else {}
            if any(message.id and message.id in self._transcribed for message in replies):
                self._diagnostics.skip(
                    "stream records of a run whose transcript is read", len(lines)
                )
            elif replies or result:
                self._task(file, lines, init, rise, totals.dollars)
            else:
                self._diagnostics.skip(_NO_WORK, len(lines))

    def _task(
        self,
        file: LogFile,
        lines: list[Line],
        init: Line,
        rise: dict[str, Counts],
        dollars: float | None,
    ) -> None:
        times = times_of(lines)
        if not times:
            self._diagnostics.remark(_BY_FILE)
            times = times_of(lines, Path(file.path).stat().st_mtime_ns)
        first = next(line for line in lines if line.type in ("assistant", "result"))
        identity = first.uuid or f"{first.session_id}:{first.message and first.message.id}"
        key = f"claude:prompt:{identity}"
        if key in self.builder.turns:
            self._diagnostics.skip(COPIES, len(lines))
            return
        typed = (line.message for line in lines[: lines.index(first)] if line.type == "user")
        turn = self.builder.turn(
            key,
            times[0],
            id=identity,
            prompt=next((text_of(message.content) for message in typed if message), None),
            session=first.session_id,
            folder=init.cwd,
            version=init.claude_code_version,
        )
        turn.stand_in, turn.clock = True, all(line.time for line in lines)
        if init.permission_mode:
            turn.node.attributes[PERMISSION_MODE] = permission_mode(init.permission_mode)
        for limits in filter(None, (line.rate_limit_info for line in lines)):
            for window, name, minutes in _LIMITS:
                used, resets = (dig(limits, "unifiedWindows", name, key) for key in _OF_LIMIT)
                percent = used * 100 if isinstance(used, int | float) else None
                turn.node.attributes |= plan_use(window, percent, minutes, resets)
        stretch = _Stretch(self, turn)
        for line, time in zip(lines, times, strict=True):
            stretch.take(line, time)
        turn.finished = False
        if (result := lines[-1]).type == "result":
            stretch.add_totals(rise, times[-1])
            stretch.end(result, times[-1])
            if dollars:
                turn.node.attributes["agentic.cost.vendor_usd"] = dollars
        else:
            # Without its totals it must not keep the transcript from being sent.
            turn.run = None
            turn.answered &= turn.node.outcome != "success"


def read(files: Sequence[LogFile], context: Context, transcribed: Container[str]) -> Iterator[Task]:
    """`transcribed` has the ids of the responses that transcripts have given already."""
    streams = _Streams(context, transcribed)
    # Of two copies, the longer is read first, and the other then adds nothing.
    for file in sorted(files, key=lambda file: -Path(file.path).stat().st_size):
        streams.read(file)
    return streams.builder.tasks()
