"""Tells the session builder what Qwen Code's records say.

A response is logged twice: as telemetry, which has its duration, and then as a message. Failed
requests and the work of subagents are logged in the session's file only as telemetry.
"""

import re
from collections.abc import Iterator, Sequence

from msgspec import Raw

from otel_bridge.diagnostics import COPIES
from otel_bridge.inputs.files import LogFile
from otel_bridge.model import MILLISECOND, Node, Outcome, Task
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.decoding import Decoder, nanoseconds
from otel_bridge.readers.session import Session
from otel_bridge.readers.source import Context
from otel_bridge.readers.tool_call import as_text
from otel_bridge.readers.toolbox import Toolbox, argument
from otel_bridge.readers.waits import FILE_TOOL, WEB_TOOL, Waits
from otel_bridge.sources.qwen.records import Background, Payload, Record, Telemetry

_WAITS = Waits(
    asking=("ask_user_question", "exit_plan_mode"),
    limits=dict.fromkeys(("read_file", "write_file", "edit"), FILE_TOOL)
    | dict.fromkeys(("web_fetch", "web_search"), WEB_TOOL),
)
_TOOLS = Toolbox(
    commands={"run_shell_command": "command"},
    edits={"write_file": "content", "edit": "new_string"},
    skills={"skill": "skill"},
    subagents=dict.fromkeys(("task", "agent"), "subagent_type"),
)
_HOOK_CONTEXT = re.compile(r"(?s)\s*<qwen:user-prompt-submit-context>.*")
_OUTCOMES: dict[str, Outcome] = {"success": "success", "error": "failed", "cancelled": "cancelled"}
_ENDINGS: dict[str, Outcome] = {
    "completed": "success",
    "failed": "failed",
    "cancelled": "cancelled",
}
_EXIT = re.compile(r"^Exit Code: (-?\d{1,10})\nSignal: ", re.M)
# In the id of a request of the main agent.
_OWN = "########"
# The session, the subagent with a random ending, and the number of its request.
_SUBAGENT = re.compile(r"[^#]+#(([^#]+?)(?:-[^#-]+)?)#\d+")


