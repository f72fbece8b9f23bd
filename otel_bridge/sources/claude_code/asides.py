"""The records beside the conversation: progress, attachments, system notes and the queue."""

from otel_bridge.model import SECOND, Event
from otel_bridge.readers.builder import Turn
from otel_bridge.readers.decoding import part
from otel_bridge.readers.source import StaleCheckpointError
from otel_bridge.sources.claude_code import events
from otel_bridge.sources.claude_code.offers import OFFERS, note_offer
from otel_bridge.sources.claude_code.speakers import tagged
from otel_bridge.sources.claude_code.turns import Turns
from otel_bridge.sources.claude_format.records import Detail, Record, dig, text_of
from otel_bridge.sources.claude_format.tools import Tools

_HOOKS = frozenset(
    f"hook_{kind}"
    for kind in ("progress", "success", "cancelled", "blocking_error", "non_blocking_error")
)
# The attributes of these events that are content.
TEXTS = ("agentic.hook.command", "input.value")
_MESSAGE = "agentic.user_message"
_NOT_YET = "is waiting on its own background work</summary>"


def _system(record: Record, hooks_due: bool, time: int) -> list[Event]:
    if record.subtype == "api_error":
        return [events.api_retry(record, time)]
    if record.subtype in ("compact_boundary", "microcompact_boundary"):
        return [events.compaction(record, time)]
    if record.subtype == "stop_hook_summary":
        return events.stop_hooks(record, time) if hooks_due else []
    return [event] if (event := events.old_hook(record, time)) else []


class Asides:
    def __init__(self, tools: Tools, turns: Turns, full_content: bool) -> None:
        self._tools, self._turns, self._full = tools, turns, full_content
        # None stands for a message that was queued before the checkpoint.
        self.queue: list[tuple[int, str] | None] = []
        self._dequeued: set[tuple[Turn, int, str]] = set()
        self._delivered: dict[Turn | None, list[Event]] = {}
        # Turns whose Stop hooks have been seen since their last response.
        self.stopped: set[Turn] = set()

    def end_file(self) -> None:
        self.queue.clear()
        self._delivered.clear()

    def queued(self, record: Record, time: int) -> None:
        """A message taken off the queue in mid-turn may be logged nowhere else."""
        if record.operation == "enqueue":
            self.queue.append((time, text_of(record.content)))
        elif record.operation == "remove" and self.queue:
            if (entry := self.queue.pop(0)) is None:
                raise StaleCheckpointError
            (since, text), turn = entry, self._turns.current
            typed = text and not text.startswith("<")
            if typed and turn and not turn.sealed and (turn, since, text) not in self._dequeued:
                self._dequeued.add((turn, since, text))
                turn.node.events.append(Event(_MESSAGE, since, {"input.value": text}))
                self._delivered[turn] = [*self._delivered.get(turn, [])[-9:], turn.node.events[-1]]
        else:
            del self.queue[: 1 if record.operation == "dequeue" else None]

    def take(self, record: Record, turn: Turn | None, time: int) -> bool:
        """Take in a record of `turn`; False if it says nothing of use."""
        detail = record.data or record.attachment
        if detail is None:
            if record.subtype == "turn_duration" and turn:
                turn.sealed = turn.answered = True
                return True
            found = _system(record, turn is not None and turn not in self.stopped, time)
        elif detail.type in _HOOKS:
            found = [events.hook(detail, time)]
        elif detail.type == "queued_command":
            found = self._command(detail, time)
        elif detail.type in ("plan_mode", "plan_mode_exit") and turn is self._turns.current:
            self._tools.planning = detail.type == "plan_mode"
            if turn and not turn.ended and not turn.sealed:
                key = record.uuid or f"{turn.node.key}:{time}"
                turn.stages.plan_mode(self._tools.planning, key, min(time, turn.cursor))
            return True
        elif detail.type in OFFERS and turn and turn.node.role == "task" and not turn.sealed:
            note_offer(turn.node.attributes, detail)
            return True
        else:
            elapsed = detail.elapsed_time_seconds if detail.type == "bash_progress" else None
            if isinstance(elapsed, int) and (call := self._tools.find(record.parent_tool_id)):
                call.began_running(time - elapsed * SECOND)
            return False
        for event in found:
            self._place(event, record, turn)
        return bool(found) or detail is not None

    def notified(self, text: str, origin: object, time: int) -> Turn | None:
        """Close the background work that a notification names, and return its turn."""
        find, sender = self._tools.find, dig(origin, "senderTaskId")
        call = None if sender else find(tagged(text, "tool-use-id"))
        call = call or find(f"task:{sender or tagged(text, 'task-id')}")
        if call is None:
            return None
        if sender or _NOT_YET in text.partition("<result>")[0]:
            # A subagent's report comes before the notification of its end.
            return None if call.ending else call.turn
        status = (tagged(text, "status") or "completed").lower()
        news = call.background_done(time, status) or call in self._tools.stopped
        self._tools.stopped.discard(call)
        return call.turn if news else None

    def _command(self, detail: Detail, time: int) -> list[Event]:
        text = text_of(part(detail.prompt, object))
        if detail.command_mode == "task-notification" or text.startswith("<task-notification>"):
            self.notified(text, detail.origin, time)
            return []
        if dig(detail.origin, "kind") in ("peer", "coordinator"):
            return [Event("agentic.agent_message", time)]
        delivered = self._delivered.get(self._turns.current, [])
        for event in delivered:
            if event.attributes["input.value"] == text:
                # Its queue record made an event already.
                delivered.remove(event)
                event.time = time
                return []
        return [Event(_MESSAGE, time, {"input.value": text})]

    def _place(self, event: Event, record: Record, turn: Turn | None) -> None:
        call = self._tools.find(record.tool_id or record.parent_tool_id)
        stop = event.attributes.get("agentic.hook.event") in ("Stop", "SubagentStop")
        between = turn is self._turns.current and self._turns.cue is not None
        if call:
            call.node.events.append(event)
        elif turn and not turn.sealed and (stop or not (turn.ended or between)):
            turn.node.events.append(event)
            if stop:
                self.stopped.add(turn)
            turn.last_seen = max(turn.last_seen, event.time)
            if event.name != "agentic.hook":
                turn.reach(event.time)
        else:
            for name in () if self._full else TEXTS:
                event.attributes.pop(name, None)
            self._turns.waiting.append(event)
