"""The chats that Qwen Code keeps as JSON Lines."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.inputs.head import Head
from otel_bridge.readers.places import placed, setting
from otel_bridge.readers.source import Label, Source, deferred


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    own = placed(env.get("QWEN_HOME") or "~/.qwen", home, cwd)
    files = (folder / "settings.json" for folder in (own, cwd / ".qwen"))
    chosen = [setting(file, "advanced", "runtimeOutputDir") for file in files]
    chosen.append(env.get("QWEN_RUNTIME_DIR"))
    return [own / "projects", *(placed(path, home, cwd) / "projects" for path in chosen if path)]


def recognise(head: Head) -> Label | None:
    # The envelope is also Claude Code's, whose messages have `content` and no `parts`.
    for record in head.records:
        ours = "systemPayload" in record or "parts" in record.nested("message")
        if ours and all(name in record for name in ("uuid", "sessionId", "cwd", "version")):
            return Label((str(record.raw("sessionId")),))
    return None


SOURCE = Source(
    name="qwen",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    records=("tools", "subagents", "mcp_servers", "skills", "api_retries"),
)
