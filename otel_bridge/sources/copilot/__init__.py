"""The events that GitHub Copilot CLI keeps for each session, and its store of their tokens."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source, deferred

_TYPES = ("session.start", "session.resume", "user.message", "assistant.turn_start")


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    folders = [Path(env.get("COPILOT_HOME") or home / ".copilot")]
    # Earlier versions followed these.
    folders += [
        Path(env[n], ".copilot") for n in ("XDG_STATE_HOME", "XDG_CONFIG_HOME") if env.get(n)
    ]
    return [folder / name for folder in folders for name in ("session-state", "session-store.db")]


def recognise(head: Head) -> Label | None:
    if head.data.startswith(b"SQLite format 3"):
        from otel_bridge.sources.copilot.reader import label_store

        return label_store(head)
    for record in head.records:
        if str(record.raw("type")).lower() in _TYPES and all(
            name in record for name in ("data", "id", "timestamp")
        ):
            return Label((str(record.nested("data").raw("sessionId") or head.file.path),))
    return None


SOURCE = Source(
    name="copilot",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    tracks_files=True,
    records=("tools", "subagents", "mcp_servers", "skills"),
)
