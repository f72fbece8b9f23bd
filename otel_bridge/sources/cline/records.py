"""The fields that are used of Cline's and Roo's files, and what their prose tells."""

import re
import shlex
from typing import Any

from msgspec import Raw, Struct, field

from otel_bridge.model import Outcome, Usage
from otel_bridge.readers.builder import ToolCall
from otel_bridge.readers.decoding import ABSENT, Count, Dollars, Milliseconds
from otel_bridge.readers.toolbox import Toolbox
from otel_bridge.readers.usage import cache_included

TOOLS = Toolbox(
    commands={"execute_command": "command"},
    edits={"write_to_file": "content", "editor": "new_text"},
    patches=(
        *("newFileCreated", "editedExistingFile", "appliedDiff"),
        *("replace_in_file", "apply_diff", "apply_patch"),
    ),
    skills={"use_skill": "skill_name", "useSkill": "path", "skill": "skill", "skills": "skill"},
)
COMPLETION, QUESTION, RUN = "attempt_completion", "ask_followup_question", "run_commands"
# With these providers Cline passes on an input that includes the cache.
INCLUDING = (
    *("openai", "openai-codex", "litellm", "requesty", "xai", "zai"),
    *("qwen", "doubao", "fireworks", "lmstudio"),
)
_EXIT = re.compile(r"(?i)exit(?:ed with)? code:? (-?\d{1,10})")
_DENIED = re.compile(
    r'The user denied this|(?:denied|rejected) by (?:the )?user|^{"status":"denied"'
)
_FAILED = re.compile(
    r'(?s:.{0,55})The tool execution failed|{"status":"error"|Error:\n|Unable to apply diff'
    r"|Working directory '.*' does not exist|Command executed in .*Process terminated by signal"
)
_FOLDER = re.compile(r"# Current Work(?:space|ing) Directory \((.+)\) Files")
_MODEL = re.compile(r"<model>([^<\s]{1,200})</model>")


class ModelInfo(Struct, rename="camel"):
    model_id: str | None = None
    provider_id: str | None = None
    # A session has these names for them.
    id: str | None = None
    provider: str | None = None


class Condensed(Struct, rename="camel"):
    cost: Dollars = 0
    prev_context_tokens: Count | None = None


class Entry(Struct, rename="camel"):
    """What the panel shows, from ui_messages.json."""

    ts: Milliseconds
    type: str
    say: str = ""
    ask: str = ""
    text: str | None = None
    model_info: ModelInfo | None = None
    context_condense: Condensed | None = None


class Request(Struct, rename="camel"):
    request: str = ""
    api_protocol: str = ""
    tokens_in: Count = 0
    tokens_out: Count = 0
    cache_writes: Count = 0
    cache_reads: Count = 0
    cost: Dollars = 0
    cancel_reason: str = ""
    streaming_failed_message: str = ""


class Tokens(Struct):
    prompt: Count = 0
    completion: Count = 0
    cached: Count = 0


class Metrics(Struct, rename="camel"):
    input_tokens: Count = 0
    output_tokens: Count = 0
    cache_read_tokens: Count = 0
    cache_write_tokens: Count = 0
    cost: Dollars = 0
    # A task folder has these instead.
    tokens: Tokens | None = None


class Block(Struct):
    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: Raw = ABSENT
    tool_use_id: str = ""
    content: Any = None
    is_error: bool = False


class Origin(Struct, rename="camel"):
    """Either of these marks a message that Cline wrote itself."""

    kind: str = ""
    display_role: str = ""


class Message(Struct, rename="camel"):
    """What was sent to the model or came from it."""

    role: str = ""
    id: str = ""
    ts: Milliseconds = 0
    content: str | list[Block] = ""
    model_info: ModelInfo | None = None
    metrics: Metrics | None = None
    metadata: Origin | None = None

    @property
    def blocks(self) -> list[Block]:
        return [Block("text", self.content)] if isinstance(self.content, str) else self.content


class Messages(Struct, rename="camel"):
    agent: str = "lead"
    session_id: str | None = None
    messages: list[Message] = []


class About(Struct):
    title: str | None = None


class Manifest(Struct):
    cwd: str | None = None
    status: str = ""
    metadata: About = field(default_factory=About)


class Change(Struct):
    ts: Milliseconds = 0
    model_id: str | None = None
    model_provider_id: str | None = None
    cline_version: str | None = None


class TaskMetadata(Struct):
    model_usage: list[Change] = []
    environment_history: list[Change] = []


class HistoryItem(Struct, rename="camel"):
    parent_task_id: str | None = None
    workspace: str | None = None


def usage_of(given: int, read: int, written: int, made: int, included: bool) -> Usage | None:
    """An input that is smaller than the cache cannot include it, whoever logged it."""
    make = cache_included if included and given >= read + written else Usage
    return make(given, read, written, made) if given or read or written or made else None


def text_of(block: Block) -> str:
    parts = block.content if isinstance(block.content, list) else [block.content]
    texts = (
        one.get("text") or one.get("error") or one.get("result") if isinstance(one, dict) else one
        for one in (block.text, *parts)
    )
    return "\n".join(text for text in texts if text and isinstance(text, str))


def command_line(given: object, depth: int = 3) -> str:
    """What run_commands ran. It takes lines and programs with arguments, alone or in a list."""
    if isinstance(given, list) and depth:
        return "\n".join(command_line(one, depth - 1) for one in given)
    if isinstance(given, dict) and depth:
        inner = given.get("commands") or given.get("command") or given.get("cmd")
        words = given.get("args")
        if isinstance(words, list) and words:
            return shlex.join(map(str, [inner, *words]))
        return command_line(inner, depth - 1)
    return given if isinstance(given, str) else ""


def environment(prose: str) -> tuple[str | None, str | None]:
    """The working folder and the model, which are told to the model at the end of a request."""
    _, found, details = prose.rpartition("<environment_details>")
    folder, model = (pattern.search(details if found else "") for pattern in (_FOLDER, _MODEL))
    return folder and folder[1], model and model[1]


def finish(call: ToolCall, time: int, text: str | None, failed: bool = False) -> None:
    """Only the opening of what the model is told says how a call went."""
    opening = re.sub(r"(?s)\A\[.*?\] Result:", "", text or "")[:400].lstrip()
    # That of a session's command is its output, unless it has failed.
    output = call.node.name == RUN and not failed
    code = _EXIT.search(opening.partition("Output:")[0]) if call.command and not output else None
    outcome: Outcome = "failed" if failed or (not output and _FAILED.match(opening)) else "success"
    if _DENIED.search(opening[:120]):
        outcome = "cancelled"
    call.finish(time, outcome, result=text, exit_code=int(code[1]) if code else None)
