"""The sessions of pi, in all three versions of their format."""

import re
from collections.abc import Mapping
from pathlib import Path

from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    sessions = Path(env.get("PI_CODING_AGENT_DIR") or home / ".pi/agent", "sessions")
    chosen = env.get("PI_CODING_AGENT_SESSION_DIR")
    return [place.expanduser() for place in (sessions, *([Path(chosen)] if chosen else []))]


def session_of(path: str) -> str:
    """The id in a session file's name. A fork names its original only by its path."""
    return re.sub(r"(?s)^.*[/\\](?:[^/\\_]*_)?|\.jsonl[^/\\]*$", "", path)


def recognise(head: Head) -> Label | None:
    for record in head.records:
        kind = record.raw("type")
        if kind == "session" and all(name in record for name in ("id", "timestamp", "cwd")):
            original = record.raw("parentSession") or record.raw("branchedFrom")
            own = str(record.raw("id"))
            return Label((own, session_of(str(original))) if original else (own,))
        # The header may be damaged.
        if kind == "message" and all(
            name in record.nested("message") for name in ("api", "stopReason")
        ):
            return Label((session_of(head.file.path),))
    return None


SOURCE = Source(
    name="pi",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    records=("tools", "subagents", "api_retries"),
)