class _Session:
    def __init__(self, builder: SessionBuilder, context: Context) -> None:
        self._diagnostics = context.diagnostics
        self._session = Session(builder)
        # The last response, while only one of its two records has been read, and that one's type.
        self._half: tuple[Node, str] | None = None
        self._calls: list[tuple[str, ToolCall]] = []
        self._delegations: list[tuple[ToolCall, Raw]] = []
        self._subagents: dict[str, Turn] = {}

    def take(self, record: Record) -> None:
        time, payload = nanoseconds(record.timestamp) or 0, record.system_payload or Payload()
        session = self._session
        session.id, session.folder = record.session_id, record.cwd
        session.branch, session.version = record.git_branch, record.version
        if payload.background_task:
            self._reported(payload.background_task)
        if record.is_sidechain:
            self._diagnostics.skip("records of subagents whose calls are in their session's log")
        elif record.type == "user":
            self._user(record, time, payload.display_text)
        elif record.type == "assistant":
            self._message(record, time)
            session.move(record.cwd)
        elif record.type == "tool_result":
            self._result(record, time)
        elif payload.ui_event:
            self._telemetry(record, payload.ui_event, time)
        elif record.subtype == "chat_compression" and payload.info:
            session.compacted(time, payload.info.original_token_count)
        else:
            session.title = payload.custom_title or session.title
            self._diagnostics.skip("records that describe no work")

    def _begin(self, record: Record, time: int, kind: str, prompt: str | None = None) -> Turn:
        self._half = None
        return self._session.begin(f"qwen:turn:{record.uuid}", time, kind, prompt, record.uuid)

    def _user(self, record: Record, time: int, typed: str | None) -> None:
        turn, text = self._session.running, typed or _HOOK_CONTEXT.sub("", record.message.text)
        if not record.subtype:
            self._begin(record, time, "prompt", text)
        elif record.subtype == "cron":
            self._begin(record, time, "background", text)
        elif turn and record.subtype == "mid_turn_user_message":
            turn.steer(time, text)
        else:
            self._diagnostics.skip("messages that are not prompts")

    def _reported(self, work: Background) -> None:
        outcome = _ENDINGS.get(work.status)
        for run in self._subagents.values():
            id = run.parent and run.parent.node.attributes.get("gen_ai.tool.call.id")
            if outcome and id and id == work.tool_use_id and not run.finished:
                # The notice may wait for the main agent, so its time is not the run's end.
                run.end(run.node.end, outcome, error_type="agent_error")
                run.finished = True

    def _message(self, record: Record, time: int) -> None:
        usage = record.usage_metadata.usage() if record.usage_metadata else None
        turn = self._session.running or self._begin(record, time, "background")
        node, kind = self._half or (None, "")
        paired = node and kind == "system" and (not usage or node.usage in (usage, None))
        key = node.key if node and paired else f"qwen:response:{record.uuid}"
        node = turn.model_call(key, time, record.model, usage, text=record.message.text)
        self._half = None if paired else (node, record.type)
        self._session.note_compactions(turn)
        asked = [one.function_call for one in record.message.parts if one.function_call]
        for index, one in enumerate(asked):
            key = f"qwen:tool:{record.uuid}:{index}"
            call = self._call(turn, key, time, one.name, one.args, one.id)
            self._calls.append((one.id or one.name, call))
        if not asked:
            turn.end(time)

    def _call(
        self, turn: Turn, key: str, time: int, name: str, args: Raw, id: str = ""
    ) -> ToolCall:
        call = _TOOLS.call(turn, key, time, name, args, id)
        if name in _TOOLS.subagents:
            self._delegations.append((call, args))
        return call

    def _result(self, record: Record, time: int) -> None:
        for one in filter(None, (one.function_response for one in record.message.parts)):
            found = next(
                (pair for pair in self._calls[::-1] if pair[0] in (one.id, one.name)), None
            )
            if not found:
                self._diagnostics.skip("tool results whose call is not in the log")
                continue
            self._calls.remove(found)
            call, response = found[1], one.response
            text = as_text(response.get("output", response.get("error", response)))
            outcome = _OUTCOMES.get(
                record.tool_call_result.status if record.tool_call_result else ""
            )
            if text.startswith("[Operation Cancelled]"):
                outcome = "cancelled"
            codes = _EXIT.findall(text) if call.command else []
            call.finish(
                time,
                outcome or ("failed" if "error" in response else "success"),
                result=text,
                exit_code=int(codes[-1]) if codes else None,
            )
            if outcome == "cancelled" and not call.turn.open_calls:
                call.turn.end(time, "cancelled", may_go_on=True)

    def _telemetry(self, record: Record, event: Telemetry, time: int) -> None:
        start, kind = time - int(event.duration_ms * MILLISECOND), event.name.rpartition(".")[2]
        agent = _SUBAGENT.fullmatch(event.prompt_id)
        run = (
            self._subagent(record, agent[1], event.subagent_name or agent[2], start)
            if agent
            else None
        )
        if kind in ("api_response", "api_error"):
            self._request(record, event, run, start, time)
        elif (kind, event.outcome) == ("request_lifecycle", "cancelled") and _OWN in event.prompt:
            if turn := self._session.running:
                turn.end(time, "cancelled", may_go_on=True)
        elif kind == "tool_call" and run:
            key, name = f"qwen:tool:{record.uuid}", event.function_name or ""
            outcome = "cancelled" if event.decision == "reject" else _OUTCOMES.get(event.status)
            self._call(run, key, start, name, event.function_args).finish(time, outcome)
        else:
            self._diagnostics.skip(
                COPIES if kind == "tool_call" else "records that describe no work"
            )

    def _request(
        self, record: Record, event: Telemetry, run: Turn | None, start: int, time: int
    ) -> None:
        usage = event.usage()
        if (
            not run
            and self._half
            and self._half[1] == "assistant"
            and self._half[0].usage == usage
            and usage
        ):
            self._half = None
            self._diagnostics.skip(COPIES)
            return
        turn = run or self._session.running or self._begin(record, start, "background")
        if not run:
            turn.note_retry(start)
        key = f"qwen:response:{record.uuid}"
        node = turn.model_call(key, time, event.model, usage, start=start, id=event.response_id)
        failed = event.name.endswith("api_error")
        if not run:
            self._half = None if failed else (node, record.type)
        cause = event.error_message or ""
        if failed and "abort" in cause.lower():
            turn.interrupt(time, node)
        elif failed:
            # Nothing says whether it will be tried again.
            turn.fail(time, cause, event.status_code, call=node, may_go_on=True)

    def _subagent(self, record: Record, id: str, name: str, time: int) -> Turn:
        if known := self._subagents.get(id):
            return known
        inner = self._session.subagent(name, id)
        run = self._subagents[id] = inner.begin(f"qwen:agent:{record.uuid}", time)
        # No id ties it to its call, so it goes under the first that asked for its kind.
        for call, given in self._delegations:
            fits = (argument(given, "subagent_type") or name).lower() == name.lower()
            if fits and not call.node.children and (call.open or call.turn is self._session.latest):
                run.attach(call)
                run.node.attributes["input.value"] = argument(given, "prompt") or ""
                run.node.attributes["agentic.dispatch.description"] = (
                    argument(given, "description") or ""
                )
                if not call.open:
                    # It runs in the background, and earlier versions do not log its end.
                    run.node.attributes["agentic.dispatch.background"] = True
                    run.finished = False
                break
        return run


def _skips(record: Record) -> str | None:
    # A slash command's record repeats what it showed, such as the session's totals.
    known = record.type in ("user", "assistant", "tool_result") or record.subtype == "slash_command"
    event = record.system_payload and record.system_payload.ui_event
    if event and event.name.endswith(("api_response", "api_error", "tool_call")):
        return None
    return None if known else (event and event.name) or record.subtype or record.type


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    builder, decoder = SessionBuilder(context, "qwen", waits=_WAITS), Decoder(Record, skips=_skips)
    session = _Session(builder, context)
    seen: set[str] = set()
    for file in files:
        for record in decoder.records(file, context.diagnostics):
            if record.uuid in seen:
                context.diagnostics.skip(COPIES)
            else:
                seen.add(record.uuid)
                session.take(record)
    return builder.tasks()
