"""Joins the two or four lines of a tool call, which mostly share no id."""

import re
from dataclasses import dataclass

from otel_bridge.model import MILLISECOND, SECOND, Outcome
from otel_bridge.readers.builder import ToolCall, Turn
from otel_bridge.sources.cursor.lines import Line

# Lines get lost, so waiting calls pile up. Looking at only the newest keeps reading linear.
MAX_WAITING = 200
_ECHO = 250 * MILLISECOND
_ECHO_KEPT = 30 * SECOND
_POST_DELAY = 5 * SECOND
_CLASS = re.compile(r"[\w.-]{1,40}", re.A)
CANCELLED = re.compile(
    r"(?:user[ _])?(?:aborted|cancell?ed|interrupted|rejected|declined)(?: by (?:the )?user.*|\.?)"
    r"|(?:the )?user (?:aborted|cancell?ed|interrupted|rejected|declined|denied)\b.*",
    re.I | re.S,
)
_TIMEOUT = re.compile(r"\btimed out\b", re.I)


def failure(line: Line, otherwise: str) -> tuple[Outcome, str | None]:
    """The outcome and the class of error, from a line that reports a failure."""
    said = line.summary if line.step == "post" else None
    if any(text and CANCELLED.fullmatch(text) for text in (line.error_class, said)):
        return "cancelled", None
    if line.error_class and _CLASS.fullmatch(line.error_class):
        return "failed", line.error_class
    return "failed", "timeout" if said and _TIMEOUT.search(said) else otherwise


@dataclass(slots=True, eq=False)
class Call:
    """For a Task call, `before` and `after` are its subagent's start and stop."""

    key: str
    start: int
    tool: str | None
    pre: Line | None = None
    before: Line | None = None
    after: Line | None = None
    post: Line | None = None
    # Another call opened just like this one, a moment later.
    echoed: bool = False
    # Its start was not logged, or which line ended it is a guess.
    startless: bool = False
    guessed: bool = False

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

    def _outcome(self) -> tuple[Outcome, str | None]:
        after, post = self.after, self.post
        if post and post.failed:
            return failure(post, "tool_error")
        if after and after.step == "after" and (after.failed or after.exit_code):
            return failure(after, "nonzero_exit" if after.exit_code else "tool_error")
        known = bool(post)
        if self.tool is None or self.tool.lower().startswith(("shell", "task", "mcp:")):
            # The hooks look for these results under keys that Cursor does not send, and then
            # log "success". An exit code or a server's name shows that they found their keys.
            known = bool(after and (after.exit_code == 0 or after.server))
        return "success" if known else "unknown", None

    def tell(self, turn: Turn) -> ToolCall:
        """Give the call to the builder, once all its lines are known."""
        pre, inner, after, post = self.pre, self.before or self.after, self.after, self.post
        command = inner.summary if inner and inner.tool == "Shell" else None
        name = self.tool if self.tool != "MCP:" else None
        given, call_id = (command or pre.target, pre.call_id) if pre else (command, None)
        call = turn.tool_call(
            self.key, self.start, name, id=call_id, arguments=given, command=command
        )
        node = call.node
        if name and name.upper().startswith("MCP:"):
            call.mcp(inner.server if inner else None, name[4:])
        if ends := [line for line in (after, post) if line]:
            end = max(line.time for line in ends)
            node.estimated = self.guessed or self.startless or end < self.start
            end = end if end >= self.start else self.start + ends[-1].duration
            outcome, error_type = self._outcome()
            call.finish(
                end, outcome, exit_code=after.exit_code if after else None, error_type=error_type
            )
            node.incomplete = self.startless
        if after and after.size:
            node.attributes["agentic.tool.result_chars"] = after.size
        if post and post.failed and post.summary and node.outcome == "failed":
            node.attributes["agentic.error.message"] = post.summary
        return call


class Calls:
    """The tool calls of one session, or of one subagent."""

    def __init__(self) -> None:
        self.all: list[Call] = []
        self._waiting: list[Call] = []

    @property
    def waiting(self) -> bool:
        return any(call.open for call in self._waiting)

    def _new(self, line: Line) -> Call:
        call = Call(f"cursor:tool:{line.id}", line.time, line.tool)
        call.startless = line.step in ("after", "post")
        # Finding no call of this tool, the writer takes the duration from any other.
        if call.startless and not self.waiting:
            call.start -= line.duration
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
                rival.guessed = True
        if call.tool in (None, "MCP:"):
            call.tool = line.tool or call.tool
        return call

    def _pre(self, line: Line) -> None:
        # An old echo must not be taken for the start of a call whose own start was lost.
        oldest = line.time - _ECHO_KEPT
        self._waiting = [c for c in self._waiting if c.start > oldest or not c.is_echo]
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


def _alike(one: Line, other: Line) -> bool:
    same_call = one.tool == other.tool and one.call_id == other.call_id
    return same_call and one.target == other.target and one.agent == other.agent
