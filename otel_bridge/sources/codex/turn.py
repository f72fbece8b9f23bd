"""One turn of a thread: a prompt, and the calls made until the answer."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_bridge.model import Attributes, Event, Node, Outcome
from otel_bridge.readers.stages import Stages
from otel_bridge.sources.codex.records import Tokens
from otel_bridge.sources.codex.tools import Tool
from otel_bridge.sources.codex.usage import as_usage

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)


class Call(NamedTuple):
    """A model call, with the running total and the time of the line that counted it."""

    node: Node
    total: Tokens | None
    logged: int


@dataclass(slots=True, eq=False)
class Turn:
    # Its place in the thread's history, which a fork's copy keeps. Old logs have no other id.
    number: int
    start: int
    end: int
    ordinal: int | None = None
    id: str | None = None
    folder: str | None = None
    # Opened by task_started, so only task_complete or turn_aborted ends it properly.
    marked: bool = False
    # The start as the turn itself states it, which a fork does not stamp anew.
    stated_start: int | None = None
    prompted: bool = False
    worked: bool = False
    planning: bool = False
    tier: str = ""
    # Web searches that the next count pays for.
    searches: int = 0
    # The log says that it ended.
    ended: bool = False
    # A later turn has begun.
    passed: bool = False
    timeless: bool = False
    outcome: Outcome = "unknown"
    error_type: str | None = None
    attributes: Attributes = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    children: list[Node] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    by_call_id: dict[str, Tool] = field(default_factory=dict)
    script: Tool | None = None
    # The last response was a message that asked for no tool.
    answered: bool = False
    _keys: Counter[str] = field(default_factory=Counter)
    _last_input: int = 0
    _response: tuple[int, int] | None = None
    _heard_since: bool = False

    @property
    def size(self) -> int:
        """Of two files that hold a turn, the one with more of it is used."""
        return len(self.calls) + sum(2 - tool.open for tool in self.tools) + self.ended

    @property
    def over(self) -> bool:
        """Nothing that is appended to the file can change the turn any more."""
        return self.passed or (self.ended and not any(tool.open for tool in self.tools))

    def key(self, thread: str) -> str:
        if self.id and UUID.fullmatch(self.id):
            return f"codex:turn:{self.id.lower()}"
        # Some versions number their turns from 0 in each process.
        return f"codex:turn:{thread}:{self.number}:{self.id or ''}"

    def new_key(self, key: str) -> str:
        """A key within the turn. Some providers give every tool call the same id."""
        self._keys[key] += 1
        return f"{self._keys[key]}:{key}"

    def touch(self, time: int) -> None:
        self.end = max(self.end, time)

    def heard(self, time: int, request: bool = False) -> None:
        """Note input to the model, or with `request` that a request is being sent."""
        self._last_input, self._heard_since = time, True
        if request:
            self._response = None

    def produced(self, time: int) -> None:
        """Note a part of the model's response."""
        self.worked = True
        self.touch(time)
        if self._response is None or self._heard_since:
            self._response = self._last_input or self.start, time
        self._response, self._heard_since = (self._response[0], time), False

    def add_call(
        self, key: str, model: str, tokens: Tokens, total: Tokens | None, time: int
    ) -> Node:
        # Newer versions log the count only after the response's tools have run.
        start, end = self._response or (self._last_input or self.start, time)
        node = Node("model_call", self.new_key(f"call:{key}"), model, min(start, end), end)
        node.usage, node.estimated = as_usage(tokens), True
        node.usage.tier, node.usage.web_searches, self.searches = self.tier, self.searches, 0
        self._response, self._last_input = None, max(self._last_input, end)
        self.worked, self.error_type = True, None
        self.touch(time)
        self.calls.append(Call(node, total, time))
        self.children.append(node)
        return node

    def build(self, node: Node) -> None:
        """Fill the task or dispatch that stands for this turn. Call it once."""
        node.attributes.update(self.attributes)
        node.events = self.events
        node.children = sorted(self.children, key=lambda child: child.start)
        node.outcome = self.outcome
        if not self.ended:
            # Old logs mark no end, but the person's next prompt shows that an answer was one.
            complete = not self.marked and self.answered and self.passed
            node.outcome, node.incomplete = ("success", False) if complete else ("unknown", True)
        if self.error_type and node.outcome != "cancelled":
            node.outcome, node.error_type = "failed", self.error_type
        for call in self.calls:
            call.node.key = f"{node.key}:{call.node.key}"
        stages = Stages()
        stages.plan_mode(self.planning, node.key, self.start)
        for tool in self.tools:
            call_node = tool.node
            call_node.key = f"{node.key}:{call_node.key}"
            call_node.estimated |= self.timeless
            if tool.open and not tool.judged:
                call_node.incomplete = call_node.estimated = True
                call_node.end = max(call_node.end, self.end)
                tool.judge("cancelled" if node.outcome == "cancelled" else "unknown")
            if call_node.outcome in ("failed", "cancelled"):
                call_node.attributes.pop("agentic.tool.lines_added", None)
            if tool.todo and call_node.outcome == "success":
                stages.todo(*tool.todo, call_node.key, call_node.end)
        stages.apply(node)
        if self.timeless:
            for part in node.walk():
                part.estimated = True
