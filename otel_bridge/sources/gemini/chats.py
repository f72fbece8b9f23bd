"""A chat's messages, each once, however often its files repeat, patch or drop them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Raw, Struct, field

from otel_bridge.diagnostics import COPIES, Diagnostics
from otel_bridge.inputs.files import LogFile
from otel_bridge.readers.decoding import ABSENT, Count, Decoder, Timestamp, respell

_FOLDER = re.compile(r"(?:Workspace Directories:\*\*\s+- |working in the directory: )(.+)")


class Tokens(Struct):
    input: Count = 0
    cached: Count = 0
    tool: Count = 0
    output: Count = 0
    thoughts: Count = 0


class Tool(Struct, rename="camel"):
    id: str
    name: str = ""
    display_name: str = ""
    args: Raw = ABSENT
    result: Any = None
    status: str = ""
    timestamp: Timestamp | None = None
    agent_id: str | None = None

    def __post_init__(self) -> None:
        respell(self, "status")


class Record(Struct, rename="camel"):
    """A header, a message, a change to either, or an older version's whole document."""

    session_id: str = ""
    start_time: Timestamp | None = None
    kind: str = ""
    summary: str | None = None
    directories: list[str] = []
    messages: list["Record"] = []

    id: str = ""
    type: str = ""
    timestamp: Timestamp | None = None
    content: Any = None
    display_content: Any = None
    model: str | None = None
    tokens: Tokens | None = None
    tool_calls: list[Tool] = []

    set: "Record | None" = field(default=None, name="$set")
    patch: dict[str, Any] | None = field(default=None, name="$patch")
    rewind_to: str = field(default="", name="$rewindTo")

    def __post_init__(self) -> None:
        respell(self, "type")


class Chat(Struct):
    header: Record
    folder: str | None = None
    # In order of first appearance. Those that a rewind took back stay, as they were paid for.
    messages: dict[str, Record] = {}


def text_of(content: Any) -> str:
    """The text of a string, a part or a list of parts, without the model's thoughts."""
    parts = content if isinstance(content, list) else [content]
    texts = (
        one.get("text") if isinstance(one, dict) and not one.get("thought") else one
        for one in parts
    )
    return "".join(text for text in texts if isinstance(text, str))


def _skips(record: Record) -> str | None:
    if record.id:
        return None if record.type in ("user", "gemini") else record.type or "unknown"
    known = record.session_id or record.set or record.patch is not None or record.rewind_to
    return None if known else record.type or "unknown"


def read_chats(files: Sequence[LogFile], diagnostics: Diagnostics) -> list[Chat]:
    # Resuming an older document copies it to a file of lines, with the same session and start.
    chats: dict[object, Chat] = {}
    decoder = Decoder(Record, skips=_skips)
    for file in files:
        chat = chats[file] = Chat(Record())
        # The messages since the last `$set`, which follows each message that was really sent.
        unconfirmed: list[str] = []
        # The messages since the log was last brought into line with the model's history.
        fresh: list[str] = []
        for line, record in decoder.numbered(file, diagnostics):
            if record.session_id and not record.id:
                chat = chats.setdefault((record.session_id, record.start_time), Chat(record))
                chat.folder = chat.folder or next(iter(record.directories), None)
            elif record.set:
                unconfirmed.clear()
                chat.header.summary = record.set.summary or chat.header.summary
            elif record.patch is not None:
                _drop_retold(chat, unconfirmed, diagnostics)
            elif not record.id and not record.rewind_to:
                diagnostics.skip("records of unknown types")
            for message in [record] if record.id else (record.set or record).messages:
                if not (message.id and message.timestamp):
                    diagnostics.bad(file.name, line, "a message has no id or no timestamp")
                elif _add(chat, message, diagnostics):
                    unconfirmed.append(message.id)
                    fresh.append(message.id)
            if record.set:
                _drop_retold(chat, unconfirmed, diagnostics)
            if record.set and record.set.messages:
                kept = {message.id for message in record.set.messages}
                _drop_rewritten(chat, fresh, chat.messages.keys() - kept, diagnostics)
            elif record.patch and isinstance(removed := record.patch.get("removeIds"), list):
                _drop_rewritten(chat, fresh, set(map(str, removed)), diagnostics)
        chat.folder = chat.folder or _project_root(file)
    return [chat for chat in chats.values() if chat.messages]


def _add(chat: Chat, message: Record, diagnostics: Diagnostics) -> bool:
    """True if it is new. A later copy adds tokens and tools; its other text may be shortened."""
    if known := chat.messages.get(message.id):
        diagnostics.skip(COPIES)
        known.tokens = known.tokens or message.tokens
        done = {tool.id: tool for tool in known.tool_calls if tool.result is not None}
        tools = {tool.id: tool for tool in (*known.tool_calls, *message.tool_calls)}
        known.tool_calls = list((tools | done).values())
        return False
    if message.type == "user" and (text := text_of(message.content)).startswith(
        "<session_context>"
    ):
        if not chat.folder and (found := _FOLDER.search(text)):
            chat.folder = found[1].strip()
        return False
    chat.messages[message.id] = message
    return True


def _drop_retold(chat: Chat, ids: list[str], diagnostics: Diagnostics) -> None:
    """Compaction writes the prompts that it keeps again, under new ids, with no tokens near."""
    if not any(chat.messages[id].tokens for id in ids):
        for id in ids:
            if chat.messages[id].type == "user":
                del chat.messages[id]
                diagnostics.skip(COPIES)
    ids.clear()


def _drop_rewritten(
    chat: Chat, fresh: list[str], removed: set[str], diagnostics: Diagnostics
) -> None:
    """To shorten old tool output, the whole history is logged anew, and the originals removed.

    Each copy is logged like a message that was really sent, but a copied reply names no model.
    """
    messages = chat.messages
    copies = [messages[id] for id in fresh if id in messages and id not in removed]
    fresh.clear()
    last = next((one for one in reversed(messages.values()) if one.model or one.tokens), None)
    if last and last.id in removed and any(one.type == "gemini" for one in copies):
        for one in copies:
            if one.type == "user":
                del messages[one.id]
                diagnostics.skip(COPIES)


def _project_root(file: LogFile) -> str | None:
    """Versions that do not log their working folder may note it beside the chats."""
    with suppress(OSError, UnicodeError):
        return (Path(file.path).parent.parent / ".project_root").read_text("utf-8").strip()
    return None
