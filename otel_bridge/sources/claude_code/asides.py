"""The records beside the conversation: progress, attachments, system notes and the queue."""

from otel_bridge.model import Event
from otel_bridge.sources.claude_code import events
from otel_bridge.sources.claude_code.records import Detail, Record, part, text_of
from otel_bridge.sources.claude_code.threads import Thread
from otel_bridge.sources.claude_code.tools import Tools
from otel_bridge.sources.claude_code.turns import Turns

_HOOKS = frozenset(
    f"hook_{kind}"
    for kind in ("progress", "success", "cancelled", "blocking_error", "non_blocking_error")
)
_MESSAGE = "agentic.user_message"


def _system(record: Record, thread: Thread | None, time: int) -> list[Event]:
    if record.subtype == "api_error":
        return [events.api_retry(record, time)]
    if record.subtype in ("compact_boundary", "microcompact_boundary"):
        return [events.compaction(record, time)]
    if record.subtype == "stop_hook_summary":
        return events.stop_hooks(record, time) if thread and not thread.stop_hooks_seen else []
    return [event] if (event := events.old_hook(record, time)) else []


class Asides:
    def __init__(self, tools: Tools, turns: Turns) -> None:
        self._tools, self._turns = tools, turns
        self._queue: list[tuple[int, str]] = []
        self._dequeued: set[tuple[int, str]] = set()
        self._delivered: list[Event] = []

    def end_file(self) -> None:
        self._queue.clear()
        self._delivered.clear()

    def queued(self, record: Record, time: int) -> None:
        """A message taken off the queue in mid-turn may be logged nowhere else."""
        if record.operation == "enqueue":
            self._queue.append((time, text_of(record.content)))
        elif record.operation == "remove" and self._queue:
            since, text = entry = self._queue.pop(0)
            turn = self._turns.current
            typed = text and not text.startswith("<") and entry not in self._dequeued
            if typed and turn and not turn.sealed:
                self._dequeued.add(entry)
                turn.node.events.append(Event(_MESSAGE, since, {"input.value": text}))
                self._delivered = [*self._delivered[-9:], turn.node.events[-1]]
        else:
            del self._queue[: 1 if record.operation == "dequeue" else None]

    def take(self, record: Record, thread: Thread | None, time: int) -> bool:
        """Take in a record of `thread`; False if it says nothing of use."""
        detail = record.data or record.attachment
        if detail is None:
            if record.subtype == "turn_duration" and thread:
                thread.sealed = thread.answered = True
                return True
            found = _system(record, thread, time)
        elif detail.type in _HOOKS:
            found = [events.hook(detail, time)]
        elif detail.type == "queued_command":
            found = self._command(detail, time)
        elif detail.type in ("plan_mode", "plan_mode_exit") and thread is self._turns.current:
            self._tools.planning = detail.type == "plan_mode"
            if thread and not thread.ended and not thread.sealed:
                key = record.uuid or f"{thread.node.key}:{time}"
                thread.stages.plan_mode(self._tools.planning, key, min(time, thread.cursor))
            return True
        else:
            return False
        for event in found:
            self._place(event, record, thread)
        return bool(found) or detail is not None

    def _command(self, detail: Detail, time: int) -> list[Event]:
        text = text_of(part(detail.prompt, object))
        if detail.command_mode == "task-notification" or text.startswith("<task-notification>"):
            self._tools.notified(text, time)
            return []
        for event in self._delivered:
            if event.attributes["input.value"] == text:
                # Its queue record made an event already.
                self._delivered.remove(event)
                event.time = time
                return []
        return [Event(_MESSAGE, time, {"input.value": text})]

    def _place(self, event: Event, record: Record, thread: Thread | None) -> None:
        call = self._tools.calls.get(record.tool_id or record.parent_tool_id or "")
        stop = event.attributes.get("agentic.hook.event") in ("Stop", "SubagentStop")
        between = thread is self._turns.current and self._turns.cue is not None
        if call:
            call.node.events.append(event)
        elif thread and not thread.sealed and (stop or not (thread.ended or between)):
            thread.node.events.append(event)
            thread.stop_hooks_seen |= stop
            thread.last_seen = max(thread.last_seen, event.time)
            if event.name != "agentic.hook":
                thread.reach(event.time)
        else:
            self._turns.waiting.append(event)
