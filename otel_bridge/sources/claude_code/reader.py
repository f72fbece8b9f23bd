"""Sorts a transcript's records into turns and subagent runs, in file order.

A finished turn may have been sent, and then cannot change. So whatever comes after its end waits
for the next turn, unless the turn was still expecting it.
"""

from otel_bridge.inputs.files import LogFile
from otel_bridge.model import SECOND, UNDATED, Event, Node
from otel_bridge.sources.base import Context
from otel_bridge.sources.claude_code import events
from otel_bridge.sources.claude_code.layout import agent_id_of, opening
from otel_bridge.sources.claude_code.records import (
    Message,
    Record,
    nanoseconds,
    part,
    records,
    text_of,
)
from otel_bridge.sources.claude_code.responses import Responses
from otel_bridge.sources.claude_code.speakers import speaker, tagged
from otel_bridge.sources.claude_code.subagents import Subagents
from otel_bridge.sources.claude_code.threads import AGENT, Thread
from otel_bridge.sources.claude_code.tools import Tools

_BOOKKEEPING = "transcript records that describe no work"
_COPIES = "copies of records already read"
_KNOWN_TYPES = frozenset(
    "summary file-history-snapshot last-prompt ai-title custom-title mode atis-latch pr-link "  # noqa: SIM905
    "relocated worktree-state agent-name tag".split()
)
_HOOK_ENDINGS = ("hook_success", "hook_cancelled", "hook_blocking_error", "hook_non_blocking_error")


