"""Gemini CLI's chats: JSON Lines, or the one JSON document that older versions rewrite."""

import re
from collections.abc import Mapping
from pathlib import Path

from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    # The variable stands for the home folder, not for .gemini.
    base = Path(env.get("GEMINI_CLI_HOME") or home)
    # The macOS sandbox lets it write only to the second.
    return [base / ".gemini/tmp", base / ".cache/.gemini/tmp"]


def recognise(head: Head) -> Label | None:
    # The text is searched, as a document does not parse while it is being rewritten.
    header = re.match(r'\s*\{\s*"sessionId":\s*"([^"]+)",\s*"projectHash"', head.text)
    sessions = [header[1]] if header else []
    if not header:
        headers = (one for one in head.records if "projectHash" in one and "sessionId" in one)
        sessions = [str(one.raw("sessionId")) for one in headers if "startTime" in one]
        if not sessions and not any(one.word("type") == "gemini" for one in head.records):
            return None
    # Early versions of Qwen Code wrote the same document.
    if re.search(r'"type":\s*"qwen"', head.text):
        return None
    # A subagent's chat lies in a folder that is named after the session which started it.
    folder = Path(head.file.path).parent
    parent = [folder.name] if re.search(r'"kind":\s*"subagent"', head.text) else []
    return Label((*sessions, *(name for name in parent if name != "chats"), head.file.path))


SOURCE = Source(
    name="gemini",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    records=("tools", "subagents", "mcp_servers", "skills"),
    skipped_folders=("tool-outputs",),
)
