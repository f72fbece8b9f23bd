"""Which agent session wrote an audit record, so that a dispatch can be tied to its transcript."""

import os
import re

from otel_bridge.audit.schema import Values
from otel_bridge.model import Attributes

_FIELDS = ("session_id", "transcript_path")
# The variables in which each agent names its session, and its transcript, to its commands or hooks.
VARIABLES = (
    ("CLAUDE_CODE_SESSION_ID", ""),
    ("CODEX_THREAD_ID", ""),
    ("COPILOT_AGENT_SESSION_ID", ""),
    ("CURSOR_CONVERSATION_ID", "CURSOR_TRANSCRIPT_PATH"),
    ("GEMINI_SESSION_ID", ""),
    ("PI_SESSION_ID", "PI_SESSION_FILE"),
    ("QWEN_CODE_SESSION_ID", ""),
)
# The first that fits gives the id. A name that holds none could be anything, and stays private.
_IDS = (
    r"/agent-([\w-]+)\.[^/]*$",
    r"([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})(?:/?[^/]*)$",
    r"/([\w-]*\d[\w-]*)\.[^/]*$",
)


def with_session(values: Values) -> Values:
    """Add the session that the environment names, unless the record names one itself."""
    found = [
        {field: text for field, name in pairs if (text := os.environ.get(name, "").strip())}
        for pairs in (zip(_FIELDS, names, strict=True) for names in VARIABLES)
    ]
    agents = list(filter(None, found))
    # An agent that another one started has the variables of both, and nothing says which is which.
    return values | agents[0] if len(agents) == 1 and not values.keys() & _FIELDS else values


def _transcript_id(path: str) -> str | None:
    path = "/" + path.replace("\\", "/")[-300:]
    # The file's own name comes first, as its folder may be named after another session.
    for part in path[path.rindex("/") :], path:
        for pattern in _IDS:
            if match := re.search(pattern, part):
                return match[1]
    return None


def session_attributes(values: Values) -> Attributes:
    path = values.get("transcript_path")
    found = {
        "agentic.dispatch.session_id": values.get("session_id"),
        "agentic.dispatch.transcript_path": path,
        "agentic.dispatch.transcript_id": path and _transcript_id(path),
    }
    return {name: text for name, text in found.items() if text}
