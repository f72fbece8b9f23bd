"""Sorts the records of one thread into turns."""

import re
from collections import Counter
from typing import Any, Literal

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.fields import fold
from otel_bridge.model import Attributes
from otel_bridge.model.actions import PERMISSION_MODE, permission_mode
from otel_bridge.readers.builder import SessionBuilder
from otel_bridge.readers.plans import plan_use
from otel_bridge.sources.codex.header import Header, time_or_none
from otel_bridge.sources.codex.records import Payload, Record, Tokens, pick, pick_word, text_of
from otel_bridge.sources.codex.turn import RolloutTurn
from otel_bridge.sources.codex.usage import Meter

# Codex puts its own context into the conversation as if the person had typed it.
_INJECTED = re.compile(r"\s*(?:<(?:[a-z]+(?:[_ ][a-z]+)+|skill)[ >]|# AGENTS\.md instructions)")
_FOLDER = re.compile(r"<cwd>([^<\n]+)</cwd>|Current working directory: (.+)")
_CLASS = re.compile(r"[A-Za-z_]{1,60}")
_OF_LIMIT = "used_percent", "window_minutes", "resets_at"
_NO_NEWS = "Codex token counts that add nothing"


def _error_class(info: Any) -> str:
    name = next(iter(info), None) if isinstance(info, dict) else info
    return name.lower() if isinstance(name, str) and _CLASS.fullmatch(name) else "api_error"


