"""Tells the session builder what a task's panel showed. Its entries have no ids or durations."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from msgspec import Raw

from otel_bridge.diagnostics import Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import MILLISECOND, Node, Usage
from otel_bridge.readers.builder import ToolCall, Turn
from otel_bridge.readers.decoding import Decoder, holds_usage, part, uncounted
from otel_bridge.readers.session import Session
from otel_bridge.readers.toolbox import argument
from otel_bridge.readers.totals import SINCE, SUM, TAKES_IN_SUMS
from otel_bridge.sources.cline.records import (
    COMPLETION,
    INCLUDING,
    QUESTION,
    TOOLS,
    Block,
    Change,
    Entry,
    Message,
    Request,
    environment,
    finish,
    text_of,
    usage_of,
)

# Cline logs a tool as said, and not asked, if it needed no approval.
_NAMES = {"command": "execute_command", "followup": QUESTION, "use_mcp_server": "use_mcp_tool"}
_NAMES |= {"browser_action_launch": "browser_action", "use_subagents": "use_subagents", "tool": ""}
_FAILURES = {"error", "diff_error", "command_permission_denied"}
_FAILURES |= {"rooignore_error", "clineignore_error"}
_PLANS = ("plan_mode_respond", "plan_mode_response", "plan_completion_result")
_RETRIES = ("api_req_retried", "error_retry")
_OUTPUT = ("command_output", "mcp_server_response", "subtask_result")
# Roo's input has included the cache with every provider since this day, 29 October 2025.
_INCLUDED_SINCE = 1_761_696_000_000
_REQUEST = Decoder(Request)
_RESULT = re.compile(r"(?ms)^\[[a-z_]+\b.{0,2000}?\] Result:")


def json_of(entry: Entry) -> dict[str, Any]:
    return part(Raw((entry.text or "").encode(errors="replace")), dict) or {}


def brief_of(entry: Entry) -> str | None:
    """What a subtask is to do, if the entry starts one."""
    starts = '"newTask"' in (entry.text or "")[:30] and entry.ask == "tool"
    return argument(json_of(entry), "content") if starts else None


class Panel:
    def __init__(
        self,
        session: Session,
        file: LogFile,
        diagnostics: Diagnostics,
        models: list[Change],
        sent: Callable[[], list[Message]],
    ) -> None:
        """`sent` gives the user's messages of the API history, which is read only if need be."""
        self.session, self._file, self._diagnostics = session, file, diagnostics
        self._models, self._sent = models, sent
        self._model: str | None = None
        self._provider: str | None = None
        self._protocol = ""
        self._request: Node | None = None
        self._responding = False
        # The providers whose input has been seen to leave out the cache.
        self._apart: set[str | None] = set()
        # The calls of the last response, also those whose result the panel has shown.
        self._calls: list[ToolCall] = []
        self._failed: set[ToolCall] = set()
        self._output: dict[ToolCall, str] = {}
        self._sums: list[Turn] = []
        self.subtask_sums: list[Turn] = []
        self.subtasks: list[tuple[ToolCall, str]] = []

    def read(self, entries: list[Entry]) -> None:
        seen, first = Counter[str](), entries[0]
        # A file that has lost its opening has no prompt.
        asked = first.say.lower() in ("task", "text", "user_feedback")
        kind, prompt = ("prompt", first.text) if asked else ("background", None)
        self.session.begin(f"cline:{first.ts}", first.ts * MILLISECOND, kind, prompt)
        # What a person types into a subtask is a task like any other.
        self.session.agent = None
        for before, entry in pairwise(entries if asked else [first, *entries]):
            kind = (entry.say or entry.ask).lower()
            key = f"cline:{first.ts}:{entry.ts}:{kind}"
            seen[key] += 1
            if kind in ("deleted_api_reqs", "api_req_deleted"):
                self._add_deleted(entry, before.ts, f"{key}:{seen[key]}")
            else:
                self._take(entry, kind, f"{key}:{seen[key]}", entry.ts * MILLISECOND)
        for turn in self.session.turns:
            turn.run = f"cline:{self.session.id}"
            # A call that a restart cut off never gets its result.
            turn.finished = True if turn is not self.session.latest else None
        for lost in self._sums:
            # After a restore to the very start, only a later request names the folder.
            lost.folder = lost.folder or self.session.folder

    def _add_deleted(self, entry: Entry, since: int, key: str) -> None:
        """Restoring a checkpoint leaves only the sum of the requests that it deletes."""
        if not (usage := self._usage(entry, self._about(entry))):
            return
        own, time, usage.whole_run = self.session, entry.ts * MILLISECOND, True
        lost = Session(own.builder, own.id, own.folder).begin(key, time, "background")
        call = lost.side_call(f"{key}:call", time, time, self._model, usage, self._provider)
        call.attributes[SINCE], lost.run = since, SUM
        if entry.say == "deleted_api_reqs":
            call.attributes[TAKES_IN_SUMS] = True
        lost.end(time)
        self._sums.append(lost)
        if own.turns[-1].node.role == "dispatch":
            self.subtask_sums.append(lost)

    def _take(self, entry: Entry, kind: str, key: str, time: int) -> None:
        turn, text = self.session.turns[-1], entry.text or ""
        if kind == "api_req_started":
            self._begin_request(turn, entry, key, time)
        elif kind in ("text", "reasoning"):
            self._respond(turn, time, text if kind == "text" else None)
        elif kind in _NAMES and not text.startswith('{"tool":"finishTask"'):
            self._tool(turn, entry, kind, key, time)
        elif kind == "completion_result" and entry.say:
            self._respond(turn, time, text, last=True)
            turn.tool_call(key, time, COMPLETION).finish(time)
            turn.end(time, reply=text)
        elif kind in _PLANS:
            self._respond(turn, time, argument(text, "response") or text, last=True)
            turn.end(time)
        elif kind == "user_feedback":
            self._feedback(turn, key, time, text)
        elif kind in _OUTPUT and entry.say and self._calls:
            self._output[self._calls[-1]] = text
            if kind != "command_output" and self._calls[-1].open:
                finish(self._calls[-1], time, text)
        elif kind in _FAILURES and self._calls:
            self._failed.add(self._calls[-1])
        elif kind == "api_req_failed":
            turn.fail(time, text, call=self._request, may_go_on=True)
        elif kind in _RETRIES or (kind == "api_req_retry_delayed" and self._is_repeated(text)):
            turn.event("agentic.api_retry", time)
        elif kind == "resume_task":
            # The task was closed meanwhile, perhaps for days.
            self._calls, self._responding = [], False
        else:
            self._aside(turn, entry, kind, key, time)

    def _is_repeated(self, text: str) -> bool:
        """A request that is marked as failed is followed by another, which counts as the retry."""
        waiting = self._request and self._request.outcome != "failed"
        return bool(waiting) and not text.startswith("Rate limiting")

    def _aside(self, turn: Turn, entry: Entry, kind: str, key: str, time: int) -> None:
        if kind == "condense_context":
            condensed = entry.context_condense
            turn.compaction(
                time, tokens_before=condensed.prev_context_tokens if condensed else None
            )
            node = turn.side_call(key, time, time, self._model, None)
            if condensed and condensed.cost:
                node.attributes["agentic.cost.vendor_usd"] = condensed.cost
        elif kind == "subagent_usage":
            if usage := self._usage(entry, self._about(entry)):
                usage.whole_run = True
                turn.side_call(
                    key, min(turn.last_seen, time), time, self._model, usage, self._provider
                )
        elif kind == "api_req_finished" and self._request:
            self._request.usage = self._usage(entry, self._about(entry)) or self._request.usage
        elif (
            kind != "subagent" and kind not in _OUTPUT and holds_usage((entry.text or "").encode())
        ):
            self._diagnostics.bad(self._file.name, 1, uncounted(kind))
        else:
            self._diagnostics.skip("records that describe no work")

    def _about(self, entry: Entry) -> Request:
        data = (entry.text or "{}").encode()
        return _REQUEST.one(data, self._file.name, 1, self._diagnostics) or Request()

    def _usage(self, entry: Entry, about: Request) -> Usage | None:
        """Whether the input includes the cache depends on the program, its version and provider."""
        cache = about.cache_reads, about.cache_writes
        if about.tokens_in < sum(cache):
            self._apart.add(self._provider)
        # A sum of requests does not repeat their protocol.
        self._protocol = about.api_protocol or self._protocol
        if self._protocol:
            included = self._protocol != "anthropic" or entry.ts >= _INCLUDED_SINCE
        else:
            included = self._provider in {None, *INCLUDING} - self._apart
        return usage_of(about.tokens_in, *cache, about.tokens_out, included)

    def _told(self, entry: Entry) -> list[Block]:
        """What a request told the model, for versions of Roo that leave it out of the entry."""
        sent = self._sent()
        at = bisect_left(sent, entry.ts - 1000, key=lambda message: message.ts)
        near = [one for one in sent[at : at + 3] if one.ts < entry.ts + 60_000]
        best = min(near, key=lambda one: abs(one.ts - entry.ts), default=None)
        return best.blocks if best else []

    def _finish_calls(self, time: int, prose: str, told: list[Block]) -> None:
        """A request opens with the results, in the order of their calls."""
        results = [prose.partition("<environment_details>")[0]]
        if len(self._calls) > 1:
            results = [text_of(block) for block in told if block.type == "tool_result"]
            results = results or _RESULT.split(prose.partition("<environment_details>")[0])[1:]
        for number, call in enumerate(self._calls):
            text = results[number] if len(results) == len(self._calls) else None
            if call.open:
                finish(call, time, text or self._output.get(call), call in self._failed)

    def _begin_request(self, turn: Turn, entry: Entry, key: str, time: int) -> None:
        about = self._about(entry)
        told = [] if "<environment_details>" in about.request else self._told(entry)
        prose = "\n\n".join(map(text_of, told)) or about.request
        self._finish_calls(time, prose, told)
        folder, model = environment(prose)
        turn.move(turn.folder)
        self.session.folder = turn.folder = folder or self.session.folder
        turn.move(folder)
        if info := entry.model_info:
            model, self._provider = info.model_id, info.provider_id
        elif (
            chosen := [one for one in self._models if one.ts <= entry.ts + 1000] or self._models[:1]
        ):
            model, self._provider = chosen[-1].model_id, chosen[-1].model_provider_id
        self._model, self._calls, self._responding = model or self._model, [], True
        turn.note_retry(time)
        node = self._request = turn.model_call(
            key, time, self._model, self._usage(entry, about), start=time, provider=self._provider
        )
        node.estimated, turn.answered = True, False
        if about.cost:
            node.attributes["agentic.cost.vendor_usd"] = about.cost
        if about.cancel_reason == "user_cancelled":
            turn.interrupt(time, node)
        elif about.cancel_reason:
            turn.fail(time, about.streaming_failed_message, call=node, may_go_on=True)

    def _respond(self, turn: Turn, time: int, text: str | None, last: bool = False) -> None:
        """A response is taken to end when its last part began to arrive."""
        if self._responding and (node := self._request):
            if node.outcome == "failed" and node.usage and time > turn.last_seen > node.start:
                # The request was tried again, and worked.
                node.outcome, node.error_type, turn.judged = "success", None, False
                turn.node.outcome, turn.node.error_type = "success", None
                node.attributes.pop("agentic.error.message", None)
            turn.model_call(node.key, time, None, text=text)
            turn.answered = turn.judged
        self._responding &= not last

    def _tool(self, turn: Turn, entry: Entry, kind: str, key: str, time: int) -> None:
        self._respond(turn, time, None, last=True)
        given = {"command": (entry.text or "").removesuffix("REQ_APP")} if kind == "command" else {}
        given = given or json_of(entry) or {"text": entry.text}
        server, tool = argument(given, "serverName"), argument(given, "toolName")
        name = (server and tool) or _NAMES[kind] or str(given.get("tool") or "unknown")
        call = TOOLS.call(turn, key, time, name, given)
        self._calls.append(call)
        if server:
            call.mcp(server, tool)
        if brief := brief_of(entry):
            self.subtasks.append((call, brief))
            # The mode's name has an icon before it.
            mode = (argument(given, "mode") or "").split(" ", 1)[-1]
            call.node.attributes["agentic.tool.subagent_type"] = mode or "subtask"

    def _feedback(self, turn: Turn, key: str, time: int, text: str) -> None:
        if self._calls and self._calls[-1].node.name == QUESTION and self._calls[-1].open:
            self._calls[-1].finish(time, result=text)
            turn.end(time)
        # The next request tells how a call went that the message was typed at.
        self.session.begin(key, time, prompt=text)
        self._responding = False
