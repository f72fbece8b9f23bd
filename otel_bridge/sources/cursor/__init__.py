"""Cursor: its own agent transcripts, and the telemetry that hooks write."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Source
from otel_bridge.sources.cursor.labels import recognise


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    hooks = Path(env.get("CURSOR_TELEMETRY_DIR") or home / ".cursor/logs/telemetry")
    return [hooks, home / ".cursor/projects"]


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.cursor import reader

    return reader.read(files, context)


SOURCE = Source(
    name="cursor",
    usual_places=usual_places,
    recognise=recognise,
    read=read,
    records=("tools", "subagents", "mcp_servers"),
    skipped_folders=("agent-tools",),
)