class Thread:
    """One thread as one file holds it, with any history that it copied from its parent."""

    def __init__(self, header: Header, builder: SessionBuilder, diagnostics: Diagnostics) -> None:
        self.header, self.diagnostics, self._builder = header, diagnostics, builder
        # The headers that came with copied history, nearest ancestor first.
        self.ancestors: dict[str, Header] = {}
        self.turns: list[RolloutTurn] = []
        self.turn_count = 0
        self.turn_ids: set[str] = set()
        self.call_ids: set[str] = set()
        self.meter = Meter()
        self.torn = False
        # The last moment of the burst in which copied history was written.
        self.copied_until = header.born
        # Of the record in hand.
        self.time = header.born
        self.record = Record("", Payload())
        self.folder = header.folder
        self.model = "unknown"
        self.effort: str | None = None
        self._prompt = ""
        self.typed: str | None = None
        self._responses: set[str] = set()
        self.tier = ""
        # When the last count was logged, and how many lines had been unreadable by then.
        self.counted = 0, 0
        # Newer versions log a response's usage twice, in two kinds of record.
        self._unmatched: Counter[tuple[str, Tokens]] = Counter()

    @property
    def current(self) -> RolloutTurn | None:
        """The turn that is running."""
        return self.turns[-1] if self.turns and not self.turns[-1].ended else None

    def _open(self) -> RolloutTurn:
        if self.turns:
            self.turns[-1].work.passed = True
        # Its key depends on whose turn it is, which is known only when the whole family is read.
        role, provider = self.header.role, self.header.provider
        if role:
            work = self._builder.subagent(None, self.time, role, provider=provider)
        else:
            work = self._builder.turn(None, self.time, kind="background", provider=provider)
        work.folder = self.folder
        turn = RolloutTurn(work, self.header, self.turn_count, self.record.ordinal)
        turn.timeless, turn.tier = self.record.bare, self.tier
        self.turns.append(turn)
        self.turn_count += 1
        self._unmatched.clear()
        return turn

    def working(self) -> RolloutTurn:
        """The turn that work belongs to. Work outside any gets one, so that none is lost."""
        turn = self.current or self._open()
        if self.typed is not None and not turn.prompted and not turn.worked:
            turn.prompt(self.typed)
        self.typed = None
        return turn

    def _named(self, turn_id: str | None) -> RolloutTurn:
        turn = self.current
        # The prompt or the settings may come before the record that opens their turn.
        if turn is None or turn.worked or turn.marked or turn.id not in (None, turn_id):
            turn = self._open()
        if turn_id:
            turn.id = turn_id
            self.turn_ids.add(turn_id)
        return turn

    def started(self, payload: Payload) -> None:
        if (turn := self.current) and turn.marked and turn.id and turn.id == payload.turn_id:
            self.diagnostics.skip("repeated Codex records")
            return
        if self.header.role:
            self.typed = None  # What came before was said to the parent.
        turn = self._named(payload.turn_id)
        turn.marked = True
        turn.stated_start = time_or_none(payload.started_at, self.diagnostics)
        turn.planning |= pick_word(payload.collaboration_mode_kind) == "plan"

    def settings(self, payload: Payload) -> None:
        self.model, self.effort = payload.model or self.model, payload.effort
        self.folder = payload.cwd or self.folder
        turn = self.current
        if payload.turn_id and payload.turn_id not in self.turn_ids and not (turn and turn.marked):
            turn = self._named(payload.turn_id)
        if turn and not turn.worked:
            turn.work.folder = self.folder
            if payload.approval_policy:
                turn.node.attributes[PERMISSION_MODE] = permission_mode(payload.approval_policy)
            turn.planning |= pick_word(payload.collaboration_mode, "mode") == "plan"
        elif turn:
            # Old versions write their settings before every request.
            turn.work.cursor, turn.response = self.time, None
            turn.work.move(payload.cwd)

    def applied(self, payload: Payload) -> None:
        tier = pick_word(payload.thread_settings, "service_tier")
        self.tier = tier if tier not in ("default", "auto") and _CLASS.fullmatch(tier) else ""
        # A turn keeps the settings that it began with.
        if (turn := self.current) and not turn.worked:
            turn.tier = self.tier

    def _ending(self, payload: Payload) -> RolloutTurn | None:
        turn = self.current
        if turn is None or (payload.turn_id != turn.id and payload.turn_id in self.turn_ids):
            self.diagnostics.skip("ends of Codex turns that were not running")
            return None
        self.typed = None
        return turn

    def completed(self, payload: Payload) -> None:
        if payload.error and self.current and not self.current.node.error_type:
            info, message = pick(payload.error, "codex_error_info"), pick(payload.error, "message")
            self.failed(Payload(codex_error_info=info, message=message))
        if turn := self._ending(payload):
            node, reply = turn.node, payload.last_agent_message
            turn.work.end(self.time, node.outcome, error_type=node.error_type, reply=reply)

    def aborted(self, payload: Payload) -> None:
        if turn := self._ending(payload):
            if pick_word(payload.reason) in ("interrupted", ""):
                turn.work.interrupt(self.time)
            else:
                turn.work.end(self.time, "cancelled")

    def _api_event(self, name: str, payload: Payload) -> str:
        kind = _error_class(payload.codex_error_info)
        attributes: Attributes = {"error.type": kind}
        if payload.message:
            attributes["agentic.error.message"] = text_of(payload.message)
        self.working().work.event(name, self.time, attributes)
        return kind

    def failed(self, payload: Payload) -> None:
        node = self.working().node
        node.outcome, node.error_type = "failed", self._api_event("agentic.api_error", payload)

    def retried(self, payload: Payload) -> None:
        self._api_event("agentic.api_retry", payload)

    def compacted(self, payload: Payload) -> None:
        work = self.working().work
        work.compaction(self.time)
        work.heard(self.time)

    def prompt(self, payload: Payload) -> None:
        if pick_word(payload.kind) in ("userinstructions", "environmentcontext"):
            return
        text, turn = text_of(payload.message or payload.content), self.current
        self.typed = None
        if turn is None or (not turn.marked and (turn.prompted or turn.worked)):
            turn = self._open()
        if not turn.prompted:
            turn.prompt(text)
        elif turn.worked or text != self._prompt:
            turn.work.steer(self.time, text)
        else:
            self.diagnostics.skip("repeated Codex records")
        self._prompt = text
        turn.work.heard(self.time)

    def agent_mail(self, payload: Payload) -> None:
        if (turn := self.current) and turn.worked:
            turn.work.event("agentic.agent_message", self.time)
        if turn:
            turn.work.cursor = self.time

    def message(self, payload: Payload) -> None:
        role = fold(payload.role or "")
        if role == "assistant":
            self.reply(payload)
        elif role == "user":
            text = text_of(payload.content)
            if _INJECTED.match(text):
                if self.folder is None and (match := _FOLDER.search(text)):
                    self.folder = match[1] or match[2]
            elif self.record.bare:
                self.prompt(payload)
            else:
                # Stands in only if no event names the prompt, and never starts a turn.
                self.typed = text

    def reply(self, payload: Payload) -> None:
        if self.turns and self.turns[-1].ended:
            self.diagnostics.skip("Codex messages outside any turn")
            return
        turn = self.working()
        turn.produced(self.time)
        turn.answered = True
        turn.say("output.value", text_of(payload.message or payload.content))

    def reasoning(self, payload: Payload) -> None:
        if turn := self.current:
            self.working().produced(self.time)
            turn.answered = False

    def _is_twin(self, kind: Literal["count", "record"], tokens: Tokens) -> bool:
        # A twin may trail the end of its turn, so this is asked before a turn is opened for it.
        other = "record" if kind == "count" else "count", tokens
        if self._unmatched[other]:
            self._unmatched[other] -= 1
            return True
        self.working()
        self._unmatched[kind, tokens] += 1
        return False

    def _call(self, key: str, tokens: Tokens, total: Tokens | None) -> Attributes:
        node = self.working().add_call(key, self.model, tokens, total, self.time)
        if self.effort:
            node.attributes["agentic.reasoning_effort"] = self.effort
        return node.attributes

    def count(self, payload: Payload) -> None:
        info = payload.info
        # After copied history, a jump in the total may be the parent's work that was not copied.
        own_from = self.copied_until if self.header.parent or self.ancestors else 0
        lost = self.counted[0] > own_from and self.counted[1] < self.diagnostics.unreadable
        first = not (self.current and self.current.calls)
        limit = pick_word(payload.rate_limits, "limit_id")
        tokens = self.meter.rise(info, limit, first, lost) if info else None
        if tokens:
            self.counted = self.time, self.diagnostics.unreadable
        if not info or not tokens or self._is_twin("count", info.last_token_usage or tokens):
            self.diagnostics.skip(_NO_NEWS)
        else:
            mark = info.total_token_usage or tokens
            key, window = f"{mark.input_tokens}:{mark.output_tokens}", info.model_context_window
            about = self._call(key, tokens, info.total_token_usage)
            if window and tokens.input_tokens * 2 > window:
                about["agentic.context.limit_tokens"] = window
        if info and info.total_token_usage and (turn := self.current):
            turn.total = info.total_token_usage
        # Single models may have limits of their own, which are not the plan's.
        if payload.rate_limits and limit in ("", "codex") and (turn := self.current):
            for which in ("primary", "secondary"):
                if isinstance(use := pick(payload.rate_limits, which), dict):
                    turn.node.attributes |= plan_use(which, *map(use.get, _OF_LIMIT))

    def usage_record(self, payload: Payload) -> None:
        tokens, response = payload.usage, payload.response_id
        if not tokens or response in self._responses or self._is_twin("record", tokens):
            self.diagnostics.skip(_NO_NEWS)
        elif response:
            self._call(response, tokens, None)["gen_ai.response.id"] = response
        else:
            self._call("", tokens, None)
        if response:
            self._responses.add(response)
