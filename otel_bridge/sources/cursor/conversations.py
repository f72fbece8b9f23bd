"""Makes tasks of transcripts, which have no ids, results or tokens, and times only to the minute.

Cursor writes a transcript anew when a prompt is edited, so a prompt's place is too poor a key.
Its words could be guessed from their hash, so its minute stands for it. Each line is taken to
follow the one before by a millisecond.
"""

import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple

from otel_bridge.diagnostics import COPIES, NO_CLOCK
from otel_bridge.inputs.fields import Fields
from otel_bridge.model import DAY, MILLISECOND, UNDATED, Attributes, Task
from otel_bridge.readers.builder import SessionBuilder, ToolCall, Turn
from otel_bridge.readers.source import Context
from otel_bridge.readers.tool_call import as_text
from otel_bridge.sources.cursor.calls import CANCELLED
from otel_bridge.sources.cursor.transcript import Exchange, Transcript, digest, objects, query_of

NO_TIMES = f"A Cursor transcript has no tokens, and no times but a prompt's minute. {NO_CLOCK}"

_FOLDER_FIELDS = ("path", "working_directory", "target_directory")


class _Spawn(NamedTuple):
    call: ToolCall
    given: Fields
    # The id of the conversation at the top of the tree.
    top: str


def _folder(path: str, project: str) -> str | None:
    """The part of a path that the project's name was made from, which cannot be read backwards."""
    parts = re.split(r"(?<=.)(?=[/\\])", path[:1000])
    for count in range(len(parts), 0, -1):
        folder = "".join(parts[:count])
        if re.sub(r"[^a-z0-9]+", "-", folder.lower()).strip("-") == project.lower():
            return folder
    return None


def _end(turn: Turn, end: Fields, time: int) -> None:
    status, error = end.word("status"), as_text(end.raw("error") or "")
    if status == "aborted" or CANCELLED.fullmatch(error):
        turn.interrupt(time)
    elif status == "error":
        about: Attributes = {"error.type": "api_error", "agentic.error.message": error}
        turn.event("agentic.api_error", time, about)
        turn.end(time, "failed", error_type="api_error")
    else:
        turn.end(time, "success" if status == "success" else "unknown")


