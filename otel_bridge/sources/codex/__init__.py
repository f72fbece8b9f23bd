"""Codex: its rollouts, one file a thread, and the output of `codex exec --json`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Source
from otel_bridge.sources.codex.labels import recognise


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    root = Path(env.get("CODEX_HOME") or home / ".codex")
    return [root / "sessions", root / "archived_sessions"]


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.codex import reader

    return reader.read(files, context)


SOURCE = Source(
    name="codex",
    usual_places=usual_places,
    recognise=recognise,
    read=read,
    records=("tools", "subagents", "mcp_servers"),
)
