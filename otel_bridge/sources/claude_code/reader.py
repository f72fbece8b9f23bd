"""Hands each record of a transcript to the turn or subagent run that it belongs to."""

from otel_bridge.diagnostics import COPIES
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import SECOND, UNDATED, Event
from otel_bridge.readers.source import Context
from otel_bridge.sources.claude_code import events
from otel_bridge.sources.claude_code.asides import Asides
from otel_bridge.sources.claude_code.decoding import records
from otel_bridge.sources.claude_code.layout import agent_id_of, opening
from otel_bridge.sources.claude_code.records import (
    Detail,
    Message,
    Record,
    nanoseconds,
    part,
    text_of,
)
from otel_bridge.sources.claude_code.responses import Responses
from otel_bridge.sources.claude_code.speakers import Speaker, is_interrupt, speaker
from otel_bridge.sources.claude_code.subagents import Subagents
from otel_bridge.sources.claude_code.threads import Thread
from otel_bridge.sources.claude_code.tools import Tools
from otel_bridge.sources.claude_code.turns import Cue, Turns

_BOOKKEEPING = "transcript records that describe no work"
_KNOWN_TYPES = (
    *("summary", "file-history-snapshot", "last-prompt", "ai-title", "custom-title", "mode"),
    *("atis-latch", "pr-link", "relocated", "worktree-state"),
)
# What the client says this long after a final answer is a timed wake-up, and new work.
_WAKE_UP_AFTER = 5 * SECOND
# With no final answer, it resumes a session that had crashed.
_ABANDONED_AFTER = 1800 * SECOND
# A slash command that the model has not answered by now was a local one.
_CUE_LASTS = 60 * SECOND


