"""OpenCode's database, and the documents that `opencode export` writes."""

import re
from collections.abc import Mapping
from pathlib import Path

from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source, deferred

SQLITE = b"SQLite format 3"


def usual_places(home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    # The same on every system. Each preview channel has a database of its own.
    folder = Path(env.get("XDG_DATA_HOME") or home / ".local/share", "opencode")
    chosen = [folder / env["OPENCODE_DB"]] if env.get("OPENCODE_DB") else []
    return [folder / "opencode.db", *sorted(folder.glob("opencode-*.db")), *chosen]


def recognise(head: Head) -> Label | None:
    if head.data.startswith(SQLITE):
        from otel_bridge.sources.opencode.store import is_database

        ours = is_database(head)
    else:
        ours = bool(re.search(r'"info":\s*\{', head.text)) and (
            bool(re.match(r'\s*\{\s*"info":\s*\{\s*"id":\s*"ses_', head.text))
            or any("messages" in one and "projectID" in one.nested("info") for one in head.records)
        )
    # Any session may be in a database and in exports, and its subagents in further ones.
    return Label(("sessions",)) if ours else None


SOURCE = Source(
    name="opencode",
    usual_places=usual_places,
    recognise=recognise,
    read=deferred(__name__, "families.read"),
    tracks_files=True,
    records=("tools", "subagents", "skills"),
)
