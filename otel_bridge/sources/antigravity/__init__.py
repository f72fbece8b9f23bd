"""Antigravity's conversations: a transcript of each, and for some a store with their tokens."""

from collections.abc import Mapping
from pathlib import Path

from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source, deferred

_label = deferred(__name__, "steps.label")


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    own = Path(env.get("GEMINI_HOME") or home / ".gemini")
    programs = ("antigravity-cli", "antigravity-acp", "antigravity", "antigravity-ide")
    return [own / one / part for one in programs for part in ("brain", "conversations")]


def recognise(head: Head) -> Label | None:
    store = head.data.startswith(b"SQLite format 3")
    ours = store or any(
        all(name in record for name in ("step_index", "source", "type")) for record in head.records
    )
    return _label(head, store) if ours else None


SOURCE = Source(
    name="antigravity",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "reader.read"),
    records=("tools", "subagents"),
    # The rest of a conversation's folder is what the agent wrote. Its chunks are the transcripts
    # once more, cut in the middle of lines.
    skipped_paths=r"/antigravity[\w-]*/brain/[^/]+/(?!\.system_generated(?:$|/logs(?:$|/)))"
    r"|/\.system_generated/logs/chunks(?:$|/)",
)