class Reader:
    """Reads the files of one group, main transcripts first."""

    def __init__(self, context: Context, agent_files: set[str]) -> None:
        self._notes, self._full = context.notes, context.full_content
        self._agent_files = agent_files
        self.tools = Tools(self._notes, self._full)
        self.responses = Responses(self.tools, self._notes, self._full)
        self.subagents = Subagents(self._full)
        self.turns: dict[str, Thread] = {}
        self._seen: set[str] = set()
        self._turn: Thread | None = None
        # A slash command or a wake-up, which is a turn only if the model answers it.
        self._unanswered: tuple[Record, int, str] | None = None
        self._waiting: list[Event] = []
        self._queue: list[tuple[int, str]] = []
        self._delivered: str | None = None

    def read(self, file: LogFile) -> None:
        self._turn = self._unanswered = None
        self._queue.clear()
        self.tools.planning = False
        self.subagents.file = file
        own_agent = agent_id_of(file)
        time = 0
        for line, record in records(file, self._notes):
            if record.timestamp:
                time = nanoseconds(record) or time
            elif record.type in ("user", "assistant"):
                time = time or opening(file).start or UNDATED
                self._notes.remark("Transcript records with no time took a neighbour's.")
            if own_agent and record.is_sidechain is not False:
                record.agent_id = record.agent_id or own_agent
            if record.message is None and record.type in ("user", "assistant"):
                self._notes.bad(file.name, line, f"the {record.type} record has no message")
            else:
                self._take(record, time)
        if self._turn and file.name in self._notes.torn:
            self._turn.ended = self._turn.sealed = False
        self._notes.skip("hook and compaction records outside any task", len(self._waiting))
        self._waiting.clear()

    def _take(self, record: Record, time: int) -> None:
        kind, side = record.type, bool(record.is_sidechain or record.agent_id)
        if side:
            self.subagents.follow(record)
        if kind == "assistant" and record.message:
            self._assistant(record, record.message, side, time)
        elif kind == "user" and record.message:
            self._user(record, record.message, side, time)
        elif kind in ("progress", "attachment", "system"):
            if self._is_new(record):
                thread = self.subagents.current if side else self._turn
                if not self._aside(record, thread, side, time):
                    self._notes.skip(_BOOKKEEPING)
        elif kind == "queue-operation":
            self._queued(record, time)
        elif kind == "permission-mode":
            self.tools.planning = record.permission_mode == "plan"
        else:
            known = kind in _KNOWN_TYPES
            self._notes.skip(_BOOKKEEPING if known else f"records of unknown type {kind[:40]}")

    def _is_new(self, record: Record) -> bool:
        if record.uuid in self._seen:
            self._notes.skip(_COPIES)
            return False
        if record.uuid:
            self._seen.add(record.uuid)
        return True

    def _switch(self, turn: Thread) -> None:
        if self._turn and self._turn is not turn:
            self._turn.sealed = True
        self._turn, self._unanswered = turn, None

    def _open_turn(self, record: Record, time: int, kind: str, text: str = "") -> Thread:
        identity = record.uuid or f"{record.session_id}:{time}"
        turn = self.turns.get(identity)
        if turn is None:
            node = Node("task", f"claude:prompt:{identity}", AGENT, time, time, "success")
            node.attributes = {"agentic.task.id": identity, "agentic.task.type": kind}
            if kind == "command":
                node.attributes["agentic.command.name"] = tagged(text, "command-name") or "!"
            if self._full and text:
                node.attributes["input.value"] = text
            node.estimated = record.timestamp is None
            node.events, self._waiting = self._waiting, []
            turn = self.turns[identity] = Thread.begin(node, record)
            if record.permission_mode:
                self.tools.planning = record.permission_mode == "plan"
            turn.stages.plan_mode(self.tools.planning, node.key, time)
        else:
            self._notes.skip(_COPIES)
        self._switch(turn)
        return turn

    def _answering(self, record: Record, time: int) -> Thread:
        """The turn that a new response on the main thread belongs to."""
        if self._unanswered:
            cause, since, text = self._unanswered
            return self._open_turn(cause, since, "command" if text else "background", text)
        turn = self._turn
        if turn is None or (turn.sealed and not turn.open_background):
            return self._open_turn(record, time, "background")
        return turn

    def _assistant(self, record: Record, message: Message, side: bool, time: int) -> None:
        if message.model == "<synthetic>" or record.is_api_error_message:
            if not record.is_api_error_message:
                self._notes.skip("messages written by the client, not a model")
            elif self._is_new(record):
                thread = self.subagents.run(record, time) if side else self._answering(record, time)
                event = events.api_error(record, time)
                thread.stop(event, "failed", str(event.attributes["error.type"]))
            return
        response_id = (
            message.id or record.request_id or record.uuid or f"{record.session_id}:{time}"
        )
        known = self.responses.by_id.get(response_id)
        if known is None:
            thread = self.subagents.run(record, time) if side else self._answering(record, time)
            node = self.responses.begin(response_id, record, thread, time)
        else:
            node, thread = known
            if side and not self.subagents.owns(thread):
                self._notes.skip(_COPIES)
                return
            if not side and thread is not self._turn and thread.node.role == "task":
                # A copied history carries on from wherever the copy ends.
                self._turn = self._turn if self._unanswered is None and self._turn else thread
                self._unanswered = None
        self.responses.add_line(node, record, message, thread, time)

    def _user(self, record: Record, message: Message, side: bool, time: int) -> None:
        if isinstance(message.content, list):
            answered = False
            for block in message.content:
                if block.type == "tool_result":
                    answered = True
                    if self.tools.finish(block, record, time) and not side:
                        self._unanswered = None
            if answered:
                return
        text = text_of(message.content)
        kind = speaker(record, text)
        if side and kind in ("prompt", "command", "teammate"):
            self.subagents.brief(record, text, time)
        elif kind == "prompt":
            self._open_turn(record, time, "prompt", text)
        elif kind == "command":
            self._unanswered = record, time, text
        elif self._is_new(record):
            thread = self.subagents.current if side else self._turn
            if kind == "notification":
                thread = self._notified(text, thread, time, wakes=not side)
            self._spoken(kind, record, thread, side, time)

    def _spoken(
        self, kind: str, record: Record, thread: Thread | None, side: bool, time: int
    ) -> None:
        """Take in a `user` record that no person typed."""
        over = thread is None or (thread.sealed and not side and not thread.open_background)
        if kind in ("client", "output"):
            self._notes.skip(_BOOKKEEPING)
        if kind == "output":
            return
        if kind == "interrupt":
            if thread and not over:
                thread.stop(Event("agentic.interrupt", time), "cancelled")
                thread.sealed = True
            else:
                self._notes.skip(_BOOKKEEPING)
        elif thread is None or over or (kind == "client" and not side and _is_late(thread, time)):
            if not side and not (self._unanswered and self._unanswered[2]):
                self._unanswered = record, time, ""
        elif kind != "client":
            if kind == "teammate":
                thread.node.events.append(Event("agentic.agent_message", time))
            if not side:
                self._unanswered = None
            thread.wake(time)
        elif not self._unanswered:
            thread.cursor = max(thread.cursor, time)

    def _notified(self, text: str, thread: Thread | None, time: int, wakes: bool) -> Thread | None:
        """Close background work, and return the thread that the model's answer belongs to."""
        call = self.tools.calls.get(tagged(text, "tool-use-id") or "")
        call = call or self.tools.launched.get(tagged(text, "task-id") or "")
        if call is None or call.ending:
            return thread
        call.ending = (tagged(text, "status") or "completed").lower()
        owner = call.thread
        owner.open_background -= call.background
        owner.node.events.append(
            Event(
                "agentic.background_done",
                time,
                {"agentic.background.status": call.ending, "gen_ai.tool.call.id": call.id},
            )
        )
        owner.reach(time)
        if wakes and owner.node.role == "task":
            self._switch(owner)
            owner.wake(time)
            return owner
        return thread

    def _queued(self, record: Record, time: int) -> None:
        """A message taken off the queue in mid-turn may be logged nowhere else."""
        if record.operation == "enqueue":
            self._queue.append((time, text_of(record.content)))
        elif record.operation == "remove" and self._queue:
            since, text = self._queue.pop(0)
            if text and not text.startswith("<") and self._turn and not self._turn.sealed:
                self._delivered = text
                message = Event("agentic.user_message", since, {"input.value": text})
                if message not in self._turn.node.events[-50:]:
                    self._turn.node.events.append(message)
        else:
            del self._queue[: 1 if record.operation == "dequeue" else None]

    def _aside(self, record: Record, thread: Thread | None, side: bool, time: int) -> bool:
        """Take in a progress, attachment or system record; False if it says nothing of use."""
        detail = record.data or record.attachment
        kind = detail.type if detail else record.subtype
        if detail is None:
            found = self._system(record, thread, time)
        elif kind == "hook_progress" or kind in _HOOK_ENDINGS:
            found = [events.hook(detail, time)]
        elif kind == "agent_progress" and detail.agent_id:
            return self._embedded(record, detail.agent_id, part(detail.message, Record), time)
        elif kind == "queued_command":
            text = text_of(part(detail.prompt, object))
            if detail.command_mode == "task-notification" or text.startswith("<task-notif"):
                self._notified(text, thread, time, wakes=False)
                return True
            if text == self._delivered and thread:
                # Its queue record made an event already; this one has the better time.
                typed = (
                    e for e in reversed(thread.node.events) if e.name == "agentic.user_message"
                )
                if earlier := next(typed, None):
                    earlier.time, self._delivered = time, None
                    return True
            found = [Event("agentic.user_message", time, {"input.value": text})]
        elif kind in ("plan_mode", "plan_mode_exit") and not side:
            self.tools.planning = kind == "plan_mode"
            if thread and not thread.ended and not thread.sealed:
                key = record.uuid or f"{thread.node.key}:{time}"
                thread.stages.plan_mode(self.tools.planning, key, min(time, thread.cursor))
            return True
        else:
            return False
        for event in found:
            self._place(event, record, thread)
        return bool(found) or kind == "turn_duration"

    def _system(self, record: Record, thread: Thread | None, time: int) -> list[Event]:
        if record.subtype == "turn_duration":
            if thread:
                thread.sealed = thread.answered = True
        elif record.subtype == "api_error":
            return [events.api_retry(record, time)]
        elif record.subtype in ("compact_boundary", "microcompact_boundary"):
            return [events.compaction(record, time)]
        elif record.subtype == "stop_hook_summary":
            if thread and not thread.stop_hooks_seen:
                return events.stop_hooks(record, time)
        elif event := events.old_hook(record, time):
            return [event]
        return []

    def _place(self, event: Event, record: Record, thread: Thread | None) -> None:
        call = self.tools.calls.get(record.tool_id or record.parent_tool_id or "")
        stop = event.attributes.get("agentic.hook.event") == "Stop"
        if call:
            call.node.events.append(event)
        elif thread and not thread.sealed and (stop or not (thread.ended or self._unanswered)):
            thread.node.events.append(event)
            thread.stop_hooks_seen |= stop
            thread.last_seen = max(thread.last_seen, event.time)
            if event.name != "agentic.hook":
                thread.reach(event.time)
        else:
            self._waiting.append(event)

    def _embedded(self, record: Record, agent_id: str, inner: Record | None, time: int) -> bool:
        """Progress records repeat a subagent's messages, which matters when its file is gone."""
        if call := self.tools.calls.get(record.parent_tool_id or ""):
            call.agent_id = call.agent_id or agent_id
        if inner is None or agent_id in self._agent_files or inner.type == "progress":
            return False
        inner.agent_id, inner.session_id, inner.cwd = agent_id, record.session_id, record.cwd
        self._take(inner, nanoseconds(inner) or time)
        return True


def _is_late(thread: Thread, time: int) -> bool:
    """Hook feedback follows a final answer within minutes; a timed wake-up is new work."""
    return thread.ended and not thread.open_background and time - thread.last_seen > 600 * SECOND
