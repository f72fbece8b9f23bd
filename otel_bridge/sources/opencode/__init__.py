"""The database and the exports of OpenCode, and of its fork Kilo."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from otel_bridge.inputs.head import Head
from otel_bridge.readers.source import Label, Source, deferred

SQLITE = b"SQLite format 3"
# Kilo went from version 1 to version 7, which OpenCode is far from.
_KILO_VERSION = re.compile(r'"version":\s*"[7-9]\.')


def _usual_places(name: str, home: Path, cwd: Path, env: Mapping[str, str]) -> list[Path]:
    # The same on every system. Each preview channel has a database of its own.
    folder = Path(env.get("XDG_DATA_HOME") or home / ".local/share", name)
    chosen = [folder / path] if (path := env.get(f"{name.upper()}_DB")) else []
    return [folder / f"{name}.db", *sorted(folder.glob(f"{name}-*.db")), *chosen]


def _recognise(name: str, head: Head) -> Label | None:
    about = head.text
    if head.data.startswith(SQLITE):
        from otel_bridge.sources.opencode import store

        ours = store.is_database(head)
        about = store.versions(head) if ours else ""
    else:
        ours = bool(re.search(r'"info":\s*\{', head.text)) and (
            bool(re.match(r'\s*\{\s*"info":\s*\{\s*"id":\s*"ses_', head.text))
            or any("messages" in one and "projectID" in one.nested("info") for one in head.records)
        )
    if not ours:
        return None
    kilo = re.match(r"kilo[-.].*db", Path(head.file.path).name) or _KILO_VERSION.search(
        about[:2000]
    )
    # Any session may be in a database and in exports, and its subagents in further ones.
    return Label(("sessions",)) if bool(kilo) == (name == "kilo") else None


SOURCE = Source(
    name="opencode",
    usual_places=partial(_usual_places, "opencode"),
    recognise=partial(_recognise, "opencode"),
    read=deferred(__name__, "families.read"),
    tracks_files=True,
    records=("tools", "subagents", "skills"),
)
KILO = replace(
    SOURCE,
    name="kilo",
    usual_places=partial(_usual_places, "kilo"),
    recognise=partial(_recognise, "kilo"),
    read=deferred(__name__, "families.read", source="kilo"),
)
