"""Joins the two or four lines of a tool call, which mostly share no id."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.model import MILLISECOND, SECOND, Node
from otel_bridge.sources.cursor.lines import Line

# Lines get lost, so waiting calls pile up. Looking at only the newest keeps reading linear.
MAX_WAITING = 200
_ECHO = 250 * MILLISECOND
_ECHO_KEPT = 30 * SECOND
_POST_DELAY = 5 * SECOND
_CLASS = re.compile(r"[\w.-]{1,40}", re.A)
_CANCELLED = re.compile(
    r"(?:user[ _])?(?:aborted|cancell?ed|interrupted|rejected|declined)(?: by (?:the )?user.*|\.?)"
    r"|(?:the )?user (?:aborted|cancell?ed|interrupted|rejected|declined|denied)\b.*",
    re.I | re.S,
)
_TIMEOUT = re.compile(r"\btimed out\b", re.I)


def fail(node: Node, line: Line, otherwise: str) -> None:
    """Set the outcome from a line that reports a failure."""
    said = line.summary if line.step == "post" else None
    if any(text and _CANCELLED.fullmatch(text) for text in (line.error_class, said)):
        node.outcome = "cancelled"
        return
    node.outcome = "failed"
    if line.error_class and _CLASS.fullmatch(line.error_class):
        node.error_type = line.error_class
    else:
        node.error_type = "timeout" if said and _TIMEOUT.search(said) else otherwise
    if said:
        node.attributes["agentic.error.message"] = said


@dataclass(slots=True, eq=False)
class Call:
    """For a Task call, `before` and `after` are its subagent's start and stop."""

    node: Node
    tool: str | None
    pre: Line | None = None
    before: Line | None = None
    after: Line | None = None
    post: Line | None = None
    # Another call opened just like this one, a moment later.
    echoed: bool = False
    # Its node hangs under a subagent already.
    placed: bool = False

    @property
    def is_echo(self) -> bool:
        """Cursor sometimes fires preToolUse twice, and then one of the two never goes on."""
        return self.echoed and not (self.before or self.after or self.post)

    @property
    def open(self) -> bool:
        return not (self.after or self.post or self.is_echo)

    def fits(self, tool: str | None) -> bool:
        if self.tool is None or tool is None or self.tool.lower() == tool.lower():
            return True
        return "MCP:" in (self.tool, tool) and self.tool[:4] == tool[:4]

    def _judge(self) -> None:
        node, after, post = self.node, self.after, self.post
        code = after.exit_code if after else None
        if code is not None:
            node.attributes["process.exit.code"] = code
        if post and post.failed:
            fail(node, post, "tool_error")
        elif after and after.step == "after" and (after.failed or code):
            fail(node, after, "nonzero_exit" if code else "tool_error")
        elif node.name.lower().startswith(("shell", "task", "mcp:")) or self.tool is None:
            # The hooks look for these results under keys that Cursor does not send, and then
            # log "success". An exit code or a server's name shows that they found their keys.
            if code == 0 or (after and after.server):
                node.outcome = "success"
        elif post:
            node.outcome = "success"

    def finish(self, last_seen: int) -> None:
        node, attributes = self.node, self.node.attributes
        node.name = self.tool if self.tool and self.tool != "MCP:" else "unknown"
        ends = [line for line in (self.after, self.post) if line]
        if not ends:
            node.end, node.incomplete, node.estimated = max(node.start, last_seen), True, True
        elif (end := max(line.time for line in ends)) >= node.start:
            node.end = end
        else:
            node.end, node.estimated = node.start + ends[-1].duration, True
        if self.pre and self.pre.call_id:
            attributes["gen_ai.tool.call.id"] = self.pre.call_id
        inner = self.before or self.after
        command = inner.summary if inner and inner.tool == "Shell" else None
        if given := command or (self.pre and self.pre.target):
            attributes["gen_ai.tool.call.arguments"] = given
        if self.after and self.after.size:
            attributes["agentic.tool.result_chars"] = self.after.size
        if node.name.upper().startswith("MCP:"):
            attributes["mcp.method.name"] = "tools/call"
            attributes["agentic.mcp.tool"] = node.name[4:]
            if inner and inner.server:
                attributes["agentic.mcp.server"] = inner.server
        self._judge()


