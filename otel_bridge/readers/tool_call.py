"""One tool call, from its request to its result."""

from typing import Generic, Protocol, TypeVar

import msgspec

from otel_bridge.diagnostics import COPIES
from otel_bridge.model import MILLISECOND, SECOND, Attributes, Node, Outcome, failures
from otel_bridge.model.actions import TIMED, of_tool
from otel_bridge.privacy.exclusion import seen_from
from otel_bridge.readers import call_text, shipping
from otel_bridge.readers.source import Context

# More than the hooks before a command take.
_DELAY = 15 * SECOND


class _Caller(Protocol):
    """What a call needs of its turn."""

    context: Context
    cursor: int
    open_calls: int
    open_background: int
    failures: int
    moved_to: str | None
    paths: set[str]

    def heard(self, time: int) -> None: ...

    def event(self, name: str, time: int, attributes: Attributes | None = None) -> None: ...


T = TypeVar("T", bound=_Caller)


class Call(msgspec.Struct, Generic[T], eq=False):
    """Made by `Turn.tool_call`. Anything else that the log says can be set on its `node`."""

    node: Node
    turn: T
    # These two are let go at the result, as undecoded arguments pin a whole block of the file.
    arguments: object = None
    command: str | None = None
    lines_added: int | None = None
    # It has no result yet.
    open: bool = True
    # It went on after it returned, and how that ended, once it has.
    background: bool = False
    ending: str | None = None
    # These two tell a repeated failure, and never leave this process.
    signature: int | None = None
    last_words: str = ""

    def finish(
        self,
        time: int,
        outcome: Outcome | None = None,
        *,
        result: str | None = None,
        exit_code: int | None = None,
        error_type: str | None = None,
        background: bool = False,
    ) -> bool:
        """Give the call its result, as for `judge`. A second result is a copy, and gives False.

        With `background` the work goes on, and its task is unfinished until `background_done`.
        """
        node, turn = self.node, self.turn
        if not self.open:
            turn.context.diagnostics.skip(COPIES)
            return False
        self.open = node.incomplete = False
        node.end = time if time > node.start else node.start
        turn.open_calls -= 1
        turn.heard(time)
        if result is not None:
            node.attributes["agentic.tool.result_chars"] = len(result)
            if turn.context.full_content:
                node.attributes["gen_ai.tool.call.result"] = result
        if background:
            self.background = node.attributes["agentic.tool.background"] = True
            turn.open_background += 1
        self.judge(outcome, exit_code=exit_code, error_type=error_type)
        # A success ends a row of like failures, and an edit does so whatever its arguments are.
        compared = turn.failures and (self.lines_added is None or node.outcome == "failed")
        self.note_text(result or "")
        if self.command or compared or "mcp.method.name" in node.attributes:
            self._read(result or "")
        self.arguments = self.command = None
        return True

    def note_text(self, result: str = "") -> None:
        """Take from the text, while it is at hand, what may be kept at every content level."""
        node, turn, given = self.node, self.turn, self.arguments
        text = str(given, errors="replace") if isinstance(given, msgspec.Raw) else as_text(given)
        paths = call_text.note_call(
            node.attributes, node.name, given, self.command, turn.context.commands
        )
        if self.command or of_tool(node.name) == "command":
            paths = call_text.in_its_folders(paths, text)
        turn.paths.update(seen_from(turn.moved_to, path) for path in paths)
        call_text.note_secrets(node.attributes, f"{self.command or text}\n{result}")

    def _read(self, result: str) -> None:
        """What it shipped, and how it failed."""
        node, command = self.node, self.command
        attributes, failed = node.attributes, node.outcome == "failed"
        if command:
            attributes |= shipping.by_command(command, result, node.outcome == "success")
        elif node.outcome == "success" and "mcp.method.name" in attributes:
            attributes |= shipping.by_tool(node.name, result)
        given = command or self.arguments
        if isinstance(given, msgspec.Raw):
            self.signature = hash((node.name, bytes(given))) if len(given) else None
        elif given is not None:
            self.signature = hash((node.name, command or as_text(given)))
        # A later record may yet say that a command failed.
        self.last_words = result[-300:] if failed or command else ""
        if failed and node.error_type != "timeout":
            code = attributes.get("process.exit.code")
            runs = (command or code) and result
            if kind := failures.of_command(result, code) if runs else failures.of_text(result):
                attributes[failures.CLASS] = kind

    def waited(self, duration: int, *, inferred: bool = False) -> None:
        """It began by waiting this long for a person. The first word stands."""
        attributes = self.node.attributes
        told = "agentic.wait.duration_ms" in attributes or (inferred and TIMED in attributes)
        if duration > 0 and not told:
            attributes["agentic.wait.duration_ms"] = duration / MILLISECOND
            if inferred:
                attributes["otel_bridge.wait.inferred"] = True

    def began_running(self, time: int) -> None:
        """It was running from this time. Unless it stood in line, a long delay was a prompt."""
        node = self.node
        if self.open and self.turn.cursor - node.start < _DELAY:
            if time - node.start > _DELAY:
                self.waited(time - node.start, inferred=True)
            node.attributes[TIMED] = True

    def judge(
        self,
        outcome: Outcome | None = None,
        *,
        exit_code: int | None = None,
        error_type: str | None = None,
    ) -> None:
        """Say how the call went, if a record other than its result tells. The last word stands.

        It succeeded unless `outcome` says otherwise. A command that exits non-zero has failed,
        unless it was cancelled. A person declining or interrupting is "cancelled", not "failed".
        `error_type` is a short class, never free text; by default nonzero_exit or tool_error.
        """
        node = self.node
        if exit_code is not None:
            node.attributes["process.exit.code"] = exit_code
        if exit_code and outcome != "cancelled":
            outcome = "failed"
        node.outcome, node.error_type = outcome or "success", None
        if outcome == "failed":
            node.error_type = error_type or ("nonzero_exit" if exit_code else "tool_error")
            self.turn.failures += 1
        elif self.last_words:
            node.attributes.pop(failures.CLASS, None)
        if self.lines_added is not None:
            if node.outcome == "cancelled" and self.lines_added:
                node.attributes["agentic.tool.lines_discarded"] = self.lines_added
            if node.outcome == "success":
                node.attributes["agentic.tool.lines_added"] = self.lines_added
            else:
                node.attributes.pop("agentic.tool.lines_added", None)

    def background_done(self, time: int, status: str = "completed") -> bool:
        """End its background work: completed, failed, killed or stopped. False if none ran."""
        if self.ending or not self.background:
            return False
        self.ending = status
        about: Attributes = {"agentic.background.status": status}
        if call_id := self.node.attributes.get("gen_ai.tool.call.id"):
            about["gen_ai.tool.call.id"] = call_id
        self.turn.event("agentic.background_done", time, about)
        self.turn.open_background -= 1
        return True

    def mcp(self, server: str | None, tool: str | None) -> None:
        """Mark it as a call to an MCP server. A name like mcp__server__tool does so by itself."""
        attributes = self.node.attributes
        attributes["mcp.method.name"] = "tools/call"
        if server:
            attributes["agentic.mcp.server"] = server
        if tool:
            attributes["agentic.mcp.tool"] = tool


def count_lines(text: str | None) -> int:
    """The lines in a text that an edit put in, for `lines_added`."""
    return text.count("\n") + (not text.endswith("\n")) if text else 0


def as_text(arguments: object) -> str:
    """Text as it is, and anything else as compact JSON."""
    if isinstance(arguments, str):
        return arguments
    try:
        if isinstance(arguments, msgspec.Raw):
            arguments = msgspec.json.decode(arguments)
        return msgspec.json.encode(arguments).decode()
    except (ValueError, OverflowError, RecursionError):
        return "null"
