"""Hands each record of a transcript to the turn or subagent run that it belongs to."""

from collections.abc import Iterable, Iterator

import msgspec

from otel_bridge.diagnostics import COPIES
from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.limits import shortened
from otel_bridge.model import SECOND, UNDATED, Attributes, Event, Task
from otel_bridge.readers.builder import SessionBuilder, Turn
from otel_bridge.readers.checkpoints import Checkpoints
from otel_bridge.readers.decoding import nanoseconds, part
from otel_bridge.readers.shipping import CHANGE, change_at
from otel_bridge.readers.source import Context
from otel_bridge.sources.claude_code import events, layout, stream
from otel_bridge.sources.claude_code.asides import TEXTS, Asides
from otel_bridge.sources.claude_code.linking import link
from otel_bridge.sources.claude_code.speakers import Speaker, is_interrupt, speaker
from otel_bridge.sources.claude_code.subagents import Subagents
from otel_bridge.sources.claude_code.turns import Cue, Turns, is_over
from otel_bridge.sources.claude_format.decoding import IDLE_TYPES, READ_TYPES
from otel_bridge.sources.claude_format.records import Detail, Message, Record, text_of
from otel_bridge.sources.claude_format.responses import Responses, id_of, is_unique
from otel_bridge.sources.claude_format.tools import WAITS, Tools

_BOOKKEEPING = "transcript records that describe no work"
# What the client says this long after a final answer is a timed wake-up, and new work.
_WAKE_UP_AFTER = 5 * SECOND
# With no final answer, it resumes a session that had crashed.
_ABANDONED_AFTER = 1800 * SECOND
# A slash command that the model has not answered by now was a local one.
_CUE_LASTS = 60 * SECOND