class Calls:
    """The tool calls of one session, or of one subagent."""

    def __init__(self) -> None:
        self.all: list[Call] = []
        self._waiting: list[Call] = []

    @property
    def waiting(self) -> bool:
        return any(call.open for call in self._waiting)

    def _new(self, line: Line) -> Call:
        node = Node("tool_call", f"cursor:tool:{line.id}", "", line.time, line.time, "unknown")
        call = Call(node, line.tool)
        if line.step in ("after", "post"):
            node.incomplete = node.estimated = True
            # Finding no call of this tool, the writer takes the duration from any other.
            if not self.waiting:
                node.start -= line.duration
        self.all.append(call)
        self._waiting.append(call)
        del self._waiting[:-MAX_WAITING]
        return call

    def _candidates(self, tool: str | None) -> list[Call]:
        """Newest first, as the writer pairs them; those known to be of this tool before others."""
        found = [call for call in reversed(self._waiting) if call.fits(tool)]
        return sorted(found, key=lambda call: call.tool is None)

    def _choose(self, line: Line, candidates: list[Call]) -> Call:
        if not candidates:
            return self._new(line)
        call = candidates[0]
        # With several calls running, which of them ended is a guess.
        rivals = [other for other in candidates if other.open]
        if len(rivals) > 1 and line.step != "before":
            for rival in rivals:
                rival.node.estimated = True
        if call.tool in (None, "MCP:"):
            call.tool = line.tool or call.tool
        return call

    def _pre(self, line: Line) -> None:
        # An old echo must not be taken for the start of a call whose own start was lost.
        oldest = line.time - _ECHO_KEPT
        self._waiting = [c for c in self._waiting if c.node.start > oldest or not c.is_echo]
        for other in self._candidates(line.tool):
            first = other.pre
            if first and abs(line.time - first.time) <= _ECHO and _alike(first, line):
                other.echoed = True
        self._new(line).pre = line

    def _before(self, line: Line) -> None:
        fresh = [call for call in self._candidates(line.tool) if not (call.before or call.after)]
        self._choose(line, fresh).before = line

    def _after(self, line: Line) -> None:
        running = [call for call in self._candidates(line.tool) if not call.after]
        same = [
            call
            for call in running
            if call.before
            and (call.before.mark == line.mark or not (call.before.mark and line.mark))
        ]
        unstarted = [call for call in running if call.open and not call.before]
        self._choose(line, same or unstarted).after = line

    def _post(self, line: Line) -> None:
        found = self._candidates(line.tool)
        exact = [c for c in found if line.call_id and c.pre and c.pre.call_id == line.call_id]
        # The inner lines have told which call ended, and its outer line follows at once.
        ending = [
            call for call in found if call.after and line.time - call.after.time < _POST_DELAY
        ]
        ending.sort(key=lambda call: call.after.time if call.after else 0)
        running = [call for call in found if not call.after]
        call = self._choose(line, exact[:1] or ending[:1] or running)
        call.post = line
        self._waiting.remove(call)

    def add(self, line: Line) -> None:
        steps = {"pre": self._pre, "before": self._before, "after": self._after, "post": self._post}
        steps[line.step](line)

    def starter(self, start: Line) -> Call | None:
        """The Task call that a subagent's start belongs to."""
        for call in self._candidates("Task"):
            if call.pre and not call.before and call.pre.agent in (start.agent, None):
                call.before, call.tool = start, call.tool or "Task"
                return call
        return None

    def nodes(self, last_seen: int, diagnostics: Diagnostics) -> Iterator[Node]:
        for call in self.all:
            if call.is_echo:
                diagnostics.skip("Cursor preToolUse hooks that fired twice")
                continue
            call.finish(last_seen)
            if not call.placed:
                yield call.node


def _alike(one: Line, other: Line) -> bool:
    same_call = one.tool == other.tool and one.call_id == other.call_id
    return same_call and one.target == other.target and one.agent == other.agent
