"""The work on one prompt, as each of VS Code's stores tells it, and how their accounts are joined.

They share almost no ids, and each store forgets at its own pace. So the first account gives the
keys, and those of the others are kept as further names of the same work.
"""

import re
from bisect import bisect
from collections.abc import Callable
from operator import attrgetter

from msgspec import Struct

from otel_bridge.model import SECOND, Outcome, Usage

# Requests that are no round of the conversation.
ASIDE = re.compile(r"(?i)summar|title|progress|categor|background|speculate|heal")
# How long after a prompt the extension may begin its work.
_DELAY = 60 * SECOND
_start = attrgetter("start")


class Step(Struct, eq=False, kw_only=True):
    """A model call or a tool call."""

    keys: list[str]
    start: int
    end: int
    name: str | None = None
    id: str | None = None
    # The store gives its times.
    timed: bool = True
    # None for a tool call with no result.
    outcome: Outcome | None = "success"
    text: str | None = None
    usage: Usage | None = None
    arguments: object = None
    exit_code: int | None = None
    server: str | None = None
    subagent: "Work | None" = None


class Work(Struct, eq=False, kw_only=True):
    keys: list[str]
    start: int
    end: int
    prompt: str | None = None
    kind: str = "prompt"
    agent: str | None = None
    rounds: list[Step] = []
    tools: list[Step] = []
    asides: list[Step] = []
    hooks: list[tuple[int, dict[str, str | int]]] = []
    outcome: Outcome | None = None
    error: str = ""
    # Its chat session says that it is over, so no better account is to come.
    over: bool = False
    session: str | None = None
    title: str | None = None
    version: str | None = None
    branch: str | None = None
    repository: str | None = None
    # What GitHub charged, in dollars.
    cost: float = 0
    # The id of its response, which a fork's copy keeps.
    run: str | None = None
    copied: bool = False

    def ids(self) -> set[str]:
        return {step.id for step in (*self.rounds, *self.tools) if step.id}

    def other_keys(self) -> dict[str, tuple[str, ...]]:
        """For it and all that is under it, the keys that the other stores give."""
        every: tuple[Work | Step, ...] = (self, *self.rounds, *self.tools, *self.asides)
        named = ((one.keys[0], {*one.keys} - {one.keys[0]}) for one in every)
        found = {key: tuple(sorted(others)) for key, others in named if others}
        for tool in self.tools:
            found |= tool.subagent.other_keys() if tool.subagent else {}
        return found


def _join_steps(own: Step, other: Step) -> None:
    own.keys += other.keys
    if other.timed:
        own.start, own.end, own.timed = other.start, other.end, True
    if other.usage:
        own.name, own.usage = other.name, other.usage
    # Success is often only assumed.
    own.outcome = other.outcome or own.outcome if own.outcome in (None, "success") else own.outcome
    for name in ("name", "id", "text", "arguments"):
        setattr(own, name, getattr(own, name) or getattr(other, name))
    if own.subagent and other.subagent:
        _join(own.subagent, other.subagent)
    own.subagent = own.subagent or other.subagent


def _join_lists(
    own: list[Step], others: list[Step], *alike: Callable[[Step, Step], object]
) -> None:
    """Pair steps by each test in turn, and add those that are left."""
    free, left = list(own), list(others)
    for same in alike:
        for other in list(left):
            if found := next((step for step in free if same(step, other)), None):
                _join_steps(found, other)
                free.remove(found)
                left.remove(other)
    own += left


def _at_once(one: Step, other: Step) -> bool:
    return one.timed and abs(one.start - other.start) < SECOND // 10 and one.name == other.name


def _join(own: Work, other: Work) -> None:
    own.keys += other.keys
    own.end = max(own.end, other.end)
    if any(step.usage for step in other.rounds):
        own.asides = [step for step in own.asides if step.timed]
        for step in own.rounds:
            # A chat session puts the output of all rounds on the last.
            step.usage = None if step.usage and step.usage.whole_run else step.usage
    # A request that failed and was tried again is no round.
    again = [step for step in other.rounds[:-1] if step.outcome == "failed"]
    _join_lists(own.rounds, [step for step in other.rounds if step not in again], lambda *_: True)
    _join_lists(own.asides, other.asides + again, _at_once)
    _join_lists(
        own.tools,
        other.tools,
        lambda one, two: one.id and one.id == two.id,
        lambda one, two: one.name == two.name and not (one.id and two.id),
    )
    for name in ("prompt", "agent", "outcome", "error", "hooks", "version", "branch", "repository"):
        setattr(own, name, getattr(own, name) or getattr(other, name))


def joined(accounts: list[list[Work]]) -> list[Work]:
    """One session's work, given what each store says of it, the first store's keys leading."""
    known: list[Work] = []
    for account in accounts:
        free, left = list(known), []
        by_id = {id: work for work in known for id in work.ids()}
        for other in account:
            own = next((by_id[id] for id in sorted(other.ids()) if id in by_id), None)
            at = bisect(known, other.start + SECOND, key=_start)
            latest = known[at - 1] if at else None
            asked = latest and (latest.kind == "prompt" or latest.prompt)
            if not own and latest and asked and other.kind == "prompt":
                own = latest if other.start <= max(latest.start + _DELAY, latest.end) else None
            if own not in free:
                same = (work for work in free if work.prompt and work.prompt == other.prompt)
                # A transcript that is begun late retells the prompts before, not at their times.
                own = next(same, None) if other.start == other.end or not other.rounds else None
            if own:
                _join(own, other)
                free.remove(own)
            else:
                left.append(other)
        known = sorted(known + left, key=_start)
    return known
