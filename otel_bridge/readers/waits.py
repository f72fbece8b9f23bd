"""The time that tool calls spent waiting for a person. Few logs show a permission prompt."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, Final, NamedTuple

from otel_bridge.model import MILLISECOND, SECOND
from otel_bridge.model.actions import COMMAND, TIMED
from otel_bridge.readers.tool_call import Call

# Seconds that are far more than such a tool needs, hooks included.
FILE_TOOL: Final = 15
WEB_TOOL: Final = 120
# A line that is named after one of these has run nothing slower.
_QUICK = frozenset(
    ("cd", "echo", "ls", "pwd", "which", "mkdir", "git status", "git add", "git diff", "git log")
)


class Waits(NamedTuple):
    """What a reader knows of its agent's tools, by their names."""

    # Tools that put a question or a plan to a person.
    asking: Container[str] = ()
    # The most seconds that a tool runs by itself. Any more is taken for a permission prompt.
    limits: Mapping[str, int] = {}
    # False for an agent that logs its permission prompts, or has none.
    hidden: bool = True

    def mark(self, calls: Sequence[Call[Any]], may_ask: bool = True) -> None:
        """`may_ask` is False in a mode that has no permission prompts."""
        asking = self.asking
        slow = []
        for call in calls:
            node = call.node
            if node.name in asking:
                call.waited(node.end - node.start)
            elif may_ask and node.end - node.start > FILE_TOOL * SECOND and not node.estimated:
                slow.append(call)
                if not self.hidden and COMMAND in node.attributes:
                    node.attributes[TIMED] = True
        over = {call: self._excess(call, call.node.start) for call in slow if not call.open}
        # A call may have stood in line behind one that was really at work.
        ends = [call.node.end for call in slow if over.get(call, 0) <= 0]
        for call in (call for call, excess in over.items() if excess > 0):
            before = (end for end in ends if end <= call.node.end + SECOND)
            if (excess := self._excess(call, max([call.node.start, *before]))) > 0:
                call.waited(excess, inferred=True)

    def _excess(self, call: Call[Any], start: int) -> int:
        limit = self.limits.get(call.node.name)
        if limit and call.node.attributes.get(COMMAND) in _QUICK:
            limit = FILE_TOOL
        if not limit:
            return 0
        # What a hook is logged to have taken was no wait.
        times = (event.attributes.get("agentic.hook.duration_ms") for event in call.node.events)
        hooks = sum(time for time in times if isinstance(time, int | float))
        return call.node.end - start - limit * SECOND - int(hooks * MILLISECOND)
