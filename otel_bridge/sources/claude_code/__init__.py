"""Claude Code's transcripts and headless streams: a task for each prompt, with all its work."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.readers.source import Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    moved = [
        Path(one.strip()) for one in env.get("CLAUDE_CONFIG_DIR", "").split(",") if one.strip()
    ]
    own = moved or [home / ".claude", home / ".config/claude"]
    # Where Claude Desktop keeps its data on macOS, Linux, Windows, and from the Microsoft Store.
    desktop = [
        home / "Library/Application Support",
        Path(env.get("XDG_CONFIG_HOME") or home / ".config"),
        Path(env.get("APPDATA") or home / "AppData/Roaming"),
        Path(env.get("LOCALAPPDATA") or home / "AppData/Local")
        / "Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming",
    ]
    return [
        *(folder / "projects" for folder in own),
        *(folder / "Claude/local-agent-mode-sessions" for folder in desktop),
    ]


SOURCE = Source(
    name="claude-code",
    records=("tools", "subagents", "mcp_servers", "skills", "commands", "api_retries"),
    skipped_folders=("tool-results",),
    skill_folders=(".claude/skills", ".claude/agents"),
    usual_places=usual_places,
    recognise=deferred(__name__, "layout.recognise"),
    read=deferred(__name__, "reading.read"),
)
