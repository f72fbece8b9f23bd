"""Cursor: its own agent transcripts, and the telemetry that hooks write."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.readers.source import Source, deferred
from otel_bridge.sources.cursor.labels import recognise


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    hooks = Path(env.get("CURSOR_TELEMETRY_DIR") or home / ".cursor/logs/telemetry")
    return [hooks, home / ".cursor/projects"]


SOURCE = Source(
    name="cursor",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    version="2",
    records=("tools", "subagents", "mcp_servers"),
    skipped_folders=("agent-tools",),
)