class Reader:
    """Reads the files of one group in file order, main transcripts first."""

    def __init__(self, context: Context, agent_files: set[str]) -> None:
        diagnostics, full = context.diagnostics, context.full_content
        self._diagnostics, self._agent_files = diagnostics, agent_files
        self.tools = Tools(diagnostics, full)
        self.turns = Turns(self.tools, diagnostics, full)
        self.subagents = Subagents(full)
        self._responses = Responses(self.tools, diagnostics, full)
        self._asides = Asides(self.tools, self.turns)
        self._seen: set[str] = set()
        # Prompts of the main thread, which side questions and forked agents repeat.
        self._typed: set[str] = set()

    def read(self, file: LogFile) -> None:
        self.subagents.file = file
        own_agent = agent_id_of(file)
        time = 0
        for record in records(file, self._diagnostics):
            if moment := record.timestamp:
                time = int(moment.timestamp() * 1e6 + 0.5) * 1000
            elif record.message:
                time = time or opening(file).start or UNDATED
                self._diagnostics.remark("Transcript records with no time took a neighbour's.")
            if own_agent and not record.agent_id and record.is_sidechain is not False:
                record.agent_id = own_agent
            self._take(record, time)
        self.turns.end_file(torn=file.name in self._diagnostics.torn)
        self._asides.end_file()

    def _take(self, record: Record, time: int) -> None:
        kind, side = record.type, record.is_sidechain
        if side is None:
            side = bool(record.agent_id)
        if side:
            self.subagents.follow(record)
        if kind == "assistant" and record.message:
            self._assistant(record, record.message, side, time)
        elif kind == "user" and record.message:
            self._user(record, record.message, side, time)
        elif kind in ("progress", "attachment", "system"):
            if self._is_new(record) and not self._aside(record, side, time):
                self._diagnostics.skip(_BOOKKEEPING)
        elif kind == "queue-operation":
            self._asides.queued(record, time)
        elif kind == "permission-mode":
            self.tools.planning = record.permission_mode == "plan"
        else:
            known = kind in _KNOWN_TYPES
            self._diagnostics.skip(
                _BOOKKEEPING if known else f"records of unknown type {kind[:40]}"
            )

    def _is_new(self, record: Record) -> bool:
        if record.uuid in self._seen:
            self._diagnostics.skip(COPIES)
            return False
        if record.uuid:
            self._seen.add(record.uuid)
        return True

    def _answering(self, record: Record, side: bool, time: int) -> Thread:
        return self.subagents.run(record, time) if side else self.turns.answering(record, time)

    def _assistant(self, record: Record, message: Message, side: bool, time: int) -> None:
        if record.is_api_error_message:
            if self._is_new(record):
                event = events.api_error(record, time)
                kind = str(event.attributes["error.type"])
                self._answering(record, side, time).stop(event, "failed", kind)
            return
        if message.model == "<synthetic>":
            self._diagnostics.skip("messages written by the client, not a model")
            return
        identity = message.id or record.request_id or record.uuid or f"{record.session_id}:{time}"
        known = self._responses.by_id.get(identity)
        if known is None:
            thread = self._answering(record, side, time)
            node = self._responses.begin(identity, record, thread, time)
        else:
            node, thread = known
            if side and not self.subagents.owns(thread):
                self._diagnostics.skip(COPIES)
                return
            if not side and thread.node.role == "task":
                self.turns.copied(thread)
        self._responses.add_line(node, record, message, thread, time)

    def _user(self, record: Record, message: Message, side: bool, time: int) -> None:
        if isinstance(message.content, list):
            has_result = False
            for block in message.content:
                if block.type == "tool_result":
                    has_result = True
                    if self.tools.finish(block, record, time) and not side:
                        self.turns.cue = None
            if has_result and (
                len(message.content) == 1 or not is_interrupt(message.content[-1].text)
            ):
                return
        text = text_of(message.content)
        kind = speaker(record, text)
        if side and self._is_brief(kind, record):
            if record.uuid not in self._typed:
                self.subagents.brief(record, text, time)
        elif kind in ("prompt", "command"):
            if record.uuid:
                self._typed.add(record.uuid)
            if kind == "prompt":
                self.turns.open(record, time, "prompt", text)
            else:
                self.turns.cue = Cue(record, time, text)
        elif self._is_new(record):
            owner = self.tools.notified(text, time) if kind == "notification" else None
            if owner and not side and owner.node.role == "task" and self.turns.idle:
                # The answer to this belongs to the task that started the background work.
                self.turns.wake(owner, time)
            else:
                self._untyped(kind, record, side, time)

    def _is_brief(self, kind: Speaker, record: Record) -> bool:
        """Whether a subagent is being given work. A message that resumes one is marked as meta."""
        run = self.subagents.current
        resumes = bool(record.is_meta and run and run.ended)
        return kind in ("prompt", "command", "teammate") or (kind == "client" and resumes)

    def _awaiting(self, kind: Speaker, time: int) -> Thread | None:
        """The current turn, unless what the client says now is the start of new work."""
        turn = self.turns.current
        if turn is None or turn.over:
            return None
        patience = _WAKE_UP_AFTER if turn.ended else _ABANDONED_AFTER
        return None if kind == "client" and time - turn.last_seen > patience else turn

    def _untyped(self, kind: Speaker, record: Record, side: bool, time: int) -> None:
        """Take in a `user` record that no person typed."""
        thread = self.subagents.current if side else self._awaiting(kind, time)
        cue = None if side else self.turns.cue
        if cue and time - cue.time > _CUE_LASTS:
            cue = self.turns.cue = None
        if kind in ("client", "output") or (kind == "interrupt" and not thread):
            self._diagnostics.skip(_BOOKKEEPING)
        if kind == "output":
            return
        if thread is None:
            if not side and kind != "interrupt" and not (cue and cue.command):
                self.turns.cue = Cue(record, time)
        elif kind == "interrupt":
            thread.stop(Event("agentic.interrupt", time), "cancelled")
            thread.sealed = True
        elif kind != "client":
            if kind == "teammate":
                thread.node.events.append(Event("agentic.agent_message", time))
            thread.wake(time)
            if not side:
                self.turns.cue = None
        elif not cue:
            thread.cursor = max(thread.cursor, time)

    def _aside(self, record: Record, side: bool, time: int) -> bool:
        if record.data and record.data.type == "agent_progress":
            return self._embedded(record, record.data, time)
        return self._asides.take(
            record, self.subagents.current if side else self.turns.current, time
        )

    def _embedded(self, record: Record, detail: Detail, time: int) -> bool:
        """Progress records repeat a subagent's messages, which matters when its file is gone."""
        agent_id = detail.agent_id or record.parent_tool_id
        if call := self.tools.calls.get(record.parent_tool_id or ""):
            call.agent_id = call.agent_id or agent_id
        if not agent_id or agent_id in self._agent_files:
            return False
        inner = part(detail.message, Record)
        if inner is None or inner.type not in ("user", "assistant"):
            return False
        inner.is_sidechain = True
        inner.agent_id, inner.session_id, inner.cwd = agent_id, record.session_id, record.cwd
        self._take(inner, nanoseconds(inner) or time)
        return True
