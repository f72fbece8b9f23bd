"""The events that GitHub Copilot CLI keeps for each session."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from otel_bridge.inputs.files import LogFile
from otel_bridge.inputs.head import Head
from otel_bridge.model import Task
from otel_bridge.readers.source import Context, Label, Source

_TYPES = ("session.start", "session.resume", "user.message", "assistant.turn_start")


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    folders = [Path(env.get("COPILOT_HOME") or home / ".copilot")]
    # Earlier versions followed these.
    folders += [
        Path(env[n], ".copilot") for n in ("XDG_STATE_HOME", "XDG_CONFIG_HOME") if env.get(n)
    ]
    return [folder / "session-state" for folder in folders]


def recognise(head: Head) -> Label | None:
    for record in head.records:
        if record.raw("type") in _TYPES and all(
            name in record for name in ("data", "id", "timestamp")
        ):
            return Label((str(record.nested("data").raw("sessionId") or head.file.path),))
    return None


def read(files: Sequence[LogFile], context: Context) -> Iterator[Task]:
    from otel_bridge.sources.copilot import reader

    return reader.read(files, context)


SOURCE = Source(
    name="copilot",
    usual_places=usual_places,
    recognise=recognise,
    read=read,
    records=("tools", "subagents", "mcp_servers", "skills"),
)
