"""The chats that Qwen Code keeps as JSON Lines."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    folder = env.get("QWEN_RUNTIME_DIR") or env.get("QWEN_HOME") or home / ".qwen"
    return [Path(folder, "projects").expanduser()]


def recognise(head: Head) -> Label | None:
    # The envelope is also Claude Code's, whose messages have `content` and no `parts`.
    for record in head.records:
        ours = "systemPayload" in record or "parts" in record.nested("message")
        if ours and all(name in record for name in ("uuid", "sessionId", "cwd", "version")):
            return Label((str(record.raw("sessionId")),))
    return None


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.qwen import reader

    return reader.read(files, context)


SOURCE = Source(
    name="qwen",
    usual_places=usual_places,
    recognise=recognise,
    read=read,
    records=("tools", "subagents", "mcp_servers", "skills", "api_retries"),
)
