"""What Codex knows of a turn, beside what the session builder keeps."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from otel_bridge.model import Node
from otel_bridge.readers.builder import ToolCall, Turn
from otel_bridge.sources.codex.header import Header
from otel_bridge.sources.codex.labels import is_uuid
from otel_bridge.sources.codex.records import Tokens
from otel_bridge.sources.codex.usage import as_usage


class Call(NamedTuple):
    """A model call, with the running total and the time of the line that counted it."""

    node: Node
    total: Tokens | None
    logged: int


@dataclass(slots=True, eq=False)
class RolloutTurn:
    work: Turn
    # The thread that ran it.
    header: Header
    # Its place in the thread's history, which a fork's copy keeps. Old logs have no other id.
    number: int
    ordinal: int | None
    id: str | None = None
    # Opened by task_started, so only task_complete or turn_aborted ends it properly.
    marked: bool = False
    # The start as the turn itself states it, which a fork does not stamp anew.
    stated_start: int | None = None
    prompted: bool = False
    worked: bool = False
    # The last response was a message that asked for no tool.
    answered: bool = False
    planning: bool = False
    timeless: bool = False
    # Known only from a fork's copy.
    copied: bool = False
    # Its file ends in half a line.
    torn: bool = False
    # Why it is no task.
    left_out: str | None = None
    tier: str = ""
    # The start and end of the response that the next count pays for, and its web searches.
    response: tuple[int, int] | None = None
    searches: int = 0
    total: Tokens | None = None
    calls: list[Call] = field(default_factory=list)
    by_call_id: dict[str, ToolCall] = field(default_factory=dict)
    # The commands that ran on after their call returned, by the id that later calls poll.
    running: dict[str, str] = field(default_factory=dict)
    script: ToolCall | None = None
    # The ids or paths of the subagents that a call named, and the item that one put in progress.
    agents: dict[ToolCall, set[str]] = field(default_factory=dict)
    todos: dict[ToolCall, tuple[int | None, str | None]] = field(default_factory=dict)
    _keys: Counter[str] = field(default_factory=Counter)

    @property
    def node(self) -> Node:
        return self.work.node

    @property
    def ended(self) -> bool:
        return self.work.judged

    @property
    def over(self) -> bool:
        """Nothing that is appended to the file can change the turn any more."""
        return self.work.passed or (self.ended and not self.work.open_calls)

    @property
    def key(self) -> str:
        if self.id and is_uuid(self.id):
            return f"codex:turn:{self.id.lower()}"
        # Some versions number their turns from 0 in each process.
        return f"codex:turn:{self.header.id}:{self.number}:{self.id or ''}"

    def new_key(self, key: str) -> str:
        """A key within the turn. Some providers give every tool call the same id."""
        self._keys[key] += 1
        return f"{self._keys[key]}:{key}"

    def say(self, attribute: str, text: str) -> None:
        if text and self.work.context.full_content:
            self.node.attributes[attribute] = text

    def prompt(self, text: str) -> None:
        self.prompted = True
        self.say("input.value", text)

    def produced(self, time: int) -> None:
        """Note a part of the model's response."""
        self.worked, self.response = True, (self.work.cursor, time)
        self.work.reach(time)

    def add_call(
        self, key: str, model: str, tokens: Tokens, total: Tokens | None, time: int
    ) -> Node:
        usage = as_usage(tokens)
        usage.tier, usage.web_searches = self.tier, self.searches
        # Newer versions log the count only after the response's tools have run.
        start, end = self.response or (self.work.cursor, time)
        node = self.work.model_call(self.new_key(f"call:{key}"), end, model, usage, start=start)
        node.estimated = self.worked = True
        self.response, self.searches = None, 0
        self.work.reach(time)
        self.calls.append(Call(node, total, time))
        return node

    def settle(self) -> None:
        """Give the builder what had to wait until the turn's owner was known."""
        work, node = self.work, self.node
        work.rekey(self.key)
        node.children.sort(key=lambda child: child.start)
        if not self.ended:
            # Old logs mark no end, but the person's next prompt shows that an answer was one.
            work.answered = not self.marked and self.answered and work.passed
            node.incomplete = not work.answered
        work.stages.plan_mode(self.planning, node.key, node.start)
        for call, todo in self.todos.items():
            if call.node.outcome == "success":
                work.stages.todo(*todo, call.node.key, call.node.end)
        node.estimated = self.timeless