class Reader:
    """Reads transcripts in file order, main ones first."""

    def __init__(self, context: Context, checkpoints: Checkpoints, agent_files: set[str]) -> None:
        self._diagnostics = context.diagnostics
        self._checkpoints, self._agent_files = checkpoints, agent_files
        self._builder = SessionBuilder(
            context,
            "claude-code",
            provider="anthropic",
            unfinished_calls="instant",
            checkpoints=checkpoints,
            waits=WAITS,
        )
        self._tools = Tools(context, checkpoints)
        self._turns = Turns(self._builder, self._tools, self._diagnostics)
        self._subagents = Subagents(self._builder, checkpoints)
        self.responses = Responses(self._tools)
        self._asides = Asides(self._tools, self._turns, context.full_content)
        self._seen: set[str] = set()
        # Prompts of the main thread, which side questions and forked agents repeat.
        self._typed: set[str] = set()
        self._changes: list[str] = []
        if checkpoints.state:
            self._tools.planning, queued, self._turns.waiting, self._changes = (
                msgspec.msgpack.decode(
                    checkpoints.state, type=tuple[bool, int, list[Event], list[str]]
                )
            )
            self._asides.queue += [None] * queued

    def _mark(self, time: int) -> None:
        """Offer a prompt as a checkpoint, with all that carries over from the turn before."""
        waiting = self._turns.waiting
        # A checkpoint is stored as it is, and so must hold no content.
        if not any(name in event.attributes for event in waiting for name in TEXTS):
            state = self._tools.planning, len(self._asides.queue), waiting, self._changes
            self._checkpoints.mark(time, msgspec.msgpack.encode(state))

    def read(self, file: LogFile, records: Iterable[Record]) -> None:
        self._subagents.file = file
        own_agent, time = layout.agent_id_of(file), 0
        redated = ""
        for record in records:
            if record.forked_from and redated == "" and layout.is_renamed_copy(record):
                redated = layout.last_renamed_copy(file) or "?"
            if record.uuid == redated and time:
                # Its own time is lost, and an original that is there has a later one than this.
                pass
            elif moment := record.timestamp:
                time = int(moment.timestamp() * 1e6 + 0.5) * 1000
            elif record.message:
                time = time or layout.opening(file).start or UNDATED
                self._diagnostics.remark("Transcript records with no time took a neighbour's.")
            if own_agent and not record.agent_id and record.is_sidechain is not False:
                record.agent_id = own_agent
            self._take(record, time)
        if own_agent and file.name in self._diagnostics.torn and (run := self._subagents.current):
            run.finished = False
        self._turns.end_file()
        self._asides.end_file()

    def tasks(self, sidecars: dict[str, layout.Sidecar]) -> Iterator[Task]:
        agents = self._subagents.agents
        link(agents, sidecars, self._tools, self._builder, self._checkpoints, self._diagnostics)
        return self._builder.tasks()

    def _take(self, record: Record, time: int) -> None:
        kind, side = record.type, record.is_sidechain
        if side is None:
            side = bool(record.agent_id)
        if side:
            self._subagents.follow(record)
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
            self._tools.planning = record.permission_mode == "plan"
            self._turns.mode = record.permission_mode
        elif kind in IDLE_TYPES or kind in READ_TYPES:
            self._bookkeeping(record)
        else:
            self._diagnostics.skip(f"records of unknown type {shortened(kind)}")
        if self._checkpoints.active:
            self._checkpoints.mention(record.uuid)

    def _bookkeeping(self, record: Record) -> None:
        self._diagnostics.skip(_BOOKKEEPING)
        if turn := self._turns.current:
            if isinstance(record.session_cost, int | float) and 0 <= record.session_cost < 1e9:
                turn.node.attributes["agentic.session.vendor_cost_usd"] = float(record.session_cost)
            if isinstance(title := record.custom_title or record.ai_title, str):
                turn.title = title
            if isinstance(record.pr_url, str):
                self._opened(change_at(record.pr_url), turn)

    def _opened(self, change: Attributes, turn: Turn) -> None:
        """The link to a session's pull request is logged when it is opened, and again later."""
        number = str(change.get(CHANGE, ""))
        if number and number not in self._changes:
            self._changes.append(number)
            if not turn.sealed:
                turn.change = change

    def _is_new(self, record: Record) -> bool:
        if record.uuid in self._seen:
            self._diagnostics.skip(COPIES)
            return False
        if record.uuid:
            self._seen.add(record.uuid)
        return True

    def _answering(self, record: Record, side: bool, time: int) -> Turn:
        return self._subagents.run(record, time) if side else self._turns.answering(record, time)

    def _assistant(self, record: Record, message: Message, side: bool, time: int) -> None:
        if record.is_api_error_message:
            if self._is_new(record):
                turn, error = self._answering(record, side, time), events.api_error(record, time)
                events.stop(turn, error)
                if not side and events.asks_for_login(error):
                    self._turns.await_login(turn)
            return
        if message.model == "<synthetic>":
            self._diagnostics.skip("messages written by the client, not a model")
            return
        identity = id_of(record, message, time)
        if self._checkpoints.active and (
            not (message.id and record.uuid) or is_unique(identity, record.request_id)
        ):
            self._checkpoints.mention(identity)
        current = self._subagents.current if side else self._turns.current
        if known := self.responses.find(identity, record, message, time, current):
            node, turn = known
            if side and turn is not current and not self._subagents.owns(turn):
                self._diagnostics.skip(COPIES)
                return
            if not side and turn.node.role == "task":
                self._turns.copied(turn)
            self.responses.add(identity, record, message, time, node, turn)
            return
        turn = self._answering(record, side, time)
        if not (side or turn.node.children):
            # A plan that is accepted with a clear context is still logged under the old session.
            turn.session = record.session_id or turn.session
        node = self.responses.add(identity, record, message, time, None, turn)
        self._asides.stopped.discard(turn)
        if turn.run is None:
            turn.run = stream.run_of(turn, identity)
            if turn in self._turns.anonymous:
                turn.rekey(node.key.replace("message", "prompt", 1))

    def _user(self, record: Record, message: Message, side: bool, time: int) -> None:
        if isinstance(message.content, list):
            has_result = False
            for block in message.content:
                if block.type == "tool_result":
                    has_result = True
                    if self._tools.finish(block, record.tool_use_result, time):
                        if not side:
                            self._turns.cue = None
                        if record.tool_ends_turn and (call := self._tools.find(block.tool_use_id)):
                            # The answer was given to a tool, so no response follows.
                            call.turn.answered = call.turn.ended = True
            if has_result and (
                len(message.content) == 1 or not is_interrupt(message.content[-1].text)
            ):
                return
        text = text_of(message.content)
        kind = speaker(record, text)
        if side and self._is_brief(kind, record):
            if record.uuid not in self._typed:
                self._subagents.brief(record, text, time)
        elif kind in ("prompt", "command"):
            if record.uuid:
                self._typed.add(record.uuid)
                if self._checkpoints.active and kind == "prompt" and record.timestamp:
                    self._mark(time)
            if kind == "prompt":
                self._turns.open(record, time, "prompt", text)
            else:
                self._turns.cue = Cue(record, time, text)
        elif self._is_new(record):
            notifies = kind == "notification"
            owner = self._asides.notified(text, record.origin, time) if notifies else None
            if owner and not side and owner.node.role == "task" and self._turns.idle:
                # The answer to this belongs to the task that started the background work.
                self._turns.wake(owner, time)
            else:
                self._untyped(kind, record, side, time)

    def _is_brief(self, kind: Speaker, record: Record) -> bool:
        """Whether a subagent is being given work. A message that resumes one is marked as meta."""
        run = self._subagents.current
        resumes = bool(record.is_meta and run and run.ended)
        return kind in ("prompt", "command", "teammate") or (kind == "client" and resumes)

    def _awaiting(self, kind: Speaker, time: int) -> Turn | None:
        """The current turn, unless what the client says now is the start of new work."""
        turn = self._turns.current
        if turn is None or is_over(turn):
            return None
        patience = _WAKE_UP_AFTER if turn.ended else _ABANDONED_AFTER
        return None if kind == "client" and time - turn.last_seen > patience else turn

    def _untyped(self, kind: Speaker, record: Record, side: bool, time: int) -> None:
        """Take in a `user` record that no person typed."""
        turn = self._subagents.current if side else self._awaiting(kind, time)
        cue = None if side else self._turns.cue
        if cue and time - cue.time > _CUE_LASTS:
            cue = self._turns.cue = None
        if kind in ("client", "output") or (kind == "interrupt" and not turn):
            self._diagnostics.skip(_BOOKKEEPING)
        if kind == "output":
            return
        if turn is None:
            if not side and kind != "interrupt" and not (cue and cue.command):
                self._turns.cue = Cue(record, time)
        elif kind == "interrupt":
            events.stop(turn, Event("agentic.interrupt", time))
            turn.sealed = True
        elif kind != "client":
            if kind == "teammate":
                turn.node.events.append(Event("agentic.agent_message", time))
            turn.heard(time)
            if not side:
                self._turns.cue = None
        elif not cue:
            turn.cursor = max(turn.cursor, time)

    def _aside(self, record: Record, side: bool, time: int) -> bool:
        if record.data and record.data.type == "agent_progress":
            return self._embedded(record, record.data, time)
        return self._asides.take(
            record, self._subagents.current if side else self._turns.current, time
        )

    def _embedded(self, record: Record, detail: Detail, time: int) -> bool:
        """Progress records repeat a subagent's messages, which matters when its file is gone."""
        agent_id = detail.agent_id or record.parent_tool_id
        if call := self._tools.find(record.parent_tool_id):
            launch = self._tools.launch(call)
            launch.agent_id = launch.agent_id or agent_id
        if not agent_id or agent_id in self._agent_files:
            return False
        inner = part(detail.message, Record)
        if inner is None or inner.type not in ("user", "assistant"):
            return False
        inner.is_sidechain = True
        inner.agent_id, inner.session_id, inner.cwd = agent_id, record.session_id, record.cwd
        self._take(inner, nanoseconds(inner.timestamp) or time)
        return True
