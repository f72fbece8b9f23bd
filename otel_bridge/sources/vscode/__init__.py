"""VS Code's Copilot Chat: sessions and their exports, transcripts, debug logs and span store."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source, deferred
from otel_bridge.sources.editors import VS_CODE, user_folders

Form = Literal["document", "changes", "transcript", "debug", "spans"]
_STORES = (
    "workspaceStorage",
    "globalStorage/emptyWindowChatSessions",
    "globalStorage/transferredChatSessions",
    "globalStorage/github.copilot-chat/transcripts",
    "globalStorage/github.copilot-chat/debug-logs",
    "globalStorage/github.copilot-chat/agent-traces.db",
)
_label = deferred(__name__, "reader.label")


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    return [user / store for user in user_folders(VS_CODE, home, env) for store in _STORES]


def form_of(head: Head) -> Form | None:
    if head.data.startswith(b"SQLite format 3"):
        return "spans"
    # The text is searched, as a document does not parse while it is being rewritten.
    if re.match(r'(?i)\s*\{\s*"kind":\s*0,\s*"v":\s*\{', head.text):
        return "changes" if re.search(r'(?i)"(?:creationDate|requests)"', head.text) else None
    if re.match(r'(?is)\s*\{\s*(?="(?:version|re\w+erUsername)").*"responderUsername":', head.text):
        return "document"
    for record in head.records:
        if "vscodeVersion" in record.nested("data"):
            return "transcript"
        if all(name in record for name in ("ts", "sid", "spanId", "attrs")):
            return "debug"
        if "responderUsername" in record and "requests" in record:
            return "document"
        if "responderUsername" in record.nested("v") or _first(record.raw("k")) == "requests":
            return "changes"
        # Its opening may be damaged.
        if "parentId" in record and re.search(r"copilot-chat[/\\]transcripts", head.file.path):
            return "transcript"
    return None


def _first(path: object) -> object:
    return path[0] if isinstance(path, list) and path else None


def recognise(head: Head) -> Label | None:
    form = form_of(head)
    return _label(head, form) if form else None


SOURCE = Source(
    name="vscode",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    tracks_files=True,
    rewrites=True,
    records=("tools", "subagents", "mcp_servers"),
    # Other extensions keep their data there too, and edits keep copies of the project's files.
    skipped_paths=r"/(?:Code[^/]*|VSCodium|code-server|data|user-data)/User/workspaceStorage/[^/]+/"
    r"(?!chatSessions(?:$|/)|GitHub\.copilot-chat(?:$|/(?:transcripts|debug-logs)(?:$|/)))",
)