class Conversations:
    def __init__(self, transcripts: list[Transcript], context: Context) -> None:
        self._builder = SessionBuilder(context, "cursor", clock=False)
        self._diagnostics = context.diagnostics
        self._seen: Counter[str] = Counter()
        self._former = context.other_keys
        self._spawns: deque[_Spawn] = deque()
        self._folders: dict[str, str] = {}
        self._todos: dict[str, dict[str | None, tuple[str | None, str | None]]] = {}
        transcripts = [one for one in transcripts if one.exchanges]
        names = {one.opening: one.place.id for one in transcripts if one.place.id}
        for one in sorted(transcripts, key=lambda one: one.opening):
            if one.opening not in names:
                names[one.opening] = self._counted(one.outline).replace(":", "-")
        # A subagent's transcript may also stand among the conversations.
        self._parents = {one.place.id: one.place.parent for one in transcripts if one.place.parent}
        self._named = {one.place.id for one in transcripts}
        self._by_id: dict[str, Transcript] = {}
        for one in sorted(transcripts, key=lambda one: (-one.size, not one.place.project)):
            name = one.place.id or names[one.opening]
            if self._by_id.setdefault(name, one) is not one:
                self._diagnostics.skip(COPIES, one.size)

    def tasks(self) -> Iterator[Task]:
        # Each prompt to a subagent is a run of it, which waits for the call that gave the prompt.
        waiting: dict[Exchange, str] = {}
        for name, transcript in sorted(self._by_id.items()):
            self._diagnostics.remark(NO_TIMES)
            if name in self._parents:
                waiting |= dict.fromkeys(transcript.exchanges, name)
            else:
                self._conversation(name, transcript)
        self._subagents(waiting)
        return self._builder.tasks()

    def _counted(self, key: str) -> str:
        """Tell apart records that look the same."""
        self._seen[key] += 1
        return f"{key}:{self._seen[key]}"

    def _key(self, key: str, former: str) -> str:
        """`former` is the key that release 0.2 made, from a hash of the record's text."""
        key = self._counted(key)
        self._former[key] = (self._counted(former),)
        return key

    def _turn_key(self, name: str, exchange: Exchange) -> str:
        former = name if name in self._named else self._by_id[name].opening
        return self._key(
            f"cursor:turn:{name}:{exchange.time}",
            f"cursor:prompt:{former}:{digest(exchange.prompt)}",
        )

    def _conversation(self, name: str, transcript: Transcript) -> None:
        turn, time = None, UNDATED
        for number, exchange in enumerate(transcript.exchanges, 1):
            turn = self._builder.turn(
                self._turn_key(name, exchange),
                max(time, exchange.time or 0),
                after=turn,
                id=f"{name}:{number}",
                kind="prompt" if exchange.prompt else "background",
                prompt=query_of(exchange.prompt),
                session=name,
            )
            self._fill(turn, exchange, name, name)
            time = turn.node.end + MILLISECOND

    def _subagents(self, waiting: dict[Exchange, str]) -> None:
        """Only the prompt links a subagent to its call. Failing that, their order is the guess."""
        unmatched: deque[_Spawn] = deque()
        prompts = {exchange: query_of(exchange.prompt) for exchange in waiting}
        while self._spawns or unmatched:
            guessed = not self._spawns
            spawn = (self._spawns or unmatched).popleft()
            brief, resumed = spawn.given.text("prompt"), spawn.given.text("resume")
            own = [one for one, name in waiting.items() if self._parents[name] == spawn.top]
            own.sort(key=lambda one: waiting[one] != resumed)
            exchange = next((one for one in own if guessed or prompts[one] == brief), None)
            if exchange:
                run = self._subagent(exchange, waiting.pop(exchange), spawn)
                if guessed:
                    run.node.attributes["otel_bridge.children.inferred"] = True
                    spawn.call.turn.finished = False
            elif guessed:
                spawn.call.turn.finished = False  # Its subagent's file may yet come.
            else:
                unmatched.append(spawn)
        for exchange, name in waiting.items():
            self._subagent(exchange, name, None)

    def _subagent(self, exchange: Exchange, name: str, spawn: _Spawn | None) -> Turn:
        top, time = self._parents[name], exchange.time or UNDATED
        if spawn:
            # A date under an undated prompt would make a task that lasts for decades.
            called = spawn.call.node.start
            time = max(called, time) if called > UNDATED + DAY else called
        run = self._builder.subagent(
            self._turn_key(name, exchange),
            time,
            (spawn and spawn.given.text("subagent_type")) or "subagent",
            id=name,
            prompt=query_of(exchange.prompt),
            description=spawn.given.text("description") if spawn else None,
            session=top,
        )
        run.passed = exchange is not self._by_id[name].exchanges[-1]
        self._fill(run, exchange, name, top)
        if spawn:
            run.attach(spawn.call)
            run.finished = run.judged or run.passed
            spawn.call.background = spawn.given.raw("run_in_background") is True
        return run

    def _fill(self, turn: Turn, exchange: Exchange, name: str, top: str) -> None:
        # Hooks log the same conversation with real times and failures, so they are preferred.
        turn.run, turn.stand_in = f"cursor:{top}", True
        time = turn.node.start
        for response in exchange.responses:
            (former,), time = self._former[turn.node.key], time + MILLISECOND
            key = self._key(f"{turn.node.key}:{response.tool_names}", f"{former}:{response.digest}")
            turn.model_call(key, time, None, text=response.text.replace("[REDACTED]", "").strip())
            for number, block in enumerate(response.tools):
                own, former = f"{key}:tool:{number}", f"{self._former[key][0]}:tool:{number}"
                self._former |= {own: (former,), f"stage:{own}": (f"stage:{former}",)}
                call = self._tool(turn, own, time, block, name, top)
                time += MILLISECOND
                call.finish(time, "unknown")
        turn.folder = self._folders.get(top)
        # Cursor drops a turn's end when it writes the file anew. A last answer then stands for it.
        if exchange.end:
            _end(turn, exchange.end, time)
        elif not turn.answered:
            turn.node.outcome, turn.node.incomplete = "unknown", True

    def _tool(
        self, turn: Turn, key: str, time: int, block: Fields, name: str, top: str
    ) -> ToolCall:
        tool, given = block.text("name"), block.nested("input")
        command = given.text("command") if tool == "Shell" else None
        call = turn.tool_call(key, time, tool, arguments=block.raw("input"), command=command)
        if tool in ("Task", "Subagent"):
            self._spawns.append(_Spawn(call, given, top))
        elif tool in ("CallMcpTool", "CallDynamicTool"):
            call.mcp(given.text("server") or given.text("namespace"), given.text("toolName"))
        elif tool == "TodoWrite":
            turn.stages.todo(*self._in_progress(name, given), key, time + MILLISECOND)
        project = self._by_id[name].place.project
        for path in filter(None, map(given.text, _FOLDER_FIELDS)):
            if project and top not in self._folders and (folder := _folder(path, project)):
                self._folders[top] = folder
        return call

    def _in_progress(self, name: str, given: Fields) -> tuple[int | None, str | None]:
        """The number and title of the to-do item that is worked on, after this change."""
        todos = self._todos[name] = self._todos.get(name, {}) if given.raw("merge") else {}
        for item in objects(given.raw("todos")):
            # A change may leave the title out.
            title = item.text("content") or todos.get(item.text("id"), (None,))[0]
            todos[item.text("id")] = title, item.word("status")
        for number, (title, status) in enumerate(todos.values(), 1):
            if status == "in_progress":
                return number, title
        return None, None
