"""Codex: its rollouts, one file a thread, and the output of `codex exec --json`."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.readers.source import Source, deferred
from otel_bridge.sources.codex.labels import recognise


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    root = Path(env.get("CODEX_HOME") or home / ".codex")
    return [root / "sessions", root / "archived_sessions"]


SOURCE = Source(
    name="codex",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    records=("tools", "subagents", "mcp_servers"),
)
