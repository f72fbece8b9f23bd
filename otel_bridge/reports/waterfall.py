"""A trace as lines to draw: spans in order, with their events and the critical path."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from otel_bridge.analysis.figures import number, text, texts, total_of, untimed, waited, whole
from otel_bridge.analysis.prepare import INFERRED_STAGE
from otel_bridge.analysis.stages import infer_stages
from otel_bridge.analysis.time_split import INFERRED, critical_path
from otel_bridge.model import MILLISECOND, Event, Node, Task
from otel_bridge.model.failures import CLASS
from otel_bridge.otlp.conventions import full_name
from otel_bridge.reports.amounts import milliseconds
from otel_bridge.reports.prompts import typed
from otel_bridge.reports.words import counted, shown

# Hooks, heartbeats and the like would bury these. Each has a label and the attributes to quote.
_EVENTS = {
    "agentic.decision": ("decision", "decision.type", "decision.text", "decision.rationale"),
    "agentic.retry": ("retry", "error.code", "error.summary"),
    "agentic.api_retry": ("API retry", "error.message"),
    "agentic.api_error": ("API error", "error.message"),
    "agentic.fallback": ("fallback", "error.summary"),
    "agentic.violation": ("floor violation", "delegation.coordinator"),
    "agentic.protocol": ("protocol fault", "dispatch.event_type"),
    "agentic.compaction": ("compaction", "compaction.trigger"),
    "agentic.interrupt": ("interrupted",),
    "agentic.flag": ("flag", "flag.kind", "flag.text"),
    "gen_ai.evaluation.result": ("score",),
}
_ROLES = {"model_call": "models", "tool_call": "tools", "check": "checks"}


class Note(NamedTuple):
    """Something said in place, under a span. An error has no instant of its own."""

    label: str
    text: str
    time: int | None = None

    @property
    def longest(self) -> int | None:
        """How much of it is shown. The conversation is what people come to read."""
        return None if self.label in ("prompt", "reply") else 300


@dataclass(slots=True)
class Line:
    node: Node
    parent: "Line | None"
    depth: int
    name: str
    critical: bool
    notes: list[Note]
    milliseconds: float | None

    @property
    def tokens(self) -> int | None:
        if self.node.usage:
            return self.node.usage.total
        sides = (whole(self.node.attributes, f"agentic.tokens.{s}") for s in ("input", "output"))
        return total_of(sides)

    @property
    def token_estimate(self) -> int | None:
        given = self.node.attributes
        return total_of(whole(given, f"agentic.token_estimate.{s}") for s in ("input", "output"))

    @property
    def cost(self) -> float | None:
        own = self.node.cost
        return number(self.node.attributes, "agentic.cost.total_usd") if own is None else own

    @property
    def attempt(self) -> int | None:
        return whole(self.node.attributes, "agentic.dispatch.attempt")

    @property
    def failure(self) -> str:
        """The error's type, and its class and exit code where they say more."""
        given, logged = self.node.attributes, self.node.error_type or "_OTHER"
        kind, code = text(given, CLASS), given.get("process.exit.code")
        more = [kind] if kind and kind not in (logged, "other") else []
        more += [] if code is None else [f"exit code {code}"]
        return f"{logged} ({', '.join(more)})" if more else logged

    @property
    def tags(self) -> list[str]:
        node, tags = self.node, []
        if (self.attempt or 0) > 1:
            tags.append(f"attempt {self.attempt}")
        if INFERRED_STAGE in node.attributes:
            tags.append("a guess")
        if (wait := waited(node) / MILLISECOND) >= 1000:
            tags.append(f"waited {'~' * (INFERRED in node.attributes)}{shown(wait, 'ms')}")
        if node.outcome in ("cancelled", "skipped", "running"):
            tags.append(node.outcome)
        return tags + ["unfinished"] * (node.incomplete and node.outcome != "running")

    def shown_duration(self) -> str:
        took, node = self.milliseconds, self.node
        return (
            "-" if took is None else "~" * (node.estimated or node.incomplete) + shown(took, "ms")
        )

    def shown_tokens(self) -> str:
        if (tokens := self.tokens) is not None:
            return shown(tokens, "tokens")
        return "" if self.token_estimate is None else shown(self.token_estimate, "estimate")


def _note(event: Event) -> Note:
    label, *keys = _EVENTS[event.name]
    given = event.attributes
    parts = [text(given, f"agentic.{key}") for key in keys]
    if status := whole(given, "http.response.status_code"):
        parts.insert(0, f"status {status}")
    if label == "score":
        value = given.get("gen_ai.evaluation.score.value")
        score = f"{value:g}" if isinstance(value, int | float) else None
        grade = text(given, "gen_ai.evaluation.score.label")
        parts = [text(given, "gen_ai.evaluation.name"), score, grade]
    if label == "decision" and (others := texts(given, "agentic.decision.alternatives")):
        parts.append(f"instead of {'; '.join(others)}")
    return Note(label, " - ".join(filter(None, parts)), event.time)


def _notes(node: Node) -> Iterator[Note]:
    given = node.attributes
    if node.outcome == "failed":
        keys = ("agentic.error.summary", "agentic.error.message", "gen_ai.tool.call.result")
        yield Note("error", next(filter(None, (text(given, key) for key in keys)), ""))
    if prompt := typed(text(given, "input.value") or ""):
        yield Note("prompt", prompt)
    if arguments := text(given, "gen_ai.tool.call.arguments"):
        yield Note("input", arguments)
    yield from (_note(event) for event in node.events if event.name in _EVENTS)


def _reply(node: Node) -> str | None:
    """An agent's answer is shown once: at the model call that gave it, if that has it."""
    reply = text(node.attributes, "output.value")
    below = (n for n in node.walk() if n.role == "model_call" and n is not node)
    return (
        None if reply and any(n.attributes.get("output.value") == reply for n in below) else reply
    )


class Waterfall:
    """Gives a long task its inferred stages, in place."""

    def __init__(self, task: Task, replies: bool = False) -> None:
        infer_stages(task.root.walk())
        self.root = task.root
        self.untimed = untimed(task.root)
        self._path = {} if self.untimed else critical_path(task.root)
        self.lines: list[Line] = []
        stack: list[tuple[Node, Line | None]] = [(task.root, None)]
        while stack:
            node, parent = stack.pop()
            name = full_name(node, task.workflow)
            depth = parent.depth + 1 if parent else 0
            took = None if self.untimed else milliseconds(node)
            line = Line(node, parent, depth, name, node in self._path, list(_notes(node)), took)
            if replies and (reply := _reply(node)):
                line.notes.append(Note("reply", reply))
            self.lines.append(line)
            in_order = sorted(node.children, key=lambda child: child.start)
            stack += [(child, line) for child in reversed(in_order)]

    def place(self, time: int) -> float:
        """How far into the trace an instant is, from 0 to 1."""
        return min(max((time - self.root.start) / (self.root.duration or 1), 0), 1)

    def critical_summary(self) -> str:
        """Where the time on the critical path went; empty for a trace with no length."""
        if self.untimed or not self.root.duration:
            return ""
        spent: Counter[str] = Counter()
        for node, own in self._path.items():
            # With no calls logged, all of an agent's own time is its work.
            opaque = node.role == "dispatch" and all(c.role == "dispatch" for c in node.children)
            wait = min(waited(node), own)
            spent["waiting for a person" + " (a guess)" * (INFERRED in node.attributes)] += wait
            spent["agents" if opaque else _ROLES.get(node.role, "outside any call")] += own - wait
        parts = (
            f"{shown(time / self.root.duration, 'rate')} {what}"
            for what, time in spent.most_common()
            if time
        )
        return f"{counted(len(self._path), 'spans')}: {', '.join(parts)}"
